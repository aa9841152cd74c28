//! What the checker reports.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;

/// A mistake that checking found. It prints as a few lines for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// Which mistake it is.
    pub kind: FindingKind,
    /// A sentence that says what happened.
    pub message: String,
    /// Who made it: two places for a race or a divergent barrier, and otherwise one.
    pub places: Vec<Place>,
    /// The addresses concerned. In shared memory they count from the start of the block's.
    pub bytes: Option<Range<u64>>,
    /// For a race between nodes, an edge that would order them: from the first to the second.
    pub edge: Option<(String, String)>,
}

/// The mistakes that checking finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// Two nodes that no path orders touch the same bytes, and one of them writes.
    Race,
    /// An access lies outside every allocation, or outside the block's shared variables.
    OutOfBounds,
    /// An access lies in memory that has been freed.
    UseAfterFree,
    /// Memory is read before anything has written it.
    UninitialisedRead,
    /// An address is not a multiple of the access's size.
    Misaligned,
    /// Two threads touch the same shared memory with no barrier between them, and one of them writes.
    SharedRace,
    /// The threads of a block do not all come to the same barrier.
    DivergentBarrier,
}

/// Where something happened, as far as is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Place {
    /// What it did there, such as `reads` or `writes`.
    pub action: String,
    /// Such as `node 2/5 (kernel scale)`. Work that was submitted straight to a stream has none.
    pub node: Option<String>,
    /// The kernel, demangled.
    pub kernel: Option<String>,
    /// The block's position in its grid.
    pub block: Option<[u32; 3]>,
    /// The thread's position in its block.
    pub thread: Option<[u32; 3]>,
    /// The source file, if the kernel was built with line information.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The line in the module's PTX.
    pub ptx_line: Option<u32>,
}

pub fn demangle(name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok()).unwrap_or_else(|| name.into())
}

impl Place {
    pub(crate) fn new(action: &str, node: Option<String>, mangled: Option<&str>) -> Place {
        let kernel = mangled.map(demangle);
        let node = match mangled.zip(kernel.as_ref()) {
            // Once its executable has been destroyed, a node's name is only its number.
            Some((_, kernel)) if node.as_ref().is_some_and(|node| !node.contains('(')) => {
                node.map(|node| format!("{node} (kernel {kernel})"))
            }
            Some((mangled, kernel)) => node.map(|node| node.replacen(mangled, kernel, 1)),
            None => node,
        };
        Place { action: action.into(), node, kernel, block: None, thread: None, file: None, line: None, ptx_line: None }
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            FindingKind::Race => "race",
            FindingKind::OutOfBounds => "out of bounds",
            FindingKind::UseAfterFree => "use after free",
            FindingKind::UninitialisedRead => "uninitialised read",
            FindingKind::Misaligned => "misaligned access",
            FindingKind::SharedRace => "shared-memory race",
            FindingKind::DivergentBarrier => "divergent barrier",
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.node, &self.kernel) {
            (Some(node), _) => write!(f, "{node}")?,
            (None, Some(kernel)) => write!(f, "kernel {kernel}")?,
            (None, None) => write!(f, "a copy or fill")?,
        }
        write!(f, " {}", self.action)?;
        if let (Some(file), Some(line)) = (&self.file, self.line) {
            write!(f, " at {file}:{line}")?;
        } else if let Some(line) = self.ptx_line {
            write!(f, " at line {line} of the PTX")?;
        }
        match (self.thread, self.block) {
            (Some(thread), Some(block)) => write!(f, ", in thread {thread:?} of block {block:?}"),
            (None, Some(block)) => write!(f, ", in block {block:?}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)?;
        self.places.iter().try_for_each(|place| write!(f, "\n  {place}"))?;
        self.edge.iter().try_for_each(|(from, to)| write!(f, "\n  to fix it, add an edge from {from} to {to}"))
    }
}
