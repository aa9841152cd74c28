//! Indices that come from tables. The same executable is right whether they stay in their allocations or not.

use super::rig::{Rig, assemble, is_cpu, settings};
use kernweld::internal::{Strategy, generated_ptx};
use kernweld::{Graph, LaunchShape, Level, MemoryKind, Operation};

const THREADS: u32 = 64;
const ROUNDS: usize = 12;

/// Each leaves in `%p` the word of `%a` that a thread changes, from its entry at `%t`. With it, the entry's size and the
/// index of `%a`'s first word.
const INDEXINGS: [(&str, usize, i64); 6] = [
    ("ld.global.s32 %x, [%t]; mad.wide.s32 %p, %x, 4, %a;", 4, 0),
    ("ld.global.s64 %p, [%t]; shl.b64 %p, %p, 2; add.s64 %p, %p, %a;", 8, 0),
    ("ld.global.s32 %x, [%t]; sub.s32 %x, %x, 1; mad.wide.s32 %p, %x, 4, %a;", 4, 1),
    ("ld.global.s32 %x, [%t]; add.s32 %x, %x, %n; sub.s32 %x, %x, %n; mad.wide.s32 %p, %x, 4, %a;", 4, 0),
    // These two must be rehearsed. The second branches on what the graph writes.
    (
        "ld.global.s32 %x, [%t]; xor.b32 %x, %x, %n; xor.b32 %x, %x, 1; xor.b32 %x, %x, %n; mad.wide.s32 %p, %x, 4, %a;",
        4,
        0,
    ),
    (
        ".reg .pred %c; ld.global.u32 %x, [%a+1024]; setp.eq.u32 %c, %x, 77; @%c ret;
         ld.global.s32 %x, [%t]; brev.b32 %x, %x; brev.b32 %x, %x; mad.wide.s32 %p, %x, 4, %a;",
        4,
        0,
    ),
];

#[test]
fn a_table_is_checked_at_each_launch() {
    for (seed, (indexing, size, first)) in (0..).zip(INDEXINGS) {
        let rig = Rig::new(&settings(Level::Full, Strategy::Waves));
        let ptx = format!(
            ".version 7.0\n.target sm_70\n.address_size 64
             .entry k(.param .u64 a, .param .u64 t, .param .u32 n) {{
               .reg .b32 %i, %n, %x; .reg .b64 %a, %t, %p;
               ld.param.u64 %a, [a]; ld.param.u64 %t, [t]; ld.param.u32 %n, [n];
               mov.u32 %i, %tid.x; mad.wide.u32 %t, %i, {size}, %t; {indexing}
               ld.global.u32 %x, [%p]; mad.lo.u32 %x, %x, 3, %n; st.global.u32 [%p], %x; ret;
             }}"
        );
        let tables = [(); 4].map(|()| rig.device.allocate_bytes(u64::from(THREADS) * 8, MemoryKind::Device).unwrap());
        // SAFETY: every index that is written below names a word of one of the rig's buffers.
        let operations: Vec<_> = unsafe {
            let kernel = rig.device.load_ptx(&ptx).unwrap().kernel("k").unwrap();
            let launch = |node: usize| {
                let (array, table) = (rig.buffers[node / ROUNDS].to_le_bytes(), tables[node / ROUNDS].to_le_bytes());
                let arguments = [&array[..], &table, &(node as u32).to_le_bytes()];
                Operation::raw_kernel(&kernel, LaunchShape::linear(1, THREADS), &arguments).unwrap()
            };
            (0..4 * ROUNDS).map(launch).collect()
        };
        let graph = Graph::new();
        operations.iter().fold(None, |last, operation| Some(graph.add(operation, last.as_slice()).unwrap()));
        let executable = graph.instantiate(&rig.device).unwrap();
        assert_eq!(executable.launches(), ROUNDS + 2, "{indexing}");
        generated_ptx(&executable).iter().filter(|_| is_cpu()).for_each(|ptx| assemble(ptx));

        let mut random = fastrand::Rng::with_seed(seed);
        for strays in [false, true, false, true] {
            for (array, &table) in tables.iter().enumerate() {
                let mut indices: Vec<_> = (0..i64::from(THREADS)).map(|word| first + word).collect();
                random.shuffle(&mut indices);
                if strays && array == 2 {
                    indices[random.usize(..THREADS as usize)] += (rig.buffers[1] as i64 - rig.buffers[2] as i64) / 4;
                }
                assert!(indices.iter().all(|&index| i32::try_from(index).is_ok()), "the buffers lie far apart");
                let bytes: Vec<_> =
                    indices.iter().flat_map(|index| index.to_le_bytes().into_iter().take(size)).collect();
                // SAFETY: the table has room, and the stream is idle.
                unsafe { rig.device.write_bytes(table, &bytes).unwrap() };
            }
            let fused = rig.outcome(|stream| executable.launch(stream).unwrap());
            assert!(fused == rig.one_by_one(&operations), "{indexing} {strays}");
        }
    }
}
