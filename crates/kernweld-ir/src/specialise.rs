//! Folds a launch's arguments and shape into a kernel. Most of a framework's generic indexing then disappears.

use crate::simplify::hide_new_constants;
use crate::unroll::{find, straighten, unroll};
use crate::*;

/// No loop is written out in a kernel that is larger than this already.
const MAX_UNROLLED: usize = 1500;
/// Local memory is left to the assembler in a kernel that is larger than this.
const MAX_PROMOTED: usize = 200;

pub struct Known<'a> {
    /// The value of the argument of this type at this offset, if it is to be folded in.
    pub argument: &'a dyn Fn(u32, Type) -> Option<u64>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    /// Whether to write out the loops whose counts this makes known, so that their loads can be made ahead of time.
    pub unrolls: bool,
}

/// A kernel that does the same in any launch of which `known` is true.
pub fn specialise(kernel: &Kernel, known: &Known) -> Kernel {
    let threads = known.block.map(|block| block.iter().product::<u32>());
    let instruction = |builder: &mut Builder, mut visit: Visit| {
        if let (&Op::Argument(offset), &[ty]) = (&visit.old.op, visit.types)
            && let Some(bits) = (known.argument)(offset, ty)
        {
            return [builder.literal(ty, bits)].into_iter().collect();
        }
        // Lanes that a small block lacks are not waited for, so that it can run on a warp that has them.
        if let (Some(threads @ ..32), Op::Shuffle(_) | Op::Vote(_) | Op::WarpSync, Some(lanes)) =
            (threads, &visit.old.op, visit.operands.last_mut())
        {
            *lanes = builder.with_literal(Binary::And, *lanes, (1 << threads) - 1);
        }
        hide_new_constants(builder, kernel, &mut visit);
        visit.keep(builder)
    };
    let mut folded = rewrite(kernel, instruction, |builder, _, exit| builder.close(exit));
    folded.header.grid = known.grid.or(folded.header.grid);
    folded.header.block = known.block.or(folded.header.block);
    folded = simplify(&folded);
    // A loop that could be counted before was left a loop on purpose.
    if known.unrolls && find(kernel).is_none() {
        folded = unrolled(folded);
    }
    if folded.header.local_bytes > 0 && folded.size() < MAX_PROMOTED {
        folded = locals::promote(&unrolled(straighten(&folded))).unwrap_or(folded);
    }
    retries::shorten(folded)
}

fn unrolled(mut kernel: Kernel) -> Kernel {
    while let Some(found) = (kernel.size() < MAX_UNROLLED).then(|| find(&kernel)).flatten() {
        kernel = simplify(&unroll(&kernel, found));
    }
    kernel
}
