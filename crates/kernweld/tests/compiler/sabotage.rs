//! The property tests are only as good as what they catch. Here plans are damaged on purpose, and run on the CPU device
//! in the same shuffled orders.

use super::graphs::{BUFFER_BYTES, BUFFERS, Case, Job};
use super::kernels::{self, Store};
use super::rig::initial_bytes;
use kernweld::internal::target_named;
use kernweld_compiler::{
    Allocation, Code, Command, Kernel, Kernels, Level, MemoryMap, Options, Plan, SegmentBody, Strategy,
};
use kernweld_device::{Device, KernelRef, Launch, MemoryKind, Module, Work};
use kernweld_graph::{FlatGraph, FlatNode, KernelId};
use kernweld_ptx::{Item, Statement};
use std::sync::Arc;

struct Bench {
    device: Arc<dyn Device>,
    module: Arc<dyn Module>,
    buffers: Vec<u64>,
}

impl Bench {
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
            _ => Work::Empty,
        };
        Command { work, after: command.after.clone(), nodes: command.nodes.clone() }
    }

    fn outcome(&self, plan: &Plan) -> Vec<u8> {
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

/// Of the first `tries` plans that `damage` changes, how many then give other bytes.
fn caught(strategy: Strategy, tries: usize, damage: impl Fn(&mut Plan) -> bool) -> usize {
    let device = kernweld_cpu::open(kernweld_cpu::Config { seed: Some(7), ..Default::default() }).unwrap();
    let buffers: Vec<_> =
        (0..BUFFERS).map(|_| device.allocate(BUFFER_BYTES.into(), MemoryKind::Device).unwrap()).collect();
    let mut memory = MemoryMap::default();
    buffers
        .iter()
        .for_each(|&at| memory.insert(Allocation { range: at..at + u64::from(BUFFER_BYTES), host_visible: false }));
    let options = Options::new(Level::Full, target_named("sm_90").unwrap());
    let differs = |seed| {
        let case = Case::random(seed);
        let text = kernels::module(&case.recipes);
        let parsed = Arc::new(kernweld_ptx::parse(&text).unwrap());
        let bench = Bench {
            module: device.load(&parsed, &text, None).unwrap(),
            device: device.clone(),
            buffers: buffers.clone(),
        };
        let variables = Arc::new([("table".into(), bench.module.variable("table").unwrap().start)].into());
        let kernel =
            |id| (KernelId(id), Arc::new(Kernel::new(parsed.clone(), format!("k{id}").into(), Arc::clone(&variables))));
        let kernels: Kernels = (0..case.recipes.len() as u64).map(kernel).collect();
        let mut graph = FlatGraph::default();
        for job in &case.jobs {
            let &Job::Kernel { recipe, shape, views, n, scalar } = job else { continue };
            if case.recipes[recipe].store != Store::Indirect {
                let pointers =
                    views.map(|view| buffers[(view / BUFFER_BYTES) as usize] + u64::from(view % BUFFER_BYTES));
                let (kernel, args) =
                    (KernelId(recipe as u64), case.recipes[recipe].arguments(pointers, n, scalar).concat().into());
                let launch = Launch {
                    kernel,
                    grid: shape.grid,
                    block: shape.block,
                    shared_bytes: shape.shared_bytes,
                    args,
                    attributes: Default::default(),
                };
                graph.push(FlatNode::Work(Work::Kernel(launch)), (graph.nodes.len() as u32).checked_sub(1));
            }
        }
        let mut plan = kernweld_compiler::compile(&graph, &kernels, &memory, &options, &[strategy]).unwrap().next()?.1;
        let intact = plan.clone();
        damage(&mut plan).then_some(())?;
        let wanted = bench.outcome(&kernweld_compiler::plain(&graph));
        assert!(bench.outcome(&intact) == wanted, "seed {seed} fails with no damage");
        Some(bench.outcome(&plan) != wanted)
    };
    (0..200).filter_map(differs).take(tries).filter(|&differs| differs).count()
}

#[test]
fn one_dropped_barrier_is_caught() {
    let drop_barrier = |plan: &mut Plan| {
        plan.kernels.iter_mut().any(|kernel| {
            let Some(Item::Function(function)) = Arc::make_mut(&mut kernel.module).items.last_mut() else { return false };
            let statements = &mut function.body.as_mut().unwrap().statements;
            let is_barrier = |it: &Statement| matches!(it, Statement::Instruction(it) if it.opcode == "barrier" && it.operands.len() == 1);
            statements.iter().rposition(is_barrier).map(|at| statements.remove(at)).is_some()
        })
    };
    let caught = caught(Strategy::Chains, 12, drop_barrier);
    assert!(caught >= 3, "only {caught} of 12 plans with a barrier dropped gave other bytes");
}

#[test]
fn one_dropped_edge_is_caught() {
    let drop_edge = |plan: &mut Plan| match plan.segments.first_mut().map(|segment| &mut segment.body) {
        Some(SegmentBody::Commands(commands)) => commands.iter_mut().rev().any(|command| command.after.pop().is_some()),
        _ => false,
    };
    let caught = caught(Strategy::Waves, 12, drop_edge);
    assert!(caught >= 3, "only {caught} of 12 plans with an edge dropped gave other bytes");
}
