//! Decides where each word of a program lives: in the code, in the launch's parameters, or in a row of the arena.
//!
//! The choice is made once for all the launches of a program, so that they share its code.

use crate::guards::{Gatherer, Home};
use crate::program::{Grid, Instance, Launch, Programs, Series};
use crate::slots::*;
use rustc_hash::FxHashMap;

/// This leaves room for the address of a loop's word.
const MAX_PARAMETER_BYTES: u32 = 4096 - 8;

pub fn assign(programs: &Programs, launches: &[Vec<Launch>]) -> Vec<Layout> {
    let mut uses: Vec<Vec<&[Instance]>> = vec![Vec::new(); programs.len()];
    let mut sharers = vec![1; programs.len()];
    for launch in launches.iter().flatten() {
        let parts = launch.parts();
        for (program, instances) in parts {
            uses[*program].push(instances);
            sharers[*program] = sharers[*program].max(parts.len() as u32);
        }
    }
    let layout = |index: usize| {
        let mut layout = layout(&uses[index], (MAX_PARAMETER_BYTES - HEADER_BYTES) / sharers[index] / 8 * 8);
        layout.has_directory =
            matches!(programs[index].grid, Grid::Flat { .. }) && matches!(layout.words[0].0, Source::Row(_));
        layout
    };
    (0..programs.len()).map(layout).collect()
}

/// How many places a word needs: one for each iteration, unless it is the same in all.
fn places(series: &Series) -> usize {
    if series.iter().all(|word| word.value == series[0].value && !word.varies) { 1 } else { series.len() }
}

fn layout(uses: &[&[Instance]], parameter_room: u32) -> Layout {
    let mut layout =
        Layout { words: Vec::new(), parameter_bytes: PART_HEADER_BYTES, row_bytes: 0, has_directory: false };
    let mut columns: FxHashMap<(u32, Vec<u64>), Source> = FxHashMap::default();
    for word in 0..uses[0][0].words.len() {
        let column = || uses.iter().copied().flatten().map(|instance| &instance.words[word]);
        let (first, count) = (uses[0][0].words[word][0], column().map(places).max().unwrap_or(1) as u32);
        let (varies, bytes) = (column().flatten().any(|word| word.varies), first.bits / 8);
        let mut place = || {
            let agree = |instances: &&[Instance]| {
                instances.iter().all(|it| it.words[word][0].value == instances[0].words[word][0].value)
            };
            let end = layout.parameter_bytes.next_multiple_of(bytes) + bytes;
            if count == 1 && !varies && end <= parameter_room && uses.iter().all(agree) {
                layout.parameter_bytes = end;
                return Source::Parameter(end - bytes);
            }
            let offset = layout.row_bytes.next_multiple_of(bytes);
            layout.row_bytes = offset + bytes * count;
            if count == 1 { Source::Row(offset) } else { Source::Iterated { offset, count } }
        };
        let source = if column().flatten().all(|word| word.is_bakeable && word.value == first.value) {
            Source::Baked(first.value)
        } else if varies {
            place()
        } else {
            let values = column().flat_map(|series| series.iter().cycle().take(count as usize)).map(|word| word.value);
            *columns.entry((first.bits, values.collect())).or_insert_with(place)
        };
        layout.words.push((source, first.bits));
    }
    layout.parameter_bytes = layout.parameter_bytes.next_multiple_of(8);
    layout.row_bytes = layout.row_bytes.next_multiple_of(8);
    layout
}

/// The parameters of the wave that is launch `number`. Its tables are added to the arena, and its words to the guards.
pub fn fill(
    parts: &[(usize, Vec<Instance>)],
    layouts: &[Layout],
    number: u32,
    arena: &mut Vec<u8>,
    guards: &mut Gatherer,
) -> Vec<u8> {
    let put = |to: &mut [u8], at: usize, value: u64, bits: u32| {
        to[at..at + bits as usize / 8].copy_from_slice(&value.to_le_bytes()[..bits as usize / 8]);
    };
    let (mut parameters, mut first_block) = (vec![0; HEADER_BYTES as usize], 0);
    for (program, instances) in parts {
        let (layout, start, rows) = (&layouts[*program], parameters.len(), arena.len());
        parameters.resize(start + layout.parameter_bytes as usize, 0);
        for instance in instances {
            let row = arena.len();
            arena.resize(row + layout.row_bytes as usize, 0);
            for (series, &(source, bits)) in instance.words.iter().zip(&layout.words) {
                let (home, bytes, first, stride) = match source {
                    Source::Baked(_) => continue,
                    Source::Parameter(offset) => (Home::Launch(number), &mut parameters, start + offset as usize, 0),
                    Source::Row(offset) => (Home::Arena, &mut *arena, row + offset as usize, 0),
                    Source::Iterated { offset, .. } => (Home::Arena, &mut *arena, row + offset as usize, bits / 8),
                };
                for (iteration, word) in series.iter().enumerate() {
                    let at = first + iteration * stride as usize;
                    put(bytes, at, word.value, bits);
                    guards.slot(home, at, word);
                }
            }
        }
        for (field, value) in [(FIRST_BLOCK, first_block), (ROWS, rows as u64), (DIRECTORY, arena.len() as u64)] {
            put(&mut parameters, start + field as usize, value, 32);
        }
        for (index, instance) in (0u32..).zip(instances) {
            first_block += instance.blocks();
            if layout.has_directory {
                arena.extend((0..instance.blocks() as u32).flat_map(|block| [index, block]).flat_map(u32::to_le_bytes));
            }
        }
    }
    parameters
}
