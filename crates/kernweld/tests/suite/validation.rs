//! Operations and code that are refused.

use crate::harness::*;
use kernweld::internal::{Surface, fill_surface};
use kernweld::*;

#[test]
fn bad_fills() {
    once(|rig| {
        let (memory, host) = (rig.zeros(64), [0u32; 4]);
        let fill = |address, pitch, size, element| {
            // SAFETY: the operation never runs.
            unsafe { fill_surface(&rig.device, Surface { address, pitch, rows: 4, origin: [0; 3] }, size, 0, element) }
        };
        // The last row needs no padding after it, and a single row needs no pitch.
        fill(memory + 4, 16, [3, 4, 4], 4).and(fill(memory, 0, [256, 1, 1], 1)).unwrap();
        let cases = [
            (0, 16, [1, 1, 1], 4, "null"),
            (memory, 16, [0, 1, 1], 4, "empty"),
            (memory, 16, [1, 0, 1], 4, "empty"),
            (memory, 16, [1, 1, 0], 4, "empty"),
            (memory, 16, [1, 1, 1], 0, "1, 2 or 4"),
            (memory, 16, [1, 1, 1], 3, "1, 2 or 4"),
            (memory, 16, [1, 1, 1], 257, "1, 2 or 4"),
            (memory, 12, [4, 2, 1], 4, "below its width of 16 bytes"),
            (memory, 16, [65, 1, 1], 4, "4 bytes past"),
            (memory, 16, [1, 17, 1], 1, "1 bytes past"),
            (memory, 16, [1, 4, 5], 4, "past its allocation"),
            (memory + 2, 16, [1, 1, 1], 4, "multiples"),
            (memory, 18, [1, 2, 1], 4, "multiples"),
            (host.as_ptr() as u64, 16, [1, 1, 1], 4, "must lie in an allocation"),
            (memory, 16, [1 << 62, 1, 1], 4, "address space"),
            (memory, 16, [u64::MAX, 1, 1], 1, "address space"),
            (memory, 16, [1, (1 << 60) + 1, 1], 4, "address space"),
            (memory, 16, [1, 4, (1 << 58) + 1], 4, "address space"),
            (memory, 1 << 63, [1, 3, 1], 4, "must be below"),
        ];
        for (address, pitch, size, element, words) in cases {
            refused(fill(address, pitch, size, element), ErrorKind::InvalidValue, words);
        }
    });
}

#[test]
fn bad_copies() {
    once(|rig| {
        let (good, memory) = (Pitched::new(rig.zeros(64), 16, 4), rig.zeros(64));
        let surface = Pitched::new(memory, 16, 4);
        rig.copy_box(good, surface.at([8, 2, 2]), [8, 2, 2]).unwrap();
        let cases = [
            (Pitched::new(0, 16, 4), [8, 1, 1], ErrorKind::InvalidValue, "null"),
            (surface, [0, 1, 1], ErrorKind::InvalidValue, "empty"),
            (Pitched::new(memory, 7, 4), [8, 2, 1], ErrorKind::InvalidPitch, "below its width"),
            (surface.at([9, 0, 0]), [8, 1, 1], ErrorKind::InvalidValue, "too short"),
            (surface.at([0, 3, 0]), [8, 2, 2], ErrorKind::InvalidValue, "too few"),
            (surface.at([0, 0, 3]), [8, 2, 2], ErrorKind::InvalidValue, "past its allocation"),
            (surface.at([0, 1 << 30, 0]), [8, 1, 1], ErrorKind::InvalidValue, "past its allocation"),
            (surface.at([u64::MAX, 0, 0]), [8, 1, 1], ErrorKind::InvalidValue, "too short"),
            (surface.at([0, 1 << 60, 0]), [8, 1, 1], ErrorKind::InvalidValue, "address space"),
            (surface.at([0, 0, 1 << 58]), [8, 1, 1], ErrorKind::InvalidValue, "address space"),
            (Pitched::new(u64::MAX - 3, 16, 4), [8, 1, 1], ErrorKind::InvalidValue, "address space"),
        ];
        for (bad, size, kind, words) in cases {
            refused(rig.copy_box(bad, good, size), kind, words);
            refused(rig.copy_box(good, bad, size), kind, words);
        }
    });
}

#[test]
fn bad_launches() {
    once(|rig| {
        let (cell, one) = (Address(rig.zeros(1)), LaunchShape::linear(1, 1));
        let shapes = [
            ([0, 1, 1], [1, 1, 1]),
            ([1, 1, 1], [1, 0, 1]),
            ([u32::MAX, 1, 1], [1, 1, 1]),
            ([1, 1 << 16, 1], [1, 1, 1]),
            ([1, 1, 1], [1025, 1, 1]),
            ([1, 1, 1], [64, 32, 1]),
            ([1, 1, 1], [1 << 16, 1 << 16, 1]),
        ];
        for (grid, block) in shapes {
            refused(
                rig.try_kernel("count", LaunchShape::new(grid, block), &[cell]),
                ErrorKind::InvalidShape,
                "kernel count",
            );
        }
        refused(
            rig.try_kernel("count", one.with_shared_bytes(u32::MAX), &[cell]),
            ErrorKind::InvalidValue,
            "shared memory",
        );
        refused(rig.try_kernel("count", one, &[]), ErrorKind::InvalidValue, "takes 1 arguments, not 0");
        refused(rig.try_kernel("count", one, &[Word(1)]), ErrorKind::InvalidValue, "must have 8 bytes, not 4");
        refused(rig.module.kernel("table"), ErrorKind::NotFound, "table");
        refused(rig.module.variable("count"), ErrorKind::NotFound, "count");
    });
}

#[test]
fn code_keeps_to_what_it_declares_and_malformed_code_is_located() {
    once(|rig| {
        let load = |rest: &str| {
            // SAFETY: nothing is launched.
            unsafe { rig.device.load_ptx(&format!(".version 7.8\r\n.target sm_70\r\n.address_size 64\r\n{rest}")) }
        };
        refused(load(".entry f() {\r\n  mov.u32 %nowhere, 1;\r\n}"), ErrorKind::InvalidCode, "line 5, column");
        let module = load(".entry exact() .reqntid 8, 2 { ret; } .entry small() .maxntid 8, 2 { ret; }").unwrap();
        let launch = |name, block| {
            // SAFETY: the operation never runs.
            unsafe { Operation::raw_kernel(&module.kernel(name).unwrap(), LaunchShape::new([1; 3], block), &[]) }
        };
        launch("exact", [8, 2, 1]).and(launch("small", [16, 1, 1])).unwrap();
        refused(launch("exact", [16, 1, 1]), ErrorKind::InvalidShape, "must be [8, 2, 1]");
        refused(launch("small", [17, 1, 1]), ErrorKind::InvalidShape, "limit of 16");
    });
}

#[test]
fn things_of_another_device() {
    once(|rig| {
        let other = Device::open(&settings(Level::Plain)).unwrap();
        let (stream, store) = (other.stream().unwrap(), rig.store(rig.zeros(1), 1));
        let (graph, [node]) = chain([Operation::wait(&rig.device.event().unwrap())]);
        let executable = rig.instantiate(&graph);
        let refusals = [
            stream.submit(&store),
            stream.record(&rig.device.event().unwrap()),
            graph.instantiate(&other).map(drop),
            executable.launch(&stream),
            executable.set(node, &Operation::wait(&other.event().unwrap())),
        ];
        refusals.into_iter().for_each(|result| _ = refused(result, ErrorKind::InvalidValue, "another device"));
    });
}
