//! Random graphs that have one right answer: no node races with itself, and every conflict has a path.

use super::kernels::{Deal, Recipe, Store, Trade};
use super::scenes::{Act, Scene};
use fastrand::Rng;
use fixedbitset::FixedBitSet;
use kernweld::LaunchShape;

pub const BUFFERS: usize = 5;
pub const BUFFER_BYTES: u32 = 16 << 10;

/// A place in the buffers, counted as if they lay end to end.
pub type View = u32;

#[derive(Clone, Debug)]
pub enum Job {
    /// A recipe with a detour starts from the buffer that is `shift` after its array's.
    Kernel {
        recipe: usize,
        shape: LaunchShape,
        views: [View; 3],
        n: u32,
        scalar: u32,
        shift: usize,
    },
    Copy {
        to: View,
        from: View,
        row_bytes: u32,
        rows: u32,
        pitch: u32,
    },
    Fill {
        to: View,
        value: u32,
        element_bytes: u32,
        row_bytes: u32,
        rows: u32,
        pitch: u32,
    },
    Host,
    Empty,
    Act(Act),
}

#[derive(Debug)]
pub struct Case {
    pub recipes: Vec<Recipe>,
    pub jobs: Vec<Job>,
    pub after: Vec<Vec<usize>>,
    pub scene: Scene,
    /// Each job comes after the one before.
    pub is_serial: bool,
    is_tame: bool,
    usual_shape: LaunchShape,
}

/// The bytes that a job reads and writes.
pub struct Touched(pub [FixedBitSet; 2]);

impl Touched {
    fn conflicts_with(&self, Touched([read, written]): &Touched) -> bool {
        let [reads, writes] = &self.0;
        !(writes.is_disjoint(read) && writes.is_disjoint(written) && reads.is_disjoint(written))
    }
}

fn shape(rng: &mut Rng) -> LaunchShape {
    let blocks = [
        [32, 1, 1],
        [64, 1, 1],
        [64, 1, 1],
        [256, 1, 1],
        [8, 1, 1],
        [1, 1, 1],
        [40, 1, 1],
        [8, 4, 1],
        [16, 4, 1],
        [4, 2, 4],
    ];
    let grids = [[1, 1, 1], [1, 1, 1], [2, 1, 1], [3, 1, 1], [4, 1, 1], [5, 1, 1], [19, 1, 1], [3, 2, 1], [2, 1, 2]];
    LaunchShape::new(grids[rng.usize(..grids.len())], blocks[rng.usize(..blocks.len())]).with_shared_bytes(1024)
}

impl Case {
    /// Kernels, copies and fills, and a few host nodes.
    pub fn random(seed: u64) -> Case {
        let rng = &mut Rng::with_seed(seed);
        let mut case = Case::unlinked(rng);
        case.link(rng);
        case
    }

    /// With no edges yet.
    pub fn unlinked(rng: &mut Rng) -> Case {
        let is_tame = rng.bool();
        let recipes = (0..rng.usize(2..6)).map(|_| Recipe::random(rng, is_tame)).collect();
        let mut case = Case {
            recipes,
            jobs: Vec::new(),
            after: Vec::new(),
            scene: Scene::Quiet,
            is_serial: rng.bool(),
            is_tame,
            usual_shape: shape(rng),
        };
        for _ in 0..rng.usize(1..4) {
            let group: Vec<_> = (0..rng.usize(2..8)).map(|_| case.job(rng)).collect();
            let varies = rng.bool();
            for round in 0..if rng.u32(..4) == 0 { rng.u32(2..12) } else { 1 } {
                for job in &group {
                    case.jobs.push(case.with_scalar(job, round).filter(|_| varies).unwrap_or_else(|| job.clone()));
                }
            }
        }
        case
    }

    pub fn link(&mut self, rng: &mut Rng) {
        self.after = self.edges(&self.jobs, rng);
    }

    /// Orders the jobs that conflict, and some that do not.
    pub fn edges(&self, jobs: &[Job], rng: &mut Rng) -> Vec<Vec<usize>> {
        let touched: Vec<_> = jobs.iter().map(|job| self.touched(job).expect("jobs are valid")).collect();
        let after = |this: usize| {
            let needs = |earlier: usize| match (&jobs[earlier], &jobs[this]) {
                (Job::Act(first), Job::Act(second)) if first.meets(second) => false,
                _ => touched[this].conflicts_with(&touched[earlier]),
            };
            (0..this)
                .filter(|&it| if self.is_serial { it + 1 == this } else { needs(it) || rng.u32(..8) == 0 })
                .collect()
        };
        (0..jobs.len()).map(after).collect()
    }

    pub fn with_scalar(&self, job: &Job, value: u32) -> Option<Job> {
        let mut job = job.clone();
        match &mut job {
            Job::Kernel { scalar: old, .. } | Job::Fill { value: old, .. } => *old = value,
            _ => return None,
        }
        self.touched(&job).map(|_| job)
    }

    /// The same kernel on other memory, perhaps just one element along.
    pub fn with_views(&self, job: &Job, rng: &mut Rng) -> Option<Job> {
        let mut job = job.clone();
        let Job::Kernel { recipe, views, shift, .. } = &mut job else { return None };
        let (which, element) = (rng.usize(..3), self.recipes[*recipe].element_bytes);
        match rng.u32(..5) {
            0 => views.swap(0, 1),
            1 => views[which] = self.view(rng),
            2 => views[which] = views[which].checked_sub(element)?,
            3 => views[which] = (views[which] + element) % (BUFFERS as u32 * BUFFER_BYTES),
            _ => *shift = rng.usize(..BUFFERS),
        }
        self.touched(&job).map(|_| job)
    }

    fn is_odd(&self, rng: &mut Rng) -> bool {
        rng.u32(..100) < if self.is_tame { 6 } else { 40 }
    }

    pub fn view(&self, rng: &mut Rng) -> View {
        let offset = if self.is_odd(rng) { [4, 16, 128, 1024, 4096, 8192][rng.usize(..6)] } else { 0 };
        rng.u32(..BUFFERS as u32) * BUFFER_BYTES + offset
    }

    pub fn job(&self, rng: &mut Rng) -> Job {
        loop {
            let shape = if self.is_odd(rng) { shape(rng) } else { self.usual_shape };
            let threads = shape.block.iter().chain(&shape.grid).product::<u32>();
            let (rows, pitch) = (if self.is_odd(rng) { rng.u32(2..12) } else { 1 }, [96, 128, 1028][rng.usize(..3)]);
            let row_bytes = if rows > 1 || self.is_odd(rng) { [1, 4, 6, 32, 90][rng.usize(..5)] } else { 4 * threads };
            let (to, pitch) = (self.view(rng), pitch.max(row_bytes));
            let job = match rng.u32(..40) {
                0 if self.is_odd(rng) => Job::Host,
                1 => Job::Empty,
                2..=4 => Job::Copy { to, from: self.view(rng), row_bytes, rows, pitch },
                5..=7 => Job::Fill { to, value: rng.u32(..), element_bytes: 1 << rng.u32(..3), row_bytes, rows, pitch },
                _ => {
                    let n = if rng.u32(..3) == 0 { rng.u32(1..=2 * threads) } else { threads };
                    let (recipe, views) = (rng.usize(..self.recipes.len()), [to, self.view(rng), self.view(rng)]);
                    let shift = if self.is_odd(rng) || rng.u32(..4) == 0 { rng.usize(..BUFFERS) } else { 0 };
                    Job::Kernel { recipe, shape, views, n, scalar: rng.u32(..40), shift }
                }
            };
            if self.touched(&job).is_some() {
                return job;
            }
        }
    }

    /// `None` if the job would leave a buffer, be misaligned, or race with itself.
    pub fn touched(&self, job: &Job) -> Option<Touched> {
        let mut sets = [(); 2].map(|()| FixedBitSet::with_capacity(BUFFERS * BUFFER_BYTES as usize));
        let mut touch = |set: usize, view: View, offset: u64, bytes: u32| {
            let start = (u64::from(view) + offset) as usize;
            let fits = u64::from(view % BUFFER_BYTES) + offset + u64::from(bytes) <= BUFFER_BYTES.into();
            fits.then(|| sets[set].insert_range(start..start + bytes as usize)).map(|()| start)
        };
        match *job {
            Job::Host | Job::Empty => {}
            Job::Act(ref act) => return act.touched(self),
            Job::Fill { to, element_bytes, row_bytes, rows, pitch, .. } => {
                (0..rows).try_for_each(|row| touch(1, to, (row * pitch).into(), row_bytes).map(drop))?;
                (row_bytes | pitch).is_multiple_of(element_bytes).then_some(())?;
            }
            Job::Copy { to, from, row_bytes, rows, pitch } => {
                (0..rows).try_for_each(|row| {
                    touch(1, to, (row * pitch).into(), row_bytes)
                        .and(touch(0, from, (row * pitch).into(), row_bytes))
                        .map(drop)
                })?;
                sets[0].is_disjoint(&sets[1]).then_some(())?;
            }
            Job::Kernel { recipe, shape, views, n, scalar, .. } => {
                let (recipe, threads) = (&self.recipes[recipe], shape.block.iter().product::<u32>());
                let bytes = recipe.element_bytes;
                let is_flat = shape.block[2] * shape.grid[2] == 1;
                let suits = (recipe.trade != Trade::Shuffle || threads.is_multiple_of(8))
                    && (recipe.deal != Deal::Rows || is_flat);
                let has_pointer = recipe.store != Store::Indirect || views[0].is_multiple_of(4);
                (suits && has_pointer && views.iter().all(|view| view.is_multiple_of(bytes))).then_some(())?;
                let mut writers = vec![None; BUFFERS * (BUFFER_BYTES / bytes) as usize];
                let mut reads = Vec::new();
                for (block, thread, i) in recipe.elements(shape, n) {
                    for (which, (ops, view)) in recipe.indices.iter().zip(views).enumerate() {
                        let index = ops.iter().fold(i, |index, op| op.apply(index, n, scalar));
                        let element = touch(usize::from(which == 0), view, u64::from(index) * u64::from(bytes), bytes)?
                            / bytes as usize;
                        if which > 0 {
                            reads.push((element, block, thread));
                        } else if writers[element].replace((block, thread)).is_some() && recipe.store != Store::Atomic {
                            return None;
                        }
                    }
                }
                let has_barrier = matches!(recipe.trade, Trade::Shared { .. } | Trade::Barrier | Trade::Vote);
                let is_safe = |&(element, block, thread): &(usize, u32, u32)| {
                    writers[element].is_none_or(|it| {
                        recipe.store != Store::Atomic && (it.1 == thread || has_barrier && it.0 == block)
                    })
                };
                reads.iter().all(is_safe).then_some(())?;
            }
        }
        Some(Touched(sets))
    }
}
