//! Writes fused kernels. A kernel is a few programs, each of which serves a range of its blocks.

mod builder;
pub mod check;
mod memory;
mod program;
pub(crate) mod repeat;
mod step;

use crate::FusedKernel;
use crate::program::Programs;
use crate::slots::{FIRST_BLOCK, HEADER_BYTES, Layout, RELEASES};
use builder::Builder;
use indexmap::IndexSet;
use kernweld_graph::Dim3;
use kernweld_ir::Header;
use kernweld_ir::ptx::{bytes, declarations};
use kernweld_ptx::{Attribute, Base, Function, Guard, Item, Linkage, Module, Operand, Space, Symbol};
use std::sync::Arc;

/// The kernel's dynamic shared memory, which is all the shared memory that it has.
const POOL: &str = "pool";
/// Profilers show the name, so it lists the first few of the user's kernels.
const MAX_NAME_BYTES: usize = 120;

/// Launches with the same signature share a kernel.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// The kernel that checks tables has none.
    pub programs: Vec<usize>,
    pub block: Dim3,
    /// No processor gets more than one block, so registers are free.
    pub is_sparse: bool,
    pub wait: Wait,
    pub gate: Gate,
    /// Words are loaded where they are used. The CPU has no latency to hide, and must save what it holds at a barrier.
    pub loads_late: bool,
}

/// Where a kernel waits for the launch before it, if it may start before that has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    Never,
    /// Once it has loaded what its region never writes.
    Late,
    /// Before it loads any data or lets the next launch start, since what the one before writes is not known.
    First,
}

/// Whether a kernel does anything, by a flag at this offset in the arena that says that a check of tables has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gate {
    Open,
    /// It rehearses, and sets the flag where it would trap.
    Sets(u32),
    IfClear(u32),
    /// It is one block, and clears the flag when it is done.
    IfSet(u32),
    /// It is one block, and [goes round](repeat) until a word of the user's is zero.
    While,
}

impl Signature {
    pub fn of_check(wait: Wait) -> Signature {
        let block = [check::THREADS, 1, 1];
        Signature { programs: Vec::new(), block, is_sparse: false, wait, gate: Gate::Open, loads_late: false }
    }
}

fn parameter(offset: u32) -> Operand {
    Operand::Address(Base::Symbol(Symbol::Param(0)), offset.into())
}

/// Lets the next launch start, if the plan asks for that.
fn release(code: &mut Builder) {
    let releases = Operand::Reg(code.compute("ld.param.u32", 32, [parameter(RELEASES)]));
    let predicate = code.compute("setp.ne.u32", 1, [releases, builder::int(0)]);
    code.emit(Some(Guard { predicate, negated: false }), "griddepcontrol.launch_dependents", []);
}

pub fn kernel(signature: &Signature, programs: &Programs, layouts: &[Layout]) -> FusedKernel {
    let (mut code, waits) = (Builder::default(), signature.wait != Wait::Never);
    if signature.programs.is_empty() {
        let (module, outline) = (check::module(waits), "  check of tables\n".into());
        return FusedKernel {
            name: check::NAME.into(),
            outline,
            text: module.to_string().into(),
            module: Arc::new(module),
        };
    }
    if signature.wait == Wait::Late {
        release(&mut code);
    }
    let mut start = HEADER_BYTES;
    for (position, &index) in signature.programs.iter().enumerate() {
        let (next_start, next) = (start + layouts[index].parameter_bytes, code.label());
        if position + 1 < signature.programs.len() {
            let block = code.compute("mov.u32", 32, [Operand::Special("ctaid.x".into())]);
            let end = code.compute("ld.param.u32", 32, [parameter(next_start + FIRST_BLOCK)]);
            let is_ours = code.below(Operand::Reg(block), Operand::Reg(end), None);
            code.jump_unless(is_ours, next);
        }
        let threads = signature.block.iter().product();
        program::Emitter::new(&mut code, &programs[index], &layouts[index], start, threads, signature.loads_late)
            .emit(signature.wait, signature.gate);
        code.mark(next);
        start = next_start;
    }
    code.emit(None, "ret", []);

    let programs = || signature.programs.iter().map(|&index| &programs[index]);
    let bodies: IndexSet<_> = programs().flat_map(|program| program.steps()).map(|step| step.body).collect();
    let bodies: Vec<_> = bodies.iter().map(|body| &body.analysis.code).collect();
    let mut name = "kernweld".to_string();
    for part in bodies.iter().map(|code| &code.header.name).collect::<IndexSet<_>>() {
        if name.len() + part.len() < MAX_NAME_BYTES {
            name.extend("_".chars().chain(part.chars().filter(|&it| it.is_ascii_alphanumeric() || it == '_')));
        }
    }
    let attribute = |name: &str, values: &[u32]| Attribute {
        name: name.into(),
        values: values.iter().map(|&it| it.into()).collect(),
    };
    let mut attributes = vec![attribute("maxntid", &signature.block)];
    attributes.extend(signature.is_sparse.then(|| attribute("minnctapersm", &[1])));
    let mut function = Function {
        name: name.as_str().into(),
        linkage: Linkage::Visible,
        is_kernel: true,
        params: vec![bytes("parameters", Space::Param, 8, Some(start.into()))],
        attributes,
        body: Some(code.0.body),
        ..Function::default()
    };
    if signature.gate == Gate::While {
        repeat::wrap(&mut function, start);
    }
    let alignment = programs().map(|program| program.shared_alignment()).max().unwrap_or(16);
    let mut items = vec![Item::Variable(bytes(POOL, Space::Shared, alignment, None))];
    for item in bodies.iter().flat_map(|code| declarations(code)) {
        items.extend(Some(item).filter(|item| !items.contains(item)));
    }
    items.push(Item::Function(function));
    let own = match () {
        _ if programs().any(|program| !program.prefetches.is_empty()) => {
            Header { target: "sm_90".into(), version: (8, 0), ..Header::new("") }
        }
        _ if waits => Header { target: "sm_90".into(), version: (7, 8), ..Header::new("") },
        _ => Header::new(""),
    };
    let headers = || bodies.iter().map(|code| &code.header).chain([&own]);
    // Of two targets with one number, that with a suffix has the more instructions.
    let target = headers().max_by_key(|header| (header.sm(), header.target.len())).map(|it| it.target.clone());
    let version = headers().map(|header| header.version).fold(own.version, Ord::max);
    let module = Module { version, target: Vec::from_iter(target), address_size: 64, items };
    FusedKernel {
        name,
        outline: programs()
            .map(ToString::to_string)
            .chain((signature.gate == Gate::While).then(|| "  in a loop\n".into()))
            .collect(),
        text: module.to_string().into(),
        module: Arc::new(module),
    }
}
