//! Makes one of the driver's graphs from the commands of a plan for a program's graph.
//!
//! An empty command that stands for an opaque node becomes a copy of that node, or if that is a marker, starts or ends a
//! body of a conditional node. The commands of a body lie between its markers.

use super::Layout;
use super::handles::Handles;
use super::shelf::{Copies, Shelf};
use crate::driver::Handle;
use crate::module::GpuKernel;
use crate::template::{Kind, Node, Template};
use cudarc::driver::sys::{CUgraph, CUgraphNode};
use kernweld_device::{BranchKind, Branching, Command, Edge, EdgeKind, Error, KernelRef, Result, Work, releases_early};

pub struct Rebuild<'a> {
    pub template: Template,
    /// One for each command. A marker's is its conditional node.
    pub nodes: Vec<Node>,
    pub copies: Copies,
    shelf: &'a Shelf,
    layout: &'a Layout,
    /// The graph that holds each of `nodes`.
    homes: Vec<CUgraph>,
    /// Whether a later node of its graph waits for each.
    is_awaited: Vec<bool>,
    /// The conditional nodes that are being filled, the innermost last.
    open: Vec<Open<'a>>,
    /// Set if they obey the program's handles, and not words.
    handles: Option<Handles<'a>>,
}

struct Open<'a> {
    branching: &'a Branching,
    node: CUgraphNode,
    bodies: Vec<CUgraph>,
    /// What tests its word, if it obeys one.
    testing: Option<Work<KernelRef>>,
    body: usize,
    /// The command that is that body's marker.
    entry: usize,
}

fn misplaced() -> Error {
    Error::Unsupported("a plan's launches do not nest as its conditional nodes do".into())
}

impl<'a> Rebuild<'a> {
    /// The template's context is current for as long as this is used.
    pub fn new(template: Template, copies: Copies, shelf: &'a Shelf, layout: &'a Layout) -> Rebuild<'a> {
        let (nodes, homes, is_awaited, open) = Default::default();
        Rebuild { template, nodes, copies, shelf, layout, homes, is_awaited, open, handles: None }
    }

    pub fn with(mut self, mut commands: Vec<Command<KernelRef>>) -> Result<Self> {
        self.choose_overlaps(&mut commands);
        commands.iter().try_for_each(|command| self.add(command))?;
        if self.open.is_empty() { Ok(self) } else { Err(misplaced()) }
    }

    /// Like `with`, as [`Original::with_handles`](kernweld_device::Original::with_handles) has it.
    pub fn with_handles(mut self, commands: Vec<Command<KernelRef>>, words: u64, most: u32) -> Result<Self> {
        let control = self.layout.control.as_ref().ok_or_else(misplaced)?;
        self.handles = Some(Handles::new(&mut self.template, control, words)?);
        self = self.with(commands)?;
        let (handles, last) = self.handles.take().zip(self.nodes.last()).ok_or_else(misplaced)?;
        // SAFETY: they were made in this template, and no body is open after the last command.
        unsafe { handles.read(&mut self.template, last.handle.0, most)? };
        Ok(self)
    }

    /// The node that a command runs just as it is.
    fn unchanged(&self, command: &Command<KernelRef>) -> Option<u32> {
        let [node] = command.nodes[..] else { return None };
        match &command.work {
            Work::Empty => self.shelf.has(node),
            Work::Kernel(launch) => GpuKernel::of(&launch.kernel).is_foreign(),
            Work::Copy(_) | Work::Fill(_) => false,
        }
        .then_some(node)
    }

    /// Only a kernel can be overlapped, and a kernel that runs as it is goes on overlapping the one that it did.
    fn choose_overlaps(&self, commands: &mut [Command<KernelRef>]) {
        let unchanged: Vec<_> = commands.iter().map(|command| self.unchanged(command)).collect();
        let is_kernel = |(command, node): (&Command<KernelRef>, &Option<u32>)| {
            matches!(command.work, Work::Kernel(_)) || node.is_some_and(|node| self.shelf.is_kernel(node))
        };
        let are_kernels: Vec<_> = commands.iter().zip(&unchanged).map(is_kernel).collect();
        let only_node =
            |(command, unchanged): (&Command<KernelRef>, &Option<u32>)| match (&command.work, &command.nodes[..]) {
                (Work::Kernel(launch), _) if unchanged.is_none() && releases_early(&launch.args) => None,
                (_, &[node]) => Some(node),
                _ => None,
            };
        let only_nodes: Vec<_> = commands.iter().zip(&unchanged).map(only_node).collect();
        for (command, node) in commands.iter_mut().zip(&unchanged) {
            // An opaque node may also overlap a fused kernel that stands for just that one, and lets nothing start early.
            let stands_for = if node.is_some_and(|node| self.shelf.has(node)) { &only_nodes } else { &unchanged };
            if let Some(&overlapped) = node.and_then(|node| self.layout.overlaps.get(&node))
                && let [edge] = &mut command.after[..]
                && stands_for[edge.from as usize] == Some(overlapped)
            {
                edge.kind = EdgeKind::Dependent;
            }
            let follows_other = |edge: &&mut Edge| !are_kernels[edge.from as usize];
            command.after.iter_mut().filter(follows_other).for_each(|edge| edge.kind = EdgeKind::Full);
        }
    }

    /// The graph that is being added to.
    fn home(&self) -> CUgraph {
        self.open.last().map_or(self.template.handle.0, |open| open.bodies[open.body])
    }

    fn add(&mut self, command: &Command<KernelRef>) -> Result<()> {
        let marker = if let (Work::Empty, &[node]) = (&command.work, &command.nodes[..]) { Some(node) } else { None };
        let control = self.layout.control.as_ref();
        let opened = marker.zip(control).and_then(|(node, it)| Some((it.branchings.get(&node)?, &it.test)));
        let ends_body = self.open.last().is_some_and(|open| Some(open.branching.markers[open.body + 1]) == marker);
        match opened {
            _ if ends_body => self.end_body(),
            Some((branching, test)) => self.open(command, branching, test),
            None => self.add_work(command),
        }
    }

    fn push(&mut self, handle: CUgraphNode, kind: Kind, home: CUgraph) {
        self.nodes.push(Node { handle: Handle(handle), kind, enabled: true });
        self.homes.push(home);
        self.is_awaited.push(false);
    }

    /// The nodes of the present graph that a command waits for. Its body's marker needs no edge.
    fn edges(&mut self, command: &Command<KernelRef>) -> Result<Vec<(CUgraphNode, EdgeKind)>> {
        let (home, entry) = (self.home(), self.open.last().map(|open| open.entry));
        let mut edges = Vec::new();
        for edge in command.after.iter().filter(|edge| Some(edge.from as usize) != entry) {
            if self.homes[edge.from as usize] != home {
                return Err(misplaced());
            }
            self.is_awaited[edge.from as usize] = true;
            edges.push((self.nodes[edge.from as usize].handle.0, edge.kind));
        }
        let loaded = self.handles.as_ref().and_then(|handles| handles.loaded);
        edges.extend(loaded.filter(|_| entry.is_none()).map(|node| (node, EdgeKind::Full)));
        Ok(edges)
    }

    fn add_work(&mut self, command: &Command<KernelRef>) -> Result<()> {
        if let Some(Open { branching, body, .. }) = self.open.last()
            && !command.nodes.iter().all(|node| branching.body(*body).contains(node))
        {
            return Err(misplaced());
        }
        let (home, edges, unchanged) = (self.home(), self.edges(command)?, self.unchanged(command));
        // SAFETY: `home` is the template or a body in it, and holds the edges' nodes. The shelf's owner keeps alive what it names.
        let (handle, kind) = unsafe {
            match unchanged {
                Some(node) if self.shelf.has(node) => {
                    let handle = self.copies.add(node, home, self.template.context.handle.0)?;
                    self.template.connect(home, edges, handle)?;
                    (handle, Kind::Pieces)
                }
                _ => self.template.add_after(home, &command.work, edges)?,
            }
        };
        if let Some(attributes) = unchanged.and_then(|node| self.layout.attributes.get(&node)) {
            // SAFETY: it is the kernel node that has just been added.
            unsafe { attributes.give_to(handle)? };
        }
        self.push(handle, kind, home);
        Ok(())
    }

    fn open(&mut self, command: &Command<KernelRef>, branching: &'a Branching, test: &KernelRef) -> Result<()> {
        let (home, after) = (self.home(), Vec::from_iter(self.edges(command)?.into_iter().map(|(node, _)| node)));
        let shape = (branching.kind, branching.markers.len() - 1);
        // SAFETY: `home` is the template or a body in it, and holds the edges' nodes.
        let (node, bodies, testing) = unsafe {
            if let Some(handles) = &mut self.handles {
                let (node, bodies) = self.template.add_obeying(home, handles.take(branching)?, shape, &after)?;
                (node, bodies, None)
            } else {
                let (node, bodies, testing) = self.template.add_branching(home, branching.word, shape, test, &after)?;
                (node, bodies, Some(testing))
            }
        };
        self.open.push(Open { branching, node, bodies, testing, body: 0, entry: self.nodes.len() });
        self.push(node, Kind::Pieces, home);
        Ok(())
    }

    fn end_body(&mut self) -> Result<()> {
        let (home, mut open) = (self.home(), self.open.pop().expect("a body is open"));
        let is_leaf = |index: &usize| self.homes[*index] == home && !self.is_awaited[*index];
        let leaves = (open.entry..self.nodes.len()).filter(is_leaf).map(|it| (self.nodes[it].handle.0, EdgeKind::Full));
        let (leaves, repeats) = (Vec::from_iter(leaves), open.branching.kind == BranchKind::While);
        if repeats && let Some(testing) = &open.testing {
            // SAFETY: the leaves are nodes of that body.
            unsafe { self.template.add_after(home, testing, leaves)? };
        }
        (open.body, open.entry) = (open.body + 1, self.nodes.len());
        self.push(open.node, Kind::Pieces, self.home());
        if open.body < open.bodies.len() {
            self.open.push(open);
        }
        Ok(())
    }
}
