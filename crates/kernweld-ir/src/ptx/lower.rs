//! Writes one copy of a kernel's instructions as PTX. What depends on the code around it is left to the caller.

use super::compare::{flush_first, may_lose_nan, nan_test};
use super::divide::ByConstant;
use super::writer::{Writer, at, int, vector};
use crate::analysis::{Flow, Ranges};
use crate::*;
use kernweld_ptx::{self as ptx, Base, Guard, Operand, Reg, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Lowering<'a> {
    pub(super) kernel: &'a Kernel,
    /// The loaded values that the caller has fetched ahead of their place in the code.
    pub moved: FxHashSet<Value>,
    registers: FxHashMap<Value, Reg>,
    /// Edges write these, and a block copies them to its parameters. So no copy can clobber a value still in use.
    incoming: FxHashMap<Value, Reg>,
    /// Found only if a division needs them.
    ranges: Option<Ranges>,
}

/// The name of a kernel's table in any module that it is written into.
pub(super) fn table_name(table: &[u8]) -> ptx::Word {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    format!("table_{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(table)).into()
}

fn signed(sign: Sign, ty: Type) -> String {
    format!("{}{}", sign.word(), ty.bits())
}

/// The type of the register that holds a value.
fn held(ty: Type) -> &'static str {
    super::holder(ty.bits()).name()
}

impl<'a> Lowering<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let (moved, registers, incoming) = Default::default();
        Lowering { kernel, moved, registers, incoming, ranges: None }
    }

    /// The register that holds a value. A constant is put into a new one.
    pub fn register(&mut self, code: &mut Writer, value: Value) -> Reg {
        let bits = self.kernel.ty(value).bits();
        match self.literal(value) {
            Some(literal) if bits == 1 => code.compute("setp.ne.u32", 1, [literal, int(0)]),
            Some(literal) => code.compute(&format!("mov.{}", held(self.kernel.ty(value))), bits, [literal]),
            None => *self.registers.entry(value).or_insert_with(|| code.register(bits)),
        }
    }

    fn literal(&self, value: Value) -> Option<Operand> {
        let ValueData { ty, definition } = self.kernel[value];
        match definition {
            Definition::Constant(bits) => Some(int(ty.signed(bits))),
            Definition::Undefined => Some(int(0)),
            _ => None,
        }
    }

    /// A literal if it can be.
    pub fn operand(&mut self, code: &mut Writer, value: Value) -> Operand {
        let literal = self.literal(value).filter(|_| self.kernel.ty(value) != Type::Bool);
        literal.unwrap_or_else(|| Operand::Reg(self.register(code, value)))
    }

    pub(super) fn number(&mut self, code: &mut Writer, value: Value, number: Number) -> Operand {
        match (self.kernel.constant(value), number) {
            (Some(bits), Number::F32) => Operand::F32(bits as u32),
            (Some(bits), Number::F64) => Operand::F64(bits),
            _ => Operand::Reg(self.register(code, value)),
        }
    }

    fn group(&mut self, code: &mut Writer, values: &[Value]) -> Operand {
        vector(&values.iter().map(|&value| self.register(code, value)).collect::<Vec<_>>())
    }

    pub fn guard(&mut self, code: &mut Writer, condition: Value) -> Guard {
        let inner = self.kernel.complemented(condition);
        Guard { predicate: self.register(code, inner.unwrap_or(condition)), negated: inner.is_some() }
    }

    /// Call this at the top of a block.
    pub fn enter(&mut self, code: &mut Writer, block: Block) {
        for &parameter in &self.kernel[block].parameters {
            let (to, from) = (self.register(code, parameter), self.incoming(code, parameter));
            code.copy(None, to, Operand::Reg(from));
        }
    }

    /// Call this before an edge may be taken. It does no harm if the edge is not.
    pub fn pass(&mut self, code: &mut Writer, edge: &Edge) {
        for (&parameter, &value) in self.kernel[edge.to].parameters.iter().zip(&edge.values) {
            let (to, from) = (self.incoming(code, parameter), self.operand(code, value));
            code.copy(None, to, from);
        }
    }

    fn incoming(&mut self, code: &mut Writer, parameter: Value) -> Reg {
        *self.incoming.entry(parameter).or_insert_with(|| code.register(self.kernel.ty(parameter).bits()))
    }

    /// The offset of an [`Op::ArgumentAt`], aligned and within the arguments even where nothing uses its result.
    pub fn argument_offset(&mut self, code: &mut Writer, instruction: &Instruction) -> Operand {
        let (offset, bytes) =
            (self.operand(code, instruction.operands[0]), self.kernel.ty(instruction.results[0]).bytes());
        let last = self.kernel.header.argument_bytes.saturating_sub(bytes);
        let inside = code.compute("min.u32", 32, [offset, int(last)]);
        Operand::Reg(code.compute("and.b32", 32, [Operand::Reg(inside), int(-i64::from(bytes))]))
    }

    /// Writes all but the last of the PTX instructions that do what `instruction` does, and returns the last. `None` for
    /// arguments, for the addresses of variables and of shared and local memory, and for [`Op::Opaque`].
    pub fn instruction(&mut self, code: &mut Writer, instruction: &Instruction) -> Option<ptx::Instruction> {
        let (name, operands) = match &instruction.op {
            Op::Argument(_) | Op::ArgumentAt | Op::Opaque => return None,
            Op::Address(Region::Variable(_) | Region::Shared | Region::Local) => return None,
            Op::Load(_) | Op::Store(_) | Op::Atomic(..) => return Some(self.access(code, instruction)),
            Op::Native(native) => self.native(code, native, instruction),
            Op::Fail => self.call(code, ASSERT_FAIL, instruction),
            Op::Call(name) => self.call(code, name, instruction),
            op if op.is_pure() => {
                let (name, sources) = self.pure(code, instruction)?;
                (name, [self.group(code, &instruction.results)].into_iter().chain(sources).collect())
            }
            _ => self.meeting(code, instruction)?,
        };
        Some(ptx::Instruction::new(&name, operands))
    }

    fn pure(&mut self, code: &mut Writer, instruction: &Instruction) -> Option<(String, Vec<Operand>)> {
        let Instruction { op, operands, results, .. } = instruction;
        let (kernel, ty) = (self.kernel, self.kernel.ty(results[0]));
        let from = operands.first().map_or(ty, |&first| kernel.ty(first));
        let mut numbers = |number| operands.iter().map(|&it| self.number(code, it, number)).collect::<Vec<_>>();
        let name = match *op {
            Op::Special(special) => return Some(("mov.u32".into(), vec![Operand::Special(special.word().into())])),
            Op::Address(Region::Table(index)) => {
                let symbol = Symbol::Global(table_name(&kernel.header.tables[index as usize]));
                return Some(("mov.u64".into(), vec![Operand::Symbol(symbol, 0)]));
            }
            Op::Float(op, Number::F64, mode) if kernel.header.is_lifted => {
                let (op, sources) = self.in_order(code, op, operands);
                return Some((format!("{}{}.f64", op.word(), mode.suffix()), sources));
            }
            Op::Float(op, number, mode) => {
                return Some((format!("{}{}.{}", op.word(), mode.suffix(), number.word()), numbers(number)));
            }
            Op::FloatCompare(test, number, mode) => {
                let (name, mut sides) =
                    (format!("setp.{}{}.{}", test.word(), mode.suffix(), number.word()), numbers(number));
                if number == Number::F32 && mode.ftz {
                    flush_first(kernel, code, operands, &mut sides);
                }
                let doubted = (number == Number::F32).then(|| may_lose_nan(kernel, operands[0], operands[1])).flatten();
                let Some(value) = doubted else { return Some((name, sides)) };
                let (value, answer) = (self.register(code, value), code.compute(&name, 1, sides));
                return Some((nan_test(test).into(), [value, value, answer].map(Operand::Reg).into()));
            }
            Op::Convert(to, from, mode) => {
                return Some((format!("cvt{}.{}.{}", mode.suffix(), to.word(), from.word()), numbers(from)));
            }
            Op::Binary(op) => return Some(self.binary(code, op, instruction)),
            Op::Select => return Some(self.select(code, ty, operands)),
            Op::Pack => return Some((format!("mov.{}", ty.word()), vec![self.group(code, operands)])),
            Op::High => {
                let (whole, bits) = (Operand::Reg(self.register(code, operands[0])), from.bits());
                let high = code.compute(&format!("shr.u{bits}"), bits, [whole, int(ty.bits())]);
                return Some((format!("cvt.u{}.u{bits}", ty.bits()), vec![Operand::Reg(high)]));
            }
            Op::ToGeneric(space) | Op::FromGeneric(space) if space == Space::Shared => {
                let (first, second) = if from == Type::B32 { SHARED_TO_GENERIC } else { GENERIC_TO_SHARED };
                let address = Operand::Reg(self.register(code, operands[0]));
                return Some((second.into(), vec![Operand::Reg(code.compute(first, 64, [address]))]));
            }
            Op::ToGeneric(space) => format!("cvta.{}.u64", space.word()),
            Op::FromGeneric(space) => format!("cvta.to.{}.u64", space.word()),
            Op::IsIn(space) => format!("isspacep.{}", space.word()),
            Op::Unary(Unary::Abs) => format!("abs.s{}", from.bits()),
            Op::Unary(op) => format!("{}.{}", op.word(), from.word()),
            Op::Compare(test) => comparison(test, from, true),
            Op::Extend(sign) => format!("cvt.{}.{}", signed(sign, ty), signed(sign, from)),
            Op::Truncate if ty == Type::B8 && from == Type::B16 => "mov.b16".into(),
            Op::Truncate => format!("cvt.u{}.u{}", ty.bits().max(16), from.bits()),
            Op::Permute => "prmt.b32".into(),
            _ => return None,
        };
        Some((name, operands.iter().map(|&operand| self.operand(code, operand)).collect()))
    }

    fn binary(&mut self, code: &mut Writer, op: Binary, instruction: &Instruction) -> (String, Vec<Operand>) {
        let (kernel, mut operands) = (self.kernel, &instruction.operands[..]);
        let ty = kernel.ty(operands[0]);
        let name = match op {
            Binary::Xor if kernel.complemented(instruction.results[0]).is_some() => match kernel.source(operands[0]) {
                Some(Instruction { op: Op::Compare(test), operands: sides, .. }) => {
                    operands = sides;
                    comparison(*test, kernel.ty(sides[0]), false)
                }
                _ => {
                    operands = &operands[..1];
                    format!("not.{}", held(ty))
                }
            },
            Binary::Div(sign) | Binary::Rem(sign)
                if let Some(divisor @ 1..) = kernel.constant(operands[1]).filter(|_| ty >= Type::B32) =>
            {
                let ranges = self.ranges.get_or_insert_with(|| Ranges::of(kernel, &Flow::new(kernel)));
                let division = ByConstant { op, ty, divisor, range: ranges.read(operands[0], ty, sign) };
                let dividend = Operand::Reg(self.register(code, operands[0]));
                return division.write(code, dividend);
            }
            Binary::Mul => match self.widening_product(operands) {
                Some((sign, first, second)) => {
                    let sources = [first, second].map(|factor| self.operand(code, factor)).into();
                    return (format!("mul.wide.{}32", sign.word()), sources);
                }
                None => format!("mul.lo.s{}", ty.bits()),
            },
            Binary::And | Binary::Or | Binary::Xor | Binary::Shl => format!("{}.{}", op.word(), held(ty)),
            Binary::Add | Binary::Sub => format!("{}.s{}", op.word(), ty.bits()),
            Binary::MulHigh(sign) => format!("mul.hi.{}", signed(sign, ty)),
            Binary::Shr(sign) | Binary::Div(sign) | Binary::Rem(sign) | Binary::Min(sign) | Binary::Max(sign) => {
                format!("{}.{}", &op.word()[1..], signed(sign, ty))
            }
        };
        let may_lose_sign = matches!(op, Binary::Min(_) | Binary::Max(_) | Binary::Shr(_)) && ty == Type::B32;
        let source =
            |&value| if may_lose_sign { self.without_negation(code, value) } else { self.operand(code, value) };
        (name, operands.iter().map(source).collect())
    }

    /// When ptxas joins two minima or maxima, it drops the sign of a negated uniform value, and when it joins a right
    /// shift to an addition, it negates after the shift. So `-x` is `!x + 1` here.
    fn without_negation(&mut self, code: &mut Writer, value: Value) -> Operand {
        let sides = |op| self.kernel.operands_of(value, &Op::Binary(op));
        let negated = match (sides(Binary::Sub), sides(Binary::Mul)) {
            (Some([zero, inner]), _) if self.kernel.constant(zero) == Some(0) => inner,
            (_, Some([inner, factor])) if self.kernel.constant(factor) == Some(u32::MAX.into()) => inner,
            _ => return self.operand(code, value),
        };
        let inner = self.operand(code, negated);
        let complement = code.compute("not.b32", 32, [inner]);
        Operand::Reg(code.compute("add.s32", 32, [Operand::Reg(complement), int(1)]))
    }

    /// The 32-bit factors of a 64-bit product. The second may be a small constant.
    fn widening_product(&self, factors: &[Value]) -> Option<(Sign, Value, Value)> {
        let narrow = |value: Value, sign: Sign| {
            let [inner] = self.kernel.operands_of(value, &Op::Extend(sign))?;
            (self.kernel.ty(inner) == Type::B32).then_some(inner)
        };
        let is_small = self.kernel.constant(factors[1]).is_some_and(|constant| constant < 1 << 31);
        Sign::ALL.iter().find_map(|&sign| {
            let second = if is_small { factors[1] } else { narrow(factors[1], sign)? };
            Some((sign, narrow(factors[0], sign)?, second))
        })
    }

    fn select(&mut self, code: &mut Writer, ty: Type, operands: &[Value]) -> (String, Vec<Operand>) {
        let [condition, yes, no] = [0, 1, 2].map(|at| self.operand(code, operands[at]));
        if ty != Type::Bool {
            return (format!("selp.{}", held(ty)), vec![yes, no, condition]);
        }
        let opposite = Operand::Reg(code.compute("not.pred", 1, [condition.clone()]));
        let sides = [[condition, yes], [opposite, no]].map(|side| Operand::Reg(code.compute("and.pred", 1, side)));
        ("or.pred".into(), sides.into())
    }

    fn address(&mut self, code: &mut Writer, address: Value) -> Operand {
        // A 32-bit address may wrap as its offset is added.
        if let Some([base, offset]) = self.kernel.operands_of(address, &Op::Binary(Binary::Add))
            && let Some(Ok(offset)) = self.kernel.constant(offset).map(|offset| i32::try_from(offset as i64))
            && self.kernel.ty(address) == Type::B64
        {
            return at(self.register(code, base), offset);
        }
        at(self.register(code, address), 0)
    }

    fn access(&mut self, code: &mut Writer, instruction: &Instruction) -> ptx::Instruction {
        let Instruction { op, operands, results, guard, .. } = instruction;
        let (address, (ty, lanes)) = (self.address(code, operands[0]), self.kernel.moved(instruction));
        let lanes = if lanes == 1 { String::new() } else { format!(".v{lanes}") };
        let (name, operands) = match *op {
            Op::Atomic(atomic, number, access) => {
                let sources = match atomic {
                    Atomic::CompareExchange => operands[1..].iter().map(|&it| self.group(code, &[it])).collect(),
                    _ => vec![self.group(code, &operands[1..])],
                };
                let can_reduce = !matches!(atomic, Atomic::Exchange | Atomic::CompareExchange)
                    && matches!(access.order, Order::Relaxed | Order::Release);
                let old = match results.is_empty() {
                    true if can_reduce => None,
                    true => Some(vector(&code.registers(ty.bits(), self.kernel.moved(instruction).1))),
                    false => Some(self.group(code, results)),
                };
                let opcode = if old.is_some() { "atom" } else { "red" };
                let keeps_subnormals = if number.is_float() && number < Number::F32 { ".noftz" } else { "" };
                let data = if atomic >= Atomic::And { ty.word() } else { number.word() };
                let name = format!("{opcode}{}.{}{keeps_subnormals}{lanes}.{data}", qualifiers(access), atomic.word());
                (name, old.into_iter().chain([address]).chain(sources).collect())
            }
            Op::Store(access) => {
                let name = format!("st{}{lanes}.{}", qualifiers(access), ty.word());
                (name, vec![address, self.group(code, &operands[1..])])
            }
            _ => {
                let qualifiers = op.access().map(qualifiers).unwrap_or_default();
                (format!("ld{qualifiers}{lanes}.{}", ty.word()), vec![self.group(code, results), address])
            }
        };
        for &result in results.iter().filter(|_| guard.is_some()) {
            let result = self.register(code, result);
            code.copy(None, result, int(0));
        }
        ptx::Instruction { guard: guard.map(|guard| self.guard(code, guard)), ..ptx::Instruction::new(&name, operands) }
    }

    /// An instruction at which threads or launches meet.
    fn meeting(&mut self, code: &mut Writer, instruction: &Instruction) -> Option<(String, Vec<Operand>)> {
        let Instruction { op, operands, results, .. } = instruction;
        let result = || held(self.kernel.ty(results[0]));
        let name = match *op {
            Op::Fence(Order::Sequential, scope) => format!("fence.sc.{}", scope.word()),
            Op::Fence(_, scope) => format!("fence.acq_rel.{}", scope.word()),
            Op::Barrier(kind, company) => {
                let opcode = if company == Company::Together { "bar" } else { "barrier" };
                match kind {
                    Barrier::Sync | Barrier::Arrive => format!("{opcode}.{}", kind.word()),
                    Barrier::Count => format!("{opcode}.red.popc.u32"),
                    Barrier::All | Barrier::Any => format!("{opcode}.red.{}.pred", kind.word()),
                }
            }
            Op::WarpSync => "bar.warp.sync".into(),
            Op::Shuffle(shuffle) => format!("shfl.sync.{}.b32", shuffle.word()),
            Op::Vote(vote) => format!("vote.sync.{}.{}", vote.word(), result()),
            Op::ActiveLanes => "activemask.b32".into(),
            Op::AwaitGrid => "griddepcontrol.wait".into(),
            Op::ReleaseGrid => "griddepcontrol.launch_dependents".into(),
            _ => return None,
        };
        let mut destinations = results.iter().map(|&it| Operand::Reg(self.register(code, it))).collect::<Vec<_>>();
        if let Ok(pair) = <[Operand; 2]>::try_from(destinations.clone()) {
            destinations = vec![Operand::Pair(Box::new(pair))];
        }
        destinations.extend(operands.iter().map(|&operand| self.operand(code, operand)));
        Some((name, destinations))
    }

    fn native(&mut self, code: &mut Writer, native: &Native, instruction: &Instruction) -> (String, Vec<Operand>) {
        let mut values = instruction.results.iter().chain(&instruction.operands);
        let operand = |letters: &str| {
            let part = |(letter, &value): (char, &Value)| match letter {
                'i' => self.operand(code, value),
                'a' => self.address(code, value),
                _ => Operand::Reg(self.register(code, value)),
            };
            let mut parts: Vec<_> = letters.trim_start_matches(['v', 'p']).chars().zip(&mut values).map(part).collect();
            match (letters.chars().next(), <[Operand; 2]>::try_from(parts.clone())) {
                (Some('v'), _) => Operand::Vector(parts),
                (Some('p'), Ok(pair)) => Operand::Pair(Box::new(pair)),
                _ => parts.pop().unwrap_or(Operand::Sink),
            }
        };
        (format!("{}.{}", native.op.word(), native.modifiers), native.shape.split('_').map(operand).collect())
    }

    /// Gives the last instruction of the call. One that has a result has no guard.
    fn call(&mut self, code: &mut Writer, name: &str, instruction: &Instruction) -> (String, Vec<Operand>) {
        let kernel = self.kernel;
        let declare = |code: &mut Writer, value: Value| {
            let (ty, symbol) =
                (super::holder(kernel.ty(value).bits()), Symbol::Local(code.body.variables.len() as u32));
            let variable = super::bytes("passed", ptx::Space::Param, ty.bytes(), None);
            code.body.variables.push(ptx::Variable { ty, dimensions: Vec::new(), ..variable });
            (ty.name(), Operand::Address(Base::Symbol(symbol.clone()), 0), Operand::Symbol(symbol, 0))
        };
        let pass = |&value: &Value| {
            let ((ty, place, parameter), value) = (declare(code, value), self.operand(code, value));
            code.emit(None, &format!("st.param.{ty}"), [place, value]);
            parameter
        };
        let parameters = Operand::List(instruction.operands.iter().map(pass).collect());
        let callee = Operand::Symbol(Symbol::Global(name.into()), 0);
        let [result] = instruction.results[..] else { return ("call".into(), vec![callee, parameters]) };
        let (ty, place, parameter) = declare(code, result);
        code.emit(None, "call", [Operand::List([parameter].into()), callee, parameters]);
        (format!("ld.param.{ty}"), vec![Operand::Reg(self.register(code, result)), place])
    }
}

pub(super) const ASSERT_FAIL: &str = "__assertfail";
const SHARED_TO_GENERIC: (&str, &str) = ("cvt.u64.u32", "cvta.shared.u64");
const GENERIC_TO_SHARED: (&str, &str) = ("cvta.to.shared.u64", "cvt.u32.u64");

fn comparison(test: Test, ty: Type, holds: bool) -> String {
    match test {
        Test::Equal => format!("setp.{}.{}", if holds { "eq" } else { "ne" }, ty.word()),
        Test::Less(sign) => format!("setp.{}.{}", if holds { "lt" } else { "ge" }, signed(sign, ty)),
    }
}

fn qualifiers(access: Access) -> String {
    let words = [
        (access.order.word(), access.is_strong()),
        (access.scope.word(), access.order > Order::Volatile),
        (access.space.word(), access.space != Space::Generic),
        (access.cache.word(), !access.is_strong() && access.cache != Cache::Usual),
    ];
    words.iter().filter(|word| word.1).flat_map(|word| [".", word.0]).collect()
}
