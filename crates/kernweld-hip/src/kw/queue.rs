//! Command queues and fences.

use super::{PIPELINES, kw_call, remember};
use crate::abi::*;
use crate::error::{Failure, Result, require};
use crate::handle::Table;
use crate::stream;
use kernweld::{CommandQueue, Execution, Fence};

static QUEUES: Table<CommandQueue> = Table::new("a command queue", hipErrorInvalidHandle);
static FENCES: Table<Fence> = Table::new("a fence", hipErrorInvalidHandle);

const KW_ALL: u64 = u64::MAX;

#[unsafe(no_mangle)]
pub extern "C" fn kw_fence_create(fence: Out<kw_fence>) -> hipError_t {
    kw_call!(|_| fence.give("fence", || Ok(FENCES.add(Fence::new()))))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_fence_destroy(fence: kw_fence) -> hipError_t {
    kw_call!(|_| FENCES.take(fence).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_fence_signal(fence: kw_fence) -> hipError_t {
    kw_call!(|_| FENCES.get(fence).map(|fence| fence.signal()))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_fence_signal_after(fence: kw_fence, after: hipStream_t) -> hipError_t {
    kw_call!(|device| Ok(FENCES.get(fence)?.signal_after(&*stream::get(device, after)?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_fence_wait(fence: kw_fence) -> hipError_t {
    kw_call!(|_| Ok(FENCES.get(fence)?.wait()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_fence_query(fence: kw_fence) -> hipError_t {
    kw_call!(|_| stream::ready(FENCES.get(fence)?.is_signalled()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_fence_reset(fence: kw_fence) -> hipError_t {
    kw_call!(|_| FENCES.get(fence).map(|fence| fence.reset()))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_queue_create(queue: Out<kw_queue>) -> hipError_t {
    kw_call!(|device| queue.give("queue", || Ok(QUEUES.add(device.command_queue()?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_queue_destroy(queue: kw_queue) -> hipError_t {
    kw_call!(|_| QUEUES.take(queue).map(drop))
}

fn translate(given: kw_execution) -> Result<Execution> {
    let fences = |list: In<kw_fence>, count, name| list.map::<_, Vec<_>>(count, name, |fence| FENCES.get(fence));
    let mut execution = Execution::new().offset(given.offset as usize);
    execution = fences(given.wait, given.wait_count, "wait")?.iter().fold(execution, |all, fence| all.wait_for(fence));
    execution =
        fences(given.signal, given.signal_count, "signal")?.iter().fold(execution, |all, fence| all.signal(fence));
    if given.count != KW_ALL {
        execution = execution.count(given.count as usize);
    }
    if let Ok(label) = given.label.text("label") {
        execution = execution.label(&label);
    }
    if let Some(handler) = given.handler {
        execution = execution.on_completion(move |outcome| {
            let failure = outcome.err().map(Failure::from).inspect(remember);
            handler(failure.map_or(hipSuccess, |failure| failure.code), given.user_data)
        });
    }
    Ok(if given.blocking != 0 { execution.blocking() } else { execution })
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_queue_execute(queue: kw_queue, pipeline: kw_pipeline, execution: In<kw_execution>) -> hipError_t {
    kw_call!(|_| {
        let execution = match execution.read("execution") {
            Ok(given) => {
                let size = size_of::<kw_execution>() as u64;
                require!(given.struct_size == size, "`struct_size` is not {size}: start from KW_EXECUTION_INIT");
                if given.count == 0 {
                    return Ok(());
                }
                translate(given)?
            }
            Err(_null) => Execution::new(),
        };
        Ok(QUEUES.get(queue)?.execute(&*PIPELINES.get(pipeline)?, execution)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_queue_drain(queue: kw_queue) -> hipError_t {
    kw_call!(|_| Ok(QUEUES.get(queue)?.drain()?))
}
