//! Does for the holder what needs the driver.

use super::super::{IS_INSIDE, graphs, guarded, work};
use super::known::{Known, handle_of};
use super::plan::{self, Plan};
use super::write::current_context;
use crate::session::{Session, current_device};
use cudarc::driver::sys::CUstream;
use kernweld_cuda::foreign;
use kernweld_device::{Device, Error, Queue, Work};
use kernweld_exec::rounds::{Calls, Deed, Front, Outline};
use kernweld_exec::{Kin, Ripeness};
use parking_lot::Once;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Driver {
    pub known: Known,
    /// By their contexts, once those have had a round.
    sessions: FxHashMap<usize, Session>,
}

impl Driver {
    /// Calls `work` with the stream's context current, which it may not be on the thread that releases its calls.
    fn on<T>(&mut self, stream: u64, work: impl FnOnce(&mut Known, &Session, CUstream) -> Option<T>) -> Option<T> {
        let context = self.known.streams.get(&stream)?.home.context;
        let is_current = current_context() == Some(context);
        if is_current && !self.sessions.contains_key(&context) {
            self.sessions.insert(context, current_device().and_then(graphs::session).ok()?);
        }
        let session = self.sessions.get(&context)?;
        let _entered = if is_current { None } else { Some(session.gpu.enter().ok()?) };
        work(&mut self.known, session, handle_of(stream))
    }

    /// Records the stream's own event, and gives its handle.
    fn mark(&mut self, stream: u64) -> Option<usize> {
        let event = foreign::event(&**self.known.streams.get(&stream)?.event.as_ref()?).addr();
        self.submit(stream, Deed::Record(event as u64)).then_some(event)
    }
}

/// A call like it has succeeded, so the context has most likely failed, as the program's next call will say.
fn give_up(why: &Error) {
    static SAID: Once = Once::new();
    super::stop();
    if !matches!(why, Error::Fault(_)) {
        SAID.call_once(|| eprintln!("kernweld: a call that was held back has failed: {why}"));
    }
}

impl Front for Driver {
    type Plan = Plan;

    fn kin(&self, stream: u64) -> Option<Kin> {
        self.known.streams.get(&stream).map(|it| it.kin)
    }

    fn kernel_name(&self, kernel: u64) -> String {
        self.known.functions.get(&kernel).map_or("kernel", |code| &code.name).into()
    }

    fn nodes_of(&mut self, stream: u64, graph: u64) -> Option<Calls> {
        self.on(stream, |known, _, _| known.nodes_of_graph(graph as usize, stream))
    }

    fn may_prepare(&mut self, stream: u64) -> bool {
        // With no session it is for `prepare` to fail.
        self.on(stream, |_, session, stream| work::is_all_clear(stream, &session.engine)) != Some(false)
    }

    fn prepare(&mut self, outline: &Outline) -> Option<Plan> {
        self.on(outline.streams[0], |known, session, _| {
            for stream in &outline.streams {
                let stream =
                    known.streams.get_mut(stream).filter(|it| it.home.context == session.gpu.context().addr())?;
                stream.event = Some(stream.event.take().or_else(|| session.gpu.event(false).ok())?);
            }
            Plan::new(session, outline, known)
        })
    }

    fn ripeness(&mut self, plan: &mut Plan) -> Ripeness {
        graphs::ripeness(plan.executable)
    }

    fn is_intact(&mut self, plan: &mut Plan) -> bool {
        plan.is_intact(&self.known)
    }

    fn is_clear(&mut self, plan: &Plan, stream: u64) -> bool {
        self.on(stream, |_, session, stream| work::is_clear_for(stream, &session.engine, plan.executable)) == Some(true)
    }

    fn may_await(&mut self, stream: u64, event: u64) -> bool {
        self.on(stream, |_, session, stream| work::is_clear_after(stream, &session.engine, event as usize))
            == Some(true)
    }

    fn update(&mut self, plan: &mut Plan, node: u32, work: Work<u64>) -> bool {
        self.on(plan.stream, |known, _, _| Some(plan.update(node, work, known))) == Some(true)
    }

    fn launch(&mut self, plan: &mut Plan, stream: u64) -> bool {
        // SAFETY: the program has made all the calls that the graph stands for, and none since that could end their stream.
        self.on(stream, |_, _, stream| Some(unsafe { plan::launch(plan.executable, stream) })) == Some(true)
    }

    fn submit(&mut self, stream: u64, deed: Deed) -> bool {
        // SAFETY: the program made the call, and has made none since that could end anything that it names.
        let submit = |known: &mut Known, session: &Session, stream| unsafe {
            let outcome = match deed {
                Deed::Work(held) => {
                    let function = if let Work::Kernel(launch) = &held { Some(launch.kernel as usize) } else { None };
                    let held = known.bind(held)?;
                    work::submit_held(stream, &held, function, || session.gpu.lent_stream(stream).submit(&held))
                }
                Deed::Record(event) => work::record_held(event as usize, stream),
                Deed::Wait(event) => work::await_held(stream, event as usize),
                Deed::Graph { graph, version } => {
                    return Some(known.is_version(graph as usize, version) && plan::launch(graph as usize, stream));
                }
            };
            outcome.inspect_err(give_up).ok().map(|()| true)
        };
        self.on(stream, submit) == Some(true)
    }

    fn follow(&mut self, stream: u64, leader: u64) -> bool {
        self.mark(leader).is_some_and(|event| self.submit(stream, Deed::Wait(event as u64)))
    }

    fn mark_graphs(&mut self, stream: u64) {
        self.mark(stream);
    }

    fn on_its_own(work: impl FnOnce()) {
        let was_inside = IS_INSIDE.replace(true);
        guarded(work);
        IS_INSIDE.set(was_inside);
    }
}
