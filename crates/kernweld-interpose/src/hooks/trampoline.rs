//! The machine code that every call passes through. It keeps all the registers that can hold an argument, and the stack,
//! so it can pass on a function of any signature.
//!
//! Each entry point is a stub that puts the address of its [`Slot`] in a scratch register and jumps to [`enter`]. The
//! stand-in has one for each exported symbol, and `cuGetProcAddress` hands out those of a pool.

use super::{ARGUMENTS, Arguments, Hook};
use std::arch::naked_asm;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;

const POOL_SIZE: usize = 4096;
const STUB_BYTES: usize = 16;

/// In the stand-in, the symbol's name follows it.
#[repr(C)]
pub struct Slot {
    /// Once it is set, calls jump there at once: to the driver, or to an `express` entry.
    pub straight: AtomicPtr<c_void>,
    pub hook: AtomicPtr<Hook>,
}

static SLOTS: [Slot; POOL_SIZE] =
    [const { Slot { straight: AtomicPtr::new(null_mut()), hook: AtomicPtr::new(null_mut()) } }; POOL_SIZE];

/// What becomes of a call. It is returned in two registers.
#[repr(C)]
pub struct Route {
    /// Where the call goes on to, as it came. Null if it has been made.
    pub onward: *mut c_void,
    pub status: usize,
}

/// A slot of the pool, and the stub that leads to it.
pub fn pooled(index: usize) -> Option<(&'static Slot, *mut c_void)> {
    Some((SLOTS.get(index)?, (stubs as *mut c_void).wrapping_byte_add(index * STUB_BYTES)))
}

/// # Safety
/// `enter` calls it, with the saved registers and the caller's stack.
unsafe extern "C" fn dispatch(slot: *const Slot, registers: *const usize, stack: *const usize) -> Route {
    // SAFETY: the caller's promise. Words past the function's own arguments belong to its caller's frame, and go unused.
    unsafe {
        let word = |index: usize| index.checked_sub(REGISTERS).map_or(registers.add(index), |rest| stack.add(rest));
        let arguments: Arguments = std::array::from_fn::<_, ARGUMENTS, _>(|index| word(index).read_volatile());
        super::route(slot, &arguments)
    }
}

#[cfg(target_arch = "x86_64")]
const REGISTERS: usize = 6;

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn stubs() {
    naked_asm!(
        ".set .Lkernweld_slot, 0",
        ".rept {count}",
        "lea r11, [rip + {slots} + .Lkernweld_slot]",
        "jmp qword ptr [rip + {enter}@GOTPCREL]",
        ".fill 3, 1, 0xcc",
        ".set .Lkernweld_slot, .Lkernweld_slot + {slot_bytes}",
        ".endr",
        count = const POOL_SIZE,
        slot_bytes = const size_of::<Slot>(),
        slots = sym SLOTS,
        enter = sym enter,
    )
}

/// The slot is in `r11`. A backtrace can pass through it, which is how a library's own calls are known.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "mov r10, [r11]; test r10, r10; jnz 2f",
        "sub rsp, 184",
        ".cfi_adjust_cfa_offset 184",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx; mov [rsp + 24], rcx",
        "mov [rsp + 32], r8; mov [rsp + 40], r9; mov [rsp + 176], rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movups [rsp + 48 + 16 * \\n], xmm\\n; .endr",
        "mov rdi, r11; mov rsi, rsp; lea rdx, [rsp + 192]",
        "call {dispatch}",
        "mov r10, rax; mov eax, edx; test r10, r10; jz 3f",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movups xmm\\n, [rsp + 48 + 16 * \\n]; .endr",
        "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]; mov rcx, [rsp + 24]",
        "mov r8, [rsp + 32]; mov r9, [rsp + 40]; mov rax, [rsp + 176]",
        "3: add rsp, 184",
        ".cfi_adjust_cfa_offset -184",
        "test r10, r10; jnz 2f",
        "ret",
        "2: jmp r10",
        ".cfi_endproc",
        dispatch = sym dispatch,
    )
}

#[cfg(target_arch = "aarch64")]
const REGISTERS: usize = 8;

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn stubs() {
    naked_asm!(
        ".set .Lkernweld_slot, 0",
        ".rept {count}",
        "adrp x17, {slots} + .Lkernweld_slot",
        "add x17, x17, :lo12:{slots} + .Lkernweld_slot",
        "b {enter}",
        "nop",
        ".set .Lkernweld_slot, .Lkernweld_slot + {slot_bytes}",
        ".endr",
        count = const POOL_SIZE,
        slot_bytes = const size_of::<Slot>(),
        slots = sym SLOTS,
        enter = sym enter,
    )
}

/// The slot is in `x17`.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "ldr x16, [x17]; cbnz x16, 2f",
        "stp x29, x30, [sp, -224]!",
        ".cfi_adjust_cfa_offset 224; .cfi_rel_offset x29, 0; .cfi_rel_offset x30, 8",
        "mov x29, sp",
        "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]; str x8, [sp, 80]",
        "stp q0, q1, [sp, 96]; stp q2, q3, [sp, 128]; stp q4, q5, [sp, 160]; stp q6, q7, [sp, 192]",
        "mov x0, x17; add x1, sp, 16; add x2, sp, 224",
        "bl {dispatch}",
        "mov x16, x0; mov x0, x1; cbz x16, 3f",
        "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]; ldr x8, [sp, 80]",
        "ldp q0, q1, [sp, 96]; ldp q2, q3, [sp, 128]; ldp q4, q5, [sp, 160]; ldp q6, q7, [sp, 192]",
        "3: ldp x29, x30, [sp], 224",
        ".cfi_adjust_cfa_offset -224; .cfi_restore x29; .cfi_restore x30",
        "cbnz x16, 2f",
        "ret",
        "2: br x16",
        ".cfi_endproc",
        dispatch = sym dispatch,
    )
}
