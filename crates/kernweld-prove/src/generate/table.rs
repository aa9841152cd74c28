//! Reads steps.txt, which says how it is written.

use fastrand::Rng;
use std::sync::LazyLock;

/// Where a step may stand. Each place allows those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// It names only its operands, so it may also be a function's body.
    Anywhere,
    Kernel,
    /// Every thread of the block must reach it.
    Together,
}

pub struct Line {
    /// In the file, from 1.
    pub number: usize,
    pub place: Place,
    pub first_sm: u32,
    /// Whether every architecture gives the same result.
    pub is_portable: bool,
    pieces: Vec<Piece>,
    /// The length of each independent choice.
    choices: Vec<usize>,
}

enum Piece {
    Text(&'static str),
    Choice(usize, Vec<&'static str>),
}

pub static LINES: LazyLock<Vec<Line>> = LazyLock::new(|| {
    let (mut lines, mut heading) = (Vec::new(), (Place::Anywhere, 0));
    for (number, text) in (1..).zip(include_str!("steps.txt").lines()) {
        if let Some(words) = text.strip_prefix('[') {
            heading = parse_heading(words.trim_end_matches(']'));
        } else if !text.is_empty() && !text.starts_with('#') {
            let (pieces, choices) = parse_code(text.trim_start_matches("~ "));
            let (place, first_sm) = heading;
            lines.push(Line { number, place, first_sm, is_portable: !text.starts_with('~'), pieces, choices });
        }
    }
    lines
});

fn parse_heading(words: &str) -> (Place, u32) {
    let (place, sm) = words.split_once(' ').expect("a heading has a place and an architecture");
    let place = match place {
        "anywhere" => Place::Anywhere,
        "kernel" => Place::Kernel,
        "together" => Place::Together,
        _ => panic!("steps.txt names the unknown place {place}"),
    };
    (place, sm.parse().expect("an architecture is a number"))
}

fn parse_code(code: &'static str) -> (Vec<Piece>, Vec<usize>) {
    let (mut pieces, mut choices, mut marks) = (Vec::new(), Vec::new(), Vec::new());
    for (index, part) in code.split(['<', '>']).enumerate() {
        if index % 2 == 0 {
            pieces.push(Piece::Text(part));
            continue;
        }
        let mark = ["A:", "B:"].into_iter().find(|mark| part.starts_with(mark));
        let options: Vec<_> = part[mark.map_or(0, str::len)..].split('|').collect();
        let choice = marks.iter().position(|&other| mark.is_some() && other == mark).unwrap_or_else(|| {
            marks.push(mark);
            choices.push(options.len());
            choices.len() - 1
        });
        pieces.push(Piece::Choice(choice, options));
    }
    (pieces, choices)
}

impl Line {
    /// In how many ways its choices can be made.
    pub fn variants(&self) -> usize {
        self.choices.iter().product()
    }

    pub fn variant(&self, index: usize) -> String {
        let chosen = |choice: usize| index / self.choices[..choice].iter().product::<usize>() % self.choices[choice];
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => *text,
            Piece::Choice(choice, options) => options[chosen(*choice)],
        };
        self.pieces.iter().map(text).collect()
    }

    pub fn any_variant(&self, rng: &mut Rng) -> String {
        self.variant(rng.usize(..self.variants()))
    }
}
