//! Gives a graph of ours the conditional handles of a program's, so that the program's own kernels can set them.
//!
//! A handle is its number in its graph. Nothing can read one but the one conditional node that obeys it, so each is read
//! by a switch whose bodies write their indices. The context is current in every call.

use super::Control;
use crate::conditional::testing;
use crate::template::Template;
use cudarc::driver::sys::CUgraphNode;
use kernweld_device::{BranchKind, Branching, Error, Extent, Fill, KernelRef, Pitched, Result, Work};

/// The first driver that has switch nodes.
const SWITCH_VERSION: i32 = 12_080;

pub struct Handles<'a> {
    control: &'a Control,
    /// The address of the words that they start from and end in.
    words: u64,
    /// Those that no node obeys yet.
    free: Vec<u64>,
    /// The node after which they all have their values, if there are any.
    pub loaded: Option<CUgraphNode>,
}

impl<'a> Handles<'a> {
    /// The template is empty.
    pub fn new(template: &mut Template, control: &'a Control, words: u64) -> Result<Handles<'a>> {
        if template.context.driver.version < SWITCH_VERSION {
            return Err(Error::Unsupported(
                "a driver before release 570 has no switch nodes to read a handle with".into(),
            ));
        }
        let (graph, mut handles) = (template.handle.0, Handles { control, words, free: Vec::new(), loaded: None });
        for number in handles.numbers() {
            // SAFETY: the graph is the template itself, and its driver has conditional nodes.
            let handle = unsafe { template.add_handle(graph)? };
            if handle != number {
                return Err(Error::Unsupported(format!(
                    "the driver gave a graph's handle {number} the number {handle}"
                )));
            }
            let load = testing(&control.test, handle, handles.word(handle));
            // SAFETY: the graph is the template itself, and has that node.
            handles.loaded = Some(unsafe { template.add(graph, &load, handles.loaded.as_slice())? }.0);
            handles.free.push(handle);
        }
        Ok(handles)
    }

    fn numbers(&self) -> std::ops::RangeInclusive<u64> {
        1..=self.control.branchings.len() as u64
    }

    fn word(&self, handle: u64) -> u64 {
        self.words + 4 * handle
    }

    fn store(&self, handle: u64, value: u32) -> Work<KernelRef> {
        let to = Pitched { address: self.word(handle), row_pitch: 4, slice_pitch: 4 };
        Work::Fill(Fill { to, extent: Extent { row_bytes: 4, rows: 1, slices: 1 }, value, element_bytes: 4 })
    }

    /// The handle for a conditional node to obey.
    pub fn take(&mut self, branching: &Branching) -> Result<u64> {
        let handle = (branching.word - self.control.words.address) / 4;
        let taken = self.free.extract_if(.., |free| *free == handle).next();
        taken.ok_or_else(|| Error::Unsupported(format!("the conditional handle {handle} is not one node's own")))
    }

    /// Writes each to its word, or `most` if that is less.
    ///
    /// # Safety
    /// The template is the one that they were made in, and `last` is a node of it, and of no body.
    pub unsafe fn read(self, template: &mut Template, mut last: CUgraphNode, most: u32) -> Result<()> {
        let graph = template.handle.0;
        for handle in self.numbers() {
            let is_free = self.free.contains(&handle);
            // SAFETY: the caller's promise, and each body is one of the template's.
            unsafe {
                last = template.add(graph, &self.store(handle, if is_free { most } else { 0 }), &[last])?.0;
                if is_free {
                    let bodies;
                    (last, bodies) =
                        template.add_obeying(graph, handle, (BranchKind::Switch, most as usize), &[last])?;
                    for (value, body) in (0..).zip(bodies) {
                        template.add(body, &self.store(handle, value), &[])?;
                    }
                }
            }
        }
        Ok(())
    }
}
