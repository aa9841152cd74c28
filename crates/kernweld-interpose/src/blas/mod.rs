//! Learns what the kernels of cuBLAS and cuBLASLt touch, from the calls that launch them during a capture.
//!
//! Each kernel that a product launches is taken to have all of that call's effects. It is known again by its name, its grid
//! and its arguments, so clones, children and updates need no following. Those must show the call's operands, since a kernel
//! that found them in memory might be launched alike for others. A kernel that is not known touches everything, so a
//! call that is missed or not understood costs only speed.

mod operands;
mod workspace;

use crate::function::Function;
use crate::redirect;
use kernweld_compiler::Effects;
use kernweld_cuda::foreign::captures;
use kernweld_device::Dim3;
use operands::Product;
use parking_lot::Mutex;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Each of these functions takes only integers and pointers, and surplus ones are harmless. The longest takes 23.
type Arguments = [usize; 23];
type W = usize;
#[rustfmt::skip]
type Entry = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> u32;

const SUCCESS: u32 = 0;

/// Past this many kernels, or handles, all are forgotten.
const MOST_REMEMBERED: usize = 1 << 15;

const LIBRARIES: [&str; 2] = ["libcublas.so", "libcublasLt.so"];

#[derive(Clone, Copy)]
enum Does {
    Multiply(Product),
    /// With the size of an element.
    MultiplyVector(u64),
    MultiplyDescribed,
    SetWorkspace,
    /// The handle has its own workspace again, if it lives on.
    ForgetWorkspace,
    /// We only call it.
    Answer,
}

const fn gemm(element_bytes: u64, is_batched: bool) -> Does {
    Does::Multiply(Product { element_bytes, is_batched })
}

const POINTER_MODE: usize = 0;
const PRODUCT_ATTRIBUTE: usize = 1;
const LAYOUT_ATTRIBUTE: usize = 2;

/// Each after its index and that of its library.
macro_rules! functions {
    ($($index:literal $library:literal $name:literal $does:expr;)*) => {
        const FUNCTIONS: &[(usize, &str, Does, Entry)] = &[$(($library, $name, $does, entry::<$index>)),*];
    };
}

functions! {
    0 0 "cublasGetPointerMode_v2" Does::Answer;
    1 1 "cublasLtMatmulDescGetAttribute" Does::Answer;
    2 1 "cublasLtMatrixLayoutGetAttribute" Does::Answer;
    3 1 "cublasLtMatmul" Does::MultiplyDescribed;
    4 0 "cublasSetWorkspace_v2" Does::SetWorkspace;
    5 0 "cublasSetStream_v2" Does::ForgetWorkspace;
    6 0 "cublasDestroy_v2" Does::ForgetWorkspace;
    7 0 "cublasGemmEx" gemm(0, false);
    8 0 "cublasSgemmEx" gemm(0, false);
    9 0 "cublasHgemm" gemm(2, false);
    10 0 "cublasSgemm_v2" gemm(4, false);
    11 0 "cublasDgemm_v2" gemm(8, false);
    12 0 "cublasCgemm_v2" gemm(8, false);
    13 0 "cublasZgemm_v2" gemm(16, false);
    14 0 "cublasGemmStridedBatchedEx" gemm(0, true);
    15 0 "cublasHgemmStridedBatched" gemm(2, true);
    16 0 "cublasSgemmStridedBatched" gemm(4, true);
    17 0 "cublasDgemmStridedBatched" gemm(8, true);
    18 0 "cublasCgemmStridedBatched" gemm(8, true);
    19 0 "cublasZgemmStridedBatched" gemm(16, true);
    20 0 "cublasSgemv_v2" Does::MultiplyVector(4);
    21 0 "cublasDgemv_v2" Does::MultiplyVector(8);
}

/// The libraries' own, or 0.
static REAL: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; FUNCTIONS.len()];

/// By handle, those that the program has given.
static WORKSPACES: Mutex<BTreeMap<usize, Range<u64>>> = Mutex::new(BTreeMap::new());

/// By the hash of a launch; `None` if calls that differ have made it.
static KNOWN: Mutex<BTreeMap<[u8; 32], Option<Arc<Effects>>>> = Mutex::new(BTreeMap::new());

struct Launch {
    hash: [u8; 32],
    arguments: Vec<u8>,
}

thread_local! {
    /// Set during a product that may be captured: its launches so far, or `None` for one that cannot be read.
    static LAUNCHED: RefCell<Option<Vec<Option<Launch>>>> = const { RefCell::new(None) };
}

/// Stands in front of the libraries that have been loaded since it was last called. Of two releases, it takes the first.
pub fn watch() {
    static ARE_WATCHED: Mutex<[bool; 2]> = Mutex::new([false; 2]);
    // Whoever has the lock may be waiting for the loader, which this thread may be in.
    let Some(mut are_watched) = ARE_WATCHED.try_lock() else { return };
    if !LIBRARIES.iter().zip(*are_watched).any(|(name, is_watched)| !is_watched && redirect::is_mapped(name)) {
        return;
    }
    let mut replaced = BTreeMap::new();
    redirect::for_each_loaded(|object| {
        let library = LIBRARIES.iter().position(|name| object.is_named(name));
        let Some(library) = library.filter(|&it| !std::mem::replace(&mut are_watched[it], true)) else { return };
        for (&(_, name, does, ours), real) in FUNCTIONS.iter().zip(&REAL).filter(|it| it.0.0 == library) {
            let Some(symbol) = object.symbol(name) else { continue };
            real.store(symbol.address, SeqCst);
            if !matches!(does, Does::Answer) {
                replaced.insert(symbol.address, ours as usize);
                // SAFETY: ours calls the real one.
                unsafe { object.rename(&symbol, ours as usize) };
            }
        }
    });
    // SAFETY: the same.
    redirect::for_each_loaded(|object| unsafe { object.rebind(|real| replaced.get(&real).copied()) });
}

/// What a library's kernel touches, if the call that launched it was seen.
pub fn effects(name: &str, grid: Dim3, arguments: &[u8]) -> Option<Arc<Effects>> {
    let known = KNOWN.lock();
    (!known.is_empty()).then(|| known.get(&hash(name, grid, arguments))?.clone())?
}

fn hash(name: &str, grid: Dim3, arguments: &[u8]) -> [u8; 32] {
    let (mut hasher, grid) = (blake3::Hasher::new(), grid.map(u32::to_le_bytes));
    hasher.update(name.as_bytes()).update(&[0]).update(grid.as_flattened()).update(arguments).finalize().into()
}

/// Whether this thread's launches are to be noted.
#[inline]
pub fn is_in_product() -> bool {
    captures::any() && LAUNCHED.try_with(|launched| launched.borrow().is_some()).unwrap_or(false)
}

/// # Safety
/// The driver has just accepted this launch of a function or a library's kernel.
pub unsafe fn note_launch(function: usize, grid: Dim3, each: *mut *mut c_void, extra: *mut *mut c_void) {
    // SAFETY: the caller's promise. The architecture matters only to the kernel's code.
    let launch = unsafe { Function::of_launch(function, 0) }.ok().and_then(|function| {
        // SAFETY: the caller's promise.
        let arguments = unsafe { crate::program::params::arguments(each, extra, &function.layout(None).ok()?) }?;
        Some(Launch { hash: hash(&function.name, grid, &arguments), arguments })
    });
    LAUNCHED.with_borrow_mut(|launched| launched.as_mut().map(|launched| launched.push(launch)));
}

/// # Safety
/// The library has that function, and the arguments suit it.
unsafe fn call(index: usize, given: &[usize]) -> u32 {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w]: Arguments =
        std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    let real = unsafe { std::mem::transmute::<usize, Entry>(REAL[index].load(SeqCst)) };
    // SAFETY: the caller's promise.
    unsafe { real(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w) }
}

/// # Safety
/// The arguments suit function `INDEX`. Words past its own belong to its caller's frame, and go unused.
#[rustfmt::skip]
unsafe extern "C" fn entry<const INDEX: usize>(
    a: W, b: W, c: W, d: W, e: W, f: W, g: W, h: W, i: W, j: W, k: W, l: W,
    m: W, n: W, o: W, p: W, q: W, r: W, s: W, t: W, u: W, v: W, w: W,
) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { handle(INDEX, &[a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w]) }
}

/// # Safety
/// As for `entry`.
unsafe fn handle(index: usize, arguments: &Arguments) -> u32 {
    let (does, [handle, workspace, bytes, ..]) = (FUNCTIONS[index].2, *arguments);
    let is_product = !matches!(does, Does::SetWorkspace | Does::ForgetWorkspace);
    // One that another product calls is a part of that.
    let is_noted = is_product && captures::any() && !is_in_product();
    let is_noted = is_noted && LAUNCHED.try_with(|launched| launched.replace(Some(Vec::new()))).is_ok();
    if !is_product {
        WORKSPACES.lock().remove(&handle);
    }
    // SAFETY: the caller's promise.
    let status = unsafe { call(index, arguments) };
    let launched = is_noted.then(|| LAUNCHED.take()).flatten().unwrap_or_default();
    match does {
        _ if status != SUCCESS => {}
        Does::SetWorkspace if workspace != 0 && bytes != 0 => {
            remember(&WORKSPACES, handle, workspace as u64..(workspace as u64).saturating_add(bytes as u64))
        }
        // SAFETY: the library has just accepted the arguments.
        _ if let Some(effects) = (!launched.is_empty()).then(|| unsafe { effects_of(does, arguments) }).flatten() => {
            attribute(effects, &launched)
        }
        _ => {}
    }
    status
}

/// Gives a call's effects to its launches.
fn attribute(mut effects: Effects, launched: &[Option<Launch>]) {
    if let [Some(only)] = launched {
        let operands = Vec::from_iter(effects.reads.iter().chain([&effects.output]));
        effects.workspace.take_if(|workspace| workspace::is_unused(workspace, &operands, &only.arguments));
    }
    let effects = Arc::new(effects);
    for Launch { hash, arguments } in launched.iter().flatten() {
        let shows = |operand: &Range<u64>| kernweld_exec::words(arguments).any(|word| operand.contains(&word));
        let shows_operands = shows(&effects.output) || effects.reads.iter().take(2).all(shows);
        let is_ambiguous = KNOWN.lock().get(hash).is_some_and(|earlier| earlier.as_ref() != Some(&effects));
        remember(&KNOWN, *hash, (shows_operands && !is_ambiguous).then(|| effects.clone()));
    }
}

fn remember<K: Ord, V>(map: &Mutex<BTreeMap<K, V>>, key: K, value: V) {
    let mut map = map.lock();
    if map.len() == MOST_REMEMBERED {
        map.clear();
    }
    map.insert(key, value);
}

/// # Safety
/// The library has just accepted these arguments for a product.
unsafe fn effects_of(does: Does, arguments: &Arguments) -> Option<Effects> {
    let has = |function: usize| REAL[function].load(SeqCst) != 0;
    let attribute = |function| {
        move |descriptor: usize, which: u32, bytes: usize| {
            let (mut value, mut written) = (0u64, 0usize);
            let question = [
                descriptor,
                which as usize,
                (&raw mut value).expose_provenance(),
                bytes,
                (&raw mut written).expose_provenance(),
            ];
            // SAFETY: the descriptor is live, and there is room for the answer.
            (has(function) && unsafe { call(function, &question) } == SUCCESS).then_some(value)
        }
    };
    let (handle, mut mode) = (arguments[0], 0u32);
    let mut are_scalars_on_device = || {
        // SAFETY: the handle is live.
        let status =
            has(POINTER_MODE).then(|| unsafe { call(POINTER_MODE, &[handle, (&raw mut mode).expose_provenance()]) });
        (status? == SUCCESS).then_some(mode != 0)
    };
    let mut effects = match does {
        Does::Multiply(form) => operands::product(form, arguments, are_scalars_on_device()?)?,
        Does::MultiplyVector(bytes) => operands::product_with_vector(bytes, arguments, are_scalars_on_device()?)?,
        _ => {
            return operands::described_product(arguments, &attribute(PRODUCT_ATTRIBUTE), &attribute(LAYOUT_ATTRIBUTE));
        }
    };
    match WORKSPACES.lock().get(&handle) {
        Some(workspace) => effects.workspace = Some(workspace.clone()),
        None => effects.own_workspace = Some(handle as u64),
    }
    Some(effects)
}
