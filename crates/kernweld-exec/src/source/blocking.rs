//! Reads a kernel's code to tell whether it can wait for another.
//!
//! The IR says whether a kernel polls. One that has no IR, as when it reads a clock, can poll only if some loop of its
//! own reads memory in a way that shows others' writes, and that can be seen in any text.

use super::disassembly;
use super::foreign::{Cubin, Origin};
use crate::Blocking;
use crate::background::away_from_device;
use crate::cache::Cache;
use kernweld_compiler::Kernel;
use kernweld_ir::analysis::{Effects, Flow, Loops};
use kernweld_ir::{self as ir, Atomic, Op};
use kernweld_lift::sass::{self, Listing, Source};
use kernweld_lift::{Function, Options, lift_listing};
use kernweld_ptx::{self as ptx, Module, Operand, Space, Statement, Symbol};
use std::cell::LazyCell;
use std::ops::Range;
use std::sync::Arc;

/// The kernels of CUB whose blocks poll, but only for earlier blocks of their own grid.
const LOOKING_BACK: [&str; 9] = [
    "BatchMemcpyKernel",
    "DeviceRadixSortOnesweepKernel",
    "DeviceReduceByKeyKernel",
    "DeviceRleSweepKernel",
    "DeviceScanByKeyKernel",
    "DeviceScanKernel",
    "DeviceSelectSweepKernel",
    "DeviceThreeWayPartitionKernel",
    "DeviceUniqueByKeySweepKernel",
];

/// The driver's functions, none of which waits for other work.
const BUILT_IN: [&str; 5] = ["vprintf", "__assertfail", "malloc", "free", crate::SETTING_FUNCTION];

pub enum Code {
    Ptx(Arc<Kernel>),
    Foreign(Box<dyn Origin>),
}

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub blocking: Blocking,
    /// It would poll if it were run again and again. A load that only starts off a compare-exchange does not count.
    pub peeks: bool,
}

const UNREADABLE: Reading = Reading { blocking: Blocking::Possible, peeks: false };

/// Whether its name, or the PTX of its machine code, shows that it cannot block. A short program is over before `nvdisasm`
/// has started.
pub fn is_plainly_harmless(name: &str, code: &Code) -> bool {
    if looks_back(name) {
        return true;
    }
    let Code::Foreign(origin) = code else { return false };
    let reading = origin.has_little_ptx().then(|| disassembly::contained(|| Ok(of_ptx(&origin.ptx()?))));
    matches!(reading, Some(Ok(Reading { blocking: Blocking::Never, peeks: false })))
}

/// For kernels that are not plainly harmless, each given with its name. Machine code takes seconds.
pub fn blocking_of(cache: &Cache, kernels: &[(&str, &Code)]) -> Vec<Reading> {
    let cubin = |code: &Code| if let Code::Foreign(origin) = code { origin.cubin().ok() } else { None };
    let cubins = Vec::from_iter(kernels.iter().map(|(_, code)| cubin(code)));
    let files =
        kernels.iter().zip(&cubins).filter_map(|((name, _), cubin)| Some(((**cubin.as_ref()?).as_ref(), *name)));
    let lifter =
        |(_, code): &(&str, &Code)| if let Code::Foreign(origin) = code { Some(origin.lifter()) } else { None };
    let listed = kernels.iter().find_map(lifter).map_or(Vec::new(), |it| (it.read)(cache, &Vec::from_iter(files)));
    let mut listed = listed.into_iter();
    let of_one = |(&(_, code), cubin): (&(&str, &Code), &Option<_>)| {
        let from_ptx = || match code {
            Code::Ptx(kernel) => of_ptx(kernel),
            Code::Foreign(origin) => origin.ptx().map_or(UNREADABLE, |kernel| of_ptx(&kernel)),
        };
        let from_listing = cubin.as_ref().and_then(|_| listed.next()?.ok());
        from_listing.or_else(|| disassembly::contained(|| Ok(from_ptx())).ok()).unwrap_or(UNREADABLE)
    };
    kernels.iter().zip(&cubins).map(of_one).collect()
}

/// For a kernel whose code the compiler has.
pub fn may_block(kernel: &Kernel) -> bool {
    !looks_back(&kernel.name) && of_ptx(kernel).blocking != Blocking::Never
}

/// A library may put CUB in a namespace of its own. Its other kernels run a program's code, which may do anything.
fn looks_back(name: &str) -> bool {
    let demangled = crate::demangled(name);
    let mut path = demangled.split('<').next().unwrap_or_default().rsplit("::");
    path.next().is_some_and(|last| LOOKING_BACK.contains(&last)) && path.any(|part| part == "cub")
}

pub(super) fn of_cubins(cache: &Cache, kernels: &[(&[u8], &str)]) -> Vec<Result<Reading, String>> {
    disassembly::with_listings(cache, kernels, |function, text, _| {
        let at_most = of_listing(&Listing::parse(text).map_err(|why| why.to_string())?, function);
        let options = Options { any_form: true, skips_printing: true, ..disassembly::WITH_CONDITIONS };
        let lift = || lift_listing(function, text, options).ok();
        let lifted = (at_most.blocking != Blocking::Never).then(lift).flatten();
        let blocking = lifted.and_then(|lifted| of_ir(&lifted.kernel)).unwrap_or(at_most.blocking);
        Ok(Reading { blocking, ..at_most })
    })
}

/// What the compiler would take the kernel to be. Lifted code is not checked, and is only for analysis.
pub fn kernel_of(cache: &Cache, name: &str, code: &Code) -> Option<Arc<Kernel>> {
    let origin = match code {
        Code::Ptx(kernel) => return Some(kernel.clone()),
        Code::Foreign(origin) => origin,
    };
    let lift = |cubin: Cubin| (origin.lifter().lift)(cache, &[((*cubin).as_ref(), name)]).pop()?.ok();
    away_from_device(|| match origin.cubin().ok().and_then(lift) {
        Some((lifted, _)) => Some(Arc::new(Kernel::lifted(Arc::new(lifted), Arc::default()))),
        None => origin.ptx().ok().map(Arc::new),
    })
}

/// A loop whose atomics change what they read may be waiting, as for a semaphore, but more often gets on by itself.
fn of_ir(kernel: &ir::Kernel) -> Option<Blocking> {
    let flow = Flow::new(kernel);
    let loops = Loops::new(kernel, &flow).ok()?;
    let effects = Effects::of(kernel, &flow, &loops);
    if !effects.polls || effects.only_claims {
        return Some(Blocking::Never);
    }
    let looping = flow.order.iter().filter(|&&block| loops.innermost(block).is_some());
    let looping = Vec::from_iter(looping.flat_map(|&block| kernel.body(block)).filter(|it| it.op.reaches_global()));
    let watches = |instruction: &&ir::Instruction| match instruction.op {
        Op::Load(access) => access.is_strong(),
        Op::Atomic(..) if instruction.results.is_empty() => false,
        Op::Atomic(Atomic::Exchange, ..) => true,
        Op::Atomic(Atomic::CompareExchange, ..) => kernel.constant(instruction.operands[1]).is_some(),
        Op::Atomic(..) => kernel.constant(instruction.operands[1]) == Some(0),
        _ => false,
    };
    let has_atomics = looping.iter().any(|it| matches!(it.op, Op::Atomic(..)) && !it.results.is_empty());
    Some(if has_atomics && !looping.iter().any(watches) { Blocking::Unlikely } else { Blocking::Likely })
}

/// The worst of `instructions` that lies in one of `loops`.
fn in_loops(instructions: &[Blocking], loops: impl Iterator<Item = Range<usize>>) -> Blocking {
    let mut ends = vec![0; instructions.len()];
    loops.for_each(|range| ends[range.start] = ends[range.start].max(range.end));
    let mut end = 0;
    let is_looping = |&(index, _): &(usize, &Blocking)| {
        end = end.max(ends[index]);
        index < end
    };
    instructions.iter().enumerate().filter(is_looping).map(|(_, &it)| it).max().unwrap_or(Blocking::Never)
}

fn of_listing(listing: &Listing, function: &Function) -> Reading {
    let calls_only_the_driver = LazyCell::new(|| function.outside_functions().all(|name| BUILT_IN.contains(&name)));
    let has = |instruction: &sass::Instruction, modifier| instruction.modifiers().any(|it| it == modifier);
    let target = |instruction: &sass::Instruction| match instruction.operands.last()?.source {
        Source::Integer(address) => usize::try_from(address.checked_sub(listing.base)?).ok(),
        _ => None,
    };
    let each = listing.instructions.iter().map(|it| match it.opcode() {
        "LD" | "LDG" if has(it, "STRONG") || has(it, "MMIO") => Blocking::Likely,
        "ATOM" | "ATOMG" if has(it, "EXCH") || it.text.trim_end_matches([' ', ';']).ends_with("RZ") => Blocking::Likely,
        "ATOM" | "ATOMG" | "MEMBAR" | "CCTL" | "NANOSLEEP" => Blocking::Unlikely,
        _ => Blocking::Never,
    });
    let mut each = Vec::from_iter(each);
    let swaps = |it: &sass::Instruction| it.opcode().starts_with("ATOM") && (has(it, "CAS") || has(it, "CAST"));
    let peeks = each.contains(&Blocking::Likely) && !listing.instructions.iter().any(swaps);
    // A loop may call any subroutine, and code elsewhere may do anything.
    let callee = |call: &sass::Instruction| match listing
        .instructions
        .iter()
        .position(|it| Some(it.offset as usize) == target(call))
    {
        Some(start) if has(call, "REL") => each[start..].iter().copied().max(),
        _ => (has(call, "ABS") && *calls_only_the_driver).then_some(Blocking::Never),
    };
    let calls = listing.instructions.iter().enumerate().filter(|(_, it)| it.opcode() == "CALL");
    let calls = Vec::from_iter(calls.map(|(index, call)| (index, callee(call))));
    let outside = if calls.iter().any(|(_, callee)| callee.is_none()) { Blocking::Unlikely } else { Blocking::Never };
    calls.into_iter().for_each(|(index, callee)| each[index] = callee.unwrap_or(Blocking::Never));
    let start = |branch: &sass::Instruction| match branch.opcode() {
        "BRA" => target(branch).map(|offset| listing.instructions.partition_point(|it| (it.offset as usize) < offset)),
        "BRX" | "BRXU" | "JMP" | "JMX" | "JMXU" => Some(0),
        _ => None,
    };
    let loops = listing.instructions.iter().enumerate().filter_map(|(index, branch)| Some(start(branch)?..index));
    Reading { blocking: in_loops(&each, loops.filter(|range| !range.is_empty())).max(outside), peeks }
}

fn of_ptx(kernel: &Kernel) -> Reading {
    let from_ir = kernel.ir().ok().and_then(|code| of_ir(code));
    let Some(module) = kernel.module() else {
        return Reading { blocking: from_ir.unwrap_or(Blocking::Possible), peeks: false };
    };
    let (alone, repeated) = of_function(module, &kernel.name, 0);
    let body = module.function(&kernel.name).and_then(|function| function.body.as_ref());
    let swaps = |statement: &Statement| matches!(statement, Statement::Instruction(it) if it.has("cas"));
    let peeks = repeated == Blocking::Likely && !body.is_some_and(|body| body.statements.iter().any(swaps));
    Reading { blocking: from_ir.unwrap_or(alone), peeks }
}

/// What a function does by itself, and what it would if it were called in a loop.
fn of_function(module: &Module, name: &str, depth: usize) -> (Blocking, Blocking) {
    /// Also ends recursion, and keeps the search short.
    const MOST_DEPTH: usize = 4;
    let Some(body) = module.function(name).and_then(|it| it.body.as_ref()).filter(|_| depth <= MOST_DEPTH) else {
        let blocking = if BUILT_IN.contains(&name) { Blocking::Never } else { Blocking::Unlikely };
        return (blocking, blocking);
    };
    let (mut labels, mut callees) = (vec![usize::MAX; body.labels as usize], rustc_hash::FxHashMap::default());
    let (mut each, mut loops, mut called) = (Vec::new(), Vec::new(), Blocking::Never);
    for statement in &body.statements {
        match statement {
            Statement::Label(label) => labels[label.0 as usize] = each.len(),
            Statement::Instruction(call) if call.opcode == "call" => {
                let global =
                    |it: &Operand| if let Some(Symbol::Global(name)) = it.symbol() { Some(name.clone()) } else { None };
                let callee = call.operands.iter().find_map(global).unwrap_or_default();
                let (alone, repeated) =
                    *callees.entry(callee).or_insert_with_key(|it| of_function(module, it, depth + 1));
                called = called.max(alone);
                each.push(repeated);
            }
            Statement::Instruction(instruction) => {
                match (&*instruction.opcode, instruction.operands.first()) {
                    ("bra", Some(Operand::Label(label))) => loops.push(labels[label.0 as usize]..each.len()),
                    ("brx", _) => loops.push(0..each.len()),
                    _ => {}
                }
                each.push(if_repeated(instruction));
            }
            _ => {}
        }
    }
    let alone = in_loops(&each, loops.into_iter().filter(|range| !range.is_empty())).max(called);
    (alone, each.into_iter().fold(alone, Blocking::max))
}

fn if_repeated(instruction: &ptx::Instruction) -> Blocking {
    let has_any = |modifiers: &[&str]| modifiers.iter().any(|modifier| instruction.has(modifier));
    let is_global = instruction.space().is_none_or(|space| space == Space::Global);
    let changes_nothing = instruction.operands.last() == Some(&Operand::Int(0));
    match &*instruction.opcode {
        "ld" if is_global && has_any(&["volatile", "relaxed", "acquire", "cg", "cv"]) => Blocking::Likely,
        "atom" if is_global && (instruction.has("exch") || changes_nothing) => Blocking::Likely,
        "atom" if is_global => Blocking::Unlikely,
        "membar" | "fence" | "nanosleep" => Blocking::Unlikely,
        _ => Blocking::Never,
    }
}

#[test]
fn only_cubs_own_algorithms_are_trusted_by_name() {
    assert!(looks_back("_ZN3cub17CUB_300001_SM_9006detail4scan16DeviceScanKernelIPiEEvT_"));
    assert!(looks_back("_ZN14at_cuda_detail3cub16DeviceScanKernelIPiEEvT_"));
    assert!(!looks_back("_ZN3cub6detail8for_each13static_kernelI16DeviceScanKernelEEvT_"));
    assert!(!looks_back("_ZN4mine16DeviceScanKernelIPiEEvT_"));
}
