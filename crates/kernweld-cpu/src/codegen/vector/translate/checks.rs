//! Checked code asks about an access once for the whole warp.
//!
//! For one thread, the helper gives the address to use. Here addresses keep their shape, and it gives a *permit*: the
//! lanes that may use them.

use super::Translator;
use super::memory::Line;
use super::shape::Shape;
use crate::codegen::vector::ir::{Int, Op, Place, Val, Vals};
use crate::helpers::checks::{self, Reach};
use crate::helpers::warp_checks::{self, ADDRESSES, DECOY, Fixed, VALUES};
use crate::run::abi::{Context, SHARED_WINDOW};
use crate::run::lanes;
use cranelift_codegen::ir::{Inst, Opcode, Value};
use std::mem::offset_of;
use std::sync::Arc;

impl Translator<'_> {
    /// Calls a helper once, with the team, the lanes and one more word.
    pub fn tell_watch(&self, helper: *const (), lanes: Val, word: Val) {
        let code = self.code;
        for (row, argument) in [code.pure(Op::Address(Place::Team, 0), &[]), lanes, word].into_iter().enumerate() {
            code.effect(Op::Store(8, 0), &[code.row(row), argument]);
        }
        code.effect(Op::Call { function: lanes::each as *const () as u64, helper: helper as u64 }, &[code.constant(1)]);
    }

    /// A call to one of [`checks`]'s helpers. `arguments` are those after the context and the thread.
    pub fn check_call(&mut self, inst: Inst, arguments: &[Value], lanes: Val) -> Result<Shape, String> {
        let code = self.code;
        let known = |value| code.known_number(&self.shape(value)?).ok_or(String::from("a site is not a constant"));
        let &[address, description, value] = arguments else {
            self.tell_watch(warp_checks::barrier as _, lanes, code.constant(known(arguments[0])?));
            return Ok(code.number(0));
        };
        let (mut address, description) = (self.shape(address)?, known(description)?);
        let (_, access, reach, _, has_value) = checks::described(description);
        if has_value && reach != Reach::Global {
            code.hand_over(VALUES, &self.shape(value)?, 64);
        }
        let (whole, line) = if reach == Reach::Shared {
            let (offset, start) = (code.truncated(&address), self.context_field(offset_of!(Context, shared), 64));
            address = code.exact(Int::Add, 64, &start, &code.extended(&offset, false, SHARED_WINDOW));
            (code.extended(&offset, false, u32::MAX), code.line_up(&offset))
        } else {
            (address.clone(), code.line_up(&address))
        };
        let ask = |is_fixed, helper| {
            code.effect(Op::Call { function: warp_checks::helper(access, reach, is_fixed) as u64, helper }, &[lanes]);
            Vals::new()
        };
        let by_lane = || {
            code.hand_over(ADDRESSES, &whole, 64);
            ask(false, description)
        };
        match line {
            None => by_lane(),
            Some(Line { holds, base, offsets }) => {
                let fixed = self.fixed.push_mut(Arc::new(Fixed::new(description, offsets.map(|it| it as u64))));
                let by_base = || {
                    code.effect(Op::Store(8, 0), &[code.row(ADDRESSES), base]);
                    ask(true, Arc::as_ptr(fixed) as u64)
                };
                code.either(holds, by_base, by_lane)
            }
        };
        let permit = code.effect(Op::Load(4, 0), &[code.row(0)]);
        let result = self.source.function.dfg.first_result(inst);
        // An access to one address is made whatever the lanes.
        if let Some(common) = address.scalar() {
            self.permits.remove(&result);
            return Ok(Shape::uniform(code.choose(permit, common, code.row(DECOY))));
        }
        self.permits.insert(result, permit);
        Ok(address)
    }

    /// The lanes that may run an instruction, if it uses an address that was checked.
    pub fn permit(&self, inst: Inst) -> Option<Val> {
        let graph = &self.source.function.dfg;
        if self.permits.is_empty() || graph.insts[inst].opcode() == Opcode::Iadd {
            return None;
        }
        let base = |&value: &Value| self.made_by(value, Opcode::Iadd).map(|terms| terms[0]);
        let mut bases =
            graph.inst_args(inst).iter().flat_map(|&value| std::iter::successors(Some(value), base).take(3));
        bases.find_map(|value| self.permits.get(&value).copied())
    }
}
