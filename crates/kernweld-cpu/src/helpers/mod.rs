//! Functions that compiled code calls. Each takes and returns 64-bit words; a float travels as the bits of an `f64`.

pub mod bits;
pub mod checks;
pub mod elementary;
pub mod float;
mod printf;
pub mod services;
pub mod warp_checks;
