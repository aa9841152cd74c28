//! Mistakes that a lifter could make, which tests plant in lifted code to see that the check finds them.

use kernweld_ir::{Binary, Builder, Exit, Kernel, Op, Type, Values, Visit, rewrite};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plant {
    /// Each value that is stored is out by one.
    WrongOperation,
    /// The last of the stores is left out.
    DroppedStore,
    WildAddress,
    EndlessLoop,
}

/// Far from any allocation.
const WILD_DISTANCE: u64 = 1 << 55;

impl Plant {
    pub const NAMED: [(&str, Plant); 4] = [
        ("wrong-operation", Plant::WrongOperation),
        ("dropped-store", Plant::DroppedStore),
        ("wild-address", Plant::WildAddress),
        ("endless-loop", Plant::EndlessLoop),
    ];

    pub(super) fn plant_in(self, kernel: &Kernel) -> Kernel {
        let is_store = |op: &Op| matches!(op, Op::Store(_) | Op::Atomic(..)) && op.reaches_global();
        let last = kernel.code().filter(|it| is_store(&it.op) && it.results.is_empty()).last();
        let instruction = |code: &mut Builder, mut visit: Visit| {
            match self {
                _ if !is_store(&visit.old.op) => {}
                Plant::DroppedStore if last.is_some_and(|last| std::ptr::eq(last, visit.old)) => return Values::new(),
                Plant::WrongOperation if code.ty(visit.operands[1]) > Type::B8 => {
                    visit.operands[1] = code.with_literal(Binary::Add, visit.operands[1], 1);
                }
                Plant::WildAddress => {
                    visit.operands[0] = code.with_literal(Binary::Add, visit.operands[0], WILD_DISTANCE)
                }
                _ => {}
            }
            visit.keep(code)
        };
        rewrite(kernel, instruction, |code, _, exit| {
            if self == Plant::EndlessLoop && exit == Exit::Return {
                let forever = code.block();
                code.jump(forever);
                code.switch_to(forever);
                return code.jump(forever);
            }
            code.close(exit);
        })
    }
}
