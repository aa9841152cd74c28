//! Moves the loop of a while node into its body's kernel, if the body is one block.
//!
//! Every thread of a chain reaches its end, so all can go round again together. Two barriers stand in for the end of one
//! launch and the start of the next. The condition is loaded with acquire order and no load stays non-coherent, so that,
//! as a new launch would, each round sees what others have written meanwhile.

use super::builder::{Builder, at, int};
use super::parameter;
use kernweld_ir::ptx::Writer;
use kernweld_ptx::{Function, Guard, Operand, Statement};

/// Puts a loop around a kernel. The address of its word becomes the last parameter, at `offset`.
pub fn wrap(function: &mut Function, offset: u32) {
    function.params[0].dimensions = vec![Some(u64::from(offset) + 8)];
    let mut code = Builder(Writer { body: function.body.take().unwrap_or_default() });
    let (round, top) = (std::mem::take(&mut code.body.statements), code.label());
    code.mark(top);
    leave_if_zero(&mut code, offset);
    for statement in round {
        match statement {
            Statement::Instruction(it) if it.opcode == "ret" => code.jump(it.guard, top),
            Statement::Instruction(it) if it.opcode == "griddepcontrol" => {}
            Statement::Instruction(mut it) => {
                it.modifiers.retain(|word| word != "nc");
                code.push(it);
            }
            other => code.body.statements.push(other),
        }
    }
    function.body = Some(code.0.body);
}

/// One thread reads the word whose address is the parameter at `offset`, so that all agree.
fn leave_if_zero(code: &mut Builder, offset: u32) {
    code.emit(None, "barrier.sync", [int(0)]);
    let thread = code.compute("mov.u32", 32, [Operand::Special("tid.x".into())]);
    let is_first = code.below(Operand::Reg(thread), int(1), None);
    let (address, word) =
        (code.compute("ld.param.u64", 64, [parameter(offset)]), code.compute("mov.u32", 32, [int(0)]));
    code.emit(is_first, "ld.acquire.sys.u32", [Operand::Reg(word), at(address, 0)]);
    let holds = code.compute("setp.ne.u32", 1, [Operand::Reg(word), int(0)]);
    let predicate = code.compute("barrier.red.or.pred", 1, [int(0), Operand::Reg(holds)]);
    code.emit(Some(Guard { predicate, negated: true }), "ret", []);
}
