//! Leaving compiled code from any depth, for a trap or from a signal handler.
//!
//! `enter` saves the registers that a callee must keep, and `leave` returns from it a second way. The frames in between
//! are compiled code and helpers that hold no lock, so abandoning them loses nothing but a helper's scratch memory.

use super::abi::{Context, Entry};
use kernweld_device::FaultKind;
use std::arch::naked_asm;
use std::cell::Cell;

pub struct Escaped {
    pub kind: FaultKind,
    pub cause: String,
}

thread_local! {
    /// The stack pointer that `enter` saved, or 0 outside compiled code.
    static LANDING: Cell<usize> = const { Cell::new(0) };
    /// Apart from `REASON`, because a signal handler may not allocate.
    static BAD_ADDRESS: Cell<usize> = const { Cell::new(0) };
    static REASON: Cell<Option<Escaped>> = const { Cell::new(None) };
}

/// # Safety
/// `context` is what `entry` expects.
pub unsafe fn run(entry: Entry, context: *mut Context) -> Result<(), Escaped> {
    // SAFETY: the caller's promise; the landing is this thread's own.
    let escaped = unsafe { enter(context, entry, LANDING.with(Cell::as_ptr)) };
    LANDING.set(0);
    if !escaped {
        return Ok(());
    }
    Err(REASON.take().unwrap_or_else(|| {
        // The handler never returned, so the signal may still be blocked.
        super::signals::unblock();
        Escaped { kind: FaultKind::IllegalAddress, cause: format!("illegal address {:#x}", BAD_ADDRESS.get()) }
    }))
}

/// Ends the running kernel with a fault.
///
/// # Safety
/// Only for helpers, called by compiled code and holding nothing that needs dropping.
pub unsafe fn fault(kind: FaultKind, cause: String) -> ! {
    REASON.set(Some(Escaped { kind, cause }));
    // SAFETY: compiled code only runs below `enter`.
    unsafe { leave(LANDING.get()) }
}

/// Ends the running kernel for a bad access. Returns if this thread is not running one.
pub(super) fn on_signal(address: usize) {
    let landing = LANDING.replace(0);
    if landing != 0 {
        BAD_ADDRESS.set(address);
        // SAFETY: the landing is set only while `enter`'s frame is live.
        unsafe { leave(landing) }
    }
}

// Compiled code runs in the default floating-point mode, and then the thread has its own again: programs built with
// fast-math flush subnormals, and a worker inherits the mode of whichever thread started it.

#[cfg(target_arch = "x86_64")]
macro_rules! restore {
    () => {
        "ldmxcsr [rsp + 4]; pop rcx; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp; ret"
    };
}

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn enter(context: *mut Context, entry: Entry, landing: *mut usize) -> bool {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "push 0x1f80; stmxcsr [rsp + 4]; ldmxcsr [rsp]",
        "mov [rdx], rsp",
        "call rsi",
        "xor eax, eax",
        restore!(),
    )
}

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn leave(landing: usize) -> ! {
    naked_asm!("mov rsp, rdi", "mov eax, 1", restore!())
}

#[cfg(target_arch = "aarch64")]
macro_rules! each_saved_pair {
    ($op:literal) => {
        concat!(
            concat!($op, " x29, x30, [sp]\n", $op, " x19, x20, [sp, 16]\n", $op, " x21, x22, [sp, 32]\n"),
            concat!($op, " x23, x24, [sp, 48]\n", $op, " x25, x26, [sp, 64]\n", $op, " x27, x28, [sp, 80]\n"),
            concat!($op, " d8, d9, [sp, 96]\n", $op, " d10, d11, [sp, 112]\n"),
            concat!($op, " d12, d13, [sp, 128]\n", $op, " d14, d15, [sp, 144]"),
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! restore {
    () => {
        concat!(each_saved_pair!("ldp"), "\nldr x3, [sp, 160]\nmsr fpcr, x3\nadd sp, sp, 176\nret")
    };
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn enter(context: *mut Context, entry: Entry, landing: *mut usize) -> bool {
    naked_asm!(
        "sub sp, sp, 176",
        each_saved_pair!("stp"),
        "mrs x3, fpcr",
        "str x3, [sp, 160]",
        "msr fpcr, xzr",
        "mov x3, sp",
        "str x3, [x2]",
        "blr x1",
        "mov w0, 0",
        restore!(),
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn leave(landing: usize) -> ! {
    naked_asm!("mov sp, x0", "mov w0, 1", restore!())
}
