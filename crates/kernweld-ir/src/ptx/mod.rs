//! From PTX, and back to it.

mod compare;
mod divide;
mod export;
mod import;
mod lower;
mod order;
mod writer;

pub use export::{bytes, declarations, export, local_frame, variable_offset};
pub use import::{Doubt, Imported, Refusal, complaint, import, import_program};
pub use lower::Lowering;
pub use writer::{Writer, at, holder, int, vector};
