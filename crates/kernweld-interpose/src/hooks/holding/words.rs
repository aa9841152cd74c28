//! Writes a launch, copy or fill as words, and reads those back as work.
//!
//! The words are its stream, the current context, its kind, and then all that it does.

use super::super::call::Call;
use super::super::effect::{Effect, Job, On};
use super::super::streams::stream_of;
use super::super::{Arguments, Hook};
use crate::function::Function;
use crate::memory::{DriverMemory, Place};
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype, CUstream};
use kernweld_cuda::foreign::{self, PER_THREAD_STREAM};
use kernweld_cuda::get;
use kernweld_device::{Extent, Fill, KernelRef, Launch, LaunchAttributes, Pitched, Transfer, Work};
use rustc_hash::FxHashMap;
use std::ops::Range;

const KERNEL: u64 = 0;
const COPY: u64 = 1;
const FILL: u64 = 2;

/// Past this many, the addresses that have been asked about are forgotten.
const MOST_ADDRESSES: usize = 1 << 14;

struct Known {
    code: KernelRef,
    layout: Vec<Range<usize>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Words {
    /// `None` for one that the driver does not describe.
    functions: FxHashMap<usize, Option<Known>>,
    /// Whether each is in the GPU's own memory. A copy of any other may have to wait, or be staged, within its call.
    addresses: FxHashMap<u64, bool>,
}

/// Whether a function's calls can ever be held.
pub fn is_holdable(effect: Effect) -> bool {
    let Effect::Submits(On::Stream(_) | On::Configured, job) = effect else { return false };
    matches!(
        job,
        Job::Launch(_) | Job::Copy { to: Some(0), from: Some(1), .. } | Job::Copy2D | Job::Fill(_) | Job::Fill2D(_)
    )
}

/// The default stream is written as its context with the lowest bit set.
pub fn stream(call: &[u64]) -> CUstream {
    (if call[0] & 1 == 1 { 1 } else { call[0] as usize }) as CUstream
}

pub fn context(call: &[u64]) -> usize {
    call[1] as usize
}

pub fn is_kernel(call: &[u64]) -> bool {
    call[2] == KERNEL
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

impl Words {
    pub fn forget_functions(&mut self) {
        self.functions.clear();
    }

    pub fn forget_addresses(&mut self) {
        self.addresses.clear();
    }

    /// `None` if the call must be made as it is.
    ///
    /// # Safety
    /// The arguments suit the hook's function, which is holdable.
    #[inline]
    pub unsafe fn write(&mut self, hook: &Hook, arguments: &Arguments, out: &mut Vec<u64>) -> Option<()> {
        let Effect::Submits(on, job) = hook.row.effect else { return None };
        // SAFETY: the caller's promise.
        unsafe {
            let context = get!(cuCtxGetCurrent()).ok().filter(|context| !context.is_null())?.addr() as u64;
            let mut begin = |stream: CUstream| {
                out.clear();
                out.extend([if stream.addr() <= 1 { context | 1 } else { stream.addr() as u64 }, context]);
                (stream.addr() != PER_THREAD_STREAM).then_some(())
            };
            if let (On::Stream(place), false) = (on, matches!(job, Job::Launch(_))) {
                begin(stream_of(hook, arguments[place]))?;
                return self.write_transfer(job, arguments, out);
            }
            let call = Call::read(hook, arguments)?;
            begin(call.stream)?;
            self.write_kernel(&call, out)
        }
    }

    /// # Safety
    /// The program is making the call.
    unsafe fn write_kernel(&mut self, call: &Call, out: &mut Vec<u64>) -> Option<()> {
        // SAFETY: the caller's promise.
        let known =
            self.functions.entry(call.function).or_insert_with(|| unsafe { describe(call.function) }).as_ref()?;
        let Launch { grid: [x, y, z], block: [width, height, depth], shared_bytes, .. } = call.launch;
        out.extend([
            KERNEL,
            call.function as u64,
            pair(x, y),
            pair(z, shared_bytes),
            pair(width, height),
            depth.into(),
        ]);
        let start = out.len();
        out.resize(start + known.bytes.div_ceil(8), 0);
        // SAFETY: the caller's promise, and the layout is the function's.
        unsafe { call.copy_arguments(&known.layout, bytemuck::cast_slice_mut(&mut out[start..])) }
    }

    /// # Safety
    /// The arguments suit a function that submits this job.
    unsafe fn write_transfer(&mut self, job: Job, arguments: &Arguments, out: &mut Vec<u64>) -> Option<()> {
        let [to, second, third, fourth, fifth, ..] = arguments.map(|word| word as u64);
        let fill = |pitch, value: u64, count: u64, rows, element: u8| {
            let (bytes, mask) = (count.checked_mul(element.into())?, u64::MAX >> (64 - 8 * element));
            Some([FILL, bytes, rows, to, pitch, value & mask, element.into()])
        };
        let words @ [kind, bytes, rows, to, _, from, _] = match job {
            Job::Fill(element) => fill(0, second, third, 1, element)?,
            Job::Fill2D(element) => fill(second, third, fourth, fifth, element)?,
            // SAFETY: the caller's promise.
            Job::Copy2D => unsafe { copy_in_2d(arguments[0] as _)? },
            _ => [COPY, third, 1, to, 0, second, 0],
        };
        let is_plain = bytes > 0 && rows > 0 && self.is_on_gpu(to) && (kind == FILL || self.is_on_gpu(from));
        is_plain.then(|| out.extend(words))
    }

    fn is_on_gpu(&mut self, address: u64) -> bool {
        if self.addresses.len() >= MOST_ADDRESSES {
            self.addresses.clear();
        }
        *self.addresses.entry(address).or_insert_with(|| {
            // SAFETY: it only reads.
            match unsafe { get!(cuCtxGetDevice()) }.map(|device| DriverMemory { device }.place(address)) {
                Ok(Place::Allocation(allocation)) => !allocation.host_visible,
                Ok(Place::Mapped) => true,
                _ => false,
            }
        })
    }

    /// `None` if its function has been forgotten.
    pub fn read(&self, call: &[u64]) -> Option<Work<KernelRef>> {
        let halves = |word: u64| (word as u32, (word >> 32) as u32);
        let side = |address, pitch: u64, extent: Extent| {
            let row_pitch = if extent.rows == 1 { extent.row_bytes } else { pitch };
            Pitched { address, row_pitch, slice_pitch: row_pitch * extent.rows }
        };
        Some(match call[2..] {
            [KERNEL, function, xy, z, sides, depth, ref args @ ..] => {
                let known = self.functions.get(&(function as usize))?.as_ref()?;
                let ((x, y), (z, shared_bytes), (width, height)) = (halves(xy), halves(z), halves(sides));
                let (grid, block) = ([x, y, z], [width, height, depth as u32]);
                let (kernel, args) = (known.code.clone(), bytemuck::cast_slice::<_, u8>(args)[..known.bytes].into());
                Work::Kernel(Launch {
                    kernel,
                    grid,
                    block,
                    shared_bytes,
                    args,
                    attributes: LaunchAttributes::default(),
                })
            }
            [COPY, row_bytes, rows, to, to_pitch, from, from_pitch] => {
                let extent = Extent { row_bytes, rows, slices: 1 };
                Work::Copy(Transfer { to: side(to, to_pitch, extent), from: side(from, from_pitch, extent), extent })
            }
            [FILL, row_bytes, rows, to, pitch, value, element] => {
                let extent = Extent { row_bytes, rows, slices: 1 };
                Work::Fill(Fill {
                    to: side(to, pitch, extent),
                    extent,
                    value: value as u32,
                    element_bytes: element as u8,
                })
            }
            _ => return None,
        })
    }
}

/// # Safety
/// The program is launching this function, or this kernel of a library.
#[cold]
unsafe fn describe(handle: usize) -> Option<Known> {
    // SAFETY: the caller's promise.
    let function = unsafe { Function::of_launch(handle, 0) }.ok()?;
    let layout = function.layout(None).ok()?;
    let code = foreign::kernel(function.handle, &function.name, layout.iter().map(|place| place.start).collect());
    Some(Known { code, bytes: layout.iter().map(|place| place.end).max().unwrap_or(0), layout })
}

/// # Safety
/// It is null, or describes a copy. That is read field by field, as it may hold what no enum does.
unsafe fn copy_in_2d(copy: *const CUDA_MEMCPY2D) -> Option<[u64; 7]> {
    let side = |kind: *const CUmemorytype, base: u64, [x, y, pitch]: [usize; 3]| {
        let by_address = [CUmemorytype::CU_MEMORYTYPE_DEVICE, CUmemorytype::CU_MEMORYTYPE_UNIFIED].map(|it| it as u32);
        let address = base.checked_add(y.checked_mul(pitch)?.checked_add(x)? as u64)?;
        // SAFETY: the caller's promise.
        (pitch > 0 && by_address.contains(unsafe { &*kind.cast() })).then_some((address, pitch as u64))
    };
    if copy.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let (from, from_pitch) = side(
            &raw const (*copy).srcMemoryType,
            (*copy).srcDevice,
            [(*copy).srcXInBytes, (*copy).srcY, (*copy).srcPitch],
        )?;
        let (to, to_pitch) = side(
            &raw const (*copy).dstMemoryType,
            (*copy).dstDevice,
            [(*copy).dstXInBytes, (*copy).dstY, (*copy).dstPitch],
        )?;
        Some([COPY, (*copy).WidthInBytes as u64, (*copy).Height as u64, to, to_pitch, from, from_pitch])
    }
}
