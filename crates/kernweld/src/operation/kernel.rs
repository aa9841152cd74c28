//! Kernel launches.

use super::Action;
use crate::error::{Lift, error, refuse};
use crate::{Kernel, Operation, Result};
use kernweld_graph::{Launch, LaunchAttributes};
use std::sync::Arc;

/// The threads of a kernel launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LaunchShape {
    /// Blocks in x, y and z.
    pub grid: [u32; 3],
    /// Each block's threads in x, y and z.
    pub block: [u32; 3],
    /// Each block's dynamic shared memory.
    pub shared_bytes: u32,
}

impl LaunchShape {
    /// A grid of blocks in three dimensions.
    #[inline]
    pub const fn new(grid: [u32; 3], block: [u32; 3]) -> LaunchShape {
        LaunchShape { grid, block, shared_bytes: 0 }
    }

    /// A row of `blocks`, each a row of `threads`.
    pub const fn linear(blocks: u32, threads: u32) -> LaunchShape {
        LaunchShape::new([blocks, 1, 1], [threads, 1, 1])
    }

    /// The fewest blocks of `block` threads that cover `threads` in each dimension. Where a block does not divide that,
    /// the kernel must ignore the threads past the end.
    ///
    /// ```
    /// assert_eq!(kernweld::LaunchShape::covering([1000, 16, 1], [256, 4, 1]).grid, [4, 4, 1]);
    /// ```
    pub fn covering(threads: [u32; 3], block: [u32; 3]) -> LaunchShape {
        LaunchShape::new([0, 1, 2].map(|axis| threads[axis].div_ceil(block[axis].max(1))), block)
    }

    /// The same, with dynamic shared memory.
    #[must_use]
    #[inline]
    pub const fn with_shared_bytes(self, shared_bytes: u32) -> LaunchShape {
        LaunchShape { shared_bytes, ..self }
    }
}

impl Operation {
    /// Launches `kernel`, given the bytes of each argument, such as `&address.to_ne_bytes()`. Their number and sizes
    /// are checked against the kernel's parameters.
    ///
    /// # Safety
    /// See [raw operations](Operation#raw-operations). That covers all that the kernel touches with these arguments.
    pub unsafe fn raw_kernel(kernel: &Kernel, shape: LaunchShape, arguments: &[&[u8]]) -> Result<Operation> {
        let (name, parameters) = (kernel.name(), &kernel.entry().parameters);
        if arguments.len() != parameters.len() {
            refuse!(InvalidValue, "kernel {name} takes {} arguments, not {}", parameters.len(), arguments.len());
        }
        let mut packed: Arc<[u8]> = std::iter::repeat_n(0, argument_bytes(kernel)).collect();
        let bytes = Arc::get_mut(&mut packed).expect("it is new");
        for (index, (argument, place)) in arguments.iter().zip(parameters).enumerate() {
            let (given, wanted) = (argument.len(), place.len());
            if given != wanted {
                refuse!(InvalidValue, "argument {index} of kernel {name} must have {wanted} bytes, not {given}");
            }
            bytes[place.clone()].copy_from_slice(argument);
        }
        // SAFETY: the caller makes the same promise.
        unsafe { packed_kernel(kernel, shape, packed, LaunchAttributes::default()) }
    }
}

#[inline]
pub(crate) fn argument_bytes(kernel: &Kernel) -> usize {
    kernel.entry().parameters.last().map_or(0, |last| last.end)
}

/// A launch whose arguments are laid out as [`parameters`](crate::internal::parameters) says. Padding after the last
/// is ignored.
///
/// # Safety
/// As for [`Operation::raw_kernel`].
pub unsafe fn packed_kernel(
    kernel: &Kernel,
    LaunchShape { grid, block, shared_bytes }: LaunchShape,
    arguments: Arc<[u8]>,
    attributes: LaunchAttributes,
) -> Result<Operation> {
    let (entry, wanted) = (kernel.entry(), argument_bytes(kernel));
    if let Err(refusal) = entry.limits.check(grid, block, shared_bytes).lift() {
        return Err(error(refusal.kind(), format!("kernel {}: {refusal}", kernel.name())));
    }
    if arguments.len() < wanted {
        refuse!(InvalidValue, "kernel {} takes {wanted} bytes of arguments, not {}", kernel.name(), arguments.len());
    }
    let args = if arguments.len() == wanted { arguments } else { arguments[..wanted].into() };
    let launch = Launch { kernel: entry.id, grid, block, shared_bytes, args, attributes };
    Ok(Operation::new(Some(kernel.device()), Action::Kernel(kernel.clone(), launch)))
}

/// The same launch, label and note, with other attributes.
pub fn with_attributes(operation: &Operation, attributes: LaunchAttributes) -> Result<Operation> {
    let mut changed = operation.clone();
    let Action::Kernel(_, launch) = &mut Arc::make_mut(&mut changed.0).action else {
        refuse!(InvalidValue, "only a kernel has launch attributes, and this is: {operation}");
    };
    launch.attributes = attributes;
    Ok(changed)
}
