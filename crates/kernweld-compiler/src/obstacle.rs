//! Why a node is not fused as freely as it might be, and what its author could do about it.

use kernweld_ir::ptx::{Doubt, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Obstacle {
    #[error("it runs on the host, or is an event, an allocation or a condition")]
    Opaque,
    #[error("it has no code that can be read")]
    NoCode,
    /// Holds the rest of a sentence that starts with "it".
    #[error("it {0}")]
    NotUnderstood(String),
    #[error("it is recursive, or too large to analyse")]
    TooLarge,
    #[error("it polls memory in a loop, so it may be waiting for another kernel")]
    Polls,
    #[error("it may trap, and memory can be read afterwards")]
    Traps,
    #[error("it has launch attributes")]
    Attributes,
    #[error("updates keep changing its shape")]
    Reshaped,
    #[error("it has volatile or system-scope accesses, fences, or sets a flag")]
    Observed,
    #[error("it can run beside a kernel that polls memory, and so may be watched")]
    Watched,
    #[error("it touches memory that the host can watch")]
    HostMemory,
    #[error("it uses a pointer that was loaded from memory, or that is in no known allocation")]
    UnknownPointer,
    #[error("an index depends on data and has no bound, so it may reach any byte")]
    UnknownIndex,
    #[error("it is too large for a kernel to beat the copy engines, or overlaps itself")]
    LargeTransfer,
    #[error("its PTX lets the assembler contract a multiply and an add")]
    Contraction,
    #[error("the assembler may have folded one of its approximate instructions")]
    Folding,
    #[error("the assembler may have decided a comparison that only a NaN would fail")]
    Comparison,
    #[error("it needs all of the shared memory")]
    SharedMemory,
    #[error("it uses numbered barriers, or polls shared memory")]
    OwnBlock,
    #[error("some of its threads may skip a barrier or a warp exchange")]
    Divergence,
    #[error("it synchronises, and its block size is not a multiple of 32")]
    PartialWarp,
    #[error("its footprint overlaps too many others to sort out, so its edges were kept")]
    Crowded,
}

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Obstacle {
        match refusal {
            Refusal::Missing => Obstacle::NoCode,
            Refusal::TooLarge => Obstacle::TooLarge,
            Refusal::Unsupported(does) => Obstacle::NotUnderstood(does),
        }
    }
}

impl From<Doubt> for Obstacle {
    fn from(doubt: Doubt) -> Obstacle {
        match doubt {
            Doubt::Contraction => Obstacle::Contraction,
            Doubt::Folding => Obstacle::Folding,
            Doubt::Comparison => Obstacle::Comparison,
        }
    }
}

impl Obstacle {
    /// Whether a kernel with this obstacle may wait for another.
    pub fn may_poll(&self) -> bool {
        matches!(self, Obstacle::NoCode | Obstacle::NotUnderstood(_) | Obstacle::TooLarge | Obstacle::Polls)
    }

    /// Whether a kernel with this obstacle may be held up by another, so that nothing is moved across it.
    pub fn may_block(&self) -> bool {
        self.may_poll() || *self == Obstacle::Attributes
    }

    pub(crate) fn because_it(does: impl Into<String>) -> Obstacle {
        Obstacle::NotUnderstood(does.into())
    }

    /// Its name in JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Obstacle::Opaque => "opaque",
            Obstacle::NoCode | Obstacle::NotUnderstood(_) | Obstacle::TooLarge => "unreadable",
            Obstacle::Polls => "polls",
            Obstacle::Traps => "traps",
            Obstacle::Attributes => "attributes",
            Obstacle::Reshaped => "updates",
            Obstacle::Observed | Obstacle::Watched => "watched",
            Obstacle::HostMemory => "host-memory",
            Obstacle::UnknownPointer | Obstacle::UnknownIndex => "unbounded",
            Obstacle::LargeTransfer => "transfer",
            Obstacle::Contraction | Obstacle::Folding | Obstacle::Comparison => "rounding",
            Obstacle::SharedMemory => "shared-memory",
            Obstacle::OwnBlock | Obstacle::Divergence | Obstacle::PartialWarp => "barriers",
            Obstacle::Crowded => "crowded",
        }
    }

    /// What to try.
    pub fn advice(&self) -> &'static str {
        match self {
            Obstacle::Opaque => {
                "submit it before or after the graph: nothing is fused across it, and one that can block keeps the whole graph in order"
            }
            Obstacle::NoCode => "replace it by a kernel of your own, if it is small",
            Obstacle::NotUnderstood(_) => "remove that, or move it into a kernel of its own that runs seldom",
            Obstacle::TooLarge => "split it, and write recursion as a loop",
            Obstacle::Polls => "order kernels with edges, and use an atomic operation in place of a lock",
            Obstacle::Attributes => "launch it without a priority, and not cooperatively",
            Obstacle::Reshaped => "launch it with its largest grid, and let the threads that are not needed return",
            Obstacle::Observed => {
                "drop `volatile` and fences, and use device-scope atomics, unless another kernel or the host really watches"
            }
            Obstacle::Watched => "order it with that kernel by an edge",
            Obstacle::HostMemory => "work in device memory, and copy once at the start and once at the end",
            Obstacle::UnknownPointer => "pass the pointer as an argument",
            Obstacle::UnknownIndex => {
                "bound the index with a clamp, a mask, an `if` or an assertion, or load it from a table that the graph does not write"
            }
            Obstacle::Contraction => "build with -fmad=false, or write the product with fmaf or __fmul_rn",
            Obstacle::Folding => {
                "use the accurate function for constants, and for dividing by a fast exponential or reciprocal"
            }
            Obstacle::Comparison => "test for a NaN with isnan",
            Obstacle::OwnBlock => "use __syncthreads",
            Obstacle::Divergence => "guard the accesses with `if`, in place of returning before a barrier",
            Obstacle::PartialWarp => "round its block size up to a multiple of 32",
            Obstacle::Traps => "build without assertions, or plan for a GPU, where such a kernel is fused",
            Obstacle::LargeTransfer => "swap the pointers in place of copying, or let the next kernel write every byte",
            Obstacle::SharedMemory => "use smaller tiles",
            Obstacle::Crowded => "give the kernels contiguous pieces of memory, in place of interleaved ones",
        }
    }
}
