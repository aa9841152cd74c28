//! Nodes that allocate and free, and the account of what they hold.
#![allow(non_upper_case_globals)]

use super::get;
use super::node::{add, nodes, note_on, operation};
use crate::abi::*;
use crate::call::call;
use crate::device::check_ordinal;
use crate::error::{Result, invalid, require};
use crate::memory::{check_location, check_pool_properties};
use kernweld::internal::{self, GraphAccount, View};
use kernweld::{Device, Operation, OperationKind};
use std::ops::Range;
use std::sync::Arc;

/// Adds the node, and returns `params` with the address filled in.
pub(super) fn add_allocation(
    device: &Device,
    params: hipMemAllocNodeParams,
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
) -> Result<hipMemAllocNodeParams> {
    check_pool_properties(&params.poolProps)?;
    params
        .accessDescs
        .map::<(), ()>(params.accessDescCount, "accessDescs", |access| check_location(access.location))?;
    let earlier = nodes(after, count, "dependencies")?;
    let (operation, dptr) = internal::graph_allocation_after(device, &get(graph)?, &earlier, params.bytesize)?;
    let params = hipMemAllocNodeParams { dptr, ..params };
    add(node, graph, after, count, internal::annotate(operation, Arc::new(params))).and(Ok(params))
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
    call(|device| params.set("params", add_allocation(device, params.read("params")?, node, graph, after, count)?))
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

/// What an attribute counts, and whether it is the high-water mark of that.
fn meaning(attribute: hipGraphMemAttributeType) -> Result<(GraphAccount, bool)> {
    match attribute {
        hipGraphMemAttrUsedMemCurrent => Ok((GraphAccount::Used, false)),
        hipGraphMemAttrUsedMemHigh => Ok((GraphAccount::Used, true)),
        hipGraphMemAttrReservedMemCurrent => Ok((GraphAccount::Reserved, false)),
        hipGraphMemAttrReservedMemHigh => Ok((GraphAccount::Reserved, true)),
        _ => Err(invalid!("{attribute} is not a hipGraphMemAttributeType")),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetGraphMemAttribute(
    ordinal: i32,
    attribute: hipGraphMemAttributeType,
    value: Address,
) -> hipError_t {
    call(|device| {
        check_ordinal(ordinal)?;
        let (account, is_mark) = meaning(attribute)?;
        // AMD's runtime gives freed memory back as soon as a launch is over, and its programs look for that.
        if !is_mark {
            internal::trim_graph_memory(device)?;
        }
        let memory = internal::graph_memory(device, account);
        word(value).set("value", if is_mark { memory.peak } else { memory.used })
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
        let (account, is_mark) = meaning(attribute)?;
        require!(is_mark && word(value).read("value")? == 0, "only a high-water mark can be set, and only to 0");
        internal::reset_graph_memory_peak(device, account);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGraphMemTrim(ordinal: i32) -> hipError_t {
    call(|device| {
        check_ordinal(ordinal)?;
        Ok(internal::trim_graph_memory(device)?)
    })
}
