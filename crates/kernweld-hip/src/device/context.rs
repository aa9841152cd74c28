//! Contexts. As in HIP there is only the device's primary one, and a thread's stack of them changes nothing else.

use super::check_ordinal;
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, failure};
use crate::handle::{fresh, missing};
use std::cell::Cell;
use std::sync::LazyLock;

static PRIMARY: LazyLock<hipCtx_t> = LazyLock::new(fresh);

thread_local! {
    /// How many times the thread has pushed the context and not popped it.
    static DEPTH: Cell<u64> = const { Cell::new(0) };
}

fn check(context: hipCtx_t) -> Result {
    if context == *PRIMARY { Ok(()) } else { Err(missing(hipErrorInvalidContext, "a context", context)) }
}

/// For calls in which null means the current context.
pub(crate) fn check_optional_context(context: hipCtx_t) -> Result {
    if context == 0 { Ok(()) } else { check(context) }
}

fn push() {
    DEPTH.set(DEPTH.get() + 1);
}

fn pop() {
    DEPTH.set(DEPTH.get().saturating_sub(1));
}

fn primary(context: Out<hipCtx_t>, ordinal: i32) -> Result {
    context.give("context", || check_ordinal(ordinal).and(Ok(*PRIMARY)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipCtxCreate(context: Out<hipCtx_t>, _flags: u32, ordinal: i32) -> hipError_t {
    call(|_| primary(context, ordinal).map(|()| push()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipCtxDestroy(context: hipCtx_t) -> hipError_t {
    call(|_| check(context).map(|()| pop()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipCtxPushCurrent(context: hipCtx_t) -> hipError_t {
    call(|_| check(context).map(|()| push()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipCtxPopCurrent(context: Out<hipCtx_t>) -> hipError_t {
    call(|_| {
        if DEPTH.get() == 0 {
            return Err(failure!(hipErrorInvalidContext, "this thread has no context to pop"));
        }
        pop();
        context.offer(*PRIMARY);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipCtxSetCurrent(context: hipCtx_t) -> hipError_t {
    call(|_| {
        check_optional_context(context)?;
        pop();
        if context != 0 {
            push();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipCtxGetCurrent(context: Out<hipCtx_t>) -> hipError_t {
    call(|_| primary(context, 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipCtxGetDevice(ordinal: Out<i32>) -> hipError_t {
    call(|_| ordinal.set("device", 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipCtxSynchronize() -> hipError_t {
    call(|device| Ok(device.synchronize()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDevicePrimaryCtxRetain(context: Out<hipCtx_t>, ordinal: i32) -> hipError_t {
    call(|_| primary(context, ordinal))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDevicePrimaryCtxRelease(ordinal: i32) -> hipError_t {
    call(|_| check_ordinal(ordinal))
}
