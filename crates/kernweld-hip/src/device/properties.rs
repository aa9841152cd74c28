//! What a device says about itself.

use super::check_ordinal;
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, require};
use kernweld::{Device, internal};

/// The CPU device runs the PTX that `kernweld cc` writes for this architecture.
const CPU_ARCHITECTURE: u32 = 70;

/// Every feature of `hipDeviceArch_t` but surfaces and dynamic parallelism.
const FEATURES: hipDeviceArch_t = 0b0_1011_1111_1111_1111;

/// `wall_clock64` counts nanoseconds.
const WALL_CLOCK_KHZ: i32 = 1_000_000;

/// An access policy is only a hint, so any window will do.
pub(crate) const MAX_ACCESS_WINDOW: i32 = 128 << 20;

fn text(text: &str) -> [u8; 256] {
    let mut field = [0; 256];
    field.iter_mut().zip(text.bytes().take(255)).for_each(|(place, letter)| *place = letter);
    field
}

pub(crate) fn properties(device: &Device) -> hipDeviceProp_t {
    let info = internal::backend_info(device);
    let (sm, shared) = (info.target.sm, u64::from(info.target.shared_bytes));
    let int = |value: u32| value.try_into().unwrap_or(i32::MAX);
    // How many threads and blocks a processor holds at once. A CPU's worker runs one block at a time.
    let (threads, blocks) = match sm {
        None => (info.max_block_threads, 1),
        Some(75) => (1024, 16),
        Some(86..=88) => (1536, 16),
        Some(89 | 110..) => (1536, 24),
        Some(_) => (2048, 32),
    };
    let reserved_shared = if sm >= Some(80) { 1024 } else { 0 };
    let architecture = int(sm.unwrap_or(CPU_ARCHITECTURE));
    hipDeviceProp_t {
        name: text(&info.name),
        gcnArchName: text(&format!("sm_{architecture}")),
        major: architecture / 10,
        minor: architecture % 10,
        arch: FEATURES,
        clockRate: int(info.clock_khz),
        clockInstructionRate: int(info.clock_khz),
        multiProcessorCount: int(info.target.processors),
        warpSize: 32,
        maxThreadsPerBlock: int(info.max_block_threads),
        maxThreadsDim: info.max_block.map(int),
        maxGridSize: info.max_grid.map(int),
        maxThreadsPerMultiProcessor: int(threads),
        maxBlocksPerMultiProcessor: blocks,
        regsPerBlock: 1 << 16,
        regsPerMultiprocessor: 1 << 16,
        totalGlobalMem: info.total_memory,
        totalConstMem: 64 << 10,
        sharedMemPerBlock: shared,
        sharedMemPerBlockOptin: shared,
        reservedSharedMemPerBlock: reserved_shared,
        sharedMemPerMultiprocessor: shared + reserved_shared,
        maxSharedMemoryPerMultiProcessor: shared + reserved_shared,
        memPitch: internal::MAX_PITCH,
        textureAlignment: 256,
        texturePitchAlignment: 256,
        accessPolicyMaxWindowSize: MAX_ACCESS_WINDOW,
        integrated: sm.is_none().into(),
        hostNativeAtomicSupported: sm.is_none().into(),
        asyncEngineCount: 1,
        canMapHostMemory: 1,
        concurrentKernels: 1,
        concurrentManagedAccess: 1,
        cooperativeLaunch: 1,
        deviceOverlap: 1,
        hostRegisterSupported: 1,
        managedMemory: 1,
        memoryPoolsSupported: 1,
        streamPrioritiesSupported: (info.priorities.start() != info.priorities.end()).into(),
        unifiedAddressing: 1,
        ..Default::default()
    }
}

#[allow(non_upper_case_globals)]
fn attribute(of: &hipDeviceProp_t, attribute: hipDeviceAttribute_t) -> Result<i32> {
    let int = |value: u64| value.try_into().unwrap_or(i32::MAX);
    Ok(match attribute {
        hipDeviceAttributeAccessPolicyMaxWindowSize => of.accessPolicyMaxWindowSize,
        hipDeviceAttributeAsyncEngineCount => of.asyncEngineCount,
        hipDeviceAttributeCanMapHostMemory => of.canMapHostMemory,
        hipDeviceAttributeCanUseStreamWaitValue => 1,
        hipDeviceAttributeClockInstructionRate | hipDeviceAttributeClockRate => of.clockRate,
        hipDeviceAttributeComputeCapabilityMajor => of.major,
        hipDeviceAttributeComputeCapabilityMinor => of.minor,
        hipDeviceAttributeConcurrentKernels => of.concurrentKernels,
        hipDeviceAttributeConcurrentManagedAccess => of.concurrentManagedAccess,
        hipDeviceAttributeCooperativeLaunch => of.cooperativeLaunch,
        hipDeviceAttributeDeviceOverlap => of.deviceOverlap,
        hipDeviceAttributeHostNativeAtomicSupported => of.hostNativeAtomicSupported,
        hipDeviceAttributeHostRegisterSupported => of.hostRegisterSupported,
        // Programs ask this before they make an array.
        hipDeviceAttributeImageSupport => 1,
        hipDeviceAttributeIntegrated => of.integrated,
        hipDeviceAttributeManagedMemory => of.managedMemory,
        hipDeviceAttributeMaxBlockDimX..=hipDeviceAttributeMaxBlockDimZ => {
            of.maxThreadsDim[(attribute - hipDeviceAttributeMaxBlockDimX) as usize]
        }
        hipDeviceAttributeMaxGridDimX..=hipDeviceAttributeMaxGridDimZ => {
            of.maxGridSize[(attribute - hipDeviceAttributeMaxGridDimX) as usize]
        }
        hipDeviceAttributeMaxBlocksPerMultiProcessor => of.maxBlocksPerMultiProcessor,
        hipDeviceAttributeMaxPitch => int(of.memPitch),
        hipDeviceAttributeMaxRegistersPerBlock => of.regsPerBlock,
        hipDeviceAttributeMaxRegistersPerMultiprocessor => of.regsPerMultiprocessor,
        hipDeviceAttributeMaxSharedMemoryPerBlock | hipDeviceAttributeSharedMemPerBlockOptin => {
            int(of.sharedMemPerBlock)
        }
        hipDeviceAttributeMaxSharedMemoryPerMultiprocessor | hipDeviceAttributeSharedMemPerMultiprocessor => {
            int(of.sharedMemPerMultiprocessor)
        }
        hipDeviceAttributeMaxThreadsDim | hipDeviceAttributeMaxThreadsPerBlock => of.maxThreadsPerBlock,
        hipDeviceAttributeMaxThreadsPerMultiProcessor => of.maxThreadsPerMultiProcessor,
        hipDeviceAttributeMemoryPoolsSupported => of.memoryPoolsSupported,
        hipDeviceAttributeMultiprocessorCount | hipDeviceAttributePhysicalMultiProcessorCount => of.multiProcessorCount,
        hipDeviceAttributeReservedSharedMemPerBlock => int(of.reservedSharedMemPerBlock),
        hipDeviceAttributeStreamPrioritiesSupported => of.streamPrioritiesSupported,
        hipDeviceAttributeTextureAlignment => int(of.textureAlignment),
        hipDeviceAttributeTexturePitchAlignment => int(of.texturePitchAlignment),
        hipDeviceAttributeTotalConstantMemory => int(of.totalConstMem),
        hipDeviceAttributeTotalGlobalMem => int(of.totalGlobalMem),
        hipDeviceAttributeUnifiedAddressing => of.unifiedAddressing,
        hipDeviceAttributeWallClockRate => WALL_CLOCK_KHZ,
        hipDeviceAttributeWarpSize => of.warpSize,
        _ => {
            require!(name_of(hipDeviceAttribute_t_NAMES, attribute).is_some(), "{attribute} is not a device attribute");
            0
        }
    })
}

fn properties_of(device: &Device, ordinal: i32) -> Result<hipDeviceProp_t> {
    check_ordinal(ordinal).map(|()| properties(device))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetDeviceProperties(found: Out<hipDeviceProp_t>, ordinal: i32) -> hipError_t {
    call(|device| found.give("properties", || properties_of(device, ordinal)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetAttribute(value: Out<i32>, which: hipDeviceAttribute_t, ordinal: i32) -> hipError_t {
    call(|device| value.give("value", || attribute(&properties_of(device, ordinal)?, which)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetName(name: Out<u8>, capacity: i32, ordinal: i32) -> hipError_t {
    call(|device| {
        require!(!name.is_null() && capacity > 0, "`name` has no room");
        check_ordinal(ordinal).map(|()| name.offer_text(&device.info().name, capacity as usize))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetPCIBusId(id: Out<u8>, capacity: i32, ordinal: i32) -> hipError_t {
    call(|device| {
        require!(!id.is_null() && capacity > 0, "`id` has no room");
        let of = properties_of(device, ordinal)?;
        id.offer_text(
            &format!("{:04x}:{:02x}:{:02x}.0", of.pciDomainID, of.pciBusID, of.pciDeviceID),
            capacity as usize,
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceTotalMem(bytes: Out<u64>, ordinal: i32) -> hipError_t {
    call(|device| bytes.set("bytes", properties_of(device, ordinal)?.totalGlobalMem))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, ordinal: i32) -> hipError_t {
    call(|device| {
        properties_of(device, ordinal).and_then(|of| major.set("major", of.major).and(minor.set("minor", of.minor)))
    })
}
