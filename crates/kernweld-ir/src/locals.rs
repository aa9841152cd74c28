//! Turns a thread's local memory into values, so that what passes through it can be followed.
//!
//! That is done only if the memory's address goes nowhere but, at a constant offset, to loads and stores, and any two of
//! those move the same bytes or none of the same. Then each place is a variable.

use crate::simplify::hide_new_constants;
use crate::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub(crate) fn promote(kernel: &Kernel) -> Option<Kernel> {
    let mut places = BTreeMap::new();
    for instruction in kernel.code() {
        let is_access = is_local_access(&instruction.op);
        if is_access {
            let (start, (ty, count)) = (offset(kernel, instruction.operands[0])?, kernel.moved(instruction));
            for place in (0..count).map(|index| start + u64::from(index * ty.bytes())) {
                (*places.entry(place).or_insert(ty) == ty).then_some(())?;
            }
        }
        let is_address = matches!(instruction.results[..], [result] if offset(kernel, result).is_some());
        if !is_address && instruction.inputs().skip(is_access.into()).any(|it| offset(kernel, it).is_some()) {
            return None;
        }
    }
    let mut passed = kernel.blocks.iter().flat_map(|block| block.exit.edges()).flat_map(|edge| &edge.values);
    let mut neighbours = places.iter().zip(places.keys().skip(1));
    if passed.any(|&it| offset(kernel, it).is_some())
        || neighbours.any(|((place, ty), &next)| place + u64::from(ty.bytes()) > next)
    {
        return None;
    }
    let mut variables = FxHashMap::default();
    let instruction = |builder: &mut Builder, mut visit: Visit| {
        let start = is_local_access(&visit.old.op).then(|| offset(kernel, visit.old.operands[0]));
        hide_new_constants(builder, kernel, &mut visit);
        let Some(Some(start)) = start else { return visit.keep(builder) };
        let ((ty, count), mut results) = (kernel.moved(visit.old), Values::new());
        for index in 0..count {
            let place = start + u64::from(index * ty.bytes());
            let variable = *variables.entry(place).or_insert_with(|| builder.variable(ty));
            let (held, guard) = (builder.get(variable), visit.guard.unwrap_or(builder.literal(Type::Bool, 1)));
            if let Some(&stored) = visit.operands.get(1 + index as usize) {
                let new = builder.select(guard, stored, held);
                builder.set(variable, new);
            } else {
                let zero = builder.literal(ty, 0);
                results.push(builder.select(guard, held, zero));
            }
        }
        results
    };
    let mut promoted = rewrite(kernel, instruction, |builder, _, exit| builder.close(exit));
    promoted.header.local_bytes = 0;
    Some(simplify(&promoted))
}

fn is_local_access(op: &Op) -> bool {
    matches!(op, Op::Load(access) | Op::Store(access) if access.space == Space::Local)
}

/// How far into local memory a value points, if that is a constant.
fn offset(kernel: &Kernel, mut value: Value) -> Option<u64> {
    let mut offset = 0u64;
    while let Some([base, step]) = kernel.operands_of(value, &Op::Binary(Binary::Add)) {
        (value, offset) = (base, offset.wrapping_add(kernel.constant(step)?));
    }
    let is_inside = offset < kernel.header.local_bytes.into();
    (kernel.source(value)?.op == Op::Address(Region::Local) && is_inside).then_some(offset)
}
