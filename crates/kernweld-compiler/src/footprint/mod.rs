//! The bytes that a launch may read and write, from its kernel, its arguments and its grid.
//!
//! Every step over-approximates, and nothing is assumed: an address that cannot be bounded may be any. The quick way is
//! through the kernel's summary. Where that is inexact, a [`Slice`] works out each thread's addresses.

mod access;
pub mod anywhere;
mod arithmetic;
mod check;
mod choices;
mod evaluate;
mod facts;
mod lanes;
mod linear;
mod location;
mod loops;
mod owner;
mod runs;
mod shape;
mod slice;
mod symbolic;
mod tables;

pub use access::{Access, Footprint, Precision};
pub use anywhere::Question;
pub use location::{Atom, Formula, Location};
pub use loops::{Trips, UNCOUNTED_TRIPS};
pub use owner::{Owner, Reach};
pub use runs::{Enumerated, Touch};
pub use shape::{Shape, coalesce};
pub use slice::{Budget, Slice};
pub use symbolic::Footprints;
pub use tables::Table;
