//! Puts a plan into a clone of the graph that it was made for.
//!
//! Opaque nodes stay the very nodes that they were, with every attribute. Only their edges are made anew, from the
//! plan's segments, which order at least what the old edges did.

use crate::import::Imported;
use crate::listing::edges;
use crate::session::Session;
use cudarc::driver::sys::{CUgraph, CUgraphNode};
use kernweld_compiler::SegmentBody;
use kernweld_cuda::foreign::Rewrite;
use kernweld_cuda::{call, get};
use kernweld_device::Result;
use kernweld_exec::foreign::Draft;

pub const NOTHING_FUSED: &str = "nothing in it can be fused";

/// The new graph, which is the caller's. It may block until the GPU is idle. The session's context is current.
pub fn rewrite(session: &Session, imported: &Imported, draft: &Draft) -> Result<CUgraph> {
    let loaded = imported.subject.load(draft)?;
    // SAFETY: the clone is ours alone, and every node named is one of its own. The commands copy device memory only.
    unsafe {
        let graph = get!(cuGraphClone(imported.graph.0.0))?;
        let mut rewrite = Rewrite::new(&session.gpu, graph);
        let replaced: Vec<_> =
            imported.replaced.iter().map(|node| get!(cuGraphNodeFindInClone(node.0, graph))).collect::<Result<_>>()?;
        replaced.into_iter().try_for_each(|node| call!(cuGraphDestroyNode(node)))?;
        for (from, to, data) in edges(graph)? {
            call!(cuGraphRemoveDependencies_v2(graph, &from, &to, &data, 1))?;
        }

        let mut ends: Vec<Vec<CUgraphNode>> = Vec::new();
        for segment in &draft.plan.segments {
            let mut after = Vec::new();
            for &before in &segment.after {
                rewrite.gather(&mut ends[before as usize])?;
                after.extend(&ends[before as usize]);
            }
            ends.push(match &segment.body {
                SegmentBody::Commands(commands) => rewrite.add(&imported.subject.bind(&loaded, commands)?, &after)?,
                SegmentBody::Single(index) => {
                    let node = get!(cuGraphNodeFindInClone(imported.kept[index].0, graph))?;
                    for before in after {
                        call!(cuGraphAddDependencies_v2(graph, &before, &node, std::ptr::null(), 1))?;
                    }
                    vec![node]
                }
            });
        }
        rewrite.finish(loaded)
    }
}
