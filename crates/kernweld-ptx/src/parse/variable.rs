//! Declarations and their initialisers.

use super::constant::Constant;
use super::{MAX_NESTING, Parser};
use crate::ast::*;
use crate::error::{Result, fail};
use crate::lex::Kind;

/// Short rows are filled with zeros, so a few characters could otherwise ask for any amount of memory.
const MAX_PADDING: u64 = 1 << 22;

impl Parser<'_> {
    /// All of a declaration before the first name.
    pub(super) fn variable_shape(&mut self, linkage: Linkage, what: &str) -> Result<Variable> {
        let position = self.tokens.peek().position;
        let Some(space) = self.tokens.eat_dotted(Space::from_name) else { return self.tokens.expected(what) };
        let (mut ty, mut lanes, mut align, mut annotations) = (None, 1, None, Vec::new());
        loop {
            let start = self.tokens.at;
            if self.tokens.eat(".align") {
                align = Some(self.unsigned()?);
            } else if self.tokens.eat(".v2") {
                lanes = 2;
            } else if self.tokens.eat(".v4") {
                lanes = 4;
            } else if self.tokens.eat(".attribute") {
                self.skip_past(")")?;
                while self.tokens.eat(")") {}
                annotations.push(self.tokens.text_since(start).into());
            } else if self.tokens.eat(".ptr") {
                self.tokens.eat_dotted(Space::from_name);
                if self.tokens.eat(".align") {
                    self.unsigned::<u32>()?;
                }
                annotations.push(self.tokens.text_since(start).into());
            } else if let Some(ty) = ty {
                let (name, dimensions, initial) = Default::default();
                return Ok(Variable {
                    name,
                    linkage,
                    space,
                    ty,
                    lanes,
                    align,
                    dimensions,
                    annotations,
                    initial,
                    position,
                });
            } else {
                ty = Some(self.tokens.eat_dotted(Type::from_name).map_or_else(|| self.tokens.expected("a type"), Ok)?);
            }
        }
    }

    /// A name, with its dimensions and initialiser.
    pub(super) fn variable(&mut self, shape: &Variable) -> Result<Variable> {
        let position = self.tokens.peek().position;
        let mut variable = Variable { name: self.name("a name")?, position, ..shape.clone() };
        while self.tokens.eat("[") {
            if variable.dimensions.len() == MAX_NESTING as usize {
                return fail(position, format!("more dimensions than the limit of {MAX_NESTING}"));
            }
            let size = if self.tokens.peek().text == "]" { None } else { Some(self.unsigned()?) };
            variable.dimensions.push(size);
            self.tokens.expect("]")?;
        }
        if self.tokens.eat("=") {
            let mut elements = Vec::new();
            let rows = self.initialiser(variable.ty, &variable.extents(), 0, &mut elements)?;
            if let Some(open @ None) = variable.dimensions.first_mut() {
                *open = Some(rows);
            }
            variable.initial = Some(elements);
        }
        Ok(variable)
    }

    /// Reads the part of an array that has these extents and begins at element `start`. Returns its number of rows.
    fn initialiser(&mut self, ty: Type, extents: &[Option<u64>], start: u64, into: &mut Vec<Initial>) -> Result<u64> {
        let position = self.tokens.peek().position;
        let Some((limit, inner)) = extents.split_first() else {
            self.padding = self.padding.saturating_add(start.saturating_sub(into.len() as u64));
            if self.padding > MAX_PADDING {
                return fail(position, format!("short rows leave out more than the limit of {MAX_PADDING} zeros"));
            }
            let zero = match ty {
                Type::F32 => Initial::F32(0),
                Type::F64 => Initial::F64(0),
                _ => Initial::Int(0),
            };
            into.resize(start as usize, zero);
            into.push(self.initial()?);
            return Ok(1);
        };
        let Some(stride) = inner.iter().try_fold(1u64, |size, extent| size.checked_mul((*extent)?)) else {
            return fail(position, "every dimension but the first needs a size, and the whole must fit in memory");
        };
        self.tokens.expect("{")?;
        let mut rows = 0;
        self.list_until("}", |parser| {
            if *limit == Some(rows) {
                return fail(parser.tokens.peek().position, format!("more values than the {rows} that were declared"));
            }
            parser.initialiser(ty, inner, start.saturating_add(rows.saturating_mul(stride)), into)?;
            rows += 1;
            Ok(())
        })?;
        Ok(rows)
    }

    fn initial(&mut self) -> Result<Initial> {
        let token = self.tokens.peek();
        if token.kind == Kind::Number && self.tokens.second() == "(" {
            let mask = self.integer()? as u64;
            let Some(byte) = (0..8).find(|byte| mask == 0xff << (8 * byte)) else {
                return fail(token.position, "a mask must pick one whole byte");
            };
            self.tokens.expect("(")?;
            let value = match self.nested(Self::initial)? {
                Initial::Address { name, offset, generic, byte: None } => {
                    Initial::Address { name, offset, generic, byte: Some(byte) }
                }
                Initial::Int(value) => Initial::Int(value >> (8 * byte) & 0xff),
                _ => return fail(token.position, "a mask needs an address or an integer"),
            };
            self.tokens.expect(")").map(|()| value)
        } else if token.kind == Kind::Name && token.text != "WARP_SZ" {
            let generic = self.tokens.second() == "(" && self.tokens.eat("generic") && self.tokens.eat("(");
            let name = self.name("a variable or function")?;
            if generic {
                self.tokens.expect(")")?;
            }
            Ok(Initial::Address { name, offset: self.offset()?, generic, byte: None })
        } else {
            self.constant().map(Constant::into)
        }
    }
}
