//! What one of the program's executables does, as data: the graph that it was made from, with every update applied.

pub mod conditionals;
mod description;
pub mod listing;
pub mod params;
pub mod source;

pub use description::{Description, Functions, Node, What};

use crate::function::Finder;
use crate::left_alone;
use crate::modules::MODULES;
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraph};
use kernweld_cuda::foreign::NodeParams;
use kernweld_device::Result;
use source::{Glance, Hold, Home, Source};
use std::ops::Range;
use std::sync::Arc;

/// A change that the driver has accepted. A node goes by its handle in the graph that was instantiated.
#[derive(Clone)]
pub enum Update {
    /// Its pointers last only as long as the program's call.
    Kernel(usize, CUDA_KERNEL_NODE_PARAMS),
    Params(usize, NodeParams),
    Enable(usize, bool),
    Child(usize, CUgraph),
    Whole(CUgraph),
    /// One that we cannot follow.
    Other,
}

pub enum Change {
    /// Only what these nodes do may have changed.
    Nodes(Range<u32>),
    Shape,
}

pub struct Program {
    source: Arc<Source>,
    /// Once it has been asked for.
    description: Option<Description>,
    functions: Functions,
    /// The graphs whose user objects the executable retains.
    holds: Vec<Arc<Hold>>,
    /// The graph that was instantiated, while the handles of its nodes are to stay valid.
    handles: Option<Arc<Hold>>,
}

pub fn by_module() -> Box<Finder<'static>> {
    Box::new(|function| MODULES.lock().find(function))
}

impl Program {
    /// # Safety
    /// The driver has just instantiated the graph in that context.
    pub unsafe fn new(graph: CUgraph, home: Home, glance: Glance) -> Program {
        // SAFETY: the caller's promise.
        let source = unsafe { Source::new(graph, home, glance) };
        Program {
            holds: Vec::from_iter(Hold::for_objects(graph)),
            handles: Some(Hold::of(graph)),
            source,
            description: None,
            functions: Functions::default(),
        }
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// # Safety
    /// The executable's context is live, and this thread is in a call of the program's that names the executable.
    pub unsafe fn description(&mut self) -> Result<&mut Description> {
        match &mut self.description {
            Some(description) => Ok(description),
            // SAFETY: the caller's promise.
            unread => Ok(unread.insert(unsafe { self.source.take_description()? })),
        }
    }

    pub fn as_read(&self) -> Option<&Description> {
        self.description.as_ref()
    }

    /// What must outlive the launches that have been made of it so far.
    pub fn holds(&self) -> Vec<Arc<Hold>> {
        self.holds.clone()
    }

    /// Whether the driver is certain to take these parameters for the node, now or later, as they change only its arguments.
    ///
    /// # Safety
    /// They are the program's, and have not been judged.
    pub unsafe fn takes_certainly(&mut self, node: usize, launch: &CUDA_KERNEL_NODE_PARAMS) -> bool {
        let description = self.description.as_mut().filter(|_| self.handles.is_some() && !source::has_lost_nodes());
        // SAFETY: the caller's promise.
        description
            .and_then(|it| it.node(node).ok())
            .is_some_and(|(_, node)| unsafe { params::differs_only_in_arguments(node, launch) })
    }

    /// After an error, it no longer says what the executable does.
    ///
    /// # Safety
    /// As for `description`, and that call has just made the update.
    pub unsafe fn apply(&mut self, update: Update) -> Result<Change> {
        // SAFETY: the caller's promise.
        unsafe {
            self.description()?.is_updated = true;
            let Program { source, description: Some(description), functions, holds, handles } = self else {
                unreachable!()
            };
            let (place, changed) = match update {
                Update::Kernel(handle, params) => {
                    let (place, node) = description.node(handle)?;
                    (place, params::update_kernel(node, &params, functions, source.home()))
                }
                Update::Params(handle, params) => {
                    let (place, node) = description.node(handle)?;
                    node.what = What::Params(params);
                    (place, Ok(()))
                }
                Update::Enable(handle, is_enabled) => {
                    let (place, node) = description.node(handle)?;
                    node.is_enabled = is_enabled;
                    (place, Ok(()))
                }
                Update::Child(handle, graph) => {
                    let child = source.home().describe(graph, functions)?;
                    holds.extend(Hold::for_objects(graph).filter(|new| !holds.iter().any(|old| Arc::ptr_eq(old, new))));
                    return description.replace_child(handle, child).map(Change::Nodes);
                }
                Update::Whole(graph) => {
                    let new = source.home().describe(graph, functions)?;
                    (*holds, *handles) = (Vec::from_iter(Hold::for_objects(graph)), None);
                    return Ok(description.replace(new)?.map_or(Change::Shape, Change::Nodes));
                }
                Update::Other => {
                    return Err(left_alone("the program changed it in a way that kernweld does not follow"));
                }
            };
            changed.map(|()| Change::Nodes(place..place + 1))
        }
    }
}
