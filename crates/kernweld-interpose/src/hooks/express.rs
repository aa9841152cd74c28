//! Entry points for `cuLaunchKernel` alone. Most calls are of it, and these spare them the trampoline's saving of registers.

use super::effect::{Effect, Job, On};
use super::{Hook, serve};
use std::ffi::c_void;
use std::sync::OnceLock;

/// No other function has it.
const EFFECT: Effect = Effect::Submits(On::Stream(8), Job::Launch(0));

/// The driver has one function for each meaning of the default stream, both by its symbol and by `cuGetProcAddress`.
static HOOKS: [OnceLock<&Hook>; 4] = [const { OnceLock::new() }; _];

/// `None` for a hook of another function, and once all are taken.
pub fn entry_for(hook: &'static Hook) -> Option<*mut c_void> {
    (hook.row.effect == EFFECT).then_some(())?;
    let entries = [launch::<0>, launch::<1>, launch::<2>, launch::<3>];
    HOOKS.iter().position(|place| place.set(hook).is_ok()).map(|index| entries[index] as *mut c_void)
}

type Word = usize;

/// # Safety
/// The arguments are those of `cuLaunchKernel`.
unsafe extern "C" fn launch<const INDEX: usize>(
    function: Word,
    x: Word,
    y: Word,
    z: Word,
    width: Word,
    height: Word,
    depth: Word,
    shared: Word,
    stream: Word,
    each: Word,
    extra: Word,
) -> u32 {
    let hook = *HOOKS[INDEX].get().expect("it is set before its entry is given out");
    let arguments = [function, x, y, z, width, height, depth, shared, stream, each, extra, 0, 0, 0];
    // SAFETY: the caller's promise.
    unsafe { serve(None, hook, EFFECT, &arguments).unwrap_or_else(|| hook.call(&arguments)) }
}
