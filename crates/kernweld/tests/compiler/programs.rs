//! Random programs: nested ifs and whiles whose words change from launch to launch, over buffers of which the last is a
//! temporary. They are compared with their nodes one by one.
//!
//! All memory here lives as long as the rig's device, and the generator orders every access. That is what each `unsafe` needs.

use super::graphs::{BUFFER_BYTES, BUFFERS, Case, Job};
use super::rig::{Rig, assemble, is_cpu, own_plans, seeds, settings};
use super::scenes::Act;
use fastrand::Rng;
use kernweld::internal::{Strategy, generated_ptx, graph_allocation, graph_free};
use kernweld::*;

const MOST_CONDITIONS: usize = 64;
const LAUNCHES: u32 = 4;

/// How much of an outcome lies before the temporary.
const LASTING_BYTES: usize = (BUFFERS - 1) * BUFFER_BYTES as usize;

struct Theatre {
    rig: Rig,
    /// The nodes that allocate and free the last buffer.
    lifetime: [Operation; 2],
    /// For each conditional: how often it is to run, and what is left of that.
    given: Buffer<u32>,
    left: Buffer<u32>,
    count_down: Kernel,
}

struct Program<'a> {
    theatre: &'a Theatre,
    case: Case,
    module: Module,
    /// The jobs of each lifetime of the temporary.
    phases: Vec<Vec<Job>>,
}

/// What the comparisons have come across.
#[derive(Debug, Default)]
struct Seen {
    vanished_stores: usize,
    absorbed_loops: usize,
}

impl Theatre {
    fn new(settings: &Settings) -> Theatre {
        let mut rig = Rig::new(settings);
        let (allocate, temporary) = graph_allocation(&rig.device, BUFFER_BYTES.into()).unwrap();
        rig.buffers[BUFFERS - 1] = temporary;
        let [given, left] = [(); 2].map(|()| rig.device.zeroed(MOST_CONDITIONS).unwrap());
        // SAFETY: see the top of the file.
        let count_down =
            unsafe { rig.device.load_ptx(include_str!("acts.ptx")) }.unwrap().kernel("count_down").unwrap();
        Theatre { lifetime: [allocate, graph_free(&rig.device, temporary).unwrap()], given, left, count_down, rig }
    }

    fn check(&self, seed: u64, seen: &mut Seen) {
        let (rig, rng) = (&self.rig, &mut Rng::with_seed(seed));
        let mut program = Program::random(self, rng);
        let executable = program.graph(seed).instantiate(&rig.device).unwrap();
        for launch in 0..LAUNCHES {
            let given = Vec::from_iter((0..MOST_CONDITIONS).map(|_| rng.u32(..3)));
            self.given.write(&given).unwrap();
            let wanted = rig.one_by_one(&program.unrolled(&given));
            let got = rig.outcome(|stream| executable.launch(stream).unwrap());
            let at = wanted.iter().zip(&got).position(|(a, b)| a != b);
            assert!(
                at.is_none_or(|at| at >= LASTING_BYTES),
                "seed {seed}, launch {launch}: byte {at:?}\n{:?}",
                program.phases
            );
            seen.vanished_stores += usize::from(at.is_some());

            for ptx in generated_ptx(&executable).iter().filter(|_| launch == 0 && is_cpu()) {
                seen.absorbed_loops += usize::from(ptx.contains("ld.acquire.sys"));
                assemble(ptx);
            }
            // Only a line keeps its edges whatever its jobs touch.
            if program.case.is_serial && launch > 0 {
                let phase = rng.usize(..program.phases.len());
                change(&program.case, &mut program.phases[phase], false, rng);
                executable.update(&program.graph(seed)).unwrap();
            }
        }
    }
}

/// Puts runs of jobs into conditionals.
fn nest(mut jobs: &[Job], depth: u32, rng: &mut Rng) -> Vec<Job> {
    let mut nested = Vec::new();
    while !jobs.is_empty() {
        let some = jobs.split_off(..rng.usize(1..=jobs.len().min(4))).unwrap();
        match depth < 2 && rng.bool() {
            true => {
                let (repeats, body) = (rng.u32(..3) == 0, nest(some, depth + 1, rng));
                nested.push(Job::Act(Act::Conditional { repeats, rounds: 0, body }));
            }
            false => nested.extend_from_slice(some),
        }
    }
    nested
}

/// Gives one job other memory or another scalar, or takes it out of its body.
fn change(case: &Case, jobs: &mut Vec<Job>, is_body: bool, rng: &mut Rng) {
    let Some(index) = rng.choice(0..jobs.len()) else { return };
    match (&mut jobs[index], rng.u32(..4)) {
        (Job::Act(Act::Conditional { body, .. }), _) => change(case, body, true, rng),
        (_, 0) if is_body => _ = jobs.remove(index),
        (job, 1) => *job = case.with_scalar(job, rng.u32(..40)).unwrap_or(job.clone()),
        (job, _) => *job = case.with_views(job, rng).unwrap_or(job.clone()),
    }
}

impl Program<'_> {
    fn random<'a>(theatre: &'a Theatre, rng: &mut Rng) -> Program<'a> {
        let mut case = Case::unlinked(rng);
        case.jobs.retain(|job| !matches!(job, Job::Host));
        case.jobs.truncate(16);
        // A marker keeps the stores before it, so some programs have none.
        let depth = if rng.u32(..3) == 0 { 2 } else { 0 };
        let phases = case.jobs.chunks(rng.usize(4..=16)).map(|jobs| nest(jobs, depth, rng)).collect();
        Program { theatre, module: theatre.rig.load(&case), case, phases }
    }

    /// Gives the temporary its first contents.
    fn first_fill(&self) -> Operation {
        let rig = &self.theatre.rig;
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_copy(&rig.device, rig.buffers[BUFFERS - 1], rig.buffers[0], BUFFER_BYTES.into()) }
            .unwrap()
    }

    fn graph(&self, seed: u64) -> Graph {
        let (graph, mut last, [allocate, free]) = (Graph::new(), Vec::new(), &self.theatre.lifetime);
        let (rng, conditions) = (&mut Rng::with_seed(seed), &mut (0..MOST_CONDITIONS));
        for jobs in &self.phases {
            let allocated = graph.add(allocate, &last).unwrap();
            let filled = graph.add(&self.first_fill(), &[allocated]).unwrap();
            last = vec![graph.add(free, &self.add(&graph, jobs, &[filled], conditions, rng)).unwrap()];
        }
        graph
    }

    /// Adds `jobs` after `entry`, and gives their last nodes.
    fn add(
        &self,
        graph: &Graph,
        jobs: &[Job],
        entry: &[Node],
        conditions: &mut std::ops::Range<usize>,
        rng: &mut Rng,
    ) -> Vec<Node> {
        let (Theatre { rig, given, left, count_down, .. }, mut nodes) = (self.theatre, Vec::new());
        for (job, after) in jobs.iter().zip(self.case.edges(jobs, rng)) {
            let mut after = Vec::from_iter(after.iter().map(|&earlier| nodes[earlier]));
            after.extend(entry.iter().filter(|_| nodes.is_empty() || !self.case.is_serial));
            let operation = match job {
                Job::Act(Act::Conditional { repeats, body: jobs, .. }) => {
                    let (index, body) = (conditions.next().unwrap(), Graph::new());
                    let [given, left] = [given, left].map(|words| words.slice(index..=index));
                    let ends = self.add(&body, jobs, &[], conditions, rng);
                    if *repeats {
                        let (one, word) = (LaunchShape::linear(1, 1), left.address().to_le_bytes());
                        // SAFETY: see the top of the file.
                        body.add(&unsafe { Operation::raw_kernel(count_down, one, &[&word]) }.unwrap(), &ends).unwrap();
                    }
                    after = vec![graph.add(&Operation::copy(&left, &given).unwrap(), &after).unwrap()];
                    if *repeats { Operation::run_while(&left, &body) } else { Operation::run_if(&left, &body) }.unwrap()
                }
                _ => rig.operation(&self.case, &self.module, job),
            };
            nodes.push(graph.add(&operation, &after).unwrap());
        }
        nodes
    }

    /// What a launch does to the buffers, with no graph.
    fn unrolled(&self, given: &[u32]) -> Vec<Operation> {
        let mut given = given.iter().copied();
        self.phases.iter().flat_map(|jobs| [vec![self.first_fill()], self.unroll(jobs, &mut given)].concat()).collect()
    }

    fn unroll(&self, jobs: &[Job], given: &mut dyn Iterator<Item = u32>) -> Vec<Operation> {
        let unroll = |job: &Job| match job {
            Job::Act(Act::Conditional { repeats, body, .. }) => {
                let rounds = given.next().unwrap();
                vec![self.unroll(body, given); if *repeats { rounds } else { rounds.min(1) } as usize].concat()
            }
            _ => vec![self.theatre.rig.operation(&self.case, &self.module, job)],
        };
        jobs.iter().flat_map(unroll).collect()
    }
}

#[test]
fn programs_that_branch_loop_and_use_a_temporary_give_the_same_bytes() {
    let theatres = [
        settings(Level::Full, Strategy::Balanced),
        settings(Level::Full, Strategy::Chains),
        settings(Level::Full, Strategy::Waves),
        own_plans(Level::Full, Strategy::Chains),
        settings(Level::Fuse, Strategy::Chains),
    ]
    .map(|settings| Theatre::new(&settings));
    let mut seen = Seen::default();
    seeds(20).for_each(|seed| theatres[seed as usize % theatres.len()].check(seed, &mut seen));
    assert!(seen.vanished_stores > 0 && (seen.absorbed_loops > 0 || !is_cpu()), "{seen:?}");
}

#[test]
fn a_small_if_joins_its_neighbours_and_a_small_loop_is_one_launch() {
    let Theatre { rig, given, left, count_down, .. } = &Theatre::new(&settings(Level::Full, Strategy::Balanced));
    let (wanted, rounds, total) = (given.slice(..1), left.slice(..1), left.slice(1..2));
    let down = |word: &View<u32>| {
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_kernel(count_down, LaunchShape::linear(1, 1), &[&word.address().to_le_bytes()]) }
            .unwrap()
    };
    let mut steps = Sequence::new();
    steps.fill(&total, 100).run_if(&wanted, |body| _ = body.then(&down(&total)).then(&down(&total))).fill(&rounds, 10);
    steps.run_while(&rounds, |body| _ = body.then(&down(&total)).then(&down(&rounds)));
    let executable = steps.build().unwrap().instantiate(&rig.device).unwrap();
    for (word, expected) in [(0, 90), (7, 88)] {
        wanted.write(&[word]).unwrap();
        executable.launch(&rig.stream).and_then(|()| rig.stream.synchronize()).unwrap();
        assert_eq!((total.to_vec().unwrap(), executable.launches()), (vec![expected], 2));
    }
}

#[test]
fn a_store_is_made_again_once_an_update_lets_its_memory_outlive_the_launch() {
    let rig = Rig::new(&settings(Level::Full, Strategy::Balanced));
    let [(allocate, kept), (allocate_other, other)] = [(); 2].map(|()| graph_allocation(&rig.device, 4).unwrap());
    let graph = |freed| {
        // SAFETY: see the top of the file.
        let fill = unsafe { Operation::raw_fill(&rig.device, kept, Pattern::U32(7), 1) }.unwrap();
        let mut steps = Sequence::new();
        steps.then(&allocate).then(&allocate_other).then(&fill).then(&graph_free(&rig.device, freed).unwrap());
        steps.build().unwrap()
    };
    let executable = graph(kept).instantiate(&rig.device).unwrap();
    assert_eq!(executable.launches(), 0);
    executable.update(&graph(other)).and_then(|()| executable.launch(&rig.stream)).unwrap();
    let mut bytes = [0; 4];
    // SAFETY: the launch has left it allocated.
    rig.stream.synchronize().and_then(|()| unsafe { rig.device.read_bytes(kept, &mut bytes) }).unwrap();
    assert_eq!(u32::from_le_bytes(bytes), 7);
}
