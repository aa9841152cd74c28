//! Shuffles, votes and the other things that a warp's lanes do together.

use super::abi::{Collective, Lanes, Request, Stop, members};

/// Sets of lanes.
#[derive(Clone, Copy, Default)]
pub struct Warp {
    pub live: u32,
    /// In the block's next round, or in the one that is being settled.
    pub running: u32,
    pub at_collective: u32,
    /// At a barrier, while the rest of the warp is not.
    pub at_barrier: u32,
}

/// Splits some lanes by what they ask for. A warp that has not diverged takes one pass.
pub fn first_group(among: u32, lanes: &Lanes) -> Option<(Request, u32)> {
    let request = lanes.get(among.trailing_zeros() as usize)?.request;
    let mut alike = 0;
    for lane in lanes.iter().rev() {
        alike = alike << 1 | u32::from(lane.request == request);
    }
    Some((request, alike & among))
}

impl Warp {
    /// Performs the collectives whose lanes have all come, and lets those lanes run. While some lane `spins`, none is
    /// held back for being ahead, since it may be the one that is waited for.
    pub fn collect(&mut self, lanes: &mut Lanes, spins: bool, met: &mut impl FnMut(u32, bool)) {
        let (before, mut unseen) = (self.at_collective, self.at_collective);
        let mut earliest: Option<(Request, u32)> = None;
        while let Some((request, group)) = first_group(unseen, lanes) {
            unseen &= !group;
            if request.stop == Stop::Collective {
                self.offer(request, group, lanes, met);
            } else if spins {
                self.perform(request.collective, group, lanes);
            } else if earliest.is_none_or(|(other, _)| request.key < other.key) {
                earliest = Some((request, group));
            }
        }
        // Lanes that are behind go first, so that a warp reconverges as it would on a GPU.
        if let Some((request, group)) = earliest.filter(|_| self.at_collective == before) {
            self.perform(request.collective, group, lanes);
        }
    }

    /// Performs a collective if `group` holds every live lane of its mask. `met` hears the group, and whether
    /// it is the whole warp.
    pub fn offer(&mut self, request: Request, group: u32, lanes: &mut Lanes, met: &mut impl FnMut(u32, bool)) {
        if request.key & self.live & !group == 0 {
            met(group, group == self.live);
            self.perform(request.collective, group, lanes);
        }
    }

    fn perform(&mut self, collective: Collective, group: u32, lanes: &mut Lanes) {
        self.at_collective &= !group;
        self.running |= group;
        let values = members(group).map(|lane| lanes[lane].value as u32);
        let common = match collective {
            Collective::Shuffle => return shuffle(group, lanes),
            // SAFETY: compiled code asks for a product with that address, of its own frame.
            Collective::Product => return unsafe { super::product::multiply(group, lanes) },
            Collective::Match => None,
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
            let alike = |other: usize| u32::from(lanes[other].value == lanes[lane].value) << other;
            lanes[lane].result = common.unwrap_or_else(|| members(group).map(alike).sum());
            lanes[lane].group = group;
        }
    }
}

fn shuffle(group: u32, lanes: &mut Lanes) {
    for lane in members(group) {
        let source = lanes[lane].detail as usize % lanes.len();
        // PTX leaves the value of a lane that takes no part undefined.
        lanes[lane].result = lanes[source].value as u32 * (group >> source & 1);
    }
}
