//! One of Cranelift's scalar instructions, for a warp.

use super::Translator;
use super::control::State;
use super::memory::Access;
use super::shape::Shape;
use crate::codegen::lower::Run;
use crate::codegen::vector::ir::{Facts, Float, Int, Op, Val, ones};
use crate::helpers::elementary;
use crate::run::abi::Context;
use crate::run::lanes;
use cranelift_codegen::ir::{AtomicRmwOp, Inst, InstructionData, Opcode, Value};
use std::mem::offset_of;

type Result<T = ()> = std::result::Result<T, String>;

const INTEGERS: [(Opcode, Int); 17] = [
    (Opcode::Iadd, Int::Add),
    (Opcode::Isub, Int::Sub),
    (Opcode::Imul, Int::Mul),
    (Opcode::Band, Int::And),
    (Opcode::Bor, Int::Or),
    (Opcode::Bxor, Int::Xor),
    (Opcode::Ishl, Int::Shl),
    (Opcode::Ushr, Int::Shr),
    (Opcode::Sshr, Int::Sar),
    (Opcode::Umin, Int::UMin),
    (Opcode::Umax, Int::UMax),
    (Opcode::Smin, Int::SMin),
    (Opcode::Smax, Int::SMax),
    (Opcode::Udiv, Int::UDiv),
    (Opcode::Sdiv, Int::SDiv),
    (Opcode::Urem, Int::URem),
    (Opcode::Srem, Int::SRem),
];

const FLOATS: [(Opcode, Float); 10] = [
    (Opcode::Fadd, Float::Add),
    (Opcode::Fsub, Float::Sub),
    (Opcode::Fmul, Float::Mul),
    (Opcode::Fdiv, Float::Div),
    (Opcode::Fma, Float::Fma),
    (Opcode::Sqrt, Float::Sqrt),
    (Opcode::Nearest, Float::Nearest),
    (Opcode::Floor, Float::Floor),
    (Opcode::Ceil, Float::Ceil),
    (Opcode::Trunc, Float::Trunc),
];

fn find<T: Copy>(table: &[(Opcode, T)], opcode: Opcode) -> Option<T> {
    table.iter().find(|entry| entry.0 == opcode).map(|entry| entry.1)
}

impl<'a> Translator<'a> {
    pub fn straight(&mut self, run: &Run, lanes: Val, inputs: &[Shape], state: &State) -> Result {
        self.spend(run.code.len())?;
        self.thread.clear();
        run.inputs.iter().zip(inputs).for_each(|(&value, shape)| self.shapes[value] = Some(shape.clone()));
        for &inst in &run.code {
            let permit = self.permit(inst);
            let shape = self.instruction(inst, permit.unwrap_or(lanes), state)?;
            if let Some(&result) = self.source.function.dfg.inst_results(inst).first() {
                let or_zero = |shape| match permit {
                    Some(permit) => self.code.mix(permit, &shape, &self.code.number(0), self.width(result).max(32)),
                    None => shape,
                };
                self.shapes[result] = shape.map(or_zero);
            }
        }
        Ok(())
    }

    pub fn shape(&self, value: Value) -> Result<Shape> {
        self.shapes[value].clone().ok_or_else(|| "it hands a helper its thread or its block".into())
    }

    fn width(&self, value: Value) -> u32 {
        self.source.function.dfg.value_type(value).bits()
    }

    /// The arguments of the instruction that made a value, if it is of this kind.
    pub fn made_by(&self, value: Value, opcode: Opcode) -> Option<&'a [Value]> {
        let graph = &self.source.function.dfg;
        graph.value_def(value).inst().filter(|&inst| graph.insts[inst].opcode() == opcode).map(|it| graph.inst_args(it))
    }

    fn instruction(&mut self, inst: Inst, lanes: Val, state: &State) -> Result<Option<Shape>> {
        let (code, source, graph) = (self.code, self.source, &self.source.function.dfg);
        let (data, args) = (graph.insts[inst], graph.inst_args(inst));
        let result = graph.inst_results(inst).first().map(|&result| graph.value_type(result));
        let (bits, offset) = (result.map_or(0, |ty| ty.bits()), data.load_store_offset().unwrap_or(0));
        let address = |base| Result::Ok(code.exact_by(Int::Add, 64, &self.shape(base)?, i64::from(offset) as u64));
        Ok(Some(match (data.opcode(), args) {
            (Opcode::Load, &[base]) if base == source.context => self.context_field(offset as usize, bits),
            (Opcode::Load, &[base]) if base == source.thread => self.thread_field(offset as usize)?,
            (Opcode::Store, &[_, base]) if base == source.context && offset as usize == offset_of!(Context, stops) => {
                return Ok(None);
            }
            (Opcode::Store, &[value, base]) if base == source.thread => {
                return self.set_thread_field(offset as usize, value, lanes, state).map(|()| None);
            }
            (Opcode::Load, &[base]) => {
                let (address, bytes, is_float) =
                    (address(base)?, bits as u8 / 8, result.is_some_and(|it| it.is_float()));
                self.argument(&address, bytes)
                    .unwrap_or_else(|| code.access(Access { lanes, bytes, stored: None, is_float }, &address))
            }
            (Opcode::Store, &[value, base]) => {
                let (bytes, stored) = (self.width(value) as u8 / 8, Some(&self.shape(value)?));
                code.access(Access { lanes, bytes, stored, is_float: false }, &address(base)?)
            }
            (Opcode::CallIndirect, &[_, context, thread, ref rest @ ..])
                if self.is_checked && (context, thread) == (source.context, source.thread) =>
            {
                self.check_call(inst, rest, lanes)?
            }
            (Opcode::CallIndirect, &[helper, ref rest @ ..]) if rest.len() <= lanes::ARGUMENTS => {
                let helper = code.known_number(&self.shape(helper)?).ok_or("it calls through a pointer")?;
                match elementary::for_warp(helper) {
                    Some(function) => {
                        let x = code.truncated(&self.shape(rest[0])?);
                        code.extended(&code.call_in_place(function, lanes, &x), false, u32::MAX)
                    }
                    None => self.each_lane(helper as _, lanes, rest, &[], bits)?,
                }
            }
            (Opcode::Fence, _) => self.each_lane(lanes::fence as _, code.constant(1), &[], &[], 64)?,
            (Opcode::AtomicLoad, _) if bits >= 32 => {
                self.each_lane(lanes::acquire as _, lanes, args, &[bits.into()], bits)?
            }
            (Opcode::AtomicStore, &[value, address]) if self.width(value) >= 32 => {
                let exchange = lanes::update(AtomicRmwOp::Xchg).expect("it has a helper");
                self.each_lane(exchange as _, lanes, &[address, value], &[self.width(value).into()], 64)?
            }
            (Opcode::AtomicCas, _) => {
                self.each_lane(lanes::compare_and_swap as _, lanes, args, &[bits.into()], bits)?
            }
            (Opcode::AtomicRmw, _) => {
                let update = data.atomic_rmw_op().and_then(lanes::update).ok_or("it has an unknown atomic")?;
                self.each_lane(update as _, lanes, args, &[bits.into()], bits)?
            }
            (opcode, _) => {
                let inputs = args.iter().map(|&it| self.shape(it)).collect::<Result<Vec<_>>>()?;
                let is_uniform = inputs.iter().all(|it| it.scalar().is_some());
                let shape = match self.arithmetic(data, args, &inputs, bits) {
                    Some(shape) => shape,
                    None => {
                        let rare = lanes::rare(opcode).ok_or_else(|| format!("it needs Cranelift's {opcode}"))?;
                        // The first lane stands for all, whether it is running or not.
                        let (lanes, both) =
                            (if is_uniform { code.constant(1) } else { lanes }, [args[0], args[args.len() - 1]]);
                        let shape = self.each_lane(rare as _, lanes, &both, &[bits.into()], bits)?;
                        let first = || code.pure(Op::FirstLane(bits == 64), &code.vectors(&shape, bits)[..1]);
                        return Ok(Some(if is_uniform { Shape::uniform(first()) } else { shape }));
                    }
                };
                if is_uniform { code.common(shape, bits.max(32)) } else { shape }
            }
        }))
    }

    /// A load of the launch's arguments, which nothing changes.
    fn argument(&self, address: &Shape, bytes: u8) -> Option<Shape> {
        let (base, offset) = self.code.displaced(address.scalar()?, 0);
        let is_inside = usize::try_from(offset).is_ok_and(|offset| offset + usize::from(bytes) <= self.argument_bytes);
        let facts = Facts { zeros: 0, most: ones(8 * u32::from(bytes)) };
        (is_inside && Some(base) == self.context_field(offset_of!(Context, args.start), 64).scalar())
            .then(|| Shape::uniform(self.code.pure_with(Op::Argument(bytes, offset), &[base], facts)))
    }

    fn each_lane(&self, helper: *const (), lanes: Val, args: &[Value], more: &[u64], bits: u32) -> Result<Shape> {
        let args = args.iter().map(|&it| Ok(self.resized(&self.shape(it)?, self.width(it), 64, false)));
        let args = args.chain(more.iter().map(|&it| Ok(self.code.number(it)))).collect::<Result<Vec<_>>>()?;
        Ok(self.resized(&self.code.call(helper, lanes, &args), 64, bits, false))
    }

    fn resized(&self, x: &Shape, from: u32, to: u32, is_signed: bool) -> Shape {
        let code = self.code;
        match (from, to) {
            _ if from == to => x.clone(),
            (64, _) => self.resized(&code.truncated(x), 32, to, false),
            (_, 64) => code.extended(&self.resized(x, from, 32, is_signed), is_signed, u32::MAX),
            _ if to < from => code.exact_by(Int::And, 32, x, ones(to)),
            _ if !is_signed => x.clone(),
            _ => {
                let spare = u64::from(32 - from);
                self.resized(&code.exact_by(Int::Sar, 32, &code.exact_by(Int::Shl, 32, x, spare), spare), 32, to, false)
            }
        }
    }

    fn integer(&self, op: Int, bits: u32, a: &Shape, b: &Shape) -> Option<Shape> {
        let is_signed = matches!(op, Int::Sar | Int::SMin | Int::SMax | Int::SDiv | Int::SRem);
        let [a, b] = [a, b].map(|x| self.resized(x, bits, bits.max(32), is_signed));
        Some(self.resized(&self.code.integer(op, bits.max(32), &a, &b)?, bits.max(32), bits, false))
    }

    /// An instruction with no effect. `None` if vectors cannot do it.
    fn arithmetic(&self, data: InstructionData, args: &[Value], x: &[Shape], bits: u32) -> Option<Shape> {
        use Opcode::*;
        let (code, opcode, from) = (self.code, data.opcode(), args.first().map_or(0, |&first| self.width(first)));
        let by = |op, x: &Shape, known: u64| self.integer(op, bits, x, &code.number(known));
        let (sign, held) = (1 << (bits.max(1) - 1), from.max(32));
        if let Some(op) = find(&FLOATS, opcode) {
            return Some(code.float(op, bits, &x.iter().collect::<Vec<_>>()));
        }
        Some(match (opcode, data) {
            (_, InstructionData::UnaryImm { imm, .. }) => code.number(imm.bits() as u64 & ones(bits)),
            (_, InstructionData::UnaryIeee32 { imm, .. }) => code.number(imm.bits().into()),
            (_, InstructionData::UnaryIeee64 { imm, .. }) => code.number(imm.bits()),
            (Bitcast, _) => x[0].clone(),
            (Uextend, _) if (from, bits) == (32, 64) => {
                // A shared address is clamped, which an access can test once for all lanes.
                let clamp = self.made_by(args[0], Umin).and_then(|parts| {
                    Some((self.shape(parts[0]).ok()?, code.known_number(&self.shape(parts[1]).ok()?)? as u32))
                });
                let (lanes, limit) = clamp.unwrap_or((x[0].clone(), u32::MAX));
                code.extended(&lanes, false, limit)
            }
            (Uextend | Sextend | Ireduce, _) => self.resized(&x[0], from, bits, opcode == Sextend),
            (Ishl | Ushr | Sshr, _) => {
                let amount = by(Int::And, &self.resized(&x[1], self.width(args[1]), bits, false), u64::from(bits - 1))?;
                self.integer(find(&INTEGERS, opcode)?, bits, &x[0], &amount)?
            }
            (Iabs, _) => {
                self.integer(Int::SMax, bits, &x[0], &self.integer(Int::Sub, bits, &code.number(0), &x[0])?)?
            }
            (Bnot, _) => by(Int::Xor, &x[0], ones(bits))?,
            (Umulhi | Smulhi, _) if bits < 64 => {
                let [a, b] = [0, 1].map(|index| self.resized(&x[index], bits, 64, opcode == Smulhi));
                self.resized(
                    &code.exact_by(Int::Shr, 64, &code.exact(Int::Mul, 64, &a, &b), bits.into()),
                    64,
                    bits,
                    false,
                )
            }
            (Clz, _) if bits >= 32 => Shape::Vector(code.each(Op::VectorLeadingZeros(bits == 64), bits, &[&x[0]])),
            (Popcnt, _) => {
                Shape::uniform(code.pure_with(Op::CountOnes, &[x[0].scalar()?], Facts { zeros: 0, most: 64 }))
            }
            (_, InstructionData::IntCompare { cond, .. }) => {
                let [a, b] = [0, 1].map(|index| self.resized(&x[index], from, held, cond != cond.unsigned()));
                code.compared(cond, held, &a, &b)
            }
            (_, InstructionData::FloatCompare { cond, .. }) => Shape::Mask(code.float_lanes(cond, from, &x[0], &x[1])),
            (Select, _) => code.selected(&x[0], held, &x[1], &x[2], bits.max(32)),
            (Fneg, _) => by(Int::Xor, &x[0], sign)?,
            (Fabs, _) => by(Int::And, &x[0], sign - 1)?,
            (Fcopysign, _) => code.exact(Int::Or, bits, &by(Int::And, &x[0], sign - 1)?, &by(Int::And, &x[1], sign)?),
            (Fmin | Fmax, _) => code.extreme(opcode == Fmin, bits, &x[0], &x[1]),
            (Fpromote, _) => code.promoted(&x[0]),
            (Fdemote, _) => code.demoted(&x[0]),
            (FcvtToSintSat | FcvtToUintSat, _) if bits >= 32 => {
                code.float_to_integer(&x[0], from, bits, opcode == FcvtToSintSat)
            }
            (FcvtFromSint | FcvtFromUint, _) => {
                // Scalar code goes by way of 64 bits, which vectors need not.
                let is_signed = opcode == FcvtFromSint;
                let narrow = [(Sextend, true), (Uextend, false)].into_iter().find_map(|(extension, was_signed)| {
                    Some((self.made_by(args[0], extension).filter(|_| is_signed || !was_signed)?[0], was_signed))
                });
                let (value, is_signed) = narrow.unwrap_or((args[0], is_signed));
                let from = self.width(value);
                code.integer_to_float(
                    &self.resized(&self.shape(value).ok()?, from, from.max(32), is_signed),
                    from.max(32),
                    bits,
                    is_signed,
                )?
            }
            _ => self.integer(find(&INTEGERS, opcode)?, bits, &x[0], &x[1])?,
        })
    }
}
