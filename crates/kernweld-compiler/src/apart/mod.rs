//! Why each launch of a plan stays apart from the others.
//!
//! Compiling records none of this. It is worked out when somebody asks, by running the passes again and reading what
//! they decided.

mod conflict;
mod find;

use crate::program::Programs;
use crate::{GaveUp, Kernels, Level, MemoryMap, Obstacle, Options, Strategy, passes};
use kernweld_graph::FlatGraph;
use std::ops::Range;

pub use crate::kernel::summary::AccessKind;

/// A launch of a plan, or an opaque node.
#[derive(Clone, Debug)]
pub struct Apart {
    /// None, if it checks indices or stands by for when that check fails.
    pub nodes: Vec<u32>,
    pub reason: Reason,
    /// The ordering that ends the launch before it. It may be that of a launch beside this one.
    pub wait: Option<Wait>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("every run of a graph takes a launch")]
    First,
    /// The node is its own, or one that it waits for or runs beside.
    #[error("{1}")]
    Node(u32, Obstacle),
    #[error("one of its blocks may use bytes that another has used, and one block doing all the work would be slower")]
    Crossing,
    #[error("its grid is not that of the launch that it waits for, and one block doing all the work would be slower")]
    Grids,
    #[error("it could join the launch that it waits for, but work beside it cannot, and a launch ends for all at once")]
    Level,
    #[error("joining the launch that it waits for is estimated to be slower than starting another")]
    Slower,
    #[error("the plan in use is the one that chains nothing, which was timed fastest or asked for")]
    Unchained,
    #[error("KERNWELD_OPT is 1, so every edge is kept, and is taken to join all blocks")]
    EdgeKept,
    #[error("it or the launch beside it fills the device, and would gain nothing from sharing")]
    Large,
    #[error("its blocks need other amounts of threads, registers or shared memory than those of the launch beside it")]
    Unlike,
    #[error("one kernel for it and its neighbour would have too much code")]
    Code,
    #[error("it is a while loop, which goes round in a launch of its own, or follows one")]
    Loop,
    #[error("it checks indices that depend on data, or stands by to run the nodes in order if that check fails")]
    Check,
}

impl Reason {
    /// Its name in JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Reason::First => "first",
            Reason::Node(_, obstacle) => obstacle.kind(),
            Reason::Crossing => "crossing",
            Reason::Grids => "grids",
            Reason::Level => "level",
            Reason::Slower => "slower",
            Reason::Unchained => "unchained",
            Reason::EdgeKept => "edge-kept",
            Reason::Large => "large",
            Reason::Unlike => "unlike",
            Reason::Code => "code",
            Reason::Loop => "loop",
            Reason::Check => "check",
        }
    }

    /// What to try.
    pub fn advice(&self) -> &'static str {
        match self {
            Reason::First => "capture several steps in one graph",
            Reason::Node(_, obstacle) => obstacle.advice(),
            Reason::Crossing => {
                "give both kernels one grid and block, in which a block keeps to its own elements; a reduction, \
                 stencil or transpose across blocks needs its launch"
            }
            Reason::Grids => "launch both with the larger grid, and let the threads that are not needed return",
            Reason::Level => "remove what holds back the work beside it",
            Reason::Slower => "nothing, unless the kernels can have one grid and block, or less work",
            Reason::Unchained => "nothing: fewer launches would take longer",
            Reason::EdgeKept => "unset KERNWELD_OPT",
            Reason::Large => "nothing: its launch is a small part of its time",
            Reason::Unlike => "give kernels that run side by side the same block size",
            Reason::Code => "use fewer distinct kernels and shapes, or call them in a repeating order",
            Reason::Loop => "move the work around the loop into its body, or into a graph that runs less often",
            Reason::Check => "bound the indices with a clamp, a mask or an `if`, so that they need no check",
        }
    }
}

/// One node must run after another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub earlier: u32,
    pub later: u32,
    /// `None` where the order is kept whatever they touch.
    pub conflict: Option<Conflict>,
}

/// Two accesses that may meet, of which at least one writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The allocation in which they meet, or else what they span. `None` if both may reach any byte.
    pub buffer: Option<Range<u64>>,
    pub earlier: Access,
    pub later: Access,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub kind: AccessKind,
    /// From its first byte to its last, over the whole grid. `None` if it may reach any.
    pub bytes: Option<Range<u64>>,
    pub pointer: Option<Pointer>,
}

/// Where a kernel gets an address from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// At this offset in its arguments.
    Argument(u32),
    Variable(String),
}

/// The launches and opaque nodes of the plan that [`compile`](crate::compile) gives for `strategy`, each with its reason.
pub fn explain(
    graph: &FlatGraph,
    kernels: &Kernels,
    memory: &MemoryMap,
    options: &Options,
    strategy: Strategy,
) -> Result<Vec<Apart>, GaveUp> {
    if options.level == Level::Plain {
        return Err(GaveUp::turned_off());
    }
    let compilation = passes::analyse(graph, kernels, memory, options)?;
    let (outline, mut programs) = (passes::outline(&compilation, strategy), Programs::default());
    let launches = passes::launches(&compilation, &outline, &mut programs);
    Ok(find::all(&compilation, strategy, &outline.windows, &launches, &programs))
}
