//! Prebuilt commands: a driver graph, or a few kernels that go straight to the stream.

use crate::context::Context;
use crate::foreign::lent::Lent;
use crate::graph::Graph;
use crate::launch;
use crate::pages::Reservations;
use cudarc::driver::sys::CUstream;
use kernweld_device::{Command, Conditional, EdgeKind, KernelRef, Launch, Namer, Prebuilt, Result, Stage, Work};
use parking_lot::Mutex;
use std::sync::Arc;

/// The longest line of kernels that is launched without a graph.
const MOST_DIRECT: usize = 1;

pub struct GpuPrebuilt {
    context: Arc<Context>,
    form: Mutex<Form>,
    pub suspects: Arc<Suspects>,
}

pub enum Form {
    /// Each with its edge from the one before. A disabled one is `None`.
    Direct(Vec<(Option<Launch<KernelRef>>, EdgeKind)>),
    Graph(Graph),
    /// An executable of CUDA code's, which is run only during that code's own launch of it.
    Lent(Arc<Lent>),
}

/// The nodes that a fault during a run may have come from. The driver does not say which.
pub struct Suspects {
    nodes: Vec<u32>,
    namer: Namer,
}

impl Suspects {
    pub fn describe(&self) -> String {
        format!("{}{}", if self.nodes.len() > 1 { "one of " } else { "" }, (self.namer)(&self.nodes))
    }
}

fn as_line(commands: &[Command<KernelRef>]) -> Option<Vec<(Option<Launch<KernelRef>>, EdgeKind)>> {
    let step = |(index, command): (u32, &Command<KernelRef>)| match (&command.work, &command.after[..]) {
        (Work::Kernel(launch), []) if index == 0 => Some((Some(launch.clone()), EdgeKind::Full)),
        (Work::Kernel(launch), [edge]) if edge.from + 1 == index => Some((Some(launch.clone()), edge.kind)),
        _ => None,
    };
    (commands.len() <= MOST_DIRECT).then(|| (0..).zip(commands).map(step).collect())?
}

impl GpuPrebuilt {
    pub fn new(context: &Arc<Context>, commands: Vec<Command<KernelRef>>, namer: Namer) -> Result<GpuPrebuilt> {
        let _relaxed = context.enter_relaxed()?;
        let _cover = Reservations::cover(context, commands.iter().map(|command| &command.work))?;
        let form = match as_line(&commands) {
            Some(line) => Form::Direct(line),
            None => Form::Graph(Graph::new(context, &commands)?),
        };
        let nodes = commands.iter().flat_map(|command| command.nodes.iter().copied()).collect();
        Ok(GpuPrebuilt {
            context: context.clone(),
            form: Mutex::new(form),
            suspects: Arc::new(Suspects { nodes, namer }),
        })
    }

    /// For a stream of CUDA code's, where faults are the driver's to report.
    pub fn unnamed(context: &Arc<Context>, form: Form) -> Arc<dyn Prebuilt> {
        let suspects = Arc::new(Suspects { nodes: Vec::new(), namer: Arc::new(|_| "a CUDA graph".into()) });
        Arc::new(GpuPrebuilt { context: context.clone(), form: Mutex::new(form), suspects })
    }

    pub fn conditional(
        context: &Arc<Context>,
        conditional: &Conditional,
        test: &KernelRef,
        namer: Namer,
    ) -> Result<GpuPrebuilt> {
        let _relaxed = context.enter_relaxed()?;
        let (mut all, mut stages) = (Vec::new(), Vec::from_iter(&conditional.body));
        while let Some(stage) = stages.pop() {
            match stage {
                Stage::Commands(commands) => all.extend(commands),
                Stage::Conditional(inner) => stages.extend(&inner.body),
            }
        }
        let _cover = Reservations::cover(context, all.iter().map(|command| &command.work))?;
        let form = Mutex::new(Form::Graph(Graph::conditional(context, conditional, test)?));
        let mut nodes: Vec<u32> = all.iter().flat_map(|command| command.nodes.iter().copied()).collect();
        nodes.sort_unstable();
        Ok(GpuPrebuilt { context: context.clone(), form, suspects: Arc::new(Suspects { nodes, namer }) })
    }

    /// # Safety
    /// The stream is live, its context is current, and the memory that the commands touch stays live until they have run.
    pub unsafe fn enqueue(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &mut *self.form.lock() {
                Form::Graph(graph) => graph.enqueue(stream),
                Form::Lent(executable) => executable.enqueue(&self.context, stream),
                Form::Direct(line) => line.iter().try_for_each(|(launch, edge)| {
                    launch.iter().try_for_each(|launch| launch::enqueue(launch, *edge, stream))
                }),
            }
        }
    }
}

impl Prebuilt for GpuPrebuilt {
    fn update(&self, command: u32, work: &Work<KernelRef>) -> Result<bool> {
        self.context.enter()?;
        let _cover = Reservations::cover(&self.context, [work].into_iter())?;
        match (&mut *self.form.lock(), work) {
            (Form::Graph(graph), _) => return graph.update(command, work),
            (Form::Direct(line), Work::Kernel(launch)) => line[command as usize].0 = Some(launch.clone()),
            (Form::Direct(line), Work::Empty) => line[command as usize].0 = None,
            (Form::Direct(_), Work::Copy(_) | Work::Fill(_)) | (Form::Lent(_), _) => return Ok(false),
        }
        Ok(true)
    }
}
