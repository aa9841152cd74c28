//! What the compiler makes of small kernels and graphs. That its plans give the right bytes is tested in the `kernweld`
//! crate, which has devices to run them on.

mod apart;
mod files;
mod footprints;
mod plans;
mod rounding;
mod sketch;
mod updates;
