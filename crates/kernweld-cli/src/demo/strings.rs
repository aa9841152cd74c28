//! Plucked strings: the wave equation by leapfrog steps, written as array code is, with a kernel for each operation.

use kernweld::{CaptureMode, Device, Graph, LaunchShape, Operation, Result, Stream};

pub const STRINGS: usize = 12;
pub const POINTS: usize = 128;
pub const STEPS: usize = 25;
pub const KERNELS: usize = STRINGS * STEPS * 3;

const TIME_STEP: f32 = 0.5;

/// A string's heights, velocities and curvatures.
pub type State = [[f32; POINTS]; 3];

/// Each string is a semitone above the one before.
fn stiffness(string: usize) -> f32 {
    (string as f32 / 6.0).exp2()
}

/// At rest, and pulled aside at one point.
pub fn plucked() -> Vec<State> {
    let pluck = |string: usize| {
        let (peak, end) = (16.0 + 4.0 * string as f32, POINTS as f32 - 1.0);
        let heights = std::array::from_fn(|point| (point as f32 / peak).min((end - point as f32) / (end - peak)));
        [heights, [0.0; POINTS], [0.0; POINTS]]
    };
    (0..STRINGS).map(pluck).collect()
}

/// What one launch of the graph does, as ordinary loops.
pub fn advance(strings: &mut [State]) {
    for (string, [height, velocity, bend]) in strings.iter_mut().enumerate() {
        for _ in 0..STEPS {
            for point in 1..POINTS - 1 {
                bend[point] = height[point].mul_add(-2.0, height[point - 1] + height[point + 1]);
            }
            for point in 0..POINTS {
                velocity[point] = bend[point].mul_add(stiffness(string) * TIME_STEP, velocity[point]);
                height[point] = velocity[point].mul_add(TIME_STEP, height[point]);
            }
        }
    }
}

/// Captures the steps from one stream, so the graph is a single line of nodes.
///
/// # Safety
/// `memory` holds a [`State`] for each string, and is left to the graph whenever that runs.
pub unsafe fn capture(device: &Device, stream: &Stream, memory: u64) -> Result<Graph> {
    // SAFETY: these kernels touch only `points` floats at each pointer.
    let module = unsafe { device.load_ptx(include_str!("strings.ptx"))? };
    let (curvature, add_scaled) = (module.kernel("curvature")?, module.kernel("add_scaled")?);
    let launch = |kernel, arguments: &[&[u8]]| {
        // SAFETY: every pointer is to one array of one string's state, for which the caller vouches.
        stream.submit(&unsafe { Operation::raw_kernel(kernel, LaunchShape::linear(1, POINTS as u32), arguments)? })
    };
    let points = (POINTS as u32).to_ne_bytes();
    stream.begin_capture(CaptureMode::Global)?;
    for string in (0..STEPS).flat_map(|_| 0..STRINGS) {
        let array = |index| (memory + ((3 * string + index) * size_of::<[f32; POINTS]>()) as u64).to_ne_bytes();
        let [height, velocity, bend] = [0, 1, 2].map(array);
        launch(&curvature, &[&bend, &height, &points])?;
        launch(&add_scaled, &[&velocity, &bend, &points, &(stiffness(string) * TIME_STEP).to_ne_bytes()])?;
        launch(&add_scaled, &[&height, &velocity, &points, &TIME_STEP.to_ne_bytes()])?;
    }
    stream.end_capture()
}
