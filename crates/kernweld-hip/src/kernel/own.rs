//! The runtime's own kernels. Being kernels, they need no rule of their own: the compiler and the ledger of work in flight
//! read what they touch, and that one polls and another fences.

use super::load;
use crate::error::{Failure, Result};
use kernweld::{Device, Kernel};
use std::sync::OnceLock;

pub(crate) struct OwnKernels {
    pub wait_for_value: Kernel,
    pub write_value: Kernel,
    pub choose_body: Kernel,
}

/// They are loaded together, since a GPU cannot load a kernel while another one is waiting for it.
pub(crate) fn own_kernels(device: &Device) -> Result<&'static OwnKernels> {
    static LOADED: OnceLock<Result<OwnKernels>> = OnceLock::new();
    let prepare = || {
        let module = load(device, include_str!("own.ptx"))?;
        Ok(OwnKernels {
            wait_for_value: module.kernel("wait_for_value")?,
            write_value: module.kernel("write_value")?,
            choose_body: module.kernel("choose_body")?,
        })
    };
    LOADED.get_or_init(prepare).as_ref().map_err(Failure::clone)
}
