//! Kernel nodes.
#![allow(non_upper_case_globals)]

use super::node::{add, note_on, operation, set};
use super::node_in;
use crate::abi::*;
use crate::call::call;
use crate::device::MAX_ACCESS_WINDOW;
use crate::error::{Result, invalid, require};
use crate::kernel::{self, Arguments};
use kernweld::internal::{self, Launch, LaunchAttributes, View};
use kernweld::{Device, Kernel, LaunchShape, Operation, OperationKind};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The note on a kernel node. Most have none, which keeps building and updating cheap.
#[derive(Clone, Default)]
struct KernelNote {
    /// A hint, which is kept only to be read back.
    window: hipAccessPolicyWindow,
    /// The number that this attribute was set to, which the launch reduces to true or false.
    cooperative: Option<i32>,
    lent: Option<Arc<Lent>>,
}

/// The copy of a node's arguments that `hipGraphKernelNodeGetParams` lends. Programs write to it and then set it, so it
/// must not be the bytes that the node runs with, and it outlives that setting.
struct Lent {
    /// A clone shares its original's note, but needs a copy of its own.
    node: hipGraphNode_t,
    kernel: u64,
    /// The pointers, and what they point to, aligned for any argument.
    memory: Mutex<(Vec<Address>, Vec<u128>)>,
}

impl Lent {
    fn fill(&self, kernel: &Kernel, arguments: &[u8]) -> Out<Address> {
        let (pointers, words) = &mut *self.memory.lock();
        words.clear();
        words.extend(
            arguments
                .chunks(16)
                .map(|chunk| u128::from_ne_bytes(std::array::from_fn(|at| chunk.get(at).copied().unwrap_or(0)))),
        );
        pointers.clear();
        pointers.extend(internal::parameters(kernel).iter().map(|place| words.as_ptr() as u64 + place.start as u64));
        if pointers.is_empty() { Out::NULL } else { Out::lend(pointers) }
    }
}

fn launch_of(operation: &Operation) -> Result<(&Kernel, &Launch)> {
    match internal::view(operation) {
        View::Kernel(kernel, launch) => Ok((kernel, launch)),
        _ => Err(invalid!("the node is of the kind `{}`, not `kernel`", operation.kind())),
    }
}

/// A kernel node's parts.
fn parts(node: hipGraphNode_t) -> Result<(Operation, LaunchAttributes, KernelNote)> {
    let operation = operation(node, OperationKind::Kernel)?;
    let (attributes, note) = (launch_of(&operation)?.1.attributes, note_on(&operation).cloned().unwrap_or_default());
    Ok((operation, attributes, note))
}

/// Changes what a kernel node has besides its launch.
fn amend<T>(
    node: hipGraphNode_t,
    change: impl FnOnce(&Operation, &mut LaunchAttributes, &mut KernelNote) -> Result<T>,
) -> Result<T> {
    /// Threads may get a node's parameters at once, and neither may drop what the other lends.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let (operation, mut attributes, mut note) = parts(node)?;
    let result = change(&operation, &mut attributes, &mut note)?;
    kernel::ATTRIBUTES_USED.fetch_or(attributes != LaunchAttributes::default(), Relaxed);
    set(node, internal::annotate(internal::with_attributes(&operation, attributes)?, Arc::new(note)))?;
    Ok(result)
}

pub(super) fn kernel_operation(
    device: &Device,
    params: &hipKernelNodeParams,
    attributes: LaunchAttributes,
) -> Result<Operation> {
    let shape = LaunchShape::new(params.gridDim.0, params.blockDim.0).with_shared_bytes(params.sharedMemBytes);
    let arguments = Arguments { each: params.kernelParams, extra: params.extra };
    require!(params.func != 0, "`func` is null");
    let operation = kernel::launch_operation(device, params.func, shape, arguments, attributes);
    operation.map_err(|refusal| refusal.recoded(hipErrorInvalidConfiguration, hipErrorInvalidValue))
}

pub(super) fn set_kernel(device: &Device, node: hipGraphNode_t, params: &hipKernelNodeParams) -> Result {
    let (old, attributes, _) = parts(node)?;
    let new = kernel_operation(device, params, attributes)?;
    set(node, internal::note(&old).cloned().into_iter().fold(new, internal::annotate))
}

pub(super) fn set_kernel_in(
    device: &Device,
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    params: &hipKernelNodeParams,
) -> Result {
    let ((exec, node), mut attributes) = (node_in(exec, node)?, LaunchAttributes::default());
    if kernel::ATTRIBUTES_USED.load(Relaxed) {
        attributes = launch_of(&internal::executable_operation(&exec.executable, node)?)?.1.attributes;
    }
    Ok(exec.executable.set(node, &kernel_operation(device, params, attributes)?)?)
}

fn check_window(window: hipAccessPolicyWindow) -> Result<hipAccessPolicyWindow> {
    require!(window.num_bytes <= MAX_ACCESS_WINDOW as u64, "an access window has at most {MAX_ACCESS_WINDOW} bytes");
    require!((0.0..=1.0).contains(&window.hitRatio), "`hitRatio` is {}, but must be from 0 to 1", window.hitRatio);
    require!(window.hitProp <= hipAccessPropertyPersisting, "`hitProp` is not a hipAccessProperty");
    require!(window.missProp <= hipAccessPropertyStreaming, "`missProp` must be normal or streaming");
    Ok(window)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphAddKernelNode(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    params: In<hipKernelNodeParams>,
) -> hipError_t {
    call(|device| {
        add(node, graph, after, count, kernel_operation(device, &params.read("params")?, Default::default())?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphKernelNodeGetParams(node: hipGraphNode_t, params: Out<hipKernelNodeParams>) -> hipError_t {
    let describe = |operation: &Operation, _: &mut _, note: &mut KernelNote| {
        let (kernel, launch) = launch_of(operation)?;
        let id = internal::kernel_id(kernel);
        note.lent.take_if(|lent| (lent.node, lent.kernel) != (node, id));
        let lent = note.lent.get_or_insert_with(|| Arc::new(Lent { node, kernel: id, memory: Mutex::default() }));
        Ok(hipKernelNodeParams {
            func: kernel::handle_of(kernel),
            gridDim: dim3(launch.grid),
            blockDim: dim3(launch.block),
            sharedMemBytes: launch.shared_bytes,
            kernelParams: lent.fill(kernel, &launch.args),
            extra: Out::NULL,
        })
    };
    call(|_| params.give("params", || amend(node, describe)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphKernelNodeSetParams(node: hipGraphNode_t, params: In<hipKernelNodeParams>) -> hipError_t {
    call(|device| set_kernel(device, node, &params.read("params")?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecKernelNodeSetParams(
    exec: hipGraphExec_t,
    node: hipGraphNode_t,
    params: In<hipKernelNodeParams>,
) -> hipError_t {
    call(|device| set_kernel_in(device, exec, node, &params.read("params")?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphKernelNodeGetAttribute(
    node: hipGraphNode_t,
    id: hipKernelNodeAttrID,
    value: Out<hipKernelNodeAttrValue>,
) -> hipError_t {
    call(|_| {
        let ((_, attributes, note), mut found) = (parts(node)?, hipKernelNodeAttrValue::default());
        match id {
            hipLaunchAttributeAccessPolicyWindow => found.accessPolicyWindow = note.window,
            hipLaunchAttributeCooperative => {
                found.cooperative = note.cooperative.unwrap_or(attributes.cooperative.into())
            }
            hipLaunchAttributePriority => found.priority = attributes.priority,
            _ => return Err(invalid!("{id} is not a kernel node's attribute")),
        }
        value.set("value", found)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphKernelNodeSetAttribute(
    node: hipGraphNode_t,
    id: hipKernelNodeAttrID,
    value: In<hipKernelNodeAttrValue>,
) -> hipError_t {
    call(|_| {
        let value = value.read("value")?;
        amend(node, |_, attributes, note| {
            // SAFETY: `id` says which member the program has set.
            unsafe {
                match id {
                    hipLaunchAttributeAccessPolicyWindow => note.window = check_window(value.accessPolicyWindow)?,
                    hipLaunchAttributeCooperative => {
                        (attributes.cooperative, note.cooperative) = (value.cooperative != 0, Some(value.cooperative));
                    }
                    hipLaunchAttributePriority => attributes.priority = value.priority,
                    _ => return Err(invalid!("{id} is not a kernel node's attribute")),
                }
            }
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphKernelNodeCopyAttributes(from: hipGraphNode_t, to: hipGraphNode_t) -> hipError_t {
    call(|_| {
        let (_, copied, KernelNote { window, cooperative, .. }) = parts(from)?;
        amend(to, |_, attributes, note| {
            (*attributes, note.window, note.cooperative) = (copied, window, cooperative);
            Ok(())
        })
    })
}
