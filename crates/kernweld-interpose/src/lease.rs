//! Says when a plan may use the memory that its graph allocates.
//!
//! Such a graph can have only one executable, and its addresses may be stored anywhere, so a plan uses those very ones. The
//! driver maps them when it launches the program's executable, and leaves them mapped for the next launch. It takes them
//! back only in calls that we see: for another graph that allocates, for another stream, to trim, or when the
//! GPU runs out of memory.
//!
//! So an executable holds its GPU's *lease* from a launch of the program's own until the next such call. That call waits for
//! our launches, of which the driver does not know that they use the memory.

use crate::left_alone;
use crate::program::{Description, What};
use cudarc::driver::sys::CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT;
use kernweld_cuda::{call, get};
use kernweld_device::Result;
use parking_lot::{Mutex, MutexGuard, RwLock};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

/// How the variables that NVIDIA's tools set for a program start. They take memory that has been freed to be gone.
const TOOL_VARIABLES: [&str; 3] = ["NV_SANITIZER_INJECTION", "NV_COMPUTE_PROFILER", "CUDA_INJECTION64_PATH"];

/// The driver allocates for itself too, in all kinds of call. So a lease needs this much memory to be free.
const SPARE_BYTES: u64 = 1 << 30;

/// For how long the driver's word on free memory is taken, less what the program has asked for since.
const ROOM_LASTS: Duration = Duration::from_millis(5);

/// A stream's handle, and its thread if each has its own.
pub type StreamKey = (usize, Option<ThreadId>);

/// Waits for the launches that we have made in an executable's place.
type Finish = fn(usize);

static ANY_ALLOCATES: AtomicBool = AtomicBool::new(false);

/// The executables that allocate or free, each with its device.
static ALLOCATING: RwLock<BTreeMap<usize, i32>> = RwLock::new(BTreeMap::new());

/// The bytes that calls under way are asking for.
static ASKED_BYTES: AtomicU64 = AtomicU64::new(0);

/// By device.
static LEASES: Mutex<BTreeMap<i32, Lease>> = Mutex::new(BTreeMap::new());

struct Lease {
    executable: usize,
    stream: StreamKey,
    /// The memory that the driver had set aside for graphs. Less means that it has taken some back.
    reserved: u64,
    allocated: Arc<[Range<u64>]>,
    /// The bytes that can be allocated besides the spare ones, as of when.
    room: Option<(u64, Instant)>,
}

impl Lease {
    /// Whether the GPU has room for so many more bytes, which are then counted as taken.
    fn make_room(&mut self, device: i32, bytes: u64) -> bool {
        let known = self.room.filter(|&(room, since)| room > bytes && since.elapsed() < ROOM_LASTS);
        let (room, since) = known.unwrap_or_else(|| (free_bytes(device).saturating_sub(SPARE_BYTES), Instant::now()));
        self.room = Some((room.saturating_sub(bytes), since));
        room > bytes
    }
}

/// Zero if this thread cannot ask.
fn free_bytes(device: i32) -> u64 {
    let mut total = 0;
    // SAFETY: they only read, and fail if no context is current.
    unsafe {
        let is_current = get!(cuCtxGetDevice()).is_ok_and(|current| current == device);
        is_current.then(|| get!(cuMemGetInfo_v2(&mut total)).ok()).flatten().unwrap_or(0) as u64
    }
}

/// The memory that a graph allocates, sorted and disjoint, or why a plan cannot stand for its launches.
pub fn allocated(description: &Description, frees_on_launch: bool) -> Result<Vec<Range<u64>>> {
    let (mut all, mut live) = (Vec::new(), BTreeSet::new());
    for node in &description.nodes {
        match &node.what {
            What::Allocate(range) => _ = live.insert(all.push_mut(range.clone()).start),
            What::Free(address) if !live.remove(address) => {
                return Err(left_alone("it frees memory that it does not allocate"));
            }
            _ => {}
        }
    }
    if !live.is_empty() && !frees_on_launch {
        return Err(left_alone("the program must free what it allocates between launches"));
    } else if !all.is_empty() && is_watched_by_a_tool() {
        return Err(left_alone("it allocates, and one of NVIDIA's tools is watching"));
    }
    Ok(merged(all))
}

/// A graph gives out the same addresses again once it has freed them.
pub fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, merged| {
        let overlaps = next.start < merged.end;
        merged.end = if overlaps { merged.end.max(next.end) } else { merged.end };
        overlaps
    });
    ranges
}

pub fn note_allocating(executable: usize, device: i32) {
    ANY_ALLOCATES.store(true, SeqCst);
    ALLOCATING.write().insert(executable, device);
}

#[inline]
fn device_of(executable: usize) -> Option<i32> {
    ANY_ALLOCATES.load(SeqCst).then(|| ALLOCATING.read().get(&executable).copied())?
}

fn end_where(is_affected: impl Fn(i32, &mut Lease) -> bool, finish: Finish) {
    if ANY_ALLOCATES.load(SeqCst) {
        LEASES
            .lock()
            .extract_if(.., |&device, lease| is_affected(device, lease))
            .for_each(|(_, it)| finish(it.executable));
    }
}

/// The driver may be about to take back any graph's memory.
pub fn end_all(finish: Finish) {
    end_where(|_, _| true, finish);
}

/// The program is about to upload, update or destroy an executable.
pub fn before_use_of(executable: usize, finish: Finish) {
    device_of(executable).inspect(|&its| end_where(|device, _| device == its, finish));
}

pub fn forget(executable: usize) {
    device_of(executable).inspect(|_| _ = ALLOCATING.write().remove(&executable));
}

/// Only a launch of the program's own executable allocates again what the program frees.
pub fn before_free(address: u64, finish: Finish) {
    end_where(|_, lease| lease.allocated.iter().any(|range| range.contains(&address)), finish);
}

/// Held while the program allocates.
pub struct Allocating(u64);

impl Allocating {
    /// More than any GPU has, for where the size is not known.
    pub const ANY: u64 = 1 << 48;

    pub fn begin(bytes: u64, finish: Finish) -> Allocating {
        let bytes = bytes.min(Allocating::ANY);
        let asked = ASKED_BYTES.fetch_add(bytes, SeqCst) + bytes;
        end_where(|device, lease| !lease.make_room(device, asked), finish);
        Allocating(bytes)
    }
}

impl Drop for Allocating {
    fn drop(&mut self) {
        ASKED_BYTES.fetch_sub(self.0, SeqCst);
    }
}

fn reserved(device: i32) -> u64 {
    let mut bytes = 0u64;
    // SAFETY: the attribute is such a number. On a failure it stays zero, for which no lease holds.
    let _ = unsafe {
        call!(cuDeviceGetGraphMemAttribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, (&raw mut bytes).cast()))
    };
    bytes
}

/// Held throughout a launch of an executable that allocates.
pub struct Launching {
    leases: MutexGuard<'static, BTreeMap<i32, Lease>>,
    device: i32,
    executable: usize,
    stream: StreamKey,
    pub is_leased: bool,
}

impl Launching {
    #[inline]
    pub fn begin(executable: usize, stream: impl FnOnce() -> StreamKey, finish: Finish) -> Option<Launching> {
        let (device, mut leases, stream) = (device_of(executable)?, LEASES.lock(), stream());
        let is_ours = |it: &Lease| (it.executable, it.stream) == (executable, stream) && it.reserved > 0;
        let has_room = |it: &mut Lease| it.make_room(device, ASKED_BYTES.load(SeqCst));
        let is_leased =
            leases.get_mut(&device).is_some_and(|it| is_ours(it) && it.reserved == reserved(device) && has_room(it));
        if !is_leased && let Some(ended) = leases.remove(&device) {
            finish(ended.executable);
        }
        Some(Launching { leases, device, executable, stream, is_leased })
    }

    /// The launch has been made. An executable that has a deputy gives what it allocates, and only such a one needs the lease.
    pub fn end(mut self, allocated: Arc<[Range<u64>]>) {
        let Launching { device, executable, stream, .. } = self;
        let new = || Lease { executable, stream, reserved: reserved(device), allocated, room: None };
        self.leases.entry(device).or_insert_with(new);
    }
}

/// Whether the process runs under one of NVIDIA's tools.
pub fn is_watched_by_a_tool() -> bool {
    let is_tool = |name: &[u8]| TOOL_VARIABLES.iter().any(|it| name.starts_with(it.as_bytes()));
    std::env::vars_os().any(|(name, _)| is_tool(name.as_encoded_bytes()))
}
