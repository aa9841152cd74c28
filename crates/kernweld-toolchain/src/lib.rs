//! Internal to kernweld, with no stable API: drives clang over HIP and CUDA source, for `kernweld cc` and for hipRTC.
#![deny(unsafe_code)]

mod cccl;
mod clang;
mod flags;
mod headers;
mod includes;
mod nvrtc;
mod passes;
mod rtc;
mod spelling;
mod symbols;

pub use clang::{Failed, find_clang, find_libclc, is_clang_absent};
pub use flags::{Flags, takes_value};
pub use headers::write_headers;
pub use nvrtc::Nvrtc;
pub use passes::{Dialect, FORGIVEN, Toolchain, Unit};
pub use rtc::{Compiled, compile_to_ptx};
pub use symbols::RELOCATABLE;
