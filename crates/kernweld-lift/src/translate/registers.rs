//! What the registers hold at one point of the code.
//!
//! Every write also goes to one of the builder's variables, which is what a read falls back on. What is kept here
//! lets an instruction see the very value that an earlier block made, and how a predicate came about.

use crate::sass::Register;
use kernweld_ir::{Builder, Sign, Test, Type, Value, Variable};
use rustc_hash::FxHashMap;

/// How a predicate was made, if that matters to the instruction that finishes a 64-bit operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Other,
    /// It is one of `of` predicates that add up to `count`, the carry out of a sum.
    Carry {
        count: Value,
        rank: u8,
        of: u8,
    },
    Comparison(Comparison),
}

/// `test(sides)`, or its opposite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub test: Test,
    pub sides: [Value; 2],
    pub is_negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    pub value: Value,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Slot {
    held: Held,
    /// The guard of the last write, and what it wrote.
    guarded: Option<(Value, Held)>,
}

#[derive(Clone, Default)]
pub struct Known {
    slots: FxHashMap<Register, Slot>,
    /// The lanes that the last `WARPSYNC` brought together.
    pub together: Option<Value>,
    /// The lanes that were last found to be active, in this block.
    pub active: Option<Value>,
}

#[derive(Default)]
pub struct Registers {
    variables: FxHashMap<Register, Variable>,
    pub known: Known,
}

impl From<Value> for Held {
    fn from(value: Value) -> Held {
        Held { value, origin: Origin::Other }
    }
}

impl Comparison {
    pub fn value(self, builder: &mut Builder) -> Value {
        let holds = builder.compare(self.test, self.sides[0], self.sides[1]);
        if self.is_negated { builder.not(holds) } else { holds }
    }

    /// Whether it can be the comparison of the low words, in a 64-bit one whose high words are compared by `high`.
    pub fn continues_in(self, high: Comparison) -> bool {
        let expected = if high.test == Test::Equal { Test::Equal } else { Test::Less(Sign::Unsigned) };
        self.test == expected && self.is_negated == high.is_negated
    }
}

impl Known {
    /// Keeps what is also known on another way to the same point.
    pub fn meet(&mut self, other: &Known) {
        self.slots.retain(|register, slot| other.slots.get(register) == Some(slot));
        self.together = self.together.filter(|_| self.together == other.together);
        self.active = None;
    }

    pub fn value(&self, register: Register) -> Option<Value> {
        Some(self.slots.get(&register)?.held.value)
    }
}

impl Registers {
    fn variable(&mut self, builder: &mut Builder, register: Register) -> Variable {
        let ty = if register.is_predicate() { Type::Bool } else { Type::B32 };
        *self.variables.entry(register).or_insert_with(|| builder.variable(ty))
    }

    /// What the register holds wherever `guard` does.
    pub fn read(&mut self, builder: &mut Builder, register: Register, guard: Option<Value>) -> Held {
        if register.is_fixed() {
            let (ty, bits) = if register.is_predicate() { (Type::Bool, 1) } else { (Type::B32, 0) };
            return builder.literal(ty, bits).into();
        }
        let variable = self.variable(builder, register);
        let unknown = || Slot { held: builder.get(variable).into(), guarded: None };
        let slot = *self.known.slots.entry(register).or_insert_with(unknown);
        match (guard, slot.guarded) {
            (Some(guard), Some((written_under, held))) if guard == written_under => held,
            (Some(guard), _) if !register.is_predicate() => builder.assuming(guard, slot.held.value).into(),
            _ => slot.held,
        }
    }

    pub fn write(&mut self, builder: &mut Builder, register: Register, held: Held, guard: Option<Value>) {
        if register.is_fixed() {
            return;
        }
        let slot = match guard {
            None => Slot { held, guarded: None },
            Some(guard) => {
                let otherwise = builder.not(guard);
                let old = self.read(builder, register, Some(otherwise)).value;
                Slot { held: builder.select(guard, held.value, old).into(), guarded: Some((guard, held)) }
            }
        };
        let variable = self.variable(builder, register);
        builder.set(variable, slot.held.value);
        self.known.slots.insert(register, slot);
    }
}
