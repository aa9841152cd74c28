//! Turns a node into work that the compiler may have, or says why it must stay as it is.

use crate::function::{Finder, Function};
use crate::helpers::Helpers;
use crate::memory::Place;
use crate::modules::unloads;
use crate::program::params;
use crate::report::shortened;
use crate::session::Session;
use crate::{left_alone, library};
use cudarc::driver::sys::CUlaunchAttributeID::*;
use kernweld_cuda::foreign::{KernelParams, NodeParams};
use kernweld_device::{Launch, LaunchAttributes, Result, Transfer, Work};
use kernweld_exec::{LoadedKernel, Memory, Setters, demangled, pointers, words};
use kernweld_graph::KernelId;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// How many answers about addresses are remembered.
const MOST_REMEMBERED: usize = 4096;

pub const NOT_OUR_MEMORY: &str = "a copy or fill of memory that is not this GPU's alone";

pub enum Item {
    Work(Work),
    Kept(Kept),
}

#[derive(Clone)]
pub struct Kept {
    pub why: Arc<str>,
    /// It is one of a library's computations.
    pub is_computation: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// This one alone.
    Gpu,
    Pinned,
    Other,
}

/// It serves one executable, through all its updates.
pub struct Reader {
    session: Session,
    /// Whether the executable obeys each node's priority.
    has_priorities: bool,
    /// With the address of the graph's words, if it has conditional nodes.
    helpers: Option<(Helpers, u64)>,
    /// The memory that the graph allocates.
    allocated: Vec<Range<u64>>,
    /// By their handles, as of so many unloads.
    functions: (FxHashMap<usize, std::result::Result<KernelId, Kept>>, u64),
    /// For each word seen in an argument, whether it points into another GPU.
    is_elsewhere: FxHashMap<u64, bool>,
    /// By its start, the end and the owner of each allocation that has been asked about, as of that generation of memory.
    owners: (BTreeMap<u64, (u64, Owner)>, u64),
    pub kernels: BTreeMap<KernelId, LoadedKernel>,
    /// By the handles of the functions that they stand for.
    setter_ids: BTreeMap<usize, KernelId>,
    pub setters: Setters,
}

fn kept(why: impl ToString) -> Kept {
    let why = why.to_string();
    Kept { is_computation: library::is_computation(&why), why: why.into() }
}

/// What about a launch only the driver can honour. `has_priorities` says whether the executable obeys those.
pub fn peculiarity(kernel: &KernelParams, has_priorities: bool) -> Option<&'static str> {
    let attribute = |id| kernel.attributes.get(id);
    if attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).is_some() {
        Some("it is a cooperative launch")
    } else if attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).is_some_and(|sides| sides.iter().any(|&side| side > 1)) {
        Some("it is a cluster launch")
    } else if has_priorities && attribute(CU_LAUNCH_ATTRIBUTE_PRIORITY).is_some() {
        Some("it has a priority of its own")
    } else {
        None
    }
}

impl Reader {
    pub fn new(
        session: &Session,
        has_priorities: bool,
        helpers: Option<(Helpers, u64)>,
        allocated: &[Range<u64>],
    ) -> Reader {
        let (functions, is_elsewhere, owners) = Default::default();
        let (mut kernels, mut setter_ids, mut setters) = (BTreeMap::new(), BTreeMap::new(), Setters::new());
        // Each has its own id, since two that share their code may still differ in their variables and their originals.
        for (&handle, loaded) in helpers.iter().flat_map(|(helpers, _)| &helpers.setters) {
            let (Some(loaded), id) = (loaded, KernelId(kernels.len() as u64)) else { continue };
            kernels.insert(id, loaded.kernel.clone());
            setter_ids.insert(handle, id);
            setters.insert(id, loaded.original.clone());
        }
        let (session, allocated) = (session.clone(), allocated.to_vec());
        Reader {
            session,
            has_priorities,
            helpers,
            allocated,
            functions,
            is_elsewhere,
            owners,
            kernels,
            setter_ids,
            setters,
        }
    }

    /// An error means that no graph of ours can hold the node. A kernel comes with its function, which is live.
    pub fn item(&mut self, params: &NodeParams, function: Option<&Function>, find: &mut Finder) -> Result<Item> {
        let work = match (params, function) {
            (NodeParams::Kernel(kernel), Some(function)) => return self.kernel(kernel, function, find),
            (NodeParams::Copy(copy), _) => params::copy(copy).map(Work::Copy),
            (NodeParams::Fill(fill), _) => params::fill(fill).map(Work::Fill),
            _ => Err(left_alone("a host, event or other node that runs no code of the program's on the GPU")),
        };
        match work {
            Ok(work) if pointers(&work).into_iter().all(|address| self.owner(address) == Owner::Gpu) => {
                Ok(Item::Work(work))
            }
            Ok(Work::Copy(copy)) if self.is_answer(&copy) => Ok(Item::Work(Work::Copy(copy))),
            // Copies and fills of any other memory have ordering rules that are the driver's to keep.
            _ if !self.allocated.is_empty() && self.names_allocated(params) => {
                Err(left_alone("it copies between memory that it allocates and memory that is not the GPU's"))
            }
            Ok(_) => Ok(Item::Kept(kept(NOT_OUR_MEMORY))),
            Err(why) => Ok(Item::Kept(kept(why))),
        }
    }

    /// Whether it is a small copy from the GPU's own memory to pinned memory.
    fn is_answer(&mut self, copy: &Transfer) -> bool {
        kernweld_compiler::is_answer(copy.extent)
            && self.allocated.is_empty()
            && [copy.from.address, copy.to.address].map(|address| self.owner(address)) == [Owner::Gpu, Owner::Pinned]
    }

    fn is_allocated(&self, address: u64) -> bool {
        self.allocated.get(self.allocated.partition_point(|it| it.end <= address)).is_some_and(|it| it.start <= address)
    }

    fn names_allocated(&self, params: &NodeParams) -> bool {
        match params {
            NodeParams::Copy(copy) => self.is_allocated(copy.srcDevice) || self.is_allocated(copy.dstDevice),
            NodeParams::Fill(fill) => self.is_allocated(fill.dst),
            _ => matches!(params, NodeParams::MemoryOperations(..)),
        }
    }

    fn owner(&mut self, address: u64) -> Owner {
        if self.is_allocated(address) {
            return Owner::Gpu;
        }
        let (memory, (owners, generation)) = (self.session.memory, &mut self.owners);
        if std::mem::replace(generation, memory.generation()) != *generation || owners.len() == MOST_REMEMBERED {
            owners.clear();
        }
        if let Some((_, &(_, owner))) = owners.range(..=address).next_back().filter(|(_, (end, _))| address < *end) {
            return owner;
        }
        let _entered = self.session.gpu.enter();
        let map = memory.around(&[address]);
        let Some(allocation) = map.around(address).find(|allocation| allocation.range.contains(&address)) else {
            return if matches!(memory.place(address), Place::Mapped) { Owner::Gpu } else { Owner::Other };
        };
        let owner = match allocation.host_visible {
            false => Owner::Gpu,
            true if memory.is_pinned(address) => Owner::Pinned,
            true => Owner::Other,
        };
        owners.insert(allocation.range.start, (allocation.range.end, owner));
        owner
    }

    fn kernel(&mut self, kernel: &KernelParams, function: &Function, find: &mut Finder) -> Result<Item> {
        if kernel.attributes.get(CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE).is_some() {
            return Err(left_alone("a kernel may update its nodes"));
        }
        let handle = function.handle.addr();
        let args = match self.helpers.as_ref().map(|(helpers, words)| (helpers.setters.get(&handle), *words)) {
            Some((None, _)) => return Err(left_alone("it has a new kernel, which may set a condition")),
            Some((Some(Some(loaded)), words)) => Some(loaded.setter.arguments(&kernel.arguments, words)),
            _ => None,
        };
        let why = match () {
            _ if !kernel.launch.ctx.is_null() && kernel.launch.ctx != self.session.gpu.context() => {
                Some("it is a kernel of another context")
            }
            _ if let Some(why) = peculiarity(kernel, self.has_priorities) => Some(why),
            _ if self.points_elsewhere(&kernel.arguments) => Some("it uses another GPU's memory"),
            _ => None,
        };
        let said = |why| format!("{}: {why}", shortened(&demangled(&function.name)));
        Ok(match (self.function(function, find), why) {
            (_, Some(why)) if args.is_some() => {
                return Err(left_alone(said(format!("it sets a condition, and {why}"))));
            }
            (Err(kept), _) => Item::Kept(kept),
            (Ok(_), Some(why)) => Item::Kept(kept(said(why.into()))),
            (Ok(id), None) => Item::Work(Work::Kernel(Launch {
                kernel: id,
                grid: kernel.grid(),
                block: kernel.block(),
                shared_bytes: kernel.launch.sharedMemBytes,
                args: args.unwrap_or_else(|| kernel.arguments.clone()),
                attributes: LaunchAttributes::default(),
            })),
        })
    }

    fn points_elsewhere(&mut self, args: &[u8]) -> bool {
        if kernweld_cuda::count() == 1 {
            return false;
        } else if self.is_elsewhere.len() >= MOST_REMEMBERED {
            self.is_elsewhere.clear();
        }
        let is_elsewhere = |&word: &u64| matches!(self.session.memory.place(word), Place::OtherGpu);
        words(args).any(|word| *self.is_elsewhere.entry(word).or_insert_with_key(is_elsewhere))
    }

    fn function(&mut self, function: &Function, find: &mut Finder) -> std::result::Result<KernelId, Kept> {
        let (handle, (known, as_of)) = (function.handle.addr(), &mut self.functions);
        if std::mem::replace(as_of, unloads()) != *as_of {
            known.clear();
        }
        if let Some(&id) = self.setter_ids.get(&handle) {
            return Ok(id);
        } else if let Some(found) = known.get(&handle) {
            return found.clone();
        }
        let found = self.load(function, find).map(|kernel| {
            let earlier = self.kernels.iter().find(|(_, earlier)| Arc::ptr_eq(&earlier.code, &kernel.code));
            let id = earlier.map_or(KernelId(self.kernels.len() as u64), |(&id, _)| id);
            self.kernels.insert(id, kernel);
            id
        });
        let found = found.map_err(|why| kept(format!("{}: {why}", shortened(&demangled(&function.name)))));
        self.functions.0.entry(handle).or_insert(found).clone()
    }

    fn load(&self, function: &Function, find: &mut Finder) -> std::result::Result<LoadedKernel, String> {
        let _entered = self.session.gpu.enter().map_err(|why| why.to_string())?;
        Ok(self.session.kernels.get(&self.session, function, function.image(find)?)?.0)
    }
}
