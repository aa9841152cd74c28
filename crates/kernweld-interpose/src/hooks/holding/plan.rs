//! A round as a graph of the driver's, which goes through the very hooks that the program's own graphs go through.

use super::super::{ARGUMENTS, Hook, SUCCESS, graphs, lookup, work};
use super::known::{Allocations, Known};
use crate::lease;
use crate::session::Session;
use cudarc::driver::sys::{CUresult, CUstream};
use kernweld_cuda::foreign::{Draft, Update};
use kernweld_cuda::get;
use kernweld_device::{Command, Edge, EdgeKind, Work};
use kernweld_exec::rounds::Outline;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

macro_rules! hooks {
    ($($name:ident: $symbol:literal,)*) => {$(static $name: LazyLock<Hook> = LazyLock::new(|| lookup::named($symbol));)*};
}

hooks! {
    LAUNCH: c"cuGraphLaunch",
    SET_KERNEL: c"cuGraphExecKernelNodeSetParams_v2",
    SET_COPY: c"cuGraphExecMemcpyNodeSetParams",
    SET_FILL: c"cuGraphExecMemsetNodeSetParams",
    DESTROY_EXECUTABLE: c"cuGraphExecDestroy",
    DESTROY_GRAPH: c"cuGraphDestroy",
}

pub struct Plan {
    context: usize,
    draft: Draft,
    /// Zero until it has been instantiated.
    pub executable: usize,
    pub stream: u64,
    /// By node. The driver ties copies and fills to their allocations, and not just to the addresses.
    memory: FxHashMap<u32, Allocations>,
    /// The count of frees up to which those are live.
    frees: u64,
}

/// Makes a call as if the program had.
///
/// # Safety
/// The arguments suit the function.
unsafe fn call(hook: &Hook, given: &[usize]) -> u32 {
    let mut arguments = [0; ARGUMENTS];
    arguments[..given.len()].copy_from_slice(given);
    // SAFETY: the caller's promise.
    unsafe { hook.handle(&arguments) }
}

/// Says whether it has submitted anything.
///
/// # Safety
/// Both are live, their context is current, and the program has asked for the executable's work on this stream.
pub unsafe fn launch(executable: usize, stream: CUstream) -> bool {
    // SAFETY: the caller's promise.
    let status = unsafe { call(&LAUNCH, &[executable, stream.addr()]) };
    super::STICKY.contains(&status).then(super::stop);
    status == SUCCESS || status == CUresult::CUDA_ERROR_LAUNCH_FAILED as u32
}

impl Plan {
    /// The session's context is current.
    pub fn new(session: &Session, outline: &Outline, known: &mut Known) -> Option<Plan> {
        let (stream, mut memory, mut commands) = (outline.streams[0], FxHashMap::default(), Vec::new());
        for (node, (work, after)) in (0..).zip(&outline.nodes) {
            memory.extend(Some((node, known.allocations_of(stream, work)?)).filter(|(_, it)| !it.is_empty()));
            let after = after.iter().map(|&from| Edge { from, kind: EdgeKind::Full }).collect();
            commands.push(Command { work: known.bind(work.clone())?, after, nodes: Default::default() });
        }
        let draft = session.gpu.draft(&commands).ok()?;
        let mut plan = Plan { context: session.gpu.context().addr(), draft, executable: 0, stream, memory, frees: 0 };
        lease::end_all(graphs::finish);
        let graph = plan.draft.graph();
        // SAFETY: the graph is complete, and no other thread knows of it.
        unsafe {
            plan.executable = get!(cuGraphInstantiateWithFlags(graph, 0)).ok()?.addr();
            work::instantiated(plan.executable, graph);
            if outline.is_to_be_compiled {
                graphs::instantiated(plan.executable, graph, Some(&outline.repeat));
            }
        }
        Some(plan)
    }

    pub fn is_intact(&mut self, known: &Known) -> bool {
        std::mem::replace(&mut self.frees, known.frees) == known.frees
            || self.memory.values().flatten().all(|allocation| allocation.strong_count() > 0)
    }

    /// Says whether it could. Its context is current.
    pub fn update(&mut self, node: u32, work: Work<u64>, known: &mut Known) -> bool {
        let Some((memory, work)) = known.allocations_of(self.stream, &work).zip(known.bind(work)) else { return false };
        let status = self.draft.with_update(node, &work, |handle, update| {
            let (hook, params) = match update {
                Update::Kernel(params) => (&*SET_KERNEL, std::ptr::from_ref(params).addr()),
                Update::Copy(params) => (&*SET_COPY, std::ptr::from_ref(params).addr()),
                Update::Fill(params) => (&*SET_FILL, std::ptr::from_ref(params).addr()),
            };
            // SAFETY: the node is this executable's, and of the kind that the function takes. A kernel's takes no context.
            unsafe { call(hook, &[self.executable, handle.addr(), params, self.context]) }
        });
        if status == Some(SUCCESS) && !memory.is_empty() {
            self.memory.insert(node, memory);
        }
        status == Some(SUCCESS)
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: both are ours, and rounds are given up before their context ends.
        unsafe {
            (self.executable != 0).then(|| call(&DESTROY_EXECUTABLE, &[self.executable]));
            call(&DESTROY_GRAPH, &[self.draft.graph().addr()]);
        }
    }
}
