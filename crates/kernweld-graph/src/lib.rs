//! Internal to kernweld, with no stable API: task graphs as plain data.
#![forbid(unsafe_code)]

mod flat;
mod work;

pub use flat::*;
pub use work::*;
