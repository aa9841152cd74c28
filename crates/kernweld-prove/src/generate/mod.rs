//! Seeded PTX kernels: random ones, and probes that take a single step.
//!
//! A kernel's parameters are the address of its rows of inputs, that of its rows of outputs, one row of inputs by value,
//! and then some of that row's values again, one by one. Each thread reads one row and writes one. A value is stored as
//! soon as it is computed, or is an operand of the next steps, so a wrong one shows close to where it arose.

mod flow;
mod operand;
mod step;
mod table;

pub use table::Place;

use crate::values::{Kind, ROW_BYTES, ROWS, pick};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::fmt::Write;
use table::{LINES, Line};

/// The shared bytes that every launch asks for.
pub const DYNAMIC_SHARED_BYTES: u32 = 2048;
/// What outputs hold before a kernel runs.
pub const UNWRITTEN: u8 = 0xcd;

/// The machine that kernels are written for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    pub sm: u32,
}

impl Target {
    /// The one that runs them.
    pub const NATIVE: Target = Target { sm: 90 };
    /// One of each generation whose instructions differ.
    pub const OTHERS: [Target; 5] =
        [Target { sm: 75 }, Target { sm: 80 }, Target { sm: 89 }, Target { sm: 100 }, Target { sm: 120 }];

    fn allows(self, line: &Line) -> bool {
        line.first_sm <= self.sm && (line.is_portable || self == Target::NATIVE)
    }

    fn lines(self) -> impl Iterator<Item = &'static Line> {
        LINES.iter().filter(move |line| self.allows(line))
    }
}

/// How a kernel is launched. Launch `n` takes the next rows, and row `first_row + n` by value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub first_row: usize,
    /// For each scalar parameter, where its value is in the row, and its size.
    pub scalars: Vec<(usize, usize)>,
    /// The bytes in a row of outputs.
    pub stride: usize,
}

impl Shape {
    pub fn threads(&self) -> usize {
        self.grid.iter().chain(&self.block).product::<u32>() as usize
    }

    /// The row that is passed by value to the thread that writes this row.
    pub fn uniform_row(&self, row: usize) -> usize {
        (self.first_row + row / self.threads()) % ROWS
    }

    /// For the launch that starts at row `first`, given the addresses of all inputs and all outputs.
    pub fn arguments(&self, first: usize, [ins, outs]: [u64; 2], inputs: &[u8]) -> Arguments {
        let addresses = [ins + (first * ROW_BYTES) as u64, outs + (first * self.stride) as u64].map(u64::to_le_bytes);
        let values = &inputs[self.uniform_row(first) * ROW_BYTES..][..ROW_BYTES];
        let scalars = self.scalars.iter().map(|&(offset, bytes)| &values[offset..][..bytes]);
        let mut arguments = Arguments::default();
        [&addresses[0], &addresses[1], values].into_iter().chain(scalars).for_each(|bytes| arguments.push(bytes));
        arguments
    }
}

#[derive(Default)]
pub struct Arguments {
    pub bytes: Vec<u8>,
    /// Where each starts.
    pub offsets: Vec<usize>,
}

impl Arguments {
    pub fn push(&mut self, argument: &[u8]) {
        self.bytes.resize(self.bytes.len().next_multiple_of(argument.len().min(8)), 0);
        self.offsets.push(self.bytes.len());
        self.bytes.extend(argument);
    }
}

pub struct Kernel {
    pub name: String,
    /// Its functions and its entry.
    pub text: String,
    /// For a probe, the place of its step.
    pub place: Option<Place>,
    pub shape: Shape,
    pub values: Vec<Value>,
    pub steps: Vec<Step>,
}

impl Kernel {
    /// The step that computes a value, unless it is an input.
    pub fn step_of(&self, value: usize) -> Option<usize> {
        match self.values[value].origin {
            Origin::Step(step) => Some(step),
            Origin::Row(_) | Origin::Uniform(_) => None,
        }
    }
}

/// The register `v0`, `v1`, ...
pub struct Value {
    pub kind: Kind,
    pub origin: Origin,
    /// Where it is stored in a row of outputs.
    pub slot: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Origin {
    /// At this offset in the thread's row of inputs.
    Row(usize),
    /// At this offset in the row that is passed by value.
    Uniform(usize),
    Step(usize),
}

pub struct Step {
    /// One line of the kernel's text.
    pub code: String,
    /// Its line in steps.txt.
    pub line: Option<usize>,
    /// The values that it reads, and those that decide whether it runs.
    pub operands: Vec<usize>,
    /// Where the 16 bytes that it may write are, in a row of outputs.
    pub cell: Option<usize>,
}

/// Where a step's operands come from. `ptxas` chooses its instructions by that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Each is read from the thread's row.
    Plain,
    /// None differs between threads.
    Uniform,
    /// They are of every origin, and some are negated or the like.
    Mixed,
}

impl Style {
    const ALL: [Style; 3] = [Style::Plain, Style::Uniform, Style::Mixed];

    fn name(self) -> &'static str {
        ["plain", "uniform", "mixed"][self as usize]
    }
}

/// A kernel being written.
struct Builder {
    rng: Rng,
    target: Target,
    kernel: Kernel,
    functions: String,
    parameters: String,
    body: String,
    /// The results that are in scope.
    pool: Vec<usize>,
    /// Results that are neither stored nor used yet.
    owed: Vec<usize>,
    /// The constructs that are open, outermost first.
    regions: Vec<flow::Region>,
    /// Whether some threads may have returned.
    has_returned: bool,
}

/// A random kernel.
pub fn random(seed: u64, target: Target) -> Kernel {
    let mut builder = Builder::new(format!("random{seed}"), seed, target);
    let (grid, block) = (&[[2, 1, 1], [2, 1, 1], [1, 2, 1], [1, 1, 2]], &[[64, 1, 1], [64, 1, 1], [8, 4, 2]]);
    builder.kernel.shape.grid = pick(&mut builder.rng, grid);
    builder.kernel.shape.block = pick(&mut builder.rng, block);
    let length = builder.rng.usize(3..8);
    builder.statements(length);
    builder.finish()
}

/// A variant of a line of steps.txt, to be made into probes.
pub struct Subject {
    line: &'static Line,
    variant: usize,
}

impl Subject {
    pub fn all(target: Target) -> Vec<Subject> {
        target.lines().flat_map(|line| (0..line.variants()).map(move |variant| Subject { line, variant })).collect()
    }

    /// A kernel that takes only this step.
    pub fn probe(&self, style: Style, seed: u64, target: Target) -> Kernel {
        let mut builder = Builder::new(format!("{}{seed}", style.name()), seed, target);
        builder.kernel.place = Some(self.line.place);
        if style == Style::Uniform && self.line.place == Place::Anywhere {
            // Its operands change only from launch to launch, so it needs many.
            (builder.kernel.shape.grid, builder.kernel.shape.block) = ([1, 1, 1], [8, 1, 1]);
        }
        builder.step(self.line, &self.line.variant(self.variant), style, None);
        builder.finish()
    }
}

/// The kernel with this name, which says how it was made.
pub fn named(name: &str, target: Target) -> Option<Kernel> {
    let (word, seed) = name.split_at(name.find(|letter: char| letter.is_ascii_digit())?);
    let seed = seed.parse().ok()?;
    match Style::ALL.into_iter().find(|style| style.name() == word) {
        Some(style) => Some(Subject::all(target).get(seed as usize)?.probe(style, seed, target)),
        None => (word == "random").then(|| random(seed, target)),
    }
}

/// A module that holds these kernels' texts.
pub fn module<'a>(target: Target, texts: impl IntoIterator<Item = &'a str>) -> String {
    let table = |factor: u32| (1..=16).map(|n| factor.wrapping_mul(n).to_string()).collect::<Vec<_>>().join(", ");
    let mut text = format!(
        ".version 8.1\n.target sm_{}\n.address_size 64
.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);
.extern .shared .align 16 .b8 dynamic[];
.const .align 8 .b32 weights[16] = {{{}}};
.global .align 8 .b32 lookup[16] = {{{}}};
.global .align 4 .b32 notes[{ROWS}];\n",
        target.sm.min(Target::NATIVE.sm),
        table(0x9e37_79b9),
        table(0x85eb_ca6b),
    );
    text.extend(texts);
    text
}

impl Builder {
    fn new(name: String, seed: u64, target: Target) -> Builder {
        // Neighbouring seeds must not start alike.
        let mut rng = Rng::with_seed(seed).fork();
        let first_row = rng.usize(..ROWS);
        let shape = Shape { grid: [2, 1, 1], block: [64, 1, 1], first_row, scalars: Vec::new(), stride: 0 };
        Builder {
            rng,
            target,
            kernel: Kernel { name, text: String::new(), place: None, shape, values: Vec::new(), steps: Vec::new() },
            functions: String::new(),
            parameters: String::new(),
            body: String::new(),
            pool: Vec::new(),
            owed: Vec::new(),
            regions: Vec::new(),
            has_returned: false,
        }
    }

    fn put(&mut self, code: impl std::fmt::Display) {
        writeln!(self.body, "{code}").expect("a string takes any text");
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    /// Room in each row of outputs.
    fn reserve(&mut self, bytes: usize) -> usize {
        let offset = self.kernel.shape.stride.next_multiple_of(bytes);
        self.kernel.shape.stride = offset + bytes;
        offset
    }

    fn finish(mut self) -> Kernel {
        self.store_owed();
        self.kernel.shape.stride = self.kernel.shape.stride.next_multiple_of(16);
        let bounds = pick(&mut self.rng, &["", "", "", ".maxntid 64, 1, 1", ".maxnreg 32"]);
        let (registers, prologue) = (self.registers(), self.prologue());
        let Builder { functions, parameters, body, kernel: Kernel { name, .. }, .. } = &self;
        self.kernel.text = format!(
            "{functions}.visible .entry {name}(.param .u64 in_address, .param .u64 out_address, \
             .param .align 8 .b8 values[{ROW_BYTES}]{parameters}) {bounds}\n{{\n{registers}\n{prologue}\n{body}ret;\n}}\n"
        );
        self.kernel
    }

    fn registers(&self) -> String {
        let own =
            self.kernel.values.iter().enumerate().map(|(id, value)| format!(" .reg {} v{id};", type_of(value.kind)));
        format!(
            "{SCRATCH} .reg .b32 t, g, own, slab; .reg .b64 in, out, row, mine, cell, common;\n{}",
            own.collect::<String>()
        )
    }

    fn prologue(&mut self) -> String {
        let Shape { grid, block, stride, .. } = self.kernel.shape;
        let mut text = "ld.param.u64 in, [in_address]; ld.param.u64 out, [out_address]; mov.u32 t, %tid.x;".to_owned();
        if block[1] > 1 {
            text += " mov.u32 r0, %tid.z; mov.u32 r1, %ntid.y; mov.u32 r2, %tid.y; mad.lo.u32 r0, r0, r1, r2; \
                     mov.u32 r1, %ntid.x; mad.lo.u32 t, r0, r1, t;";
        }
        let axis = ["x", "y", "z"][grid.iter().position(|&blocks| blocks > 1).unwrap_or(0)];
        text += &format!(
            "\nmov.u32 r0, %ctaid.{axis}; mad.lo.u32 g, r0, 64, t; \
             mad.wide.u32 row, g, {ROW_BYTES}, in; mad.wide.u32 mine, g, {stride}, out;"
        );
        if mentions(&self.body, "own") {
            text += "\n.shared .align 16 .b8 owns[1024]; mov.u32 own, owns; mad.lo.u32 own, t, 16, own;";
        }
        if mentions(&self.body, "slab") {
            let (fixed, dynamic) =
                ("\n.shared .align 16 .b8 slabs[2048]; mov.u32 slab, slabs;", "\nmov.u32 slab, dynamic;");
            text += pick(&mut self.rng, &[fixed, dynamic]);
        }
        if mentions(&self.body, "stack") {
            text += "\n.local .align 16 .b8 stack[32];";
        }
        text
    }
}

/// The registers that any step may use.
const SCRATCH: &str = ".reg .b32 r<4>; .reg .b64 d<2>; .reg .b16 h<2>; .reg .pred p<10>;";

fn type_of(kind: Kind) -> String {
    if kind == Kind::Pred { ".pred".to_owned() } else { format!(".b{}", kind.bits()) }
}

fn mentions(code: &str, name: &str) -> bool {
    code.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == name)
}
