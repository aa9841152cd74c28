//! Memory that graphs allocate and free.
//!
//! An allocation node must know its address when it is made. A small one takes its memory then, and keeps it for as long as
//! a node names it or it is allocated. A large one takes only addresses, and gets memory from the `pool` at a launch. Either
//! way, running such nodes is only bookkeeping, done when a graph is launched.
//! A node takes over the allocation that its own graph has freed by then, if there is one of about the right size.

use super::pool::{Claim, Need, Pool, PoolUser, Span};
use super::{Allocation, AllocationKind, Block, Owner, Table};
use crate::error::{Lift, refuse};
use crate::operation::Action;
use crate::{Device, Graph, Node, Operation, Result, Stream};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// A GPU maps no less than twice this, so a smaller allocation would waste more than it shares.
const WORTH_POOLING: u64 = 1 << 20;

pub(crate) struct GraphAllocation {
    pub range: Range<u64>,
    pub backing: Backing,
    table: Weak<Table>,
}

pub(crate) enum Backing {
    Own(Block),
    Pooled(Arc<Span>),
}

impl GraphAllocation {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn span(&self) -> Option<&Arc<Span>> {
        if let Backing::Pooled(span) = &self.backing { Some(span) } else { None }
    }
}

impl Drop for GraphAllocation {
    fn drop(&mut self) {
        if let Some(table) = self.table.upgrade() {
            table.remove(self.range.start, |_| true);
            table.graphs.unpooled.fetch_sub(if self.span().is_none() { self.bytes() } else { 0 }, Relaxed);
        }
    }
}

/// What an allocation or free node does.
#[derive(Clone)]
pub(crate) struct Step {
    pub allocation: Arc<GraphAllocation>,
    /// How much of it was asked for.
    pub bytes: u64,
    pub frees: bool,
}

impl Step {
    pub fn address(&self) -> u64 {
        self.allocation.range.start
    }
}

/// A count of bytes of graph memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GraphMemory {
    /// How many there are now.
    pub used: u64,
    /// The most that there have been.
    pub peak: u64,
}

/// Which bytes of graph memory to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphAccount {
    /// Those that are behind some graph's allocations, whether or not those are live.
    Used,
    /// Those that are taken from the device.
    Reserved,
}

#[derive(Default)]
pub(crate) struct Accounts {
    /// Locked for the whole of a launch, so that a stream runs launches in the order in which they were given memory.
    pool: Mutex<Pool>,
    /// Locked after the pool.
    pub ledger: Mutex<Ledger>,
    /// The bytes of the allocations that have their own memory.
    unpooled: AtomicU64,
    /// By account.
    peaks: [AtomicU64; 2],
}

impl Accounts {
    /// Also raises the account's peak.
    fn count(&self, pool: &Pool, account: GraphAccount) -> GraphMemory {
        let used = self.unpooled.load(Relaxed) + if account == GraphAccount::Used { pool.used } else { pool.reserved };
        GraphMemory { used, peak: self.peaks[account as usize].fetch_max(used, Relaxed).max(used) }
    }

    fn raise_peaks(&self, pool: &Pool) {
        [GraphAccount::Used, GraphAccount::Reserved].into_iter().for_each(|account| _ = self.count(pool, account));
    }
}

/// Keeps an allocation's memory its own.
pub(crate) struct Live {
    _allocation: Arc<GraphAllocation>,
    _lease: Option<Arc<()>>,
}

/// The allocations that launches have made and not freed.
#[derive(Default)]
pub(crate) struct Ledger(FxHashMap<u64, Live>);

impl Ledger {
    pub fn free(&mut self, address: u64) -> Option<Live> {
        self.0.remove(&address)
    }

    /// Whether a launch can take these steps. With `auto_free`, what an earlier launch left allocated is freed first.
    fn check(&self, steps: &[Step], auto_free: bool) -> Result<()> {
        let mut allocated_by_now = FxHashMap::default();
        for step in steps {
            let address = step.address();
            let allocated = allocated_by_now.insert(address, !step.frees);
            match (step.frees, allocated.unwrap_or_else(|| self.0.contains_key(&address))) {
                (true, false) => refuse!(InvalidValue, "the graph frees {address:#x}, which is not allocated"),
                (false, true) if !auto_free => {
                    refuse!(InvalidValue, "the graph's last launch allocated {address:#x}: free that before the next")
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn book(&mut self, steps: &[Step]) {
        for step @ Step { allocation, .. } in steps {
            self.free(step.address());
            if !step.frees {
                let _lease = allocation.span().map(|span| span.lease.clone());
                self.0.insert(step.address(), Live { _allocation: allocation.clone(), _lease });
            }
        }
    }
}

/// One launch of an executable that allocates or frees.
pub(crate) struct Booking<'a> {
    pub steps: &'a [Step],
    pub auto_free: bool,
    /// The executable's, made when first needed.
    pub user: &'a mut Option<Arc<PoolUser>>,
}

impl Booking<'_> {
    /// Finds the memory, books the steps and calls `launch`; or does none of that.
    pub fn around(self, stream: &Stream, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.steps.is_empty() {
            return launch();
        }
        let (device, lane) = (stream.device(), &stream.lane);
        let (accounts, backend, needs) = (&device.0.memory.graphs, &device.0.backend, needs(self.steps));
        let book = || {
            let mut ledger = accounts.ledger.lock();
            ledger.check(self.steps, self.auto_free).map(|()| ledger.book(self.steps))
        };
        if needs.is_empty() {
            return book().and_then(|()| launch());
        }
        accounts.ledger.lock().check(self.steps, self.auto_free)?;
        let user = match self.user {
            Some(user) => user,
            none => none.insert(Arc::new(PoolUser { lane: lane.id.into(), end: backend.event(false).lift()? })),
        };
        let claim = Claim { memory: backend.virtual_memory(), user, lane: lane.id, queue: &*lane.queue };
        let _pool = device.with_freed_memory(|| {
            let mut pool = accounts.pool.lock();
            let provided = pool.provide(&needs, &claim).lift();
            accounts.raise_peaks(&pool);
            provided.map(|()| pool)
        })?;
        let launched = book().and_then(|()| launch());
        user.lane.store(lane.id, Relaxed);
        launched.and(lane.queue.record(&user.end).lift())
    }
}

fn needs(steps: &[Step]) -> Vec<Need<'_>> {
    let need = |step| {
        let &Step { ref allocation, frees, .. } = step;
        Some((allocation.range.start, Need { span: allocation.span()?, keeps: !frees }))
    };
    // An allocation's last step stands.
    let mut last = BTreeMap::new();
    last.extend(steps.iter().filter_map(need));
    last.into_values().collect()
}

/// The operation of an allocation node, and the address that it gives.
pub fn graph_allocation(device: &Device, bytes: u64) -> Result<(Operation, u64)> {
    if bytes == 0 {
        refuse!(InvalidValue, "an allocation node needs at least one byte");
    }
    let table = &device.0.memory;
    // A checked device keeps freed memory from being used again.
    let (start, backing) =
        if (WORTH_POOLING..=device.0.info.memory_bytes).contains(&bytes) && device.0.checker.is_none() {
            let span = Span::new(device.0.backend.virtual_memory(), bytes).lift()?;
            (span.start(), Backing::Pooled(span))
        } else {
            let block = device.block(bytes, AllocationKind::Graph)?;
            table.graphs.unpooled.fetch_add(bytes, Relaxed);
            table.graphs.raise_peaks(&table.graphs.pool.lock());
            (block.range.start, Backing::Own(block))
        };
    let range = start..start + bytes;
    let allocation = Arc::new(GraphAllocation { range: range.clone(), backing, table: Arc::downgrade(table) });
    table.insert(Allocation { range, kind: AllocationKind::Graph }, Owner::Graph(Arc::downgrade(&allocation)));
    Ok(allocating(device, allocation, bytes))
}

/// The same, for a node that the caller adds to `graph` after `after`. It may reuse what those have freed.
pub fn graph_allocation_after(device: &Device, graph: &Graph, after: &[Node], bytes: u64) -> Result<(Operation, u64)> {
    match graph.take_spare(after, bytes) {
        Some(spare) => Ok(allocating(device, spare, bytes)),
        None => graph_allocation(device, bytes),
    }
}

fn allocating(device: &Device, allocation: Arc<GraphAllocation>, bytes: u64) -> (Operation, u64) {
    let address = allocation.range.start;
    (Operation::new(Some(device), Action::Memory(Step { allocation, bytes, frees: false })), address)
}

/// The operation of a node that frees what an allocation node gave.
pub fn graph_free(device: &Device, address: u64) -> Result<Operation> {
    let Some(allocation) = device.0.memory.graph_allocation(address) else {
        refuse!(InvalidValue, "a graph can free only what a graph allocated, and {address:#x} is not that");
    };
    Ok(Operation::new(Some(device), Action::Memory(Step { bytes: allocation.bytes(), allocation, frees: true })))
}

/// How much memory graphs hold.
pub fn graph_memory(device: &Device, account: GraphAccount) -> GraphMemory {
    let accounts = &device.0.memory.graphs;
    accounts.count(&accounts.pool.lock(), account)
}

/// Lowers the peak to what is in use.
pub fn reset_graph_memory_peak(device: &Device, account: GraphAccount) {
    device.0.memory.graphs.peaks[account as usize].store(0, Relaxed);
}

/// Gives the device back the pooled memory that is not allocated, and that no unfinished launch uses.
pub fn trim_graph_memory(device: &Device) -> Result<()> {
    device.0.memory.graphs.pool.lock().trim().lift()
}
