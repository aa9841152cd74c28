//! PTX to Cranelift's IR. To add an instruction, add a line to `Lower::instruction` and a method beside its kin.

mod atomic;
mod bits;
mod call;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod memory;
mod operand;
mod product;
mod special;
mod straight;
mod sync;

use super::emit::Emitter;
use super::program::{Program, Routine};
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{self, AbiParam, FuncRef, Signature, Value};
use cranelift_codegen::isa::CallConv;
use kernweld_ptx::{Instruction, Operand, Type};
use operand::Registers;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
pub use straight::{Run, Straight, straight};

/// Why an instruction cannot be run.
type Result<T = ()> = std::result::Result<T, String>;

/// A kernel takes its context. A device function also takes its thread and frame, and says whether it suspended.
pub fn signature(routine: &Routine, convention: CallConv) -> Signature {
    let mut signature = Signature::new(convention);
    signature.params.resize(if routine.function.is_kernel { 1 } else { 3 }, AbiParam::new(I64));
    signature.returns.extend((!routine.function.is_kernel).then_some(AbiParam::new(I8)));
    signature
}

pub fn function(
    program: &Program,
    routine: &Routine,
    callees: FxHashMap<usize, FuncRef>,
    ir: &mut ir::Function,
) -> Result {
    let emit = Emitter::new(ir);
    let (context, thread, frame, leave) = control::prologue(&emit, program, routine);
    let registers = RefCell::new(Registers::new(routine.body));
    Lower { emit, program, routine, callees, context, thread, frame, leave, registers }.body()
}

struct Lower<'a> {
    emit: Emitter<'a>,
    program: &'a Program<'a>,
    routine: &'a Routine<'a>,
    callees: FxHashMap<usize, FuncRef>,
    context: Value,
    thread: Value,
    frame: Value,
    /// Where control goes when the thread stops: to the next thread in a kernel, and to the caller elsewhere.
    leave: ir::Block,
    registers: RefCell<Registers>,
}

impl<'a> std::ops::Deref for Lower<'a> {
    type Target = Emitter<'a>;

    fn deref(&self) -> &Emitter<'a> {
        &self.emit
    }
}

impl Lower<'_> {
    /// Lowers an instruction that does not suspend.
    fn instruction(&self, op: &Op) -> Result {
        let on_floats = op.source.ty().is_some_and(Type::is_float);
        let is_word = op.source.ty().is_some_and(|ty| ty.bits() == 32);
        match op.opcode() {
            "mul24" | "mad24" | "lop3" | "shf" | "fns" | "bmsk" | "szext" | "prmt" if !is_word => Err(unsupported()),
            "add" | "sub" | "mul" | "mad" | "div" | "min" | "max" | "abs" | "neg" if on_floats => self.float(op),
            "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" => self.float(op),
            "add" | "addc" | "sub" | "subc" => self.add(op),
            "mul" | "mad" | "madc" | "mul24" | "mad24" => self.multiply(op),
            "div" | "rem" => self.divide(op),
            "min" | "max" | "abs" | "neg" | "sad" => self.order(op),
            "dp4a" | "dp2a" => self.dot_product(op),
            "and" | "or" | "xor" | "not" | "cnot" | "lop3" => self.logic(op),
            "shl" | "shr" | "shf" => self.shift(op),
            "popc" | "clz" | "brev" | "bfind" | "fns" => self.scan_bits(op),
            "bfe" | "bfi" | "bmsk" | "szext" => self.bit_field(op),
            "prmt" => self.permute(op),
            "setp" | "set" => self.compare(op),
            "selp" | "slct" => self.choose(op),
            "testp" => self.classify(op),
            "mov" => self.mov(op),
            "cvt" => self.convert(op),
            "ld" | "ldu" | "st" => self.access(op),
            "cvta" | "isspacep" => self.address_space(op),
            "atom" | "red" => self.atomic(op),
            "membar" | "fence" => self.fence(op),
            "call" => self.call(op),
            "trap" | "brkpt" => self.trap(op),
            // Hints. A launch starts only when those before it have finished, which is all that `griddepcontrol` asks.
            "prefetch" | "prefetchu" | "griddepcontrol" | "pmevent" | "applypriority" | "discard" => op.accept_all(),
            "createpolicy" => self.result(op, Type::B64, self.word(0)).and_then(|()| op.accept_all()),
            _ => Err(unsupported()),
        }
    }
}

fn unsupported() -> String {
    "is not supported".into()
}

/// An instruction being lowered. It notes which modifiers were asked about, so that none is silently ignored.
struct Op<'a> {
    source: &'a Instruction,
    understood: Cell<u64>,
}

impl<'a> Op<'a> {
    fn lower(source: &'a Instruction, lower: impl FnOnce(&Op<'a>) -> Result) -> Result {
        let op = Op { source, understood: Cell::new(0) };
        let leftover = |()| match source.modifiers.get(op.understood.get().trailing_ones() as usize) {
            Some(modifier) => Err(format!("is not supported with .{modifier}")),
            None => Ok(()),
        };
        lower(&op).and_then(leftover).map_err(|why| format!("line {}: `{}` {why}", source.position.line, source.name()))
    }

    fn opcode(&self) -> &'a str {
        &self.source.opcode
    }

    fn line(&self) -> u64 {
        self.source.position.line.into()
    }

    /// Takes the modifiers that `test` picks as understood, and says whether there were any.
    fn accept(&self, test: impl Fn(&str) -> bool) -> bool {
        let modifiers = self.source.modifiers.iter().take(64).enumerate();
        let picked = modifiers.fold(0, |picked, (index, word)| picked | u64::from(test(word)) << index);
        self.understood.set(self.understood.get() | picked);
        picked != 0
    }

    fn accept_all(&self) -> Result {
        self.accept(|_| true);
        Ok(())
    }

    fn has(&self, modifier: &str) -> bool {
        self.accept(|word| word == modifier)
    }

    /// The meaning of the first of these modifiers that is present.
    fn pick<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(modifier, _)| self.has(modifier)).map(|&(_, meaning)| meaning)
    }

    fn require<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.pick(choices).ok_or_else(unsupported)
    }

    fn type_at(&self, index: usize) -> Result<Type> {
        let ty = self.source.types().nth(index).filter(|ty| ty.bits() <= 64).ok_or_else(unsupported)?;
        self.has(ty.name());
        Ok(ty)
    }

    fn ty(&self) -> Result<Type> {
        self.type_at(0)
    }

    fn operand(&self, index: usize) -> Result<&'a Operand> {
        self.source.operands.get(index).ok_or_else(|| "has too few operands".into())
    }
}
