//! Cranelift's instruction builder, wrapped so that expressions can nest.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I64};
use cranelift_codegen::ir::{self, *};
use std::cell::RefCell;

pub struct Emitter<'a> {
    cursor: RefCell<FuncCursor<'a>>,
}

/// A value, or a number that takes the type of the value beside it.
pub trait Argument: Copy {
    fn beside(self, other: Value, emitter: &Emitter) -> Value;
}

impl Argument for Value {
    fn beside(self, _: Value, _: &Emitter) -> Value {
        self
    }
}

impl Argument for i64 {
    fn beside(self, other: Value, emitter: &Emitter) -> Value {
        emitter.constant(emitter.type_of(other), self as u64)
    }
}

impl Argument for f64 {
    fn beside(self, other: Value, emitter: &Emitter) -> Value {
        match emitter.type_of(other) {
            F32 => emitter.constant(F32, (self as f32).to_bits()),
            _ => emitter.constant(F64, self.to_bits()),
        }
    }
}

macro_rules! unary {
    ($($name:ident)*) => {$(
        pub fn $name(&self, x: Value) -> Value {
            self.cursor.borrow_mut().ins().$name(x)
        }
    )*};
}

macro_rules! binary {
    ($($name:ident)*) => {$(
        pub fn $name(&self, x: Value, y: impl Argument) -> Value {
            let y = y.beside(x, self);
            self.cursor.borrow_mut().ins().$name(x, y)
        }
    )*};
}

macro_rules! conversions {
    ($($name:ident)*) => {$(
        pub fn $name(&self, to: Type, x: Value) -> Value {
            self.cursor.borrow_mut().ins().$name(to, x)
        }
    )*};
}

pub fn integer(bits: u32) -> Type {
    Type::int(bits.max(8) as u16).expect("values have these sizes")
}

impl<'a> Emitter<'a> {
    pub fn new(function: &'a mut Function) -> Emitter<'a> {
        Emitter { cursor: RefCell::new(FuncCursor::new(function)) }
    }

    unary!(iabs bnot clz popcnt bitrev fneg fabs sqrt ceil floor trunc nearest);
    binary!(iadd isub imul umulhi smulhi udiv sdiv urem srem umin umax smin smax band bor bxor ishl ushr sshr);
    binary!(fadd fsub fmul fdiv fmin fmax fcopysign);
    conversions!(fcvt_to_sint_sat fcvt_to_uint_sat fcvt_from_sint fcvt_from_uint);

    /// For the instructions that have no method here.
    pub fn with<T>(&self, build: impl FnOnce(&mut FuncCursor<'a>) -> T) -> T {
        build(&mut self.cursor.borrow_mut())
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.cursor.borrow().func.dfg.value_type(value)
    }

    pub fn constant(&self, ty: Type, bits: impl Into<u64>) -> Value {
        let bits = bits.into();
        self.with(|at| match ty {
            F32 => at.ins().f32const(Ieee32::with_bits(bits as u32)),
            F64 => at.ins().f64const(Ieee64::with_bits(bits)),
            _ => at.ins().iconst(ty, (bits & u64::MAX >> (64 - ty.bits())) as i64),
        })
    }

    /// The number, if `value` is an integer constant.
    pub fn known(&self, value: Value) -> Option<u64> {
        if let InstructionData::UnaryImm { imm, .. } = self.source(value)? { Some(imm.bits() as u64) } else { None }
    }

    fn source(&self, value: Value) -> Option<InstructionData> {
        let graph = &self.cursor.borrow().func.dfg;
        Some(graph.insts[graph.value_def(value).inst()?])
    }

    /// An integer as another plus a constant.
    pub fn displaced(&self, value: Value) -> (Value, i64) {
        match self.source(value) {
            Some(InstructionData::Binary { opcode: Opcode::Iadd, args: [base, offset] }) => {
                self.known(offset).map_or((value, 0), |offset| (base, offset as i64))
            }
            _ => (value, 0),
        }
    }

    /// The opposite of a byte that is 0 or 1.
    pub fn not(&self, truth: Value) -> Value {
        match self.source(truth) {
            Some(InstructionData::IntCompare { cond, args: [x, y], .. }) => self.icmp(cond.complement(), x, y),
            _ => self.bxor(truth, 1),
        }
    }

    pub fn icmp(&self, condition: IntCC, x: Value, y: impl Argument) -> Value {
        let y = y.beside(x, self);
        self.with(|at| at.ins().icmp(condition, x, y))
    }

    pub fn fcmp(&self, condition: FloatCC, x: Value, y: impl Argument) -> Value {
        let y = y.beside(x, self);
        self.with(|at| at.ins().fcmp(condition, x, y))
    }

    pub fn is_nan(&self, x: Value) -> Value {
        self.fcmp(FloatCC::Unordered, x, x)
    }

    pub fn select(&self, condition: Value, yes: impl Argument, no: Value) -> Value {
        let yes = yes.beside(no, self);
        self.with(|at| at.ins().select(condition, yes, no))
    }

    /// The same bits as another type of the same size.
    pub fn cast(&self, to: Type, x: Value) -> Value {
        if self.type_of(x) == to { x } else { self.with(|at| at.ins().bitcast(to, MemFlagsData::new(), x)) }
    }

    /// Cuts or extends a value's bits to fit another type.
    pub fn resize(&self, to: Type, x: Value, signed: bool) -> Value {
        let from = self.type_of(x);
        if from.bits() == to.bits() {
            return self.cast(to, x);
        }
        let (x, size) = (self.cast(from.as_int(), x), to.as_int());
        let resized = self.with(|at| match (to.bits() < from.bits(), signed) {
            (true, _) => at.ins().ireduce(size, x),
            (false, true) => at.ins().sextend(size, x),
            (false, false) => at.ins().uextend(size, x),
        });
        self.cast(to, resized)
    }

    /// The same number as another float type.
    pub fn refloat(&self, to: Type, x: Value) -> Value {
        match (self.type_of(x), to) {
            (F32, F64) => self.with(|at| at.ins().fpromote(F64, x)),
            (F64, F32) => self.with(|at| at.ins().fdemote(F32, x)),
            _ => x,
        }
    }

    /// Loads from our own structures, which cannot fault.
    pub fn field(&self, ty: Type, base: Value, offset: usize) -> Value {
        self.with(|at| at.ins().load(ty, MemFlagsData::new().with_notrap(), base, offset as i32))
    }

    pub fn load(&self, ty: Type, address: Value, offset: i32) -> Value {
        self.with(|at| at.ins().load(ty, MemFlagsData::new(), address, offset))
    }

    pub fn store(&self, value: Value, address: Value, offset: i32) {
        self.with(|at| at.ins().store(MemFlagsData::new(), value, address, offset));
    }

    pub fn set_field(&self, value: Value, base: Value, offset: usize) {
        self.store(value, base, offset as i32);
    }

    /// Calls a helper. Arguments and result are 64-bit words.
    pub fn helper(&self, function: *const (), arguments: &[Value]) -> Value {
        let arguments: Vec<_> = arguments.iter().map(|&argument| self.resize(I64, argument, false)).collect();
        let address = self.word(function as u64);
        self.with(|at| {
            let mut signature = Signature::new(at.func.signature.call_conv);
            signature.params.resize(arguments.len(), AbiParam::new(I64));
            signature.returns.push(AbiParam::new(I64));
            let known = at.func.dfg.signatures.iter().find(|(_, known)| **known == signature).map(|(known, _)| known);
            let signature = known.unwrap_or_else(|| at.func.import_signature(signature));
            let call = at.ins().call_indirect(signature, address, &arguments);
            at.func.dfg.first_result(call)
        })
    }

    pub fn word(&self, bits: u64) -> Value {
        self.constant(I64, bits)
    }

    pub fn block(&self) -> ir::Block {
        self.with(|at| at.func.dfg.make_block())
    }

    pub fn parameter(&self, block: ir::Block, ty: Type) -> Value {
        self.with(|at| at.func.dfg.append_block_param(block, ty))
    }

    pub fn start(&self, block: ir::Block) {
        self.with(|at| {
            at.func.layout.append_block(block);
            at.goto_bottom(block);
        });
    }

    pub fn jump(&self, to: ir::Block, arguments: &[BlockArg]) {
        self.with(|at| at.ins().jump(to, arguments));
    }

    pub fn branch(&self, condition: Value, yes: ir::Block, no: ir::Block) {
        self.with(|at| at.ins().brif(condition, yes, &[], no, &[]));
    }

    pub fn switch(&self, index: Value, cases: &[ir::Block], otherwise: ir::Block) {
        self.with(|at| {
            let graph = &mut at.func.dfg;
            let cases: Vec<_> = cases.iter().map(|&block| graph.block_call(block, &[])).collect();
            let table = JumpTableData::new(graph.block_call(otherwise, &[]), &cases);
            let table = at.func.create_jump_table(table);
            at.ins().br_table(index, table);
        });
    }
}
