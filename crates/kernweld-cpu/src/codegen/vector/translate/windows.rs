//! Accesses whose lanes lie close together but not side by side, as the parts of a `float4` do. A few whole vectors and
//! a permutation are several times quicker than a gather.
//!
//! All lanes must be running. A load also reads the gaps between them, which lie in the pages that the lanes do.

use crate::codegen::vector::ir::{Builder, Op, Val, ones};
use std::array::from_fn;

const MOST_WINDOWS: usize = 4;

/// Where the 16 words of a vector lie in memory.
pub struct Windows {
    /// In bytes, from the address that the offsets were given for.
    first: i64,
    /// In words, from `first`.
    places: [usize; 16],
    span: usize,
}

impl Windows {
    /// `offsets` are those of one vector's lanes.
    pub fn of(bytes: u8, offsets: impl Fn(usize) -> i64) -> Option<Windows> {
        let words = Some(usize::from(bytes) / 4).filter(|&words| words > 0)?;
        let offsets: [i64; 16] = from_fn(|word| offsets(word / words).wrapping_add((word % words * 4) as i64));
        let first = *offsets.iter().min()?;
        let distances = offsets.map(|offset| offset.wrapping_sub(first) as u64);
        let places = distances.map(|distance| (distance / 4) as usize);
        let span = places.iter().max()? + 1;
        (span <= 16 * MOST_WINDOWS && distances.iter().all(|it| it % 4 == 0)).then_some(Windows { first, places, span })
    }
}

impl Builder {
    fn known_mask(&self, lanes: u64) -> Val {
        self.half_mask(self.constant(lanes), 0)
    }

    pub fn load_windows(&self, address: Val, &Windows { first, places, span }: &Windows) -> Val {
        // The last window moves back, so that it ends where the span does.
        let start = |window: usize| (16 * window).min(span.saturating_sub(16));
        let load = |window: usize| {
            let (base, offset) = self.displaced(address, first.wrapping_add(4 * start(window) as i64));
            match span {
                ..16 => self.effect(Op::LoadLanes(4, offset), &[base, self.known_mask(ones(span as u32))]),
                _ => self.effect(Op::LoadLanes(4, offset), &[base]),
            }
        };
        let indices = self.table(places.map(|place| (place / 16 % 2 * 16 + place - start(place / 16)) as u32));
        let pair = |first: usize| self.pure(Op::Permute, &[indices, load(first), load(first + 1)]);
        if span <= 32 {
            return pair(0);
        }
        let far = (0..16).map(|word| u64::from(places[word] >= 32) << word).sum();
        self.pure(Op::Blend(false), &[self.known_mask(far), pair(0), pair(2)])
    }

    pub fn store_windows(&self, address: Val, &Windows { first, places, span }: &Windows, value: Val) {
        for start in (0..span).step_by(16) {
            let sources: [_; 16] = from_fn(|word| places.iter().rposition(|&place| place == start + word));
            let mask = self.known_mask((0..16).map(|word| u64::from(sources[word].is_some()) << word).sum());
            let moved = self.pure(Op::Permute, &[self.table(sources.map(|it| it.unwrap_or(0) as u32)), value, value]);
            let (base, offset) = self.displaced(address, first.wrapping_add(4 * start as i64));
            self.effect(Op::StoreLanes(4, offset), &[base, moved, mask]);
        }
    }
}
