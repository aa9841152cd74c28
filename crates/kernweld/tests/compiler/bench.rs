//! Runs plans that come straight from the compiler, on the CPU device and in shuffled orders.

use super::graphs::{BUFFER_BYTES, BUFFERS, Case, Job};
use super::kernels::{self, Store};
use super::rig::initial_bytes;
use kernweld::internal::target_named;
use kernweld_compiler::{Allocation, Code, Command, Kernel, Kernels, Level, MemoryMap, Options, Plan, Strategy};
use kernweld_device::{Device, KernelRef, Launch, MemoryKind, Module, Work};
use kernweld_graph::{FlatGraph, FlatNode, KernelId};
use std::sync::Arc;

pub struct Bench {
    pub device: Arc<dyn Device>,
    module: Arc<dyn Module>,
    buffers: Vec<u64>,
    kernels: Kernels,
    pub memory: MemoryMap,
    pub options: Options,
    /// The kernel nodes of a random case.
    pub nodes: Vec<FlatNode>,
}

/// Each node after the one before.
pub fn line(nodes: impl IntoIterator<Item = FlatNode>) -> FlatGraph {
    let mut graph = FlatGraph::default();
    (0u32..).zip(nodes).for_each(|(index, node)| _ = graph.push(node, index.checked_sub(1)));
    graph
}

impl Bench {
    /// One for each seed, all on one device.
    pub fn each(seeds: std::ops::Range<u64>) -> impl Iterator<Item = (u64, Bench)> {
        let device = kernweld_cpu::open(kernweld_cpu::Config { seed: Some(7), ..Default::default() }).unwrap();
        let buffers: Vec<_> =
            (0..BUFFERS).map(|_| device.allocate(BUFFER_BYTES.into(), MemoryKind::Device).unwrap()).collect();
        seeds.map(move |seed| (seed, Bench::new(&Case::random(seed), device.clone(), buffers.clone())))
    }

    fn new(case: &Case, device: Arc<dyn Device>, buffers: Vec<u64>) -> Bench {
        let mut memory = MemoryMap::default();
        for &at in &buffers {
            memory.insert(Allocation { range: at..at + u64::from(BUFFER_BYTES), host_visible: false });
        }
        let text = kernels::module(&case.recipes);
        let parsed = Arc::new(kernweld_ptx::parse(&text).unwrap());
        let module = device.load(&parsed, &text, None).unwrap();
        let variables = Arc::new([("table".into(), module.variable("table").unwrap().start)].into());
        let kernel =
            |id| (KernelId(id), Arc::new(Kernel::new(parsed.clone(), format!("k{id}").into(), Arc::clone(&variables))));
        let kernels: Kernels = (0..case.recipes.len() as u64).map(kernel).collect();
        let mut nodes = Vec::new();
        for job in &case.jobs {
            let &Job::Kernel { recipe, shape, views, n, scalar, .. } = job else { continue };
            if case.recipes[recipe].store != Store::Indirect && case.recipes[recipe].detour.is_none() {
                let pointers =
                    views.map(|view| buffers[(view / BUFFER_BYTES) as usize] + u64::from(view % BUFFER_BYTES));
                let (kernel, args) =
                    (KernelId(recipe as u64), case.recipes[recipe].arguments(pointers, n, scalar, 0).concat().into());
                let launch = Launch {
                    kernel,
                    grid: shape.grid,
                    block: shape.block,
                    shared_bytes: shape.shared_bytes,
                    args,
                    attributes: Default::default(),
                };
                nodes.push(FlatNode::Work(Work::Kernel(launch)));
            }
        }
        let options = Options::new(Level::Full, target_named("sm_90").unwrap());
        Bench { device, module, buffers, kernels, memory, options, nodes }
    }

    pub fn plan(&self, graph: &FlatGraph, strategy: Strategy) -> Option<Plan> {
        let strategies = [strategy];
        let plans = kernweld_compiler::compile(graph, &self.kernels, &self.memory, &self.options, &strategies);
        plans.unwrap().next().map(|(_, plan)| plan)
    }

    fn bind(&self, plan: &Plan, arena: u64, command: &Command) -> Command<KernelRef> {
        let work = match &command.work {
            Work::Kernel(launch) => {
                let mut args = launch.args.to_vec();
                let kernel = match launch.kernel {
                    Code::User(id) => self.module.kernel(&format!("k{}", id.0)),
                    Code::Fused(index) => {
                        args[..8].copy_from_slice(&arena.to_le_bytes());
                        let fused = &plan.kernels[index as usize];
                        self.device.load(&fused.module, &fused.text, None).unwrap().kernel(&fused.name)
                    }
                };
                let Launch { grid, block, shared_bytes, attributes, .. } = *launch;
                Work::Kernel(Launch {
                    kernel: kernel.unwrap(),
                    grid,
                    block,
                    shared_bytes,
                    args: args.into(),
                    attributes,
                })
            }
            Work::Fill(fill) => Work::Fill(*fill),
            Work::Copy(copy) => Work::Copy(*copy),
            Work::Empty => Work::Empty,
        };
        Command { work, after: command.after.clone(), nodes: command.nodes.clone() }
    }

    pub fn outcome(&self, plan: &Plan) -> Vec<u8> {
        let queue = self.device.queue(0).unwrap();
        let arena = self.device.allocate(plan.arena.len() as u64 + 1, MemoryKind::Device).unwrap();
        let commands = plan.commands().map(|command| self.bind(plan, arena, command)).collect();
        let commands = self.device.prebuild(commands, Arc::new(|_| String::new())).unwrap();
        // SAFETY: the buffers and the arena are never freed, and on the CPU device they are host memory.
        unsafe {
            queue.upload(arena, &plan.arena).unwrap();
            self.buffers.iter().enumerate().for_each(|(index, &at)| queue.upload(at, &initial_bytes(index)).unwrap());
            queue.run(&commands).and_then(|()| queue.synchronize()).unwrap();
            self.buffers
                .iter()
                .flat_map(|&at| std::slice::from_raw_parts(at as *const u8, BUFFER_BYTES as usize))
                .copied()
                .collect()
        }
    }
}
