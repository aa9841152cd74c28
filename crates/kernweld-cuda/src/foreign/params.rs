//! A graph node's parameters as data of our own, from which the node can be made again in any graph.

use crate::driver::{call, get};
use crate::template::first;
use cudarc::driver::sys::{
    self, CUDA_BATCH_MEM_OP_NODE_PARAMS, CUDA_HOST_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D,
    CUDA_MEMSET_NODE_PARAMS, CUcontext, CUevent, CUgraph, CUgraphExec, CUgraphNode, CUlaunchAttributeID,
    CUlaunchAttributeID::*, CUstreamBatchMemOpParams,
};
use kernweld_device::{Dim3, Result};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

/// Each with the number of 32-bit words in its value. Asking for one that nodes cannot have takes a microsecond.
const ATTRIBUTES: [(&str, CUlaunchAttributeID, usize); 9] = [
    ("cooperative", CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1),
    ("cluster", CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 3),
    ("priority", CU_LAUNCH_ATTRIBUTE_PRIORITY, 1),
    ("cluster_scheduling", CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, 1),
    ("access_policy_window", CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, 7),
    ("memory_domain_map", CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP, 1),
    ("memory_domain", CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, 1),
    ("shared_carveout", CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 1),
    ("device_updatable", CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, 1),
];

/// Room for any attribute's value.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C, align(8))]
struct Value([u32; 16]);

/// Those of a kernel node that differ from a new node's, each by its place in [`ATTRIBUTES`].
#[derive(Clone, Default, PartialEq)]
pub struct Attributes(Option<Arc<[(usize, Value)]>>);

#[derive(Clone, PartialEq)]
pub struct KernelParams {
    /// With no pointers to arguments.
    pub launch: CUDA_KERNEL_NODE_PARAMS,
    pub arguments: Arc<[u8]>,
    /// Where each parameter lies among the arguments.
    pub layout: Arc<[Range<usize>]>,
    pub attributes: Attributes,
}

#[derive(Clone)]
pub enum NodeParams {
    Kernel(KernelParams),
    Copy(Box<CUDA_MEMCPY3D>),
    Fill(CUDA_MEMSET_NODE_PARAMS),
    Host(CUDA_HOST_NODE_PARAMS),
    Record(CUevent),
    Wait(CUevent),
    /// With no pointer to its operations, which follow.
    MemoryOperations(CUDA_BATCH_MEM_OP_NODE_PARAMS, Vec<CUstreamBatchMemOpParams>),
}

// SAFETY: its pointers are handles and addresses, which are only ever given to the driver.
unsafe impl Send for NodeParams {}
// SAFETY: as for `Send`.
unsafe impl Sync for NodeParams {}

impl Attributes {
    /// # Safety
    /// It is a live kernel node.
    pub unsafe fn of(node: CUgraphNode) -> Attributes {
        let read = |(index, &(_, id, _)): (usize, &(&str, CUlaunchAttributeID, usize))| {
            let (mut value, mut default) = (Value::default(), Value::default());
            if id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP {
                default.0[0] = u32::from_le_bytes([0, 1, 0, 0]);
            }
            // SAFETY: the caller's promise, and there is room for any value.
            let is_known = unsafe { call!(cuGraphKernelNodeGetAttribute(node, id, (&raw mut value).cast())).is_ok() };
            (is_known && value != default).then_some((index, value))
        };
        let set: SmallVec<[_; 2]> = ATTRIBUTES.iter().enumerate().filter_map(read).collect();
        Attributes((!set.is_empty()).then(|| set.as_slice().into()))
    }

    fn iter(&self) -> impl Iterator<Item = (&'static str, CUlaunchAttributeID, &[u32], &Value)> {
        self.0.iter().flat_map(|set| set.iter()).map(|(index, value)| {
            let (name, id, words) = ATTRIBUTES[*index];
            (name, id, &value.0[..words], value)
        })
    }

    pub fn get(&self, wanted: CUlaunchAttributeID) -> Option<&[u32]> {
        self.iter().find_map(|(_, id, words, _)| (id == wanted).then_some(words))
    }

    pub fn by_name(&self) -> BTreeMap<String, Vec<u32>> {
        self.iter().map(|(name, _, words, _)| (name.into(), words.to_vec())).collect()
    }

    /// # Safety
    /// It is a live kernel node of a graph of ours.
    pub(super) unsafe fn give_to(&self, node: CUgraphNode) -> Result<()> {
        self.iter().try_for_each(|(_, id, _, value)| {
            // SAFETY: the caller's promise, and the value is as the driver wrote it.
            unsafe { call!(cuGraphKernelNodeSetAttribute(node, id, std::ptr::from_ref(value).cast())) }
        })
    }
}

impl KernelParams {
    pub fn grid(&self) -> Dim3 {
        [self.launch.gridDimX, self.launch.gridDimY, self.launch.gridDimZ]
    }

    pub fn block(&self) -> Dim3 {
        [self.launch.blockDimX, self.launch.blockDimY, self.launch.blockDimZ]
    }

    fn with_arguments<T>(&self, use_params: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let pointer = |place: &Range<usize>| self.arguments[place.start..].as_ptr().cast_mut().cast();
        let mut pointers: SmallVec<[*mut c_void; 32]> = self.layout.iter().map(pointer).collect();
        let each = if pointers.is_empty() { null_mut() } else { pointers.as_mut_ptr() };
        use_params(&CUDA_KERNEL_NODE_PARAMS { kernelParams: each, ..self.launch })
    }
}

impl NodeParams {
    /// # Safety
    /// The parameters are ones that the driver has given or accepted.
    pub unsafe fn memory_operations(params: &CUDA_BATCH_MEM_OP_NODE_PARAMS) -> NodeParams {
        // SAFETY: the caller's promise.
        let operations = (0..params.count as usize).map(|index| unsafe { *params.paramArray.add(index) }).collect();
        NodeParams::MemoryOperations(CUDA_BATCH_MEM_OP_NODE_PARAMS { paramArray: null_mut(), ..*params }, operations)
    }

    /// Whether they certainly do the same.
    pub fn is_like(&self, other: &NodeParams) -> bool {
        use NodeParams::*;
        match (self, other) {
            (Kernel(one), Kernel(other)) => one == other,
            (Copy(one), Copy(other)) => one == other,
            (Fill(one), Fill(other)) => one == other,
            (Record(one), Record(other)) | (Wait(one), Wait(other)) => one == other,
            _ => false,
        }
    }

    /// Adds such a node with no edges.
    ///
    /// # Safety
    /// The graph is ours, `context` is current, and all that the parameters name is live.
    pub(super) unsafe fn add_to(&self, graph: CUgraph, context: CUcontext) -> Result<CUgraphNode> {
        let none = first(&[]);
        // SAFETY: the caller's promise. The driver copies all parameters.
        unsafe {
            match self {
                NodeParams::Kernel(kernel) => {
                    let node = kernel.with_arguments(|params| get!(cuGraphAddKernelNode_v2(graph, none, 0, params)))?;
                    kernel.attributes.give_to(node).map(|()| node)
                }
                NodeParams::Copy(copy) => get!(cuGraphAddMemcpyNode(graph, none, 0, &**copy, context)),
                NodeParams::Fill(fill) => get!(cuGraphAddMemsetNode(graph, none, 0, fill, context)),
                NodeParams::Host(host) => get!(cuGraphAddHostNode(graph, none, 0, host)),
                NodeParams::Record(event) => get!(cuGraphAddEventRecordNode(graph, none, 0, *event)),
                NodeParams::Wait(event) => get!(cuGraphAddEventWaitNode(graph, none, 0, *event)),
                NodeParams::MemoryOperations(params, operations) => {
                    get!(cuGraphAddBatchMemOpNode(graph, none, 0, &with_operations(params, operations)))
                }
            }
        }
    }

    /// Gives them to a node of the same kind, for an executable's later launches.
    ///
    /// # Safety
    /// As for `add_to`, and the node is one of the executable's graph.
    pub(super) unsafe fn set(&self, executable: CUgraphExec, node: CUgraphNode, context: CUcontext) -> Result<()> {
        // SAFETY: the caller's promise. The driver copies all parameters.
        unsafe {
            match self {
                NodeParams::Kernel(kernel) => {
                    kernel.with_arguments(|params| call!(cuGraphExecKernelNodeSetParams_v2(executable, node, params)))
                }
                NodeParams::Copy(copy) => call!(cuGraphExecMemcpyNodeSetParams(executable, node, &**copy, context)),
                NodeParams::Fill(fill) => call!(cuGraphExecMemsetNodeSetParams(executable, node, fill, context)),
                NodeParams::Host(host) => call!(cuGraphExecHostNodeSetParams(executable, node, host)),
                NodeParams::Record(event) => call!(cuGraphExecEventRecordNodeSetEvent(executable, node, *event)),
                NodeParams::Wait(event) => call!(cuGraphExecEventWaitNodeSetEvent(executable, node, *event)),
                NodeParams::MemoryOperations(params, operations) => {
                    call!(cuGraphExecBatchMemOpNodeSetParams(executable, node, &with_operations(params, operations)))
                }
            }
        }
    }
}

/// The driver only reads the operations.
fn with_operations(
    params: &CUDA_BATCH_MEM_OP_NODE_PARAMS,
    operations: &[CUstreamBatchMemOpParams],
) -> CUDA_BATCH_MEM_OP_NODE_PARAMS {
    sys::CUDA_BATCH_MEM_OP_NODE_PARAMS { paramArray: operations.as_ptr().cast_mut(), ..*params }
}
