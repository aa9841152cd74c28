//! What a kernel needs, and how many of its blocks run at once.
#![allow(non_upper_case_globals)]

use super::with_kernel;
use crate::abi::*;
use crate::call::call;
use crate::device::{check_banks, check_cache_preference, properties};
use crate::error::{Result, check_flags, invalid, require};
use kernweld::{Device, internal};

fn attributes(device: &Device, function: hipFunction_t) -> Result<hipFuncAttributes> {
    let (needs, architecture) =
        with_kernel(device, function, |kernel| Ok((internal::resources(kernel), internal::architecture(kernel))))?;
    let device = properties(device);
    Ok(hipFuncAttributes {
        binaryVersion: device.major * 10 + device.minor,
        localSizeBytes: needs.local_bytes.into(),
        maxDynamicSharedSizeBytes: device.sharedMemPerBlock.saturating_sub(needs.static_shared_bytes.into()) as i32,
        maxThreadsPerBlock: needs.max_block_threads as i32,
        numRegs: needs.registers as i32,
        // CUB chooses its tuning by this, which must be what the device pass saw.
        ptxVersion: architecture.unwrap_or(0) as i32,
        sharedSizeBytes: needs.static_shared_bytes.into(),
        ..Default::default()
    })
}

/// How many blocks one processor holds at once.
pub(super) fn resident_blocks(
    device: &Device,
    function: hipFunction_t,
    threads: i32,
    shared_bytes: u64,
) -> Result<i32> {
    require!(threads > 0, "a block cannot have {threads} threads");
    let (kernel, device) = (attributes(device, function)?, properties(device));
    if threads > kernel.maxThreadsPerBlock || shared_bytes > kernel.maxDynamicSharedSizeBytes as u64 {
        return Ok(0);
    }
    // A GPU gives each warp registers in 256s, from one quarter of its file, and each block shared memory in 128s.
    let (warps, warp_registers) = ((threads as u64).div_ceil(32), (kernel.numRegs as u64 * 32).next_multiple_of(256));
    let shared = (kernel.sharedSizeBytes + shared_bytes + device.reservedSharedMemPerBlock).next_multiple_of(128);
    let limits = [
        device.maxBlocksPerMultiProcessor as u64,
        device.maxThreadsPerMultiProcessor as u64 / 32 / warps,
        device.regsPerMultiprocessor as u64 / 4 / warp_registers.max(1) * 4 / warps,
        device.sharedMemPerMultiprocessor / shared.max(1),
    ];
    Ok(limits.into_iter().min().unwrap_or(0).max(1) as i32)
}

/// Finds the largest block that keeps the most threads running, and the blocks that then fill the device.
fn best_block(
    device: &Device,
    blocks: Out<i32>,
    threads: Out<i32>,
    function: hipFunction_t,
    shared_bytes: u64,
    limit: i32,
) -> Result {
    let most = attributes(device, function)?.maxThreadsPerBlock.min(if limit > 0 { limit } else { i32::MAX });
    let mut best = (0, 0);
    for size in (32..most).step_by(32).chain([most]) {
        best = best.max((resident_blocks(device, function, size, shared_bytes)? * size, size));
    }
    blocks.set("gridSize", best.0 / best.1 * properties(device).multiProcessorCount)?;
    threads.set("blockSize", best.1)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFuncGetAttributes(found: Out<hipFuncAttributes>, function: Address) -> hipError_t {
    call(|device| found.give("attributes", || attributes(device, function)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFuncGetAttribute(
    value: Out<i32>,
    attribute: hipFunction_attribute,
    function: hipFunction_t,
) -> hipError_t {
    call(|device| {
        let of = attributes(device, function)?;
        let found = match attribute {
            HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => of.maxThreadsPerBlock,
            HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => of.sharedSizeBytes as i32,
            HIP_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => of.constSizeBytes as i32,
            HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => of.localSizeBytes as i32,
            HIP_FUNC_ATTRIBUTE_NUM_REGS => of.numRegs,
            HIP_FUNC_ATTRIBUTE_PTX_VERSION => of.ptxVersion,
            HIP_FUNC_ATTRIBUTE_BINARY_VERSION => of.binaryVersion,
            HIP_FUNC_ATTRIBUTE_CACHE_MODE_CA => of.cacheModeCA,
            HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => of.maxDynamicSharedSizeBytes,
            HIP_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => of.preferredShmemCarveout,
            _ => return Err(invalid!("{attribute} is not a hipFunction_attribute")),
        };
        value.set("value", found)
    })
}

/// A kernel may always use all the shared memory that there is, so a request that fits is met already.
#[unsafe(no_mangle)]
pub extern "C" fn hipFuncSetAttribute(function: Address, attribute: hipFuncAttribute, value: i32) -> hipError_t {
    call(|device| {
        let most_shared = attributes(device, function)?.maxDynamicSharedSizeBytes;
        let allowed = match attribute {
            hipFuncAttributeMaxDynamicSharedMemorySize => 0..=most_shared,
            hipFuncAttributePreferredSharedMemoryCarveout => -1..=100,
            _ => return Err(invalid!("{attribute} is not a hipFuncAttribute")),
        };
        require!(allowed.contains(&value), "attribute {attribute} must lie in {allowed:?}, and {value} does not");
        Ok(())
    })
}

/// A hint, which HIP does not act on either.
#[unsafe(no_mangle)]
pub extern "C" fn hipFuncSetCacheConfig(function: Address, preference: hipFuncCache_t) -> hipError_t {
    call(|device| with_kernel(device, function, |_| check_cache_preference(preference)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFuncSetSharedMemConfig(function: Address, banks: hipSharedMemConfig) -> hipError_t {
    call(|device| with_kernel(device, function, |_| check_banks(banks)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<i32>,
    function: Address,
    threads: i32,
    shared: u64,
) -> hipError_t {
    call(|device| blocks.set("numBlocks", resident_blocks(device, function, threads, shared)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    blocks: Out<i32>,
    function: Address,
    threads: i32,
    shared: u64,
    flags: u32,
) -> hipError_t {
    call(|device| {
        check_flags(flags, hipOccupancyDisableCachingOverride)?;
        blocks.set("numBlocks", resident_blocks(device, function, threads, shared)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<i32>,
    function: hipFunction_t,
    threads: i32,
    shared: u64,
) -> hipError_t {
    hipOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipOccupancyMaxPotentialBlockSize(
    blocks: Out<i32>,
    threads: Out<i32>,
    function: Address,
    shared: u64,
    limit: i32,
) -> hipError_t {
    call(|device| best_block(device, blocks, threads, function, shared, limit))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleOccupancyMaxPotentialBlockSize(
    blocks: Out<i32>,
    threads: Out<i32>,
    function: hipFunction_t,
    shared: u64,
    limit: i32,
) -> hipError_t {
    hipOccupancyMaxPotentialBlockSize(blocks, threads, function, shared, limit)
}
