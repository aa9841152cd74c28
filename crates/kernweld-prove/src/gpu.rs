//! Runs kernels on the GPU, in other processes: a fault spoils a whole process, and only its end stops a hang.
//!
//! A worker reads jobs from its standard input and answers each launch on its standard output. After a launch that fails
//! it says why and leaves, and a new one takes the rest of the job.

use crate::frames::{read_frame, write_frames};
use crate::generate::{DYNAMIC_SHARED_BYTES, Shape, UNWRITTEN};
use crate::values::{ROW_BYTES, ROWS};
use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::{result, sys};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use std::ffi::{CString, c_void};
use std::io::{self, BufReader, BufWriter, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// The argument that makes this program a worker.
pub const WORKER: &str = "worker";
/// One would do, but for the second that it takes to replace it.
const WORKERS: usize = 4;
const HANG: Duration = Duration::from_secs(2);
const MOST_OUTPUT_BYTES: usize = 4 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    /// Its index among the job's cubins.
    pub cubin: usize,
    pub kernel: String,
    pub shape: Shape,
    /// For a lifted kernel, which has one parameter: the arguments, and then the addresses of these variables of the
    /// first cubin.
    pub variables: Option<Vec<String>>,
}

/// A kernel's rows of outputs, or why there are none.
pub type Output = Result<Vec<u8>, String>;

pub struct Gpu {
    pub name: String,
    idle: Mutex<Vec<Worker>>,
    returned: Condvar,
}

struct Worker {
    child: Child,
    jobs: BufWriter<ChildStdin>,
    answers: BufReader<ChildStdout>,
    /// The GPU's name, once the worker has opened it.
    name: Option<String>,
}

impl Gpu {
    pub fn open() -> Result<Gpu> {
        let mut idle = (0..WORKERS).map(|_| Worker::start()).collect::<Result<Vec<_>>>()?;
        let name = idle[WORKERS - 1].greeting().context("the GPU could not be opened")?;
        Ok(Gpu { name, idle: Mutex::new(idle), returned: Condvar::new() })
    }

    pub fn run(&self, cubins: &[&[u8]], inputs: &[u8], launches: &[Launch]) -> Result<Vec<Output>> {
        let mut idle = self.idle.lock();
        self.returned.wait_while(&mut idle, |idle| idle.is_empty());
        let mut worker = idle.pop().expect("one has returned");
        drop(idle);
        let outputs = worker.run(cubins, inputs, launches);
        self.idle.lock().push(worker);
        self.returned.notify_one();
        outputs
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
            self.name = Some(String::from_utf8(self.answer().map_err(anyhow::Error::msg)?)?);
        }
        Ok(self.name.clone().unwrap_or_default())
    }

    fn answer(&mut self) -> Output {
        let mut frame = || read_frame(&mut self.answers).map_err(|_| "the process that ran it died".to_owned());
        let (failure, output) = (frame()?, frame()?);
        if failure.is_empty() { Ok(output) } else { Err(String::from_utf8_lossy(&failure).into_owned()) }
    }

    fn run(&mut self, cubins: &[&[u8]], inputs: &[u8], launches: &[Launch]) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        while outputs.len() < launches.len() {
            self.greeting()?;
            let job = serde_json::to_vec(&(cubins.len(), &launches[outputs.len()..]))?;
            write_frames(&mut self.jobs, &[&[&job[..], inputs], cubins].concat())?;
            while outputs.len() < launches.len() {
                outputs.push(self.answer());
                if outputs.last().is_some_and(Result::is_err) {
                    *self = Worker::start()?;
                    break;
                }
            }
        }
        Ok(outputs)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A worker's life.
pub fn serve() -> Result<()> {
    let mut answers = BufWriter::new(io::stdout().lock());
    if let Err(failure) = serve_until_failure(&mut answers) {
        write_frames(&mut answers, &[format!("{failure:#}").as_bytes(), &[]])?;
    }
    Ok(())
}

fn serve_until_failure(answers: &mut impl Write) -> Result<()> {
    let device = Device::open()?;
    write_frames(answers, &[&[], device.name.as_bytes()])?;
    let mut jobs = io::stdin().lock();
    while let Ok(job) = read_frame(&mut jobs) {
        let (count, launches): (usize, Vec<Launch>) = serde_json::from_slice(&job)?;
        let inputs = read_frame(&mut jobs)?;
        let cubins = (0..count).map(|_| read_frame(&mut jobs)).collect::<io::Result<Vec<_>>>()?;
        let modules = cubins.iter().map(|cubin| Module::load(cubin)).collect::<Result<Vec<_>>>()?;
        device.upload(&inputs)?;
        for launch in launches {
            write_frames(answers, &[&[], &device.launch(&modules, &launch, &inputs)?])?;
        }
        modules.into_iter().try_for_each(Module::unload)?;
    }
    Ok(())
}

struct Module(sys::CUmodule);

impl Module {
    fn load(cubin: &[u8]) -> Result<Module> {
        // SAFETY: it is a whole cubin, from ptxas.
        Ok(Module(unsafe { result::module::load_data(cubin.as_ptr().cast()) }.context("loading its module")?))
    }

    fn address_of(&self, variable: &str) -> Result<u64> {
        // SAFETY: the module is loaded.
        let found = unsafe { result::module::get_global(self.0, CString::new(variable)?) };
        Ok(found.with_context(|| format!("finding the original's variable {variable}"))?.0)
    }

    /// Not in `drop`, where it would wait for a kernel that hangs.
    fn unload(self) -> Result<()> {
        // SAFETY: the module is loaded, and its kernels have finished.
        Ok(unsafe { result::module::unload(self.0) }?)
    }
}

struct Device {
    name: String,
    inputs: sys::CUdeviceptr,
    outputs: sys::CUdeviceptr,
}

impl Device {
    fn open() -> Result<Device> {
        // SAFETY: it only tries to open the library.
        ensure!(unsafe { sys::is_culib_present() }, "NVIDIA's driver is not installed");
        result::init()?;
        let device = result::device::get(0)?;
        // SAFETY: the device is the driver's, and the context and the memory last as long as the process.
        unsafe {
            result::ctx::set_current(result::primary_ctx::retain(device)?)?;
            let (inputs, outputs) = (result::malloc_sync(ROWS * ROW_BYTES)?, result::malloc_sync(MOST_OUTPUT_BYTES)?);
            Ok(Device { name: result::device::get_name(device)?, inputs, outputs })
        }
    }

    fn upload(&self, inputs: &[u8]) -> Result<()> {
        ensure!(inputs.len() == ROWS * ROW_BYTES, "the inputs are not whole");
        // SAFETY: the allocation has that size.
        Ok(unsafe { result::memcpy_htod_sync(self.inputs, inputs) }?)
    }

    fn launch(&self, modules: &[Module], launch: &Launch, inputs: &[u8]) -> Result<Vec<u8>> {
        let Launch { cubin, kernel, shape, variables } = launch;
        let addresses =
            variables.iter().flatten().map(|name| modules[0].address_of(name)).collect::<Result<Vec<_>>>()?;
        let mut output = vec![0u8; ROWS * shape.stride];
        ensure!(output.len() <= MOST_OUTPUT_BYTES, "its output is too large");
        // SAFETY: the module is loaded.
        let function = unsafe { result::module::get_function(modules[*cubin].0, CString::new(kernel.as_str())?) }?;
        // SAFETY: the allocation is large enough.
        unsafe { result::memset_d8_sync(self.outputs, UNWRITTEN, output.len()) }?;
        for first in (0..ROWS).step_by(shape.threads()) {
            let mut arguments = shape.arguments(first, [self.inputs, self.outputs], inputs);
            addresses.iter().for_each(|address| arguments.push(&address.to_le_bytes()));
            let offsets = if variables.is_some() { &[0] } else { &arguments.offsets[..] };
            let mut pointers: Vec<_> =
                offsets.iter().map(|&at| arguments.bytes[at..].as_ptr() as *mut c_void).collect();
            let (grid, block, stream) = (shape.grid.into(), shape.block.into(), result::stream::null());
            // SAFETY: there is an argument for each parameter, and none is shorter. A kernel cannot reach the host.
            unsafe { result::launch_kernel(function, grid, block, DYNAMIC_SHARED_BYTES, stream, &mut pointers) }?;
        }
        wait()?;
        // SAFETY: the allocation is large enough.
        unsafe { result::memcpy_dtoh_sync(&mut output, self.outputs) }?;
        Ok(output)
    }
}

fn wait() -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < HANG {
        // SAFETY: a context is current.
        match unsafe { sys::cuStreamQuery(result::stream::null()) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => std::thread::yield_now(),
            status => return Ok(status.result()?),
        }
    }
    bail!("it still ran after {HANG:?}")
}
