//! Shows on a GPU that lifted kernels give their originals' bytes, and keeps the answers for tests that have none.

pub mod answers;
pub mod campaign;
pub mod compare;
mod frames;
pub mod generate;
pub mod gpu;
pub mod lifting;
pub mod outline;
pub mod report;
pub mod slice;
pub mod tools;
pub mod trial;
pub mod values;
