//! A kernel as text:
//!
//! ```text
//! kernel scale target sm_70 version 6 3 arguments 12
//! b0:
//!   v0: b32 = tid.x
//!   v1: b32 = argument.8
//!   v2: bool = ult v0, v1
//!   branch v2, b1(v0), b2
//! b1(v3: b32):
//!   v4: b64 = argument.0
//!   store.global v4, 7:b32 if v2
//!   jump b2
//! b2:
//!   return
//! ```
//!
//! The first line goes on with whichever of `lifted`, `shared BYTES ALIGNMENT`, `local BYTES ALIGNMENT`, `grid X Y Z`,
//! `block X Y Z` and `threads N` apply. `variable NAME BYTES` and `table HEX` lines follow it. `#` starts a comment.

mod op;
mod parse;
mod print;

pub use parse::{ParseError, parse};
