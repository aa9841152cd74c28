//! Internal to kernweld, with no stable API: the HIP C ABI and its headers.
//!
//! Each function reads its C arguments, calls the `kernweld` crate, and turns the outcome into HIP's error code. The
//! headers in `include/hip` document them, and `build.rs` holds the two together.
#![allow(non_snake_case)]

mod abi;
mod call;
mod cuda;
mod device;
mod error;
mod event;
mod graph;
mod handle;
mod kernel;
mod kw;
mod memory;
mod pointer;
mod rtc;
mod stream;
mod value;

use {call::*, device::*, error::*, event::*, graph::*, kernel::*, kw::*, memory::*, rtc::*, stream::*, value::*};
