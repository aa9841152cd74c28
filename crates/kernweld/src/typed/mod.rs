//! The safe layer: typed buffers, kernels with checked signatures, named parameters, and the in-order builder.
//!
//! It is sound because the host never holds a reference into device memory, only copies of it, and because every
//! operation owns a share of the buffers that it names.

mod argument;
mod buffer;
mod function;
#[cfg(doctest)]
mod misuse;
mod operations;
mod sequence;

pub(crate) use argument::Encoded;
pub use argument::{Argument, Parameter, Value};
#[cfg(feature = "cudarc")]
pub(crate) use buffer::Memory;
pub use buffer::{Buffer, View};
pub use function::{Arguments, Function, Signature};
pub use sequence::Sequence;
