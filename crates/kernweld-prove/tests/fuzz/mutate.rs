//! Damage of the sorts that break parsers.

use fastrand::Rng;
use kernweld_prove::values::{Kind, number, pick};

/// Mostly in place, since a binary format whose parts have moved is refused at once.
pub fn bytes(sound: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..rng.usize(1..5) {
        let width = pick(rng, &[1, 2, 4, 4, 8]);
        if bytes.len() < 2 * width {
            break;
        }
        // Headers and tables lie at either end.
        let (last, end) = (bytes.len() - width, pick(rng, &[128, 2048]));
        let near = rng.usize(..last.min(end));
        let at = [rng.usize(..last), rng.usize(..last), near, last - near][rng.usize(..4)] / width * width;
        let old = number(&bytes[at..][..width]);
        let new = match rng.u8(..20) {
            0 => return bytes[..at].to_vec(),
            1..4 => old ^ 1 << rng.usize(..8 * width),
            4..8 => old.wrapping_add_signed(rng.i64(-16..=16)),
            8..10 => number(&bytes[rng.usize(..last) / width * width..][..width]),
            10..12 => (bytes.len() as u64).wrapping_add_signed(rng.i64(-64..=64)),
            12..15 => 1 << rng.usize(..8 * width),
            _ => pick(rng, &[Kind::I64, Kind::I32, Kind::Count]).draw(rng),
        };
        bytes[at..][..width].copy_from_slice(&new.to_le_bytes()[..width]);
    }
    bytes
}

#[rustfmt::skip]
const ODD_NUMBERS: &[&str] = &[
    "0", "1", "3", "7", "63", "254", "255", "256", "65536", "2147483647", "2147483648", "4294967295", "4294967296",
    "9223372036854775808", "18446744073709551615", "99999999999999999999999",
];
const ODD_TEXTS: &[&str] = &["", "é", "\u{feff}", "\0", "\r", "\n", "-", "!", "|", "[", "]", "(", ")", ",", ".", "\""];

/// Changes words, numbers and lines, mostly for others from the same text, so that much of it still parses.
pub fn text(sound: &str, rng: &mut Rng) -> String {
    let lines: Vec<_> = sound.split_inclusive('\n').collect();
    let mut changed: Vec<_> = lines.iter().map(|&line| line.to_owned()).collect();
    for _ in 0..rng.usize(1..4) {
        let (at, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
        match rng.u8(..12) {
            0 => changed[at].clear(),
            1 => changed[at] += lines[other],
            2 => changed.swap(at, other),
            _ => changed[at] = line(lines[at], lines[other], rng),
        }
    }
    let text = changed.concat();
    if rng.u8(..30) == 0 { text[..text.floor_char_boundary(rng.usize(..=text.len()))].to_owned() } else { text }
}

fn line(line: &str, other: &str, rng: &mut Rng) -> String {
    let (mut words, others) = (words(line), words(other));
    let at = rng.usize(..words.len());
    let alike: Vec<_> = others.iter().copied().filter(|other| class(other) == class(words[at])).collect();
    let repeated = words[at].repeat(pick(rng, &[2, 5000]));
    words[at] = match rng.u8(..12) {
        0 => pick(rng, ODD_TEXTS),
        1 => &repeated,
        2 => pick(rng, &others),
        3..7 if class(words[at]) == Class::Digits => pick(rng, ODD_NUMBERS),
        _ => rng.choice(alike).unwrap_or_default(),
    };
    words.concat()
}

#[derive(PartialEq)]
enum Class {
    Digits,
    Letters,
    Other,
}

fn class(word: &str) -> Class {
    match word.as_bytes()[0] {
        b'0'..=b'9' => Class::Digits,
        b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.. => Class::Letters,
        _ => Class::Other,
    }
}

/// Runs of digits, runs of letters, and single other characters.
fn words(line: &str) -> Vec<&str> {
    let (mut words, mut start) = (Vec::new(), 0);
    for (at, _) in line.char_indices().skip(1) {
        if class(&line[at..]) != class(&line[start..]) || class(&line[at..]) == Class::Other {
            words.push(&line[std::mem::replace(&mut start, at)..at]);
        }
    }
    words.push(&line[start..]);
    words
}
