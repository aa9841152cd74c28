//! A graph and its plan, as things to draw.

use super::edges;
use super::names::Names;
use kernweld_compiler::{Command, EdgeKind, Plan, SegmentBody};
use kernweld_graph::{FlatNode, Work};
use kernweld_inspect::explanation::{INDEX_CHECK, Link, LinkKind, Picture, Tile, counted, listed};

/// How many of a launch's nodes its details name.
pub const MOST_NAMED: usize = 8;

pub fn size_of<K>(work: &Work<K>) -> String {
    let bytes = |extent: &kernweld_graph::Extent| format!("{} bytes", extent.row_bytes * extent.rows * extent.slices);
    match work {
        Work::Kernel(launch) => format!("grid {:?}, block {:?}", launch.grid, launch.block),
        Work::Copy(copy) => bytes(&copy.extent),
        Work::Fill(fill) => bytes(&fill.extent),
        Work::Empty => String::new(),
    }
}

/// The graph's picture and the plan's. `group_of` says which group of fused launches a command is in.
pub fn both(names: &Names, plan: &Plan, group_of: impl Fn(&Command) -> Option<usize>) -> [Picture; 2] {
    let graph = &names.graph;
    let node_tile = |(node, what): (u32, &FlatNode)| {
        let (label, size) =
            (names.label(node), if let FlatNode::Work(work) = what { size_of(work) } else { String::new() });
        Tile {
            title: names.title(node),
            note: label.label.unwrap_or_default(),
            detail: format!("{}\n{size}", names.number(node)),
            child: (label.path.len() > 1).then(|| label.path[0]),
            idle: names.is_empty(node),
            ..Tile::default()
        }
    };
    let mut nodes =
        Picture { tiles: (0..).zip(&graph.nodes).map(node_tile).collect(), links: edges::classified(graph, plan) };

    let mut launches = Picture::default();
    // The tile at which each segment has finished.
    let mut ends = Vec::new();
    for (index, segment) in plan.segments.iter().enumerate() {
        let waits: Vec<_> = segment.after.iter().map(|&before| (ends[before as usize], LinkKind::Kept)).collect();
        let first = launches.tiles.len() as u32;
        let commands = match &segment.body {
            SegmentBody::Commands(commands) => &commands[..],
            SegmentBody::Single(node) => {
                push(&mut launches, Tile { child: None, ..nodes.tiles[*node as usize].clone() }, waits.clone());
                &[]
            }
        };
        let mut is_last = vec![true; commands.len()];
        for command in commands {
            let (census, group, number) =
                (names.census(&command.nodes), group_of(command), launches.tiles.len() as u32);
            let place = format!("launch {number}, in segment {index} on queue {}", segment.queue);
            for &node in &command.nodes {
                let tile = &mut nodes.tiles[node as usize];
                (tile.group, tile.launch) = (group, Some(number));
                tile.detail += &format!("\n{place}");
            }
            let total = census.values().sum();
            let (members, size) = (names.numbers(&command.nodes, MOST_NAMED), size_of(&command.work));
            let tile = Tile {
                title: match total {
                    0 if command.work == Work::Empty => "empty".into(),
                    0 => INDEX_CHECK.into(),
                    _ => Vec::from_iter(census.keys().cloned()).join(" + "),
                },
                note: if total > 1 { counted(total, "node", "nodes") + " fused" } else { String::new() },
                detail: format!("{place}\n{size}\n{}\n{members}", listed(&census)),
                group,
                idle: command.work == Work::Empty,
                ..Tile::default()
            };
            let after = command.after.iter().map(|edge| {
                is_last[edge.from as usize] = false;
                (first + edge.from, if edge.kind == EdgeKind::Full { LinkKind::Kept } else { LinkKind::Overlapped })
            });
            push(&mut launches, tile, if command.after.is_empty() { waits.clone() } else { after.collect() });
        }
        let last: Vec<_> =
            (first..).zip(is_last).filter(|&(_, last)| last).map(|(tile, _)| (tile, LinkKind::Kept)).collect();
        let is_awaited = index + 1 < plan.segments.len();
        if last.len() > 1 && is_awaited || launches.tiles.len() as u32 == first {
            let join = Tile { title: "end of segment".into(), idle: true, ..Tile::default() };
            push(&mut launches, join, if last.is_empty() { waits } else { last });
        }
        ends.push(launches.tiles.len() as u32 - 1);
    }
    [nodes, launches]
}

fn push(picture: &mut Picture, tile: Tile, after: Vec<(u32, LinkKind)>) {
    let to = picture.tiles.len() as u32;
    picture.links.extend(after.into_iter().map(|(from, kind)| Link { from, to, kind }));
    picture.tiles.push(tile);
}
