//! Turns a kernel, copy or fill node into work that the compiler may have, or says why it must stay as it is.

use crate::function::{Finder, Function};
use crate::left_alone;
use crate::memory::{DriverMemory, Place};
use crate::params::{self, KernelNode};
use crate::report::shortened;
use crate::session::Session;
use cudarc::driver::sys::{CUfunction, CUgraphNode};
use kernweld_device::{Device, Launch, LaunchAttributes, Result, Work};
use kernweld_exec::{LoadedKernel, demangled, words};
use kernweld_graph::KernelId;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

/// A kernel with code, and where its parameters lie.
type Known = (KernelId, Arc<[Range<usize>]>);

pub struct Reader<'a, 'f> {
    session: &'a Session,
    find: &'a mut Finder<'f>,
    /// Whether the executable obeys each node's priority.
    has_priorities: bool,
    functions: HashMap<CUfunction, Result<Known>>,
    /// For each word seen in an argument, whether it points into another GPU.
    is_elsewhere: HashMap<u64, bool>,
    pub kernels: BTreeMap<KernelId, LoadedKernel>,
}

impl<'a, 'f> Reader<'a, 'f> {
    pub fn new(session: &'a Session, has_priorities: bool, find: &'a mut Finder<'f>) -> Self {
        let (functions, is_elsewhere, kernels) = Default::default();
        Reader { session, find, has_priorities, functions, is_elsewhere, kernels }
    }

    /// # Safety
    /// It is a live kernel node.
    pub unsafe fn kernel(&mut self, handle: CUgraphNode) -> Result<Work> {
        // SAFETY: the caller's promise.
        let node = unsafe { KernelNode::new(handle)? };
        if !node.params.ctx.is_null() && node.params.ctx != self.session.gpu.context() {
            return Err(left_alone("a kernel of another context"));
        }
        let function = node.function()?;
        if !self.functions.contains_key(&function) {
            let sm = self.session.gpu.info().target.sm.unwrap_or(0);
            // SAFETY: a live node's function is live.
            let known = unsafe { Function::new(handle, function, node.params.kern, sm) };
            let known = known.and_then(|function| self.function(&function));
            self.functions.insert(function, known);
        }
        let (kernel, layout) = self.functions[&function].clone()?;

        // SAFETY: the layout is the function's.
        let args = unsafe { node.arguments(&layout) }.ok_or("its arguments cannot be read");
        let args = args.and_then(|args| match node.peculiarity(self.has_priorities) {
            Some(why) => Err(why),
            None if self.points_elsewhere(&args) => Err("it uses another GPU's memory"),
            None => Ok(args),
        });
        let name = || shortened(&demangled(self.kernels[&kernel].source.name()));
        Ok(Work::Kernel(Launch {
            kernel,
            grid: node.grid(),
            block: node.block(),
            shared_bytes: node.params.sharedMemBytes,
            args: args.map_err(|why| left_alone(format!("{}: {why}", name())))?.into(),
            attributes: LaunchAttributes::default(),
        }))
    }

    fn points_elsewhere(&mut self, args: &[u8]) -> bool {
        let is_elsewhere = |&word: &u64| matches!(self.session.memory.place(word), Place::OtherGpu);
        words(args).any(|word| *self.is_elsewhere.entry(word).or_insert_with_key(is_elsewhere))
    }

    fn function(&mut self, function: &Function) -> Result<Known> {
        let refusal = |why: String| left_alone(format!("{}: {why}", shortened(&demangled(&function.name))));
        let image = function.image(self.find).map_err(refusal)?;
        let (kernel, layout) = self.session.kernels.get(self.session, function, image).map_err(refusal)?;
        let id = KernelId(self.kernels.len() as u64);
        self.kernels.insert(id, kernel);
        Ok((id, layout))
    }

    /// # Safety
    /// It is a live copy node.
    pub unsafe fn copy(&self, node: CUgraphNode) -> Result<Work> {
        // SAFETY: the caller's promise.
        let work = Work::Copy(unsafe { params::copy(node)? });
        require_device_memory(&self.session.memory, &work).map(|()| work)
    }

    /// # Safety
    /// It is a live fill node.
    pub unsafe fn fill(&self, node: CUgraphNode) -> Result<Work> {
        // SAFETY: the caller's promise.
        let work = Work::Fill(unsafe { params::fill(node)? });
        require_device_memory(&self.session.memory, &work).map(|()| work)
    }
}

/// Copies and fills of any other memory have ordering rules that are the driver's to keep.
pub fn require_device_memory(memory: &DriverMemory, work: &Work) -> Result<()> {
    let is_device_memory = |address| match memory.place(address) {
        Place::Allocation(allocation) => !allocation.host_visible,
        Place::Mapped => true,
        Place::OtherGpu | Place::Unknown => false,
    };
    let is_allowed = match work {
        Work::Copy(copy) => is_device_memory(copy.to.address) && is_device_memory(copy.from.address),
        Work::Fill(fill) => is_device_memory(fill.to.address),
        Work::Kernel(_) | Work::Empty => true,
    };
    if is_allowed { Ok(()) } else { Err(left_alone("a copy or fill of memory that is not this GPU's alone")) }
}
