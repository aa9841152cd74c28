//! What compiled code and the Rust around it share.
//!
//! A kernel is one function that runs each thread of a list until it exits or suspends. A thread has no native stack of
//! its own: what it needs later lies in its frames, and why it stopped lies in its [`Thread`].

use kernweld_check::Watch;
pub use kernweld_check::members;
use kernweld_device::{Dim3, Prediction};
use std::ops::Range;

pub type Entry = unsafe extern "C" fn(*mut Context);

pub const WARP: u32 = 32;
pub const BARRIERS: u32 = 16;
/// Shared addresses are clamped to this, where a guard page lies.
pub const SHARED_WINDOW: u32 = 256 << 10;

/// One block, as its threads see it.
#[repr(C)]
#[derive(Default)]
pub struct Context {
    /// Where the running thread is in the list, which is never empty.
    pub cursor: *const *mut Thread,
    pub end: *const *mut Thread,
    pub args: Span,
    pub shared: u64,
    pub stacks: Span,
    /// Calls stop here, well before the worker's own stack ends.
    pub native_stack_limit: u64,
    /// Zero in a block's first round, so that every thread starts at the top whatever it did last.
    pub resume_mask: u32,
    /// A bit for each [`Stop`] of this round.
    pub stops: u32,
    pub block_index: Dim3,
    pub block_size: Dim3,
    pub grid_size: Dim3,
    pub dynamic_shared_bytes: u32,
    pub processors: u32,
    /// Where the blocks of a cooperative launch meet, and otherwise 0.
    pub meeting_place: u64,
    /// Null unless the code is audited.
    pub audit: *const Audit<'static>,
    /// Null unless the code is checked.
    pub watch: *mut Watch,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u64,
    pub bytes: u64,
}

impl Span {
    pub fn contains(self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }
}

pub struct Audit<'a> {
    pub prediction: &'a Prediction,
    /// The module's variables, of which a prediction does not speak.
    pub variables: Range<u64>,
}

#[repr(C)]
#[derive(Clone, Default)]
pub struct Thread {
    pub position: Dim3,
    pub index: u32,
    /// Where in the kernel to carry on; 0 is the top.
    pub resume: u32,
    pub request: Request,
    /// A shuffle's source lane, or a barrier's thread count (0 for all).
    pub detail: u32,
    /// Whether a shuffle's source lane was in range.
    pub in_range: bool,
    pub value: u64,
    pub result: u32,
    /// The lanes that took part in a collective, or how many threads did in a barrier.
    pub group: u32,
}

/// A warp's threads. A last warp that is not full has some that never run.
pub type Lanes = [Thread; WARP as usize];

/// What a stopped thread waits for. Compiled code writes it as one word.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default, Eq)]
pub struct Request {
    pub stop: Stop,
    pub collective: Collective,
    /// A member mask, the site of a [`Stop::Converge`], or a barrier's number.
    pub key: u32,
}

impl Request {
    pub fn word(self) -> u64 {
        self.stop as u64 | (self.collective as u64) << 16 | u64::from(self.key) << 32
    }
}

impl PartialEq for Request {
    fn eq(&self, other: &Request) -> bool {
        self.word() == other.word()
    }
}

/// Why a thread stopped.
#[repr(u16)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stop {
    #[default]
    Exit,
    /// It may be waiting for a value that another thread has yet to write.
    Yield,
    /// For `value` nanoseconds.
    Sleep,
    /// At barrier 0, for the whole block: the common case, which sets no other field.
    SyncAll,
    Barrier,
    /// At a barrier, without waiting for other warps.
    Arrive,
    /// At a barrier, with a vote in `value`.
    Reduce,
    /// At a collective of the lanes in a mask.
    Collective,
    /// At a collective of whichever lanes get there.
    Converge,
}

impl Stop {
    pub fn bit(self) -> u32 {
        1 << self as u32
    }
}

#[repr(u16)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Collective {
    #[default]
    Ballot,
    Shuffle,
    Match,
    Add,
    And,
    Or,
    Xor,
    MinSigned,
    MaxSigned,
    MinUnsigned,
    MaxUnsigned,
    /// `mma`. Each lane's `value` is the address of its fragments.
    Product,
}
