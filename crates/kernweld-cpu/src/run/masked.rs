//! Accesses by some of a vector's lanes, for processors that have no instructions for them.
//!
//! A vector is 64 bytes of the caller's, with a lane in each 4, or 8 if its elements are that large. An address is the
//! kernel's own. If it is wild, the signal leaves these frames as it would the kernel's.

use super::abi::members;

/// Moves one element, which need not be aligned.
#[inline(always)]
unsafe fn transfer(to: u64, from: u64, bytes: u64) {
    #[repr(C, packed)]
    #[derive(Clone, Copy)]
    struct Unaligned<T>(T);
    unsafe fn one<T: Copy>(to: u64, from: u64) {
        // SAFETY: see the module's comment.
        unsafe { (to as *mut Unaligned<T>).write_volatile((from as *const Unaligned<T>).read_volatile()) }
    }
    // SAFETY: see the module's comment.
    unsafe {
        match bytes {
            1 => one::<u8>(to, from),
            2 => one::<u16>(to, from),
            4 => one::<u32>(to, from),
            _ => one::<u64>(to, from),
        }
    }
}

/// Lanes outside the mask get zero. Returns the vector.
pub unsafe extern "C" fn load(vector: u64, address: u64, bytes: u64, lanes: u64) -> u64 {
    // SAFETY: see the module's comment.
    unsafe {
        (vector as *mut u8).write_bytes(0, 64);
        for lane in members(lanes as u32).map(|lane| lane as u64) {
            transfer(vector + lane * bytes.max(4), address.wrapping_add(lane * bytes), bytes);
        }
    }
    vector
}

pub unsafe extern "C" fn store(vector: u64, address: u64, bytes: u64, lanes: u64) {
    for lane in members(lanes as u32).map(|lane| lane as u64) {
        // SAFETY: see the module's comment.
        unsafe { transfer(address.wrapping_add(lane * bytes), vector + lane * bytes.max(4), bytes) };
    }
}

/// Each lane's place in the vector, its address and its size. The bytes of `how` are the size of an element and of a
/// lane, and the scale of the signed indices.
unsafe fn places(vector: u64, base: u64, indices: u64, lanes: u64, how: u64) -> impl Iterator<Item = (u64, u64, u64)> {
    let [bytes, width, scale, ..] = how.to_le_bytes().map(u64::from);
    members(lanes as u32 & if width == 8 { 0xff } else { 0xffff }).map(move |lane| {
        let at = lane as u64 * width;
        // SAFETY: the indices are a vector.
        let index = unsafe {
            if width == 8 { *((indices + at) as *const i64) } else { (*((indices + at) as *const i32)).into() }
        };
        (vector + at, base.wrapping_add((index as u64).wrapping_mul(scale)), bytes)
    })
}

pub unsafe extern "C" fn gather(vector: u64, base: u64, indices: u64, lanes: u64, how: u64) {
    // SAFETY: see the module's comment.
    unsafe {
        (vector as *mut u8).write_bytes(0, 64);
        places(vector, base, indices, lanes, how).for_each(|(lane, address, bytes)| transfer(lane, address, bytes));
    }
}

pub unsafe extern "C" fn scatter(vector: u64, base: u64, indices: u64, lanes: u64, how: u64) {
    // SAFETY: see the module's comment.
    unsafe {
        places(vector, base, indices, lanes, how).for_each(|(lane, address, bytes)| transfer(address, lane, bytes))
    };
}
