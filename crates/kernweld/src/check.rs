//! Checking: what the runtime tells the checker, beyond what its device does, and what it gives back.

use crate::error::{Lift, refuse};
use crate::memory::{Backing, Step};
use crate::operation::Action;
use crate::{Device, Finding, Operation, Result, Settings, Stream};
use kernweld_check::{Checker, Lifetime, Task};
use kernweld_device::{Namer, Queue};
use std::fs::File;
use std::sync::Arc;

impl Device {
    /// Waits for all work, and returns the mistakes that have been found since the last call. Each is found only once.
    ///
    /// The device must have been opened with [`Settings::check`]. A fault in the work is not returned here.
    ///
    /// ```
    /// use kernweld::{Device, FindingKind, Graph, MemoryKind, Operation, Pattern, Settings};
    ///
    /// # fn main() -> kernweld::Result<()> {
    /// let mut settings = Settings::default();
    /// settings.check = true;
    /// let device = Device::open(&settings)?;
    /// let memory = device.allocate_bytes(8, MemoryKind::Device)?;
    /// let graph = Graph::new();
    /// for value in [1, 2] {
    ///     // SAFETY: `memory` is never freed.
    ///     graph.add(&unsafe { Operation::raw_fill(&device, memory, Pattern::U8(value), 8) }?, &[])?;
    /// }
    /// graph.instantiate(&device)?.launch(&device.stream()?)?;
    ///
    /// let findings = device.findings()?;
    /// assert_eq!((findings[0].kind, findings[0].bytes.clone()), (FindingKind::Race, Some(memory..memory + 8)));
    /// # Ok(())
    /// # }
    /// ```
    pub fn findings(&self) -> Result<Vec<Finding>> {
        let Some(checker) = &self.0.checker else {
            refuse!(InvalidValue, "the device is not checked: open it with Settings::check");
        };
        self.0.captures.forbid_during_any("waiting for findings")?;
        // A fault may be just what a finding explains.
        if let Err(fault) = self.0.lanes.synchronize_all() {
            tracing::warn!("{fault}");
        }
        Ok(checker.take_findings())
    }
}

pub(crate) fn checker_for(settings: &Settings) -> Result<Option<Arc<Checker>>> {
    if !settings.check {
        return Ok(None);
    }
    let open = |path: &std::path::PathBuf| match File::options().create(true).append(true).open(path) {
        Ok(file) => Ok(file),
        Err(error) => {
            refuse!(InvalidSetting, "KERNWELD_CHECK names {}, which cannot be written: {error}", path.display())
        }
    };
    Ok(Some(Checker::new(settings.diagnostics.findings.as_ref().map(open).transpose()?)))
}

/// Notes that `operation` was refused, because it holds the freed `address`.
pub(crate) fn refused_as_freed(device: &Device, node: Option<&str>, operation: &Operation, address: u64) {
    let kernel = if let Action::Kernel(kernel, _) = operation.action() { Some(kernel.name()) } else { None };
    device.0.checker.iter().for_each(|checker| checker.refused_as_freed(node.map(String::from), kernel, address));
}

/// Notes that memory is freed from this point of `stream` on, though it is given back later.
pub(crate) fn freed_in_order(stream: &Stream, address: u64) -> Result<()> {
    let Some(checker) = stream.device().0.checker.clone() else { return Ok(()) };
    then(&*stream.lane.queue, move || checker.memory.mark_freed(address)).lift()
}

impl Step {
    /// On a checked device, an allocation or free node does something when it runs.
    pub(crate) fn is_checked(&self) -> bool {
        matches!(&self.allocation.backing, Backing::Own(block) if block.checker.is_some())
    }
}

/// Queues what the checker must hear of a node that is no kernel, copy or fill.
pub(crate) fn announce(
    checker: &Arc<Checker>,
    queue: &dyn Queue,
    (namer, node): (&Namer, u32),
    operation: &Operation,
) -> kernweld_device::Result<()> {
    let (checker, namer) = (checker.clone(), namer.clone());
    match operation.action() {
        Action::Memory(step) => {
            let bytes = step.allocation.range.clone();
            let lifetime = if step.frees { Lifetime::Ends } else { Lifetime::Begins };
            then(queue, move || Task::new(&checker, Some((&namer, node))).change_lifetime(bytes.clone(), lifetime))
        }
        Action::Conditional(conditional) => {
            let address = conditional.condition.address;
            then(queue, move || checker.read_condition((&namer, node), address))
        }
        _ => Ok(()),
    }
}

fn then(queue: &dyn Queue, note: impl Fn() + Send + Sync + 'static) -> kernweld_device::Result<()> {
    queue.call(Arc::new(move || {
        note();
        Ok(())
    }))
}
