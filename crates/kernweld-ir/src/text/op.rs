//! An operation as one dotted word.

use crate::program::ProgramOp;
use crate::*;
use std::fmt;

/// The operations that are a word and nothing more.
const PLAIN: [(&str, Op); 14] = [
    ("argument_at", Op::ArgumentAt),
    ("opaque", Op::Opaque),
    ("select", Op::Select),
    ("sext", Op::Extend(Sign::Signed)),
    ("zext", Op::Extend(Sign::Unsigned)),
    ("truncate", Op::Truncate),
    ("pack", Op::Pack),
    ("high", Op::High),
    ("permute", Op::Permute),
    ("warp_sync", Op::WarpSync),
    ("active_lanes", Op::ActiveLanes),
    ("await_grid", Op::AwaitGrid),
    ("release_grid", Op::ReleaseGrid),
    ("fail", Op::Fail),
];

impl fmt::Display for Access {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let usual = Access::to(self.space);
        let words = [
            (self.space.word(), true),
            (self.order.word(), self.order != usual.order),
            (self.scope.word(), self.scope != usual.scope),
            (self.cache.word(), self.cache != usual.cache),
        ];
        words.iter().filter(|word| word.1).try_for_each(|word| write!(out, ".{}", word.0))
    }
}

impl fmt::Display for Op {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Op::Argument(offset) => write!(out, "argument.{offset}"),
            Op::Special(special) => out.write_str(special.word()),
            Op::Address(Region::Variable(index)) => write!(out, "address.variable.{index}"),
            Op::Address(Region::Table(index)) => write!(out, "address.table.{index}"),
            Op::Address(Region::Shared) => out.write_str("address.shared"),
            Op::Address(Region::Local) => out.write_str("address.local"),
            Op::Unary(op) => out.write_str(op.word()),
            Op::Binary(op) => out.write_str(op.word()),
            Op::Compare(test) => out.write_str(test.word()),
            Op::Float(op, number, mode) => write!(out, "{}.{}{}", number.word(), op.word(), mode.suffix()),
            Op::FloatCompare(test, number, mode) => write!(out, "{}.{}{}", number.word(), test.word(), mode.suffix()),
            Op::Convert(to, from, mode) => write!(out, "{}.from.{}{}", to.word(), from.word(), mode.suffix()),
            Op::ToGeneric(space) => write!(out, "generic_from.{}", space.word()),
            Op::FromGeneric(space) => write!(out, "generic_to.{}", space.word()),
            Op::IsIn(space) => write!(out, "is_in.{}", space.word()),
            Op::Load(access) => write!(out, "load{access}"),
            Op::Store(access) => write!(out, "store{access}"),
            Op::Atomic(atomic, number, access) => write!(out, "atomic.{}.{}{access}", atomic.word(), number.word()),
            Op::Fence(order, scope) => write!(out, "fence.{}.{}", order.word(), scope.word()),
            Op::Barrier(kind, company) => write!(out, "barrier.{}.{}", kind.word(), company.word()),
            Op::Shuffle(shuffle) => write!(out, "shuffle.{}", shuffle.word()),
            Op::Vote(vote) => write!(out, "vote.{}", vote.word()),
            Op::Call(name) => write!(out, "call.{name}"),
            Op::Native(Native { op, modifiers, shape }) => write!(out, "native.{shape}.{}.{modifiers}", op.word()),
            Op::Program(op) => op.fmt(out),
            plain => out.write_str(PLAIN.iter().find(|entry| entry.1 == *plain).ok_or(fmt::Error)?.0),
        }
    }
}

/// These are never parsed: text stands for a lone kernel.
impl fmt::Display for ProgramOp {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            ProgramOp::Address(index) => write!(out, "address.symbol.{index}"),
            ProgramOp::Call(index) => write!(out, "call.{index}"),
            ProgramOp::Stop(why) => write!(out, "stop.{}", why.word()),
            ProgramOp::Setting(setting) => out.write_str(setting.word()),
            ProgramOp::IsConstant => out.write_str("is_constant"),
            ProgramOp::Clock => out.write_str("clock"),
            ProgramOp::Sleep => out.write_str("sleep"),
        }
    }
}

fn access(words: &[&str]) -> Option<Access> {
    let (space, rest) = words.split_first()?;
    rest.iter().try_fold(Access::to(word(space)?), |access, it| {
        let order = word(it).map(|order| Access { order, ..access });
        let scope = word(it).map(|scope| Access { scope, ..access });
        order.or(scope).or(word(it).map(|cache| Access { cache, ..access }))
    })
}

fn word<T: Spelled>(word: &str) -> Option<T> {
    T::from_word(word)
}

pub(super) fn parse(text: &str) -> Option<Op> {
    let plain = PLAIN.iter().find(|entry| entry.0 == text).map(|entry| entry.1.clone());
    let whole = || word(text).map(Op::Binary).or(word(text).map(Op::Compare)).or(word(text).map(Op::Unary));
    if let Some(op) = plain.or_else(whole).or_else(|| word(text).map(Op::Special)) {
        return Some(op);
    }
    let mode = |words: &[&str]| Mode::from_words(words.iter().copied());
    Some(match text.split('.').collect::<Vec<_>>()[..] {
        ["argument", offset] => Op::Argument(offset.parse().ok()?),
        ["address", "variable", index] => Op::Address(Region::Variable(index.parse().ok()?)),
        ["address", "table", index] => Op::Address(Region::Table(index.parse().ok()?)),
        ["address", "shared"] => Op::Address(Region::Shared),
        ["address", "local"] => Op::Address(Region::Local),
        ["generic_from", space] => Op::ToGeneric(word(space)?),
        ["generic_to", space] => Op::FromGeneric(word(space)?),
        ["is_in", space] => Op::IsIn(word(space)?),
        ["load", ref rest @ ..] => Op::Load(access(rest)?),
        ["store", ref rest @ ..] => Op::Store(access(rest)?),
        ["atomic", atomic, number, ref rest @ ..] => Op::Atomic(word(atomic)?, word(number)?, access(rest)?),
        ["fence", order, scope] => Op::Fence(word(order)?, word(scope)?),
        ["barrier", kind, company] => Op::Barrier(word(kind)?, word(company)?),
        ["shuffle", shuffle] => Op::Shuffle(word(shuffle)?),
        ["vote", vote] => Op::Vote(word(vote)?),
        ["call", name] => Op::Call(name.into()),
        ["native", shape, op, ref rest @ ..] => {
            Op::Native(Native { op: word(op)?, modifiers: rest.join(".").into(), shape: shape.into() })
        }
        [to, "from", from, ref rest @ ..] => Op::Convert(word(to)?, word(from)?, mode(rest)?),
        [number, op, ref rest @ ..] => match word(op) {
            Some(op) => Op::Float(op, word(number)?, mode(rest)?),
            None => Op::FloatCompare(word(op)?, word(number)?, mode(rest)?),
        },
        _ => return None,
    })
}
