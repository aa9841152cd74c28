//! Folds a launch's arguments and shape into a kernel. Most of a framework's generic indexing then disappears.

use crate::simplify::hide_new_constants;
use crate::*;

pub struct Known<'a> {
    /// The value of the argument of this type at this offset, if it is to be folded in.
    pub argument: &'a dyn Fn(u32, Type) -> Option<u64>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
}

/// A kernel that does the same in any launch of which `known` is true.
pub fn specialise(kernel: &Kernel, known: &Known) -> Kernel {
    let instruction = |builder: &mut Builder, mut visit: Visit| {
        if let (&Op::Argument(offset), &[ty]) = (&visit.old.op, visit.types)
            && let Some(bits) = (known.argument)(offset, ty)
        {
            return [builder.literal(ty, bits)].into_iter().collect();
        }
        hide_new_constants(builder, kernel, &mut visit);
        visit.keep(builder)
    };
    let mut folded = rewrite(kernel, instruction, |builder, _, exit| builder.close(exit));
    folded.header.grid = known.grid.or(folded.header.grid);
    folded.header.block = known.block.or(folded.header.block);
    simplify(&folded)
}
