//! Makes a kernel, one instruction at a time. It folds as it goes, and turns variables into SSA values at the end.

use crate::analysis::Flow;
use crate::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::Deref;

/// Something that can be set many times, such as a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variable(u32);

type Computation = (Op, Type, Values);

/// It derefs to the kernel so far, in which a variable's value from another block is still a parameter.
pub struct Builder<'a> {
    kernel: Kernel,
    current: Block,
    /// Each block that has been switched to, in that order.
    entered: Vec<Block>,
    literals: FxHashMap<(Type, Definition), Value>,
    /// The pure instructions so far, each with the block in which it was made.
    made: FxHashMap<Computation, SmallVec<[(Value, Block); 1]>>,
    /// When rewriting: the old kernel's dominators.
    dominators: Option<&'a Flow>,
    variables: Vec<Type>,
    /// For each variable, the blocks that set it.
    setters: Vec<SmallVec<[Block; 2]>>,
    latest: FxHashMap<(Block, Variable), Value>,
    /// The variables that a block reads before it sets them, in the order of their parameters.
    wanted: Vec<(Block, Variable)>,
}

impl Deref for Builder<'_> {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

impl<'a> Builder<'a> {
    /// Starts in the entry block.
    pub fn new(header: Header) -> Self {
        let blocks = vec![BlockData::default()];
        let kernel = Kernel { header, values: Vec::new(), instructions: Vec::new(), blocks };
        let (literals, made, variables, setters, latest, wanted, entered) = Default::default();
        Builder {
            kernel,
            current: Kernel::ENTRY,
            entered,
            literals,
            made,
            dominators: None,
            variables,
            setters,
            latest,
            wanted,
        }
    }

    /// Lets a block reuse the values of those that dominate it in `flow`, whose blocks are this kernel's first.
    pub(crate) fn reusing(self, flow: &'a Flow) -> Self {
        Builder { dominators: Some(flow), ..self }
    }

    pub fn header_mut(&mut self) -> &mut Header {
        &mut self.kernel.header
    }

    /// A new block, which returns until it is given another exit.
    pub fn block(&mut self) -> Block {
        self.kernel.blocks.push(BlockData::default());
        Block(self.kernel.blocks.len() as u32 - 1)
    }

    pub fn current(&self) -> Block {
        self.current
    }

    pub fn switch_to(&mut self, block: Block) {
        self.current = block;
        self.entered.push(block);
    }

    /// Adds a parameter, before any variable is read in the block.
    pub fn parameter(&mut self, block: Block, ty: Type) -> Value {
        let value = self.value(ty, Definition::Parameter(block));
        self.kernel.blocks[block.index()].parameters.push(value);
        value
    }

    fn value(&mut self, ty: Type, definition: Definition) -> Value {
        self.kernel.values.push(ValueData { ty, definition });
        Value(self.kernel.values.len() as u32 - 1)
    }

    fn interned(&mut self, ty: Type, definition: Definition) -> Value {
        if let Some(&value) = self.literals.get(&(ty, definition)) {
            return value;
        }
        let value = self.value(ty, definition);
        self.literals.insert((ty, definition), value);
        value
    }

    /// The low bits of `bits`.
    pub fn literal(&mut self, ty: Type, bits: u64) -> Value {
        self.interned(ty, Definition::Constant(bits & ty.mask()))
    }

    pub fn undefined(&mut self, ty: Type) -> Value {
        self.interned(ty, Definition::Undefined)
    }

    pub fn variable(&mut self, ty: Type) -> Variable {
        self.variables.push(ty);
        self.setters.push(SmallVec::new());
        Variable(self.variables.len() as u32 - 1)
    }

    pub fn type_of(&self, variable: Variable) -> Type {
        self.variables[variable.0 as usize]
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        debug_assert_eq!(self.type_of(variable), self.ty(value));
        self.latest.insert((self.current, variable), value);
        let setters = &mut self.setters[variable.0 as usize];
        setters.extend((setters.last() != Some(&self.current)).then_some(self.current));
    }

    /// Undefined if nothing has set it.
    pub fn get(&mut self, variable: Variable) -> Value {
        self.get_in(self.current, variable)
    }

    fn get_in(&mut self, block: Block, variable: Variable) -> Value {
        if let Some(&value) = self.latest.get(&(block, variable)) {
            return value;
        }
        let ty = self.type_of(variable);
        if block == Kernel::ENTRY {
            return self.undefined(ty);
        }
        let value = self.parameter(block, ty);
        self.latest.insert((block, variable), value);
        self.wanted.push((block, variable));
        value
    }

    /// Adds an instruction just as it is.
    pub(crate) fn append(&mut self, op: Op, types: &[Type], operands: &[Value], guard: Option<Value>) -> Values {
        let inst = Inst(self.kernel.instructions.len() as u32);
        let results: Values = types.iter().map(|&ty| self.value(ty, Definition::Result(inst))).collect();
        let (operands, block) = (operands.into(), self.current);
        self.kernel.instructions.push(Instruction { op, operands, results: results.clone(), guard, block });
        self.kernel.blocks[block.index()].body.push(inst);
        results
    }

    /// Adds any instruction, with results of these types, unless it folds away.
    pub fn emit(&mut self, op: Op, types: &[Type], operands: &[Value], guard: Option<Value>) -> Values {
        if let (true, &[ty]) = (op.is_pure(), types) {
            return [self.pure(op, ty, operands)].into_iter().collect();
        }
        match guard.map(|guard| (guard, self.constant(guard))) {
            None | Some((_, Some(1..))) => self.append(op, types, operands, None),
            Some((_, Some(0))) => types.iter().map(|&ty| self.literal(ty, 0)).collect(),
            Some((guard, None)) => {
                let operands: Values = operands.iter().map(|&operand| self.assuming(guard, operand)).collect();
                self.append(op, types, &operands, Some(guard))
            }
        }
    }

    /// The one result of a pure operation: a simpler value if there is one, and the same value as before if it can be.
    pub fn pure(&mut self, op: Op, ty: Type, operands: &[Value]) -> Value {
        if let Some(folded) = self.fold(&op, ty, operands) {
            return folded;
        }
        let key = (op, ty, Values::from(operands));
        let is_available = |home: Block| home == self.current || self.is_dominated_by(home);
        if let Some(found) = self.made.get(&key).and_then(|made| made.iter().rev().find(|it| is_available(it.1))) {
            return found.0;
        }
        let value = self.append(key.0.clone(), &[ty], operands, None)[0];
        self.made.entry(key).or_default().push((value, self.current));
        value
    }

    fn is_dominated_by(&self, above: Block) -> bool {
        above == Kernel::ENTRY || self.dominators.is_some_and(|flow| flow.dominates(above, self.current))
    }

    /// Ends the current block. A branch that needs no choice becomes a jump.
    pub fn close(&mut self, exit: Exit) {
        let exit = match exit {
            Exit::Branch(condition, [yes, no]) => match (self.constant(condition), self.complemented(condition)) {
                (Some(holds), _) => Exit::Jump(if holds != 0 { yes } else { no }),
                (_, Some(inner)) => return self.close(Exit::Branch(inner, [no, yes])),
                _ if yes.to == no.to => {
                    let values = yes.values.iter().zip(&no.values).map(|(&a, &b)| self.select(condition, a, b));
                    Exit::Jump(Edge { to: yes.to, values: values.collect() })
                }
                _ => Exit::Branch(condition, [yes, no]),
            },
            other => other,
        };
        self.kernel.blocks[self.current.index()].exit = exit;
    }

    pub fn jump(&mut self, to: Block) {
        self.close(Exit::Jump(to.into()));
    }

    pub fn branch(&mut self, condition: Value, yes: Block, no: Block) {
        self.close(Exit::Branch(condition, [yes.into(), no.into()]));
    }

    /// The kernel, with no dead code and no needless blocks or parameters.
    pub fn finish(mut self) -> Kernel {
        self.pass_variables(|from, _| from);
        crate::clean::clean(self.kernel)
    }

    /// Like `finish`, but every load stays, and where the order of blocks is free it is that in which they were made.
    /// The entry must set no variable.
    pub(crate) fn finish_as_written(mut self) -> Kernel {
        // Most variables are set in one block, or on only some ways. Neither kind need pass through the blocks between.
        let flow = Flow::new(&self);
        let (horizons, setters) = (flow.horizons(), std::mem::take(&mut self.setters));
        let first_rank = |blocks: &SmallVec<_>| blocks.iter().map(|&block| flow.rank(block)).min().unwrap_or(u32::MAX);
        let first_ranks: Vec<_> = setters.iter().map(first_rank).collect();
        self.pass_variables(|from, Variable(index)| match setters[index as usize][..] {
            [only] if flow.dominates(only, from) => only,
            _ if horizons[from.index()] < Some(first_ranks[index as usize]) => Kernel::ENTRY,
            _ => from,
        });

        let mut is_listed = vec![false; self.blocks.len()];
        let all = [Kernel::ENTRY].into_iter().chain(self.entered).chain(self.kernel.block_handles());
        let order: Vec<_> = all.filter(|block| !std::mem::replace(&mut is_listed[block.index()], true)).collect();
        self.kernel.reorder(&order);
        crate::clean::clean_keeping(self.kernel, |op| !op.is_pure())
    }

    /// Gives each edge the values of the variables that its block wants. `holder` gives a block at whose end a variable
    /// is what it is at the end of another.
    fn pass_variables(&mut self, holder: impl Fn(Block, Variable) -> Block) {
        let predecessors = self.predecessors();
        // Asking a predecessor may make it want the variable too.
        let mut next = 0;
        while let Some(&(block, variable)) = self.wanted.get(next) {
            for &from in &predecessors[block.index()] {
                let value = self.get_in(holder(from, variable), variable);
                let edges = self.kernel.blocks[from.index()].exit.edges_mut();
                edges.iter_mut().filter(|edge| edge.to == block).for_each(|edge| edge.values.push(value));
            }
            next += 1;
        }
    }

    pub(crate) fn into_unclean(self) -> Kernel {
        self.kernel
    }
}

/// Shorthands for [`Builder::pure`].
impl Builder<'_> {
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.pure(Op::Binary(op), self.ty(a), &[a, b])
    }

    pub fn with_literal(&mut self, op: Binary, a: Value, bits: u64) -> Value {
        let ty = if matches!(op, Binary::Shl | Binary::Shr(_)) { Type::B32 } else { self.ty(a) };
        let b = self.literal(ty, bits);
        self.binary(op, a, b)
    }

    pub fn not(&mut self, a: Value) -> Value {
        self.with_literal(Binary::Xor, a, u64::MAX)
    }

    pub fn negate(&mut self, a: Value) -> Value {
        let zero = self.literal(self.ty(a), 0);
        self.binary(Binary::Sub, zero, a)
    }

    pub fn compare(&mut self, test: Test, a: Value, b: Value) -> Value {
        self.pure(Op::Compare(test), Type::Bool, &[a, b])
    }

    pub fn select(&mut self, condition: Value, yes: Value, no: Value) -> Value {
        self.pure(Op::Select, self.ty(yes), &[condition, yes, no])
    }

    /// Extends or truncates. A `bool` is 0 or 1 unsigned, and 0 or -1 signed.
    pub fn resize(&mut self, value: Value, to: Type, sign: Sign) -> Value {
        match (self.ty(value), to) {
            (from, to) if from == to => value,
            (Type::Bool, _) => {
                let one = self.literal(to, if sign == Sign::Signed { u64::MAX } else { 1 });
                let zero = self.literal(to, 0);
                self.select(value, one, zero)
            }
            (from, to) if from < to => self.pure(Op::Extend(sign), to, &[value]),
            _ => self.pure(Op::Truncate, to, &[value]),
        }
    }

    pub fn pack(&mut self, low: Value, high: Value) -> Value {
        self.pure(Op::Pack, if self.ty(low) == Type::B16 { Type::B32 } else { Type::B64 }, &[low, high])
    }

    /// The low half and the high half.
    pub fn halves(&mut self, value: Value) -> [Value; 2] {
        let half = if self.ty(value) == Type::B64 { Type::B32 } else { Type::B16 };
        [Op::Truncate, Op::High].map(|op| self.pure(op, half, &[value]))
    }

    pub fn opaque(&mut self, value: Value) -> Value {
        self.pure(Op::Opaque, self.ty(value), &[value])
    }
}
