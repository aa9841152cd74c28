//! The analyses that every pass shares. Each is defined here and nowhere else.

mod dependence;
mod divergence;
mod effects;
mod flow;
mod interval;
mod liveness;
mod loops;
mod polling;
mod ranges;

pub use dependence::Dependence;
pub use divergence::Convergence;
pub use effects::Effects;
pub use flow::Flow;
pub use interval::{FAR, Interval};
pub use liveness::Liveness;
pub use loops::{Irreducible, Loop, Loops};
pub use polling::Polling;
pub use ranges::Ranges;
