//! Turning a kernel's bad access into a fault, beside whatever handlers the program has.
//!
//! Test frameworks install handlers all the time, so ours is put back in front before kernels run. A signal that is not
//! a kernel's is passed on by reinstating the handler that ours displaced, and letting the signal happen again. That
//! gives the handler its own flags and mask, and it cannot loop: if that handler defers to ours, ours reinstates the one
//! before it, and in the end the default.

use libc::{SIGBUS, SIGSEGV, c_int, c_void, sigaction, siginfo_t};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

const SIGNALS: [c_int; 2] = [SIGSEGV, SIGBUS];

/// The handlers that ours displaced, oldest first, for each signal. Whoever holds the lock makes no access that could
/// fault, so the handler may take it.
static DISPLACED: [Mutex<Vec<sigaction>>; 2] = [const { Mutex::new(Vec::new()) }; 2];

fn default_action() -> sigaction {
    // SAFETY: all zeros is `SIG_DFL` with no flags.
    unsafe { std::mem::zeroed() }
}

/// Makes sure that our handler is the first to hear of a bad access.
pub fn claim_signals() {
    let mut ours = default_action();
    ours.sa_sigaction = handle as *const () as usize;
    ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    for (signal, displaced) in SIGNALS.into_iter().zip(&DISPLACED) {
        let mut current = default_action();
        // SAFETY: this only reads the action.
        unsafe { sigaction(signal, null(), &mut current) };
        if current.sa_sigaction == ours.sa_sigaction && current.sa_flags & libc::SA_SIGINFO != 0 {
            continue;
        }
        let mut displaced = displaced.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: `handle` has the signature that `SA_SIGINFO` asks for.
        unsafe { sigaction(signal, &ours, &mut current) };
        if current.sa_sigaction != ours.sa_sigaction {
            displaced.retain(|older| older.sa_sigaction != current.sa_sigaction);
            displaced.push(current);
        }
    }
}

/// Lets this thread receive the signals. A blocked one would end the process.
pub fn unblock() {
    let mut set = default_action().sa_mask;
    // SAFETY: the set is ours, and only this thread's mask changes.
    unsafe {
        SIGNALS.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
    }
}

pub fn are_unblocked() -> bool {
    let mut set = default_action().sa_mask;
    // SAFETY: the set is ours, and this only reads the thread's mask.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut set);
        SIGNALS.into_iter().all(|signal| libc::sigismember(&set, signal) == 0)
    }
}

unsafe extern "C" fn handle(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the system passes a valid description, and these signals have an address.
    let (was_sent, address) = unsafe { ((*info).si_code <= 0, (*info).si_addr()) };
    if !was_sent {
        super::escape::on_signal(address as usize);
    }
    let displaced = DISPLACED[usize::from(signal == SIGBUS)].lock().unwrap_or_else(PoisonError::into_inner).pop();
    // SAFETY: the action is one that the program installed, or the default.
    unsafe {
        sigaction(signal, &displaced.unwrap_or_else(default_action), null_mut());
        if was_sent {
            libc::raise(signal);
        }
    }
}
