//! Nodes that allocate and free, and the account of what they hold.
#![allow(non_upper_case_globals)]

use super::node::{add, note_on, operation};
use crate::abi::*;
use crate::call::call;
use crate::device::check_ordinal;
use crate::error::{Result, invalid, require};
use crate::memory::{check_location, check_pool_properties};
use kernweld::internal::{self, View};
use kernweld::{Device, Operation, OperationKind};
use std::ops::Range;
use std::sync::Arc;

/// Gives `add` the node's operation, and returns `params` with the address filled in.
pub(super) fn add_allocation(
    device: &Device,
    params: hipMemAllocNodeParams,
    add: impl FnOnce(Operation) -> Result,
) -> Result<hipMemAllocNodeParams> {
    check_pool_properties(&params.poolProps)?;
    params
        .accessDescs
        .map::<(), ()>(params.accessDescCount, "accessDescs", |access| check_location(access.location))?;
    let (operation, dptr) = internal::graph_allocation(device, params.bytesize)?;
    let params = hipMemAllocNodeParams { dptr, ..params };
    add(internal::annotate(operation, Arc::new(params))).and(Ok(params))
}

fn memory_of(operation: &Operation) -> Result<Range<u64>> {
    let View::Memory(range) = internal::view(operation) else { return Err(invalid!("the node has no memory")) };
    Ok(range)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddMemAllocNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    params: Out<hipMemAllocNodeParams>,
) -> hipError_t {
    call(|device| {
        let add = |operation| add(node, graph, after, count, operation);
        params.set("params", add_allocation(device, params.read("params")?, add)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphMemAllocNodeGetParams(
    node: hipGraphNode_t,
    params: Out<hipMemAllocNodeParams>,
) -> hipError_t {
    call(|_| {
        let operation = operation(node, OperationKind::Allocate)?;
        let (memory, mut found) = (memory_of(&operation)?, hipMemAllocNodeParams::default());
        (found.dptr, found.bytesize) = (memory.start, memory.end - memory.start);
        (found.poolProps.allocType, found.poolProps.location.r#type) =
            (hipMemAllocationTypePinned, hipMemLocationTypeDevice);
        // A captured allocation was given no parameters.
        params.set("params", note_on(&operation).copied().unwrap_or(found))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddMemFreeNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    address: Address,
) -> hipError_t {
    call(|device| add(node, graph, after, count, internal::graph_free(device, address)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvGraphAddMemFreeNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    address: Address,
) -> hipError_t {
    hipGraphAddMemFreeNode(node, graph, after, count, address)
}

/// The `void *` of each call below.
fn word(value: Address) -> Out<u64> {
    // SAFETY: HIP says that it points to a pointer or a size, and either is a word.
    unsafe { Out::cast(value) }
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphMemFreeNodeGetParams(node: hipGraphNode_t, pointer: Address) -> hipError_t {
    call(|_| word(pointer).set("pointer", memory_of(&operation(node, OperationKind::Free)?)?.start))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetGraphMemAttribute(
    ordinal: i32,
    attribute: hipGraphMemAttributeType,
    value: Address,
) -> hipError_t {
    call(|device| {
        check_ordinal(ordinal)?;
        let memory = internal::graph_memory(device);
        match attribute {
            hipGraphMemAttrUsedMemCurrent | hipGraphMemAttrReservedMemCurrent => word(value).set("value", memory.used),
            hipGraphMemAttrUsedMemHigh | hipGraphMemAttrReservedMemHigh => word(value).set("value", memory.peak),
            _ => Err(invalid!("{attribute} is not a hipGraphMemAttributeType")),
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceSetGraphMemAttribute(
    ordinal: i32,
    attribute: hipGraphMemAttributeType,
    value: Address,
) -> hipError_t {
    call(|device| {
        check_ordinal(ordinal)?;
        let is_mark = matches!(attribute, hipGraphMemAttrUsedMemHigh | hipGraphMemAttrReservedMemHigh);
        require!(is_mark && word(value).read("value")? == 0, "only a high-water mark can be set, and only to 0");
        internal::reset_graph_memory_peak(device);
        Ok(())
    })
}

/// Memory goes back as soon as no node names it and it is not allocated, so there is never any to trim.
#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGraphMemTrim(ordinal: i32) -> hipError_t {
    call(|_| check_ordinal(ordinal))
}
