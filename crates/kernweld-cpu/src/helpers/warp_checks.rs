//! What checked code calls once for a whole warp. What is unusual goes to the helpers of single threads.
//!
//! These are sound only when such code calls them, with its own team.

use super::checks::{self, Reach};
use crate::run::abi::{Context, SHARED_WINDOW, Thread, WARP, members};
use crate::run::team::{Geometry, Team};
use kernweld_check::{Access, Meeting, WarpAccess, Watch};

/// The rows that hold each lane's address, and what it stores.
pub const ADDRESSES: usize = 3;
pub const VALUES: usize = 4;
/// This row is all zeros after a lane has been refused, so that an access can go there instead.
pub const DECOY: usize = VALUES;

type Scalar = unsafe extern "C" fn(&Context, &Thread, u64, u64, u64) -> u64;

/// The block's watch, and the index of the running warp's first thread.
#[inline(always)]
unsafe fn watching<'a>(team: *mut Team) -> (&'a mut Watch, u32) {
    // SAFETY: see the module's comment. Nothing else uses the watch while the team runs.
    unsafe { (&mut *(*team).context.watch, (*(*team).warp).coordinates[Geometry::INDEX][0]) }
}

/// An access whose lanes lie at constant offsets from a base, which is the first word of the row of addresses.
pub struct Fixed {
    description: u64,
    offsets: [u64; 32],
    uneven: u32,
}

impl Fixed {
    pub fn new(description: u64, offsets: [u64; 32]) -> Fixed {
        Fixed { description, offsets, uneven: uneven(&offsets, u32::MAX) }
    }
}

/// See [`WarpAccess::uneven`].
#[inline(always)]
fn uneven(offsets: &[u64; 32], lanes: u32) -> u32 {
    let step = offsets[1].wrapping_sub(offsets[0]);
    let strays = |half: &[u64]| half.windows(2).fold(0, |all, pair| all | pair[1].wrapping_sub(pair[0]) ^ step);
    if lanes.count_ones() > 8 && strays(&offsets[..16]) | strays(&offsets[16..]) == 0 {
        return 0;
    }
    let expected = |lane: usize| offsets[lane & 16].wrapping_add(step.wrapping_mul(lane as u64 % 16));
    members(lanes).map(|lane| u32::from(offsets[lane] != expected(lane)) << lane).sum()
}

/// Each kind of access has helpers of its own. They take the team, the lanes, and a description or a [`Fixed`], and
/// leave the lanes that may make the access in the first row.
pub fn helper(access: Access, reach: Reach, is_fixed: bool) -> *const () {
    fn of_kind<const ACCESS: usize>(reach: Reach, is_fixed: bool) -> *const () {
        match (is_fixed, reach) {
            (false, _) => check_any::<ACCESS> as _,
            (true, Reach::Shared) => check_quickly::<ACCESS, true> as _,
            (true, _) => check_quickly::<ACCESS, false> as _,
        }
    }
    [of_kind::<0>, of_kind::<1>, of_kind::<2>, of_kind::<3>, of_kind::<4>][access as usize](reach, is_fixed)
}

unsafe extern "C" fn check_any<const ACCESS: usize>(team: *mut Team, lanes: u32, description: u64) {
    // SAFETY: see the module's comment.
    unsafe {
        let offsets = &(*team).rows[ADDRESSES].0;
        check_lanes::<ACCESS>(team, lanes, description, 0, offsets, uneven(offsets, lanes))
    }
}

/// Most accesses need only this, which is short enough to keep all in registers.
unsafe extern "C" fn check_quickly<const ACCESS: usize, const IS_SHARED: bool>(
    team: *mut Team,
    lanes: u32,
    fixed: &Fixed,
) {
    let (&Fixed { ref offsets, uneven, description }, access) = (fixed, Access::ALL[ACCESS]);
    let (site, _, _, bytes, _) = checks::described(description);
    // SAFETY: see the module's comment. A `Fixed` lives as long as its code.
    unsafe {
        let ((watch, first_thread), base) = (watching(team), (*team).rows[ADDRESSES].0[0]);
        let warp = WarpAccess { access, bytes, site, first_thread, base, offsets, uneven };
        let is_noted = match IS_SHARED {
            true => watch.try_quiet_read(&warp, lanes),
            false => lanes == u32::MAX && watch.try_whole_row(&warp),
        };
        if is_noted {
            (*team).rows[0].0[0] = lanes.into();
        } else {
            check_fixed::<ACCESS>(team, lanes, fixed);
        }
    }
}

#[inline(never)]
unsafe fn check_fixed<const ACCESS: usize>(team: *mut Team, lanes: u32, fixed: &Fixed) {
    // SAFETY: see the module's comment.
    unsafe {
        let base = (*team).rows[ADDRESSES].0[0];
        check_lanes::<ACCESS>(team, lanes, fixed.description, base, &fixed.offsets, fixed.uneven)
    }
}

#[inline(always)]
unsafe fn check_lanes<const ACCESS: usize>(
    team: *mut Team,
    lanes: u32,
    description: u64,
    base: u64,
    offsets: &[u64; 32],
    uneven: u32,
) {
    let (site, _, reach, bytes, _) = checks::described(description);
    let (mut allowed, mut rest) = (lanes, lanes);
    let access = Access::ALL[ACCESS];
    // SAFETY: see the module's comment.
    unsafe {
        while rest != 0 {
            let (watch, first_thread) = watching(team);
            let warp = WarpAccess { access, bytes, site, first_thread, base, offsets, uneven };
            rest = match reach {
                Reach::Shared => watch.try_shared_warp(&warp, rest),
                Reach::Global | Reach::Generic => watch.try_global_warp(&warp, rest),
            };
            if rest != 0 {
                let lane = rest.trailing_zeros();
                allowed ^= u32::from(!check_lane(team, allowed, lane, description, base, offsets)) << lane;
                rest &= rest - 1;
            }
        }
        if allowed != lanes {
            (*team).rows[DECOY] = Default::default();
        }
        (*team).rows[0].0[0] = allowed.into();
    }
}

/// Whether one lane may make its access.
#[inline(never)]
unsafe fn check_lane(
    team: *mut Team,
    allowed: u32,
    lane: u32,
    description: u64,
    base: u64,
    offsets: &[u64; 32],
) -> bool {
    let (_, access, reach, bytes, has_value) = checks::described(description);
    // SAFETY: see the module's comment. An earlier lane that is still allowed has an address that exists.
    unsafe {
        let (context, values) = (&(*team).context, &(*team).rows[VALUES].0);
        let address =
            base.wrapping_add(offsets[lane as usize]) & if reach == Reach::Shared { u32::MAX.into() } else { u64::MAX };
        let target = if reach == Reach::Shared { context.shared.wrapping_add(address) } else { address };
        // Storing what is there already is no race, so what an earlier lane is about to store there has to be there.
        if has_value && target.wrapping_sub(context.shared) < SHARED_WINDOW.into() {
            let earlier =
                members(allowed & ((1 << lane) - 1)).filter(|&other| offsets[other] == offsets[lane as usize]).last();
            if let Some(other) = earlier {
                std::ptr::copy_nonoverlapping(values[other].to_le_bytes().as_ptr(), target as _, bytes.min(8) as usize);
            }
        }
        let scalar = std::mem::transmute::<*const (), Scalar>(checks::helper(access, reach, bytes));
        let thread = Thread { index: watching(team).1 + lane, ..Thread::default() };
        scalar(context, &thread, address, description, values[lane as usize]) == target
    }
}

pub unsafe extern "C" fn barrier(team: *mut Team, lanes: u64, site: u64) -> u64 {
    // SAFETY: see the module's comment.
    let (watch, first_thread) = unsafe { watching(team) };
    watch.barrier(site as u32, first_thread + lanes.trailing_zeros());
    0
}

/// `live` are the lanes that have not exited.
pub unsafe extern "C" fn collective(team: *mut Team, lanes: u64, live: u64) -> u64 {
    // SAFETY: see the module's comment.
    let (watch, first_thread) = unsafe { watching(team) };
    watch.meet(Meeting::Lanes { warp: (first_thread / WARP) as usize, lanes: lanes as u32, all: lanes == live });
    watch.start_round();
    0
}
