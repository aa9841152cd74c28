use crate::ast::Position;

/// Malformed PTX.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{message}", place(position))]
pub struct Error {
    /// Zero in generated code.
    pub position: Position,
    pub message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) fn fail<T>(position: Position, message: impl Into<String>) -> Result<T> {
    Err(Error { position, message: message.into() })
}

fn place(position: &Position) -> String {
    match position.line {
        0 => String::new(),
        line => format!("line {line}, column {}: ", position.column),
    }
}
