//! Recording pipelines.
#![allow(non_upper_case_globals)]

use super::kw_call;
use crate::abi::*;
use crate::error::invalid;
use crate::handle::Table;
use crate::kernel::{Arguments, launch_operation};
use kernweld::internal::{self, View};
use kernweld::{LaunchShape, Pipeline, PipelineKind};

pub(super) static PIPELINES: Table<Pipeline> = Table::new("a pipeline", hipErrorInvalidHandle);

#[unsafe(no_mangle)]
pub extern "C" fn kw_pipeline_create(
    pipeline: Out<kw_pipeline>,
    kind: kw_pipeline_kind,
    label: In<u8>,
    capacity: u64,
) -> hipError_t {
    kw_call!(|_| {
        let kind = match kind {
            kw_pipeline_compute => PipelineKind::Compute,
            kw_pipeline_render => PipelineKind::Render,
            _ => return Err(invalid!("{kind} is not a kw_pipeline_kind")),
        };
        let label = label.text("label").unwrap_or_default();
        pipeline.give("pipeline", || Ok(PIPELINES.add(Pipeline::new(kind, &label, capacity as usize))))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_pipeline_destroy(pipeline: kw_pipeline) -> hipError_t {
    kw_call!(|_| PIPELINES.take(pipeline).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_pipeline_add(
    pipeline: kw_pipeline,
    index: Out<u64>,
    kernel: Address,
    global_size: dim3,
    group_size: dim3,
    shared_bytes: u32,
    arguments: Out<Address>,
) -> hipError_t {
    kw_call!(|device| {
        let shape = LaunchShape::covering(global_size.0, group_size.0).with_shared_bytes(shared_bytes);
        let launch = launch_operation(device, kernel, shape, Arguments::each(arguments), Default::default())?;
        index.offer(PIPELINES.get(pipeline)?.push(&launch)? as u64);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_pipeline_barrier(pipeline: kw_pipeline) -> hipError_t {
    kw_call!(|_| Ok(PIPELINES.get(pipeline)?.barrier()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_pipeline_complete(pipeline: kw_pipeline) -> hipError_t {
    kw_call!(|_| PIPELINES.get(pipeline).map(|pipeline| pipeline.complete()))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_pipeline_reset(pipeline: kw_pipeline) -> hipError_t {
    kw_call!(|_| PIPELINES.get(pipeline).map(|pipeline| pipeline.reset()))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_pipeline_set_arguments(pipeline: kw_pipeline, index: u64, arguments: Out<Address>) -> hipError_t {
    kw_call!(|device| {
        let pipeline = PIPELINES.get(pipeline)?;
        let old = pipeline.command(device, index as usize)?;
        let View::Kernel(kernel, launch) = internal::view(&old) else { unreachable!("a command is a kernel launch") };
        let shape = LaunchShape::new(launch.grid, launch.block).with_shared_bytes(launch.shared_bytes);
        let packed = Arguments::each(arguments).pack(kernel)?;
        // SAFETY: a program keeps alive the memory that its commands use.
        Ok(pipeline
            .set(index as usize, &unsafe { internal::packed_kernel(kernel, shape, packed, launch.attributes) }?)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_pipeline_get_count(pipeline: kw_pipeline, count: Out<u64>) -> hipError_t {
    kw_call!(|device| count.set("count", PIPELINES.get(pipeline)?.command_count(device) as u64))
}
