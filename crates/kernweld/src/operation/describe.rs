//! Operations in words, for errors and drawings.

use super::{Action, Side};
use crate::{Operation, OperationKind};
use kernweld_graph::Extent;
use std::fmt;

impl OperationKind {
    /// Our word for it, and HIP's, which tools look for in drawings.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Kernel => ("kernel", "KERNEL"),
            Self::Copy => ("copy", "MEMCPY"),
            Self::Fill => ("fill", "MEMSET"),
            Self::Empty => ("empty", "EMPTY"),
            Self::Host => ("host function", "HOST"),
            Self::Child => ("child graph", "GRAPH"),
            Self::Record => ("event record", "EVENT_RECORD"),
            Self::Wait => ("event wait", "EVENT_WAIT"),
            Self::Allocate => ("allocation", "MEM_ALLOC"),
            Self::Free => ("free", "MEM_FREE"),
            Self::If => ("if", "IF"),
            Self::While => ("while", "WHILE"),
        }
    }
}

impl fmt::Display for OperationKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.words().0)
    }
}

/// Prints its kind, its kernel's name and its label.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.kind())?;
        if let Action::Kernel(kernel, _) = self.action() {
            write!(f, " {}", kernel.name())?;
        }
        self.label().map_or(Ok(()), |label| write!(f, " {label:?}"))
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Operation({self})")
    }
}

impl Operation {
    /// The lines of its box in a drawing.
    pub(crate) fn caption(&self) -> String {
        let details = match self.action() {
            Action::Kernel(kernel, launch) => {
                let (name, shared) = (kernel.name(), launch.shared_bytes);
                format!("\n{name}\ngrid {:?}, block {:?}, {shared} shared bytes", launch.grid, launch.block)
            }
            Action::Copy { transfer, to, from } => {
                let (size, source, destination) = (size(transfer.extent), transfer.from.address, transfer.to.address);
                format!(" {}to{}\n{size} from {source:#x} to {destination:#x}", letter(*from), letter(*to))
            }
            Action::Fill(fill) => {
                let digits = 2 + 2 * usize::from(fill.element_bytes);
                format!("\n{} at {:#x} with {:#0digits$x}", size(fill.extent), fill.to.address, fill.value)
            }
            Action::Memory(step) => format!("\n{} bytes at {:#x}", step.bytes, step.address()),
            Action::Conditional(conditional) => format!("\nthe word at {:#x} is not 0", conditional.condition.address),
            _ => String::new(),
        };
        let label = self.label().map_or(String::new(), |label| format!("\n{label}"));
        format!("{}{details}{label}", self.kind().words().1)
    }
}

fn letter(side: Side) -> char {
    match side {
        Side::Pageable | Side::Pinned => 'H',
        Side::Device => 'D',
        Side::Array => 'A',
    }
}

fn size(Extent { row_bytes, rows, slices }: Extent) -> String {
    if rows == 1 && slices == 1 {
        format!("{row_bytes} bytes")
    } else {
        format!("{row_bytes} bytes x {rows} x {slices}")
    }
}
