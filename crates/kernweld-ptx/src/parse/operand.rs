//! An instruction's operands.

use super::Parser;
use super::scope::{Meaning, number_label};
use crate::ast::*;
use crate::error::{Result, fail};
use crate::lex::Kind;

/// The special registers, less any number in the name, as in `envreg3` and `clock64`.
const SPECIAL: &str = "tid ntid ctaid nctaid laneid warpid nwarpid smid nsmid gridid clusterid nclusterid cluster_ctaid \
    cluster_nctaid cluster_ctarank cluster_nctarank is_explicit_cluster lanemask_eq lanemask_le lanemask_lt \
    lanemask_ge lanemask_gt clock clock_hi pm envreg globaltimer globaltimer_lo globaltimer_hi total_smem_size \
    aggr_smem_size dynamic_smem_size reserved_smem_offset reserved_smem_offset_begin reserved_smem_offset_end \
    reserved_smem_offset_cap current_graph_exec";

fn is_special(name: &str) -> bool {
    let stem = name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '_');
    SPECIAL.split(' ').any(|special| special == stem)
}

impl Parser<'_> {
    /// Parentheses make a list in a call, and group a constant expression elsewhere.
    pub(super) fn operand(&mut self, in_call: bool) -> Result<Operand> {
        let inner = |parser: &mut Self| parser.operand(false);
        let first = if self.tokens.eat("{") {
            Operand::Vector(self.list_until("}", inner)?)
        } else if in_call && self.tokens.eat("(") {
            Operand::List(self.list_until(")", inner)?)
        } else if self.tokens.eat("[") {
            self.address()?
        } else if !self.tokens.second().starts_with(|first: char| first.is_ascii_digit()) && self.tokens.eat("!") {
            Operand::Not(self.predicate()?)
        } else {
            self.value()?
        };
        Ok(if self.tokens.eat("|") { Operand::Pair(Box::new([first, self.value()?])) } else { first })
    }

    pub(super) fn predicate(&mut self) -> Result<Reg> {
        let token = self.tokens.peek();
        match self.value()? {
            Operand::Reg(register) => Ok(register),
            _ => fail(token.position, format!("`{}` is not a predicate register", token.text)),
        }
    }

    fn address(&mut self) -> Result<Operand> {
        let position = self.tokens.peek().position;
        let first = self.value()?;
        if self.tokens.eat(",") {
            let rest = self.list_until("]", |parser| parser.operand(false))?;
            return Ok(Operand::Bracketed([first].into_iter().chain(rest).collect()));
        }
        let address = match first {
            Operand::Reg(register) => Operand::Address(Base::Reg(register), self.offset()?),
            Operand::Symbol(symbol, offset) => Operand::Address(Base::Symbol(symbol), offset),
            Operand::Int(address) => Operand::Address(Base::Absolute, address),
            _ => return fail(position, "an address starts with a register, a variable or an integer"),
        };
        self.tokens.expect("]").map(|()| address)
    }

    /// A name or a constant.
    fn value(&mut self) -> Result<Operand> {
        let token = self.tokens.peek();
        if token.kind != Kind::Name || token.text == "WARP_SZ" {
            return self.constant().map(Operand::from);
        }
        let name = self.tokens.advance().text;
        let suffix = self.tokens.eat_kind(Kind::Dotted).unwrap_or_default();
        let symbol = match (self.scopes.find(name), suffix) {
            (_, "") if name == "_" => return Ok(Operand::Sink),
            (Some((Meaning::Register(register), body)), _) => {
                let lanes = [[".x", ".r"], [".y", ".g"], [".z", ".b"], [".w", ".a"]];
                let lane = lanes[..register.lanes].iter().position(|names| names.contains(&suffix));
                return match (register.lanes, suffix, lane) {
                    (1, "", _) => Ok(Operand::Reg(register.lane(0, body))),
                    (lanes, "", _) => {
                        Ok(Operand::Vector((0..lanes).map(|lane| Operand::Reg(register.lane(lane, body))).collect()))
                    }
                    (2.., _, Some(lane)) => Ok(Operand::Reg(register.lane(lane, body))),
                    _ => fail(token.position, format!("the selector `{suffix}` of `{name}` is not supported")),
                };
            }
            (Some((Meaning::Label(label), body)), "") => return Ok(Operand::Label(number_label(label, body))),
            (Some((Meaning::Symbol(symbol), _)), "") => symbol.clone(),
            (None, _) if name.starts_with('%') => {
                if !is_special(&name[1..]) {
                    return fail(token.position, format!("the register `{name}` is not declared"));
                }
                return Ok(Operand::Special([&name[1..], suffix].concat().into()));
            }
            (None, "") => Symbol::Global(name.into()),
            _ => return fail(token.position, format!("`{name}` is not a vector register, so it has no `{suffix}`")),
        };
        Ok(Operand::Symbol(symbol, self.offset()?))
    }
}
