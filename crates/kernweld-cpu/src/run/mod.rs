//! Running compiled kernels: a grid over workers, a block's threads in rounds, and getting out after a fault.

pub mod abi;
mod barrier;
mod block;
mod crew;
mod detour;
pub mod escape;
mod grid;
mod guest;
pub mod lanes;
pub mod masked;
pub mod product;
mod signals;
pub mod team;
mod warp;

pub use detour::Detour;
pub use grid::{MAX_RESIDENT_BLOCKS, Scratch, launch};
pub use guest::Lobby;
pub use signals::{claim_signals, unblock as unblock_signals};
