//! A user's kernel, and what is learnt of it before its pointers are known.

mod analysis;
mod motion;
pub(crate) mod origin;
mod piece;
pub(crate) mod rehearsal;
mod summarise;
pub(crate) mod summary;

pub(crate) use analysis::Analysis;
pub(crate) use motion::{Motion, Reliance};
pub(crate) use piece::{Piece, Pieces, Variables};

use crate::Obstacle;
use kernweld_ir as ir;
use kernweld_ir::analysis::{Effects, Flow, Loops};
use kernweld_ptx::{Module, Word};
use std::sync::{Arc, OnceLock};

/// Made once for each loaded kernel. Making one is cheap: it is read when first compiled.
#[derive(Debug)]
pub struct Kernel {
    pub name: Word,
    /// The device addresses of the module's `.global` and `.const` variables.
    pub variables: Arc<Variables>,
    source: Source,
    code: OnceLock<Result<Code, Obstacle>>,
    may_wait: OnceLock<bool>,
}

#[derive(Debug)]
enum Source {
    Ptx(Arc<Module>),
    Lifted(Arc<ir::Kernel>),
}

/// A kernel's code for any launch.
#[derive(Debug)]
pub struct Code {
    pub ir: Arc<ir::Kernel>,
    pub pieces: Pieces,
    /// Why its arithmetic could change if it were assembled again.
    pub doubt: Option<Obstacle>,
}

impl Kernel {
    pub fn new(module: Arc<Module>, name: Word, variables: Arc<Variables>) -> Kernel {
        Kernel { name, variables, source: Source::Ptx(module), code: OnceLock::new(), may_wait: OnceLock::new() }
    }

    pub fn lifted(code: Arc<ir::Kernel>, variables: Arc<Variables>) -> Kernel {
        Kernel {
            name: code.header.name.clone(),
            variables,
            source: Source::Lifted(code),
            code: OnceLock::new(),
            may_wait: OnceLock::new(),
        }
    }

    pub fn module(&self) -> Option<&Arc<Module>> {
        if let Source::Ptx(module) = &self.source { Some(module) } else { None }
    }

    pub fn lifted_code(&self) -> Option<&Arc<ir::Kernel>> {
        if let Source::Lifted(code) = &self.source { Some(code) } else { None }
    }

    /// Its IR, whatever it came from.
    pub fn ir(&self) -> Result<&Arc<ir::Kernel>, &Obstacle> {
        self.code().map(|code| &code.ir)
    }

    /// The same, if assembling it again gives the same arithmetic.
    pub fn exact_ir(&self) -> Result<&Arc<ir::Kernel>, &Obstacle> {
        self.code().and_then(|code| code.doubt.as_ref().map_or(Ok(&code.ir), Err))
    }

    /// Whether two runs may give different bytes. That is not known of one that cannot be read.
    pub fn depends_on_timing(&self) -> bool {
        let Ok(code) = self.ir() else { return false };
        let flow = Flow::new(code);
        Loops::new(code, &flow).is_ok_and(|loops| Effects::of(code, &flow, &loops).depends_on_timing)
    }

    /// Whether some launch of it may wait for another kernel or the host. One that cannot be read may.
    pub fn may_wait(&self) -> bool {
        let polls = |code: &Arc<ir::Kernel>| {
            let flow = Flow::new(code);
            Loops::new(code, &flow).map_or(true, |loops| Effects::of(code, &flow, &loops).polls)
        };
        *self.may_wait.get_or_init(|| self.ir().map_or(true, polls))
    }

    /// All of some arguments that its footprint can depend on.
    pub fn steering(&self, args: &[u8]) -> Vec<u64> {
        let Ok(Code { ir, pieces, .. }) = self.code() else { return Vec::new() };
        // What passes through local memory may steer once the kernel is specialised.
        if pieces.are_indexed || ir.header.local_bytes > 0 {
            return args.iter().map(|&byte| byte.into()).collect();
        }
        pieces.iter().filter(|(_, steers)| *steers).map(|(piece, _)| piece.value(args)).collect()
    }

    /// Its code, or why it must run as it is and keep its edges.
    pub(crate) fn code(&self) -> Result<&Code, &Obstacle> {
        self.code.get_or_init(|| self.read()).as_ref()
    }

    fn read(&self) -> Result<Code, Obstacle> {
        let (ir, doubt) = match &self.source {
            Source::Lifted(code) => (code.clone(), None),
            Source::Ptx(module) => {
                let imported = ir::ptx::import(module, &self.name)?;
                (Arc::new(imported.kernel), imported.doubt.map(Obstacle::from))
            }
        };
        Ok(Code { pieces: Pieces::of(&ir, &self.variables)?, ir, doubt })
    }
}
