//! Internal to kernweld, with no stable API: runs PTX on NVIDIA GPUs.
//!
//! The driver is loaded at run time, so this builds with no toolkit and runs, finding no device, with no driver.

mod conditional;
mod context;
mod debts;
mod device;
pub mod driver;
mod event;
pub mod foreign;
mod garbage;
mod graph;
mod launch;
mod memory_ops;
mod module;
mod pages;
mod pieces;
mod prebuilt;
mod queue;
mod reserve;
mod staging;
mod template;
mod traffic;
mod unlisted;

pub use device::target_of;

use kernweld_device::{Device, Result};
use std::sync::Arc;

/// How many GPUs there are; 0 without a usable driver.
pub fn count() -> usize {
    driver::probe().map_or(0, |driver| driver.devices)
}

pub fn open(ordinal: usize) -> Result<Arc<dyn Device>> {
    Ok(Arc::new(device::Gpu::open(ordinal, None)?))
}
