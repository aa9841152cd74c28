//! Which updates a plan survives: a plan is a function of its nodes' arguments, for as long as its facts hold.
//!
//! Each value that a node's code reads is an *input*, and an update adds some *shift* to it. Inputs fall into *groups*,
//! and a plan is kept only if all of a group's inputs have one shift. Every word of the plan that came from an input, or
//! is an address among a group's bytes, is a *slot* of that group, and gets the same shift. That is right because:
//!
//! 1. Nodes keep their kernels and shapes, and the numbers that were folded into code or that footprints were worked out
//!    from are *pinned*: their shift is zero. Other numbers steer nothing, or were taken to have any value.
//! 2. [`Motion`](crate::kernel::Motion) shows that a kernel takes the same branches after its pointers have moved, and that each address moves by
//!    just the shift of one pointer. Pointers of which that cannot be shown are pinned. So each access's bytes, its owners
//!    and its formula are what they were, shifted as a whole, and its loops go round as often.
//! 3. Accesses whose hulls overlap are in one group, so they keep their distance, and with it every conflict, owner, cell
//!    and stage that the plan has found among them. Hulls of different groups did not overlap, and may do so now only where
//!    neither is written. So there is no new conflict, and what nothing wrote is still not written.
//! 4. A shift keeps the alignment of the accesses, the stages and the masks of its group. A hull that lay in one allocation
//!    still lies in one, of the same kind, so loads that were hoisted and indices that were checked stay inside it. An
//!    access with no hull keeps its order with every other wherever it goes, but its pointer keeps its kind of memory.
//! 5. Inputs that share a slot, as their values were equal, are in one group. One that shares with a constant is pinned.
//! 6. The bytes of stores that may have been left out are a pinned hull that is written, so no access moves out or in.
//!
//! A node that runs as it is, in its order with every other, has given the plan no fact but its kernel.

mod binding;
mod gather;
mod lessons;

pub use binding::{Binding, Locate};
pub(crate) use gather::Gatherer;
pub use lessons::{Blame, Lessons};

use crate::kernel::Piece;
use crate::lower;
use crate::slots::LAUNCH;
use crate::{Code, Command};
use kernweld_graph::Work;
use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct Guards {
    /// For each node. A plan that has none survives no update.
    leeway: Vec<Leeway>,
    /// By node.
    inputs: Lists<Input>,
    groups: Vec<Group>,
    /// By group: its inputs, as indices into the list of all.
    members: Lists<u32>,
    slots: Lists<Slot>,
    claims: Lists<Claim>,
    /// By group: its spans, as indices into `spans`.
    spans_of: Lists<u32>,
    /// Sorted and disjoint.
    spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Leeway {
    /// Nothing of it may change.
    None,
    /// The same, but only because a pass has pinned it.
    Pinned,
    /// Its inputs may, and the bytes of its arguments that it never reads.
    Inputs,
    /// All but its kernel may.
    Any,
}

#[derive(Clone, Copy, Debug)]
struct Input {
    /// As it was compiled.
    value: u64,
    group: u32,
    offset: u16,
    bytes: u8,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Number,
    Pointer,
    /// A pointer that holds others to account: its kernel pins it or ties it to another, or its hull is loose.
    Awkward,
}

#[derive(Clone, Copy, Debug)]
struct Group {
    is_pinned: bool,
    /// A shift is a multiple of this power of two.
    alignment: u16,
}

/// A word of the plan, which holds `value` plus its group's shift.
#[derive(Clone, Copy, Debug)]
struct Slot {
    home: Home,
    offset: u32,
    bytes: u8,
    value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Home {
    Arena,
    /// The parameters of the fused launch with this number.
    Launch(u32),
}

/// Bytes that lie in one allocation of this kind. It is empty if only a pointer is known to.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Claim {
    range: Range<u64>,
    host_visible: bool,
}

/// The hull of accesses that overlap.
#[derive(Clone, Debug)]
struct Span {
    range: Range<u64>,
    is_written: bool,
    group: u32,
}

/// Names a command that an update may change, however the plan has been cut or laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Patched {
    /// The fused launch with this number.
    Launch(u32),
    /// This node, if it runs as it is.
    Node(u32),
}

impl Patched {
    pub fn of(command: &Command) -> Option<Patched> {
        match &command.work {
            Work::Kernel(launch) if matches!(launch.kernel, Code::Fused(_)) => {
                Some(Patched::Launch(Piece::Argument { offset: LAUNCH, bytes: 4 }.value(&launch.args) as u32))
            }
            Work::Empty => None,
            _ => command.nodes.first().copied().map(Patched::Node),
        }
    }
}

impl Guards {
    /// How far into the arena its slots reach.
    pub(crate) fn arena_bytes(&self) -> usize {
        let in_arena = self.slots.all.iter().filter(|slot| slot.home == Home::Arena);
        in_arena.map(|slot| slot.offset as usize + usize::from(slot.bytes)).max().unwrap_or(0)
    }
}

/// A value of a node's. A copy or a fill has its own where the kernel that it may be lowered to does.
#[inline]
fn argument(work: &Work, offset: u32, bytes: u32) -> Option<u64> {
    match (work, offset) {
        (Work::Kernel(launch), _) => Some(Piece::Argument { offset, bytes }.value(&launch.args)),
        (Work::Copy(copy), lower::TO) => Some(copy.to.address),
        (Work::Copy(copy), lower::FROM) => Some(copy.from.address),
        (Work::Fill(fill), lower::TO) => Some(fill.to.address),
        (Work::Fill(fill), lower::VALUE) => Some(lower::pattern(fill).into()),
        _ => None,
    }
}

/// Whether two nodes have the same kernel, or are both copies or both fills.
fn is_same_kind(old: &Work, new: &Work) -> bool {
    match (old, new) {
        (Work::Kernel(old), Work::Kernel(new)) => {
            (old.kernel, old.attributes, old.args.len()) == (new.kernel, new.attributes, new.args.len())
        }
        _ => std::mem::discriminant(old) == std::mem::discriminant(new),
    }
}

/// Whether two nodes differ in nothing but what `argument` reads.
fn is_same_shape(old: &Work, new: &Work) -> bool {
    let pitches = |at: &kernweld_graph::Pitched| (at.row_pitch, at.slice_pitch);
    is_same_kind(old, new)
        && match (old, new) {
            (Work::Kernel(a), Work::Kernel(b)) => {
                (a.grid, a.block, a.shared_bytes) == (b.grid, b.block, b.shared_bytes)
            }
            (Work::Copy(a), Work::Copy(b)) => {
                (a.extent, pitches(&a.to), pitches(&a.from)) == (b.extent, pitches(&b.to), pitches(&b.from))
            }
            (Work::Fill(a), Work::Fill(b)) => {
                (a.extent, pitches(&a.to), a.element_bytes) == (b.extent, pitches(&b.to), b.element_bytes)
            }
            _ => true,
        }
}

/// Many short lists in two allocations, since a plan may have one for each of a great many nodes.
#[derive(Clone, Debug)]
struct Lists<T> {
    all: Vec<T>,
    ends: Vec<u32>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Lists { all: Vec::new(), ends: Vec::new() }
    }
}

impl<T> Lists<T> {
    /// `count` lists, from items that each say which they belong to.
    fn new(count: usize, mut items: Vec<(u32, T)>) -> Self {
        items.sort_by_key(|item| item.0);
        let ends = (0..count as u32).map(|list| items.partition_point(|item| item.0 <= list) as u32).collect();
        let mut all: Vec<T> = items.into_iter().map(|item| item.1).collect();
        all.shrink_to_fit();
        Lists { all, ends }
    }

    fn indices(&self, list: u32) -> Range<usize> {
        let start = list.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        start as usize..self.ends[list as usize] as usize
    }

    fn get(&self, list: u32) -> &[T] {
        &self.all[self.indices(list)]
    }
}
