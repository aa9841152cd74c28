//! The compiler's output: what a device runs in place of a graph.

mod text;
mod verify;

use crate::{Guards, Obstacle, Prediction};
use kernweld_graph::{KernelId, Launch, Work};
use kernweld_ptx::Module;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// In a topological order.
    pub segments: Vec<Segment>,
    /// How many queues the segments use. Queue 0 is the stream that the plan is launched on.
    pub queues: u32,
    /// What the segments of a fused plan were cut from, if it holds opaque nodes. A device may cut it otherwise.
    pub uncut: Vec<crate::segments::Item>,
    /// Generated modules of one kernel each, named as [`Code::Fused`] says. Their text holds no addresses.
    pub kernels: Vec<FusedKernel>,
    /// The tables that fused kernels read, to be copied to device memory aligned to 256 bytes. The first 8 bytes of
    /// every fused launch's arguments hold an offset into it, to which the loader adds its address.
    pub arena: Vec<u8>,
    /// Which updates the plan survives, and where their values go.
    pub guards: Guards,
    pub exposure: Arc<Exposure>,
    pub report: Report,
    /// The bytes of temporaries, sorted, that it may leave otherwise than the graph does.
    pub transient: Vec<Range<u64>>,
}

/// What decides whether a fused plan can be watched, or can watch another.
#[derive(Clone, Debug, Default)]
pub struct Exposure {
    /// All that the graph may touch.
    pub touched: Prediction,
    /// Where its accesses may come in another order than the graph's, or not at all.
    pub reordered: Prediction,
}

impl Exposure {
    pub fn everything() -> Arc<Exposure> {
        static IT: LazyLock<Arc<Exposure>> = LazyLock::new(|| {
            let all =
                Prediction { reads: Vec::from_iter(Some(0..u64::MAX)), writes: Vec::from_iter(Some(0..u64::MAX)) };
            Arc::new(Exposure { touched: all.clone(), reordered: all })
        });
        IT.clone()
    }

    /// The same plan's, wherever its buffers are.
    pub fn anywhere(&self) -> Arc<Exposure> {
        static IN_ORDER: LazyLock<Arc<Exposure>> = LazyLock::new(|| {
            Arc::new(Exposure { touched: Exposure::everything().touched.clone(), ..Exposure::default() })
        });
        if self.reorders() { Exposure::everything() } else { IN_ORDER.clone() }
    }

    pub fn reorders(&self) -> bool {
        !self.reordered.reads.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct FusedKernel {
    pub name: String,
    pub module: Arc<Module>,
    /// `module`, printed.
    pub text: Arc<str>,
    /// Its programs and their steps, in the text form of a plan.
    pub outline: String,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub queue: u32,
    /// Earlier segments that must finish first.
    pub after: Vec<u32>,
    pub body: SegmentBody,
}

#[derive(Clone, Debug)]
pub enum SegmentBody {
    /// Commands to prebuild, in a topological order.
    Commands(Vec<Command>),
    /// An opaque node of the flat graph, which the runtime runs.
    Single(u32),
}

#[derive(Clone, Debug)]
pub struct Command<K = Code> {
    pub work: Work<K>,
    pub after: SmallVec<[Edge; 2]>,
    /// The nodes of the flat graph that this command stands for.
    pub nodes: SmallVec<[u32; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    User(KernelId),
    /// An index into [`Plan::kernels`].
    Fused(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// An earlier command of the same list.
    pub from: u32,
    pub kind: EdgeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeKind {
    /// Start when `from` has finished.
    Full,
    /// From a kernel or one of the opaque computations, to a fused kernel. That may start once every block of
    /// `from` has ended or run `griddepcontrol.launch_dependents`, and waits for the rest itself. A fused kernel runs that only
    /// if it has such an edge out. Treating it as `Full` is always right.
    Dependent,
}

/// What the compiler did, for people.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The orderings between nodes of the flat graph that are kept, each as (earlier, later). Besides these, a node that may
    /// block stays ordered with all its ancestors and descendants.
    pub dependencies: Vec<(u32, u32)>,
    /// Nodes that no command stands for: launches that repeat an earlier one or store only what nothing reads, and the
    /// markers of conditionals whose bodies test their own conditions.
    pub absorbed: Vec<u32>,
    /// Nodes of the flat graph that run as they are, or that limit fusion.
    pub obstacles: Vec<(Obstacle, Vec<u32>)>,
}

/// The command that runs a node just as it is.
pub(crate) fn as_it_is(work: &Work) -> Work<Code> {
    match work.clone() {
        Work::Kernel(Launch { kernel, grid, block, shared_bytes, args, attributes }) => {
            Work::Kernel(Launch { kernel: Code::User(kernel), grid, block, shared_bytes, args, attributes })
        }
        Work::Copy(copy) => Work::Copy(copy),
        Work::Fill(fill) => Work::Fill(fill),
        Work::Empty => Work::Empty,
    }
}

impl Plan {
    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.segments.iter().flat_map(|segment| match &segment.body {
            SegmentBody::Commands(commands) => &commands[..],
            SegmentBody::Single(_) => &[],
        })
    }

    /// How many kernels, copies and fills one run of the plan launches.
    pub fn launches(&self) -> usize {
        self.commands().filter(|command| !matches!(command.work, Work::Empty)).count()
    }
}
