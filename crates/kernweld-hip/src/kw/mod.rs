//! The functions of `kernweld.h`.

mod pipeline;
mod queue;

pub(crate) use {pipeline::*, queue::*};

use crate::abi::*;
use crate::error::{Failure, Result};
use crate::graph::{self, add_node};
use kernweld::{Device, Operation};
use std::cell::RefCell;
use std::ffi::CString;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

fn remember(failure: &Failure) {
    // The thread may be ending.
    let _ =
        MESSAGE.try_with(|message| message.replace(CString::new(failure.cause.replace('\0', " ")).unwrap_or_default()));
}

/// The body of a function here: as for a HIP function, but the cause of a failure is kept for `kw_error_message`.
macro_rules! kw_call {
    ($body:expr) => {
        $crate::call::call(|device| $crate::kw::remembering(device, $body))
    };
}
use kw_call;

fn remembering(device: &'static Device, body: impl FnOnce(&'static Device) -> Result) -> Result {
    body(device).inspect_err(remember)
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_error_message() -> In<u8> {
    MESSAGE.try_with(|message| In::lend_text(&message.borrow())).unwrap_or(In::lend_text(c""))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_graph_add_if(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    condition: Address,
    body: hipGraph_t,
) -> hipError_t {
    kw_call!(|device| {
        // SAFETY: a program keeps alive the memory that its graphs use.
        add_node(node, graph, after, count, unsafe { Operation::raw_if(device, condition, &graph::get(body)?) }?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_graph_add_while(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    condition: Address,
    body: hipGraph_t,
) -> hipError_t {
    kw_call!(|device| {
        // SAFETY: a program keeps alive the memory that its graphs use.
        add_node(node, graph, after, count, unsafe { Operation::raw_while(device, condition, &graph::get(body)?) }?)
    })
}
