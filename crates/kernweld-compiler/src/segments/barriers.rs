//! Finds the opaque nodes that order the whole graph: every other item is an ancestor or a descendant.

use super::Item;

/// A barrier, or the start of the graph, and the items up to the next barrier.
#[derive(Clone, Copy, Default)]
pub struct Section {
    /// Its first item. An edge from before that into a later item of the section is implied by others.
    pub start: u32,
    /// Whether it has opaque nodes besides its barrier.
    pub has_singles: bool,
}

/// For each item, its section. A barrier's own edges all count, so it is given the section that it ends.
pub fn sections(items: &[Item]) -> Vec<Section> {
    let mut sections = Vec::with_capacity(items.len());
    let mut open = Section::default();
    for ((index, item), is_barrier) in (0..).zip(items).zip(orders_all(items)) {
        if item.is_single() && is_barrier {
            sections.resize(index as usize + 1, open);
            open = Section { start: index, has_singles: false };
        } else {
            open.has_singles |= item.is_single();
        }
    }
    sections.resize(items.len(), open);
    sections
}

/// All earlier items are an item's ancestors if each has a successor no later than it. The same holds in reverse.
fn orders_all(items: &[Item]) -> Vec<bool> {
    let mut first_successor = vec![u32::MAX; items.len()];
    let mut orders_all = vec![false; items.len()];
    let mut all_later_follow = Some(u32::MAX);
    for (index, item) in items.iter().enumerate().rev() {
        orders_all[index] = all_later_follow >= Some(index as u32);
        all_later_follow = all_later_follow.min(item.after().iter().map(|edge| edge.from).max());
        item.after().iter().for_each(|edge| first_successor[edge.from as usize] = index as u32);
    }
    let mut all_earlier_reach = 0;
    for (index, successor) in (0..).zip(first_successor) {
        orders_all[index as usize] &= all_earlier_reach <= index;
        all_earlier_reach = all_earlier_reach.max(successor);
    }
    orders_all
}
