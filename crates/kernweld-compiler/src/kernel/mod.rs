//! A user's kernel, and all that can be learnt of it without knowing its arguments.

pub(crate) mod cfg;
mod divergence;
pub(crate) mod flatten;
pub(crate) mod instruction;
pub(crate) mod origin;
pub(crate) mod rounding;
pub(crate) mod summarise;
pub(crate) mod summary;
mod traits;

pub(crate) use divergence::Convergence;
pub(crate) use traits::Traits;

use crate::Obstacle;
use kernweld_ptx::{Module, Reg, Word};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// Made once for each loaded kernel. Making one is cheap: it is analysed when first compiled.
#[derive(Debug)]
pub struct Kernel {
    pub module: Arc<Module>,
    pub name: Word,
    /// The device addresses of the module's `.global` and `.const` variables.
    pub variables: Arc<BTreeMap<Word, u64>>,
    analysis: OnceLock<Result<Analysis, Obstacle>>,
}

#[derive(Debug)]
pub(crate) struct Analysis {
    pub code: flatten::Code,
    pub cfg: cfg::Cfg,
    pub summary: summary::Summary,
    pub traits: Traits,
    pub convergence: Convergence,
    /// The operands of approximate instructions that were not constants in the original, or why the kernel's
    /// arithmetic could change if it were assembled again.
    pub unfoldable: Result<FxHashSet<Reg>, Obstacle>,
    /// Registers whose values come from memory, so that the assembler can never know them.
    pub loaded: FxHashSet<Reg>,
    sites: FxHashMap<(usize, usize), u32>,
    pub version: (u32, u32),
    pub sm: u32,
}

impl Analysis {
    pub fn loop_instructions(&self, index: usize) -> usize {
        self.cfg.loops[index].blocks.iter().map(|&block| self.code.blocks[block].instructions.len() + 1).sum()
    }

    /// Whether it has instructions that the assembler expands into branches, which it does not move loads across.
    pub fn has_hidden_branches(&self) -> bool {
        self.traits.divisions > 2
    }

    /// The index of the site that an instruction is.
    pub fn site_at(&self, block: usize, index: usize) -> Option<u32> {
        self.sites.get(&(block, index)).copied()
    }
}

impl Kernel {
    pub fn new(module: Arc<Module>, name: Word, variables: Arc<BTreeMap<Word, u64>>) -> Kernel {
        Kernel { module, name, variables, analysis: OnceLock::new() }
    }

    /// The analysis, or why the kernel must run as it is and keep its edges.
    pub(crate) fn analysis(&self) -> Result<&Analysis, &Obstacle> {
        self.analysis.get_or_init(|| self.analyse()).as_ref()
    }

    fn analyse(&self) -> Result<Analysis, Obstacle> {
        let code = flatten::flatten(&self.module, &self.name, &self.variables)?;
        let cfg = cfg::Cfg::new(&code)?;
        let architecture = self.module.target.first().and_then(|target| target.strip_prefix("sm_"));
        let sm = architecture.and_then(|number| number.trim_end_matches(char::is_alphabetic).parse().ok());
        let summary = summarise::summarise(&code, &cfg)?;
        Ok(Analysis {
            sites: summary.sites.iter().map(|site| (site.block, site.index)).zip(0..).collect(),
            traits: Traits::of(&code, &cfg, &summary)?,
            summary,
            loaded: rounding::loaded(&code),
            convergence: divergence::convergence(&code, &cfg),
            unfoldable: rounding::unfoldable(&code),
            version: self.module.version,
            sm: sm.ok_or_else(|| Obstacle::because_it("has no known target"))?,
            code,
            cfg,
        })
    }
}
