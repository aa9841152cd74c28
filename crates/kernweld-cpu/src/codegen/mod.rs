//! Compiling a kernel, and the functions that it calls, to native code.
//!
//! `program` finds those functions, `flow` cuts each into basic blocks, `liveness` says which registers cross from one
//! block to another and which must outlast a suspension, `frame` lays out a thread's memory, and `lower` writes
//! Cranelift's IR. Every step takes time in proportion to the code and its live registers.

mod effects;
mod emit;
mod flow;
mod frame;
mod listing;
mod liveness;
mod lower;
mod program;
pub mod vector;

use crate::image::Image;
use crate::run::abi::Entry;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::Module;
use kernweld_check::Listing;
use kernweld_device::{Error, Result};
use program::Program;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

pub struct Code {
    pub entry: Entry,
    /// Whether threads ever stop before they exit.
    pub suspends: bool,
    /// Whether threads may wait for memory or time to change.
    pub polls: bool,
    /// For each thread.
    pub stack_bytes: u32,
    pub local_bytes: u32,
    pub static_shared_bytes: u32,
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

/// With `audited`, the code checks each global access against its launch's prediction.
pub fn compile(image: &Image, kernel: &str, audited: bool) -> Result<Code> {
    let built = catch_unwind(AssertUnwindSafe(|| build(image, kernel, audited)));
    let built = built.unwrap_or_else(|_| Err("the code generator panicked, which is a bug in kernweld".into()));
    built.map_err(|why| Error::BadCode(format!("the CPU device cannot run kernel {kernel}: {why}")))
}

fn build(image: &Image, kernel: &str, audited: bool) -> std::result::Result<Code, String> {
    let program = Program::new(image, kernel, audited)?;
    let mut memory = Executable(None);
    let jit = memory.open()?;
    let convention = jit.isa().default_call_conv();
    let signatures = program.routines.iter().map(|routine| lower::signature(routine, convention));
    let ids = signatures.map(|signature| jit.declare_anonymous_function(&signature).map_err(failed));
    let ids = ids.collect::<std::result::Result<Vec<_>, _>>()?;
    let mut context = jit.make_context();
    for (routine, &id) in program.routines.iter().zip(&ids) {
        context.func.signature = lower::signature(routine, convention);
        let declare = |&callee: &usize| {
            let reference = jit.declare_func_in_func(ids[callee], &mut context.func);
            // Nothing keeps a module's functions within reach of a near call.
            context.func.dfg.ext_funcs[reference].colocated = false;
            (callee, reference)
        };
        let callees = routine.callees.iter().map(declare).collect();
        lower::function(&program, routine, callees, &mut context.func)?;
        jit.define_function(id, &mut context).map_err(failed)?;
        jit.clear_context(&mut context);
    }
    jit.finalize_definitions().map_err(failed)?;
    let kernel = &program.routines[0];
    Ok(Code {
        // SAFETY: `lower::signature` gives a kernel this type.
        entry: unsafe { std::mem::transmute::<*const u8, Entry>(jit.get_finalized_function(ids[0])) },
        suspends: kernel.flow.suspends,
        polls: kernel.traits.polls,
        stack_bytes: program.stack_bytes,
        local_bytes: kernel.frame.local_bytes,
        static_shared_bytes: program.shared.static_bytes,
        listing: program.listing().map(Arc::new),
        _memory: memory,
    })
}
