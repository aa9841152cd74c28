//! What one operation of the IR gives, by the CPU device's meaning for PTX, which is itself tested against a GPU's.
//!
//! Each operation gets a kernel of our own making. No lifted kernel comes here.

use kernweld_device::{Device, Extent, KernelRef, Launch, MemoryKind, Pitched, Queue, Transfer, Work};
use kernweld_ir::{Access, Axis, Binary, Builder, Header, Kernel, Op, Sign, Space, Special, Type};
use kernweld_prove::slice::Column;
use kernweld_prove::values::ROWS;
use std::collections::HashMap;
use std::sync::Arc;

const COLUMN_BYTES: u64 = 8 * ROWS as u64;
const MOST_COLUMNS: u64 = 8;

/// An operation, and the types of its operands and of its results.
pub type Typed = (Op, Vec<Type>, Vec<Type>);

pub struct Host {
    device: Arc<dyn Device>,
    queue: Arc<dyn Queue>,
    columns: u64,
    kernels: HashMap<Typed, KernelRef>,
}

impl Host {
    pub fn new() -> Host {
        let config = kernweld_cpu::Config { workers: 1, vectors: kernweld_cpu::Vectors::Off, ..Default::default() };
        let device = kernweld_cpu::open(config).unwrap();
        let columns = device.allocate(MOST_COLUMNS * COLUMN_BYTES, MemoryKind::Device).unwrap();
        Host { queue: device.queue(0).unwrap(), device, columns, kernels: HashMap::new() }
    }

    pub fn evaluate(&mut self, typed: Typed, operands: &[&Column]) -> Vec<Column> {
        let mut results = vec![0u64; typed.2.len() * ROWS];
        let kernel = self.kernels.entry(typed).or_insert_with_key(|typed| {
            let module = kernweld_ir::ptx::export(&kernel_of(typed));
            let text = module.to_string();
            self.device.load(&Arc::new(module), &text, None).and_then(|module| module.kernel("one")).expect(&text)
        });
        let (kernel, args) = (kernel.clone(), self.columns.to_le_bytes().into_iter().collect());
        let launch = Launch {
            kernel,
            grid: [1; 3],
            block: [ROWS as u32, 1, 1],
            shared_bytes: 0,
            args,
            attributes: Default::default(),
        };

        let words: Vec<_> = operands.iter().copied().flatten().chain(&results).copied().collect();
        let first_result = self.columns + operands.len() as u64 * COLUMN_BYTES;
        let (there, back) = (
            copy(self.columns, words.as_ptr() as u64, words.len()),
            copy(results.as_mut_ptr() as u64, first_result, results.len()),
        );
        for work in [there, Work::Kernel(launch), back] {
            // SAFETY: the device's memory is never freed, and the host's outlives the wait below.
            unsafe { self.queue.submit(&work) }.unwrap();
        }
        self.queue.synchronize().unwrap();
        results.chunks(ROWS).map(Vec::from).collect()
    }
}

fn copy(to: u64, from: u64, words: usize) -> Work<KernelRef> {
    let row_bytes = 8 * words as u64;
    let flat = |address| Pitched { address, row_pitch: row_bytes, slice_pitch: row_bytes };
    Work::Copy(Transfer { to: flat(to), from: flat(from), extent: Extent { row_bytes, rows: 1, slices: 1 } })
}

/// Reads a column for each operand, and writes the results to those that follow.
fn kernel_of((op, operands, results): &Typed) -> Kernel {
    let header = Header { target: "sm_90".into(), version: (8, 1), argument_bytes: 8, ..Header::new("one") };
    let (mut builder, access) = (Builder::new(header), Access::to(Space::Global));
    let thread = builder.pure(Op::Special(Special::Thread(Axis::X)), Type::B32, &[]);
    let offset = builder.with_literal(Binary::Mul, thread, 8);
    let (start, offset) =
        (builder.pure(Op::Argument(0), Type::B64, &[]), builder.resize(offset, Type::B64, Sign::Unsigned));
    let first = builder.binary(Binary::Add, start, offset);
    let cells: Vec<_> =
        (0..MOST_COLUMNS).map(|column| builder.with_literal(Binary::Add, first, column * COLUMN_BYTES)).collect();

    let load = |(&ty, &cell)| {
        let word = builder.emit(Op::Load(access), &[Type::B64], &[cell], None)[0];
        let one = builder.literal(Type::B64, 1);
        if ty == Type::Bool {
            builder.compare(kernweld_ir::Test::Equal, word, one)
        } else {
            builder.resize(word, ty, Sign::Unsigned)
        }
    };
    let values: Vec<_> = operands.iter().zip(&cells).map(load).collect();
    for (result, &cell) in builder.emit(op.clone(), results, &values, None).into_iter().zip(&cells[operands.len()..]) {
        let word = builder.resize(result, Type::B64, Sign::Unsigned);
        builder.emit(Op::Store(access), &[], &[cell, word], None);
    }
    builder.finish()
}
