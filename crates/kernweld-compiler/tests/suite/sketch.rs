//! Builds kernels and graphs in a few words.

use kernweld_compiler::{Allocation, Kernel, Kernels, Level, MemoryMap, Options, Plan, Prediction, Strategy, Target};
use kernweld_graph::{Dim3, FlatGraph, FlatNode, KernelId, Launch, Work};
use std::collections::BTreeSet;
use std::sync::Arc;

pub const BYTES: u64 = 1 << 20;
/// Allocations of device memory, and one that is pinned.
pub const A: u64 = 0x7000_0000_0000;
pub const B: u64 = A + 2 * BYTES;
pub const C: u64 = B + 2 * BYTES;
pub const PINNED: u64 = C + 2 * BYTES;
/// One that is larger than a device's cache.
pub const LARGE: u64 = PINNED + (1 << 30);

/// `a[i] = b[i] + n`.
pub const MAP: &str = "mad.wide.s32 %p, %i, 4, %b; ld.global.u32 %x, [%p]; add.u32 %x, %x, %n;
                       mad.wide.s32 %p, %i, 4, %a; st.global.u32 [%p], %x;";
/// `a[i] = b[i + n]`.
pub const SHIFT: &str = "add.s32 %x, %i, %n; mad.wide.s32 %p, %x, 4, %b; ld.global.nc.u32 %x, [%p];
                         mad.wide.s32 %p, %i, 4, %a; st.global.u32 [%p], %x;";

/// A kernel of two pointers `%a` and `%b` and a number `%n`, in which `%i` is the thread's index in the grid.
pub fn kernel(body: &str) -> Kernel {
    let text = format!(
        ".version 7.0\n.target sm_70\n.address_size 64
         .extern .func (.param .b32 r) vprintf(.param .b64 format, .param .b64 values);
         .entry k(.param .u64 a, .param .u64 b, .param .u32 n) {{
           .reg .b32 %i, %n, %x, %y, %z; .reg .b64 %a, %b, %p, %q; .reg .pred %c; .reg .f32 %f, %g;
           ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u32 %n, [n];
           mov.u32 %x, %ctaid.x; mov.u32 %y, %ntid.x; mov.u32 %z, %tid.x; mad.lo.s32 %i, %x, %y, %z;
           {body} ret;
         }}"
    );
    Kernel::new(Arc::new(kernweld_ptx::parse(&text).unwrap()), "k".into(), Arc::default())
}

pub fn memory() -> MemoryMap {
    let mut memory = MemoryMap::default();
    memory.is_mapped_once = true;
    for start in [A, B, C, PINNED] {
        memory.insert(Allocation { range: start..start + BYTES, host_visible: start == PINNED });
    }
    memory.insert(Allocation { range: LARGE..LARGE + 64 * BYTES, host_visible: false });
    memory
}

pub fn launch(kernel: usize, grid: Dim3, block: Dim3, (a, b, n): (u64, u64, u32)) -> Launch {
    let args = [&a.to_le_bytes()[..], &b.to_le_bytes(), &n.to_le_bytes()].concat().into();
    Launch { kernel: KernelId(kernel as u64), grid, block, shared_bytes: 0, args, attributes: Default::default() }
}

/// `blocks` blocks of 64 threads.
pub fn node(kernel: usize, blocks: u32, arguments: (u64, u64, u32)) -> FlatNode {
    FlatNode::Work(Work::Kernel(launch(kernel, [blocks, 1, 1], [64, 1, 1], arguments)))
}

pub fn predict(body: &str, grid: Dim3, block: Dim3, arguments: (u64, u64, u32)) -> Option<Prediction> {
    kernweld_compiler::predict(&launch(0, grid, block, arguments), &Arc::new(kernel(body)), &memory())
}

pub struct Sketch {
    pub graph: FlatGraph,
    pub kernels: Kernels,
    pub options: Options,
    pub memory: MemoryMap,
}

impl Sketch {
    pub fn new(bodies: &[&str]) -> Sketch {
        let kernels = (0..).map(KernelId).zip(bodies.iter().map(|body| Arc::new(kernel(body)))).collect();
        let target = Target { sm: Some(90), processors: 132, shared_bytes: 227 << 10 };
        Sketch { graph: FlatGraph::default(), kernels, options: Options::new(Level::Full, target), memory: memory() }
    }

    /// Each node after the one before, as a capture of one stream gives.
    pub fn line(bodies: &[&str], nodes: impl IntoIterator<Item = FlatNode>) -> Sketch {
        let mut sketch = Sketch::new(bodies);
        (0u32..).zip(nodes).for_each(|(index, node)| _ = sketch.graph.push(node, index.checked_sub(1)));
        sketch
    }

    pub fn plans(&self, strategies: &[Strategy]) -> Result<Vec<Plan>, String> {
        let plans = kernweld_compiler::compile(&self.graph, &self.kernels, &self.memory, &self.options, strategies);
        Ok(plans.map_err(|why| why.to_string())?.map(|(_, plan)| plan).collect())
    }

    pub fn plan(&self, strategy: Strategy) -> Plan {
        self.plans(&[strategy]).unwrap().remove(0)
    }
}

/// The nodes of each command.
pub fn groups(plan: &Plan) -> Vec<Vec<u32>> {
    let sorted = |nodes: &[u32]| nodes.iter().copied().collect::<BTreeSet<_>>().into_iter().collect();
    plan.commands().map(|command| sorted(&command.nodes)).collect()
}
