//! Loads, stores and calls. Cranelift has no masks or gathers, so all but whole vectors go through `run::masked`.

use super::vector::integers;
use super::{Parts, Writer};
use crate::codegen::emit::integer;
use crate::codegen::vector::ir::{Op, Scattered, Val, ones};
use crate::run::masked;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32X4, I64};
use cranelift_codegen::ir::{InstBuilder, Value};

impl Writer<'_> {
    /// Stores quarters in the scratch memory, from one of its vectors on, and returns where.
    pub fn set_down(&self, vector: i32, quarters: &[Value]) -> Value {
        let address = self.with(|at| at.ins().stack_addr(I64, self.scratch, 64 * vector));
        self.store_quarters(address, quarters);
        address
    }

    fn store_quarters(&self, address: Value, quarters: &[Value]) {
        quarters.iter().zip(0..).for_each(|(&quarter, at)| self.store(quarter, address, 16 * at));
    }

    fn load_quarters(&self, address: Value) -> Parts {
        (0..4).map(|at| self.load(I32X4, address, 16 * at)).collect()
    }

    /// A vector's lanes that are in a mask, and whether those are all of them and fill it.
    fn coverage(&self, bytes: u8, mask: Option<&Val>) -> (Value, Value) {
        let all = ones(if bytes == 8 { 8 } else { 16 });
        let lanes = mask.map_or_else(|| self.word(all), |&mask| self.band(self.word_of(mask), all as i64));
        (lanes, self.icmp(IntCC::Equal, lanes, if bytes < 4 { -1 } else { all as i64 }))
    }

    /// `usual` if the condition holds, and otherwise what `rare` gives.
    fn unless(&self, condition: Value, usual: Value, rare: impl FnOnce() -> Value) -> Value {
        let (aside, join) = (self.block(), self.block());
        self.with(|at| at.ins().brif(condition, join, &[usual.into()], aside, &[]));
        self.start(aside);
        self.with(|at| at.func.layout.set_cold(aside));
        self.jump(join, &[rare().into()]);
        self.start(join);
        self.parameter(join, I64)
    }

    fn scattered(&self, helper: *const (), how: Scattered, args: &[Val], data: Value) {
        let (indices, lanes) = (self.set_down(1, &self.get(args[1])), self.word_of(args[args.len() - 1]));
        let [bytes, width, scale] = [how.bytes, if how.wide { 8 } else { 4 }, how.scale].map(u64::from);
        self.helper(
            helper,
            &[data, self.word_of(args[0]), indices, lanes, self.word(bytes | width << 8 | scale << 16)],
        );
    }

    /// `None` if the operation is not one of this file's.
    pub fn access(&self, op: Op, args: &[Val]) -> Option<Parts> {
        let (at, element) =
            (|offset| self.iadd(self.word_of(args[0]), i64::from(offset)), |it| integer(8 * u32::from(it)));
        let scratch = || self.set_down(0, &[]);
        match op {
            Op::Argument(bytes, offset) | Op::Load(bytes, offset) => {
                let value = self.load(element(bytes), self.word_of(args[0]), offset);
                return Some(Parts::from_slice(&[self.resize(I64, value, false)]));
            }
            Op::LoadSplat(bytes, offset) => {
                let splat = |address| self.splat(integers(bytes == 8), self.load(element(bytes), address, 0));
                let Some(&mask) = args.get(1) else { return Some(Parts::from_slice(&[splat(at(offset)); 4])) };
                let all = splat(self.select(self.coverage(bytes, Some(&mask)).0, at(offset), scratch()));
                return Some(self.spread(bytes == 8, mask).iter().map(|&lanes| self.band(all, lanes)).collect());
            }
            Op::LoadLanes(4 | 8, offset) if args.len() == 1 => return Some(self.load_quarters(at(offset))),
            Op::LoadLanes(bytes, offset) => {
                let ((lanes, is_whole), address) = (self.coverage(bytes, args.get(1)), at(offset));
                let rare = || self.helper(masked::load as _, &[scratch(), address, self.word(bytes.into()), lanes]);
                return Some(self.load_quarters(self.unless(is_whole, address, rare)));
            }
            Op::Gather(how) => {
                self.scattered(masked::gather as _, how, args, scratch());
                return Some(self.load_quarters(scratch()));
            }
            Op::Store(bytes, offset) => {
                self.store(self.resize(element(bytes), self.word_of(args[1]), false), self.word_of(args[0]), offset);
            }
            Op::StoreLanes(4 | 8, offset) if args.len() == 2 => self.store_quarters(at(offset), &self.get(args[1])),
            Op::StoreLanes(bytes, offset) => {
                let ((lanes, is_whole), address) = (self.coverage(bytes, args.get(2)), at(offset));
                self.store_quarters(self.select(is_whole, address, scratch()), &self.get(args[1]));
                let rare = || self.helper(masked::store as _, &[scratch(), address, self.word(bytes.into()), lanes]);
                self.unless(is_whole, address, rare);
            }
            Op::Scatter(how) => self.scattered(masked::scatter as _, how, args, self.set_down(0, &self.get(args[2]))),
            Op::Call { function, helper } => {
                _ = self.helper(function as _, &[self.team, self.word_of(args[0]), self.word(helper)])
            }
            _ => return None,
        }
        Some(Parts::new())
    }
}
