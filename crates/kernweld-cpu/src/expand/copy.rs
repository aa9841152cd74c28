//! `cp.async`, and `cp.async.bulk` without a tensor map.

use super::code::{Argument, Code, at};
use super::{mbarrier, only};
use kernweld_ptx::{Instruction, Operand, Type};

pub fn asynchronous(code: &mut Code, it: &Instruction) -> Option<()> {
    let policy = usize::from(it.has("L2::cache_hint"));
    let operands = &it.operands[..it.operands.len().checked_sub(policy)?];
    let words: Vec<_> = it.modifiers.iter().map(|word| word.as_str()).filter(|word| !word.starts_with("L2")).collect();
    match (&words[..], operands) {
        (["async", "commit_group" | "wait_group" | "wait_all"], _)
        | (["async", "bulk", "commit_group" | "wait_group"] | ["async", "bulk", "wait_group", "read"], _)
        | (["async", "bulk", "prefetch", "global"], _) => {}
        (["async", "mbarrier", "arrive", ..], [barrier]) => {
            only(it, &["async", "mbarrier", "arrive", "noinc", "shared", "shared::cta", "b64"])?;
            // Without `.noinc` it adds the arrival that it then makes.
            if it.has("noinc") {
                let barrier = code.shared_address(it, barrier)?;
                mbarrier::update(code, barrier, &-1);
            }
        }
        (["async", "ca" | "cg", "shared" | "shared::cta", "global"], [to, from, Operand::Int(bytes), limit @ ..]) => {
            small(code, it, [to, from], *bytes, limit)?;
        }
        (
            ["async", "bulk", "shared::cta" | "shared::cluster", "global", "mbarrier::complete_tx::bytes"],
            [to, from, bytes, barrier],
        ) => {
            run(code, ["shared", "global"], [to, from], bytes, 16)?;
            let (barrier, arrived) = (code.shared_address(it, barrier)?, mbarrier::bytes(code, bytes, -1));
            mbarrier::update(code, barrier, &arrived);
        }
        (["async", "bulk", "global", "shared::cta", "bulk_group"], [to, from, bytes]) => {
            run(code, ["global", "shared"], [to, from], bytes, 16)?;
        }
        _ => return None,
    }
    Some(())
}

/// The type that moves this many bytes, and registers for them that hold zeros.
fn piece(code: &mut Code, bytes: i64) -> Option<(&'static str, Operand)> {
    let mut zeros = |count| (0..count).map(|_| code.get("mov.b32", &[&0])).collect::<Vec<_>>();
    Some(match bytes {
        1 => ("u8", zeros(1)[0].operand()),
        4 => ("b32", zeros(1)[0].operand()),
        8 => ("v2.b32", zeros(2).operand()),
        16 => ("v4.b32", zeros(4).operand()),
        _ => return None,
    })
}

/// `limit` is how many bytes to read, or a predicate that says to read none. The rest are zeros.
fn small(code: &mut Code, it: &Instruction, [to, from]: [&Operand; 2], bytes: i64, limit: &[Operand]) -> Option<()> {
    let limit = match limit {
        [] => bytes.operand(),
        [ignores] if code.type_of(ignores) == Some(Type::Pred) => {
            code.get("selp.u32", &[&0, &bytes, ignores]).operand()
        }
        [limit] => limit.clone(),
        _ => return None,
    };
    let (ty, data) = piece(code, bytes)?;
    let (place, is_whole) = (code.shared_address(it, to)?, code.get("setp.ge.u32", &[&limit, &bytes]));
    code.put_if(is_whole, &format!("ld.global.{ty}"), &[&data, from]);
    code.put(&format!("st.shared.{ty}"), &[&at(place, 0), &data]);
    if limit != bytes.operand() {
        let part = code.get("selp.u32", &[&0, &limit, &is_whole]);
        run(code, ["shared", "global"], [to, from], &part, 1)?;
    }
    Some(())
}

fn run(code: &mut Code, spaces: [&str; 2], [to, from]: [&Operand; 2], bytes: &dyn Argument, step: i64) -> Option<()> {
    let (to, from, (ty, data)) = (code.address(to)?, code.address(from)?, piece(code, step)?);
    code.count(bytes, step, |code, done| {
        let [to, from] = [to, from].map(|start| code.get("mad.wide.u32", &[&done, &1, &start]));
        code.put(&format!("ld.{}.{ty}", spaces[1]), &[&data, &at(from, 0)]);
        code.put(&format!("st.{}.{ty}", spaces[0]), &[&at(to, 0), &data]);
    });
    Some(())
}
