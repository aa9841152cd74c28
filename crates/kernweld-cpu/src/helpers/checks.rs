//! What checked code calls before each access and barrier. An access is made at the address that comes back.
//!
//! These are sound only when checked code calls them, with its own context and thread.

use crate::run::abi::{Context, SHARED_WINDOW, Thread};
use crate::run::escape::fault;
use kernweld_check::{Access, Ruined, Watch};
use kernweld_device::FaultKind;

/// Room after what a kernel allocates, so that an overrun lands in nothing else.
const RED_ZONE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Global,
    Shared,
    Generic,
}

/// One word for what is constant about an access. With `has_value`, the helper is also given the bits being stored.
pub fn describe(site: u32, access: Access, reach: Reach, bytes: u32, has_value: bool) -> u64 {
    u64::from(site) << 32 | (reach as u64) << 24 | (access as u64) << 16 | u64::from(has_value) << 8 | u64::from(bytes)
}

/// The arguments of [`describe`].
#[inline(always)]
pub fn described(word: u64) -> (u32, Access, Reach, u32, bool) {
    let [bytes, has_value, access, reach] = (word as u32).to_le_bytes();
    let reach = [Reach::Global, Reach::Shared, Reach::Generic][usize::from(reach)];
    ((word >> 32) as u32, Access::ALL[usize::from(access)], reach, bytes.into(), has_value == 1)
}

/// Each kind of access has helpers of its own, in which the tests of its kind are gone.
pub fn helper(access: Access, reach: Reach, bytes: u32) -> *const () {
    fn of_kind<const ACCESS: usize>(reach: Reach, bytes: u32) -> *const () {
        match (reach, bytes) {
            (Reach::Global, 4) => global::<ACCESS, true> as _,
            (Reach::Global, _) => global::<ACCESS, false> as _,
            (Reach::Shared, 4) => shared_word::<ACCESS> as _,
            (Reach::Shared, _) => check::<ACCESS, true, false> as _,
            (Reach::Generic, _) => check::<ACCESS, true, true> as _,
        }
    }
    [of_kind::<0>, of_kind::<1>, of_kind::<2>, of_kind::<3>, of_kind::<4>][access as usize](reach, bytes)
}

/// # Safety
/// See the module's comment. Nothing else uses the block's watch while its code runs.
#[inline(always)]
unsafe fn watch<'a>(context: &Context) -> &'a mut Watch {
    // SAFETY: a block that runs checked code has a watch.
    unsafe { &mut *context.watch }
}

unsafe extern "C" fn global<const ACCESS: usize, const IS_WORD: bool>(
    context: &Context,
    thread: &Thread,
    address: u64,
    description: u64,
    value: u64,
) -> u64 {
    let (site, bytes) = ((description >> 32) as u32, if IS_WORD { 4 } else { description as u32 & 0xff });
    // SAFETY: see the module's comment.
    unsafe {
        match watch(context).try_global(Access::ALL[ACCESS], address, bytes, site, thread.index) {
            true => address,
            false => check::<ACCESS, false, true>(context, thread, address, description, value),
        }
    }
}

unsafe extern "C" fn shared_word<const ACCESS: usize>(
    context: &Context,
    thread: &Thread,
    offset: u64,
    description: u64,
    value: u64,
) -> u64 {
    // SAFETY: see the module's comment.
    unsafe {
        match watch(context).try_shared_word(
            Access::ALL[ACCESS],
            offset as u32,
            (description >> 32) as u32,
            thread.index,
        ) {
            true => context.shared.wrapping_add(offset),
            false => check::<ACCESS, true, false>(context, thread, offset, description, value),
        }
    }
}

/// Handles any access. The two above only save time.
#[inline(never)]
unsafe extern "C" fn check<const ACCESS: usize, const SHARED: bool, const GLOBAL: bool>(
    context: &Context,
    thread: &Thread,
    address: u64,
    description: u64,
    value: u64,
) -> u64 {
    let (access, site, bytes) = (Access::ALL[ACCESS], (description >> 32) as u32, description as u32 & 0xff);
    // SAFETY: see the module's comment.
    let watch = unsafe { watch(context) };
    let offset = if GLOBAL { address.wrapping_sub(context.shared) } else { address };
    let checked = if SHARED && (!GLOBAL || offset < SHARED_WINDOW.into()) {
        let is_repeat = move || {
            // SAFETY: the watch only asks about an access that lies in the block's shared memory.
            let held = unsafe { std::slice::from_raw_parts((context.shared + offset) as *const u8, bytes as usize) };
            description >> 8 & 1 == 1 && value.to_le_bytes().starts_with(held)
        };
        watch.shared(access, (context.shared, offset as u32), bytes, site, thread.index, is_repeat)
    } else if SHARED
        && (context.stacks.contains(address)
            || context.args.contains(address)
            || watch.try_global(access, address, bytes, site, thread.index))
    {
        Ok(address)
    } else {
        watch.global(access, address, bytes, site, thread.index)
    };
    checked.unwrap_or_else(|Ruined| {
        // SAFETY: see the module's comment.
        unsafe {
            fault(FaultKind::IllegalAddress, "stopped after a million accesses to memory that is not its own".into())
        }
    })
}

pub unsafe extern "C" fn barrier(context: &Context, thread: &Thread, site: u64) {
    // SAFETY: see the module's comment.
    unsafe { watch(context) }.barrier(site as u32, thread.index);
}

/// The checked form of one of the driver's functions. It takes the context first.
pub fn external(name: &str) -> Option<*const ()> {
    match name {
        "malloc" => Some(malloc as _),
        "free" => Some(free as _),
        _ => None,
    }
}

unsafe extern "C" fn malloc(context: &Context, bytes: usize) -> u64 {
    // SAFETY: see the module's comment.
    let (address, watch) = unsafe { (libc::malloc(bytes.saturating_add(RED_ZONE)) as u64, watch(context)) };
    if address != 0 {
        watch.checker().memory.add(address..address + bytes as u64, false);
    }
    address
}

/// The memory is never given back, so that each later use of it is recognised.
unsafe extern "C" fn free(context: &Context, address: u64) {
    // SAFETY: see the module's comment.
    unsafe { watch(context) }.freed(address);
}
