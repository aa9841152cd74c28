//! What every back end promises.

use crate::rig::*;
use kernweld_device::*;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// Each command after the one before.
fn prebuild(rig: &Rig, works: impl IntoIterator<Item = Work<KernelRef>>, kind: EdgeKind) -> Arc<dyn Prebuilt> {
    let command = |(index, work): (u32, _)| {
        let after = index.checked_sub(1).map(|from| Edge { from, kind }).into_iter().collect();
        Command { work, after, nodes: [index].into_iter().collect() }
    };
    rig.device.prebuild((0..).zip(works).map(command).collect(), namer()).unwrap()
}

fn prebuild_chain(rig: &Rig, works: &[Work]) -> Arc<dyn Prebuilt> {
    prebuild(rig, works.iter().map(|work| rig.on_device(work)), EdgeKind::Full)
}

fn run(rig: &Rig, commands: &Arc<dyn Prebuilt>) {
    // SAFETY: as in `Rig::submit`.
    unsafe { rig.queue.run(commands).unwrap() };
}

/// Runs `work` to its end in one of the three ways that a device may take: alone, prebuilt alone, or among others.
fn run_in_way(rig: &Rig, way: usize, work: &Work) {
    match way % 3 {
        0 => rig.submit(work),
        1 => run(rig, &prebuild_chain(rig, std::slice::from_ref(work))),
        _ => run(rig, &prebuild_chain(rig, &[Work::Empty, work.clone(), Work::Empty])),
    }
    rig.queue.synchronize().unwrap();
}

const BOX_BYTES: usize = 2048;

fn random_extent(random: &mut fastrand::Rng, element: u64) -> Extent {
    Extent { row_bytes: element * random.u64(1..9), rows: random.u64(1..5), slices: random.u64(1..4) }
}

/// A box somewhere in `BOX_BYTES` from `base`, and the offsets of its bytes.
fn random_box(random: &mut fastrand::Rng, base: u64, extent: Extent) -> (Pitched, Vec<usize>) {
    let (start, row_pitch) = ([0, 4, 7][random.usize(..3)], extent.row_bytes + [0, 0, 3, 8][random.usize(..4)]);
    let slice_pitch = row_pitch * extent.rows + [0, 0, 5, row_pitch][random.usize(..4)];
    let rows = (0..extent.slices * extent.rows)
        .map(|row| start + row / extent.rows * slice_pitch + row % extent.rows * row_pitch);
    let offsets = rows.flat_map(|row| row as usize..(row + extent.row_bytes) as usize).collect();
    (Pitched { address: base + start, row_pitch, slice_pitch }, offsets)
}

#[test]
fn fills_of_any_shape_write_their_bytes_and_no_others() {
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
    for kind in [MemoryKind::Device, MemoryKind::Pinned] {
        let (base, mut expected) = (rig.allocate(BOX_BYTES, kind), vec![0; BOX_BYTES]);
        for round in 0..150 {
            let (element, value) = (1 << random.usize(..3), random.u32(..));
            let extent = random_extent(&mut random, element as u64);
            let (to, offsets) = random_box(&mut random, base, extent);
            offsets.iter().enumerate().for_each(|(index, &at)| expected[at] = value.to_le_bytes()[index % element]);
            let fill = Fill { to, extent, value, element_bytes: element as u8 };
            run_in_way(&rig, round, &Work::Fill(fill));
            assert!(rig.read_bytes(base, BOX_BYTES) == expected, "{kind:?}, round {round}: {fill:?}");
        }
    }
}

#[test]
fn copies_of_any_shape_move_their_bytes_between_all_kinds_of_memory() {
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(2));
    let unpinned = || Vec::leak(vec![0u8; BOX_BYTES]).as_mut_ptr() as u64;
    let places =
        || [rig.allocate(BOX_BYTES, MemoryKind::Device), rig.allocate(BOX_BYTES, MemoryKind::Pinned), unpinned()];
    let (sources, contents) = (places(), Vec::from_iter((0..BOX_BYTES).map(|_| random.u8(..))));
    sources.iter().for_each(|&source| run_in_way(&rig, 0, &copy(source, contents.as_ptr() as u64, BOX_BYTES)));
    for (kind, base) in places().into_iter().enumerate() {
        let mut expected = vec![0; BOX_BYTES];
        for round in 0..135 {
            let extent = random_extent(&mut random, 1);
            let (to, written) = random_box(&mut random, base, extent);
            let (from, read) = random_box(&mut random, sources[round / 3 % 3], extent);
            written.iter().zip(read).for_each(|(&to, from)| expected[to] = contents[from]);
            let transfer = Transfer { to, from, extent };
            run_in_way(&rig, round, &Work::Copy(transfer));
            assert!(rig.read_bytes(base, BOX_BYTES) == expected, "to kind {kind}, round {round}: {transfer:?}");
        }
    }
}

#[test]
fn a_prebuilt_copy_reads_unpinned_memory_when_it_runs() {
    let rig = Rig::new();
    let (first, second, host) = (rig.buffer(), rig.buffer(), Vec::leak(vec![0u32; WORDS]).as_mut_ptr() as u64);
    let commands =
        prebuild_chain(&rig, &[step(first, first, 1), copy(host, first, 4 * WORDS), copy(second, host, 4 * WORDS)]);
    for expected in [1, 4, 13] {
        run(&rig, &commands);
        assert_eq!(rig.read(second), [expected; WORDS]);
    }
}

#[test]
fn kernels_reach_registered_memory() {
    let rig = Rig::new();
    let words = Vec::leak(vec![5u32; WORDS]).as_mut_ptr();
    // SAFETY: the words are leaked.
    let address = unsafe { rig.device.register(words as u64..words as u64 + 4 * WORDS as u64).unwrap() };
    run_in_way(&rig, 0, &step(address, address, 1));
    rig.device.unregister(words as u64).unwrap();
    assert_eq!(peek(words as u64), 16);
}

#[test]
fn a_block_can_have_all_the_shared_memory_with_any_attributes() {
    let rig = Rig::new();
    let (buffer, shared_bytes) = (rig.buffer(), rig.device.info().target.shared_bytes);
    let mut expected = Vec::from_iter(0..WORDS as u32);
    rig.write(buffer, &Vec::from_iter(expected.iter().flat_map(|word| word.to_le_bytes())));
    let special = LaunchAttributes { cooperative: true, priority: *rig.device.info().priorities.start() };
    for (way, attributes) in [LaunchAttributes::default(), special].repeat(3).into_iter().enumerate() {
        let launch = kernel("reverse", 1, WORDS as u32, &[buffer], Some(shared_bytes - 4 * WORDS as u32));
        run_in_way(&rig, way, &Work::Kernel(Launch { shared_bytes, attributes, ..launch }));
        expected.reverse();
        assert_eq!(rig.read(buffer), expected);
    }
}

#[test]
fn a_module_names_its_variables_and_what_it_lacks() {
    let rig = Rig::new();
    let answer = rig.module.variable("answer").unwrap();
    assert_eq!(rig.read_bytes(answer.start, (answer.end - answer.start) as usize), 42u32.to_le_bytes());
    assert!(rig.module.variable("question").unwrap_err().to_string().contains("question"));
    assert!(rig.module.kernel("leap").unwrap_err().to_string().contains("leap"));
    let unknown = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry odd()\n{\nfrobnicate;\nret;\n}\n";
    let error = load(&*rig.device, unknown, None).and_then(|module| module.kernel("odd")).unwrap_err();
    assert!(matches!(&error, Error::BadCode(why) if why.contains("frobnicate")), "{error:?}");
}

#[test]
fn dependent_launches_of_cached_code_keep_their_order() {
    let rig = Rig::new();
    let overlaps = rig.device.info().target.sm.is_none_or(|sm| sm >= 90);
    let (target, control, kind) = match overlaps {
        true => ("sm_90", "griddepcontrol.launch_dependents; griddepcontrol.wait;", EdgeKind::Dependent),
        false => ("sm_70", "", EdgeKind::Full),
    };
    let text = format!(
        ".version 7.8\n.target {target}\n.address_size 64\n.visible .entry count(.param .u64 word) {{
            .reg .b32 %r; .reg .b64 %rd; ld.param.u64 %rd, [word]; {control}
            ld.global.u32 %r, [%rd]; add.u32 %r, %r, 1; st.global.u32 [%rd], %r; ret; }}"
    );
    let native = rig.device.assemble(&text).unwrap();
    assert_eq!(native.is_some(), on_gpu());
    let kernel = load(&*rig.device, &text, native.as_deref()).unwrap().kernel("count").unwrap();
    let buffer = rig.buffer();
    let (args, attributes) = (buffer.to_le_bytes().into(), LaunchAttributes::default());
    let count = Work::Kernel(Launch { kernel, grid: [1; 3], block: [1; 3], shared_bytes: 0, args, attributes });
    for length in [1, 2, 3, 94] {
        run(&rig, &prebuild(&rig, vec![count.clone(); length], kind));
    }
    assert_eq!(rig.read(buffer)[0], 100);
}

#[test]
fn an_update_reaches_later_runs_only() {
    let rig = Rig::new();
    let [a, b, c, d] = [(); 4].map(|()| rig.buffer());
    let whole = prebuild_chain(&rig, &[fill(a, WORDS, 1), step(b, a, 1), copy(c, b, 4 * WORDS)]);
    let single = prebuild_chain(&rig, &[step(d, d, 1)]);
    let update =
        |commands: &Arc<dyn Prebuilt>, index, work| assert!(commands.update(index, &rig.on_device(&work)).unwrap());
    let gate = Gate::on(&rig.queue);
    run(&rig, &whole);
    run(&rig, &single);
    update(&whole, 0, fill(a, WORDS, 2));
    update(&whole, 1, step(b, a, 10));
    update(&whole, 2, copy(a, b, 4 * WORDS));
    update(&single, 0, step(d, d, 2));
    run(&rig, &whole);
    run(&rig, &single);
    drop(gate);
    assert_eq!([a, b, c, d].map(|buffer| rig.read(buffer)[WORDS - 1]), [16, 16, 4, 5]);

    for (work, expected) in [(Work::Empty, 5), (step(d, d, 3), 18)] {
        update(&whole, 1, work.clone());
        run(&rig, &whole);
        assert_eq!(rig.read(d)[0], expected);
    }
    update(&single, 0, Work::Empty);
    run(&rig, &single);
    assert_eq!(rig.read(d)[0], 18);
}

#[test]
fn an_upload_is_staged_at_once_and_lands_in_order() {
    let rig = Rig::new();
    let mut bytes = vec![1u8; 100_000];
    let [target, before] = [(); 2].map(|()| rig.allocate(bytes.len(), MemoryKind::Device));
    let gate = Gate::on(&rig.queue);
    rig.write(target, &bytes);
    rig.submit(&copy(before, target, bytes.len()));
    bytes.fill(2);
    rig.write(target, &bytes);
    bytes.fill(3);
    drop(gate);
    assert!(rig.read_bytes(before, bytes.len()).iter().all(|&byte| byte == 1));
    assert!(rig.read_bytes(target, bytes.len()).iter().all(|&byte| byte == 2));
}

#[test]
fn a_wait_takes_the_record_that_came_before_it() {
    let rig = Rig::new();
    let (buffer, event, other) = (rig.buffer(), rig.device.event(false).unwrap(), rig.queue.branch(0).unwrap());
    assert!(event.is_complete().unwrap());
    let gate = Gate::on(&other);
    // SAFETY: as in `Rig::submit`.
    unsafe { other.submit(&rig.on_device(&fill(buffer, WORDS, 7))).unwrap() };
    other.record(&event).unwrap();
    assert!(!event.is_complete().unwrap() && !other.is_idle().unwrap());
    rig.queue.wait(&event).unwrap();
    rig.submit(&step(buffer, buffer, 0));
    rig.queue.branch(1).unwrap().record(&event).unwrap();
    event.synchronize().unwrap();
    assert!(!rig.queue.is_idle().unwrap());
    drop((event, gate));
    assert_eq!(rig.read(buffer), [21; WORDS]);
}

#[test]
fn events_time_what_lies_between_them() {
    let rig = Rig::new();
    let [start, end] = [(); 2].map(|()| rig.device.event(true).unwrap());
    rig.queue.record(&start).unwrap();
    start.synchronize().unwrap();
    let gate = Gate::on(&rig.queue);
    rig.queue.record(&end).unwrap();
    std::thread::sleep(Duration::from_millis(20));
    drop(gate);
    end.synchronize().unwrap();
    assert!((0.015..60.0).contains(&end.seconds_since(&*start).unwrap()));
}

#[test]
fn objects_can_be_dropped_and_memory_freed_while_a_queue_is_blocked_and_in_a_callback() {
    let rig = Rig::new();
    let (buffer, spare) = (rig.buffer(), rig.device.allocate(1 << 20, MemoryKind::Device).unwrap());
    let objects = || {
        let module = load(&*rig.device, include_str!("kernels.ptx"), None).unwrap();
        let commands = prebuild_chain(&rig, &[step(buffer, buffer, 1), step(buffer, buffer, 1)]);
        (commands, module, rig.device.queue(0).unwrap(), rig.device.event(true).unwrap())
    };
    let (now, later) = (objects(), Mutex::new(Some(objects())));
    let gate = Gate::on(&rig.queue);
    run(&rig, &now.0);
    let dropping = move || {
        drop(later.lock().take());
        Ok(())
    };
    rig.queue.call(Arc::new(dropping)).unwrap();
    drop(now);
    // SAFETY: nothing has used it.
    unsafe { rig.device.free(spare, 1 << 20, MemoryKind::Device).unwrap() };
    drop(gate);
    assert_eq!(rig.read(buffer), [4; WORDS]);
}

#[test]
fn a_callbacks_error_in_a_branch_fails_the_queue_once() {
    let rig = Rig::new();
    let (branch, joined) = (rig.queue.branch(2).unwrap(), rig.device.event(false).unwrap());
    let fault = Fault { kind: FaultKind::Other, cause: "out of cheese".into(), place: None };
    branch.call(Arc::new(move || Err(Error::Fault(fault.clone())))).unwrap();
    branch.record(&joined).unwrap();
    rig.queue.wait(&joined).unwrap();
    let ran = Arc::new(Mutex::new(false));
    let flag = ran.clone();
    let skipped = move || {
        *flag.lock() = true;
        Ok(())
    };
    rig.queue.call(Arc::new(skipped)).unwrap();
    assert!(rig.queue.synchronize().unwrap_err().to_string().contains("out of cheese"));
    assert!(!*ran.lock());
    rig.queue.synchronize().unwrap();
}

#[test]
fn a_refused_allocation_leaves_the_device_working() {
    let rig = Rig::new();
    assert!(matches!(rig.device.allocate(1 << 50, MemoryKind::Device), Err(Error::OutOfMemory(_))));
    assert!(rig.device.free_memory().unwrap() <= rig.device.info().total_memory);
    assert_eq!(rig.read(rig.buffer()), [0; WORDS]);
}

#[test]
fn a_gpu_that_is_not_there_is_an_error() {
    let error = kernweld_cuda::open(kernweld_cuda::count()).err().unwrap();
    assert!(matches!(&error, Error::NoDevice(why) if why.contains("NVIDIA")), "{error:?}");
}

/// The suite runs on a GPU only if they do, and the assembler crashes on some valid PTX.
#[test]
fn the_kernels_of_these_tests_pass_ptxas() {
    let arguments = ["-arch=sm_90", "-o", "/dev/null", "--input-as-string", include_str!("kernels.ptx")];
    let output = std::process::Command::new("ptxas").args(arguments).output().expect("scripts/test fetches ptxas");
    assert!(output.status.success(), "{output:?}");
}
