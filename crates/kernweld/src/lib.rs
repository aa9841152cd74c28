//! A GPU task-graph runtime that compiles each graph into a few fused launches, on NVIDIA GPUs and on any CPU.
//!
//! Open a [`Device`], describe work as [`Operation`]s, arrange them in a [`Graph`] or capture them from a [`Stream`],
//! and launch the graph's [`Executable`] as often as needed. Any thread may call anything.
//!
//! ```
//! use kernweld::{Device, Graph, MemoryKind, Operation, Pattern};
//!
//! # fn main() -> kernweld::Result<()> {
//! let device = Device::from_env()?;
//! let memory = device.allocate_bytes(8, MemoryKind::Device)?;
//! // SAFETY: `memory` is freed only after the last launch, and nothing else uses it meanwhile.
//! let (fill, copy) = unsafe {
//!     (Operation::raw_fill(&device, memory, Pattern::U8(7), 4)?, Operation::raw_copy(&device, memory + 4, memory, 4)?)
//! };
//!
//! let graph = Graph::new();
//! let filled = graph.add(&fill, &[])?;
//! graph.add(&copy, &[filled])?;
//! let stream = device.stream()?;
//! graph.instantiate(&device)?.launch(&stream)?;
//! stream.synchronize()?;
//!
//! let mut bytes = [0; 8];
//! // SAFETY: the launch has finished.
//! unsafe { device.read_bytes(memory, &mut bytes).and(device.free_bytes(memory))? };
//! assert_eq!(bytes, [7; 8]);
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

mod check;
mod cuda_graph;
#[cfg(feature = "cudarc")]
mod cudarc;
mod device;
mod error;
mod event;
mod executable;
mod graph;
#[doc(hidden)]
pub mod internal;
mod janitor;
mod memory;
mod module;
mod operation;
mod pipeline;
mod recording;
mod settings;
mod stream;
mod typed;

pub use bytemuck::Pod;
pub use cuda_graph::compile_cuda_graph;
pub use device::{Device, DeviceInfo, DeviceKind};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use executable::{Executable, Explanation};
pub use graph::{Graph, Node};
pub use kernweld_check::{Finding, FindingKind, Place};
pub use memory::MemoryKind;
pub use module::{Kernel, Module};
pub use operation::{LaunchShape, Operation, OperationKind, Pattern, Pitched};
pub use pipeline::{CommandQueue, Execution, Fence, Pipeline, PipelineKind};
pub use recording::{Difference, Recording, Replay};
pub use settings::{Compile, Level, Settings};
pub use stream::{CaptureMode, Completion, Stream, StreamOptions};
pub use typed::{Argument, Arguments, Buffer, Function, Parameter, Sequence, Signature, Value, View};

/// Runs the guide's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;
