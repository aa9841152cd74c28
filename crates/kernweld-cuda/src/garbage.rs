//! Gives objects back to the driver once that cannot block.
//!
//! Memory and modules wait for a halt in the traffic, which also keeps a module loaded while its kernels run. Nothing is
//! given back from a host callback. Errors are ignored: they mean a lost context, or a process that is exiting.

use crate::context::Context;
use crate::driver::Handle;
use crate::staging::Staging;
use crate::traffic::is_idle;
use cudarc::driver::sys::{self, CUevent_st, CUgraph_st, CUgraphExec_st, CUmod_st, CUresult, CUstream_st};
use kernweld_device::{Error, MemoryKind, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub type Owner = Arc<dyn std::any::Any + Send + Sync>;

pub enum Object {
    Memory(u64, MemoryKind),
    Pages(sys::CUmemGenericAllocationHandle),
    Addresses {
        start: u64,
        reserved_bytes: u64,
        mapped_bytes: u64,
    },
    Module(Handle<CUmod_st>),
    Staging(Arc<Staging>),
    /// With an owner, it is left to that to destroy.
    Stream(Handle<CUstream_st>, Option<Owner>),
    Event(Handle<CUevent_st>),
    Graph(Handle<CUgraph_st>),
    Executable(Handle<CUgraphExec_st>),
    /// One of those two that has conditional nodes, and so memory on the GPU that the driver frees with it.
    WithMemory(Box<Object>),
}

impl Object {
    fn is_memory(&self) -> bool {
        matches!(self, Object::Memory(..) | Object::Pages(_) | Object::Addresses { .. })
    }
}

#[derive(Default)]
pub struct Garbage {
    objects: Mutex<Vec<Object>>,
    is_waiting: AtomicBool,
}

impl Context {
    /// # Safety
    /// The object is this context's, and is not used again.
    pub unsafe fn discard(&self, object: Object) {
        // The driver keeps these alive for the work that uses them.
        if matches!(object, Object::Event(_) | Object::Graph(_) | Object::Executable(_)) && self.enter().is_ok() {
            return self.destroy(object);
        }
        self.put_back([object]);
        self.collect();
    }

    fn put_back(&self, objects: impl IntoIterator<Item = Object>) {
        let mut waiting = self.garbage.objects.lock();
        waiting.extend(objects);
        self.garbage.is_waiting.store(!waiting.is_empty(), Ordering::Relaxed);
    }

    #[inline]
    pub fn collect(&self) {
        if self.garbage.is_waiting.load(Ordering::Relaxed) {
            self.sweep(false);
        }
    }

    /// Waiting for memory that has been freed is better than failing to `allocate`.
    pub fn with_freed_memory<T>(&self, allocate: impl Fn() -> Result<T>) -> Result<T> {
        self.collect();
        match allocate() {
            Err(Error::OutOfMemory(_)) => {
                self.sweep(true);
                allocate()
            }
            outcome => outcome,
        }
    }

    /// With `insist`, waits for the streams if any memory is to be freed.
    pub fn sweep(&self, insist: bool) {
        let Ok(_relaxed) = self.enter_relaxed() else { return };
        let mut objects = std::mem::take(&mut *self.garbage.objects.lock());
        if insist && objects.iter().any(Object::is_memory) {
            // SAFETY: the context is current.
            unsafe { sys::cuCtxSynchronize() };
        }
        // In a borrowed context, no halt proves the GPU idle.
        let (mut halt, is_borrowed) = (None, self.loan.is_some());
        let is_due = |object: &mut Object| match object {
            _ if insist && object.is_memory() => true,
            Object::Memory(..)
            | Object::Pages(_)
            | Object::Addresses { .. }
            | Object::Module(_)
            | Object::WithMemory(_)
            | Object::Staging(_) => {
                !is_borrowed && halt.get_or_insert_with(|| self.traffic.halt(Duration::ZERO)).is_some()
            }
            // SAFETY: only whoever holds its object destroys a stream.
            Object::Stream(stream, _) => unsafe { is_idle(*stream) },
            Object::Event(_) | Object::Graph(_) | Object::Executable(_) => true,
        };
        objects.extract_if(.., is_due).for_each(|object| self.destroy(object));
        self.put_back(objects);
    }

    /// Gives back all memory and modules, which no work uses. It blocks until the GPU is idle.
    pub fn release(&self) {
        let Ok(_relaxed) = self.enter_relaxed() else { return };
        let is_heavy =
            |object: &mut Object| object.is_memory() || matches!(object, Object::Module(_) | Object::WithMemory(_));
        let heavy: Vec<_> = self.garbage.objects.lock().extract_if(.., is_heavy).collect();
        heavy.into_iter().for_each(|object| self.destroy(object));
    }

    fn destroy(&self, object: Object) {
        // SAFETY: `discard` was promised that the object is ours and unused, and the context is current.
        unsafe {
            match object {
                Object::Memory(address, MemoryKind::Pinned) => sys::cuMemFreeHost(address as *mut _),
                Object::Memory(address, MemoryKind::Device | MemoryKind::Managed) => sys::cuMemFree_v2(address),
                Object::Pages(pages) => sys::cuMemRelease(pages),
                Object::Addresses { start, reserved_bytes, mapped_bytes } => {
                    if mapped_bytes > 0 {
                        sys::cuMemUnmap(start, mapped_bytes as usize);
                    }
                    sys::cuMemAddressFree(start, reserved_bytes as usize)
                }
                Object::Module(module) => sys::cuModuleUnload(module.0),
                Object::Staging(staging) => {
                    staging.buffer.map_or(CUresult::CUDA_SUCCESS, |pinned| sys::cuMemFreeHost(pinned as *mut _))
                }
                Object::Event(event) => sys::cuEventDestroy_v2(event.0),
                Object::Graph(graph) => sys::cuGraphDestroy(graph.0),
                Object::Executable(executable) => sys::cuGraphExecDestroy(executable.0),
                Object::WithMemory(object) => {
                    self.destroy(*object);
                    CUresult::CUDA_SUCCESS
                }
                Object::Stream(stream, owner) => {
                    self.traffic.remove(stream);
                    if owner.is_some() { CUresult::CUDA_SUCCESS } else { sys::cuStreamDestroy_v2(stream.0) }
                }
            }
        };
    }
}
