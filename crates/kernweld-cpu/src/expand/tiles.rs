//! `ldmatrix`, `stmatrix` and `movmatrix`. A warp holds an 8×8 tile of 16-bit numbers in one register: four lanes share a
//! row, and each has two neighbours.

use super::code::{Code, at, elements};
use super::only;
use kernweld_ptx::{Instruction, Type};

/// Lane `8 * tile + row` gives the address of that row.
pub fn access(code: &mut Code, it: &Instruction) -> Option<()> {
    only(it, &["sync", "aligned", "m8n8", "x1", "x2", "x4", "trans", "shared", "shared::cta", "b16"])?;
    let is_load = it.opcode == "ldmatrix";
    let (([data, address], true) | ([address, data], false)) = (&it.operands[..], is_load) else { return None };
    let tiles = Some(elements(data)).filter(|tiles| it.has(&format!("x{}", tiles.len())))?;
    let (own_row, (row, quarter)) = (code.shared_address(it, address)?, code.row_and_quarter());
    let pair = code.get("shl.b32", &[&quarter, &1]);
    let (row, column) = if it.has("trans") { (pair, row) } else { (row, pair) };
    for (first, tile) in (0..).step_by(8).zip(tiles) {
        let (parts, ty) = match it.has("trans") {
            true => (vec![code.register(Type::B16), code.register(Type::B16)], "b16"),
            false => (vec![code.register(Type::B32)], "b32"),
        };
        let whole: &dyn super::code::Argument = if it.has("trans") { &parts } else { &parts[0] };
        if !is_load {
            code.put("mov.b32", &[whole, tile]);
        }
        for (next, part) in (first..).zip(&parts) {
            let giver = code.get("add.u32", &[&row, &next]);
            let start = code.shuffle(&own_row, giver);
            let place = at(code.get("mad.lo.u32", &[&column, &2, &start]), 0);
            match is_load {
                true => code.put(&format!("ld.shared.{ty}"), &[part, &place]),
                false => code.put(&format!("st.shared.{ty}"), &[&place, part]),
            }
        }
        if is_load {
            code.put("mov.b32", &[tile, whole]);
        }
    }
    code.sync_warp();
    Some(())
}

pub fn transpose(code: &mut Code, it: &Instruction) -> Option<()> {
    only(it, &["sync", "aligned", "m8n8", "trans", "b16"])?;
    let [to, from] = &it.operands[..] else { return None };
    let (row, quarter) = code.row_and_quarter();
    let (holder, side) = (code.get("shr.u32", &[&row, &1]), code.get("and.b32", &[&row, &1]));
    let upper = code.get("mad.lo.u32", &[&quarter, &8, &holder]);
    let lower = code.get("add.u32", &[&upper, &4]);
    let (upper, lower) = (code.shuffle(from, upper), code.shuffle(from, lower));
    let selector = code.get("mad.lo.u32", &[&side, &0x2222, &0x5410]);
    code.put("prmt.b32", &[to, &upper, &lower, &selector]);
    Some(())
}
