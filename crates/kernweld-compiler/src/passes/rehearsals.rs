//! Bounds the indices for which no bounds on tables will do, by rehearsing their launches before the region runs.
//!
//! Each access with no bound is taken to stay in the allocation of its pointer. A launch's
//! [rehearsal](crate::kernel::rehearsal) shows that it does, and is right for as long as nothing writes its tables.

use crate::compilation::{Call, Node, Use, Written};
use crate::cost::Cost;
use crate::footprint::Footprint;
use crate::kernel::rehearsal::{self, Argument, Part};
use crate::kernel::summary::AccessKind;
use crate::kernel::{Analysis, Piece, Variables};
use indexmap::IndexMap;
use kernweld_graph::Launch;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::sync::Arc;

/// They share one launch.
const MAX_KERNELS: usize = 32;

/// A node that has been given a footprint with no doubts, and the one that it had.
pub type Trusted<'a> = (&'a Node<'a>, &'a Footprint);

type Prepared = (Arc<Analysis>, Vec<Argument>);

/// The distinct launches that rehearse some nodes of a region, or `None` if one of them cannot be rehearsed.
pub fn of<'a>(nodes: impl Iterator<Item = Trusted<'a>>, written: &Written) -> Option<Vec<Call<'static>>> {
    let (mut kernels, mut calls) = (FxHashMap::<_, Prepared>::default(), IndexMap::new());
    for (node, before) in nodes {
        let (call, footprint) = (node.call.as_deref()?, node.footprint.as_deref()?);
        let key = (Arc::as_ptr(&call.analysis).addr(), parts(&call.analysis, footprint, before, written));
        if !kernels.contains_key(&key) {
            let rehearsal = rehearsal::of(&call.analysis, &key.1).filter(|_| kernels.len() < MAX_KERNELS)?;
            let analysis = Analysis::new(rehearsal.code, &Variables::new(), Vec::new()).ok()?;
            kernels.insert(key.clone(), (Arc::new(analysis), rehearsal.arguments));
        }
        let (analysis, arguments) = &kernels[&key];
        let launch =
            Launch { args: values(analysis, arguments, call, footprint)?.into(), shared_bytes: 0, ..*call.launch };
        let launched = (Arc::as_ptr(analysis).addr(), launch.grid, launch.block, launch.args.clone());
        calls.entry(launched).or_insert_with(|| Call {
            launch: Cow::Owned(launch),
            uses: vec![Use::Data; analysis.pieces.all.len()],
            analysis: analysis.clone(),
            is_updated: false,
            arguments: None,
            cost: Cost::default(),
            conditions: Vec::new(),
        });
    }
    Some(calls.into_values().collect())
}

fn parts(analysis: &Analysis, footprint: &Footprint, before: &Footprint, written: &Written) -> Vec<Part> {
    let mut parts = vec![Part::default(); analysis.summary.sites.len()];
    for access in before.accesses.iter().filter(|access| access.doubt.is_some()) {
        parts[access.site as usize].is_checked = true;
    }
    for accesses in footprint.accesses.chunk_by(|a, b| a.site == b.site) {
        let [only] = accesses else { continue };
        let is_plain = analysis.summary.sites[only.site as usize].is_plain && only.kind == AccessKind::Read;
        parts[only.site as usize].is_table = is_plain && only.is_contained && !written.may_reach(&only.shape.hull);
    }
    parts
}

/// A rehearsal's arguments. Those that it does not read are zero, so that more launches can share one.
fn values(rehearsal: &Analysis, arguments: &[Argument], call: &Call, footprint: &Footprint) -> Option<Vec<u8>> {
    let hull = |site: u32| footprint.accesses.iter().find(|it| it.site == site).map(|it| &it.shape.hull);
    let mut values = vec![0; arguments.len()];
    for &piece in &rehearsal.pieces.all {
        let Piece::Argument { offset, .. } = piece else { return None };
        values[offset as usize / 8] = match arguments[offset as usize / 8] {
            Argument::Piece(piece) => piece.value(&call.launch.args),
            Argument::Least(site) => hull(site)?.start,
            Argument::Span(site) => {
                let bytes = call.analysis.summary.sites[site as usize].bytes();
                (hull(site)?.end - hull(site)?.start).checked_sub(bytes.into())?
            }
        };
    }
    Some(values.into_iter().flat_map(u64::to_le_bytes).collect())
}
