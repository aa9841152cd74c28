//! What the C ABI, the command line and the tests need beyond the public API.
//!
//! **Unstable**: anything here may change or go in any release.

pub use crate::cuda_graph::{compile_registered_cuda_graph, driver_entry, take_over_driver};
pub use crate::device::{backend_info, free_memory, limit};
pub use crate::error::error;
pub use crate::executable::{executable_operation, finish_compiling, generated_ptx, instantiate, launch_counts};
pub use crate::graph::{
    Branches, Kept, child_graph, graph_by_id, graph_id, graph_of, keep, node_bits, node_from_bits, open_branches,
    release, share,
};
pub use crate::memory::{
    Allocation, AllocationKind, GraphAccount, GraphMemory, allocate_array, allocate_async, allocate_pitched,
    allocation_at, free_async, graph_allocation, graph_allocation_after, graph_free, graph_memory, register,
    reset_graph_memory_peak, trim_graph_memory, unregister,
};
pub use crate::module::{architecture, kernel_id, kernel_names, parameters, resources};
pub use crate::operation::{
    Note, View, annotate, copy_surfaces, fill_surface, note, packed_kernel, view, with_attributes,
};
pub use crate::pipeline::cached_ranges;
pub use crate::settings::{Diagnostics, diagnostics, logs_errors, settings_from, start_log};
pub use crate::stream::{
    CaptureInfo, begin_capture_into, capture_info, check_not_capturing, exchange_capture_mode, is_holding, name_call,
    per_thread_stream, repeat_copy, repeat_fill, repeat_kernel, repeats, run_now, set_watching, stream_id,
    stream_options, submit_kernel, update_capture_dependencies,
};
pub use kernweld_compiler::{Strategy, Target};
pub use kernweld_cpu::MAX_RESIDENT_BLOCKS;
pub use kernweld_device::{Condition, Info, Limit, Resources};
pub use kernweld_exec::rounds::Policy;
pub use kernweld_exec::{Cause, Explain, TARGET_NAMES, target_named};
pub use kernweld_graph::validate::{MAX_PITCH, Surface};
pub use kernweld_graph::{Fill, Launch, LaunchAttributes, MAX_EDGES, MAX_NESTING, MAX_NODES, Transfer};
pub use kernweld_inspect::repeat::{Repeat, Standing};
pub use kernweld_interpose::{DRIVER_LINK, OLDEST_FOLLOWED_DRIVER, REPORT_VARIABLE, SLOT_BYTES, report_with_drawings};
