//! Runs kernels on the GPU, in other processes: a fault spoils a whole process, and only its end stops a hang.
//!
//! A worker reads jobs from its standard input and answers each launch on its standard output. After a launch that fails
//! it says why and leaves, and the next one takes the rest of the job.

mod worker;

pub use worker::serve;

use crate::frames::{read_frame, write_frames};
use crate::generate::Shape;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::io::{BufReader, BufWriter};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

/// The argument that makes this program a worker.
pub const WORKER: &str = "worker";
/// Jobs that run at once. Loading code and launching it keep the host busier than the GPU.
const CREWS: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    /// Its index among the job's cubins.
    pub cubin: usize,
    pub kernel: String,
    pub shape: Shape,
    /// For a lifted kernel, which has one parameter: the arguments, and then the addresses of these variables of the
    /// first cubin.
    pub variables: Option<Vec<String>>,
    /// Once a launch has failed, none of its family is tried: they would too, and each failure costs a worker.
    pub family: Option<usize>,
}

#[derive(Clone, PartialEq)]
pub enum Output {
    Rows(Vec<u8>),
    Failed(String),
    Skipped,
}

pub struct Gpu {
    pub name: String,
    deadline: Option<Instant>,
    crews: Vec<Mutex<Crew>>,
    jobs: AtomicUsize,
    failed_families: Mutex<Vec<usize>>,
}

/// A worker, and the one that will follow it, which has a second's start.
struct Crew([Worker; 2]);

struct Worker {
    child: Child,
    jobs: BufWriter<ChildStdin>,
    answers: BufReader<ChildStdout>,
    /// The GPU's name, once the worker has opened it.
    name: Option<String>,
}

impl Gpu {
    /// Launches are skipped after the deadline.
    pub fn open(deadline: Option<Instant>) -> Result<Gpu> {
        let crew = |_| Ok(Mutex::new(Crew([Worker::start()?, Worker::start()?])));
        let mut crews = (0..CREWS).map(crew).collect::<Result<Vec<_>>>()?;
        let name = crews[0].get_mut().0[0].greeting()?;
        Ok(Gpu { name, deadline, crews, jobs: AtomicUsize::new(0), failed_families: Mutex::default() })
    }

    pub fn run(&self, cubins: &[&[u8]], inputs: &[u8], launches: &[Launch]) -> Result<Vec<Output>> {
        let mut outputs = vec![Output::Skipped; launches.len()];
        let mut pending = Vec::from_iter(launches.iter().zip(&mut outputs));
        let next = || self.crews[self.jobs.fetch_add(1, Ordering::Relaxed) % CREWS].lock();
        let mut crew = self.crews.iter().find_map(Mutex::try_lock).unwrap_or_else(next);
        while !pending.is_empty() && self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let failed_families = self.failed_families.lock().clone();
            pending.retain(|(launch, _)| launch.family.is_none_or(|family| !failed_families.contains(&family)));
            let worker = &mut crew.0[0];
            worker.send(cubins, inputs, &Vec::from_iter(pending.iter().map(|&(launch, _)| launch)))?;
            let fails = |(_, output): &mut (_, &mut Output)| {
                **output = worker.answer().map_or_else(Output::Failed, Output::Rows);
                matches!(output, Output::Failed(_))
            };
            let Some(failed) = pending.iter_mut().position(fails) else { break };
            self.failed_families.lock().extend(pending[failed].0.family);
            crew.replace_worker()?;
            pending.drain(..=failed);
        }
        Ok(outputs)
    }
}

impl Crew {
    fn replace_worker(&mut self) -> Result<()> {
        let spoilt = std::mem::replace(&mut self.0[0], Worker::start()?);
        self.0.swap(0, 1);
        std::thread::spawn(|| drop(spoilt));
        Ok(())
    }
}

impl Worker {
    fn start() -> Result<Worker> {
        let mut command = Command::new(std::env::current_exe()?);
        // Every kernel of a module is launched, and loading them one by one is slower.
        command.arg(WORKER).env("CUDA_MODULE_LOADING", "EAGER");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (jobs, answers) = (child.stdin.take().expect("it is piped"), child.stdout.take().expect("it is piped"));
        Ok(Worker { child, jobs: BufWriter::new(jobs), answers: BufReader::new(answers), name: None })
    }

    fn greeting(&mut self) -> Result<String> {
        if self.name.is_none() {
            let name = self.answer().map_err(anyhow::Error::msg).context("the GPU could not be opened")?;
            self.name = Some(String::from_utf8(name)?);
        }
        Ok(self.name.clone().unwrap_or_default())
    }

    fn send(&mut self, cubins: &[&[u8]], inputs: &[u8], launches: &[&Launch]) -> Result<()> {
        self.greeting()?;
        let job = serde_json::to_vec(&(cubins.len(), launches))?;
        Ok(write_frames(&mut self.jobs, &[&[&job[..], inputs], cubins].concat())?)
    }

    fn answer(&mut self) -> Result<Vec<u8>, String> {
        let mut frame = || read_frame(&mut self.answers).map_err(|_| "the process that ran it died".to_owned());
        let (failure, output) = (frame()?, frame()?);
        if failure.is_empty() { Ok(output) } else { Err(String::from_utf8_lossy(&failure).into_owned()) }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
