//! Makes a kernel's twin: the same code, which cannot fault, run for ever, or write anything but copies.
//!
//! Every global access goes through the `table`, and every shared or local one is held to that memory. An access that is
//! outside or misaligned is reported and skipped. Each backward jump costs fuel, and a trap only ends its thread.

use super::table::{self, ENTRY_BYTES, Extras, Mishap};
use kernweld_ir::analysis::{Effects, Flow, Loops};
use kernweld_ir::{
    Access, Binary, Block, Builder, Class, Exit, Kernel, Op, Order, Region, Sign, Space, Test, Type, Value, Values,
    Variable, Visit, rewrite,
};
use kernweld_ptx::Module;
use std::cell::OnceCell;

/// The twin is held to the registers of the largest block, so that it can be launched wherever its original was.
const MOST_THREADS: u32 = 1024;

/// What one lane of `ldmatrix` or `stmatrix` addresses.
const MATRIX_ROW_BYTES: u32 = 16;

const BELOW: Test = Test::Less(Sign::Unsigned);

pub fn twin(kernel: &Kernel) -> Result<Module, String> {
    let mut module = kernweld_ir::ptx::export(&confined(kernel)?);
    let place = kernweld_ptx::parse(include_str!("place.ptx")).expect("it is valid PTX");
    module.items.splice(..0, place.items);
    Ok(module)
}

fn confined(kernel: &Kernel) -> Result<Kernel, String> {
    let flow = Flow::new(kernel);
    let loops = Loops::new(kernel, &flow).map_err(|why| format!("it {why}"))?;
    if Effects::of(kernel, &flow, &loops).polls {
        return Err("it polls memory, so it cannot be checked on copies".into());
    }
    if kernel
        .code()
        .any(|it| matches!(it.op, Op::Barrier(kind, _) if it.operands.len() > 1 + usize::from(kind.reduces())))
    {
        return Err("it has barriers for part of a block, at which a check could hang".into());
    }
    // Whichever of the two is called first is called in the entry block.
    let cell = OnceCell::new();
    let sandbox = |code: &mut Builder| *cell.get_or_init(|| Sandbox::enter(code));
    Ok(rewrite(
        kernel,
        |code, visit| sandbox(code).instruction(code, visit, kernel),
        |code, block, exit| {
            let goes_back = exit.successors().any(|to| flow.rank(to) <= flow.rank(block));
            sandbox(code).exit(code, exit, goes_back);
        },
    ))
}

/// The values that the entry block sets up.
#[derive(Clone, Copy)]
struct Sandbox {
    table: Value,
    marks: Value,
    first_step: Value,
    shared_bytes: Value,
    marks_reads: Value,
    fuel: Variable,
}

/// One access, and whether it is made at all.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    op: &'a Op,
    address: Value,
    bytes: u32,
    is_made: Value,
}

impl Sandbox {
    fn enter(code: &mut Builder) -> Sandbox {
        let extras = Extras::after(&code.header);
        (code.header_mut().argument_bytes, code.header_mut().max_threads) = (extras.end, MOST_THREADS);
        let [table, marks] = [extras.table, extras.marks].map(|at| code.pure(Op::Argument(at), Type::B64, &[]));
        let [first_step, shared_bytes, marks_reads] = [extras.first_step, extras.shared_bytes, extras.marks_reads]
            .map(|at| code.pure(Op::Argument(at), Type::B32, &[]));
        let (fuel, tank) = (code.variable(Type::B32), field(code, table, table::FUEL));
        let full = code.emit(Op::Load(shared_by_threads()), &[Type::B32], &[tank], None)[0];
        code.set(fuel, full);
        Sandbox { table, marks, first_step, shared_bytes, marks_reads: is_nonzero(code, marks_reads), fuel }
    }

    fn instruction(self, code: &mut Builder, mut visit: Visit, old: &Kernel) -> Values {
        let op = &visit.old.op;
        if let Some(access) = op.access() {
            let ((ty, lanes), always) = (old.moved(visit.old), code.literal(Type::Bool, 1));
            let (address, is_made) = (visit.operands[0], visit.guard.unwrap_or(always));
            let attempt = Attempt { op, address, bytes: ty.bytes() * lanes, is_made };
            let (address, is_allowed) = self.access(code, attempt, access.space);
            (visit.operands[0], visit.guard) = (address, Some(is_allowed));
        } else if let Op::Native(native) = op {
            let letters = native.shape.chars().filter(|letter| matches!(letter, 'r' | 'i' | 'a'));
            for (operand, _) in visit.operands.iter_mut().zip(letters.skip(visit.types.len())).filter(|it| it.1 == 'a')
            {
                *operand = self.matrix_row(code, op, *operand);
            }
        } else if op.class() == Class::Fail {
            return Values::new();
        }
        visit.keep(code)
    }

    /// The address to use, and whether to use it.
    fn access(self, code: &mut Builder, attempt: Attempt, space: Space) -> (Value, Value) {
        if matches!(space, Space::Shared | Space::Local) {
            return (attempt.address, self.in_own_memory(code, attempt, space));
        }
        let (mut rest, mut is_own) = (attempt, code.literal(Type::Bool, 0));
        for (inner, ty) in [(Space::Shared, Type::B32), (Space::Local, Type::B64)] {
            if space == Space::Generic {
                let is_inner = code.pure(Op::IsIn(inner), Type::Bool, &[attempt.address]);
                let address = code.pure(Op::FromGeneric(inner), ty, &[attempt.address]);
                let is_made = code.binary(Binary::And, rest.is_made, is_inner);
                let is_allowed = self.in_own_memory(code, Attempt { address, is_made, ..attempt }, inner);
                (is_own, rest.is_made) =
                    (code.binary(Binary::Or, is_own, is_allowed), but_not(code, rest.is_made, is_inner));
            }
        }
        // Constant tables are the twin's own, and need no entries.
        for index in (0..code.header.tables.len()).filter(|_| attempt.op.class() == Class::Load) {
            let start = code.pure(Op::Address(Region::Table(index as u32)), Type::B64, &[]);
            let length = code.literal(Type::B64, code.header.tables[index].len() as u64);
            let is_inside = fits(code, rest, start, length);
            (is_own, rest.is_made) =
                (code.binary(Binary::Or, is_own, is_inside), but_not(code, rest.is_made, is_inside));
        }
        let (moved, is_allowed) = self.through_table(code, rest);
        (code.select(is_own, attempt.address, moved), code.binary(Binary::Or, is_own, is_allowed))
    }

    fn in_own_memory(self, code: &mut Builder, attempt: Attempt, space: Space) -> Value {
        let (region, length) = match space {
            Space::Shared => (Region::Shared, self.shared_bytes),
            _ => (Region::Local, code.literal(Type::B64, code.header.local_bytes.into())),
        };
        let start = code.pure(Op::Address(region), code.ty(length), &[]);
        let address = code.resize(attempt.address, code.ty(length), Sign::Unsigned);
        let is_allowed = fits(code, Attempt { address, ..attempt }, start, length);
        let is_refused = but_not(code, attempt.is_made, is_allowed);
        self.report(code, Mishap::OwnMemory, Some(is_refused));
        is_allowed
    }

    /// A warp's lanes must all take part, so one with a bad address is given the first row.
    fn matrix_row(self, code: &mut Builder, op: &Op, address: Value) -> Value {
        let attempt = Attempt { op, address, bytes: MATRIX_ROW_BYTES, is_made: code.literal(Type::Bool, 1) };
        let is_allowed = self.in_own_memory(code, attempt, Space::Shared);
        let first = code.pure(Op::Address(Region::Shared), Type::B32, &[]);
        code.select(is_allowed, address, first)
    }

    fn through_table(self, code: &mut Builder, attempt: Attempt) -> (Value, Value) {
        let writes = if attempt.op.class() == Class::Load { 0 } else { table::WRITES };
        let [nothing, plain, marked] = [0, attempt.bytes | writes, attempt.bytes | writes | table::MARKS]
            .map(|how| code.literal(Type::B32, how.into()));
        let how = match attempt.op {
            Op::Store(_) => plain,
            Op::Atomic(_, number, _) if number.is_float() => marked,
            _ => code.select(self.marks_reads, marked, plain),
        };
        let (how, entries) = (code.select(attempt.is_made, how, nothing), field(code, self.table, ENTRY_BYTES));
        let operands = [attempt.address, how, entries, self.first_step, self.marks];
        let placed = code.emit(Op::Call("kernweld_place".into()), &[Type::B64], &operands, None)[0];
        (placed, is_nonzero(code, placed))
    }

    fn report(self, code: &mut Builder, mishap: Mishap, condition: Option<Value>) {
        let operands = [field(code, self.table, table::MISHAP), code.literal(Type::B32, mishap as u64)];
        code.emit(Op::Store(shared_by_threads()), &[], &operands, condition);
    }

    fn exit(self, code: &mut Builder, exit: Exit, goes_back: bool) {
        if exit == Exit::Trap {
            self.report(code, Mishap::Trap, None);
            return code.close(Exit::Return);
        }
        if goes_back {
            let onward = self.spend_fuel(code);
            code.switch_to(onward);
        }
        code.close(exit);
    }

    /// Ends the current block, and gives the one in which a thread that had fuel goes on.
    fn spend_fuel(self, code: &mut Builder) -> Block {
        let (fuel, onward, stranded) = (code.get(self.fuel), code.block(), code.block());
        let (has_fuel, less) = (is_nonzero(code, fuel), code.with_literal(Binary::Sub, fuel, 1));
        code.set(self.fuel, less);
        code.branch(has_fuel, onward, stranded);

        // Threads that start later get none, so that a large grid takes no longer to give up than a small one.
        code.switch_to(stranded);
        let operands = [field(code, self.table, table::FUEL), code.literal(Type::B32, 0)];
        code.emit(Op::Store(shared_by_threads()), &[], &operands, None);
        self.report(code, Mishap::OutOfFuel, None);
        onward
    }
}

fn shared_by_threads() -> Access {
    Access { order: Order::Relaxed, ..Access::to(Space::Global) }
}

fn field(code: &mut Builder, base: Value, offset: u64) -> Value {
    code.with_literal(Binary::Add, base, offset)
}

fn is_nonzero(code: &mut Builder, value: Value) -> Value {
    let zero = code.literal(code.ty(value), 0);
    code.compare(BELOW, zero, value)
}

fn but_not(code: &mut Builder, condition: Value, exception: Value) -> Value {
    let opposite = code.not(exception);
    code.binary(Binary::And, condition, opposite)
}

/// Whether an access is made, is aligned, and lies within `length` bytes from `start`.
fn fits(code: &mut Builder, Attempt { address, bytes, is_made, .. }: Attempt, start: Value, length: Value) -> Value {
    let first = code.binary(Binary::Sub, address, start);
    let last = code.with_literal(Binary::Add, first, u64::from(bytes) - 1);
    let excess = code.with_literal(Binary::And, address, u64::from(bytes) - 1);
    let is_misaligned = is_nonzero(code, excess);
    let is_sound = but_not(code, is_made, is_misaligned);
    [first, last].into_iter().fold(is_sound, |so_far, offset| {
        let is_inside = code.compare(BELOW, offset, length);
        code.binary(Binary::And, so_far, is_inside)
    })
}
