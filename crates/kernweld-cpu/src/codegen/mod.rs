//! Compiling a kernel, and the functions that it calls, to native code.
//!
//! It starts from [`kernweld_ir`]'s program, and uses the analyses there. `pauses` cuts each function where a thread may
//! stop, `carrying` says which values cross from one block to another and which must outlast a pause, `holding` chooses
//! their registers, `frame` lays out a thread's memory, and `lower` writes Cranelift's IR. Every step takes time in
//! proportion to the code and its live values.

mod carrying;
mod emit;
mod frame;
mod holding;
mod lower;
mod pauses;
mod program;
pub mod vector;

pub use program::RECURSION_BYTES;

use crate::image::Image;
use crate::run::abi::Entry;
use cranelift_codegen::Context;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module};
use kernweld_check::Listing;
use kernweld_device::{Error, Result};
use kernweld_ir::program::Program as Source;
use program::Program;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

pub struct Code {
    pub entry: Entry,
    /// Whether threads ever stop before they exit.
    pub suspends: bool,
    /// For each thread.
    pub stack_bytes: u32,
    /// Present if the code is checked.
    pub listing: Option<Arc<Listing>>,
    _memory: Executable,
}

/// Frees the code when dropped.
struct Executable(Option<JITModule>);

// SAFETY: a shared reference gives no access to the module.
unsafe impl Sync for Executable {}

impl Executable {
    fn open(&mut self) -> std::result::Result<&mut JITModule, String> {
        let builder = JITBuilder::with_isa(ISA.clone()?, cranelift_module::default_libcall_names());
        Ok(self.0.insert(JITModule::new(builder)))
    }
}

fn failed(error: cranelift_module::ModuleError) -> String {
    format!("Cranelift failed: {error:?}")
}

impl Drop for Executable {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: a launch keeps its kernel, and so this code, alive.
            unsafe { module.free_memory() };
        }
    }
}

static ISA: LazyLock<std::result::Result<OwnedTargetIsa, String>> = LazyLock::new(|| {
    let mut flags = settings::builder();
    let choices = [
        ("opt_level", "speed"),
        // PTX arrives optimised, and a volatile access must stay as it is.
        ("enable_alias_analysis", "false"),
        ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
        ("unwind_info", "false"),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
    ];
    for (name, value) in choices {
        flags.set(name, value).map_err(|error| error.to_string())?;
    }
    cranelift_native::builder()?.finish(settings::Flags::new(flags)).map_err(|error| error.to_string())
});

/// What is known of a kernel that can run, before any machine code is made for it.
pub struct Outline {
    pub source: Source,
    /// Whether threads may wait for memory or time to change.
    pub polls: bool,
    pub local_bytes: u32,
    pub static_shared_bytes: u32,
}

/// Imports a kernel, and lowers it only to see that it can run. Most never need their scalar code, which takes far
/// longer to make.
pub fn outline(image: &Image, kernel: &str) -> Result<Outline> {
    attempt(kernel, || {
        let source = kernweld_ir::ptx::import_program(&image.module, kernel)?;
        let program = Program::for_threads(image, &source, false)?;
        lower_all(&program, Executable(None).open()?, |_, _, _| Ok(()))?;
        let (polls, local_bytes) = (program.polls, program.routines[0].frame.local_bytes);
        let static_shared_bytes = program.layout.static_shared_bytes;
        Ok(Outline { source, polls, local_bytes, static_shared_bytes })
    })
}

/// With `audited`, the code checks each global access against its launch's prediction.
pub fn compile(image: &Image, source: &Source, audited: bool) -> Result<Code> {
    attempt(&source.functions[0].code.header.name, || build(image, source, audited))
}

fn attempt<T>(kernel: &str, work: impl FnOnce() -> std::result::Result<T, String>) -> Result<T> {
    let done = catch_unwind(AssertUnwindSafe(work));
    let done = done.unwrap_or_else(|_| Err("the code generator panicked, which is a bug in kernweld".into()));
    done.map_err(|why| Error::BadCode(format!("the CPU device cannot run kernel {kernel}: {why}")))
}

/// Hands each function to `define`, and returns the kernel's.
fn lower_all(
    program: &Program,
    jit: &mut JITModule,
    define: impl Fn(&mut JITModule, FuncId, &mut Context) -> std::result::Result<(), String>,
) -> std::result::Result<FuncId, String> {
    let convention = jit.isa().default_call_conv();
    let signatures = program.routines.iter().map(|routine| lower::signature(routine, convention));
    let ids = signatures.map(|signature| jit.declare_anonymous_function(&signature).map_err(failed));
    let ids = ids.collect::<std::result::Result<Vec<_>, _>>()?;
    let mut context = jit.make_context();
    for (routine, &id) in program.routines.iter().zip(&ids) {
        context.func.signature = lower::signature(routine, convention);
        let declare = |callee: usize| {
            let reference = jit.declare_func_in_func(ids[callee], &mut context.func);
            // Nothing keeps a module's functions within reach of a near call.
            context.func.dfg.ext_funcs[reference].colocated = false;
            (callee, reference)
        };
        let callees = routine.function.callees().into_iter().map(declare).collect();
        lower::function(program, routine, callees, &mut context.func)?;
        define(jit, id, &mut context)?;
        jit.clear_context(&mut context);
    }
    Ok(ids[0])
}

fn build(image: &Image, source: &Source, audited: bool) -> std::result::Result<Code, String> {
    let (program, mut memory) = (Program::for_threads(image, source, audited)?, Executable(None));
    let jit = memory.open()?;
    let id = lower_all(&program, jit, |jit, id, context| jit.define_function(id, context).map_err(failed))?;
    jit.finalize_definitions().map_err(failed)?;
    Ok(Code {
        // SAFETY: `lower::signature` gives a kernel this type.
        entry: unsafe { std::mem::transmute::<*const u8, Entry>(jit.get_finalized_function(id)) },
        suspends: program.suspends(),
        stack_bytes: program.stack_bytes,
        listing: program.listing().map(Arc::new),
        _memory: memory,
    })
}
