//! The safe API: buffers, checked kernels, sequences, parameters and futures.

use crate::harness::*;
use kernweld::*;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::task::{Context, Poll, Wake, Waker};

/// The smallest executor. It never polls without being woken.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Alarm(std::sync::mpsc::Sender<()>);
    impl Wake for Alarm {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let ((alarm, woken), mut future) = (channel(), std::pin::pin!(future));
    let waker = Waker::from(Arc::new(Alarm(alarm)));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => woken.recv_timeout(std::time::Duration::from_secs(60)).unwrap(),
        }
    }
}

#[test]
fn views_are_filled_and_copied_whatever_their_element() {
    at_every_level(|rig| {
        let (bytes, halves) = (rig.device.zeroed::<u8>(5).unwrap(), rig.device.zeroed::<i16>(3).unwrap());
        let (doubles, none) =
            (rig.device.buffer(&[1.5, 2.5, 3.5, 4.5]).unwrap(), rig.device.buffer::<f32>(&[]).unwrap());
        let graph = Sequence::new()
            .fill(bytes.slice(1..=3), 7)
            .fill(halves.slice(1..), -2)
            .copy(doubles.slice(2..), doubles.slice(..2))
            .fill(doubles.slice(1..3).slice(1..), 0.0)
            .fill(&none, 1.0)
            .copy(&none, &none)
            .build();
        rig.run(&graph.unwrap());
        assert_eq!((bytes.to_vec().unwrap(), halves.to_vec().unwrap()), (vec![0, 7, 7, 7, 0], vec![0, -2, -2]));
        assert_eq!((doubles.to_vec().unwrap(), none.to_vec().unwrap()), (vec![1.5, 2.5, 0.0, 2.5], vec![]));
    });
}

#[test]
fn misuse_that_types_cannot_catch_is_an_error() {
    once(|rig| {
        let (words, doubles) = (rig.device.zeroed::<u32>(4).unwrap(), rig.device.zeroed::<f64>(1).unwrap());
        let foreign = Device::open(&settings(Level::Plain)).unwrap().zeroed::<u32>(4).unwrap();
        refused(
            Operation::copy(&words, words.slice(1..)),
            ErrorKind::InvalidValue,
            "3 elements cannot be copied to one of 4",
        );
        refused(Operation::copy(words.slice(..2), words.slice(1..3)), ErrorKind::InvalidValue, "overlap");
        refused(Operation::copy(&words, &foreign), ErrorKind::InvalidValue, "another device");
        refused(
            Operation::kernel(&rig.affine(), ONE, (&words, &foreign, 1, 1)),
            ErrorKind::InvalidValue,
            "another device",
        );
        refused(Operation::fill(&doubles, 1.0), ErrorKind::Unsupported, "repeats every 4 bytes");
        refused(words.write(&[1]), ErrorKind::InvalidValue, "4 elements");
        refused(rig.device.zeroed::<u64>(usize::MAX / 4), ErrorKind::OutOfMemory, "");
        for (start, end) in [(0, 5), (3, 2), (usize::MAX, usize::MAX)] {
            assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| words.slice(start..end))).is_err());
        }
        let built = Sequence::new().fill(&words, 1).fill(&doubles, 1.0).copy(&words, &words).labelled("late").build();
        refused(built, ErrorKind::Unsupported, "step 1: ");
    });
}

#[test]
fn signatures_are_checked_against_the_ptx() {
    once(|rig| {
        let ptx = ".version 7.8 .target sm_70 .address_size 64
            .visible .entry f(.param .u64 a, .param .f32 b, .param .s16 c, .param .align 4 .b8 d[12]) { ret; }";
        // SAFETY: the kernel touches nothing.
        let module = unsafe { rig.device.load_ptx(ptx) }.unwrap();
        let function = module.function::<(View<f64>, f32, i16, [f32; 3])>("f").unwrap();
        let doubles = rig.device.zeroed(1).unwrap();
        rig.run(&Sequence::new().launch(&function, ONE, (&doubles, 1.0, -1, [0.0; 3])).build().unwrap());
        let refusals = [
            (module.function::<(View<f64>, f32, i16)>("f").map(drop), "4 parameters, not 3"),
            (module.function::<(f64, f32, i16, [f32; 3])>("f").map(drop), "parameter 0"),
            (module.function::<(View<f64>, u32, i16, [f32; 3])>("f").map(drop), "4 bytes of .f32, so not a u32"),
            (module.function::<(View<f64>, f32, i32, [f32; 3])>("f").map(drop), "parameter 2"),
            (module.function::<(View<f64>, f32, i16, [f32; 4])>("f").map(drop), "parameter 3"),
        ];
        refusals.into_iter().for_each(|(result, words)| _ = refused(result, ErrorKind::InvalidValue, words));
    });
}

#[test]
fn a_sequence_keeps_its_order_and_fuses() {
    at_every_level(|rig| {
        let ((logs, mut steps), (seen, shown)) = ((rig.device.zeroed(8).unwrap(), Sequence::new()), channel());
        for (digit, lane) in (0..24).map(|step| (step / 8 + 1, step as usize % 8)) {
            steps.then(&rig.append(&logs.slice(lane..=lane), digit));
        }
        let mut calls = 0;
        steps.inspect(logs.slice(6..), move |values| {
            calls += 1;
            seen.send((calls, values.to_vec())).unwrap()
        });
        let executable = rig.instantiate(&steps.fill(&logs, 4).build().unwrap());
        (0..2).for_each(|_| rig.launch(&executable));
        assert_eq!(shown.try_iter().collect::<Vec<_>>(), [(1, vec![123; 2]), (2, vec![4123; 2])]);
    });
    once(|rig| {
        let (log, mut steps) = (rig.cell(0), Sequence::new());
        (0..50).for_each(|_| _ = steps.then(&rig.add(&log, 1)));
        assert!(rig.instantiate(&steps.build().unwrap()).launches() < 5);
    });
}

#[test]
fn work_keeps_its_buffers_alive_and_then_lets_them_go() {
    at_every_level(|rig| {
        let (result, scratch) = (rig.cell(0), rig.device.buffer(&[4; 1 << 16]).unwrap());
        let (address, last) = (scratch.address(), scratch.slice(scratch.len() - 1..));
        let kept_by_host = last.clone();
        let mut steps = Sequence::new();
        steps.host(move || _ = &kept_by_host).then(&rig.append(&last, 2)).copy(&result, last);
        let executable = rig.instantiate(&steps.build().unwrap());
        drop(scratch);
        let gate = Gate::shut(&rig.stream);
        executable.launch(&rig.stream).unwrap();
        drop(executable);
        let _likely_successor = rig.device.zeroed::<u32>(1 << 16).unwrap();
        drop(gate);
        assert_eq!(value(&result), 42);
        // A callback is dropped just after it has run, and the stream may be seen idle before that.
        rig.submit(Operation::host(|| ()));
        rig.stream.synchronize().unwrap();
        assert_eq!(internal::allocation_at(&rig.device, address), None);
    });
}

#[test]
fn the_host_waits_for_memory_in_flight_on_any_stream() {
    once(|rig| {
        let (cell, stream) = (rig.cell(0), rig.non_blocking_stream());
        let slow_store = rig.slow_store(cell.address(), 1);
        stream.submit(&slow_store).unwrap();
        assert_eq!(value(&cell), 1);
        stream.submit(&slow_store).and(cell.write(&[2])).and(stream.synchronize()).unwrap();
        assert_eq!(value(&cell), 2);

        let ((sender, attempt), inside) = (channel(), cell.slice(..));
        rig.run(&Sequence::new().host(move || sender.send(inside.to_vec()).unwrap()).build().unwrap());
        refused(attempt.recv().unwrap(), ErrorKind::Unsupported, "host function");
    });
}

#[test]
fn a_parameter_is_rebound_in_every_node_and_only_for_later_launches() {
    at_every_level(|rig| {
        let ([first, second, copied], wide) =
            ([0; 3].map(|value| rig.cell(value)), rig.device.zeroed::<u32>(2).unwrap());
        let (log, digit) = (Parameter::<View<u32>>::new("log", &first), Parameter::<u32>::new("digit", 1));
        let append = Operation::kernel(&rig.affine(), ONE, (&log, &log, 10, &digit)).unwrap();
        let inner = Sequence::new().then(&append).build().unwrap();
        let graph = Sequence::new().fill(&log, &digit).then(&append).child(&inner).copy(&copied, &log).build().unwrap();
        let executable = rig.instantiate(&graph);

        let gate = Gate::shut(&rig.stream);
        executable.launch(&rig.stream).unwrap();
        executable.bind(&log, &second).and(executable.bind(&Parameter::<u32>::new("digit", 0), 2)).unwrap();
        refused(executable.bind(&log, &wide), ErrorKind::InvalidValue, "\"log\" is a view of 4 bytes");
        refused(executable.bind(&log, &copied), ErrorKind::InvalidValue, "overlap");
        refused(executable.bind(&Parameter::<i32>::new("digit", 0), 3), ErrorKind::NotFound, "digit");
        executable.launch(&rig.stream).unwrap();
        drop(gate);
        assert_eq!([&first, &second, &copied].map(|cell| value(cell)), [111, 222, 222]);

        // A node that is set stops following the parameter, and the graph was never changed.
        executable.set(graph.nodes()[1], &rig.append(&second, 9)).and(executable.bind(&digit, 3)).unwrap();
        rig.launch(&executable);
        assert_eq!(value(&second), 393);
        rig.run(&graph);
        assert_eq!(value(&copied), 111);
    });
}

#[test]
fn a_launch_is_awaited() {
    at_every_level(|rig| {
        let (log, (seen, shown)) = (rig.cell(0), channel());
        let mut steps = Sequence::new();
        steps.then(&rig.slow_store(log.address(), 4)).then(&rig.append(&log, 2));
        let executable = rig.instantiate(&steps.inspect(&log, move |log| seen.send(log[0]).unwrap()).build().unwrap());
        let gate = Gate::shut(&rig.stream);
        let mut completion = executable.launch_async(&rig.stream);
        gate.holds(std::pin::pin!(&mut completion).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        drop(gate);
        block_on(completion).unwrap();
        assert_eq!(shown.try_recv(), Ok(42));
    });
}

#[test]
fn a_panic_in_a_host_node_comes_back_through_the_future() {
    at_every_level(|rig| {
        let executable = rig.instantiate(&Sequence::new().host(|| panic!("out of luck")).build().unwrap());
        refused(block_on(executable.launch_async(&rig.stream)), ErrorKind::Fault, "out of luck");
        block_on(rig.stream.completion()).unwrap();
    });
}

#[test]
fn a_capture_scope_always_ends() {
    once(|rig| {
        let (log, executable) = (rig.cell(0), rig.instantiate(&Graph::new()));
        refused(rig.stream.capture(|_| log.to_vec().map(drop)), ErrorKind::CaptureUnsupported, "copying a buffer");
        refused(
            rig.stream.capture(|stream| block_on(executable.launch_async(stream))),
            ErrorKind::CaptureUnsupported,
            "awaited",
        );
        let panics = std::panic::AssertUnwindSafe(|| rig.stream.capture(|_| panic!("given up")));
        assert!(std::panic::catch_unwind(panics).is_err());
        let graph = rig.stream.capture(|stream| {
            // Another thread's use of a buffer is no business of this capture's.
            std::thread::scope(|scope| scope.spawn(|| log.write(&[4])).join().unwrap())?;
            stream.submit(&rig.append(&log, 2))
        });
        rig.run(&graph.unwrap());
        assert_eq!(value(&log), 42);
    });
}

/// `place` is how the compiler names line 2.
fn compiles_source(place: &str) {
    once(|rig| {
        // SAFETY: the kernel is launched with a thread for each element.
        let load = |source: &str| unsafe { rig.device.load_source(source, &["-DBY=3"]) };
        let source = "#include <cuda_runtime.h>\nextern \"C\" __global__ void scale(float *x, float plus) { x[threadIdx.x] = x[threadIdx.x] * BY + plus; }";
        let scale: Function<(View<f32>, f32)> = load(source).unwrap().function("scale").unwrap();
        let values = rig.device.buffer(&[1.0, 2.0]).unwrap();
        rig.submit(Operation::kernel(&scale, LaunchShape::linear(1, 2), (&values, 0.5)).unwrap());
        assert_eq!(values.to_vec().unwrap(), [3.5, 6.5]);
        refused(load("\n__global__ void f() { missing(); }"), ErrorKind::InvalidCode, place);
    });
}

#[test]
fn source_is_compiled_with_clang() {
    compiles_source("source:2:");
}

#[test]
fn source_is_compiled_by_nvrtc_where_nothing_else_can() {
    // The library lies beside nvcc, which `scripts/test` puts on the path.
    let path = std::env::var_os("PATH").unwrap();
    let toolkit = std::env::split_paths(&path).find(|folder| folder.join("nvcc").exists()).unwrap_or_default();
    let libraries =
        format!("{0}/../lib:{0}/../lib64:{1}", toolkit.display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let variables = [("PATH", "/nonexistent"), ("LD_LIBRARY_PATH", libraries.trim_end_matches(':'))];
    let Some(ended) = in_own_process(&variables, || compiles_source("source(2)")) else { return };
    assert!(ended.status.success(), "{ended:?}");
}
