//! Making a large picture small: a child graph becomes one tile, and so do equal tiles side by side, and rows that
//! repeat are drawn once.

use super::picture::{Link, Picture, Tile};
use indexmap::IndexMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// The most rows in one repeat.
const LONGEST_PERIOD: usize = 64;

/// A picture whose tiles have been put in rows.
pub(super) struct Rows {
    pub picture: Picture,
    pub rows: Vec<Vec<u32>>,
    /// Rows that stand for so many repeats of themselves.
    pub repeats: Vec<(Range<usize>, usize)>,
}

impl Picture {
    pub(super) fn in_rows(&self, fold_children: bool, fold_repeats: bool) -> Rows {
        let picture = if fold_children { self.without_children() } else { self.clone() };
        let rows = picture.rows();
        if fold_repeats { picture.without_repeats(&rows) } else { Rows { picture, rows, repeats: Vec::new() } }
    }

    fn without_children(&self) -> Picture {
        let mut members: IndexMap<Result<u32, usize>, Vec<&Tile>> = IndexMap::new();
        let mut place = Vec::new();
        for (index, tile) in self.tiles.iter().enumerate() {
            let entry = members.entry(tile.child.ok_or(index));
            place.push(entry.index() as u32);
            entry.or_default().push(tile);
        }
        let merged = members.into_iter().map(|(child, tiles)| match child {
            Err(_) => tiles[0].clone(),
            Ok(child) => {
                let busy: Vec<_> = tiles.iter().filter(|tile| !tile.idle).collect();
                let note = super::counted(busy.len(), "node", "nodes");
                let group = busy.first().and_then(|tile| tile.group);
                Tile {
                    title: "child graph".into(),
                    detail: format!("node {child}, of {note}"),
                    note,
                    group,
                    ..Tile::default()
                }
            }
        });
        Picture { tiles: merged.collect(), links: self.moved_links(&place, |from, to| from < to) }
    }

    fn without_repeats(&self, rows: &[Vec<u32>]) -> Rows {
        let title = |tile: u32| self.tiles[tile as usize].title.as_str();
        let census = |row: &Vec<u32>| {
            let mut counts = BTreeMap::new();
            row.iter().for_each(|&tile| *counts.entry(title(tile)).or_insert(0usize) += 1);
            counts
        };
        let censuses: Vec<_> = rows.iter().map(census).collect();
        let mut folded = Rows { picture: Picture::default(), rows: Vec::new(), repeats: Vec::new() };
        let (mut place, mut row_of, mut start) = (vec![0; self.tiles.len()], Vec::new(), 0);
        while start < rows.len() {
            let (period, times) = best_repeat(&censuses[start..]);
            if times > 1 {
                folded.repeats.push((folded.rows.len()..folded.rows.len() + period, times));
            }
            for first in start..start + period {
                let mut drawn = BTreeMap::new();
                for &tile in (0..times).flat_map(|time| &rows[first + time * period]) {
                    place[tile as usize] = *drawn.entry(title(tile)).or_insert_with(|| {
                        let mut shown = self.tiles[tile as usize].clone();
                        let count = censuses[first][title(tile)];
                        if count * times > 1 {
                            shown.detail += &format!("\nand {} more like it", count * times - 1);
                            shown.note = if count > 1 { format!("{count} side by side") } else { String::new() };
                        }
                        row_of.push(folded.rows.len());
                        folded.picture.tiles.push(shown);
                        row_of.len() as u32 - 1
                    });
                }
                folded.rows.push(drawn.into_values().collect());
            }
            start += period * times;
        }
        folded.picture.links = self.moved_links(&place, |from, to| row_of[from as usize] < row_of[to as usize]);
        folded
    }

    /// The links once each tile has moved to its `place`. Of several between two tiles, the strongest stays.
    fn moved_links(&self, place: &[u32], wanted: impl Fn(u32, u32) -> bool) -> Vec<Link> {
        let moved = |link: &Link| Link { from: place[link.from as usize], to: place[link.to as usize], ..*link };
        let mut links: Vec<_> = self.links.iter().map(moved).filter(|link| wanted(link.from, link.to)).collect();
        links.sort_by_key(|link| (link.to, link.from, link.kind));
        links.dedup_by_key(|link| (link.to, link.from));
        links
    }
}

/// The period and the count of the repeat that covers most of the start of `rows`.
fn best_repeat<T: PartialEq>(rows: &[T]) -> (usize, usize) {
    let repeat = |period: usize| {
        let matching = rows.iter().zip(&rows[period..]).take_while(|(earlier, later)| earlier == later).count();
        (period, 1 + matching / period)
    };
    let repeats = (1..=LONGEST_PERIOD.min(rows.len() / 2)).map(repeat).filter(|&(_, times)| times > 1);
    // Of equal ones, the last wins, which is the shortest.
    repeats.rev().max_by_key(|(period, times)| period * times).unwrap_or((1, 1))
}
