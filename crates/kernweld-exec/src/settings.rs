//! How executables are compiled and run.

use kernweld_compiler::{Level, Strategy, Target};
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub level: Level,
    /// Compile on the calling thread, and always run the first strategy's plan.
    pub wait: bool,
    /// The folder of the disk cache.
    pub cache: Option<PathBuf>,
    /// Plan for this target and not for the device's own. Implies `wait`.
    pub plan_for: Option<Target>,
    /// Compile with this strategy alone, and use its plan without timing it.
    pub strategy: Option<Strategy>,
    /// Run node for node, and check every access against the footprint that the compiler predicts.
    pub audit: bool,
    /// A folder that gets the PTX of every generated kernel.
    pub dump: Option<PathBuf>,
    /// Describe each executable's plan on standard error. Implies `wait`.
    pub explain: Option<Explain>,
    /// A trace implies `wait`, since it would spoil the timing of candidates.
    pub inspect: crate::Inspect,
    /// The kernels to leave as they are.
    pub skip: crate::Skip,
    pub machine_code: MachineCode,
    /// Repeated launches are never held back.
    pub never_holds: bool,
    /// A mistake to put into all lifted code, for tests of the first-use check.
    pub plant: Option<crate::Plant>,
}

/// What is done with another runtime's machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MachineCode {
    /// Nothing, since there will be no launch on which to check it.
    #[default]
    Left,
    /// It is lifted, and used once it has passed the first-use check.
    Checked,
    /// It is lifted for a plan that is never loaded.
    Planned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Explain {
    Text,
    /// One line for each graph.
    Json,
}

impl Settings {
    pub(crate) fn waits(&self) -> bool {
        self.wait || self.plan_for.is_some() || self.explain.is_some() || self.inspect.trace.is_some()
    }

    /// Whether anything is wanted of a graph by its first launch.
    pub fn is_eager(&self) -> bool {
        self.waits()
    }

    pub(crate) fn compiles(&self) -> bool {
        self.level != Level::Plain && !self.audit
    }
}

/// The names that [`target_named`] knows.
pub const TARGET_NAMES: [&str; 5] = ["sm_70", "sm_80", "sm_86", "sm_89", "sm_90"];

/// A well-known GPU of an architecture: V100, A100, RTX 3090, RTX 4090 or H100.
pub fn target_named(name: &str) -> Option<Target> {
    let (sm, processors, shared_kib) = match name {
        "sm_70" => (70, 80, 96),
        "sm_80" => (80, 108, 163),
        "sm_86" => (86, 82, 99),
        "sm_89" => (89, 128, 99),
        "sm_90" => (90, 132, 227),
        _ => return None,
    };
    Some(Target { sm: Some(sm), processors, shared_bytes: shared_kib << 10 })
}
