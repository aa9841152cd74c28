//! Shuffles, votes and the other things that a warp's lanes do together.

use super::abi::{Collective, Stop, Thread, members};

/// Sets of lanes.
#[derive(Clone, Copy, Default)]
pub struct Warp {
    pub live: u32,
    pub at_collective: u32,
    /// At a barrier, while the rest of the warp is not.
    pub at_barrier: u32,
}

impl Warp {
    /// Performs the collectives whose lanes have all come, and returns those lanes.
    pub fn collect(&mut self, lanes: &mut [Thread]) -> u32 {
        let mut done = 0;
        let mut unseen = self.at_collective;
        let mut earliest: Option<(u32, u32)> = None;
        while unseen != 0 {
            let first = &lanes[unseen.trailing_zeros() as usize];
            let (stop, collective, key) = (first.stop, first.collective, first.key);
            let mut group = 0;
            for lane in members(unseen) {
                let other = &lanes[lane];
                group |= u32::from(other.stop == stop && other.collective == collective && other.key == key) << lane;
            }
            unseen &= !group;
            if stop == Stop::Converge {
                earliest = earliest.into_iter().chain([(key, group)]).min();
            } else if key & self.live & !group == 0 {
                perform(collective, group, lanes);
                done |= group;
            }
        }
        // Lanes that are behind go first, so that a warp reconverges as it would on a GPU.
        if let (0, Some((_, group))) = (done, earliest) {
            perform(lanes[group.trailing_zeros() as usize].collective, group, lanes);
            done = group;
        }
        self.at_collective &= !done;
        done
    }
}

fn perform(collective: Collective, group: u32, lanes: &mut [Thread]) {
    let values = members(group).map(|lane| lanes[lane].value as u32);
    let common = match collective {
        Collective::Shuffle | Collective::Match => None,
        Collective::Ballot => Some(members(group).zip(values).map(|(lane, vote)| vote << lane).sum()),
        Collective::Add => values.reduce(u32::wrapping_add),
        Collective::And => values.reduce(|a, b| a & b),
        Collective::Or => values.reduce(|a, b| a | b),
        Collective::Xor => values.reduce(|a, b| a ^ b),
        Collective::MinSigned => values.min_by_key(|&value| value as i32),
        Collective::MaxSigned => values.max_by_key(|&value| value as i32),
        Collective::MinUnsigned => values.min(),
        Collective::MaxUnsigned => values.max(),
    };
    for lane in members(group) {
        let Thread { detail: source, value, .. } = lanes[lane];
        lanes[lane].group = group;
        lanes[lane].result = match common {
            Some(result) => result,
            None if collective == Collective::Match => {
                members(group).map(|other| u32::from(lanes[other].value == value) << other).sum()
            }
            // PTX leaves the value of a lane that takes no part undefined.
            None if group >> source & 1 == 0 => 0,
            None => lanes[source as usize].value as u32,
        };
    }
}
