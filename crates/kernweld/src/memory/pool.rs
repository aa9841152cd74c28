//! The memory behind the large allocations of graphs, which they share.
//!
//! Such an allocation is only addresses until its graph is launched. It is then given pieces of memory, and keeps them
//! for later launches, while other allocations may be given the same. At each launch, it takes its pieces over from their
//! last occupants, which it may if those have been freed, and their launches are over or ahead on the same stream.
//! If not, it moves to other pieces. So a piece's uses are always in order, and only the last one needs watching.

use kernweld_device::{Addresses, Event, Pages, Queue, Result, VirtualMemory};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// The addresses of one allocation.
pub(crate) struct Span {
    addresses: Box<dyn Addresses>,
    piece_sizes: Vec<u64>,
    /// It has clones from a launch that leaves the allocation live until that has been freed.
    pub lease: Arc<()>,
    pub has_memory: AtomicBool,
}

impl Span {
    pub fn new(memory: &dyn VirtualMemory, bytes: u64) -> Result<Arc<Span>> {
        let piece_sizes = memory.pieces(bytes)?;
        let addresses = memory.reserve(piece_sizes.iter().sum(), None)?;
        Ok(Arc::new(Span { addresses, piece_sizes, lease: Arc::default(), has_memory: false.into() }))
    }

    pub fn start(&self) -> u64 {
        self.addresses.start()
    }

    fn is_live(&self) -> bool {
        Arc::strong_count(&self.lease) > 1
    }
}

/// An executable, each of whose launches follows the one before.
pub(crate) struct PoolUser {
    /// The last launch's.
    pub lane: AtomicU64,
    pub end: Arc<dyn Event>,
}

impl PoolUser {
    /// After a fault, nothing more runs.
    fn is_done(&self) -> bool {
        self.end.is_complete().unwrap_or(true)
    }
}

/// What a launch does with an allocation.
pub(crate) struct Need<'a> {
    pub span: &'a Arc<Span>,
    /// It leaves the allocation live.
    pub keeps: bool,
}

struct Piece {
    pages: Arc<dyn Pages>,
    bytes: u64,
    /// The start of the span that used it last, unless that has moved on.
    occupant: Option<u64>,
    /// How many spans it is behind.
    spans: usize,
}

/// A span that has memory.
struct Tenant {
    span: Arc<Span>,
    pieces: Vec<u64>,
    users: Vec<Arc<PoolUser>>,
}

impl Tenant {
    fn is_idle(&self) -> bool {
        !self.span.is_live() && self.users.iter().all(|user| user.is_done())
    }
}

/// Whether a launch can take a piece over.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Free,
    /// Once some launches are over.
    Busy,
    Held,
}

/// One launch, while its memory is found.
pub(crate) struct Claim<'a> {
    pub memory: &'a dyn VirtualMemory,
    pub user: &'a Arc<PoolUser>,
    pub lane: u64,
    pub queue: &'a dyn Queue,
}

#[derive(Default)]
pub(crate) struct Pool {
    /// By their spans' starts.
    tenants: BTreeMap<u64, Tenant>,
    pieces: BTreeMap<u64, Piece>,
    pieces_made: u64,
    /// The spans of the launch that is being given memory.
    claimed: FxHashSet<u64>,
    /// The bytes that are behind some allocation, and all that are taken from the device.
    pub used: u64,
    pub reserved: u64,
}

impl Pool {
    /// Puts memory behind each of `needs` for a launch, whose end must be recorded before the pool is next used.
    pub fn provide(&mut self, needs: &[Need], claim: &Claim) -> Result<()> {
        let provided = needs.iter().try_for_each(|need| {
            self.house(need, claim)?;
            let start = need.span.start();
            let tenant = self.tenants.get_mut(&start).expect("it has just been housed");
            tenant.users.retain(|user| !Arc::ptr_eq(user, claim.user) && !user.is_done());
            tenant.users.push(claim.user.clone());
            for piece in &tenant.pieces {
                self.pieces.entry(*piece).and_modify(|piece| piece.occupant = Some(start));
            }
            self.claimed.insert(start);
            Ok(())
        });
        self.claimed.clear();
        provided
    }

    /// Sees to it that the span has pieces which the launch can use.
    fn house(&mut self, need: &Need, claim: &Claim) -> Result<()> {
        let Some(tenant) = self.tenants.get(&need.span.start()) else { return self.move_in(need, claim) };
        let pieces = || tenant.pieces.iter().map(|piece| &self.pieces[piece]);
        match pieces().map(|piece| self.standing(piece, need, claim)).max().unwrap_or(Standing::Free) {
            Standing::Free => return Ok(()),
            // Memory cannot be changed under a launch that is still running.
            Standing::Busy if !tenant.is_idle() => {
                let occupants = pieces().filter_map(|piece| self.tenants.get(&piece.occupant?));
                return occupants.flat_map(|other| &other.users).try_for_each(|user| claim.queue.wait(&user.end));
            }
            Standing::Busy | Standing::Held => tenant.users.iter().try_for_each(|user| user.end.synchronize())?,
        }
        self.evict(need.span.start())?;
        self.move_in(need, claim)
    }

    fn standing(&self, piece: &Piece, need: &Need, claim: &Claim) -> Standing {
        let Some(start) = piece.occupant.filter(|&start| start != need.span.start()) else { return Standing::Free };
        let occupant = &self.tenants[&start];
        // What is kept would leave the occupant's next launch nowhere to go, if its last were still running.
        let is_ahead = |user: &Arc<PoolUser>| !need.keeps && user.lane.load(Relaxed) == claim.lane || user.is_done();
        match () {
            _ if occupant.span.is_live() || self.claimed.contains(&start) => Standing::Held,
            _ if occupant.users.iter().all(is_ahead) => Standing::Free,
            _ => Standing::Busy,
        }
    }

    fn move_in(&mut self, need: &Need, claim: &Claim) -> Result<()> {
        self.forget_abandoned()?;
        let mut free: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
        for (&id, piece) in self.pieces.iter().filter(|(_, it)| self.standing(it, need, claim) == Standing::Free) {
            free.entry(piece.bytes).or_default().push(id);
        }
        let take = |&bytes: &u64| free.get_mut(&bytes).and_then(Vec::pop).map_or_else(|| self.grow(bytes, claim), Ok);
        let pieces = need.span.piece_sizes.iter().map(take).collect::<Result<Vec<u64>>>()?;
        let pages: Vec<_> = pieces.iter().map(|piece| self.pieces[piece].pages.clone()).collect();
        // SAFETY: it has no memory, so no work uses it.
        unsafe { need.span.addresses.map(&pages)? };
        need.span.has_memory.store(true, Relaxed);
        for id in &pieces {
            let piece = self.pieces.get_mut(id).expect("it has just been found");
            piece.spans += 1;
            self.used += if piece.spans == 1 { piece.bytes } else { 0 };
        }
        self.tenants.insert(need.span.start(), Tenant { span: need.span.clone(), pieces, users: Vec::new() });
        Ok(())
    }

    fn grow(&mut self, bytes: u64, claim: &Claim) -> Result<u64> {
        let piece = Piece { pages: claim.memory.pages(bytes)?, bytes, occupant: None, spans: 0 };
        self.pieces_made += 1;
        self.pieces.insert(self.pieces_made, piece);
        self.reserved += bytes;
        Ok(self.pieces_made)
    }

    /// Takes the memory from behind a span that is idle.
    fn evict(&mut self, start: u64) -> Result<()> {
        let tenant = self.tenants.remove(&start).expect("only a tenant is evicted");
        for id in &tenant.pieces {
            let piece = self.pieces.get_mut(id).expect("a piece is kept while it is behind a span");
            piece.occupant.take_if(|occupant| *occupant == start);
            piece.spans -= 1;
            self.used -= if piece.spans == 0 { piece.bytes } else { 0 };
        }
        tenant.span.has_memory.store(false, Relaxed);
        // SAFETY: its launches are over, and it is not live.
        unsafe { tenant.span.addresses.map(&[]) }
    }

    /// The launch that is being given memory has recorded no end yet, so it would look as if it were over.
    fn evict_idle(&mut self, is_wanted: impl Fn(&Tenant) -> bool) -> Result<()> {
        let is_due = |(start, tenant): &(&u64, &Tenant)| is_wanted(tenant) && !self.claimed.contains(start);
        let due = self.tenants.iter().filter(is_due).filter(|(_, tenant)| tenant.is_idle());
        due.map(|(&start, _)| start).collect::<Vec<_>>().into_iter().try_for_each(|start| self.evict(start))
    }

    /// Gives back the addresses that no node names any more.
    fn forget_abandoned(&mut self) -> Result<()> {
        self.evict_idle(|tenant| Arc::strong_count(&tenant.span) == 1)
    }

    /// Gives back all the memory that is neither live nor in use.
    pub fn trim(&mut self) -> Result<()> {
        self.evict_idle(|_| true)?;
        let spare = self.pieces.extract_if(.., |_, piece| piece.spans == 0);
        self.reserved -= spare.map(|(_, piece)| piece.bytes).sum::<u64>();
        Ok(())
    }
}
