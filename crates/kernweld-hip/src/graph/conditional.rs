//! CUDA's conditional nodes. A handle is the address of a word of device memory, which kernels set with a plain store.
#![allow(non_upper_case_globals)]

use super::node::{node_handle, nodes};
use super::{get, handle_of};
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, check_flags, invalid, require};
use crate::handle::Table;
use crate::kernel::own_kernels;
use kernweld::internal::{self, Branches, Condition, Kept};
use kernweld::{Buffer, CaptureMode, Device, LaunchShape, Operation};
use std::sync::{Arc, OnceLock, Weak};

/// Their graphs own them.
static SELECTORS: Table<Weak<Selector>> = Table::new("a conditional handle", hipErrorInvalidValue);

const MOST_BODIES: u32 = 1 << 16;

struct Selector {
    word: Buffer<u32>,
    /// Gives the word its default.
    reset: Option<Operation>,
}

impl Drop for Selector {
    fn drop(&mut self) {
        let _ = SELECTORS.take(self.word.address());
    }
}

/// What a node keeps alive.
struct Held {
    _selector: Arc<Selector>,
    /// Of several bodies, each has a condition of its own, so that one which changes the selector starts no other.
    conditions: Option<Buffer<u32>>,
    /// The list that the program was lent.
    bodies: OnceLock<Vec<hipGraph_t>>,
}

/// Handles and nodes are made during captures, and their words are none of the program's allocations.
fn words(device: &Device, values: &[u32]) -> Result<Buffer<u32>> {
    let mode = internal::exchange_capture_mode(CaptureMode::Relaxed);
    let words = device.buffer(values);
    internal::exchange_capture_mode(mode);
    Ok(words?)
}

fn conditional_operation(
    device: &Device,
    selector: Arc<Selector>,
    kind: kw_internal_conditional,
    bodies: u32,
) -> Result<(Operation, Arc<Held>)> {
    let most = match kind {
        kw_internal_if => 2,
        kw_internal_while => 1,
        kw_internal_switch => MOST_BODIES,
        _ => return Err(invalid!("{kind} is not a type of conditional node")),
    };
    require!((1..=most).contains(&bodies), "this type of conditional node has from 1 to {most} bodies, not {bodies}");
    let (word, on_launch) = (selector.word.address(), selector.reset.clone());
    let chooses = bodies > 1 || kind == kw_internal_switch;
    let conditions = chooses.then(|| words(device, &vec![0; bodies as usize])).transpose()?;
    let held = Arc::new(Held { _selector: selector, conditions, bodies: OnceLock::new() });

    let first = held.conditions.as_ref().map_or(word, |conditions| conditions.address());
    let choose = || -> Result<Operation> {
        let is_if = u32::from(kind == kw_internal_if);
        let arguments: [&[u8]; 3] = [&first.to_ne_bytes(), &word.to_ne_bytes(), &is_if.to_ne_bytes()];
        let (kernel, shape) = (&own_kernels(device)?.choose_body, LaunchShape::linear(bodies, 1));
        // SAFETY: the kernel reads the selector and writes a word for each body, all of which the node holds.
        Ok(unsafe { Operation::raw_kernel(kernel, shape, &arguments) }?)
    };
    let condition = |body| Condition { address: first + 4 * u64::from(body), repeats: kind == kw_internal_while };
    let branches = Branches {
        device: device.clone(),
        conditions: (0..bodies).map(condition).collect(),
        on_arrival: chooses.then(choose).transpose()?,
        on_launch,
    };
    // SAFETY: `held` has the words.
    Ok((unsafe { internal::open_branches(branches, &(held.clone() as Kept)) }?, held))
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_internal_conditional_handle(
    handle: Out<u64>,
    graph: hipGraph_t,
    default: u32,
    assigns_default: u32,
) -> hipError_t {
    call(|device| {
        check_flags(assigns_default, 1)?;
        handle.give("handle", || {
            let (graph, word) = (get(graph)?, words(device, &[default])?);
            let reset = (assigns_default != 0).then(|| Operation::fill(&word, default)).transpose()?;
            let selector = Arc::new(Selector { word, reset });
            SELECTORS.put(selector.word.address(), Arc::downgrade(&selector));
            internal::keep(&graph, &(selector.clone() as Kept))?;
            Ok(selector.word.address())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kw_internal_add_conditional(
    node: Out<hipGraphNode_t>,
    graph: hipGraph_t,
    after: In<hipGraphNode_t>,
    count: u64,
    handle: u64,
    kind: kw_internal_conditional,
    size: u32,
    bodies: Out<Out<hipGraph_t>>,
) -> hipError_t {
    call(|device| {
        let selector = SELECTORS.get(handle)?.upgrade().ok_or_else(|| invalid!("the handle's graph is gone"))?;
        let (graph, (operation, held)) = (get(graph)?, conditional_operation(device, selector, kind, size)?);
        node.give("node", || {
            let added = graph.add(&operation, &nodes(after, count, "dependencies")?)?;
            let holder = internal::child_graph(&graph, added)?;
            let body = |node| Ok(handle_of(&internal::child_graph(&holder, node)?));
            let handles = holder.nodes().into_iter().map(body).collect::<Result<Vec<_>>>()?;
            bodies.offer(Out::lend(held.bodies.get_or_init(|| handles)));
            Ok(node_handle(added))
        })
    })
}
