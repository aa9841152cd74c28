//! Internal to kernweld, with no stable API: parses, verifies and prints PTX.
#![forbid(unsafe_code)]

mod ast;
mod query;

pub use ast::*;
