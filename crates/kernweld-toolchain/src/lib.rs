//! Internal to kernweld, with no stable API: drives clang over HIP source, for `kernweld cc` and for hipRTC.
#![forbid(unsafe_code)]

mod clang;
mod flags;
mod headers;
mod passes;
mod rtc;

pub use clang::{Failed, find_clang};
pub use flags::{Flags, takes_value};
pub use headers::write_headers;
pub use passes::Toolchain;
pub use rtc::{Compiled, compile_to_ptx};
