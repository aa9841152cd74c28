//! `mbarrier`, as atomics on its word. From the lowest bit, that holds the arrivals that are pending, those expected in
//! each phase, the phase's parity, and the bytes that are pending, which may be below zero.

use super::code::{Argument, Code, at};
use super::only;
use kernweld_ptx::{Instruction, Operand, Reg};

const COUNT: i64 = (1 << EXPECTED) - 1;
const EXPECTED: i64 = 21;
const PARITY: i64 = 42;
const BYTES: i64 = 43;

pub fn any(code: &mut Code, it: &Instruction) -> Option<()> {
    let actions = ["init", "inval", "expect_tx", "complete_tx", "arrive", "arrive_drop", "test_wait", "try_wait"];
    let manners = ["noComplete", "parity", "relaxed", "release", "acquire", "cta", "cluster", "b64"];
    only(it, &[&actions[..], &manners, &["shared", "shared::cta", "shared::cluster"]].concat())?;
    let (action, operands) = (it.modifiers.first()?.as_str(), &it.operands[..]);
    let barrier = code.shared_address(it, operands.iter().find(|it| matches!(it, Operand::Address(..)))?)?;
    match (action, operands) {
        ("init", [_, count]) => {
            let word = code.get("mul.wide.u32", &[count, &(1 + (1 << EXPECTED))]);
            code.put("st.shared.b64", &[&at(barrier, 0), &word]);
        }
        ("inval", [_]) => {}
        ("expect_tx" | "complete_tx", [_, count]) => {
            let change = bytes(code, count, if action == "expect_tx" { 1 } else { -1 });
            update(code, barrier, &change);
        }
        ("arrive" | "arrive_drop", [state, _, rest @ ..]) if rest.len() < 2 => {
            let count = rest.first().cloned().unwrap_or(Operand::Int(1));
            let each = if action == "arrive" { -1 } else { -1 - (1 << EXPECTED) };
            let change = if it.has("expect_tx") {
                let expected = bytes(code, &count, 1);
                code.get("add.u64", &[&expected, &each])
            } else {
                code.get("mul.wide.s32", &[&count, &each])
            };
            let before = update(code, barrier, &change);
            if *state != Operand::Sink {
                code.put("mov.b64", &[state, &before]);
            }
        }
        ("test_wait" | "try_wait", [is_over, _, phase, ..]) => {
            let awaited = if it.has("parity") { code.get("and.b32", &[phase, &1]) } else { parity(code, phase) };
            let word = code.get("ld.acquire.cta.shared.b64", &[&at(barrier, 0)]);
            let current = parity(code, &word);
            code.put("setp.ne.u32", &[is_over, &current, &awaited]);
        }
        _ => return None,
    }
    Some(())
}

fn parity(code: &mut Code, word: &dyn Argument) -> Reg {
    let bit = code.get("bfe.u64", &[word, &PARITY, &1]);
    code.get("cvt.u32.u64", &[&bit])
}

/// The change that adds `sign * count` pending bytes.
pub fn bytes(code: &mut Code, count: &dyn Argument, sign: i64) -> Reg {
    let count = code.get("mul.wide.s32", &[count, &sign]);
    code.get("shl.b64", &[&count, &BYTES])
}

/// Adds to the word, starts the next phase if nothing is then pending, and returns what the word held before.
pub fn update(code: &mut Code, barrier: Reg, change: &dyn Argument) -> Reg {
    let before = code.get("atom.acq_rel.cta.shared.add.u64", &[&at(barrier, 0), change]);
    let after = code.get("add.u64", &[&before, change]);
    let pending = code.get("and.b64", &[&after, &(COUNT | -1 << BYTES)]);
    let is_complete = code.get("setp.eq.u64", &[&pending, &0]);
    let expected = code.get("bfe.u64", &[&after, &EXPECTED, &EXPECTED]);
    let turn = code.get("or.b64", &[&expected, &(1 << PARITY)]);
    code.put_if(is_complete, "red.release.cta.shared.xor.b64", &[&at(barrier, 0), &turn]);
    before
}
