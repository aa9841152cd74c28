//! Prebuilt work as an instantiated graph of the driver's. The context is current in every call.

use crate::context::Context;
use crate::driver::{Handle, call, get};
use crate::foreign::shelf::Copies;
use crate::garbage::Object;
use crate::memory_ops::{copy_params, fill_params, is_linear, is_unpinned};
use crate::reserve::{Taken, branches};
use crate::template::{Kind, Node, Template};
use crate::{launch, pieces};
use cudarc::driver::sys::{CUgraphExec_st, CUgraphInstantiate_flags, CUstream};
use kernweld_device::{Command, Conditional, Edge, EdgeKind, Error, KernelRef, Result, Stage, Work};
use std::borrow::Cow;
use std::sync::Arc;

pub struct Graph {
    /// Kept because updates name its nodes.
    template: Template,
    executable: Handle<CUgraphExec_st>,
    /// One for each command that can be updated.
    nodes: Vec<Node>,
    /// Its copies of a program's nodes.
    copies: Option<Copies>,
    _taken: Option<Taken>,
}

fn in_a_line(commands: &[Command<KernelRef>]) -> Vec<Command<KernelRef>> {
    let after = |index: u32| index.checked_sub(1).map(|from| Edge { from, kind: EdgeKind::Full }).into_iter().collect();
    (0..).zip(commands).map(|(index, command)| Command { after: after(index), ..command.clone() }).collect()
}

fn branches_within(conditional: &Conditional) -> usize {
    let of = |stage: &Stage| match stage {
        Stage::Commands(commands) => branches(commands),
        Stage::Conditional(inner) => branches_within(inner),
    };
    2 + conditional.body.iter().map(of).sum::<usize>()
}

impl Graph {
    pub fn new(context: &Arc<Context>, commands: &[Command<KernelRef>]) -> Result<Graph> {
        let count = branches(commands);
        let (commands, count, leave) = match context.leave_to_take(count) {
            // None of them can block, so any order that keeps their edges will do.
            None => (in_a_line(commands).into(), 1, context.leave_to_take(1)),
            leave => (Cow::Borrowed(commands), count, leave),
        };
        let mut template = Template::new(context, true)?;
        // SAFETY: the graph is the template itself.
        let nodes = unsafe { template.add_all(template.handle.0, &commands, &[])? };
        let graph = Graph::instantiate(template, nodes)?.having(count);
        drop(leave);
        Ok(graph)
    }

    /// The driver has conditional nodes, and `test` is their kernel.
    pub fn conditional(context: &Arc<Context>, conditional: &Conditional, test: &KernelRef) -> Result<Graph> {
        let count = branches_within(conditional);
        let _leave = context.leave_to_take(count);
        let build = |overlaps| {
            let mut template = Template::new(context, overlaps)?;
            // SAFETY: the graph is the template itself.
            unsafe { template.add_conditional(template.handle.0, conditional, test, &[])? };
            Ok(Graph::instantiate(template, Vec::new())?.having(count))
        };
        // The driver does not promise to take dependent launches in a body.
        build(true).or_else(|_: Error| build(false))
    }

    pub fn instantiate(template: Template, nodes: Vec<Node>) -> Result<Graph> {
        let by_node = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0.into();
        // SAFETY: the template is complete.
        let executable = unsafe {
            get!(cuGraphInstantiateWithFlags(template.handle.0, if template.has_priorities { by_node } else { 0 }))?
        };
        Ok(Graph { template, executable: Handle(executable), nodes, copies: None, _taken: None })
    }

    fn having(mut self, branches: usize) -> Graph {
        self._taken = Some(self.template.context.take_streams(branches));
        self
    }

    pub fn following(mut self, copies: Copies) -> Graph {
        self.copies = Some(copies);
        self
    }

    /// # Safety
    /// The stream is live, and the memory that the commands touch stays so until they have run.
    pub unsafe fn enqueue(&mut self, stream: CUstream) -> Result<()> {
        let (executable, context) = (self.executable.0, self.template.context.handle.0);
        // SAFETY: the caller's promise, and the copies are this graph's.
        unsafe {
            self.copies.iter_mut().try_for_each(|copies| copies.catch_up(executable, context))?;
            call!(cuGraphLaunch(executable, stream))
        }
    }

    pub fn update(&mut self, command: u32, work: &Work<KernelRef>) -> Result<bool> {
        let Some(&Node { handle: Handle(node), kind, enabled }) = self.nodes.get(command as usize) else {
            return Ok(false);
        };
        let (executable, context) = (self.executable.0, self.template.context.handle.0);
        let as_kernel = self.template.context.as_kernel(work);
        let work = as_kernel.as_ref().unwrap_or(work);
        // SAFETY: the node is the template's and of the kind that each call needs, and the driver copies all parameters.
        let outcome = unsafe {
            match (kind, work) {
                (Kind::Empty, Work::Empty) => return Ok(true),
                // Not a fill: with driver 580, launching a graph in which one is disabled can fail with error 719. That is
                // rare on an idle GPU, and all but certain on one that another process is using.
                (Kind::Kernel(_) | Kind::Copy, Work::Empty) => Ok(()),
                (Kind::Kernel(attributes), Work::Kernel(launch)) if attributes == launch.attributes => {
                    self.template.keep(&launch.kernel);
                    launch::with_params(launch, |params| {
                        call!(cuGraphExecKernelNodeSetParams_v2(executable, node, params))
                    })
                }
                (Kind::Copy, Work::Copy(copy)) => match &pieces::of_copy(copy)[..] {
                    [piece] if is_linear(piece.extent) && !is_unpinned(piece.from.address)? => {
                        call!(cuGraphExecMemcpyNodeSetParams(executable, node, &copy_params(piece)?, context))
                    }
                    _ => return Ok(false),
                },
                (Kind::Fill, Work::Fill(fill)) => match &pieces::of_fill(fill)[..] {
                    [piece] => call!(cuGraphExecMemsetNodeSetParams(executable, node, &fill_params(piece), context)),
                    _ => return Ok(false),
                },
                _ => return Ok(false),
            }
        };
        let enable = !matches!(work, Work::Empty);
        let switch = |()| match enable == enabled {
            true => Ok(()),
            // SAFETY: it is a kernel or copy node of the template.
            false => unsafe { call!(cuGraphNodeSetEnabled(executable, node, enable.into())) },
        };
        match outcome.and_then(switch) {
            Ok(()) => {
                self.nodes[command as usize].enabled = enable;
                Ok(true)
            }
            // Which changes the driver takes depends on the resources that it gave the node.
            Err(Error::Driver(_) | Error::Unsupported(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is ours alone, and the driver lets launches in flight finish.
        unsafe { self.template.discard(Object::Executable(self.executable)) };
    }
}
