//! Where the compiler gets a kernel's code: from PTX that we loaded, or from whatever another runtime loaded.

mod blocking;
mod disassembly;
mod foreign;
mod lifting;
mod setters;
mod skip;

pub(crate) use blocking::{Code, Reading, blocking_of, is_plainly_harmless, kernel_of, may_block};
pub use foreign::{Cubin, Foreign, Origin};
pub(crate) use lifting::Lifting;
pub use skip::Skip;

use crate::proof::Lifted;
use crate::{Engine, KernelSummary};
use kernweld_compiler::Kernel;
use std::sync::Arc;

#[derive(Clone)]
pub enum Source {
    Ptx(Arc<Kernel>),
    Foreign(Arc<Foreign>),
}

/// What has become of a kernel's code so far.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Unread,
    /// It is compiled from its PTX. The text says why not from its machine code, if it has any.
    Ptx(Option<String>),
    /// Its machine code is lifted, and waits for the first-use check.
    Lifted,
    /// It is lifted, and its checks so far have shown nothing either way. The text says why, and it runs as it is.
    Undecided(String),
    Proven,
    /// Why it runs as it is.
    Refused(String),
}

impl Source {
    /// As in its module.
    pub fn name(&self) -> &str {
        match self {
            Source::Ptx(kernel) => &kernel.name,
            Source::Foreign(foreign) => &foreign.name,
        }
    }

    /// What the compiler may have of it. That may take seconds to find, so it is for compile threads.
    pub(crate) fn for_compiler(&self, engine: &Engine) -> Option<Arc<Kernel>> {
        match self {
            _ if engine.settings.skip.matches(self.name()) => None,
            Source::Ptx(kernel) => Some(kernel.clone()),
            Source::Foreign(foreign) => foreign.for_compiler(engine),
        }
    }

    /// Its lifted code, if that has been made by now.
    pub(crate) fn lifted(&self) -> Option<&Lifted> {
        match self {
            Source::Ptx(_) => None,
            Source::Foreign(foreign) => foreign.lifted.get()?.as_ref().ok(),
        }
    }

    /// It never waits.
    pub(crate) fn summary(&self, engine: &Engine, nodes: Vec<u32>) -> KernelSummary {
        let identity = if let Source::Foreign(foreign) = self { Some(foreign.serial) } else { None };
        KernelSummary { identity, name: self.name().into(), standing: self.standing(engine), nodes }
    }

    fn standing(&self, engine: &Engine) -> Standing {
        match self {
            _ if engine.settings.skip.matches(self.name()) => Standing::Refused(skip::REASON.into()),
            Source::Ptx(_) => Standing::Ptx(None),
            Source::Foreign(foreign) => foreign.standing(),
        }
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.name())
    }
}
