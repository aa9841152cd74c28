//! Makes each round a graph of the driver's, through the very hooks that the program's own graphs go through.

use super::super::{ARGUMENTS, Hook, SUCCESS, graphs, lookup, work};
use super::words::{self, Words};
use super::{FREES, timer};
use crate::session::{Session, current_device};
use cudarc::driver::sys::CUstream;
use kernweld_cuda::foreign::{LineOfWork, captures};
use kernweld_device::{Queue, Work};
use kernweld_exec::{Calls, Front};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

static INSTANTIATE: LazyLock<Hook> = LazyLock::new(|| lookup::named(c"cuGraphInstantiateWithFlags"));
static LAUNCH: LazyLock<Hook> = LazyLock::new(|| lookup::named(c"cuGraphLaunch"));
static DESTROY: LazyLock<Hook> = LazyLock::new(|| lookup::named(c"cuGraphExecDestroy"));

#[derive(Default)]
pub struct Driver {
    pub words: Words,
    /// Each with its context. `None` for a context in which no graph can be compiled.
    sessions: Vec<(usize, Option<Session>)>,
}

pub struct Plan {
    executable: usize,
    stream: usize,
    /// If it has copies or fills, how many frees there had been. The driver ties those nodes to their allocations.
    frees: Option<u64>,
    _graph: LineOfWork,
}

/// Makes a call as if the program had.
///
/// # Safety
/// The arguments suit the function.
unsafe fn call(hook: &Hook, given: &[usize]) -> bool {
    let mut arguments = [0; ARGUMENTS];
    arguments[..given.len()].copy_from_slice(given);
    // SAFETY: the caller's promise.
    unsafe { hook.handle(&arguments) == SUCCESS }
}

impl Driver {
    pub fn forget_sessions(&mut self) {
        self.sessions.clear();
    }

    fn session(&self, call: &[u64]) -> Option<&Session> {
        self.sessions.iter().find(|(context, _)| *context == words::context(call))?.1.as_ref()
    }
}

impl Front for Driver {
    type Plan = Plan;

    fn prepare(&mut self, calls: &Calls) -> Option<Plan> {
        let (first, mut executable) = (calls.get(0), 0);
        let work = |call| self.words.read(call).filter(|_| words::context(call) == words::context(first));
        let graph = self.session(first)?.gpu.line_of(calls.iter().map(work).collect::<Option<_>>()?).ok()?;
        let frees = calls.iter().any(|call| !words::is_kernel(call)).then(|| FREES.load(Relaxed));
        // SAFETY: the graph is ours, and the calls' context is current.
        let is_made = unsafe { call(&INSTANTIATE, &[&raw mut executable as usize, graph.handle().addr()]) };
        is_made.then(|| Plan { executable, stream: words::stream(first).addr(), frees, _graph: graph })
    }

    fn is_valid(&mut self, plan: &Plan) -> bool {
        plan.frees.is_none_or(|frees| frees == FREES.load(Relaxed))
    }

    fn may_hold(&mut self, call: &[u64]) -> bool {
        let context = words::context(call);
        if self.sessions.iter().all(|(known, _)| *known != context) {
            self.sessions.push((context, current_device().and_then(graphs::session).ok()));
        }
        let is_clear = |session: &Session| work::is_clear(words::stream(call), context, &session.engine);
        !captures::any() && self.session(call).is_some_and(is_clear) && timer::is_ready()
    }

    fn launch(&mut self, plan: &mut Plan) -> bool {
        // SAFETY: the program has just made the last of the calls that the graph stands for, on that stream.
        unsafe { call(&LAUNCH, &[plan.executable, plan.stream]) }
    }

    fn submit(&mut self, call: &[u64]) {
        let (stream, held): (CUstream, Work<_>) =
            (words::stream(call), self.words.read(call).expect("nothing is held while functions are forgotten"));
        let gpu = &self.session(call).expect("it was held in a session").gpu;
        // SAFETY: the program made the call, and has made none since that could end its stream, its code or its memory.
        let submitted = unsafe {
            let _entered = gpu.enter();
            let function = words::is_kernel(call).then_some(call[3] as usize);
            work::submit_held(stream, &held, function, || gpu.lent_stream(stream).submit(&held))
        };
        // The same call has succeeded before, so the context has failed, and the program's next call will say so.
        if let Err(why) = submitted {
            tracing::info!("a launch that was held has failed: {why}");
        }
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: it is ours, and rounds are forgotten before their context ends.
        unsafe { call(&DESTROY, &[self.executable]) };
    }
}
