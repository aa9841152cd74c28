//! Internal to kernweld, with no stable API: drives clang over HIP source, for `kernweld cc` and for hipRTC.
#![deny(unsafe_code)]

mod clang;
mod flags;
mod headers;
mod nvrtc;
mod passes;
mod rtc;

pub use clang::{Failed, find_clang, find_libclc, is_clang_absent};
pub use flags::{Flags, takes_value};
pub use headers::write_headers;
pub use nvrtc::Nvrtc;
pub use passes::Toolchain;
pub use rtc::{Compiled, compile_to_ptx};
