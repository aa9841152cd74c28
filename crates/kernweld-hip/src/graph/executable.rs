//! Executables.

use super::node::{locate, node_handle, unchecked};
use super::{OWNED, get};
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, failure, require};
use crate::handle::Table;
use crate::stream;
use kernweld::{Device, Error, ErrorKind, Executable, Graph, Node, internal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) static EXECUTABLES: Table<Exec> = Table::new("an executable graph", hipErrorInvalidValue);

pub(crate) struct Exec {
    pub executable: Executable,
    /// No graph and no other executable has the same.
    pub id: u32,
    flags: u64,
    /// The id of its graph and, if the program owns that, whether it is [intact](super::Owned::intact).
    source: (u32, Option<Arc<AtomicBool>>),
}

/// An executable, and a node that has not been destroyed. Whether the node is in it is for the executable to say.
pub(super) fn node_in(exec: hipGraphExec_t, handle: hipGraphNode_t) -> Result<(Arc<Exec>, Node)> {
    let (exec, (graph, node)) = (EXECUTABLES.get(exec)?, unchecked(handle));
    if !matches!(&exec.source, (id, Some(intact)) if *id == graph && intact.load(Relaxed)) {
        locate(handle)?;
    }
    Ok((exec, node))
}

const AUTO_FREE: u64 = hipGraphInstantiateFlagAutoFreeOnLaunch as u64;
const UPLOAD: u64 = hipGraphInstantiateFlagUpload as u64;
const DEVICE_LAUNCH: u64 = hipGraphInstantiateFlagDeviceLaunch as u64;
/// A node's priority is always used.
const NODE_PRIORITY: u64 = hipGraphInstantiateFlagUseNodePriority as u64;

/// `stream` matters only to an upload. `explain` is shown the runtime's refusal of the graph.
fn instantiate(
    device: &Device,
    exec: Out<hipGraphExec_t>,
    graph: hipGraph_t,
    flags: u64,
    stream: hipStream_t,
    explain: impl FnOnce(&Error),
) -> Result {
    require!(
        [0, AUTO_FREE, UPLOAD, DEVICE_LAUNCH, NODE_PRIORITY].contains(&flags),
        "{flags:#x} is not one instantiation flag"
    );
    if flags == DEVICE_LAUNCH {
        return Err(failure!(hipErrorNotSupported, "a kernel cannot launch a graph"));
    }
    exec.give("exec", || {
        let (intact, graph) = (OWNED.find(graph).map(|owned| owned.intact.clone()), get(graph)?);
        if flags == UPLOAD {
            stream::get(device, stream)?;
        }
        let executable = internal::instantiate(&graph, device, flags == AUTO_FREE).inspect_err(explain)?;
        if flags == UPLOAD {
            executable.upload()?;
        }
        let id = internal::graph_id(&Graph::new());
        Ok(EXECUTABLES.add(Exec { executable, id, flags, source: (internal::graph_id(&graph), intact) }))
    })
}

fn culprit_of(error: &Error) -> hipGraphNode_t {
    error.node().map_or(0, node_handle)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphInstantiate(
    exec: Out<hipGraphExec_t>,
    graph: hipGraph_t,
    culprit: Out<hipGraphNode_t>,
    log: Out<u8>,
    log_bytes: u64,
) -> hipError_t {
    call(|device| {
        culprit.offer(0);
        let made = instantiate(device, exec, graph, 0, 0, |error| culprit.offer(culprit_of(error)));
        log.offer_text(made.as_ref().err().map_or("", |failure| &failure.cause), log_bytes as usize);
        made
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphInstantiateWithFlags(exec: Out<hipGraphExec_t>, graph: hipGraph_t, flags: u64) -> hipError_t {
    call(|device| {
        require!(flags != UPLOAD, "uploading needs a stream: use hipGraphInstantiateWithParams");
        instantiate(device, exec, graph, flags, 0, |_| ())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphInstantiateWithParams(
    exec: Out<hipGraphExec_t>,
    graph: hipGraph_t,
    params: Out<hipGraphInstantiateParams>,
) -> hipError_t {
    call(|device| {
        let mut answer = hipGraphInstantiateParams {
            errNode_out: 0,
            result_out: hipGraphInstantiateError,
            ..params.read("params")?
        };
        let made = instantiate(device, exec, graph, answer.flags, answer.uploadStream, |error| {
            answer.errNode_out = culprit_of(error);
            if error.kind() == ErrorKind::Cycle {
                answer.result_out = hipGraphInstantiateInvalidStructure;
            }
        });
        if made.is_ok() {
            answer.result_out = hipGraphInstantiateSuccess;
        }
        params.offer(answer);
        made
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecGetFlags(exec: hipGraphExec_t, flags: Out<u64>) -> hipError_t {
    call(|_| flags.set("flags", EXECUTABLES.get(exec)?.flags))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecDestroy(exec: hipGraphExec_t) -> hipError_t {
    call(|_| EXECUTABLES.take(exec).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphUpload(exec: hipGraphExec_t, stream: hipStream_t) -> hipError_t {
    call(|device| {
        let (exec, _) = (EXECUTABLES.get(exec)?, stream::get(device, stream)?);
        Ok(exec.executable.upload()?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphLaunch(exec: hipGraphExec_t, stream: hipStream_t) -> hipError_t {
    call(|device| Ok(EXECUTABLES.get(exec)?.executable.launch(&*stream::get(device, stream)?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecUpdate(
    exec: hipGraphExec_t,
    graph: hipGraph_t,
    culprit: Out<hipGraphNode_t>,
    result: Out<hipGraphExecUpdateResult>,
) -> hipError_t {
    call(|_| {
        culprit.set("errorNode", 0)?;
        result.set("result", hipGraphExecUpdateError)?;
        let updated = EXECUTABLES.get(exec)?.executable.update(&get(graph)?);
        result.offer(match updated.as_ref().map_err(Error::kind) {
            Ok(()) => hipGraphExecUpdateSuccess,
            Err(ErrorKind::TopologyChanged) => hipGraphExecUpdateErrorTopologyChanged,
            Err(ErrorKind::KindChanged) => hipGraphExecUpdateErrorNodeTypeChanged,
            Err(ErrorKind::ParametersChanged) => hipGraphExecUpdateErrorParametersChanged,
            Err(_) => hipGraphExecUpdateError,
        });
        Ok(updated.inspect_err(|error| culprit.offer(culprit_of(error)))?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeSetEnabled(exec: hipGraphExec_t, node: hipGraphNode_t, enabled: u32) -> hipError_t {
    call(|_| node_in(exec, node).and_then(|(exec, node)| Ok(exec.executable.set_enabled(node, enabled != 0)?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphNodeGetEnabled(exec: hipGraphExec_t, node: hipGraphNode_t, enabled: Out<u32>) -> hipError_t {
    call(|_| {
        node_in(exec, node).and_then(|(exec, node)| enabled.set("enabled", exec.executable.is_enabled(node)?.into()))
    })
}
