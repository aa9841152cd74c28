//! Internal to kernweld, with no stable API: task graphs as plain data.
#![forbid(unsafe_code)]

mod branching;
mod dag;
mod difference;
pub mod dot;
mod expand;
mod flat;
mod order;
mod ordered;
mod size;
mod temporary;
pub mod validate;
mod work;

pub use branching::*;
pub use dag::*;
pub use difference::*;
pub use expand::*;
pub use flat::*;
pub use order::Cycle;
pub use size::{MAX_EDGES, MAX_NESTING, MAX_NODES};
pub use temporary::*;
pub use work::*;
