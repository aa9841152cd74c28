//! Picking eight words from four vectors. One instruction picks from only one, and is slow if words cross its middle.

use super::arithmetic::JOIN;
use crate::codegen::vector::ir::{Builder, Int, Val};
use crate::codegen::vector::x86::assembler::opcode;
use std::array::from_fn;

/// For each word of a result that matters, the source's word.
type Picks = [Option<u32>; 8];

impl Builder {
    fn across(&self, indices: Val, source: Val) -> Val {
        self.apply(opcode(0x66, 2, 0x16, false), &[indices, source])
    }

    fn picked(&self, picks: Picks, source: Val) -> Val {
        let all =
            |holds: &dyn Fn(u32, u32) -> bool| (0..).zip(picks).all(|(to, from)| from.is_none_or(|it| holds(to, it)));
        let indices = self.half_table(picks.map(|it| it.unwrap_or(0)));
        if all(&|to, from| to == from) {
            source
        } else if all(&|to, from| to / 4 == from / 4) {
            self.apply(opcode(0x66, 2, 0x0c, false), &[source, indices])
        } else if all(&|to, from| to ^ 4 == from) {
            self.with_immediate(JOIN, &[source, source], 0x01)
        } else {
            self.across(indices, source)
        }
    }

    pub fn permuted(&self, indices: Val, sources: [Val; 4]) -> Val {
        let Some(table) = self.known_table(indices) else {
            let [a, b, c, d] = sources.map(|source| self.across(indices, source));
            let [odd, upper] = [28, 27].map(|by| self.integer_lanes(Int::Shl, false, indices, self.words(by)));
            return self.by_signs(false, upper, self.by_signs(false, odd, a, b), self.by_signs(false, odd, c, d));
        };
        let wanted: [_; 8] = from_fn(|word| (sources[table[word] as usize / 8 % 4], table[word] % 8));
        // Sources whose words lie in different places are blended first, and then share a permutation.
        let (mut result, mut is_done) = (None, [false; 8]);
        while let Some(first) = is_done.iter().position(|done| !done) {
            let mut owners = [None; 8];
            let picks: Picks = from_fn(|word| {
                let (source, place) = wanted[word];
                (!is_done[word] && *owners[place as usize].get_or_insert(source) == source).then_some(place)
            });
            let blend = |all, source| self.blend_words(|word| owners[usize::from(word)] == Some(source), all, source);
            let others = (0..4).filter(|&at| sources[at] != wanted[first].0 && !sources[..at].contains(&sources[at]));
            let part = self.picked(picks, others.map(|at| sources[at]).fold(wanted[first].0, blend));
            result =
                Some(result.map_or(part, |rest| self.blend_words(|it| picks[usize::from(it)].is_some(), rest, part)));
            is_done = from_fn(|word| is_done[word] || picks[word].is_some());
        }
        result.expect("a result has words")
    }
}
