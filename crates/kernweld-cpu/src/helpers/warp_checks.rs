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

/// Each kind of access has a helper of its own, which returns the lanes that may make it.
pub fn helper(access: Access) -> *const () {
    fn of_kind<const ACCESS: usize>() -> *const () {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512dq") {
            return check_wide::<ACCESS> as _;
        }
        check::<ACCESS> as _
    }
    [of_kind::<0>, of_kind::<1>, of_kind::<2>, of_kind::<3>, of_kind::<4>][access as usize]()
}

unsafe extern "C" fn check<const ACCESS: usize>(team: *mut Team, lanes: u64, description: u64) -> u64 {
    // SAFETY: see the module's comment.
    let addresses = unsafe { &(*team).rows[ADDRESSES].0 };
    let step = addresses[1].wrapping_sub(addresses[0]);
    let expected = |lane: usize| addresses[lane & 16].wrapping_add(step.wrapping_mul(lane as u64 % 16));
    let uneven = (0..32).map(|lane| u32::from(addresses[lane] != expected(lane)) << lane).sum();
    // SAFETY: as above.
    unsafe { check_lanes::<ACCESS>(team, lanes, description, uneven) }
}

/// The same, with the addresses compared in vectors.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512dq,bmi1,bmi2,lzcnt")]
unsafe extern "C" fn check_wide<const ACCESS: usize>(team: *mut Team, lanes: u64, description: u64) -> u64 {
    use std::arch::x86_64::*;
    // SAFETY: see the module's comment. A row is four vectors long.
    unsafe {
        let addresses = &(*team).rows[ADDRESSES].0;
        let step = addresses[1].wrapping_sub(addresses[0]);
        let steps = _mm512_mullo_epi64(_mm512_set1_epi64(step as i64), _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7));
        let mut uneven = 0;
        for lane in [0, 8, 16, 24] {
            let first = addresses[lane & 16].wrapping_add(step.wrapping_mul(lane as u64 % 16));
            let expected = _mm512_add_epi64(_mm512_set1_epi64(first as i64), steps);
            let found = _mm512_loadu_si512(addresses[lane..].as_ptr().cast());
            uneven |= u32::from(_mm512_cmpneq_epi64_mask(found, expected)) << lane;
        }
        check_lanes::<ACCESS>(team, lanes, description, uneven)
    }
}

#[inline(always)]
unsafe fn check_lanes<const ACCESS: usize>(team: *mut Team, lanes: u64, description: u64, uneven: u32) -> u64 {
    let (site, _, reach, bytes, _) = checks::described(description);
    let (mut allowed, mut rest) = (lanes as u32, lanes as u32);
    // SAFETY: see the module's comment.
    unsafe {
        while rest != 0 {
            let ((watch, first_thread), addresses) = (watching(team), &(*team).rows[ADDRESSES].0);
            let warp = WarpAccess { access: Access::ALL[ACCESS], bytes, site, first_thread, addresses, uneven };
            rest = match reach {
                Reach::Shared => watch.try_shared_warp(&warp, rest),
                Reach::Global | Reach::Generic => watch.try_global_warp(&warp, rest),
            };
            if rest != 0 {
                let lane = rest.trailing_zeros();
                allowed ^= u32::from(!check_lane(team, allowed, lane, description)) << lane;
                rest &= rest - 1;
            }
        }
        if allowed != lanes as u32 {
            (*team).rows[DECOY] = Default::default();
        }
    }
    allowed.into()
}

/// Whether one lane may make its access.
#[inline(never)]
unsafe fn check_lane(team: *mut Team, allowed: u32, lane: u32, description: u64) -> bool {
    let (_, access, reach, bytes, has_value) = checks::described(description);
    // SAFETY: see the module's comment. An earlier lane that is still allowed has an address that exists.
    unsafe {
        let (context, [addresses, values]) = (&(*team).context, [ADDRESSES, VALUES].map(|row| &(*team).rows[row].0));
        let address = addresses[lane as usize];
        let target = if reach == Reach::Shared { context.shared.wrapping_add(address) } else { address };
        // Storing what is there already is no race, so what an earlier lane is about to store there has to be there.
        if has_value && target.wrapping_sub(context.shared) < SHARED_WINDOW.into() {
            let earlier = members(allowed & ((1 << lane) - 1)).filter(|&other| addresses[other] == address).last();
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
