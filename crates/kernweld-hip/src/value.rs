//! Waiting for and writing words of memory in a stream's order, singly, in batches and as nodes.
#![allow(non_upper_case_globals)]

use crate::abi::*;
use crate::call::call;
use crate::error::{Result, check_flags, failure, invalid, require};
use crate::graph::node;
use crate::kernel::{self, own_kernels};
use crate::stream;
use kernweld::internal::{self, Allocation, AllocationKind};
use kernweld::{Device, Graph, LaunchShape, Operation, OperationKind};
use std::sync::Arc;

const ONE_THREAD: LaunchShape = LaunchShape::linear(1, 1);
const LONGEST_BATCH: u32 = 256;

/// A word, at the address where kernels reach it.
struct Word {
    address: Address,
    bytes: u32,
}

impl Word {
    fn at(device: &Device, address: Address, bytes: u32) -> Result<Word> {
        require!(address.is_multiple_of(bytes.into()), "{address:#x} is not aligned for a word of {bytes} bytes");
        let holds_it = |found: &Allocation| found.range.end - address >= bytes.into();
        match internal::allocation_at(device, address).filter(holds_it) {
            Some(Allocation { range, kind: AllocationKind::Registered(start) }) => {
                Ok(Word { address: start + (address - range.start), bytes })
            }
            Some(_) => Ok(Word { address, bytes }),
            None => Err(invalid!("{address:#x} is not device, pinned or registered memory")),
        }
    }

    fn all_bits(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.bytes)
    }

    fn wait(&self, device: &Device, value: u64, test: u32, mask: u64) -> Result<Operation> {
        require!(test <= hipStreamWaitValueNor, "{test:#x} is not one of the hipStreamWaitValue flags");
        let waiter = &own_kernels(device)?.wait_for_value;
        kernel::load_registered(device);
        let wide = [self.address, value & self.all_bits(), mask & self.all_bits()].map(u64::to_ne_bytes);
        let narrow = [self.bytes, test].map(u32::to_ne_bytes);
        // SAFETY: the kernel reads only the word, which the program keeps live.
        Ok(unsafe {
            Operation::raw_kernel(waiter, ONE_THREAD, &[&wide[0], &wide[1], &wide[2], &narrow[0], &narrow[1]])
        }?)
    }

    fn write(&self, device: &Device, value: u64, flags: u32) -> Result<Operation> {
        check_flags(flags, 0)?;
        let arguments: [&[u8]; 3] = [&self.address.to_ne_bytes(), &value.to_ne_bytes(), &self.bytes.to_ne_bytes()];
        // SAFETY: the kernel writes only the word, which the program keeps live.
        Ok(unsafe { Operation::raw_kernel(&own_kernels(device)?.write_value, ONE_THREAD, &arguments) }?)
    }
}

/// A batch node's note. The parameters point into the steps.
pub(crate) struct Batch {
    params: hipBatchMemOpNodeParams,
    steps: Vec<hipStreamBatchMemOpParams>,
}

fn read_steps(list: Out<hipStreamBatchMemOpParams>, count: u32, flags: u32) -> Result<Vec<hipStreamBatchMemOpParams>> {
    check_flags(flags, 0)?;
    require!((1..=LONGEST_BATCH).contains(&count), "a batch has from 1 to {LONGEST_BATCH} operations, not {count}");
    list.as_in().map(count.into(), "paramArray", Ok)
}

fn operations(device: &Device, steps: &[hipStreamBatchMemOpParams]) -> Result<Vec<Operation>> {
    let operation = |&hipStreamBatchMemOpParams { operation, address, value, flags, .. }| match operation {
        hipStreamMemOpWaitValue32 => Word::at(device, address, 4)?.wait(device, value, flags, u64::MAX),
        hipStreamMemOpWaitValue64 => Word::at(device, address, 8)?.wait(device, value, flags, u64::MAX),
        hipStreamMemOpWriteValue32 => Word::at(device, address, 4)?.write(device, value, flags),
        hipStreamMemOpWriteValue64 => Word::at(device, address, 8)?.write(device, value, flags),
        hipStreamMemOpBarrier | hipStreamMemOpFlushRemoteWrites => {
            Err(failure!(hipErrorNotSupported, "a batch holds only waits and writes, which are ordered already"))
        }
        _ => Err(invalid!("{operation} is not a hipStreamBatchMemOpType")),
    };
    steps.iter().map(operation).collect()
}

pub(crate) fn batch_operation(device: &Device, params: hipBatchMemOpNodeParams) -> Result<Operation> {
    let steps = read_steps(params.paramArray, params.count, params.flags)?;
    let (chain, mut last) = (Graph::new(), None);
    for operation in operations(device, &steps)? {
        last = Some(chain.add(&operation, last.as_slice())?);
    }
    Ok(internal::annotate(Operation::child(&chain)?, Arc::new(Batch { params, steps })))
}

fn batch_of(operation: &Operation) -> Result<&Batch> {
    node::note_on(operation).ok_or_else(|| invalid!("the node is not a batch of memory operations"))
}

/// What a node that is a batch already is to become.
fn replacement(device: &Device, node: hipGraphNode_t, params: In<hipBatchMemOpNodeParams>) -> Result<Operation> {
    batch_of(&node::operation(node, OperationKind::Child)?)?;
    batch_operation(device, params.read("params")?)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamWaitValue32(on: hipStream_t, word: Address, value: u32, test: u32, mask: u32) -> hipError_t {
    call(|device| {
        stream::submit(device, on, &Word::at(device, word, 4)?.wait(device, value.into(), test, mask.into())?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamWaitValue64(on: hipStream_t, word: Address, value: u64, test: u32, mask: u64) -> hipError_t {
    call(|device| stream::submit(device, on, &Word::at(device, word, 8)?.wait(device, value, test, mask)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamWriteValue32(on: hipStream_t, word: Address, value: u32, flags: u32) -> hipError_t {
    call(|device| stream::submit(device, on, &Word::at(device, word, 4)?.write(device, value.into(), flags)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamWriteValue64(on: hipStream_t, word: Address, value: u64, flags: u32) -> hipError_t {
    call(|device| stream::submit(device, on, &Word::at(device, word, 8)?.write(device, value, flags)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamBatchMemOp(
    on: hipStream_t,
    count: u32,
    steps: Out<hipStreamBatchMemOpParams>,
    flags: u32,
) -> hipError_t {
    call(|device| {
        let stream = stream::get(device, on)?;
        if internal::capture_info(&stream)?.is_some() {
            let params = hipBatchMemOpNodeParams { ctx: 0, count, paramArray: steps, flags };
            return Ok(stream.submit(&batch_operation(device, params)?)?);
        }
        Ok(operations(device, &read_steps(steps, count, flags)?)?.iter().try_for_each(|step| stream.submit(step))?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddBatchMemOpNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    params: In<hipBatchMemOpNodeParams>,
) -> hipError_t {
    call(|device| node::add(node, graph, after, count, batch_operation(device, params.read("params")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphBatchMemOpNodeGetParams(
    node: hipGraphNode_t,
    params: Out<hipBatchMemOpNodeParams>,
) -> hipError_t {
    call(|_| {
        let operation = node::operation(node, OperationKind::Child)?;
        let batch = batch_of(&operation)?;
        params.set("params", hipBatchMemOpNodeParams { paramArray: Out::lend(&batch.steps), ..batch.params })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphBatchMemOpNodeSetParams(
    node: hipGraphNode_t,
    params: In<hipBatchMemOpNodeParams>,
) -> hipError_t {
    call(|device| node::set(node, replacement(device, node, params)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecBatchMemOpNodeSetParams(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    params: In<hipBatchMemOpNodeParams>,
) -> hipError_t {
    call(|device| node::set_in(exec, node, replacement(device, node, params)?))
}
