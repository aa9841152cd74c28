//! Compiling a kernel so that the 32 threads of a warp run at once, in vectors.
//!
//! It starts from the scalar lowering, so an instruction means the same in both. `order` lines the blocks up, `translate`
//! works out how each value varies across a warp and writes the `ir`, and a back end makes machine code of that. Code is
//! made for one shape of block, which fixes how a warp's coordinates lie.

mod avx512;
pub mod ir;
mod order;
mod translate;

use super::flow::Flow;
use super::liveness::Liveness;
use super::program::{Program, Traits};
use super::{flow, lower};
use crate::Vectors;
use crate::image::Image;
use crate::memory::Mapping;
use crate::run::team::{Geometry, Team, Warp};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub struct WarpCode {
    /// Runs one round.
    pub entry: unsafe extern "C" fn(*mut Team),
    pub warps: Vec<Warp>,
    /// For the whole block.
    pub frame_bytes: u64,
    pub stack_bytes: u64,
    /// Present if the code is checked.
    pub listing: Option<std::sync::Arc<kernweld_check::Listing>>,
    _memory: Mapping,
}

/// An error says why the kernel stays scalar.
pub fn compile(image: &Image, kernel: &str, geometry: Geometry, vectors: Vectors) -> Result<WarpCode, String> {
    if vectors == Vectors::Off {
        return Err("vectors are turned off".into());
    }
    let built = catch_unwind(AssertUnwindSafe(|| build(image, kernel, geometry)));
    assert!(built.is_ok() || !cfg!(debug_assertions), "the vectoriser panicked on {kernel}");
    built.unwrap_or_else(|_| Err("the vectoriser panicked, which is a bug in kernweld".into()))
}

fn build(image: &Image, kernel: &str, geometry: Geometry) -> Result<WarpCode, String> {
    if !avx512::is_supported() {
        return Err("the processor lacks AVX-512".into());
    }
    let mut program = Program::new(image, kernel, false)?;
    let [routine] = &mut program.routines[..] else { return Err("it calls functions".into()) };
    let sleeps = routine.body.instructions().any(|it| it.opcode == "nanosleep");
    if sleeps || routine.flow.blocks.iter().any(|block| matches!(block.end, flow::End::Yield)) {
        return Err("its threads may wait for each other's stores".into());
    }
    // Waits stay inside their blocks, and still write their requests.
    routine.flow = Flow { suspends: true, ..Flow::new(routine.body, |_| Traits::default())? };
    routine.liveness = Liveness::new(routine.body, &routine.flow);
    let function = translate::translate(&program, &lower::straight(&program)?, geometry)?;

    let assembly = avx512::assemble(&function);
    let memory = executable(&assembly.bytes)?;
    let warps: Vec<_> = (0..geometry.warps()).map(|warp| geometry.warp(warp)).collect();
    Ok(WarpCode {
        // SAFETY: the back end wrote a function of this type there.
        entry: unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(*mut Team)>(memory.address() as usize + assembly.entry)
        },
        frame_bytes: (assembly.frame_bytes * if assembly.has_barriers { warps.len() } else { 1 }) as u64,
        stack_bytes: u64::from(program.stack_bytes) * 32 * warps.len() as u64,
        listing: program.listing().map(Into::into),
        warps,
        _memory: memory,
    })
}

fn executable(bytes: &[u8]) -> Result<Mapping, String> {
    let memory = Mapping::new(bytes.len() as u64).map_err(|error| error.to_string())?;
    // SAFETY: the mapping is new, and that long.
    let failed = unsafe {
        std::ptr::copy_nonoverlapping(bytes.as_ptr(), memory.address() as *mut u8, bytes.len());
        libc::mprotect(memory.address() as *mut _, bytes.len(), libc::PROT_READ | libc::PROT_EXEC) != 0
    };
    if failed { Err(std::io::Error::last_os_error().to_string()) } else { Ok(memory) }
}
