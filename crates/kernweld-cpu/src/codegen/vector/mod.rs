//! Compiling a kernel so that the 32 threads of a warp run at once, in vectors.
//!
//! It starts from the scalar lowering, so an instruction means the same in both. `steps` lines the blocks up, `translate`
//! works out how each value varies across a warp and writes the `ir`, and `x86` or `portable` makes machine code of that.
//! Code is made for one shape of block, which fixes how a warp's coordinates lie.

pub mod ir;
mod portable;
mod steps;
mod translate;
mod x86;

use super::program::Program;
use super::{Executable, Source, failed, lower};
use crate::Vectors;
use crate::image::Image;
use crate::memory::Mapping;
use crate::run::abi::Context;
use crate::run::team::{Geometry, Team, Warp};
use cranelift_codegen::ir::{AbiParam, types};
use cranelift_module::Module;
use ir::{End, Function, Op, Place};
use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};
use x86::Isa;

/// Some tens of microseconds, which would not repay compiling the kernel again.
const SMALL_LOSS: i64 = 200_000;

pub struct WarpCode {
    /// Runs one round.
    pub entry: unsafe extern "C" fn(*mut Team),
    pub warps: Vec<Warp>,
    /// Whether a round takes one warp of each block in a row.
    pub sweeps_rows: bool,
    /// If its loops count their loss, how much of that a block may have. It allows for the gain outside loops.
    pub tolerated_loss: Option<i64>,
    /// For the whole block.
    pub frame_bytes: u64,
    pub stack_bytes: u64,
    /// Present if the code is checked.
    pub listing: Option<std::sync::Arc<kernweld_check::Listing>>,
    _memory: Box<dyn Send + Sync>,
}

/// An error says why the kernel stays scalar.
pub fn compile(image: &Image, source: &Source, geometry: Geometry, vectors: Vectors) -> Result<WarpCode, String> {
    let built = catch_unwind(AssertUnwindSafe(|| build(image, source, geometry, vectors)));
    let kernel = &source.functions[0].code.header.name;
    assert!(built.is_ok() || !cfg!(debug_assertions), "the vectoriser panicked on {kernel}");
    built.unwrap_or_else(|_| Err("the vectoriser panicked, which is a bug in kernweld".into()))
}

fn build(image: &Image, source: &Source, geometry: Geometry, vectors: Vectors) -> Result<WarpCode, String> {
    let program = Program::for_warps(image, source)?;
    let allowed: &[Isa] = match vectors {
        Vectors::Widest => &[Isa::Avx512, Isa::Avx2],
        Vectors::Avx2 => &[Isa::Avx2],
        Vectors::Portable | Vectors::Off => &[],
    };
    let isa = allowed.iter().copied().find(|isa| isa.is_supported());
    let (mut function, fixed) = translate::translate(
        &program,
        &lower::straight(&program)?,
        geometry,
        paying_lanes(isa),
        matches!(isa, Some(Isa::Avx512)),
    )?;
    function.sweeps_rows =
        program.sites.is_none() && geometry.threads() > geometry.block[0].max(32) && streams(&function);

    let Native { entry, frame_bytes, memory } = isa.map_or_else(|| narrow(&function), |isa| wide(&function, isa))?;
    let warps: Vec<_> = (0..geometry.warps()).map(|warp| geometry.warp(warp)).collect();
    Ok(WarpCode {
        // SAFETY: each back end writes a function of this type.
        entry: unsafe { std::mem::transmute::<*const u8, unsafe extern "C" fn(*mut Team)>(entry) },
        frame_bytes: (frame_bytes * if function.has_barriers() { warps.len() } else { 1 }) as u64,
        stack_bytes: u64::from(program.stack_bytes) * 32 * warps.len() as u64,
        listing: program.listing().map(Into::into),
        sweeps_rows: function.sweeps_rows,
        tolerated_loss: function.counts_loss.then(|| SMALL_LOSS.max((32 * warps.len() * function.nodes.len()) as i64)),
        warps,
        _memory: Box::new((memory, fixed)),
    })
}

/// About what a round of a loop costs a warp, in rounds of one thread.
fn paying_lanes(isa: Option<Isa>) -> u32 {
    match isa {
        Some(Isa::Avx512) => 5,
        Some(Isa::Avx2) => 7,
        None => 12,
    }
}

/// Whether warps are independent, and each makes one pass over neighbouring bytes. Blocks of several rows then do better
/// a row at a time, since caches and prefetchers follow few streams well. With loops or gathers, a block's warps
/// often share lines that a sweep would lose.
fn streams(function: &Function) -> bool {
    let shared = (offset_of!(Team, context) + offset_of!(Context, shared)) as i32;
    let mut is_passed = vec![false; function.blocks.len()];
    let has_loop = function.order.iter().any(|&block| {
        is_passed[block] = true;
        matches!(function.blocks[block].end, End::Jump(to, _) if is_passed[to])
    });
    let hinders = |node: &ir::Node| match node.op {
        Op::Barrier => true,
        Op::Field(Place::Team, offset, _) => offset == shared,
        Op::Gather(_) | Op::Scatter(_) => !function.blocks[node.block].is_aside,
        _ => false,
    };
    !has_loop && !function.nodes.iter().zip(function.needed()).any(|(node, is_needed)| is_needed && hinders(node))
}

/// What a back end made.
struct Native {
    entry: *const u8,
    /// For each warp.
    frame_bytes: usize,
    memory: Box<dyn Send + Sync>,
}

fn wide(function: &Function, isa: Isa) -> Result<Native, String> {
    let x86::Assembly { bytes, entry, frame_bytes } = x86::assemble(function, isa);
    let memory = Mapping::new(bytes.len() as u64).map_err(|error| error.to_string())?;
    let start = memory.address() as *mut u8;
    // SAFETY: the mapping is new, and that long.
    let is_executable = unsafe {
        std::ptr::copy_nonoverlapping(bytes.as_ptr(), start, bytes.len());
        libc::mprotect(start.cast(), bytes.len(), libc::PROT_READ | libc::PROT_EXEC) == 0
    };
    if !is_executable {
        return Err(std::io::Error::last_os_error().to_string());
    }
    Ok(Native { entry: start.wrapping_add(entry), frame_bytes, memory: Box::new(memory) })
}

fn narrow(function: &Function) -> Result<Native, String> {
    let mut memory = Executable(None);
    let jit = memory.open()?;
    let mut context = jit.make_context();
    context.func.signature.params.push(AbiParam::new(types::I64));
    let frame_bytes = portable::write(function, &mut context.func);
    let id = jit.declare_anonymous_function(&context.func.signature).map_err(failed)?;
    jit.define_function(id, &mut context).map_err(failed)?;
    jit.finalize_definitions().map_err(failed)?;
    Ok(Native { entry: jit.get_finalized_function(id), frame_bytes, memory: Box::new(memory) })
}
