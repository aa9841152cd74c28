//! What a kernel asks of the world outside: output, memory, time, and an end to its launch.
//!
//! These are sound only when compiled code calls them: a pointer that they follow is then the kernel's responsibility,
//! and a fault can escape.

use crate::run::abi::{Audit, Context, SHARED_WINDOW, Span};
use crate::run::escape::fault;
use kernweld_check::Access;
use kernweld_device::FaultKind;
use std::ffi::{CStr, c_char};
use std::io::Write;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Instant;

/// The functions that a module may declare and leave to the driver, with how many arguments each takes.
pub fn external(name: &str) -> Option<(*const (), usize)> {
    Some(match name {
        "vprintf" => (vprintf as _, 2),
        "__assertfail" => (assert_failed as _, 5),
        "malloc" => (libc::malloc as _, 1),
        "free" => (libc::free as _, 1),
        _ => return None,
    })
}

unsafe extern "C" {
    #[cfg_attr(target_vendor = "apple", link_name = "__stdoutp")]
    static stdout: *mut libc::FILE;
}

unsafe extern "C" fn vprintf(format: *const c_char, arguments: u64) -> u64 {
    if format.is_null() {
        return u64::MAX;
    }
    // SAFETY: see the module's comment. Writing through the C stream keeps the order with the program's own `printf`.
    unsafe {
        let (text, taken) = super::printf::format(CStr::from_ptr(format), arguments);
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
        libc::fflush(stdout);
        taken
    }
}

unsafe extern "C" fn assert_failed(condition: *const c_char, file: *const c_char, line: u64, function: *const c_char) {
    // SAFETY: see the module's comment.
    unsafe {
        let text =
            |text: *const c_char| if text.is_null() { "?".into() } else { CStr::from_ptr(text).to_string_lossy() };
        let cause = format!("assertion `{}` failed at {}:{line} in {}", text(condition), text(file), text(function));
        // Most programs only look at the error's code, and a GPU prints this too.
        let _ = writeln!(std::io::stderr(), "{cause}");
        fault(FaultKind::Assert, cause)
    }
}

#[repr(u64)]
#[derive(Clone, Copy)]
pub enum Mishap {
    Trap,
    StackOverflow,
    WildCall,
    WildBranch,
    DamagedStack,
}

pub unsafe extern "C" fn stop(mishap: Mishap, line: u64) {
    let (kind, what) = match mishap {
        Mishap::Trap => (FaultKind::Trap, "trap"),
        Mishap::StackOverflow => (FaultKind::IllegalAddress, "stack overflow"),
        Mishap::WildCall => (FaultKind::IllegalAddress, "call through a pointer that is no function of that type"),
        Mishap::WildBranch => (FaultKind::IllegalAddress, "branch index past the end of its table"),
        Mishap::DamagedStack => (FaultKind::IllegalAddress, "stack overwritten"),
    };
    // SAFETY: see the module's comment.
    unsafe { fault(kind, format!("{what}{}", at_line(line))) }
}

/// Generated code has no lines.
pub fn at_line(line: u64) -> String {
    if line == 0 { String::new() } else { format!(" at line {line} of the PTX") }
}

pub extern "C" fn nanoseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// Runs before each global or generic access of audited code. `access` is an index into [`Access::ALL`].
pub unsafe extern "C" fn audit_access(context: &Context, address: u64, bytes: u64, access: usize, line: u64) {
    // SAFETY: audited code only runs with an audit, which outlives the launch.
    let (Audit { prediction, variables }, access) = (unsafe { &*context.audit }, Access::ALL[access]);
    let shared = Span { start: context.shared, bytes: SHARED_WINDOW.into() };
    if [shared, context.stacks, context.args].iter().any(|span| span.contains(address)) || variables.contains(&address)
    {
        return;
    }
    for (verb, applies, ranges) in
        [("read", access.reads(), &prediction.reads), ("write", access.writes(), &prediction.writes)]
    {
        if applies && !covers(ranges, address..address.saturating_add(bytes)) {
            let cause = format!("a {verb} of {bytes} bytes at {address:#x} is outside the predicted footprint");
            // SAFETY: see the module's comment.
            unsafe { fault(FaultKind::Other, cause + &at_line(line)) }
        }
    }
}

fn covers(ranges: &[Range<u64>], mut bytes: Range<u64>) -> bool {
    for range in &ranges[ranges.partition_point(|range| range.end <= bytes.start)..] {
        if range.start > bytes.start || range.end >= bytes.end {
            return range.start <= bytes.start;
        }
        bytes.start = range.end;
    }
    false
}
