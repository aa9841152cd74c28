//! Allocating and asking about linear memory.

mod array;
mod copy;
mod fill;
mod pool;
mod transfer;

pub(crate) use {array::*, copy::*, fill::*, pool::*, transfer::*};

use crate::abi::*;
use crate::call::call;
use crate::device::check_ordinal;
use crate::error::{Result, check_flags, invalid, require};
use crate::handle::Table;
use crate::stream;
use kernweld::internal::{self, Allocation, AllocationKind};
use kernweld::{Device, MemoryKind};

/// What the program has allocated or registered, by address.
static OWNED: Table<Owned> = Table::new("an allocation", hipErrorInvalidValue);

#[derive(Default)]
struct Owned {
    flags: u32,
    /// Its share of a pool, if it came from one.
    _share: Option<Share>,
}

fn own(address: Address, owned: Owned) -> Address {
    if address != 0 {
        OWNED.put(address, owned);
    }
    address
}

fn allocate(device: &Device, pointer: Out<Address>, bytes: u64, kind: MemoryKind, flags: u32) -> Result {
    pointer.set("pointer", 0)?;
    pointer.set("pointer", own(device.allocate_bytes(bytes, kind)?, Owned { flags, _share: None }))
}

fn allocate_pinned(device: &Device, pointer: Out<Address>, bytes: u64, flags: u32) -> Result {
    // Pinned memory is always portable, mapped and coherent, which serves whatever these ask for.
    let coherence = hipHostMallocCoherent | hipHostMallocNonCoherent;
    let others = hipHostMallocPortable | hipHostMallocMapped | hipHostMallocWriteCombined | hipHostMallocNumaUser;
    check_flags(flags, coherence | others)?;
    require!(flags & coherence != coherence, "memory cannot be both coherent and not");
    allocate(device, pointer, bytes, MemoryKind::Pinned, flags)
}

fn allocate_pitched(device: &Device, extent: hipExtent) -> Result<hipPitchedPtr> {
    let surface = internal::allocate_pitched(device, [extent.width, extent.height, extent.depth])?;
    let ptr = own(surface.address, Owned::default());
    Ok(hipPitchedPtr { ptr, pitch: surface.pitch, xsize: extent.width, ysize: extent.height })
}

fn allocate_rows(device: &Device, pointer: Out<Address>, pitch: Out<u64>, width: u64, height: u64) -> Result {
    pointer.set("pointer", 0)?;
    pitch.give("pitch", || {
        let made = allocate_pitched(device, hipExtent { width, height, depth: 1 })?;
        pointer.offer(made.ptr);
        Ok(made.pitch)
    })
}

/// Runs `release`, and forgets the allocation unless that was refused. The record is out of the table meanwhile, since
/// another thread may be given the same address as soon as it is free.
fn disown(device: &Device, address: Address, release: impl FnOnce() -> kernweld::Result<()>) -> Result {
    let owned = OWNED.take(address).ok().and_then(std::sync::Arc::into_inner);
    let released = release();
    if let Some(owned) = owned.filter(|_| released.is_err() && internal::allocation_at(device, address).is_some()) {
        own(address, owned);
    }
    Ok(released?)
}

fn free(device: &Device, address: Address) -> Result {
    // SAFETY: the program gives up its own allocation.
    disown(device, address, || unsafe { device.free_bytes(address) })
}

fn free_pinned(device: &Device, address: Address) -> Result {
    let pinned = internal::allocation_at(device, address).is_some_and(|found| found.kind == AllocationKind::Pinned);
    require!(pinned || address == 0, "{address:#x} did not come from hipHostMalloc");
    free(device, address)
}

fn unregister(device: &Device, address: Address) -> Result {
    disown(device, address, || internal::unregister(device, address))
}

/// The part of resetting the device that concerns memory.
pub(crate) fn free_all(device: &Device) -> Result {
    ARRAYS.clear();
    OWNED.take_if(|_| true).into_iter().try_for_each(|(address, _)| match allocation(device, address)?.kind {
        AllocationKind::Registered(_) => unregister(device, address),
        _ => free(device, address),
    })
}

fn allocation(device: &Device, address: Address) -> Result<Allocation> {
    internal::allocation_at(device, address).ok_or_else(|| invalid!("{address:#x} is in no allocation"))
}

fn attributes(device: &Device, address: Address) -> hipPointerAttribute_t {
    let Some(Allocation { range, kind }) = internal::allocation_at(device, address) else {
        return hipPointerAttribute_t { device: hipInvalidDeviceId, ..Default::default() };
    };
    let (r#type, devicePointer, hostPointer) = match kind {
        AllocationKind::Pinned => (hipMemoryTypeHost, address, address),
        AllocationKind::Registered(start) => (hipMemoryTypeHost, start + (address - range.start), address),
        AllocationKind::Managed => (hipMemoryTypeManaged, address, address),
        _ => (hipMemoryTypeDevice, address, 0),
    };
    let allocationFlags = OWNED.find(range.start).map_or(0, |owned| owned.flags);
    let isManaged = (r#type == hipMemoryTypeManaged).into();
    hipPointerAttribute_t { r#type, device: 0, devicePointer, hostPointer, isManaged, allocationFlags }
}

fn host_attributes(device: &Device, address: Address) -> Result<hipPointerAttribute_t> {
    let found = attributes(device, address);
    require!(found.hostPointer != 0, "{address:#x} is not pinned, registered or managed memory");
    Ok(found)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipExtMallocWithFlags(pointer: Out<Address>, bytes: u64, flags: u32) -> hipError_t {
    call(|device| {
        require!(flags <= hipDeviceMallocContiguous, "{flags:#x} is not one of the hipDeviceMalloc flags");
        require!(flags != hipMallocSignalMemory || bytes == 8, "a signal has 8 bytes, not {bytes}");
        // The host reads and writes these kinds directly.
        let is_shared = flags == hipMallocSignalMemory || flags == hipDeviceMallocFinegrained;
        allocate(device, pointer, bytes, if is_shared { MemoryKind::Pinned } else { MemoryKind::Device }, 0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMalloc(pointer: Out<Address>, bytes: u64) -> hipError_t {
    call(|device| allocate(device, pointer, bytes, MemoryKind::Device, 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMallocManaged(pointer: Out<Address>, bytes: u64, flags: u32) -> hipError_t {
    call(|device| {
        require!(
            [hipMemAttachGlobal, hipMemAttachHost].contains(&flags),
            "managed memory is attached globally or to the host"
        );
        require!(bytes != 0, "managed memory needs at least one byte");
        allocate(device, pointer, bytes, MemoryKind::Managed, flags)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMallocPitch(pointer: Out<Address>, pitch: Out<u64>, width: u64, height: u64) -> hipError_t {
    call(|device| allocate_rows(device, pointer, pitch, width, height))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemAllocPitch(
    pointer: Out<Address>,
    pitch: Out<u64>,
    width: u64,
    height: u64,
    element: u32,
) -> hipError_t {
    call(|device| {
        require!([4, 8, 16].contains(&element), "an element has 4, 8 or 16 bytes, not {element}");
        allocate_rows(device, pointer, pitch, width, height)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMalloc3D(pointer: Out<hipPitchedPtr>, extent: hipExtent) -> hipError_t {
    call(|device| pointer.give("pointer", || allocate_pitched(device, extent)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFree(address: Address) -> hipError_t {
    call(|device| free(device, address))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipHostMalloc(pointer: Out<Address>, bytes: u64, flags: u32) -> hipError_t {
    call(|device| allocate_pinned(device, pointer, bytes, flags))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipHostAlloc(pointer: Out<Address>, bytes: u64, flags: u32) -> hipError_t {
    call(|device| allocate_pinned(device, pointer, bytes, flags))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMallocHost(pointer: Out<Address>, bytes: u64) -> hipError_t {
    call(|device| allocate_pinned(device, pointer, bytes, hipHostMallocDefault))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipHostFree(address: Address) -> hipError_t {
    call(|device| free_pinned(device, address))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFreeHost(address: Address) -> hipError_t {
    call(|device| free_pinned(device, address))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipHostRegister(address: Address, bytes: u64, flags: u32) -> hipError_t {
    call(|device| {
        check_flags(flags, hipHostRegisterPortable | hipHostRegisterMapped | hipHostRegisterReadOnly)?;
        // SAFETY: HIP asks the program to keep the memory until it has unregistered it.
        unsafe { internal::register(device, address, bytes) }?;
        own(address, Owned { flags, _share: None });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipHostUnregister(address: Address) -> hipError_t {
    call(|device| {
        require!(address != 0, "`pointer` is null");
        unregister(device, address)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipHostGetDevicePointer(on_device: Out<Address>, on_host: Address, flags: u32) -> hipError_t {
    call(|device| {
        check_flags(flags, 0).and_then(|()| on_device.set("onDevice", host_attributes(device, on_host)?.devicePointer))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipHostGetFlags(flags: Out<u32>, address: Address) -> hipError_t {
    call(|device| flags.set("flags", host_attributes(device, address)?.allocationFlags))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemGetInfo(free: Out<u64>, total: Out<u64>) -> hipError_t {
    call(|device| {
        free.offer(internal::free_memory(device)?);
        total.offer(device.info().memory_bytes);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemGetAddressRange(base: Out<Address>, bytes: Out<u64>, inside: Address) -> hipError_t {
    call(|device| {
        let found =
            allocation(device, inside).map_err(|unknown| unknown.recoded(hipErrorInvalidValue, hipErrorNotFound))?;
        base.offer(found.range.start);
        bytes.offer(found.range.end - found.range.start);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipPointerGetAttributes(found: Out<hipPointerAttribute_t>, address: Address) -> hipError_t {
    call(|device| {
        require!(address != 0, "`pointer` is null");
        found.set("attributes", attributes(device, address))
    })
}

/// Managed memory moves when it is touched, so checking a hint about it is all that correctness needs.
fn check_hint(device: &Device, address: Address, bytes: u64, ordinal: i32) -> Result {
    let room = allocation(device, address)?.range.end - address;
    require!((1..=room).contains(&bytes), "a hint cannot cover {bytes} bytes at {address:#x}, which has {room}");
    check_ordinal(if ordinal == hipCpuDeviceId { 0 } else { ordinal })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemPrefetchAsync(address: Address, bytes: u64, ordinal: i32, stream: hipStream_t) -> hipError_t {
    call(|device| stream::get(device, stream).and(check_hint(device, address, bytes, ordinal)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemAdvise(address: Address, bytes: u64, advice: hipMemoryAdvise, ordinal: i32) -> hipError_t {
    call(|device| {
        require!(name_of(hipMemoryAdvise_NAMES, advice).is_some(), "{advice} is not a hipMemoryAdvise");
        check_hint(device, address, bytes, ordinal)
    })
}

/// Every stream and the host may use managed memory at any time, which serves whatever is asked for.
#[unsafe(no_mangle)]
pub extern "C" fn hipStreamAttachMemAsync(on: hipStream_t, address: Address, bytes: u64, flags: u32) -> hipError_t {
    call(|device| {
        let known = [hipMemAttachGlobal, hipMemAttachHost, hipMemAttachSingle];
        require!(known.contains(&flags), "{flags:#x} is not one of the hipMemAttach flags");
        stream::get(device, on).and_then(|_| check_hint(device, address, bytes.max(1), 0))
    })
}
