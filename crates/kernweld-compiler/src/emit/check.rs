//! The kernel that checks a region's tables, and sets its flag if an index is out of bounds. Each block takes one slice.

use crate::footprint::Table;
use crate::guards::{Gatherer, Home};
use crate::program::Word;
use crate::slots::{ARENA, HEADER_BYTES};
use kernweld_ptx::Module;

pub const NAME: &str = "kernweld_check_tables";
pub const THREADS: u32 = 256;
/// A slice is its address, its count and the size of each, the least index and the greatest.
const SLICE_BYTES: usize = 32;

/// Adds the tables' slices to the arena. Returns the launch's arguments and its count of blocks.
pub fn launch(tables: &[Table], flag: u32, arena: &mut Vec<u8>, guards: &mut Gatherer) -> (Vec<u8>, u32) {
    let first = arena.len().next_multiple_of(SLICE_BYTES);
    arena.resize(first, 0);
    for &Table { ref bytes, element_bytes, least, greatest } in tables {
        for start in bytes.clone().step_by((THREADS * element_bytes) as usize) {
            let count = ((bytes.end - start) / u64::from(element_bytes)).min(THREADS.into());
            let words = [start, count | u64::from(element_bytes) << 32, least as u64, greatest as u64];
            guards.slot(Home::Arena, arena.len(), &Word::pointer(start, (start, element_bytes), element_bytes as u8));
            arena.extend(words.into_iter().flat_map(u64::to_le_bytes));
        }
    }
    let args = [&[0; HEADER_BYTES as usize][..], &(first as u32).to_le_bytes(), &flag.to_le_bytes()].concat();
    (args, ((arena.len() - first) / SLICE_BYTES) as u32)
}

/// It follows full edges only, so its wait has nothing to wait for. The launches that overlap it rely on its having one.
pub fn module(waits: bool) -> Module {
    let (target, overlap) = match waits {
        true => ("7.8 .target sm_90", "griddepcontrol.launch_dependents; griddepcontrol.wait;"),
        false => ("6.3 .target sm_70", ""),
    };
    let (flag, bytes) = (HEADER_BYTES + 4, HEADER_BYTES + 8);
    let text = format!(
        ".version {target} .address_size 64
         .visible .entry {NAME}(.param .align 8 .b8 p[{bytes}]) {{
           .reg .b32 %at, %i, %count, %size; .reg .b64 %arena, %slice, %from, %index, %least, %greatest; .reg .pred %c;
           {overlap}
           ld.param.u64 %arena, [p+{ARENA}]; ld.param.u32 %at, [p+{HEADER_BYTES}]; mov.u32 %i, %ctaid.x;
           mad.lo.u32 %at, %i, {SLICE_BYTES}, %at; mad.wide.u32 %slice, %at, 1, %arena;
           ld.global.u64 %from, [%slice]; ld.global.v2.u32 {{%count, %size}}, [%slice+8];
           ld.global.v2.u64 {{%least, %greatest}}, [%slice+16];
           mov.u32 %i, %tid.x; setp.ge.u32 %c, %i, %count; @%c ret;
           mad.wide.u32 %from, %i, %size, %from; setp.eq.u32 %c, %size, 4;
           @%c ld.global.s32 %index, [%from]; @!%c ld.global.s64 %index, [%from];
           setp.lt.s64 %c, %index, %least; setp.gt.or.s64 %c, %index, %greatest, %c; @!%c ret;
           ld.param.u32 %at, [p+{flag}]; mad.wide.u32 %slice, %at, 1, %arena; st.global.u32 [%slice], 1; ret;
         }}"
    );
    kernweld_ptx::parse(&text).expect("our own PTX parses")
}
