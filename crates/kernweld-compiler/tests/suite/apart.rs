//! The reasons why launches stay apart. Graphs are written as in `files`.

use super::files::{files, read};
use super::sketch::*;
use kernweld_compiler::apart::{Access, AccessKind, Apart, Conflict, Pointer, Reason, Wait, explain};
use kernweld_compiler::{Obstacle, SegmentBody, Strategy};
use kernweld_graph::Work;

fn launches(Sketch { graph, kernels, memory, options }: &Sketch, strategy: Strategy) -> Vec<Apart> {
    let mut launches = explain(graph, kernels, memory, options, strategy).unwrap();
    launches.iter_mut().for_each(|launch| launch.nodes.sort_unstable());
    launches.sort_by_key(|launch| launch.nodes.clone());
    launches
}

fn explained(text: &str) -> Vec<Apart> {
    let (sketch, strategy) = read(text);
    launches(&sketch, strategy)
}

#[test]
fn the_launches_that_are_explained_are_those_of_the_plan() {
    for path in files() {
        let (sketch, strategy) = read(std::fs::read_to_string(&path).unwrap().split_once("---\n").unwrap().0);
        let plan = sketch.plan(strategy);
        let commands = plan.commands().zip(groups(&plan)).filter(|(command, _)| command.work != Work::Empty);
        let singles = plan.segments.iter().filter_map(|segment| match segment.body {
            SegmentBody::Single(node) => Some(vec![node]),
            SegmentBody::Commands(_) => None,
        });
        let mut planned = Vec::from_iter(commands.map(|(_, nodes)| nodes).chain(singles));
        planned.sort();
        let explained = Vec::from_iter(launches(&sketch, strategy).into_iter().map(|launch| launch.nodes));
        assert_eq!(explained, planned, "{}", path.display());
    }
}

#[test]
fn each_launch_has_the_reason_that_holds_it_back() {
    use Reason::*;
    let [polls, opaque] = [Node(1, Obstacle::Polls), Node(1, Obstacle::Opaque)];
    let [host, large] = [Node(1, Obstacle::HostMemory), Node(1, Obstacle::LargeTransfer)];
    for (text, wanted) in [
        ("map 200 64 A B 1\nmap 200 64 B A 1", vec![First]),
        ("shift 200 64 A B 1\nshift 200 64 B A 1", vec![First, Crossing]),
        ("strategy waves\nmap 200 64 A B 1\nmap 200 64 B A 1", vec![First, Unchained]),
        ("level fuse\nmap 200 64 A B 1\nmap 200 64 C B 1", vec![First, EdgeKept]),
        ("map 200 64 A B 1\nscatter 200 64 C A 0", vec![First, Node(1, Obstacle::UnknownIndex)]),
        ("map 200 64 A B 1\ngather 200 64 C B 0", vec![First, Node(1, Obstacle::UnknownIndex)]),
        ("map 2 64 A B 1\npoll 1 32 C\nmap 2 64 B A 1", vec![First, polls.clone(), polls]),
        ("map 2 64 A B 1\nopaque\nmap 2 64 B A 1", vec![First, opaque.clone(), opaque]),
        ("map 2 64 A B 1\ncopy PINNED A 64\nmap 2 64 B A 1", vec![First, host.clone(), host]),
        ("map 2 64 A B 1\nfill LARGE 4000000\nmap 2 64 B LARGE 1", vec![First, large.clone(), large]),
        ("map 2 64 A B 1\nmap 4000 256 LARGE LARGE 1", vec![First, Large]),
        ("shift 200 64 A B 1\nmap 200 64 C C 1\nshift 4000 64 B A 1\nmap 200 64 C C 1", vec![First, Large, Level]),
    ] {
        assert_eq!(Vec::from_iter(explained(text).into_iter().map(|launch| launch.reason)), wanted, "{text}");
    }
}

#[test]
fn a_wait_names_the_buffer_and_both_accesses() {
    let access = |kind, bytes, offset| Access { kind, bytes, pointer: Some(Pointer::Argument(offset)) };
    let conflict = |text| explained(text).pop().unwrap().wait.unwrap().conflict.unwrap();
    let (buffer, size) = (Some(A..A + BYTES), 200 * 64 * 4);

    let earlier = access(AccessKind::Write, Some(A + 256..A + 256 + size), 0);
    let later = access(AccessKind::Read, Some(A + 260..A + 260 + size), 8);
    let wanted = Conflict { buffer: buffer.clone(), earlier: earlier.clone(), later };
    let wait = Some(Wait { earlier: 0, later: 1, conflict: Some(wanted) });
    assert_eq!(explained("map 200 64 A+256 B 1\nshift 200 64 C A+256 1")[1].wait, wait);

    let later = access(AccessKind::Read, None, 8);
    assert_eq!(conflict("map 200 64 A+256 B 1\ngather 200 64 C B 0"), Conflict { buffer, earlier, later });

    // Both also use B, but there each thread keeps to its own bytes.
    let Conflict { buffer, earlier, later } = conflict("shift 200 64 B C 1\nmap 200 64 C B 1");
    assert_eq!((buffer, earlier.kind, later.kind), (Some(C..C + BYTES), AccessKind::Read, AccessKind::Write));

    let copied = explained("copy A PINNED 64\nmap 200 64 C A 1");
    assert_eq!(
        copied[1].wait,
        Some(Wait { earlier: 0, later: 1, conflict: None }),
        "the host's memory is in no buffer"
    );

    let Conflict { earlier, .. } = conflict("fill A 51200\nshift 200 64 C A 1");
    assert_eq!(earlier, Access { kind: AccessKind::Write, bytes: Some(A..A + size), pointer: None });
}
