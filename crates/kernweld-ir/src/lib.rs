//! Internal to kernweld, with no stable API: kernels in typed SSA form, and the analyses of them.
//!
//! A [`Kernel`] comes from PTX ([`ptx::import`]), from machine code, or from its text form. It is made with a
//! [`Builder`], and changed by making it again with [`rewrite`]. A device that compiles for itself takes a
//! [`program::Program`] of several, which comes from [`ptx::import_program`].
#![forbid(unsafe_code)]

pub mod analysis;
mod builder;
mod clean;
mod evaluate;
mod fold;
mod kernel;
mod locals;
mod native;
mod op;
pub mod program;
pub mod ptx;
mod retries;
mod rewrite;
mod simplify;
mod specialise;
mod text;
mod unroll;
mod verify;
mod words;

pub use builder::{Builder, Variable};
pub use kernel::*;
pub use native::{Native, NativeOp};
pub use op::*;
pub use rewrite::{Visit, rewrite};
pub use simplify::simplify;
pub use specialise::{Known, specialise};
pub use text::{ParseError, parse};
pub use verify::{Invalid, verify};
pub use words::Spelled;
