//! Records 32 groups of 32 small commands once, runs ranges of them, and compares that with a loop of launches.

#[path = "../common/mod.rs"]
mod common;

use kernweld::{Device, Execution, Fence, LaunchShape, Operation, Pipeline, PipelineKind, Result, View};

const GROUPS: usize = 32;
const LANES: usize = 32;
const WIDTH: usize = 256;

/// What the commands compute: in each group, every lane is mixed with the next.
fn on_the_host(mut values: Vec<u32>, salt: impl Fn(usize) -> u32) -> Vec<u32> {
    for group in 0..GROUPS {
        let next = |at: usize| values[(at + WIDTH) % values.len()] ^ salt(group * LANES + at / WIDTH);
        values = (0..values.len()).map(|at| values[at].wrapping_mul(3).wrapping_add(next(at))).collect();
    }
    values
}

fn main() -> Result<()> {
    let device = Device::from_env()?;
    // SAFETY: each launch has as many threads as its views have elements.
    let module = unsafe { device.load_ptx(include_str!("kernels.ptx")) }?;
    let mix = module.function::<(View<u32>, View<u32>, View<u32>, u32)>("mix")?;

    let start: Vec<u32> = (0..(LANES * WIDTH) as u32).collect();
    let buffers = [device.zeroed(start.len())?, device.zeroed(start.len())?];
    let command = |index: usize, salt: u32| {
        let (group, lane) = (index / LANES, index % LANES);
        let view = |group: usize, lane: usize| buffers[group % 2].slice(lane * WIDTH..(lane + 1) * WIDTH);
        let arguments = (view(group + 1, lane), view(group, lane), view(group, (lane + 1) % LANES), salt);
        Operation::kernel(&mix, LaunchShape::covering([WIDTH as u32, 1, 1], [128, 1, 1]), arguments)
    };
    let commands = (0..GROUPS * LANES).map(|index| command(index, index as u32)).collect::<Result<Vec<_>>>()?;

    let pipeline = Pipeline::new(PipelineKind::Compute, "mixing", commands.len());
    for group in commands.chunks(LANES) {
        group.iter().try_for_each(|command| pipeline.push(command).map(drop))?;
        pipeline.barrier()?;
    }
    pipeline.complete();

    // Two queues share the commands, and are asked before the data is there. Fences put all of it in order.
    let (first, second, half) = (device.command_queue()?, device.command_queue()?, commands.len() / 2);
    let (written, halfway) = (Fence::new(), Fence::new());
    let report = |outcome| println!("the second half has finished: {outcome:?}");
    second.execute(&pipeline, Execution::new().offset(half).wait_for(&halfway).on_completion(report))?;
    first.execute(&pipeline, Execution::new().count(half).wait_for(&written).signal(&halfway))?;
    buffers[0].write(&start)?;
    written.signal();
    second.drain()?;
    assert!(buffers[0].to_vec()? == on_the_host(start.clone(), |index| index as u32), "wrong values");

    let stream = device.stream()?;
    let whole = || first.execute(&pipeline, Execution::new().blocking());
    let looped = || commands.iter().try_for_each(|command| stream.submit(command)).and_then(|()| stream.synchronize());
    let (loop_time, pipeline_time) = (common::microseconds(looped)?, common::microseconds(whole)?);

    for salt in [40, 7] {
        pipeline.set(40, &command(40, salt)?)?;
        buffers[0].write(&start)?;
        whole()?;
        let expected = on_the_host(start.clone(), |index| if index == 40 { salt } else { index as u32 });
        assert!(buffers[0].to_vec()? == expected, "wrong values with a salt of {salt}");
    }

    println!("{}: the answers are right", device.info().name);
    println!("{} launches in a loop: {loop_time:.1} µs", commands.len());
    println!("the pipeline: {pipeline_time:.1} µs, {:.1} times as fast", loop_time / pipeline_time);
    Ok(())
}
