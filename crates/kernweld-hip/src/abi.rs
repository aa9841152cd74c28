//! HIP's types and constants. Most come from the headers, by way of `build.rs`.
#![allow(non_camel_case_types, non_upper_case_globals, dead_code, clippy::upper_case_acronyms)]

pub use crate::pointer::{Address, In, Out};
use std::ffi::CStr;

const _: () = assert!(size_of::<usize>() == 8, "pointers and size_t are passed as u64");

macro_rules! plain_data {
    ($name:ident) => {
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: a C struct holds only numbers and nullable pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/abi.rs"));

/// To C a handle is a pointer, but it is only ever a key: nothing is read through it.
pub type Handle = u64;
pub type hipArray_const_t = Handle;
pub type hipArray_t = Handle;
pub type hipCtx_t = Handle;
pub type hipEvent_t = Handle;
pub type hipFunction_t = Handle;
pub type hipGraph_t = Handle;
pub type hipGraphExec_t = Handle;
pub type hipGraphNode_t = Handle;
pub type hipMemPool_t = Handle;
pub type hipMipmappedArray_const_t = Handle;
pub type hipMipmappedArray_t = Handle;
pub type hipModule_t = Handle;
pub type hiprtcProgram = Handle;
pub type hipStream_t = Handle;
pub type hipUserObject_t = Handle;
pub type kw_fence = Handle;
pub type kw_pipeline = Handle;
pub type kw_queue = Handle;

pub const hipStreamLegacy: hipStream_t = 1;
pub const hipStreamPerThread: hipStream_t = 2;
pub const hipCpuDeviceId: i32 = -1;
pub const hipInvalidDeviceId: i32 = -2;
pub const HIP_LAUNCH_PARAM_BUFFER_POINTER: Address = 1;
pub const HIP_LAUNCH_PARAM_BUFFER_SIZE: Address = 2;
pub const HIP_LAUNCH_PARAM_END: Address = 3;

pub type hipHostFn_t = Option<extern "C" fn(Address)>;
pub type hipStreamCallback_t = Option<extern "C" fn(hipStream_t, hipError_t, Address)>;
pub type kw_handler = Option<extern "C" fn(hipError_t, Address)>;
pub type hipKernelNodeAttrID = hipLaunchAttributeID;
pub type hipKernelNodeAttrValue = hipLaunchAttributeValue;

/// One bit for each feature, from the lowest up.
pub type hipDeviceArch_t = u32;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct dim3(pub [u32; 3]);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hipGraphNodeParams {
    pub r#type: hipGraphNodeType,
    reserved0: [i32; 3],
    pub of: NodeParams,
    reserved2: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union NodeParams {
    reserved1: [i64; 29],
    pub kernel: hipKernelNodeParams,
    pub memcpy: hipMemcpyNodeParams,
    pub memset: hipMemsetParams,
    pub host: hipHostNodeParams,
    /// A child graph, an event, or the address to free.
    pub word: u64,
    pub alloc: hipMemAllocNodeParams,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hipLaunchAttribute {
    pub id: hipLaunchAttributeID,
    pub val: hipLaunchAttributeValue,
}

/// A wait and a write have one layout. A 32-bit value is the low half.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hipStreamBatchMemOpParams {
    pub operation: hipStreamBatchMemOpType,
    pub address: Address,
    pub value: u64,
    pub flags: u32,
    reserved: [u64; 2],
}

// The sizes that HIP gives its larger structs.
const _: () = assert!(size_of::<hipDeviceProp_t>() == 1472 && size_of::<hipGraphNodeParams>() == 256);
const _: () = assert!(size_of::<hipMemcpy3DParms>() == 160 && size_of::<HIP_MEMCPY3D>() == 184);

/// The name of a value, from one of the `_NAMES` tables. Of two names for one value it gives the first.
pub fn name_of(names: &[(u32, &'static CStr)], value: u32) -> Option<&'static CStr> {
    names.iter().find(|(named, _)| *named == value).map(|&(_, name)| name)
}
