//! If, while and switch, as the driver's conditional nodes. The context is current in every call.
//!
//! Such a node tests a handle and not memory, so a one-thread kernel copies the condition into the handle before the
//! node, and again at the end of a loop's body.

use crate::driver::{call, get};
use crate::template::{Template, first, leaves};
use cudarc::driver::sys::{
    CUDA_CONDITIONAL_NODE_PARAMS, CUgraph, CUgraphConditionalNodeType::*, CUgraphNode, CUgraphNodeParams,
    CUgraphNodeType,
};
use kernweld_device::{BranchKind, Conditional, EdgeKind, KernelRef, Launch, LaunchAttributes, Result, Stage, Work};
use std::ptr::null_mut;

pub const TEST_NAME: &str = "kernweld_test_condition";

/// The driver supplies `cudaGraphSetConditional`.
pub const TEST_PTX: &str = "
.version 6.3
.target sm_50
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry kernweld_test_condition(.param .u64 handle, .param .u64 word)
{
    .reg .b64 %handle, %word;
    .reg .b32 %value;
    ld.param.u64 %handle, [handle];
    ld.param.u64 %word, [word];
    ld.volatile.u32 %value, [%word];
    {
        .param .b64 first;
        .param .b32 second;
        st.param.b64 [first], %handle;
        st.param.b32 [second], %value;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}
";

/// Copies the word at `address` into a handle. `test` is the kernel above.
pub fn testing(test: &KernelRef, handle: u64, address: u64) -> Work<KernelRef> {
    Work::Kernel(Launch {
        kernel: test.clone(),
        grid: [1; 3],
        block: [1; 3],
        shared_bytes: 0,
        args: [handle, address].into_iter().flat_map(u64::to_le_bytes).collect(),
        attributes: LaunchAttributes::default(),
    })
}

impl Template {
    /// Adds a conditional node of this kind with so many bodies, which obeys the word at `address`. Gives the node, its
    /// bodies, and the work with which a loop's must end. `test` is the kernel above.
    ///
    /// # Safety
    /// As for [`Template::add_all`], and the driver has such conditional nodes.
    pub unsafe fn add_branching(
        &mut self,
        graph: CUgraph,
        address: u64,
        shape: (BranchKind, usize),
        test: &KernelRef,
        after: &[CUgraphNode],
    ) -> Result<(CUgraphNode, Vec<CUgraph>, Work<KernelRef>)> {
        // SAFETY: the caller's promise.
        unsafe {
            let handle = self.add_handle(graph)?;
            let testing = testing(test, handle, address);
            let edges = after.iter().map(|&node| (node, EdgeKind::Full)).collect();
            let tested = self.add_after(graph, &testing, edges)?.0;
            let (node, bodies) = self.add_obeying(graph, handle, shape, &[tested])?;
            Ok((node, bodies, testing))
        }
    }

    /// # Safety
    /// As for [`Template::add_branching`].
    pub unsafe fn add_handle(&mut self, graph: CUgraph) -> Result<u64> {
        self.has_conditionals = true;
        // SAFETY: the caller's promise.
        unsafe { get!(cuGraphConditionalHandleCreate(graph, self.context.handle.0, 0, 0)) }
    }

    /// Adds the one conditional node that obeys a handle, and gives it with its bodies.
    ///
    /// # Safety
    /// As for [`Template::add_branching`], and the handle was made on `graph` or on one that holds it.
    pub unsafe fn add_obeying(
        &mut self,
        graph: CUgraph,
        handle: u64,
        (kind, bodies): (BranchKind, usize),
        after: &[CUgraphNode],
    ) -> Result<(CUgraphNode, Vec<CUgraph>)> {
        let (ctx, size) = (self.context.handle.0, bodies as u32);
        let type_ = match kind {
            BranchKind::If => CU_GRAPH_COND_TYPE_IF,
            BranchKind::While => CU_GRAPH_COND_TYPE_WHILE,
            BranchKind::Switch => CU_GRAPH_COND_TYPE_SWITCH,
        };
        // SAFETY: the caller's promise. Zero is valid for every field of the parameters, and the driver fills in the bodies.
        unsafe {
            let mut params: CUgraphNodeParams = std::mem::zeroed();
            params.type_ = CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            params.__bindgen_anon_1.conditional =
                CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size, phGraph_out: null_mut(), ctx };
            let mut node = null_mut();
            call!(cuGraphAddNode(&mut node, graph, first(after), after.len(), &mut params))?;
            Ok((node, std::slice::from_raw_parts(params.__bindgen_anon_1.conditional.phGraph_out, bodies).to_vec()))
        }
    }

    /// # Safety
    /// As for [`Template::add_branching`].
    pub unsafe fn add_conditional(
        &mut self,
        graph: CUgraph,
        conditional: &Conditional,
        test: &KernelRef,
        after: &[CUgraphNode],
    ) -> Result<CUgraphNode> {
        let condition = conditional.condition;
        let kind = if condition.repeats { BranchKind::While } else { BranchKind::If };
        // SAFETY: the caller's promise, and the rest are nodes of the body.
        unsafe {
            let (node, bodies, testing) = self.add_branching(graph, condition.address, (kind, 1), test, after)?;
            let (body, mut ends) = (bodies[0], Vec::new());
            for stage in &conditional.body {
                ends = match stage {
                    Stage::Conditional(inner) => vec![self.add_conditional(body, inner, test, &ends)?],
                    Stage::Commands(commands) if commands.is_empty() => ends,
                    Stage::Commands(commands) => leaves(commands, &self.add_all(body, commands, &ends)?),
                };
            }
            if condition.repeats || ends.is_empty() {
                self.add(body, if condition.repeats { &testing } else { &Work::Empty }, &ends)?;
            }
            Ok(node)
        }
    }
}

#[test]
fn the_kernel_that_tests_a_condition_is_well_formed() {
    let module = kernweld_ptx::parse(TEST_PTX).unwrap();
    kernweld_ptx::verify(&module).unwrap();
    assert_eq!(module.function(TEST_NAME).unwrap().param_layout(), [0..8, 8..16]);
}
