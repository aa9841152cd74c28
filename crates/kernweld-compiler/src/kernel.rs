//! A user's kernel, as the compiler knows it.

use kernweld_ptx::{Module, Word};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Made once for each loaded kernel. Making one is cheap: it is analysed when first compiled.
#[derive(Debug)]
pub struct Kernel {
    pub module: Arc<Module>,
    pub name: Word,
    /// The device addresses of the module's `.global` and `.const` variables.
    pub variables: Arc<BTreeMap<Word, u64>>,
}

impl Kernel {
    pub fn new(module: Arc<Module>, name: Word, variables: Arc<BTreeMap<Word, u64>>) -> Kernel {
        Kernel { module, name, variables }
    }
}
