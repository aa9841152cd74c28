//! Loads and stores. Neighbouring lanes at neighbouring addresses take one instruction, and the rest are gathered.
//!
//! No lane that is not running touches memory. Of lanes that store to one address the last wins, as it would if the
//! threads ran in turn.

use super::shape::{ALL, Index, LANES, Linear, Shape, parts};
use super::windows::Windows;
use crate::codegen::vector::ir::{Builder, Int, Number, Op, Place, Scattered, Val, Vals, ones};
use crate::helpers::elementary::ForWarp;
use crate::run::lanes;
use crate::run::team::Team;
use cranelift_codegen::ir::condcodes::IntCC;
use std::array::from_fn;
use std::mem::offset_of;

/// A vector's lanes may fall into so many runs before a gather is quicker.
const MOST_RUNS: usize = 4;

/// An access by the running lanes.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub lanes: Val,
    pub bytes: u8,
    pub stored: Option<&'a Shape>,
    /// Whether a value that is loaded is likely to meet vectors.
    pub is_float: bool,
}

/// Addresses that are a base plus a constant for each lane, if the scalar `holds` is other than zero.
pub struct Line {
    pub holds: Val,
    pub base: Val,
    pub offsets: [i64; LANES],
}

impl Access<'_> {
    fn bits(self) -> u32 {
        if self.bytes == 8 { 64 } else { 32 }
    }
}

impl Builder {
    /// A store gives no vectors.
    pub fn access(&self, access: Access, address: &Shape) -> Shape {
        if let Some(address) = address.scalar() {
            return self.access_one(access, address);
        }
        let rare = || self.scattered(access, address);
        if let Some(Line { holds, base, offsets }) = self.line_up(address) {
            let usual = || self.regular(access, |_| base, |lane| offsets[lane], address);
            return Shape::Vector(self.either(holds, usual, rare));
        }
        let Shape::Linear(linear @ Linear { index: Some(index), .. }) = address else { return Shape::Vector(rare()) };
        if linear.offsets.is_some() || index.scale != i64::from(access.bytes) {
            return Shape::Vector(rare());
        }
        let lanes = &index.lanes;
        let halves = self.vectors(lanes, 32);
        let firsts = [0, 1].map(|half| self.pure(Op::FirstLane(false), &[halves[half]]));
        let steps = self.lane_table(32, |lane| lane as u64);
        let counted = firsts.map(|it| self.pure(Op::VectorInt(Int::Add, false), &[self.splat(32, it), steps]));
        let strays = Op::VectorCompare(IntCC::NotEqual, false);
        let strays = self.lanes_where(strays, 32, lanes, &Shape::Vector(counted[..].into()));
        let is_regular = self.compare(IntCC::Equal, 32, self.int(Int::And, 32, strays, access.lanes), self.constant(0));
        let fits = firsts.iter().fold(is_regular, |all, &it| self.int(Int::And, 32, all, self.has_room(index, it, 15)));
        let offset = |lane| (lane % 16) as i64 * index.scale;
        let start = |half: usize| self.indexed_from(linear.base, index, firsts[half]);
        Shape::Vector(self.either(fits, || self.regular(access, start, offset, address), rare))
    }

    /// `None` if the lanes' offsets are not constants.
    pub fn line_up(&self, address: &Shape) -> Option<Line> {
        let Shape::Linear(linear) = address else { return None };
        let Some(index) = &linear.index else {
            return Some(Line { holds: self.constant(1), base: linear.base, offsets: from_fn(|it| linear.offset(it)) });
        };
        let Shape::Linear(inner) = &index.lanes else { return None };
        let offsets = (0..LANES).map(|lane| inner.offset(lane));
        let (least, most) = (offsets.clone().min()?, offsets.max()?);
        let first = self.int_by(Int::Add, 32, inner.base, least as u64);
        Some(Line {
            holds: self.has_room(index, first, most - least),
            base: self.indexed_from(linear.base, index, first),
            offsets: from_fn(|it| linear.offset(it).wrapping_add((inner.offset(it) - least).wrapping_mul(index.scale))),
        })
    }

    fn indexed_from(&self, base: Val, index: &Index, first: Val) -> Val {
        let first = self.int_by(Int::Mul, 64, self.extend(first, index.is_signed), index.scale as u64);
        self.int(Int::Add, 64, base, first)
    }

    /// Whether an index can count so far up from `first` without wrapping or being clamped.
    fn has_room(&self, index: &Index, first: Val, span: i64) -> Val {
        let (test, last) = match index.is_signed {
            true => (IntCC::SignedLessThanOrEqual, i64::from(i32::MAX)),
            false => (IntCC::UnsignedLessThanOrEqual, index.limit.into()),
        };
        if span > last { self.constant(0) } else { self.compare(test, 32, first, self.constant((last - span) as u64)) }
    }

    /// An address as a base and an offset that fits in an instruction.
    pub fn displaced(&self, address: Val, more: i64) -> (Val, i32) {
        let whole = self.int_by(Int::Add, 64, address, more as u64);
        let (rest, known) = self.split(64, whole);
        i32::try_from(known as i64).map_or((whole, 0), |offset| (rest, offset))
    }

    /// Every lane has the same address.
    fn access_one(&self, access: Access, address: Val) -> Shape {
        let (Access { bytes, .. }, bits, (base, offset)) = (access, access.bits(), self.displaced(address, 0));
        let Some(stored) = access.stored else {
            return Shape::uniform(match access.is_float {
                true => self.pure(Op::Common(bits == 64), &[self.effect(Op::LoadSplat(bytes, offset), &[base])]),
                false => self.effect(Op::Load(bytes, offset), &[base]),
            });
        };
        let value = match (stored.scalar(), self.known(access.lanes)) {
            (Some(scalar), _) => scalar,
            (_, Some(1)) => self.pure(Op::FirstLane(bits == 64), &self.vectors(stored, bits)[..1]),
            _ => {
                let last = self.int_by(Int::Xor, 32, self.pure(Op::LeadingZeros(false), &[access.lanes]), 31);
                let lane = self.int_by(Int::Mul, 64, last, (bits / 8).into());
                let lane = self.int(Int::Add, 64, self.hand_over(0, stored, bits), lane);
                self.effect(Op::Load(bytes, 0), &[lane])
            }
        };
        self.effect(Op::Store(bytes, offset), &[base, value]);
        Shape::Vector(Vals::new())
    }

    /// Each lane is at a known offset from its half of the warp's start.
    fn regular(
        &self,
        access: Access,
        start: impl Fn(usize) -> Val,
        offset: impl Fn(usize) -> i64,
        address: &Shape,
    ) -> Vals {
        let (Access { bytes, stored, .. }, bits) = (access, access.bits());
        let width = LANES / parts(bits);
        // The lanes of a vector, by where its first lane would be if each were `step` after the one before.
        let runs = |part: usize, step: i64| {
            let mut runs: Vec<(i64, u64)> = Vec::new();
            for (lane, place) in (part * width..).zip(0..width as i64) {
                let origin = offset(lane).wrapping_sub(place * step);
                match runs.last_mut().filter(|run| run.0 == origin) {
                    Some(run) => run.1 |= 1 << lane,
                    None => runs.push((origin, 1 << lane)),
                }
            }
            runs
        };
        let plan = |part: usize| {
            let (rows, splats) = (runs(part, bytes.into()), runs(part, 0));
            let is_splat = stored.is_none() && bytes >= 4 && splats.len() < rows.len();
            Some((is_splat, if is_splat { splats } else { rows })).filter(|(_, runs)| runs.len() <= MOST_RUNS)
        };
        let Some(plans) = (0..parts(bits)).map(plan).collect::<Option<Vec<_>>>() else {
            let windows = (0..parts(bits)).map(|part| Windows::of(bytes, |lane| offset(part * width + lane)));
            let Some(windows) = windows.collect::<Option<Vec<_>>>() else { return self.scattered(access, address) };
            let part = |(part, windows): (usize, _)| {
                let start = start(part * width / 16);
                let Some(stored) = stored else { return Some(self.load_windows(start, windows)) };
                self.store_windows(start, windows, self.vectors(stored, bits)[part]);
                None
            };
            let is_whole = self.compare(IntCC::Equal, 32, access.lanes, self.constant(ALL));
            let usual = || windows.iter().enumerate().filter_map(part).collect();
            return self.either(is_whole, usual, || self.scattered(access, address));
        };
        let (values, mut loaded) = (stored.map(|stored| self.vectors(stored, bits)), Vals::new());
        for (part, (is_splat, runs)) in plans.into_iter().enumerate() {
            let (whole, mut pieces) = (ones(width as u32) << (part * width), Vec::new());
            for (origin, members) in runs {
                let lanes = self.int_by(Int::And, 32, access.lanes, members | ALL & !whole);
                let known = self.known(lanes).map(|known| known & whole);
                if known == Some(0) {
                    continue;
                }
                let mask = (known != Some(whole)).then(|| self.part_mask(lanes, bits, part));
                let (base, offset) = self.displaced(start(part * width / 16), origin);
                let op = match values {
                    Some(_) => Op::StoreLanes(bytes, offset),
                    None if is_splat => Op::LoadSplat(bytes, offset),
                    None => Op::LoadLanes(bytes, offset),
                };
                let args = [Some(base), values.as_ref().map(|values| values[part]), mask];
                pieces.push(self.effect(op, &args.into_iter().flatten().collect::<Vals>()));
            }
            if stored.is_none() {
                let joined = pieces.into_iter().reduce(|a, b| self.pure(Op::VectorInt(Int::Or, false), &[a, b]));
                loaded.push(joined.unwrap_or_else(|| self.table([0; 16])));
            }
        }
        loaded
    }

    /// An address as a base, a scale, and signed 32-bit indices.
    fn indexed(&self, address: &Shape) -> Option<(Val, u8, Vals)> {
        let Shape::Linear(linear @ Linear { base, offsets, index }) = address else { return None };
        let Some(index) = index else {
            let fits = (0..LANES).all(|lane| i32::try_from(linear.offset(lane)).is_ok());
            return fits.then(|| (*base, 1, self.vectors(&self.numbers(32, |lane| linear.offset(lane) as u64), 32)));
        };
        let scale =
            u8::try_from(index.scale).ok().filter(|scale| matches!(scale, 1 | 2 | 4 | 8) && offsets.is_none())?;
        let lanes = self.clamped(index);
        if index.is_signed || index.limit <= i32::MAX as u32 {
            return Some((*base, scale, lanes));
        }
        let centred = self.exact_by(Int::Xor, 32, &Shape::Vector(lanes), 1 << 31);
        Some((self.int_by(Int::Add, 64, *base, u64::from(scale) << 31), scale, self.vectors(&centred, 32)))
    }

    fn scattered(&self, access: Access, address: &Shape) -> Vals {
        let Access { lanes, bytes, stored, .. } = access;
        if bytes < 4 {
            let (size, value) = (self.number(bytes.into()), stored.map(|it| self.extended(it, false, u32::MAX)));
            return match value {
                None => {
                    self.vectors(&self.truncated(&self.call(lanes::load as _, lanes, &[address.clone(), size])), 32)
                }
                Some(value) => {
                    self.call(lanes::store as _, lanes, &[address.clone(), size, value]);
                    Vals::new()
                }
            };
        }
        let (base, scale, indices) = match self.indexed(address) {
            Some((base, scale, indices)) if bytes == 8 => (base, scale, self.widen(&indices, Number::Signed)),
            Some(indexed) => indexed,
            None => (self.constant(0), 1, self.vectors(address, 64)),
        };
        let wide = indices.len() == 4;
        let (how, is_padded) = (Scattered { bytes, wide, scale }, wide && bytes == 4);
        let mask = |part| self.part_mask(lanes, if wide { 64 } else { 32 }, part);
        let Some(values) = stored.map(|stored| self.vectors(stored, access.bits())) else {
            let gather = |(part, &indices)| self.effect(Op::Gather(how), &[base, indices, mask(part)]);
            let loaded: Vals = indices.iter().enumerate().map(gather).collect();
            return if is_padded { self.narrow(&loaded, Number::Unsigned) } else { loaded };
        };
        let values = if is_padded { self.widen(&values, Number::Unsigned) } else { values };
        for (part, (&indices, value)) in indices.iter().zip(values).enumerate() {
            self.effect(Op::Scatter(how), &[base, indices, value, mask(part)]);
        }
        Vals::new()
    }

    pub fn row(&self, row: usize) -> Val {
        self.pure(Op::Address(Place::Team, (offset_of!(Team, rows) + row * size_of::<lanes::Row>()) as i32), &[])
    }

    /// Stores every lane to one of the team's rows, and returns its address.
    pub fn hand_over(&self, row: usize, value: &Shape, bits: u32) -> Val {
        for (part, vector) in (0..).zip(self.vectors(value, bits)) {
            self.effect(Op::StoreLanes(bits as u8 / 8, 64 * part), &[self.row(row), vector]);
        }
        self.row(row)
    }

    /// Replaces the 32 bits of each of some lanes, by a function that takes them all at once.
    pub fn call_in_place(&self, function: ForWarp, lanes: Val, x: &Shape) -> Shape {
        let row = self.hand_over(0, x, 32);
        self.effect(Op::Call { function: function as *const () as u64, helper: 0 }, &[lanes]);
        Shape::Vector((0..2).map(|part| self.effect(Op::LoadLanes(4, 64 * part), &[row])).collect())
    }

    /// Calls a helper for each of some lanes in turn. Its arguments and its result have 64 bits.
    pub fn call(&self, helper: *const (), lanes: Val, arguments: &[Shape]) -> Shape {
        arguments.iter().enumerate().for_each(|(row, argument)| _ = self.hand_over(row, argument, 64));
        self.effect(Op::Call { function: lanes::each as *const () as u64, helper: helper as u64 }, &[lanes]);
        Shape::Vector((0..4).map(|part| self.effect(Op::LoadLanes(8, 64 * part), &[self.row(0)])).collect())
    }
}
