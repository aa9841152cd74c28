//! State spaces, variables, allocations, copies and fills.

use crate::rig::*;
use kernweld_device::*;
use std::sync::Arc;

#[test]
fn static_and_dynamic_shared_memory_do_not_overlap() {
    let declarations = ".shared .b8 odd[3]; .extern .shared .align 16 .b8 dynamic[];";
    let body = ".shared .u32 own; st.shared.u8 [odd+2], 1; st.shared.u32 [own], 20;
        st.shared.v4.u32 [dynamic], {300, 4000, 0, 0}; st.shared.u32 [dynamic+4092], 0;
        ld.shared.u8 x, [odd+2]; ld.shared.u32 r0, [own]; ld.shared.v2.u32 {r1, r2}, [dynamic]; mov.u32 r3, %dynamic_smem_size;
        add.u32 x, x, r0; add.u32 x, x, r1; add.u32 x, x, r2; mad.lo.u32 x, r3, 10000, x;";
    check(declarations, body, (3, 1), |_, _| 4096_4321);
}

#[test]
fn generic_addresses_reach_every_space() {
    let declarations = ".shared .u32 in_shared; .const .u32 in_const = 3; .global .u32 in_global = 4;";
    let spaces = ["shared", "local", "const", "global"];
    for (index, space) in (0..).zip(spaces) {
        let tests =
            spaces.map(|other| format!("isspacep.{other} p0, d0; shl.b32 x, x, 1; @p0 add.u32 x, x, 1;")).concat();
        let body = format!(
            ".local .u32 in_local; st.shared.u32 [in_shared], 1; st.local.u32 [in_local], 2;
             cvta.{space}.u64 d0, in_{space}; cvta.to.{space}.u64 d1, d0;
             ld.u32 x, [d0]; ld.{space}.u32 r0, [d1]; add.u32 x, x, r0; {tests}"
        );
        check(declarations, &body, (1, 1), |_, _| (2 * index + 2) << 4 | 8 >> index);
    }
}

#[test]
fn each_thread_keeps_its_local_memory_over_a_barrier() {
    let body = ".local .align 64 .b8 array[256]; mov.u64 d0, array; mad.wide.u32 d1, lane, 4, d0;
        st.local.u32 [d1], g; bar.sync 0; ld.local.u32 x, [d1]; cvt.u32.u64 r0, d0; and.b32 r0, r0, 63; add.u32 x, x, r0;";
    check("", body, (4, 96), |block, thread| block * 96 + thread);
}

#[test]
fn variables_start_as_written_and_outlive_launches() {
    let declarations = ".global .f32 floats[4] = {1.5, 0f40000000}; .const .s16 shorts[2] = {-1, 2};
        .global .u32 counts[2] = {5, 6}; .global .u64 pointer = generic(counts) + 4;";
    for rig in rigs() {
        let module = rig.load(&module(declarations, "ld.global.u64 d0, [pointer]; atom.add.u32 x, [d0], 1;"));
        let words =
            |name| module.variable(name).map(|range| rig.read(range.start, (range.end - range.start) as usize / 4));
        assert_eq!(words("floats").unwrap(), [1.5f32.to_bits(), 2f32.to_bits(), 0, 0]);
        assert_eq!(words("shorts").unwrap(), [0x0002_ffff]);
        for count in [6, 7] {
            assert_eq!(rig.run(&module.kernel("test").unwrap(), 1, 1).unwrap(), [count]);
        }
        assert_eq!(words("counts").unwrap(), [5, 8]);
        assert!(words("missing").is_err());
    }
}

#[test]
fn a_large_struct_argument_is_indexed() {
    let text = ".version 7.8\n.target sm_90\n.address_size 64
        .visible .entry test(.param .u8 small, .param .align 8 .b8 big[2056]) .maxntid 512, 1, 1 {
            .reg .b32 t, x, y; .reg .b64 at;
            griddepcontrol.wait; mov.u32 t, %tid.x; mov.u64 at, big; mad.wide.u32 at, t, 4, at;
            ld.param.u32 x, [at+8]; ld.param.u8 y, [small]; add.u32 x, x, y;
            ld.param.u64 at, [big]; mad.wide.u32 at, t, 4, at; prefetch.global.L2 [at]; st.global.u32 [at], x; ret;
        }";
    for rig in rigs() {
        let (kernel, out) = (rig.load(text).kernel("test").unwrap(), rig.buffer(&[0; 512]));
        assert_eq!(kernel.resources().max_block_threads, 512);
        let head = launch(&kernel, 1, 512, [9, out]);
        let args: Arc<[u8]> = head.args.iter().copied().chain((0..512u32).flat_map(u32::to_le_bytes)).collect();
        rig.submit(Work::Kernel(Launch { args, ..head }));
        assert_eq!(rig.read(out, 512), (9..521).collect::<Vec<_>>());
    }
}

#[test]
fn allocations_are_aligned_apart_and_accounted_for() {
    let Rig { device, .. } = cpu(1, None);
    let free = device.free_memory().unwrap();
    let sizes = [1, 255, 256, 4096, 65535, 65536, 1 << 20].repeat(20);
    let mut ranges: Vec<_> =
        sizes.iter().map(|&bytes| (device.allocate(bytes, MemoryKind::Device).unwrap(), bytes)).collect();
    ranges.sort();
    assert!(ranges.windows(2).all(|pair| pair[0].0 % 256 == 0 && pair[0].0 + pair[0].1 < pair[1].0));
    assert_eq!(device.free_memory().unwrap(), free - sizes.iter().sum::<u64>());
    for (address, bytes) in ranges {
        // SAFETY: it was allocated above, and never used.
        unsafe { device.free(address, bytes, MemoryKind::Device) }.unwrap();
    }
    assert_eq!(device.free_memory().unwrap(), free);
    assert!(matches!(device.allocate(u64::MAX, MemoryKind::Device), Err(Error::OutOfMemory(_))));
}

#[test]
fn pitched_fills_and_copies_leave_the_gaps() {
    for rig in rigs() {
        let (from, to) = (rig.buffer(&[0; 600]), rig.buffer(&[7; 400]));
        let extent = Extent { row_bytes: 360, rows: 2, slices: 2 };
        let from = Pitched { address: from, row_pitch: 400, slice_pitch: 1200 };
        rig.submit(Work::Fill(Fill { to: from, extent, value: 0xffff_1234, element_bytes: 2 }));
        rig.submit(Work::Copy(Transfer {
            to: Pitched { address: to, row_pitch: 400, slice_pitch: 800 },
            from,
            extent,
        }));
        let expected = (0..400).map(|word| if word % 100 < 90 { 0x1234_1234 } else { 7 });
        assert_eq!(rig.read(to, 400), expected.collect::<Vec<_>>());
        assert_eq!(rig.read(from.address + 800, 100), [0; 100]);
    }
}
