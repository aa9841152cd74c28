//! Which values must outlast a barrier.
//!
//! A *stretch* is code that is entered at one place and has no barrier in it. It starts at the top, after a barrier, or
//! where different stretches meet. So a value that is used in the stretch that made it has met no barrier on the way.

use crate::codegen::vector::ir::{End, Function, Op, Val};

/// The block in which a stretch starts, and how many of that block's barriers come before it.
pub type Stretch = (usize, usize);

pub struct Stretches {
    /// For each block.
    pub entered: Vec<Stretch>,
    /// For each value.
    pub homes: Vec<Stretch>,
    /// For each value: whether another stretch uses it.
    pub is_kept: Vec<bool>,
}

fn successors(end: &End) -> Vec<usize> {
    match *end {
        End::Exit => Vec::new(),
        End::Jump(to, _) => vec![to],
        End::Branch { yes, no, .. } => vec![yes, no],
    }
}

fn entered(function: &Function) -> Vec<Stretch> {
    let barriers =
        |block: usize| function.blocks[block].code.iter().filter(|&&it| function[it].op == Op::Barrier).count();
    let mut is_start = vec![false; function.blocks.len()];
    loop {
        let (mut entered, mut is_settled) = (vec![None; function.blocks.len()], true);
        let mut is_seen = vec![false; function.blocks.len()];
        for &block in &function.order {
            let first = entered[block].filter(|_| !is_start[block]).unwrap_or((block, 0));
            (entered[block], is_seen[block]) = (Some(first), true);
            let last = Some((block, barriers(block))).filter(|it| it.1 > 0).unwrap_or(first);
            for next in successors(&function.blocks[block].end) {
                if *entered[next].get_or_insert(last) != last && !std::mem::replace(&mut is_start[next], true) {
                    is_settled &= !is_seen[next];
                }
            }
        }
        if is_settled {
            return entered.into_iter().map(Option::unwrap_or_default).collect();
        }
    }
}

impl Stretches {
    pub fn new(function: &Function, needed: &[bool]) -> Stretches {
        let (entered, count) = (entered(function), function.nodes.len());
        let (mut homes, mut is_kept) = (vec![(0, 0); count], vec![false; count]);
        let is_needed = |value: &&Val| needed[value.0 as usize];
        for &index in &function.order {
            let (block, mut here, mut barriers) = (&function.blocks[index], entered[index], 0);
            let mut note =
                |homes: &[Stretch], here, &Val(used): &Val| is_kept[used as usize] |= homes[used as usize] != here;
            for &value in block.parameters.iter().chain(&block.code).filter(is_needed) {
                function[value].args.iter().for_each(|used| note(&homes, here, used));
                homes[value.0 as usize] = here;
                if function[value].op == Op::Barrier {
                    barriers += 1;
                    here = (index, barriers);
                }
            }
            match &block.end {
                End::Exit => {}
                End::Branch { args, .. } => args.iter().for_each(|used| note(&homes, here, used)),
                End::Jump(to, args) => {
                    let pairs = function.blocks[*to].parameters.iter().zip(args).filter(|pair| is_needed(&pair.0));
                    pairs.for_each(|(_, used)| note(&homes, here, used));
                }
            }
        }
        Stretches { entered, homes, is_kept }
    }
}
