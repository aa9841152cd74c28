//! Internal to kernweld, with no stable API: explanations, drawings, timelines and recordings, as data and as files.
#![forbid(unsafe_code)]

pub mod explanation;
mod progress;
pub mod recording;
pub mod repeat;
pub mod report;
pub mod timeline;
pub mod verification;

pub use progress::Progress;
