//! Internal to kernweld, with no stable API: runs PTX on NVIDIA GPUs.
//!
//! The driver is loaded at run time, so this builds with no toolkit and runs, finding no device, with no driver.

mod conditional;
mod context;
mod device;
mod driver;
mod event;
mod garbage;
mod graph;
mod launch;
mod memory_ops;
mod module;
mod pieces;
mod prebuilt;
mod queue;
mod staging;
mod template;
mod traffic;

use kernweld_device::{Device, Error, Result};
use std::sync::Arc;

/// How many GPUs there are; 0 without a usable driver.
pub fn count() -> usize {
    driver::probe().map_or(0, |driver| driver.devices)
}

pub fn open(ordinal: usize) -> Result<Arc<dyn Device>> {
    let driver = driver::probe()?;
    if ordinal >= driver.devices {
        return Err(Error::NoDevice(format!("there is no NVIDIA GPU {ordinal}: the driver finds {}", driver.devices)));
    }
    Ok(Arc::new(device::Gpu::open(ordinal, driver)?))
}
