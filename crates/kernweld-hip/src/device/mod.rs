//! The device. A process sees one, number 0.

mod context;
mod properties;

pub(crate) use {context::*, properties::*};

use crate::abi::*;
use crate::call::call;
use crate::error::{Result, check_flags, failure, require};
use crate::{event, graph, kernel, memory, stream};
use kernweld::internal::{self, Limit};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const VERSION: i32 = (HIP_VERSION_MAJOR * 10_000_000 + HIP_VERSION_MINOR * 100_000 + HIP_VERSION_PATCH) as i32;

/// Hints, which are kept only to be read back.
static FLAGS: AtomicU32 = AtomicU32::new(hipDeviceScheduleAuto);
static CACHE_PREFERENCE: AtomicU32 = AtomicU32::new(hipFuncCachePreferNone);

pub(crate) fn check_ordinal(ordinal: i32) -> Result {
    if ordinal == 0 {
        Ok(())
    } else {
        Err(failure!(hipErrorInvalidDevice, "there is no device {ordinal}, only device 0"))
    }
}

pub(crate) fn check_cache_preference(preference: hipFuncCache_t) -> Result {
    require!(preference <= hipFuncCachePreferEqual, "{preference} is not a hipFuncCache_t");
    Ok(())
}

pub(crate) fn check_banks(banks: hipSharedMemConfig) -> Result {
    require!(banks <= hipSharedMemBankSizeEightByte, "{banks} is not a hipSharedMemConfig");
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn hipInit(flags: u32) -> hipError_t {
    call(|_| check_flags(flags, 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDriverGetVersion(version: Out<i32>) -> hipError_t {
    call(|_| version.set("version", VERSION))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipRuntimeGetVersion(version: Out<i32>) -> hipError_t {
    call(|_| version.set("version", VERSION))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetProcAddress(
    name: In<u8>,
    function: Out<Address>,
    _version: i32,
    flags: u64,
    status: Out<hipDriverProcAddressQueryResult>,
) -> hipError_t {
    call(|_| {
        let per_thread = u64::from(HIP_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
        require!(flags <= per_thread, "{flags:#x} is not one of the HIP_GET_PROC_ADDRESS flags");
        let name = name.text("symbol")?;
        let twin = (flags == per_thread).then(|| address_of(&format!("{name}_spt"))).flatten();
        let found = twin.or_else(|| address_of(&name));
        function.set("function", found.unwrap_or(0))?;
        status.offer(found.map_or(HIP_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND, |_| HIP_GET_PROC_ADDRESS_SUCCESS));
        require!(found.is_some(), "there is no function {name:?}");
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetDeviceCount(count: Out<i32>) -> hipError_t {
    // This stands if the device cannot be opened.
    count.offer(0);
    call(|_| count.set("count", 1))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetDevice(ordinal: Out<i32>) -> hipError_t {
    call(|_| ordinal.set("device", 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipSetDevice(ordinal: i32) -> hipError_t {
    call(|_| check_ordinal(ordinal))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGet(found: Out<i32>, ordinal: i32) -> hipError_t {
    call(|_| found.give("device", || check_ordinal(ordinal).and(Ok(ordinal))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipChooseDevice(ordinal: Out<i32>, wanted: In<hipDeviceProp_t>) -> hipError_t {
    call(|_| ordinal.give("device", || wanted.read("properties").and(Ok(0))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetDeviceFlags(flags: Out<u32>) -> hipError_t {
    call(|_| flags.set("flags", FLAGS.load(Relaxed)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipSetDeviceFlags(flags: u32) -> hipError_t {
    call(|_| {
        check_flags(flags, hipDeviceScheduleMask | hipDeviceMapHost | hipDeviceLmemResizeToMax)?;
        require!((flags & hipDeviceScheduleMask).count_ones() <= 1, "the flags {flags:#x} name several ways to wait");
        FLAGS.store(flags, Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetCacheConfig(preference: Out<hipFuncCache_t>) -> hipError_t {
    call(|_| preference.set("preference", CACHE_PREFERENCE.load(Relaxed)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceSetCacheConfig(preference: hipFuncCache_t) -> hipError_t {
    call(|_| check_cache_preference(preference).map(|()| CACHE_PREFERENCE.store(preference, Relaxed)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetSharedMemConfig(banks: Out<hipSharedMemConfig>) -> hipError_t {
    call(|_| banks.set("config", hipSharedMemBankSizeFourByte))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceSetSharedMemConfig(banks: hipSharedMemConfig) -> hipError_t {
    call(|_| check_banks(banks))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipProfilerStart() -> hipError_t {
    call(|_| Err(failure!(hipErrorNotSupported, "as in HIP, a program cannot start or stop a profiler")))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipProfilerStop() -> hipError_t {
    hipProfilerStart()
}

fn limit_named(limit: hipLimit_t) -> Result<Limit> {
    let found = [Limit::Stack, Limit::Printf, Limit::Malloc].get(limit as usize).copied();
    found.ok_or_else(|| failure!(hipErrorUnsupportedLimit, "{limit} is not a limit that kernweld has"))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetLimit(value: Out<u64>, limit: hipLimit_t) -> hipError_t {
    call(|device| value.give("value", || Ok(internal::limit(device, limit_named(limit)?, None)?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceSetLimit(limit: hipLimit_t, value: u64) -> hipError_t {
    call(|device| Ok(internal::limit(device, limit_named(limit)?, Some(value)).map(drop)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceSynchronize() -> hipError_t {
    call(|device| Ok(device.synchronize()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceReset() -> hipError_t {
    call(|device| {
        // Streams go first, which ends their captures. A fault in the work being thrown away matters no more.
        stream::STREAMS.clear();
        let _ = device.synchronize();
        event::EVENTS.clear();
        graph::EXECUTABLES.clear();
        kernel::unload_all();
        FLAGS.store(hipDeviceScheduleAuto, Relaxed);
        memory::free_all(device)?;
        Ok(internal::trim_graph_memory(device)?)
    })
}

fn check_peer(peer: i32) -> Result {
    check_ordinal(peer).and(Err(failure!(hipErrorInvalidDevice, "a device is not its own peer")))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceCanAccessPeer(can: Out<i32>, ordinal: i32, peer: i32) -> hipError_t {
    call(|_| can.give("can", || check_ordinal(ordinal).and(check_ordinal(peer)).and(Ok(0))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceEnablePeerAccess(peer: i32, flags: u32) -> hipError_t {
    call(|_| check_flags(flags, 0).and(check_peer(peer)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceDisablePeerAccess(peer: i32) -> hipError_t {
    call(|_| check_peer(peer))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetP2PAttribute(
    value: Out<i32>,
    _attribute: hipDeviceP2PAttr,
    ordinal: i32,
    peer: i32,
) -> hipError_t {
    call(|_| value.give("value", || check_ordinal(ordinal).and(check_peer(peer)).and(Ok(0))))
}
