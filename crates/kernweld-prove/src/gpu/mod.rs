//! Runs kernels on the GPU, in other processes: a fault spoils a whole process, and only its end stops a hang.
//!
//! A worker reads jobs from its standard input and answers each launch on its standard output. After a launch that fails
//! it says why and leaves, and the next one takes the rest of the job. Only one works at a time, since processes take
//! long turns on a GPU.

mod worker;

pub use worker::serve;

use crate::frames::{read_frame, write_frames};
use crate::generate::Shape;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io::{BufReader, BufWriter};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Instant;

/// The argument that makes this program a worker.
pub const WORKER: &str = "worker";
/// They are started ahead, as that takes a second.
const SPARE_WORKERS: usize = 4;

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
    crew: Mutex<Crew>,
}

struct Crew {
    /// The first is at work.
    workers: VecDeque<Worker>,
    failed_families: Vec<usize>,
}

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
        let mut workers = VecDeque::from([Worker::start()?]);
        let name = workers[0].greeting()?;
        for _ in 0..SPARE_WORKERS {
            workers.push_back(Worker::start()?);
        }
        Ok(Gpu { name, deadline, crew: Mutex::new(Crew { workers, failed_families: Vec::new() }) })
    }

    pub fn run(&self, cubins: &[&[u8]], inputs: &[u8], launches: &[Launch]) -> Result<Vec<Output>> {
        let mut outputs = vec![Output::Skipped; launches.len()];
        let mut pending = Vec::from_iter(launches.iter().zip(&mut outputs));
        let mut crew = self.crew.lock();
        while !pending.is_empty() && self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            pending.retain(|(launch, _)| launch.family.is_none_or(|family| !crew.failed_families.contains(&family)));
            let worker = &mut crew.workers[0];
            worker.send(cubins, inputs, &Vec::from_iter(pending.iter().map(|&(launch, _)| launch)))?;
            let fails = |(_, output): &mut (_, &mut Output)| {
                **output = worker.answer().map_or_else(Output::Failed, Output::Rows);
                matches!(output, Output::Failed(_))
            };
            let Some(failed) = pending.iter_mut().position(fails) else { break };
            crew.replace_worker(pending[failed].0)?;
            pending.drain(..=failed);
        }
        Ok(outputs)
    }
}

impl Crew {
    fn replace_worker(&mut self, failed: &Launch) -> Result<()> {
        eprintln!("{} ended a worker", failed.kernel);
        self.failed_families.extend(failed.family);
        let spoilt = self.workers.pop_front();
        std::thread::spawn(|| drop(spoilt));
        self.workers.push_back(Worker::start()?);
        Ok(())
    }
}

impl Worker {
    fn start() -> Result<Worker> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command.arg(WORKER).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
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
