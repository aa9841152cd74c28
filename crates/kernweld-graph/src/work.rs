//! What a node does, in the terms that the compiler and the devices share: plain addresses and bytes.

use std::ops::Range;
use std::sync::Arc;

/// Names a loaded kernel. Never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelId(pub u64);

/// The size of a grid in blocks, or of a block in threads: x, y, z.
pub type Dim3 = [u32; 3];

/// One kernel launch. `K` names the kernel: by id in a graph, and by loaded code on a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch<K = KernelId> {
    pub kernel: K,
    pub grid: Dim3,
    pub block: Dim3,
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// The arguments, laid out as the kernel's parameters are.
    pub args: Arc<[u8]>,
    pub attributes: LaunchAttributes,
}

/// A launch with any attribute set is never fused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LaunchAttributes {
    /// All blocks run at once.
    pub cooperative: bool,
    pub priority: i32,
}

/// The first byte of a box of memory, and the distances in bytes between its rows and between its slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pitched {
    pub address: u64,
    pub row_pitch: u64,
    pub slice_pitch: u64,
}

impl Pitched {
    /// From the first byte of a box that starts here to its last.
    pub fn span(self, Extent { row_bytes, rows, slices }: Extent) -> Range<u64> {
        self.address..self.address + (slices - 1) * self.slice_pitch + (rows - 1) * self.row_pitch + row_bytes
    }
}

/// The size of a box of memory. No side is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    pub row_bytes: u64,
    pub rows: u64,
    pub slices: u64,
}

/// A copy between any two kinds of memory: host and device share one address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub to: Pitched,
    pub from: Pitched,
    pub extent: Extent,
}

impl Transfer {
    /// Of one run of bytes.
    pub fn linear(to: u64, from: u64, bytes: u64) -> Transfer {
        let [to, from] = [to, from].map(|address| Pitched { address, row_pitch: bytes, slice_pitch: bytes });
        Transfer { to, from, extent: Extent { row_bytes: bytes, rows: 1, slices: 1 } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fill {
    pub to: Pitched,
    pub extent: Extent,
    /// The low `element_bytes` bytes are repeated.
    pub value: u32,
    /// 1, 2 or 4.
    pub element_bytes: u8,
}

/// Work that a device can prebuild.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work<K = KernelId> {
    Kernel(Launch<K>),
    Copy(Transfer),
    Fill(Fill),
    /// Only orders its neighbours. A disabled node is this too.
    Empty,
}

impl<K> Work<K> {
    /// The same work, with its kernel named in another way.
    pub fn map_kernel<L>(self, name: impl FnOnce(K) -> L) -> Work<L> {
        match self {
            Work::Kernel(Launch { kernel, grid, block, shared_bytes, args, attributes }) => {
                Work::Kernel(Launch { kernel: name(kernel), grid, block, shared_bytes, args, attributes })
            }
            Work::Copy(copy) => Work::Copy(copy),
            Work::Fill(fill) => Work::Fill(fill),
            Work::Empty => Work::Empty,
        }
    }
}
