//! The process that drives the GPU.

use super::Launch;
use crate::frames::{read_frame, write_frames};
use crate::generate::{DYNAMIC_SHARED_BYTES, UNWRITTEN};
use crate::values::{ROW_BYTES, ROWS};
use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::{result, sys};
use std::ffi::{CString, c_void};
use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

const HANG: Duration = Duration::from_secs(1);
const MOST_OUTPUT_BYTES: usize = 4 << 20;

/// Takes jobs until there are no more, or a launch fails.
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
        let Launch { cubin, kernel, shape, variables, .. } = launch;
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
