//! What the code of a warp leaves to Rust, one lane at a time.
//!
//! An address is the kernel's own. If it is wild, the signal leaves these frames as it would the kernel's.

use super::abi::members;
use super::team::Team;
use crate::codegen::vector::ir::{Int, evaluate, ones, signed};
use cranelift_codegen::ir::{AtomicRmwOp, Opcode};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// The most that a helper takes.
pub const ARGUMENTS: usize = 5;

/// One argument, or the result, for each lane.
#[repr(C, align(64))]
#[derive(Clone, Copy, Default)]
pub struct Row(pub [u64; 32]);

/// The C calling convention lets a helper ignore the arguments that it does not declare.
type Helper = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> u64;

/// Calls a helper with each lane's arguments from the team's rows, and leaves the results in the first row.
///
/// # Safety
/// The team is running, and the rows hold what the helper expects.
pub unsafe extern "C" fn each(team: *mut Team, lanes: u32, helper: Helper) {
    for lane in members(lanes) {
        // SAFETY: the caller's promise. The lane is noted in memory, since a fault reads it there.
        unsafe {
            (&raw mut (*team).lane).write_volatile(Some(lane as u32));
            let [a, b, c, d, e] = std::array::from_fn(|row| (*team).rows[row].0[lane]);
            (*team).rows[0].0[lane] = helper(a, b, c, d, e);
        }
    }
    // SAFETY: as above.
    unsafe { (*team).lane = None };
}

/// Of one byte or two.
pub unsafe extern "C" fn load(address: u64, bytes: u64) -> u64 {
    // SAFETY: see the module's comment.
    (0..bytes).map(|at| u64::from(unsafe { (address.wrapping_add(at) as *const u8).read_volatile() }) << (8 * at)).sum()
}

pub unsafe extern "C" fn store(address: u64, bytes: u64, value: u64) {
    // SAFETY: see the module's comment.
    (0..bytes)
        .for_each(|at| unsafe { (address.wrapping_add(at) as *mut u8).write_volatile((value >> (8 * at)) as u8) });
}

pub extern "C" fn fence() {
    std::sync::atomic::fence(SeqCst);
}

/// Ends the kernel unless a word there is aligned and not null.
unsafe fn require_word(address: u64, bits: u64) {
    if address == 0 || !address.is_multiple_of(bits / 8) {
        let cause = format!("{} address {address:#x}", if address == 0 { "illegal" } else { "misaligned" });
        // SAFETY: compiled code is the caller, by way of helpers that hold nothing.
        unsafe { super::escape::fault(kernweld_device::FaultKind::IllegalAddress, cause) }
    }
}

pub unsafe extern "C" fn acquire(address: u64, bits: u64) -> u64 {
    // SAFETY: see the module's comment.
    unsafe {
        require_word(address, bits);
        match bits {
            32 => AtomicU32::from_ptr(address as _).load(SeqCst).into(),
            _ => AtomicU64::from_ptr(address as _).load(SeqCst),
        }
    }
}

/// Replaces a word of 32 or 64 bits, and returns what it held.
unsafe fn replace(address: u64, bits: u64, new: impl Fn(u64) -> u64) -> u64 {
    // SAFETY: see the module's comment.
    unsafe {
        require_word(address, bits);
        match bits {
            32 => AtomicU32::from_ptr(address as _).update(SeqCst, SeqCst, |old| new(old.into()) as u32).into(),
            _ => AtomicU64::from_ptr(address as _).update(SeqCst, SeqCst, new),
        }
    }
}

pub unsafe extern "C" fn compare_and_swap(address: u64, expected: u64, new: u64, bits: u64) -> u64 {
    // SAFETY: see the module's comment.
    unsafe { replace(address, bits, |old| if old == expected { new } else { old }) }
}

/// The helper for an atomic update. It takes an address, an operand and a width.
pub fn update(op: AtomicRmwOp) -> Option<unsafe extern "C" fn(u64, u64, u64) -> u64> {
    macro_rules! helper {
        ($op:expr) => {{
            unsafe extern "C" fn apply(address: u64, value: u64, bits: u64) -> u64 {
                // SAFETY: see the module's comment.
                unsafe { replace(address, bits, |old| $op.map_or(value, |op| evaluate(op, bits as u32, old, value))) }
            }
            Some(apply)
        }};
    }
    match op {
        AtomicRmwOp::Add => helper!(Some(Int::Add)),
        AtomicRmwOp::And => helper!(Some(Int::And)),
        AtomicRmwOp::Or => helper!(Some(Int::Or)),
        AtomicRmwOp::Xor => helper!(Some(Int::Xor)),
        AtomicRmwOp::Umin => helper!(Some(Int::UMin)),
        AtomicRmwOp::Umax => helper!(Some(Int::UMax)),
        AtomicRmwOp::Smin => helper!(Some(Int::SMin)),
        AtomicRmwOp::Smax => helper!(Some(Int::SMax)),
        AtomicRmwOp::Xchg => helper!(None),
        _ => None,
    }
}

/// In global memory, subnormals count as zero.
pub unsafe extern "C" fn add_f32(address: u64, value: u64, flushes: u64) -> u64 {
    let flushed = |x: f32| if flushes != 0 && x.is_subnormal() { 0f32.copysign(x) } else { x };
    let add = |old: u64| match flushed(flushed(f32::from_bits(old as u32)) + flushed(f32::from_bits(value as u32))) {
        sum if sum.is_nan() => 0x7fff_ffff,
        sum => sum.to_bits().into(),
    };
    // SAFETY: see the module's comment.
    unsafe { replace(address, 32, add) }
}

pub unsafe extern "C" fn add_f64(address: u64, value: u64) -> u64 {
    // SAFETY: see the module's comment.
    unsafe { replace(address, 64, |old| (f64::from_bits(old) + f64::from_bits(value)).to_bits()) }
}

/// The helper for an instruction that vectors lack. It takes two operands and the result's width.
pub fn rare(opcode: Opcode) -> Option<extern "C" fn(u64, u64, u32) -> u64> {
    macro_rules! helper {
        (|$a:pat_param, $b:pat_param, $bits:pat_param| $result:expr) => {{
            extern "C" fn apply($a: u64, $b: u64, $bits: u32) -> u64 {
                $result
            }
            Some(apply)
        }};
    }
    match opcode {
        Opcode::Udiv => helper!(|a, b, bits| evaluate(Int::UDiv, bits, a, b)),
        Opcode::Sdiv => helper!(|a, b, bits| evaluate(Int::SDiv, bits, a, b)),
        Opcode::Urem => helper!(|a, b, bits| evaluate(Int::URem, bits, a, b)),
        Opcode::Srem => helper!(|a, b, bits| evaluate(Int::SRem, bits, a, b)),
        Opcode::Umulhi => helper!(|a, b, bits| ((u128::from(a) * u128::from(b)) >> bits) as u64),
        Opcode::Smulhi => {
            helper!(
                |a, b, bits| ((i128::from(signed(a, bits)) * i128::from(signed(b, bits))) >> bits) as u64 & ones(bits)
            )
        }
        Opcode::Popcnt => helper!(|a, _, _| a.count_ones().into()),
        Opcode::Bitrev => helper!(|a, _, bits| a.reverse_bits() >> (64 - bits)),
        // Vectors convert all but 64 bits to an `f32`.
        Opcode::FcvtFromSint => helper!(|a, _, _| (a as i64 as f32).to_bits().into()),
        Opcode::FcvtFromUint => helper!(|a, _, _| (a as f32).to_bits().into()),
        _ => None,
    }
}
