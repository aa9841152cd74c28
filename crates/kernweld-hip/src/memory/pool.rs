//! Stream-ordered memory. A pool keeps count of what came from it; it holds no memory back, so it has none to trim.

use super::{Owned, disown, own};
use crate::abi::*;
use crate::call::call;
use crate::device::check_ordinal;
use crate::error::{Result, failure, invalid, require};
use crate::handle::Table;
use crate::stream;
use kernweld::{Device, internal};
use parking_lot::Mutex;
use std::sync::{Arc, LazyLock};

static POOLS: Table<Mutex<Pool>> = Table::new("a memory pool", hipErrorInvalidValue);
static DEFAULT: LazyLock<hipMemPool_t> = LazyLock::new(|| POOLS.add(Pool::new(0)));
static CHOSEN: Mutex<Option<hipMemPool_t>> = Mutex::new(None);

struct Pool {
    limit: u64,
    used: u64,
    peak: u64,
    release_threshold: u64,
    /// The three `hipMemPoolReuse` permissions. Memory is reused only within a stream, which needs none of them.
    reuse: [i32; 3],
}

impl Pool {
    fn new(limit: u64) -> Mutex<Pool> {
        let limit = if limit == 0 { u64::MAX } else { limit };
        Mutex::new(Pool { limit, used: 0, peak: 0, release_threshold: 0, reuse: [1; 3] })
    }
}

/// Bytes that count against a pool until this is dropped.
pub(super) struct Share(Arc<Mutex<Pool>>, u64);

impl Share {
    fn new(pool: Arc<Mutex<Pool>>, bytes: u64) -> Result<Share> {
        let mut books = pool.lock();
        if bytes > books.limit - books.used {
            return Err(failure!(
                hipErrorOutOfMemory,
                "{bytes} more bytes would pass the pool's limit of {}",
                books.limit
            ));
        }
        books.used += bytes;
        drop(books);
        Ok(Share(pool, bytes))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.lock().used -= self.1;
    }
}

fn current() -> hipMemPool_t {
    CHOSEN.lock().filter(|&pool| POOLS.find(pool).is_some()).unwrap_or(*DEFAULT)
}

pub(crate) fn check_location(location: hipMemLocation) -> Result {
    require!(location.r#type == hipMemLocationTypeDevice && location.id == 0, "memory can be located only on device 0");
    Ok(())
}

pub(crate) fn check_pool_properties(properties: &hipMemPoolProps) -> Result {
    require!(properties.allocType == hipMemAllocationTypePinned, "`allocType` must be hipMemAllocationTypePinned");
    if properties.handleTypes != hipMemHandleTypeNone {
        return Err(failure!(hipErrorNotSupported, "memory cannot be shared between processes"));
    }
    check_location(properties.location)
}

fn allocate(device: &Device, pointer: Out<Address>, bytes: u64, pool: hipMemPool_t, stream: hipStream_t) -> Result {
    pointer.give("pointer", || {
        let (pool, stream) = (POOLS.get(pool)?, stream::get(device, stream)?);
        // What a capture allocates belongs to its graph.
        if matches!(internal::capture_info(&stream), Ok(Some(_))) {
            return Ok(internal::allocate_async(&stream, bytes)?);
        }
        let (share, address) = (Share::new(pool.clone(), bytes)?, internal::allocate_async(&stream, bytes)?);
        let mut books = pool.lock();
        books.peak = books.peak.max(books.used);
        drop(books);
        Ok(own(address, Owned { flags: 0, _share: Some(share) }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMallocAsync(pointer: Out<Address>, bytes: u64, stream: hipStream_t) -> hipError_t {
    call(|device| allocate(device, pointer, bytes, current(), stream))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMallocFromPoolAsync(
    pointer: Out<Address>,
    bytes: u64,
    pool: hipMemPool_t,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| allocate(device, pointer, bytes, pool, stream))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFreeAsync(address: Address, stream: hipStream_t) -> hipError_t {
    call(|device| {
        let stream = stream::get(device, stream)?;
        // SAFETY: the program gives up its own allocation, at this point of the stream.
        disown(device, address, || unsafe { internal::free_async(&stream, address) })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetDefaultMemPool(pool: Out<hipMemPool_t>, ordinal: i32) -> hipError_t {
    call(|_| pool.give("pool", || check_ordinal(ordinal).and(Ok(*DEFAULT))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetMemPool(pool: Out<hipMemPool_t>, ordinal: i32) -> hipError_t {
    call(|_| pool.give("pool", || check_ordinal(ordinal).and(Ok(current()))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceSetMemPool(ordinal: i32, pool: hipMemPool_t) -> hipError_t {
    call(|_| check_ordinal(ordinal).and(POOLS.get(pool)).map(|_| *CHOSEN.lock() = Some(pool)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemPoolCreate(pool: Out<hipMemPool_t>, properties: In<hipMemPoolProps>) -> hipError_t {
    call(|_| {
        let properties = properties.read("properties")?;
        check_pool_properties(&properties)?;
        pool.give("pool", || Ok(POOLS.add(Pool::new(properties.maxSize))))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemPoolDestroy(pool: hipMemPool_t) -> hipError_t {
    call(|_| {
        require!(pool != *DEFAULT, "the default pool cannot be destroyed");
        POOLS.take(pool).map(drop)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemPoolTrimTo(pool: hipMemPool_t, _keep_bytes: u64) -> hipError_t {
    call(|_| POOLS.get(pool).map(drop))
}

/// `value` as the type that each attribute has.
fn typed(value: Address) -> (Out<i32>, Out<u64>) {
    // SAFETY: HIP gives each attribute one of these types, and only that one is used.
    unsafe { (Out::cast(value), Out::cast(value)) }
}

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub extern "C" fn hipMemPoolGetAttribute(pool: hipMemPool_t, attribute: hipMemPoolAttr, value: Address) -> hipError_t {
    call(|_| {
        let (pool, (switch, bytes)) = (POOLS.get(pool)?, typed(value));
        let pool = pool.lock();
        match attribute {
            hipMemPoolReuseFollowEventDependencies..=hipMemPoolReuseAllowInternalDependencies => {
                switch.set("value", pool.reuse[attribute as usize - 1])
            }
            hipMemPoolAttrReleaseThreshold => bytes.set("value", pool.release_threshold),
            hipMemPoolAttrReservedMemCurrent | hipMemPoolAttrUsedMemCurrent => bytes.set("value", pool.used),
            hipMemPoolAttrReservedMemHigh | hipMemPoolAttrUsedMemHigh => bytes.set("value", pool.peak),
            _ => Err(invalid!("{attribute} is not a hipMemPoolAttr")),
        }
    })
}

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub extern "C" fn hipMemPoolSetAttribute(pool: hipMemPool_t, attribute: hipMemPoolAttr, value: Address) -> hipError_t {
    call(|_| {
        let (pool, (switch, bytes)) = (POOLS.get(pool)?, typed(value));
        let mut pool = pool.lock();
        match attribute {
            hipMemPoolReuseFollowEventDependencies..=hipMemPoolReuseAllowInternalDependencies => {
                pool.reuse[attribute as usize - 1] = switch.read("value")?;
            }
            hipMemPoolAttrReleaseThreshold => pool.release_threshold = bytes.read("value")?,
            hipMemPoolAttrReservedMemHigh | hipMemPoolAttrUsedMemHigh => {
                require!(bytes.read("value")? == 0, "a high-water mark can only be reset, to 0");
                pool.peak = pool.used;
            }
            _ => return Err(invalid!("pool attribute {attribute} cannot be set")),
        }
        Ok(())
    })
}
