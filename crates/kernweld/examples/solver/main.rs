//! Solves Poisson's equation on a square by conjugate gradients, iterating to convergence in one launch, and compares
//! that with launching each iteration and testing on the host.

#[path = "../common/mod.rs"]
mod common;

use kernweld::{Device, LaunchShape, MemoryKind, Operation, Result, Sequence, View};

type Floats = View<f32>;

const SIDE: usize = 32;
const POINTS: usize = SIDE * SIDE;

/// The length of `b - A x`, as a fraction of that of `b`.
fn residual(x: &[f32], b: &[f32]) -> f64 {
    let at =
        |column: usize, row: usize| if column < SIDE && row < SIDE { f64::from(x[row * SIDE + column]) } else { 0.0 };
    let error = |point: usize| {
        let (column, row) = (point % SIDE, point / SIDE);
        let around = at(column.wrapping_sub(1), row)
            + at(column + 1, row)
            + at(column, row.wrapping_sub(1))
            + at(column, row + 1);
        f64::from(b[point]) - (4.0 * at(column, row) - around)
    };
    let squares = |value: &dyn Fn(usize) -> f64| (0..POINTS).map(|point| value(point).powi(2)).sum::<f64>();
    (squares(&error) / squares(&|point| b[point].into())).sqrt()
}

fn main() -> Result<()> {
    let device = Device::from_env()?;
    // SAFETY: the vectors have an element for each thread, and `count` and `side` are their sizes.
    let module = unsafe { device.load_ptx(include_str!("kernels.ptx")) }?;
    let apply = module.function::<(Floats, Floats, u32)>("apply")?;
    let dot = module.function::<(Floats, Floats, Floats, u32)>("dot")?;
    let descend = module.function::<(Floats, Floats, Floats, Floats, Floats, Floats)>("descend")?;
    let turn = module.function::<(Floats, Floats, Floats, Floats)>("turn")?;
    let decide = module.function::<(View<u32>, View<u32>, Floats, Floats, f32)>("decide")?;

    let source: Vec<f32> = (0..POINTS).map(|point| (point * 37 % 101) as f32 / 50.0 - 1.0).collect();
    let goal = 1e-12 * source.iter().map(|value| value * value).sum::<f32>();
    let (vector, scalar) = (|| device.zeroed::<f32>(POINTS), || device.zeroed::<f32>(1));
    let (b, x, r, p, q) = (device.buffer(&source)?, vector()?, vector()?, vector()?, vector()?);
    let (rr, next_rr, pq, go_on, steps) = (scalar()?, scalar()?, scalar()?, device.zeroed(1)?, device.zeroed(1)?);
    let (count, block) = (POINTS as u32, LaunchShape::linear(1, 256));
    let points = LaunchShape::covering([count, 1, 1], [256, 1, 1]);

    let begin = |graph: &mut Sequence| {
        graph.fill(&x, 0.0).copy(&r, &b).copy(&p, &b).fill(&steps, 0).fill(&go_on, 1);
        graph.launch(&dot, block, (&rr, &r, &r, count));
    };
    let iterate = |graph: &mut Sequence| {
        graph
            .launch(&apply, points, (&q, &p, SIDE as u32))
            .launch(&dot, block, (&pq, &p, &q, count))
            .launch(&descend, points, (&x, &r, &p, &q, &rr, &pq))
            .launch(&dot, block, (&next_rr, &r, &r, count))
            .launch(&turn, points, (&p, &r, &next_rr, &rr))
            .launch(&decide, LaunchShape::linear(1, 1), (&go_on, &steps, &rr, &next_rr, goal));
    };
    let (stream, mut graph) = (device.stream()?, Sequence::new());

    begin(&mut graph);
    let solver = graph.run_while(&go_on, iterate).build()?.instantiate(&device)?;
    let device_time = common::microseconds(|| solver.launch(&stream).and_then(|()| stream.synchronize()))?;
    let (answer, iterations) = (x.to_vec()?, steps.to_vec()?[0]);
    assert!(residual(&answer, &source) < 1e-4, "the residual is {}", residual(&answer, &source));

    // The rival at its best: its graphs are compiled too, and each iteration copies the verdict to pinned memory itself.
    let verdict = device.allocate_bytes(4, MemoryKind::Pinned)?;
    begin(&mut graph);
    let beginning = graph.build()?.instantiate(&device)?;
    iterate(&mut graph);
    // SAFETY: both words outlive the launches, and the host reads `verdict` only between them.
    let tell_host = unsafe { Operation::raw_copy(&device, verdict, go_on.address(), 4) }?;
    let iteration = graph.then(&tell_host).build()?.instantiate(&device)?;
    let host_time = common::microseconds(|| {
        beginning.launch(&stream)?;
        loop {
            iteration.launch(&stream).and_then(|()| stream.synchronize())?;
            // SAFETY: the launch that wrote it is over.
            if unsafe { (verdict as *const u32).read_volatile() } == 0 {
                return Ok(());
            }
        }
    })?;
    assert!(x.to_vec()? == answer && steps.to_vec()? == [iterations], "the two ways disagree");

    println!("{}: {iterations} iterations leave a residual of {:.1e}", device.info().name, residual(&answer, &source));
    println!("a launch for each, tested on the host: {host_time:.0} µs");
    println!("one launch with a while node: {device_time:.0} µs, {:.1} times as fast", host_time / device_time);
    Ok(())
}
