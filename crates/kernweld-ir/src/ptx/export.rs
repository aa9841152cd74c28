//! Writes a kernel as a PTX module of its own.

use super::lower::{ASSERT_FAIL, Lowering, table_name};
use super::writer::{Writer, at, int};
use crate::*;
use kernweld_ptx::{self as ptx, Attribute, Base, Function, Initial, Item, Linkage, Module, Operand, Symbol};

const SHARED: &str = "shared_memory";
/// The host could write it, so the assembler cannot fold it.
const ZERO: &str = "hidden_zero";
/// Larger arguments need PTX 8.1.
const OLD_ARGUMENT_BYTES: u32 = 4096;

/// Where an exported kernel reads the address of each of its variables: they follow its own arguments.
pub fn variable_offset(header: &Header, index: u32) -> u32 {
    header.argument_bytes.next_multiple_of(8) + 8 * index
}

/// An array of bytes.
pub fn bytes(name: &str, space: ptx::Space, align: u32, size: Option<u64>) -> ptx::Variable {
    ptx::Variable {
        name: name.into(),
        linkage: if size.is_none() && space == ptx::Space::Shared { Linkage::Extern } else { Linkage::Internal },
        space,
        ty: ptx::Type::B8,
        lanes: 1,
        align: Some(align),
        dimensions: vec![size],
        annotations: Vec::new(),
        initial: None,
        position: Default::default(),
    }
}

/// The variable that is a kernel's local memory.
pub fn local_frame(header: &Header) -> ptx::Variable {
    bytes("frame", ptx::Space::Local, header.local_alignment, Some(header.local_bytes.max(1).into()))
}

/// What a module must declare for a kernel's lowered instructions. Equal items serve several kernels.
pub fn declarations(kernel: &Kernel) -> Vec<Item> {
    let mut items = Vec::new();
    for instruction in kernel.code() {
        let item = match instruction.op {
            Op::Address(Region::Table(index)) => {
                let table = &kernel.header.tables[index as usize];
                let initial = Some(table.iter().map(|&byte| Initial::Int(byte.into())).collect());
                let array = bytes(&table_name(table), ptx::Space::Global, 16, Some(table.len() as u64));
                Item::Variable(ptx::Variable { initial, ..array })
            }
            Op::Fail => {
                let parameter = |(index, &value): (usize, &Value)| {
                    let ty = super::holder(kernel.ty(value).bits());
                    let array = bytes(&format!("part_{index}"), ptx::Space::Param, ty.bytes(), None);
                    ptx::Variable { ty, dimensions: Vec::new(), align: None, ..array }
                };
                let params = instruction.operands.iter().enumerate().map(parameter).collect();
                Item::Function(Function {
                    name: ASSERT_FAIL.into(),
                    linkage: Linkage::Extern,
                    params,
                    ..Function::default()
                })
            }
            _ => continue,
        };
        if !items.contains(&item) {
            items.push(item);
        }
    }
    items
}

/// A module whose one kernel has the same name, and is launched in the same way. It has one parameter: the bytes of
/// the arguments, and then the [variables' addresses](variable_offset).
pub fn export(kernel: &Kernel) -> Module {
    let (header, mut code, mut lowering) = (&kernel.header, Writer::default(), Lowering::new(kernel));
    code.body
        .variables
        .extend(kernel.code().any(|it| it.op == Op::Address(Region::Local)).then(|| local_frame(header)));
    let labels: Vec<_> = kernel.blocks.iter().map(|_| code.label()).collect();
    for block in kernel.block_handles() {
        code.mark(labels[block.index()]);
        lowering.enter(&mut code, block);
        for instruction in kernel.body(block) {
            match lowering.instruction(&mut code, instruction) {
                Some(lowered) => code.push(lowered),
                None => surroundings(kernel, &mut code, &mut lowering, instruction),
            }
        }
        kernel[block].exit.edges().iter().for_each(|edge| lowering.pass(&mut code, edge));
        match &kernel[block].exit {
            Exit::Return => code.emit(None, "ret", []),
            Exit::Trap => code.emit(None, "trap", []),
            Exit::Jump(edge) => code.jump(None, labels[edge.to.index()]),
            Exit::Branch(condition, [yes, no]) => {
                let guard = lowering.guard(&mut code, *condition);
                code.branch(guard, [yes, no].map(|edge| labels[edge.to.index()]), yes.to.0 == block.0 + 1);
            }
        }
    }

    let size = variable_offset(header, header.variables.len() as u32).max(8);
    let size = if header.variables.is_empty() { header.argument_bytes.max(1) } else { size };
    let most = Attribute { name: "maxntid".into(), values: vec![header.max_threads.into()] };
    let function = Function {
        name: header.name.clone(),
        linkage: Linkage::Visible,
        is_kernel: true,
        params: vec![bytes("arguments", ptx::Space::Param, 16, Some(size.into()))],
        attributes: Vec::from_iter((header.max_threads != 0).then_some(most)),
        body: Some(code.body),
        ..Function::default()
    };
    let static_bytes = Some(header.shared_bytes.next_multiple_of(header.shared_alignment)).filter(|&bytes| bytes > 0);
    let shared = bytes(SHARED, ptx::Space::Shared, header.shared_alignment, static_bytes.map(u64::from));
    let zero = ptx::Variable { linkage: Linkage::Visible, ..bytes(ZERO, ptx::Space::Const, 8, Some(8)) };
    let mut items = declarations(kernel);
    items.extend([Item::Variable(shared), Item::Variable(zero), Item::Function(function)]);
    let version = header.version.max(if size > OLD_ARGUMENT_BYTES { (8, 1) } else { (0, 0) });
    Module { version, target: vec![header.target.clone()], address_size: 64, items }
}

/// Writes one of the instructions that [`Lowering`] leaves to its caller.
fn surroundings(kernel: &Kernel, code: &mut Writer, lowering: &mut Lowering, instruction: &Instruction) {
    let (result, ty) = (instruction.results[0], kernel.ty(instruction.results[0]));
    let (to, bits) = (Operand::Reg(lowering.register(code, result)), ty.bits().max(16));
    let argument = |offset: u32| Operand::Address(Base::Symbol(Symbol::Param(0)), offset.into());
    let load = format!("ld.param.{}", ty.word());
    let (name, source) = match instruction.op {
        Op::Argument(offset) => (load, argument(offset)),
        Op::Address(Region::Variable(index)) => (load, argument(variable_offset(&kernel.header, index))),
        Op::Address(Region::Shared) => ("mov.u32".into(), Operand::Symbol(Symbol::Global(SHARED.into()), 0)),
        Op::Address(_) => ("mov.u64".into(), Operand::Symbol(Symbol::Local(0), 0)),
        Op::ArgumentAt => {
            let start = Operand::Reg(code.compute("mov.u64", 64, [Operand::Symbol(Symbol::Param(0), 0)]));
            let offset = lowering.argument_offset(code, instruction);
            (load, at(code.compute("mad.wide.u32", 64, [offset, int(1), start]), 0))
        }
        _ => {
            let zero = Operand::Address(Base::Symbol(Symbol::Global(ZERO.into())), 0);
            let zero = Operand::Reg(code.compute(&format!("ld.const.b{bits}"), bits, [zero]));
            let value = lowering.operand(code, instruction.operands[0]);
            return code.emit(None, &format!("xor.b{bits}"), [to, zero, value]);
        }
    };
    code.emit(None, &name, [to, source]);
}
