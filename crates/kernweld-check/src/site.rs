//! What the code generator says about a kernel.

use std::ops::Range;
use std::sync::Arc;

/// Atomic, volatile, acquiring and releasing accesses are *strong*: they may meet each other without an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Access {
    Read,
    Write,
    StrongRead,
    StrongWrite,
    /// An atomic that reads and writes.
    Update,
}

impl Access {
    pub const ALL: [Access; 5] = [Access::Read, Access::Write, Access::StrongRead, Access::StrongWrite, Access::Update];

    #[inline(always)]
    pub const fn reads(self) -> bool {
        !matches!(self, Access::Write | Access::StrongWrite)
    }

    #[inline(always)]
    pub const fn writes(self) -> bool {
        !matches!(self, Access::Read | Access::StrongRead)
    }

    #[inline(always)]
    pub const fn is_strong(self) -> bool {
        !matches!(self, Access::Read | Access::Write)
    }

    pub(crate) fn conflicts_with(self, other: Access) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }

    pub(crate) fn verb(self) -> &'static str {
        match (self.reads(), self.writes()) {
            (true, true) => "updates",
            (true, false) => "reads",
            (false, _) => "writes",
        }
    }
}

/// An instruction that is watched.
#[derive(Clone, Debug)]
pub struct Site {
    /// `None` for a barrier.
    pub access: Option<Access>,
    /// The size of one element of what it moves.
    pub element_bytes: u32,
    pub source: Option<(Arc<str>, u32)>,
    pub ptx_line: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub kernel: String,
    pub sites: Vec<Site>,
    /// The static shared variables: name, and offsets.
    pub shared: Vec<(String, Range<u32>)>,
    pub dynamic_shared_start: u32,
    /// Whether some access that may reach shared memory is narrower than four bytes.
    pub has_narrow_accesses: bool,
}
