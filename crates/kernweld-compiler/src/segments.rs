//! Cuts a DAG of commands and opaque nodes into segments, and gives each a queue.

use crate::{Command, Edge, Segment};
use smallvec::SmallVec;

/// An element of the DAG. Its edges index the list that holds it, which is in a topological order.
#[derive(Clone, Debug)]
pub enum Item {
    Command(Command),
    Single { node: u32, after: SmallVec<[Edge; 2]> },
}

/// The segments, and how many queues they use.
pub fn cut(_items: Vec<Item>) -> (Vec<Segment>, u32) {
    todo!()
}
