//! Launching kernels.

use super::{peek_at_kernel, resident_blocks, with_kernel};
use crate::abi::*;
use crate::call::call;
use crate::device::properties;
use crate::error::{Result, check_flags, failure, invalid, require};
use crate::{event, stream};
use kernweld::internal::{self, LaunchAttributes};
use kernweld::{Device, DeviceKind, Kernel, LaunchShape, Operation};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether any launch has had an attribute. Until one has, setting a node need not look up the attributes to keep.
pub(crate) static ATTRIBUTES_USED: AtomicBool = AtomicBool::new(false);

const COOPERATIVE: LaunchAttributes = LaunchAttributes { cooperative: true, priority: 0 };

/// A kernel's arguments: a pointer to each, or else an `extra` list.
#[derive(Clone, Copy)]
pub(crate) struct Arguments {
    pub each: Out<Address>,
    pub extra: Out<Address>,
}

impl Arguments {
    pub fn each(each: Out<Address>) -> Arguments {
        Arguments { each, extra: Out::NULL }
    }

    pub fn pack(self, kernel: &Kernel) -> Result<Arc<[u8]>> {
        let parameters = internal::parameters(kernel);
        let size = parameters.last().map_or(0, |last| last.end);
        if !self.extra.is_null() {
            require!(self.each.is_null(), "arguments come in `kernelParams` or in `extra`, not in both");
            return self.buffer(size);
        }
        let mut packed: Arc<[u8]> = std::iter::repeat_n(0, size).collect();
        self.pack_each(kernel, Arc::make_mut(&mut packed)).map(|()| packed)
    }

    #[inline]
    fn pack_each(self, kernel: &Kernel, bytes: &mut [u8]) -> Result {
        for (index, place) in internal::parameters(kernel).iter().enumerate() {
            // SAFETY: the program gives a pointer to a value for each of the kernel's parameters.
            let argument = unsafe { In::<u8>::cast(self.each.as_in().at(index, "kernelParams")?) };
            // The usual sizes are copied without a call.
            match (&mut bytes[place.clone()], argument.bytes(place.len(), "kernelParams[i]")?) {
                (to @ [_, _, _, _], from) => to[..4].copy_from_slice(&from[..4]),
                (to @ [_, _, _, _, _, _, _, _], from) => to[..8].copy_from_slice(&from[..8]),
                (to, from) => to.copy_from_slice(from),
            }
        }
        Ok(())
    }

    /// Up to `wanted` bytes of the buffer that `extra` names.
    fn buffer(self, wanted: usize) -> Result<Arc<[u8]>> {
        let (list, mut buffer, mut size) = (self.extra.as_in(), In::NULL, In::<usize>::NULL);
        for index in (0..).step_by(2) {
            // SAFETY: each key says what the value after it points to.
            unsafe {
                match list.at(index, "extra")? {
                    HIP_LAUNCH_PARAM_BUFFER_POINTER => buffer = In::cast(list.at(index + 1, "extra")?),
                    HIP_LAUNCH_PARAM_BUFFER_SIZE => size = In::cast(list.at(index + 1, "extra")?),
                    HIP_LAUNCH_PARAM_END => break,
                    key => return Err(invalid!("`extra[{index}]` is {key:#x}, which is no HIP_LAUNCH_PARAM")),
                }
            }
        }
        if wanted == 0 {
            return Ok(Arc::default());
        }
        Ok(buffer.bytes(size.read("the size in extra")?.min(wanted), "the buffer in extra")?.into())
    }
}

pub(crate) fn launch_operation(
    device: &Device,
    function: hipFunction_t,
    shape: LaunchShape,
    arguments: Arguments,
    attributes: LaunchAttributes,
) -> Result<Operation> {
    with_kernel(device, function, |kernel| {
        // SAFETY: HIP asks the program to keep what the kernel touches live, and free of races, whenever it runs.
        Ok(unsafe { internal::packed_kernel(kernel, shape, arguments.pack(kernel)?, attributes) }?)
    })
}

/// A launch on a stream.
struct Request {
    function: hipFunction_t,
    shape: LaunchShape,
    arguments: Arguments,
    stream: hipStream_t,
}

#[inline]
fn shape(grid: [u32; 3], block: [u32; 3], shared_bytes: u64) -> LaunchShape {
    LaunchShape::new(grid, block).with_shared_bytes(shared_bytes.try_into().unwrap_or(u32::MAX))
}

impl Request {
    fn operation(&self, device: &Device, attributes: LaunchAttributes) -> Result<Operation> {
        launch_operation(device, self.function, self.shape, self.arguments, attributes)
    }

    /// Says whether a held round has taken it.
    #[inline(always)]
    fn repeats(&self, device: &Device) -> bool {
        let each = self.arguments.each.address() as *const *const u8;
        // SAFETY: as for its operation, and the program gives a pointer to a value for each of the kernel's parameters.
        let repeat = |stream: &_, kernel: &_| unsafe { internal::repeat_kernel(stream, kernel, self.shape, each) };
        let on = |stream: &_| peek_at_kernel(self.function, |kernel| repeat(stream, kernel)) == Some(true);
        self.arguments.extra.is_null() && stream::repeats(device, self.stream, on)
    }

    #[inline(always)]
    fn submit(self, device: &Device) -> Result {
        if self.repeats(device) { Ok(()) } else { self.submit_anew(device) }
    }

    fn submit_anew(self, device: &Device) -> Result {
        let quickly = |kernel: &Kernel| {
            let pack =
                |bytes: &mut _| self.arguments.extra.is_null() && self.arguments.pack_each(kernel, bytes).is_ok();
            // SAFETY: as for its operation, and a process has one device.
            let submit = |stream: Arc<_>| unsafe { internal::submit_kernel(&stream, kernel, self.shape, pack) };
            Ok(stream::get(device, self.stream).ok().and_then(submit))
        };
        match with_kernel(device, self.function, quickly)? {
            Some(submitted) => Ok(submitted?),
            None => stream::submit(device, self.stream, &self.operation(device, LaunchAttributes::default())?),
        }
    }

    fn submit_with(self, device: &Device, attributes: LaunchAttributes) -> Result {
        let operation = self.operation(device, attributes)?;
        if attributes.cooperative {
            self.check_all_resident(device)?;
        }
        ATTRIBUTES_USED.fetch_or(attributes != LaunchAttributes::default(), Relaxed);
        stream::submit(device, self.stream, &operation)
    }

    fn check_all_resident(&self, device: &Device) -> Result {
        let LaunchShape { grid, block, shared_bytes, .. } = self.shape;
        let each = resident_blocks(device, self.function, block.iter().product::<u32>() as i32, shared_bytes.into())?;
        let (blocks, most) =
            (grid.map(u128::from).iter().product::<u128>(), each * properties(device).multiProcessorCount);
        // The CPU keeps many blocks going by turns, though it is best given only as many as the occupancy calls say.
        let most = if device.info().kind == DeviceKind::Cpu { internal::MAX_RESIDENT_BLOCKS as i32 } else { most };
        if blocks > most as u128 {
            return Err(failure!(hipErrorCooperativeLaunchTooLarge, "{blocks} blocks cannot run at once, only {most}"));
        }
        Ok(())
    }

    /// Records `start` and `stop` around the launch, unless they are null. `flags` may only permit reordering.
    fn submit_between(self, device: &Device, [start, stop]: [hipEvent_t; 2], flags: u32) -> Result {
        check_flags(flags, hipExtAnyOrderLaunch)?;
        let [start, stop] = [start, stop].map(|event| (event != 0).then(|| event::EVENTS.get(event)).transpose());
        let (start, stop, stream) = (start?, stop?, stream::get(device, self.stream)?);
        let operation = self.operation(device, LaunchAttributes::default())?;
        start.map_or(Ok(()), |event| stream.record(&event))?;
        stream.submit(&operation)?;
        Ok(stop.map_or(Ok(()), |event| stream.record(&event))?)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn hipLaunchKernel(
    function: Address,
    grid: dim3,
    block: dim3,
    args: Out<Address>,
    shared: u64,
    stream: hipStream_t,
) -> hipError_t {
    let (shape, arguments) = (shape(grid.0, block.0, shared), Arguments::each(args));
    call(|device| Request { function, shape, arguments, stream }.submit(device))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipLaunchCooperativeKernel(
    function: Address,
    grid: dim3,
    block: dim3,
    args: Out<Address>,
    shared: u32,
    stream: hipStream_t,
) -> hipError_t {
    let (shape, arguments) = (shape(grid.0, block.0, shared.into()), Arguments::each(args));
    call(|device| Request { function, shape, arguments, stream }.submit_with(device, COOPERATIVE))
}

#[allow(non_upper_case_globals)]
fn attributes_in(config: &hipLaunchConfig_t) -> Result<LaunchAttributes> {
    let mut attributes = LaunchAttributes::default();
    for index in 0..config.numAttrs as usize {
        let hipLaunchAttribute { id, val } = config.attrs.as_in().at(index, "attrs")?;
        // SAFETY: `id` says which member the program has set.
        unsafe {
            match id {
                hipLaunchAttributeCooperative => attributes.cooperative = val.cooperative != 0,
                hipLaunchAttributePriority => attributes.priority = val.priority,
                // A hint, and leave to start early.
                hipLaunchAttributeAccessPolicyWindow | hipLaunchAttributeProgrammaticStreamSerialization => {}
                _ => return Err(invalid!("`attrs[{index}]` has the id {id}, which is no attribute of a launch")),
            }
        }
    }
    Ok(attributes)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipLaunchKernelExC(
    config: In<hipLaunchConfig_t>,
    function: Address,
    args: Out<Address>,
) -> hipError_t {
    call(|device| {
        let config = config.read("config")?;
        let shape = shape(config.gridDim.0, config.blockDim.0, config.dynamicSmemBytes);
        let request = Request { function, shape, arguments: Arguments::each(args), stream: config.stream };
        request.submit_with(device, attributes_in(&config)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipExtLaunchKernel(
    function: Address,
    grid: dim3,
    block: dim3,
    args: Out<Address>,
    shared: u64,
    stream: hipStream_t,
    start: hipEvent_t,
    stop: hipEvent_t,
    flags: i32,
) -> hipError_t {
    let (shape, arguments) = (shape(grid.0, block.0, shared), Arguments::each(args));
    call(|device| Request { function, shape, arguments, stream }.submit_between(device, [start, stop], flags as u32))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleLaunchKernel(
    function: hipFunction_t,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    x: u32,
    y: u32,
    z: u32,
    shared: u32,
    stream: hipStream_t,
    each: Out<Address>,
    extra: Out<Address>,
) -> hipError_t {
    let shape = shape([grid_x, grid_y, grid_z], [x, y, z], shared.into());
    call(|device| Request { function, shape, arguments: Arguments { each, extra }, stream }.submit(device))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleLaunchCooperativeKernel(
    function: hipFunction_t,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    x: u32,
    y: u32,
    z: u32,
    shared: u32,
    stream: hipStream_t,
    args: Out<Address>,
) -> hipError_t {
    let shape = shape([grid_x, grid_y, grid_z], [x, y, z], shared.into());
    call(|device| {
        Request { function, shape, arguments: Arguments::each(args), stream }.submit_with(device, COOPERATIVE)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipExtModuleLaunchKernel(
    function: hipFunction_t,
    threads_x: u32,
    threads_y: u32,
    threads_z: u32,
    x: u32,
    y: u32,
    z: u32,
    shared: u64,
    stream: hipStream_t,
    each: Out<Address>,
    extra: Out<Address>,
    start: hipEvent_t,
    stop: hipEvent_t,
    flags: u32,
) -> hipError_t {
    call(|device| {
        let threads = [threads_x, threads_y, threads_z];
        let block = [x.min(threads_x), y.min(threads_y), z.min(threads_z)];
        if (0..3).any(|axis| !threads[axis].is_multiple_of(block[axis])) {
            return Err(failure!(
                hipErrorInvalidConfiguration,
                "{threads:?} threads do not make whole blocks of {block:?}"
            ));
        }
        let shape = shape([0, 1, 2].map(|axis| threads[axis] / block[axis].max(1)), block, shared);
        Request { function, shape, arguments: Arguments { each, extra }, stream }.submit_between(
            device,
            [start, stop],
            flags,
        )
    })
}
