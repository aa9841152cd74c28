//! Allocating, registering and freeing.

use crate::harness::*;
use kernweld::internal::{self, AllocationKind, allocation_at};
use kernweld::*;

fn free_async(stream: &Stream, address: u64) -> Result<()> {
    // SAFETY: the tests use the memory no further.
    unsafe { internal::free_async(stream, address) }
}

#[test]
fn allocations_are_aligned_and_never_touch() {
    once(|rig| {
        let mut ranges = [256, 256, 512, 512, 1 << 16, 1 << 16, 2 << 20, 2 << 20, 1].map(|bytes| {
            let address = rig.device.allocate_bytes(bytes, MemoryKind::Device).unwrap();
            assert_eq!(allocation_at(&rig.device, address + bytes - 1).unwrap().range, address..address + bytes);
            assert_eq!((address % 256, allocation_at(&rig.device, address + bytes)), (0, None));
            (address, address + bytes)
        });
        ranges.sort();
        assert!(ranges.windows(2).all(|pair| pair[0].1 < pair[1].0));
    });
}

#[test]
fn impossible_allocations_and_frees_are_errors() {
    once(|rig| {
        for bytes in [u64::MAX, u64::MAX - 8, 1 << 60] {
            refused(rig.device.allocate_bytes(bytes, MemoryKind::Device), ErrorKind::OutOfMemory, "");
        }
        refused(internal::allocate_pitched(&rig.device, [u64::MAX, 3, 1 << 40]), ErrorKind::OutOfMemory, "");
        rig.free(rig.device.allocate_bytes(0, MemoryKind::Device).unwrap()).unwrap();
        let (live, variable) = (rig.words(&[1, 2]), rig.module.variable("table").unwrap().start);
        for address in [live + 4, variable, 0x1234] {
            refused(rig.free(address), ErrorKind::InvalidValue, "not the start of a live allocation");
        }
        assert_eq!(rig.read(live, 2), [1, 2]);
    });
}

#[test]
fn freeing_waits_for_work_and_makes_operations_stale() {
    once(|rig| {
        let (buffer, result, apart) = (rig.zeros(1), rig.zeros(1), rig.non_blocking_stream());
        let copy = rig.copy(result, buffer, 1);
        apart.submit(&rig.slow_store(buffer, 7)).and(apart.submit(&copy)).unwrap();
        rig.free(buffer).unwrap();
        assert_eq!(rig.word(result), 7);
        refused(apart.submit(&copy), ErrorKind::FreedMemory, "has been freed");
    });
}

#[test]
fn pitched_rows_are_aligned() {
    once(|rig| {
        let surface = internal::allocate_pitched(&rig.device, [300, 3, 2]).unwrap();
        let range = allocation_at(&rig.device, surface.address).unwrap().range;
        assert_eq!((surface.pitch, surface.rows, range.end - range.start), (512, 3, 512 * 6));
    });
}

#[test]
fn kernels_reach_registered_and_managed_memory() {
    at_every_level(|rig| {
        let mut host = vec![4u32; 4096];
        let address = host.as_mut_ptr() as u64;
        // SAFETY: `host` outlives the registration.
        let register = |address, bytes| unsafe { internal::register(&rig.device, address, bytes) };
        let reached_at = register(address, 4 * 4096).unwrap();
        assert_eq!(allocation_at(&rig.device, address).unwrap().kind, AllocationKind::Registered(reached_at));
        refused(register(address - 4, 8), ErrorKind::AlreadyRegistered, "overlap");
        rig.run(&chain([rig.digit(reached_at, 2), rig.digit(reached_at, 1)]).0);
        internal::unregister(&rig.device, address).unwrap();
        refused(internal::unregister(&rig.device, address), ErrorKind::NotRegistered, "");
        assert_eq!(host[0], 421);

        if device_kind() == DeviceKind::Cpu {
            let managed = rig.device.allocate_bytes(4, MemoryKind::Managed).unwrap();
            rig.run(&chain([rig.fill(managed, 4, 1), rig.digit(managed, 2)]).0);
            // SAFETY: the host may read managed memory, and the launch is over.
            assert_eq!(unsafe { *(managed as *const u32) }, 42);
        }
    });
}

#[test]
fn a_queued_copy_is_done_with_ordinary_host_memory_on_return() {
    once(|rig| {
        // One that is staged, and one that is waited for.
        for words in [4, 100_000] {
            let (memory, cell, mut host) = (rig.zeros(words), rig.zeros(1), vec![7u32; words]);
            rig.submit(rig.slow_store(cell, 1));
            rig.submit(rig.copy(memory, host.as_ptr() as u64, words as u64));
            host.fill(0);
            rig.submit(rig.slow_store(cell, 1));
            rig.submit(rig.copy(host.as_mut_ptr() as u64, memory, words as u64));
            assert_eq!(host, vec![7; words]);
        }
    });
}

#[test]
fn memory_freed_in_stream_order_is_reused_by_that_stream_alone() {
    once(|rig| {
        let (results, other) = (rig.zeros(3), rig.non_blocking_stream());
        rig.module.kernel("store").unwrap();
        let gate = Gate::shut(&rig.stream);
        let addresses = [0, 1, 2].map(|round| {
            let address = internal::allocate_async(&rig.stream, 1 << 20).unwrap();
            rig.submit(rig.store(address, round + 1));
            rig.submit(rig.copy(results + 4 * u64::from(round), address, 1));
            free_async(&rig.stream, address).unwrap();
            address
        });
        gate.holds(addresses == [addresses[0]; 3]);
        refused(free_async(&rig.stream, addresses[2]), ErrorKind::InvalidValue, "not the start");
        gate.holds(internal::allocate_async(&other, 1 << 20).unwrap() != addresses[0]);
        drop(gate);
        assert_eq!(rig.read(results, 3), [1, 2, 3]);
    });
}

#[test]
fn captured_allocations_and_frees_become_nodes() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let graph = rig.capture(|| {
            let scratch = internal::allocate_async(&rig.stream, 4).unwrap();
            [rig.store(scratch, 4), rig.accumulate(log, scratch)].into_iter().for_each(|work| rig.submit(work));
            refused(free_async(&rig.stream, log), ErrorKind::InvalidValue, "only what a graph allocated");
            free_async(&rig.stream, scratch).unwrap();
        });
        let kinds: Vec<_> = graph.nodes().into_iter().map(|node| graph.operation(node).unwrap().kind()).collect();
        assert_eq!(kinds, [OperationKind::Allocate, OperationKind::Kernel, OperationKind::Kernel, OperationKind::Free]);
        let executable = rig.instantiate(&graph);
        (0..3).for_each(|_| rig.launch(&executable));
        assert_eq!(rig.word(log), 12);
    });
}
