//! What threads know of their place, and what they do together.
//!
//! Scalar code asks for a collective by writing to its [`Thread`], and reads the answer there. Here those fields are
//! only names for shapes, and writing the request performs it at once.

use super::Translator;
use super::control::State;
use super::shape::{LANES, Shape};
use crate::codegen::vector::ir::{Facts, Int, Op, Place, Val, ones};
use crate::run::abi::{Collective, Context, Request, Stop, Thread};
use crate::run::team::{Geometry, Team, Warp};
use cranelift_codegen::ir::{Opcode, Value};
use std::mem::offset_of;

type Result<T = ()> = std::result::Result<T, String>;

impl Translator<'_> {
    fn field(&self, place: Place, offset: usize, bits: u32, facts: Facts) -> Val {
        match facts.most {
            0 => self.code.constant(0),
            _ => self.code.pure_with(Op::Field(place, offset as i32, bits == 64), &[], facts),
        }
    }

    /// The lanes that hold threads.
    pub fn first_lanes(&self) -> Val {
        match self.geometry.threads() {
            threads @ ..32 => self.code.constant(ones(threads)),
            threads if threads.is_multiple_of(32) => self.code.constant(ones(32)),
            _ => self.field(Place::Warp, offset_of!(Warp, lanes), 32, Facts { zeros: 0, most: ones(32) }),
        }
    }

    pub fn context_field(&self, offset: usize, bits: u32) -> Shape {
        let axis = |start: usize| offset.checked_sub(start).map(|it| it / 4).filter(|&axis| axis < 3);
        if let Some(axis) = axis(offset_of!(Context, block_size)) {
            return self.code.number(self.geometry.block[axis].into());
        }
        let bound = axis(offset_of!(Context, block_index)).or(axis(offset_of!(Context, grid_size)));
        let most = bound.map_or(ones(bits), |axis| self.geometry.longest_grid(axis).into());
        Shape::uniform(self.field(Place::Team, offset_of!(Team, context) + offset, bits, Facts { zeros: 0, most }))
    }

    /// One of a thread's coordinates. It is linear if its lanes lie alike in every warp.
    fn coordinate(&self, axis: usize) -> Shape {
        let (code, offset) = (self.code, offset_of!(Warp, coordinates) + axis * size_of::<[u32; LANES]>());
        let warps: Vec<_> = (0..self.geometry.warps()).map(|warp| self.geometry.coordinates(warp)[axis]).collect();
        let pattern = |lanes: &[u32; LANES]| lanes.map(|it| i64::from(it) - i64::from(lanes[0]));
        let first = pattern(&warps[0]);
        if warps.iter().any(|warp| pattern(warp) != first) {
            let address = code.pure(Op::Address(Place::Warp, offset as i32), &[]);
            return Shape::Vector(
                [0, 64].into_iter().map(|at| code.effect(Op::LoadLanes(4, at), &[address])).collect(),
            );
        }
        let facts = warps.iter().map(|warp| Facts { zeros: warp[0].trailing_zeros(), most: warp[0].into() });
        let base = self.field(Place::Warp, offset, 32, facts.reduce(Facts::either).expect("a block has a warp"));
        Shape::Linear(code.linear(32, base, |lane| first[lane]))
    }

    /// Where each thread's local memory starts.
    pub fn frame(&self) -> Shape {
        let (code, stacks) = (self.code, self.context_field(offset_of!(Context, stacks.start), 64));
        let index = code.extended(&self.coordinate(Geometry::INDEX), false, u32::MAX);
        code.exact(Int::Add, 64, &stacks, &code.exact_by(Int::Mul, 64, &index, self.stack_bytes.into()))
    }

    pub fn thread_field(&self, offset: usize) -> Result<Shape> {
        match offset.checked_sub(offset_of!(Thread, position)).map(|it| it / 4) {
            Some(axis @ 0..3) => Ok(self.coordinate(axis)),
            _ if offset == offset_of!(Thread, index) => Ok(self.coordinate(Geometry::INDEX)),
            _ => self.thread.get(&offset).cloned().ok_or_else(|| "it waits in a way that warps do not".into()),
        }
    }

    pub fn set_thread_field(&mut self, offset: usize, value: Value, lanes: Val, state: &State) -> Result {
        let shape = self.shape(value)?;
        if offset != offset_of!(Thread, request) {
            self.thread.insert(offset, shape);
            return Ok(());
        }
        // The key may be computed, and is then joined to a constant that says the rest.
        let kind = self.made_by(value, Opcode::Bor).map_or(Ok(shape.clone()), |parts| self.shape(parts[1]))?;
        let kind = self.code.known_number(&kind).filter(|_| shape.scalar().is_some());
        let kind = kind.ok_or("lanes may differ in their member masks or barriers")? as u32;
        let is = |stop, collective| Request { stop, collective, key: 0 }.word() == u64::from(kind);
        let (code, mut waiting) = (self.code, state.waiting().map(|step| self.steps.all[step].block));
        let has_no_count = || self.thread.get(&offset_of!(Thread, detail)) == Some(&code.number(0));
        let votes =
            is(Stop::Reduce, Collective::default()) && code.known_number(&shape) == Some(kind.into()) && has_no_count();
        let [result, group] = if votes || is(Stop::SyncAll, Collective::default()) {
            if waiting.next().is_some() {
                return Err("a warp may come to a barrier in parts".into());
            }
            if votes {
                self.vote_at_barrier(lanes)?
            } else {
                code.effect(Op::Barrier, &[]);
                [code.number(0), code.number(0)]
            }
        } else {
            if waiting.any(|block| self.steps.may_collect.contains(&block)) {
                return Err("a warp may come to its collectives in parts".into());
            }
            if self.is_checked {
                self.tell_watch(crate::helpers::warp_checks::collective as _, lanes, state.live());
            }
            let collective = COLLECTIVES.into_iter().find(|&it| is(Stop::Collective, it) || is(Stop::Converge, it));
            [
                self.collect(
                    collective.ok_or("it has a counted barrier, a numbered one, a match or a matrix product")?,
                    lanes,
                )?,
                Shape::uniform(lanes),
            ]
        };
        self.thread.insert(offset_of!(Thread, result), result);
        self.thread.insert(offset_of!(Thread, group), group);
        Ok(())
    }

    /// How many of the block's threads voted for, and how many voted.
    fn vote_at_barrier(&self, lanes: Val) -> Result<[Shape; 2]> {
        let (code, team) = (self.code, self.code.pure(Op::Address(Place::Team, 0), &[]));
        let ayes = code.truth(&code.truncated(&self.thread_field(offset_of!(Thread, value))?), 32);
        let [casting, cast] = [offset_of!(Team, casting), offset_of!(Team, cast)].map(|at| [at as i32, at as i32 + 4]);
        for (offset, lanes) in casting.into_iter().zip([code.int(Int::And, 32, ayes, lanes), lanes]) {
            let sum =
                code.int(Int::Add, 32, code.effect(Op::Load(4, offset), &[team]), code.pure(Op::CountOnes, &[lanes]));
            code.effect(Op::Store(4, offset), &[team, sum]);
        }
        code.effect(Op::Barrier, &[]);
        Ok(cast.map(|offset| Shape::uniform(code.effect(Op::Load(4, offset), &[team]))))
    }

    fn collect(&self, collective: Collective, lanes: Val) -> Result<Shape> {
        let (code, value) = (self.code, self.code.truncated(&self.thread_field(offset_of!(Thread, value))?));
        let from = |value: &Shape, sources: &Shape| {
            let [low, high] = code.vectors(value, 32)[..] else { unreachable!("32-bit lanes take two vectors") };
            Shape::Vector(
                code.vectors(sources, 32).iter().map(|&it| code.pure(Op::Permute, &[it, low, high])).collect(),
            )
        };
        let among = |otherwise| code.mix(lanes, &value, &code.number(otherwise), 32);
        let (op, neutral) = match collective {
            Collective::Shuffle => return Ok(from(&among(0), &self.thread_field(offset_of!(Thread, detail))?)),
            Collective::Ballot => return Ok(Shape::uniform(code.int(Int::And, 32, code.truth(&value, 32), lanes))),
            Collective::And => (Int::And, ones(32)),
            Collective::Or => (Int::Or, 0),
            Collective::Xor => (Int::Xor, 0),
            Collective::MinSigned => (Int::SMin, ones(31)),
            Collective::MaxSigned => (Int::SMax, 1 << 31),
            Collective::MinUnsigned => (Int::UMin, ones(32)),
            Collective::MaxUnsigned => (Int::UMax, 0),
            _ => (Int::Add, 0),
        };
        let fold =
            |all: Shape, bit: u32| code.exact(op, 32, &all, &from(&all, &code.numbers(32, |it| it as u64 ^ 1 << bit)));
        Ok(code.common((0..5).fold(among(neutral), fold), 32))
    }
}

/// Those that `collect` performs.
const COLLECTIVES: [Collective; 10] = {
    use Collective::*;
    [Ballot, Shuffle, Add, And, Or, Xor, MinSigned, MaxSigned, MinUnsigned, MaxUnsigned]
};
