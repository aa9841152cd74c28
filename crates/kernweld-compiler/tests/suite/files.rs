//! Each file in `tests/passes` is a graph, a line `---`, and the plan that it must get. `BLESS=1` writes the plans.
//!
//! A graph's kernels are those of `kernels.kir`. Its lines are settings, which hold from there on, and nodes:
//!
//! ```text
//! strategy chains | level fuse | target cpu | mapped twice | varying NODE OFFSET
//! if WORD MARKER... | switch WORD MARKER... | while WORD MARKER...
//! temporary ADDRESS BYTES ALLOCATE FREE
//! [N x] KERNEL GRID BLOCK ARGUMENT... [after NODE...] [| another node, in turn]
//! opaque | empty | copy TO FROM BYTES | fill TO BYTES
//! ```
//!
//! An argument is a `b32`, or an address such as `A+256`; `+256i` adds that much at each repeat. A node follows the one
//! before it unless it says what it is `after`.

use super::sketch::*;
use kernweld_compiler::{Kernel, Level, Plan, SegmentBody, Strategy};
use kernweld_graph::{
    BranchKind, Branching, Dim3, Extent, Fill, FlatNode, KernelId, Launch, Pitched, Temporary, Transfer, Work,
};
use std::path::{Path, PathBuf};
use std::sync::Arc;

fn folder() -> PathBuf {
    Path::new("tests/passes").into()
}

fn number(text: &str, repeat: u64) -> u64 {
    let term = |term: &str| match term {
        "A" => A,
        "B" => B,
        "C" => C,
        "PINNED" => PINNED,
        "LARGE" => LARGE,
        _ => term.strip_suffix('i').map_or_else(|| term.parse().unwrap(), |step| repeat * step.parse::<u64>().unwrap()),
    };
    text.split('+').map(term).sum()
}

fn sides(text: &str) -> Dim3 {
    let mut sides = text.split('x').map(|side| side.parse().unwrap());
    [0; 3].map(|_| sides.next().unwrap_or(1))
}

fn node(sketch: &Sketch, words: &[&str], repeat: u64) -> FlatNode {
    let at = |text| Pitched { address: number(text, repeat), row_pitch: 0, slice_pitch: 0 };
    let extent = |text| Extent { row_bytes: number(text, repeat), rows: 1, slices: 1 };
    FlatNode::Work(match *words {
        ["opaque"] => return FlatNode::Opaque,
        ["empty"] => Work::Empty,
        ["copy", to, from, bytes] => Work::Copy(Transfer { to: at(to), from: at(from), extent: extent(bytes) }),
        ["fill", to, bytes] => Work::Fill(Fill { to: at(to), extent: extent(bytes), value: 1, element_bytes: 4 }),
        [name, grid, block, ref arguments @ ..] => {
            let mut args = Vec::new();
            for argument in arguments {
                let bytes = if argument.starts_with(char::is_uppercase) { 8 } else { 4 };
                args.resize(args.len().next_multiple_of(bytes), 0);
                args.extend(&number(argument, repeat).to_le_bytes()[..bytes]);
            }
            let kernel = *sketch.kernels.iter().find(|(_, kernel)| kernel.name == name).expect(name).0;
            let (grid, block, args) = (sides(grid), sides(block), args.into());
            Work::Kernel(Launch { kernel, grid, block, shared_bytes: 0, args, attributes: Default::default() })
        }
        _ => panic!("not a node: {words:?}"),
    })
}

fn add_nodes(sketch: &mut Sketch, line: &str) {
    let (count, line) = line.split_once(" x ").map_or((1, line), |(count, rest)| (count.parse().unwrap(), rest));
    for (repeat, text) in (0..count).flat_map(|repeat| line.split('|').map(move |text| (repeat, text))) {
        let words: Vec<_> = text.split_whitespace().collect();
        let mut parts = words.split(|word| *word == "after");
        let node = node(sketch, parts.next().unwrap(), repeat);
        let previous = Vec::from_iter((sketch.graph.nodes.len() as u32).checked_sub(1));
        sketch
            .graph
            .push(node, parts.next().map_or(previous, |after| after.iter().map(|it| it.parse().unwrap()).collect()));
    }
}

pub fn read(text: &str) -> (Sketch, Strategy) {
    let (mut sketch, mut strategy) = (Sketch::new(&[]), Strategy::Balanced);
    for (id, kernel) in (0..).zip(std::fs::read_to_string(folder().join("kernels.kir")).unwrap().split("\n\n")) {
        let kernel = Kernel::lifted(Arc::new(kernweld_ir::parse(kernel).unwrap()), Arc::default());
        sketch.kernels.insert(KernelId(id), Arc::new(kernel));
    }
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["strategy", "waves"] => strategy = Strategy::Waves,
            ["strategy", "chains"] => strategy = Strategy::Chains,
            ["level", "fuse"] => sketch.options.level = Level::Fuse,
            ["mapped", "twice"] => sketch.memory.is_mapped_once = false,
            [kind @ ("if" | "switch" | "while"), word, ref markers @ ..] => sketch.options.branchings.push(Branching {
                word: number(word, 0),
                kind: match kind {
                    "if" => BranchKind::If,
                    "switch" => BranchKind::Switch,
                    _ => BranchKind::While,
                },
                markers: markers.iter().map(|marker| marker.parse().unwrap()).collect(),
            }),
            ["temporary", start, bytes, allocate, free] => sketch.options.temporaries.push(Temporary {
                bytes: number(start, 0)..number(start, 0) + number(bytes, 0),
                allocate: allocate.parse().unwrap(),
                free: free.parse().unwrap(),
            }),
            ["target", "cpu"] => (sketch.options.target.sm, sketch.options.target.processors) = (None, 4),
            ["varying", node, offset] => {
                _ = sketch.options.lessons.varying.insert((node.parse().unwrap(), offset.parse().unwrap()))
            }
            _ => add_nodes(&mut sketch, line),
        }
    }
    (sketch, strategy)
}

fn compile(text: &str) -> (Sketch, Plan) {
    let (sketch, strategy) = read(text);
    let plan = sketch.plan(strategy);
    (sketch, plan)
}

pub fn files() -> Vec<PathBuf> {
    let files = std::fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.extension().is_some_and(|it| it == "plan")).collect();
    assert!(!files.is_empty());
    files
}

#[test]
fn each_graph_gets_the_plan_in_its_file() {
    for path in files() {
        let text = std::fs::read_to_string(&path).unwrap();
        let (graph, wanted) = text.split_once("---\n").unwrap();
        let (sketch, plan) = compile(graph);
        assert_eq!(plan.verify(&sketch.graph), Ok(()));
        match std::env::var_os("BLESS") {
            Some(_) => std::fs::write(&path, format!("{graph}---\n{plan}")).unwrap(),
            None => assert!(plan.to_string() == wanted, "{} got\n{plan}", path.display()),
        }
    }
}

#[test]
fn the_verifier_notices_a_damaged_plan() {
    let (sketch, plan) = compile("strategy waves\nshift 200 64 A B 1\nshift 200 64 B A 1\npoll 1 32 C");
    type Damage = fn(&mut Vec<kernweld_compiler::Command>);
    let damages: [(Damage, &str); 5] = [
        (|commands| commands[1].after.clear(), "node 1 does not wait for node 0"),
        (|commands| commands[1].nodes.push(0), "node 0 runs twice"),
        (|commands| _ = commands.pop(), "node 2 never runs"),
        (|commands| commands[1].after[0].from = 2, "waits for a later command"),
        (|commands| commands[2].after[0].kind = kernweld_compiler::EdgeKind::Dependent, "does not wait"),
    ];
    for (damage, words) in damages {
        let mut plan = plan.clone();
        let SegmentBody::Commands(commands) = &mut plan.segments[0].body else { panic!("{plan}") };
        damage(commands);
        assert!(plan.verify(&sketch.graph).unwrap_err().contains(words), "{words}");
    }
}
