//! Internal to kernweld, with no stable API: parses, verifies, links and prints PTX.
#![forbid(unsafe_code)]

mod ast;
mod contract;
mod error;
mod lex;
mod link;
mod names;
mod parse;
mod print;
mod query;
mod verify;

pub use ast::*;
pub use error::Error;
pub use link::link;
pub use parse::{MAX_NESTING, MAX_SOURCE_BYTES, parse};
pub use verify::verify;
