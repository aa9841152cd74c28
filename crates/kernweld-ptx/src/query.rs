//! Small questions about types, instructions and functions.

use crate::ast::*;

const TYPES: [(Type, &str, u32); 23] = [
    (Type::Pred, "pred", 1),
    (Type::B8, "b8", 8),
    (Type::B16, "b16", 16),
    (Type::B32, "b32", 32),
    (Type::B64, "b64", 64),
    (Type::B128, "b128", 128),
    (Type::U8, "u8", 8),
    (Type::U16, "u16", 16),
    (Type::U32, "u32", 32),
    (Type::U64, "u64", 64),
    (Type::S8, "s8", 8),
    (Type::S16, "s16", 16),
    (Type::S32, "s32", 32),
    (Type::S64, "s64", 64),
    (Type::F16, "f16", 16),
    (Type::F16x2, "f16x2", 32),
    (Type::Bf16, "bf16", 16),
    (Type::Bf16x2, "bf16x2", 32),
    (Type::F32, "f32", 32),
    (Type::F64, "f64", 64),
    (Type::Texref, "texref", 64),
    (Type::Samplerref, "samplerref", 64),
    (Type::Surfref, "surfref", 64),
];

impl Type {
    pub fn from_name(name: &str) -> Option<Type> {
        TYPES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    pub fn name(self) -> &'static str {
        TYPES[self as usize].1
    }

    pub fn bits(self) -> u32 {
        TYPES[self as usize].2
    }

    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Type::S8 | Type::S16 | Type::S32 | Type::S64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::F16 | Type::F16x2 | Type::Bf16 | Type::Bf16x2 | Type::F32 | Type::F64)
    }

    /// The bits that an operand stands for where this type is expected, if it is a literal.
    pub fn bits_of(self, operand: &Operand) -> Option<u64> {
        Some(match (operand, self) {
            (&Operand::Int(value), Type::F32) => (value as f32).to_bits().into(),
            (&Operand::Int(value), Type::F64) => (value as f64).to_bits(),
            (&Operand::Int(value), Type::Pred) => (value != 0).into(),
            (&Operand::Int(value), _) => value as u64,
            (&Operand::F32(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (&Operand::F32(bits), _) => bits.into(),
            (&Operand::F64(bits), _) if self.bits() == 32 => (f64::from_bits(bits) as f32).to_bits().into(),
            (&Operand::F64(bits), _) => bits,
            _ => return None,
        })
    }
}

impl Space {
    pub fn from_name(name: &str) -> Option<Space> {
        Some(match name {
            "reg" => Space::Reg,
            "param" | "param::entry" | "param::func" => Space::Param,
            "local" => Space::Local,
            "shared" | "shared::cta" => Space::Shared,
            "global" => Space::Global,
            "const" => Space::Const,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Space::Reg => "reg",
            Space::Param => "param",
            Space::Local => "local",
            Space::Shared => "shared",
            Space::Global => "global",
            Space::Const => "const",
        }
    }
}

impl Linkage {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Linkage::Internal => None,
            Linkage::Visible => Some("visible"),
            Linkage::Extern => Some("extern"),
            Linkage::Weak => Some("weak"),
            Linkage::Common => Some("common"),
        }
    }
}

impl Operand {
    /// The symbol whose address this is, in brackets or not.
    pub fn symbol(&self) -> Option<&Symbol> {
        match self {
            Operand::Symbol(symbol, _) | Operand::Address(Base::Symbol(symbol), _) => Some(symbol),
            _ => None,
        }
    }

    fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Operand)) {
        visit(self);
        let inner: &[Operand] = match self {
            Operand::Vector(inner) | Operand::List(inner) | Operand::Bracketed(inner) => inner,
            Operand::Pair(pair) => &pair[..],
            _ => &[],
        };
        inner.iter().for_each(|operand| operand.visit(visit));
    }
}

impl Variable {
    /// The dimensions, and then the lanes of a vector: how an initialiser nests.
    pub(crate) fn extents(&self) -> Vec<Option<u64>> {
        self.dimensions.iter().copied().chain((self.lanes > 1).then_some(Some(self.lanes.into()))).collect()
    }

    /// The size in bytes; 0 for an array of unknown size.
    pub fn bytes(&self) -> u64 {
        let element = u64::from(self.ty.bytes() * self.lanes);
        self.dimensions.iter().fold(element, |size, dimension| size.saturating_mul(dimension.unwrap_or(0)))
    }

    pub fn alignment(&self) -> u32 {
        self.align.unwrap_or(self.ty.bytes() * self.lanes)
    }
}

impl Instruction {
    /// An unguarded instruction from its dotted name, such as `ld.global.f32`.
    pub fn new(name: &str, operands: Vec<Operand>) -> Instruction {
        let mut parts = name.split('.').map(Word::from);
        let opcode = parts.next().unwrap_or_default();
        Instruction { guard: None, opcode, modifiers: parts.collect(), operands, position: Position::default() }
    }

    /// The dotted name, such as `ld.global.f32`.
    pub fn name(&self) -> String {
        self.modifiers.iter().fold(self.opcode.to_string(), |name, modifier| name + "." + modifier)
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|word| word == modifier)
    }

    /// Visits every operand, and those inside vectors, lists and pairs.
    pub fn visit_operands<'a>(&'a self, visit: &mut impl FnMut(&'a Operand)) {
        self.operands.iter().for_each(|operand| operand.visit(visit));
    }

    /// The type modifiers, in order.
    pub fn types(&self) -> impl Iterator<Item = Type> + '_ {
        self.modifiers.iter().filter_map(|word| Type::from_name(word))
    }

    /// The first type modifier.
    pub fn ty(&self) -> Option<Type> {
        self.types().next()
    }

    /// The state space named; `None` means a generic address.
    pub fn space(&self) -> Option<Space> {
        self.modifiers.iter().find_map(|word| Space::from_name(word))
    }

    /// 1, or the width of `.v2`, `.v4` and `.v8`.
    pub fn lanes(&self) -> u32 {
        [("v2", 2), ("v4", 4), ("v8", 8)].into_iter().find(|(name, _)| self.has(name)).map_or(1, |(_, lanes)| lanes)
    }
}

impl Function {
    /// The results, the parameters and the body's variables, in that order.
    pub fn own_variables(&self) -> impl Iterator<Item = (&Variable, Symbol)> {
        let locals = self.body.iter().flat_map(|body| &body.variables);
        let returns = self.returns.iter().zip((0..).map(Symbol::Return));
        returns.chain(self.params.iter().zip((0..).map(Symbol::Param))).chain(locals.zip((0..).map(Symbol::Local)))
    }

    /// Where each parameter lies in the argument buffer, which ends with the last one.
    pub fn param_layout(&self) -> Vec<std::ops::Range<usize>> {
        let mut end = 0usize;
        let place = |param: &Variable| {
            let start = end.next_multiple_of(param.alignment() as usize);
            end = start + param.bytes() as usize;
            start..end
        };
        self.params.iter().map(place).collect()
    }

    /// The bytes of the argument buffer that it may read. A parameter whose address is taken counts whole.
    pub fn param_reads(&self) -> Vec<std::ops::Range<usize>> {
        let (layout, mut reads) = (self.param_layout(), Vec::new());
        for instruction in self.body.iter().flat_map(Body::instructions) {
            instruction.visit_operands(&mut |operand| {
                let Some(&Symbol::Param(index)) = operand.symbol() else { return };
                let whole = layout[index as usize].clone();
                reads.push(match (operand, instruction.ty()) {
                    (&Operand::Address(_, offset), Some(ty)) if instruction.opcode == "ld" => {
                        let start = whole.start.saturating_add_signed(offset as isize);
                        start..start.saturating_add((ty.bytes() * instruction.lanes()) as usize)
                    }
                    _ => whole,
                });
            });
        }
        reads
    }

    pub fn attribute(&self, name: &str) -> Option<&[u64]> {
        self.attributes.iter().find(|attribute| attribute.name == name).map(|attribute| &attribute.values[..])
    }
}

impl Body {
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.statements.iter().filter_map(|statement| match statement {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        })
    }
}

impl Module {
    /// Definitions and declarations.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.items.iter().filter_map(|item| match item {
            Item::Function(function) => Some(function),
            _ => None,
        })
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.items.iter().filter_map(|item| match item {
            Item::Variable(variable) => Some(variable),
            _ => None,
        })
    }

    /// The definition of a function.
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions().find(|function| function.name == name && function.body.is_some())
    }

    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.variables().find(|variable| variable.name == name)
    }
}
