//! Serves `KERNWELD_SURVEY`, which puts the kernels of plain launches through the first-use check too, and counts them in
//! the report. It measures the lifter on programs whose kernels are not in graphs that can be fused.

use super::call::Call;
use super::streams::is_capturing;
use super::{Arguments, Hook, SUCCESS, graphs, guarded};
use crate::function::Function;
use crate::image::Image;
use crate::left_alone;
use crate::modules::MODULES;
use crate::session::{Session, current_device};
use kernweld_cuda::foreign::captures;
use kernweld_device::{Device, Queue, Result};
use kernweld_exec::{KernelSummary, SingleKernel};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub static IS_WANTED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("KERNWELD_SURVEY").is_some_and(|it| it == "1"));

/// Every kernel so far, unless it is left alone, and by its handle the place of the latest.
type Seen = (Vec<Option<Followed>>, BTreeMap<usize, usize>);

static SEEN: Mutex<Seen> = Mutex::new((Vec::new(), BTreeMap::new()));

struct Followed {
    session: Session,
    image: Arc<Image>,
    kernel: SingleKernel,
    layout: Arc<[Range<usize>]>,
}

/// # Safety
/// The arguments suit `cuLaunchKernelEx`.
pub unsafe fn launch_configured(hook: &Hook, arguments: &Arguments) -> u32 {
    // SAFETY: the caller's promise.
    unsafe {
        match () {
            _ if crate::blas::is_in_product() => super::products::launch(hook, arguments),
            _ if *IS_WANTED => launch(hook, arguments),
            _ => hook.call(arguments),
        }
    }
}

/// # Safety
/// The arguments suit `cuLaunchKernel` or `cuLaunchKernelEx`, whichever the hook is for.
pub unsafe fn launch(hook: &Hook, arguments: &Arguments) -> u32 {
    // SAFETY: the caller's promise.
    unsafe {
        let call = Call::read(hook, arguments).filter(|call| !captures::any() || !is_capturing(call.stream));
        let is_made = call.and_then(|call| guarded(|| check_if_due(call))) == Some(true);
        if is_made { SUCCESS } else { hook.call(arguments) }
    }
}

/// Says whether it has made the launch.
///
/// # Safety
/// The program is making the call, on a stream that is not being captured.
unsafe fn check_if_due(call @ Call { function, stream, .. }: Call) -> bool {
    let (all, places) = &mut *SEEN.lock();
    let is_loaded = |place: &&usize| !all[**place].as_ref().is_some_and(|it| *it.image.is_unloaded.read());
    let place = places.get(&function).filter(is_loaded).copied().unwrap_or_else(|| {
        // SAFETY: the caller's promise.
        all.push(
            unsafe { follow(function) }.inspect_err(|why| tracing::info!("a plain launch is left alone: {why}")).ok(),
        );
        places.insert(function, all.len() - 1);
        all.len() - 1
    });
    let Some(Followed { session, kernel, layout, .. }) = &mut all[place] else { return false };
    if !kernel.is_due() {
        return false;
    }
    // SAFETY: the caller's promise, and the layout is the function's.
    unsafe {
        let Some(launch) = call.with_arguments(layout) else { return false };
        let queue: Arc<dyn Queue> = session.gpu.lent_stream(stream);
        // An error means that the kernel was not submitted, and the driver will then give the program its own.
        kernel.launch(&queue, launch).is_ok()
    }
}

/// # Safety
/// The program is launching this function, or this kernel of a library.
unsafe fn follow(handle: usize) -> Result<Followed> {
    let session = graphs::session(current_device()?)?;
    // SAFETY: the caller's promise.
    let function = unsafe { Function::of_launch(handle, session.gpu.info().target.sm.unwrap_or(0))? };
    let image = function.image(&mut |function| MODULES.lock().find(function)).map_err(left_alone)?;
    let (kernel, layout) = session.kernels.get(&session, &function, image.clone()).map_err(left_alone)?;
    Ok(Followed { kernel: SingleKernel::new(&session.engine, kernel), session, image, layout })
}

/// For the report. A thread that is still launching keeps them to itself.
pub fn summaries() -> Vec<KernelSummary> {
    let seen = SEEN.try_lock_for(Duration::from_secs(1));
    seen.iter().flat_map(|seen| seen.0.iter().flatten()).map(|followed| followed.kernel.summary()).collect()
}
