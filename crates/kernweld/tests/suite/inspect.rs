//! Explanations, timelines and recordings, from Rust.

use crate::harness::{Address, ONE, Rig, at_every_level, chain, child, once, refused, settings, with};
use kernweld::{ErrorKind, Graph, Level, Operation, Recording};
use kernweld_inspect::recording::{Description, Recording as Saved, Region, Work};
use serde_json::{Value, json};
use std::fs;

/// Made by `kernweld record` from `crates/kernweld-cli/tests/suite/inspect/reach.hip`. Never regenerate it.
const GOLDEN: &str = "tests/suite/format-1.kwg";

const ODD: &str = "</script><b a=\"&'\0";

/// Three stores, needlessly in a row, and then a host function and a sum.
fn labelled(rig: &Rig) -> (Graph, u64) {
    let [a, b, c] = [(); 3].map(|()| rig.zeros(1));
    let stores = chain([rig.store(a, 1).labelled("first"), rig.store(b, 2).labelled(ODD), rig.store(c, 3)]).0;
    (chain([child(&stores), Operation::host(|| ()).labelled("pause"), rig.accumulate(a, c).labelled("sum")]).0, a)
}

#[test]
fn an_explanation_gives_dropped_edges_the_critical_path_and_advice() {
    with(&settings(Level::Full), |rig| {
        let explanation = rig.instantiate(&labelled(rig).0).explain();
        let found: Value = explanation.to_json().parse().unwrap();
        assert_eq!((&found["dropped_edges"], &found["longest_path"]), (&json!(2), &json!(5)), "{found}");
        let path: Vec<_> = found["critical_path"].as_array().unwrap().iter().map(|step| &step["name"]).collect();
        assert_eq!(path, ["store", "host function", "accumulate"]);
        let text = explanation.to_string();
        for part in ["2 × store → store; first at node 0/0 \"first\" → node 0/1", "node 1 \"pause\"", "try: "] {
            assert!(text.contains(part), "no {part:?} in:\n{text}");
        }
        assert_eq!(explanation.to_html().matches("</script>").count(), 1);
        assert!(!explanation.to_svg().contains(['\0']) && !explanation.to_svg().contains("<b a"));
    });
    with(&settings(Level::Fuse), |rig| {
        let found: Value = rig.instantiate(&labelled(rig).0).explain().to_json().parse().unwrap();
        assert_eq!(found["dropped_edges"], 0);
        assert!(rig.instantiate(&Graph::new()).explain().to_svg().contains("Plan: 0 launches"));
    });
}

#[test]
fn an_explanation_says_when_a_node_that_can_block_keeps_its_plan_from_running() {
    with(&settings(Level::Full), |rig| {
        let failure = |graph: &Graph| {
            let found: Value = rig.instantiate(graph).explain().to_json().parse().unwrap();
            found["failure"].clone()
        };
        assert_eq!(failure(&labelled(rig).0), "this plan reorders, and host function (node 1 \"pause\") can block");
        let [a, b] = [(); 2].map(|()| rig.zeros(1));
        assert_eq!(failure(&chain([rig.store(a, 1), rig.store(b, 2)]).0), Value::Null);
        let poller = rig.kernel("await_flag", 1, &[Address(a), Address(b)]);
        let found = failure(&chain([rig.store(a, 1), rig.store(b, 2), poller]).0);
        assert_eq!(found, "this plan reorders, and await_flag (node 2) can block");
    });
}

#[test]
fn a_timeline_has_every_launch_in_order_under_its_labels() {
    let fused = format!("first, {ODD}, store");
    for (level, stores) in [(Level::Plain, &["first", ODD, "store"][..]), (Level::Full, &[&fused])] {
        let folder = tempfile::tempdir().unwrap();
        let mut settings = settings(level);
        let path = settings.trace.insert(folder.path().join("trace.json")).clone();
        with(&settings, |rig| {
            // A graph with a host node would keep its order.
            kernweld::internal::set_watching(&rig.device, false);
            let (graph, sum) = labelled(rig);
            let executable = rig.instantiate(&graph);
            (0..2).for_each(|_| rig.launch(&executable));
            assert_eq!(rig.word(sum), 4);
            rig.device.synchronize().unwrap();
            let trace: Value = fs::read_to_string(&path).unwrap().parse().unwrap();
            let spans = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
            let (wholes, parts): (Vec<_>, Vec<_>) = spans.partition(|span| span["args"]["launches"].is_number());
            assert_eq!(wholes.len(), 2);
            let names: Vec<_> = parts.iter().map(|span| span["name"].as_str().unwrap()).collect();
            assert_eq!(names, [stores, &["pause", "sum"]].concat().repeat(2));
            let time = |span: &Value, field: &str| span[field].as_f64().unwrap();
            let in_order = |pair: &[&Value]| time(pair[0], "ts") + time(pair[0], "dur") <= time(pair[1], "ts") + 0.1;
            assert!(parts.windows(2).all(in_order), "{trace}");
        });
    }
}

#[test]
fn a_launch_is_saved_and_replayed_elsewhere() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.kwg");
    at_every_level(|rig| {
        let (sum, step) = (rig.words(&[5]), rig.words(&[7]));
        let executable = rig.instantiate(&chain([rig.accumulate(sum, step), Operation::host(|| ())]).0);
        let omissions = executable.launch_recorded(&rig.stream, &path).unwrap();
        assert!(matches!(&omissions[..], [only] if only.contains("1 × host function")), "{omissions:?}");
        refused(executable.launch_recorded(&rig.stream, folder.path().join("no/folder")), ErrorKind::File, "no/folder");
        assert_eq!(rig.word(sum), 19);

        // SAFETY: this test made the file.
        let mut replay = unsafe { Recording::open(&path).unwrap().load(&rig.device) }.unwrap();
        assert!(replay.moved_allocations().contains(&sum) && replay.unrepeatable_kernels().is_empty());
        replay.run().unwrap();
        assert_eq!(replay.compare().unwrap(), []);
        replay.run().unwrap();
        let differences = replay.compare().unwrap();
        assert!(matches!(&differences[..], [it] if (it.address, it.bytes, it.f32_error) == (sum, 1, f64::INFINITY)));
        replay.restore().and_then(|()| replay.run()).unwrap();
        assert_eq!(replay.compare().unwrap(), []);
    });
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_pointer_kept_as_two_integers_survives_where_its_address_is_free() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.kwg");
    once(|rig| {
        let words = rig.words(&[0, 0, 7, 5]);
        let recorded = chain([rig.kernel("through_halves", 1, &[Address(words + 12), Address(words)])]).0;
        rig.write(words, &[((words + 8) >> 32) as u32, (words + 8) as u32]);
        rig.instantiate(&recorded).launch_recorded(&rig.stream, &path).unwrap();

        // As if another process had made it, at an address that nothing here uses.
        let (mut saved, elsewhere) = (Saved::open(&path).unwrap(), 0x6543_2100_0300_u64);
        let Work::Kernel(launch) = &mut saved.description.nodes[0].work else { panic!("not a kernel") };
        launch.arguments = [elsewhere + 12, elsewhere].map(u64::to_le_bytes).concat();
        let index = saved.description.region_of(words).unwrap();
        let (region, mut contents) = (saved.description.regions.swap_remove(index), saved.contents.swap_remove(index));
        for bytes in contents.after.iter_mut().chain([&mut contents.before]) {
            bytes[..8].copy_from_slice(&(elsewhere + 8).rotate_left(32).to_le_bytes());
        }
        (saved.description.regions, saved.contents) = (vec![Region { address: elsewhere, ..region }], vec![contents]);
        saved.write(fs::File::create(&path).unwrap()).unwrap();

        for _ in 0..2 {
            // SAFETY: this test made the file.
            let mut replay = unsafe { Recording::open(&path).unwrap().load(&rig.device) }.unwrap();
            assert_eq!(replay.moved_allocations(), [0; 0]);
            replay.run().unwrap();
            assert_eq!((replay.compare().unwrap(), rig.word(elsewhere + 12)), (vec![], 12));
        }
    });
}

#[test]
fn a_replay_names_the_kernels_that_add_floats_atomically() {
    const PTX: &str = ".version 7.0 .target sm_70 .address_size 64
        .entry sum(.param .u64 to) { .reg .b64 %to; ld.param.u64 %to, [to]; red.global.add.f32 [%to], 0f3F800000; ret; }";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.kwg");
    // SAFETY: the kernel adds to one word, and this test makes the file.
    once(|rig| unsafe {
        let (kernel, word) = (rig.device.load_ptx(PTX).unwrap().kernel("sum").unwrap(), rig.zeros(1));
        let sum = Operation::raw_kernel(&kernel, ONE, &[&word.to_le_bytes()]).unwrap();
        rig.instantiate(&chain([rig.store(word, 0), sum.clone(), sum]).0).launch_recorded(&rig.stream, &path).unwrap();
        assert_eq!(Recording::open(&path).unwrap().load(&rig.device).unwrap().unrepeatable_kernels(), ["sum"]);
    });
}

#[test]
fn the_golden_file_replays() {
    at_every_level(|rig| {
        // SAFETY: the file is the project's own.
        let mut replay = unsafe { Recording::open(GOLDEN).unwrap().load(&rig.device) }.unwrap();
        assert_ne!(replay.compare().unwrap(), []);
        replay.run().unwrap();
        assert_eq!(replay.compare().unwrap(), []);
    });
}

#[test]
fn any_change_to_a_file_is_noticed() {
    let golden = fs::read(GOLDEN).unwrap();
    let refusal = |bytes: &[u8]| Saved::read(bytes, bytes.len() as u64).unwrap_err().to_string();
    let patched = |at: usize, patch: &[u8]| [&golden[..at], patch, &golden[at + patch.len()..]].concat();
    assert!(refusal(b"").contains("not a kernweld recording"));
    assert!(refusal(&patched(8, &[3])).contains("format 3, and this kernweld reads formats 1 to 2"));
    assert!(refusal(&patched(24, &[255; 8])).contains("runs past its end"));
    assert!(refusal(&[&golden[..], b"\n"].concat()).contains("damaged"));
    let mut random = fastrand::Rng::with_seed(1);
    for length in (8..64).chain([golden.len() - 1]) {
        assert!(refusal(&golden[..length]).contains("cut short"));
    }
    for _ in 0..1000 {
        let at = random.usize(16..golden.len());
        let why = refusal(&patched(at, &[golden[at] ^ random.u8(1..)]));
        assert!(why.contains("damaged") || why.contains("cut short"), "{why}");
    }
}

/// Every number in `value`.
fn numbers(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(numbers).collect(),
        Value::Object(fields) => {
            fields.iter_mut().filter(|(name, _)| *name != "arguments").flat_map(|(_, field)| numbers(field)).collect()
        }
        Value::Number(_) => vec![value],
        _ => Vec::new(),
    }
}

#[test]
fn a_wrong_description_with_a_right_checksum_is_refused_or_loads() {
    let mut saved = Saved::open(GOLDEN.as_ref()).unwrap();
    let original = serde_json::to_value(&saved.description).unwrap();
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(2));
    let (path, mut outcomes) = (folder.path().join("wrong.kwg"), [0, 0]);
    once(|rig| {
        for _ in 0..300 {
            let mut changed = original.clone();
            let number = random.choice(numbers(&mut changed)).unwrap();
            let old = number.as_u64().unwrap();
            *number = json!(random.choice([0, 1, old + 1, old.wrapping_sub(1), old << 8, u32::MAX.into(), u64::MAX]));
            let Ok(description) = serde_json::from_value::<Description>(changed) else { continue };
            saved.description = description;
            saved.write(fs::File::create(&path).unwrap()).unwrap();
            // SAFETY: the kernels are the project's own, and are never launched.
            let loaded = Recording::open(&path).and_then(|recording| unsafe { recording.load(&rig.device) });
            outcomes[usize::from(loaded.is_ok())] += 1;
        }
    });
    assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
}
