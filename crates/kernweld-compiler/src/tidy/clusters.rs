//! Groups a chain's accesses by overlap, so that a group can be moved out of global memory as a whole.

use crate::footprint::{Access, coalesce};
use crate::kernel::summary::{AccessKind, Site};
use crate::program::Draft;
use std::ops::Range;

/// No access of the chain outside the cluster touches its hull.
pub struct Cluster<'a> {
    pub hull: Range<u64>,
    /// In the order in which they run.
    pub members: Vec<Member<'a>>,
}

pub struct Member<'a> {
    pub step: usize,
    pub access: &'a Access,
    pub site: &'a Site,
}

impl Cluster<'_> {
    pub fn is_written(&self) -> bool {
        self.members.iter().any(|member| member.site.kind != AccessKind::Read)
    }
}

/// The clusters of plain loads and stores that all lie in one allocation. The most used come first,
/// and the order does not depend on addresses.
pub fn find<'a>(drafts: &[Draft<'a>]) -> Vec<Cluster<'a>> {
    let members_of = |(step, draft): (usize, &Draft<'a>)| {
        let sites = &draft.step.body.analysis.summary.sites;
        draft.accesses.iter().map(move |access| Member { step, access, site: &sites[access.site as usize] })
    };
    let mut members: Vec<_> = drafts.iter().enumerate().flat_map(members_of).collect();
    members.sort_by_key(|member| member.access.shape.hull.start);
    let mut clusters: Vec<Cluster> = Vec::new();
    for member in members {
        let hull = member.access.shape.hull.clone();
        match clusters.last_mut().filter(|last| hull.start < last.hull.end) {
            Some(last) => {
                last.hull.end = last.hull.end.max(hull.end);
                last.members.push(member);
            }
            None => clusters.push(Cluster { hull, members: vec![member] }),
        }
    }
    // A condition is read from global memory.
    let words = coalesce(drafts.iter().flat_map(|draft| draft.conditions).map(|it| it.bytes()).collect());
    clusters.retain(|Cluster { hull, .. }| words.iter().all(|word| word.end <= hull.start || hull.end <= word.start));
    clusters.retain(|it| it.members.iter().all(|member| member.site.is_plain && member.access.is_contained));
    let order = |member: &Member| (member.step, member.access.site);
    clusters.iter_mut().for_each(|cluster| cluster.members.sort_by_key(order));
    clusters.sort_by_key(|cluster| (std::cmp::Reverse(cluster.members.len()), order(&cluster.members[0])));
    clusters
}
