//! One of the program's executables, from when it is instantiated until it has a deputy, or is left alone.

use crate::deputy::Deputy;
use crate::helpers::Unready;
use crate::import::Own;
use crate::program::{Change, Description, Node, Program, Update, What};
use crate::report::Record;
use crate::session::{Session, current_device};
use crate::{hooks, left_alone};
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraphInstantiate_flags as Flags, CUstream};
use kernweld_cuda::call;
use kernweld_device::Result;
use kernweld_exec::rounds::MOST_GRAPH_NODES;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Reading a graph takes about as long as instantiating it, which one that is seldom launched would never repay.
const READ_AT_LAUNCH: u32 = 3;

/// One that is younger than this may be used once, in a burst, and needs more launches.
const YOUNG: Duration = Duration::from_millis(1);
const READ_YOUNG_AT_LAUNCH: u32 = 16;

/// Those numbers double for each so many graphs that have been read and have not repaid it, up to a limit.
const UNREPAID_PER_DOUBLING: u32 = 16;
const MOST_DOUBLINGS: u32 = 10;
const LAUNCHES_TO_REPAY: u32 = 256;

/// How often a graph is read anew, after updates that its deputy could not follow.
const MOST_REREADINGS: u32 = 4;

static UNREPAID: AtomicU32 = AtomicU32::new(0);

pub struct Followed {
    handle: usize,
    program: Program,
    record: Record,
    made: Instant,
    stage: Stage,
    /// Those since the stage began.
    launches: u32,
    rereadings_left: u32,
    /// Its deputy has stopped, and another may take its place.
    is_to_be_reread: bool,
    /// A round has stood for it since it was last launched.
    pub is_held: bool,
}

enum Stage {
    Unread,
    /// It waits for kernels of ours.
    Preparing(Unready),
    Read(Box<Deputy>),
    /// It has no plan of its own, but a round may take in its nodes, until it is updated.
    Described,
    LeftAlone,
}

impl Followed {
    pub fn new(handle: usize, program: Program, record: Record) -> Followed {
        let stage = Stage::Unread;
        Followed {
            handle,
            program,
            record,
            made: Instant::now(),
            stage,
            launches: 0,
            rereadings_left: MOST_REREADINGS,
            is_to_be_reread: false,
            is_held: false,
        }
    }

    pub fn deputy(&mut self) -> Option<&mut Deputy> {
        if let Stage::Read(deputy) = &mut self.stage { Some(deputy) } else { None }
    }

    /// `None` unless that is up to date, and it keeps none of the program's objects alive.
    pub fn plain_description(&self) -> Option<&Description> {
        let is_followed = match &self.stage {
            Stage::Read(deputy) => !deputy.has_stopped(),
            stage => matches!(stage, Stage::Described),
        };
        self.program.as_read().filter(|_| is_followed && self.program.holds().is_empty())
    }

    pub fn is_left_alone(&self) -> bool {
        matches!(self.stage, Stage::LeftAlone)
    }

    /// Whether it has been launched, but too seldom to be read.
    pub fn is_seldom_launched(&self) -> bool {
        matches!(self.stage, Stage::Unread) && self.launches > 0
    }

    /// Lets go of its deputy at once.
    pub fn abandon(&mut self) {
        self.stage = Stage::LeftAlone;
    }

    pub fn give_up(&mut self, why: &str) {
        self.is_to_be_reread = false;
        match &mut self.stage {
            // It stays for one more launch, which it orders after those of its plans.
            Stage::Read(deputy) => return deputy.stop(why),
            Stage::Unread | Stage::Preparing(_) => self.record.set_left_alone(why.into()),
            Stage::Described | Stage::LeftAlone => {}
        }
        self.stage = Stage::LeftAlone;
    }

    /// Gives it up, and says whether it can be forgotten at once.
    pub fn evict(&mut self, why: &str) -> bool {
        self.give_up(why);
        if self.deputy().is_some_and(Deputy::is_idle) {
            self.abandon();
        }
        self.is_left_alone()
    }

    /// What its launches need must outlive those that we have made.
    pub fn before_letting_go(&mut self) {
        let holds = self.program.holds();
        self.deputy().filter(|_| !holds.is_empty()).into_iter().for_each(|it| it.keep_during_launches(holds.clone()));
    }

    /// Takes it as far towards having a deputy as it can now go.
    ///
    /// # Safety
    /// The program is instantiating or launching the executable, and its device's primary context is current.
    pub unsafe fn read(&mut self) {
        let read = hooks::session(self.program.source().home().device).and_then(|session| {
            let _entered = session.gpu.enter()?;
            // SAFETY: the caller's promise.
            unsafe { self.advance(&session) }
        });
        if let Err(why) = read {
            let had_no_deputy = self.deputy().is_none();
            self.give_up(&why.to_string());
            had_no_deputy.then(|| self.do_without_plans());
        }
    }

    /// The driver alone launches it from now on, unless a round does.
    fn do_without_plans(&mut self) {
        let may_be_held = |it: &Description| !it.is_updated && it.nodes.len() <= MOST_GRAPH_NODES;
        let is_of_use = self.record.repeat().is_none() && self.program.as_read().is_some_and(may_be_held);
        self.stage = if is_of_use { Stage::Described } else { Stage::LeftAlone };
    }

    /// # Safety
    /// As for `read`.
    unsafe fn advance(&mut self, session: &Session) -> Result<()> {
        let mut own = Own { handle: self.handle as _, flags: 0 };
        // SAFETY: the caller's promise.
        let description = unsafe {
            call!(cuGraphExecGetFlags(own.handle, &mut own.flags))?;
            if own.has(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) {
                return Err(left_alone("it may be launched from the GPU"));
            }
            self.program.description()?
        };
        if let Stage::Unread = self.stage {
            UNREPAID.fetch_add(1, Relaxed);
            self.stage = Unready::new(session, description)?.map_or(Stage::Unread, Stage::Preparing);
        }
        let helpers = match &mut self.stage {
            Stage::Preparing(unready) => match unready.load() {
                Some(helpers) => Some(helpers?),
                None => return Ok(()),
            },
            _ => None,
        };
        // SAFETY: the caller's promise, and a deputy is launched only while the program launches its own executable.
        let deputy = unsafe { Deputy::new(session, description, own, helpers, &self.record)? };
        (self.stage, self.launches) = (Stage::Read(Box::new(deputy)), 0);
        Ok(())
    }

    fn is_due(&self) -> bool {
        let has_had = |launches: u32| {
            self.launches >= launches << (UNREPAID.load(Relaxed) / UNREPAID_PER_DOUBLING).min(MOST_DOUBLINGS)
        };
        let is_due = match self.stage {
            Stage::Unread => has_had(READ_AT_LAUNCH) && (has_had(READ_YOUNG_AT_LAUNCH) || self.made.elapsed() > YOUNG),
            Stage::Preparing(_) => true,
            Stage::Read(_) | Stage::Described | Stage::LeftAlone => false,
        };
        is_due && current_device().is_ok_and(|current| current == self.program.source().home().device)
    }

    /// The launch's status, or `None` if it is the program's own executable's to make.
    ///
    /// # Safety
    /// The program is launching the executable on `stream`, which is not being captured.
    #[inline]
    pub unsafe fn launch(&mut self, stream: CUstream, launch: impl FnOnce(&mut Deputy) -> Option<u32>) -> Option<u32> {
        (self.launches, self.is_held) = (self.launches.saturating_add(1), false);
        if self.is_due() {
            // SAFETY: the caller's promise.
            unsafe { self.read() };
        }
        let Stage::Read(deputy) = &mut self.stage else { return None };
        let status = launch(deputy);
        if let Some(repeats) = deputy.newly_settled_stream() {
            hooks::follow_plain_launches(stream.addr(), repeats);
        }
        if status.is_some() && deputy.is_at_rest() && !deputy.has_stopped() {
            self.do_without_plans();
        } else if status.is_none() || deputy.is_at_rest() {
            self.stage = if std::mem::take(&mut self.is_to_be_reread) { Stage::Unread } else { Stage::LeftAlone };
        } else if self.launches == LAUNCHES_TO_REPAY {
            UNREPAID.fetch_sub(1, Relaxed);
        }
        status
    }

    /// # Safety
    /// The driver has just made the update, in a call of the program's.
    pub unsafe fn update(&mut self, update: Update) {
        let started = self.deputy().and_then(Deputy::time_spent_reading).map(|_| Instant::now());
        // SAFETY: the caller's promise.
        unsafe { self.pass_on(update) };
        if let Some((started, spent)) = started.zip(self.deputy().and_then(Deputy::time_spent_reading)) {
            *spent += started.elapsed();
        }
    }

    /// # Safety
    /// As for `update`.
    unsafe fn pass_on(&mut self, update: Update) {
        if let Stage::Described = self.stage {
            return self.abandon();
        }
        if let Update::Whole(_) = update {
            self.before_letting_go();
        }
        // SAFETY: the caller's promise.
        let (change, description) = match unsafe { self.program.apply(update) } {
            // SAFETY: the caller's promise.
            Ok(change) => (change, unsafe { self.program.description() }.expect("it has just been updated")),
            Err(why) => return self.give_up(&why.to_string()),
        };
        let Stage::Read(deputy) = &mut self.stage else { return };
        let followed = match change {
            _ if deputy.has_stopped() => Ok(()),
            // SAFETY: the caller's promise.
            Change::Nodes(nodes) => unsafe { deputy.follow(description, nodes) },
            Change::Shape => Err(left_alone("it was updated from a graph that was built otherwise")),
        };
        followed.unwrap_or_else(|why| self.start_again(&why.to_string()));
    }

    /// Follows an update without the program's executable, which hears of it only if it is launched again. That saves the
    /// driver's work on the update, and on the launch after it. Says whether it did; if not, the driver can now be told.
    ///
    /// # Safety
    /// The program is giving the node these parameters.
    pub unsafe fn update_lazily(&mut self, node: usize, params: &CUDA_KERNEL_NODE_PARAMS) -> bool {
        let is_held = self.is_held;
        let is_spared = |it: &mut Deputy| it.is_running_plans() || is_held && !it.has_stopped();
        // SAFETY: the caller's promise, and the driver would have made the update.
        unsafe {
            if !(self.deputy().is_some_and(is_spared) && self.program.takes_certainly(node, params)) {
                self.catch_up();
                return false;
            }
            self.update(Update::Kernel(node, *params));
            let (Stage::Read(deputy), Ok(description)) = (&mut self.stage, self.program.description()) else {
                return false;
            };
            match description.node(node) {
                Ok((_, Node { what: What::Params(params), .. })) if !deputy.has_stopped() => deputy.owe(node, params),
                _ => return false,
            }
        }
        true
    }

    /// Gives the program's executable the updates that it has been spared.
    pub fn catch_up(&mut self) {
        self.deputy().into_iter().for_each(Deputy::catch_up);
    }

    /// A plan for an earlier state may name a kernel that the graph no longer has, and whose code may now go.
    pub fn before_unloading(&mut self) {
        self.catch_up();
        if self.deputy().is_some_and(|deputy| deputy.has_dropped_kernels() && !deputy.has_stopped()) {
            self.start_again("the program replaced its kernels, and unloaded code");
        }
    }

    fn start_again(&mut self, why: &str) {
        self.give_up(why);
        self.is_to_be_reread = self.rereadings_left > 0;
        self.rereadings_left = self.rereadings_left.saturating_sub(1);
    }
}
