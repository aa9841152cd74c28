//! A DAG of things to draw: the nodes of a graph, or the launches of a plan.

use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub struct Picture {
    /// In a topological order.
    pub tiles: Vec<Tile>,
    /// In the order of `to`.
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tile {
    /// What it runs. Tiles with the same title can be folded together.
    pub title: String,
    /// A short second line.
    pub note: String,
    /// All that is known of it.
    pub detail: String,
    /// The group of fused launches that it belongs to, which gives its colour.
    pub group: Option<usize>,
    /// The plan's tile that runs it.
    #[serde(skip)]
    pub launch: Option<u32>,
    /// The outermost child graph that holds it.
    #[serde(skip)]
    pub child: Option<u32>,
    /// It only orders its neighbours.
    #[serde(skip)]
    pub idle: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Link {
    pub from: u32,
    pub to: u32,
    pub kind: LinkKind,
}

/// From the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkKind {
    Kept,
    /// The later launch may start before the earlier has ended.
    Overlapped,
    Dropped,
}

impl Picture {
    /// The path with the most tiles that do something, as those tiles.
    pub fn longest_path(&self) -> Vec<&Tile> {
        let weight = |tile: u32| usize::from(!self.tiles[tile as usize].idle);
        let mut best: Vec<(usize, Option<u32>)> =
            (0..self.tiles.len() as u32).map(|tile| (weight(tile), None)).collect();
        for &Link { from, to, .. } in &self.links {
            best[to as usize] = best[to as usize].max((best[from as usize].0 + weight(to), Some(from)));
        }
        let last = (0..best.len() as u32).max_by_key(|&tile| best[tile as usize].0);
        let backwards = std::iter::successors(last, |&tile| best[tile as usize].1);
        let mut path: Vec<_> = backwards.map(|tile| &self.tiles[tile as usize]).filter(|tile| !tile.idle).collect();
        path.reverse();
        path
    }

    /// The tiles by their distance from a root.
    pub(super) fn rows(&self) -> Vec<Vec<u32>> {
        let mut depths = vec![0; self.tiles.len()];
        for link in &self.links {
            depths[link.to as usize] = depths[link.to as usize].max(depths[link.from as usize] + 1);
        }
        let mut rows = vec![Vec::new(); depths.iter().max().map_or(0, |deepest| deepest + 1)];
        (0..).zip(depths).for_each(|(tile, depth)| rows[depth].push(tile));
        rows
    }
}

/// Light fills that black text stands out on. What is not fused is grey.
pub(super) fn colour(group: Option<usize>) -> &'static str {
    const PALETTE: [&str; 8] = ["#a6cee3", "#fdcf8f", "#b8e0a0", "#d3c0e6", "#fbb4ae", "#9fdcd0", "#f4ec9a", "#e6c9a8"];
    group.map_or("#e6e6e6", |group| PALETTE[group % PALETTE.len()])
}
