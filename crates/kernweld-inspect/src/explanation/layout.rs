//! Where each tile goes: rows from top to bottom, with each tile as near as its row allows to those that it follows.

use super::fold::Rows;
use super::picture::{Link, Tile, colour};
use serde::Serialize;

pub(super) const TILE: [i64; 2] = [180, 36];
const PITCH: [i64; 2] = [196, 60];
/// A longer row goes on in further lines.
const LINE_TILES: usize = 40;
/// Room at the sides for the frames of repeats and their counts.
const MARGIN: i64 = 56;
const MOST_CHARACTERS: usize = 24;

#[derive(Serialize)]
pub(super) struct Layout {
    pub width: i64,
    pub height: i64,
    pub tiles: Vec<Placed>,
    pub links: Vec<Link>,
    pub frames: Vec<Frame>,
}

#[derive(Serialize)]
pub(super) struct Placed {
    /// Its top left corner.
    pub x: i64,
    pub y: i64,
    pub lines: [String; 2],
    pub detail: String,
    pub fill: &'static str,
}

/// Encloses rows that repeat.
#[derive(Serialize)]
pub(super) struct Frame {
    pub top: i64,
    pub bottom: i64,
    pub times: usize,
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

impl Layout {
    pub fn of(Rows { picture, mut rows, repeats }: Rows) -> Layout {
        let mut earlier = vec![Vec::new(); picture.tiles.len()];
        picture.links.iter().for_each(|link| earlier[link.to as usize].push(link.from as usize));
        let widest = rows.iter().map(Vec::len).max().unwrap_or(0).clamp(1, LINE_TILES) as i64;
        let mut corners = vec![[0; 2]; picture.tiles.len()];
        let (mut tops, mut y) = (Vec::new(), PITCH[1] - TILE[1]);
        for row in &mut rows {
            row.sort_by_cached_key(|&tile| {
                let earlier = &earlier[tile as usize];
                earlier.iter().map(|&before| corners[before][0]).sum::<i64>() / earlier.len().max(1) as i64
            });
            tops.push(y);
            for line in row.chunks(LINE_TILES) {
                let left = MARGIN + (widest - line.len() as i64) * PITCH[0] / 2;
                (0..).zip(line).for_each(|(column, &tile)| corners[tile as usize] = [left + column * PITCH[0], y]);
                y += PITCH[1];
            }
        }
        tops.push(y);
        let gap = PITCH[1] - TILE[1];
        let frames = repeats.into_iter().map(|(rows, times)| Frame {
            top: tops[rows.start] - gap / 3,
            bottom: tops[rows.end] - gap + gap / 3,
            times,
        });
        let place = |(Tile { title, note, detail, group, .. }, [x, y]): (Tile, [i64; 2])| {
            let lines = [shortened(&title), shortened(&note)];
            Placed { x, y, lines, detail: format!("{title}\n{detail}"), fill: colour(group) }
        };
        Layout {
            width: 2 * MARGIN + (widest - 1) * PITCH[0] + TILE[0],
            height: y,
            frames: frames.collect(),
            tiles: picture.tiles.into_iter().zip(corners).map(place).collect(),
            links: picture.links,
        }
    }
}
