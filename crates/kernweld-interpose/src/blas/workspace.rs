//! Tells whether a product of one kernel uses the workspace that it was offered.
//!
//! Frameworks offer all their products the same one, and most products need none. A kernel can reach it only by an address
//! that it is given. If its arguments show its operands' addresses as they are, and hold nothing that could be an address in
//! or near the workspace, it was given none. No manual promises that, so every doubt counts as a use.

use std::ops::Range;

/// A pointer may be biased by the offset of a tile.
const MARGIN: u64 = 1 << 20;
/// A descriptor may leave out the low bits of an aligned address, and keep flags above it.
const MOST_SHIFT: u32 = 12;
const ADDRESS_MASK: u64 = (1 << 48) - 1;

pub fn is_unused(workspace: &Range<u64>, operands: &[&Range<u64>], arguments: &[u8]) -> bool {
    let words = || arguments.windows(8).step_by(4).map(|word| u64::from_le_bytes(word.try_into().expect("it has 8")));
    let near = workspace.start.saturating_sub(MARGIN)..workspace.end.saturating_add(MARGIN);
    let may_lead_there = |address: u64| {
        let is_operand = || operands.iter().any(|operand| operand.contains(&address));
        workspace.contains(&address) || near.contains(&address) && !is_operand()
    };
    near.end <= ADDRESS_MASK
        && operands.iter().all(|operand| words().any(|word| word == operand.start))
        && !words().any(|word| (0..=MOST_SHIFT).any(|shift| may_lead_there(word << shift & ADDRESS_MASK)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_form_of_an_address_in_or_near_the_workspace_is_a_use() {
        const AT: u64 = 0x7f00_4000_0000;
        let (workspace, neighbour) = (AT..AT + 4096, AT - 512..AT);
        let with = |operand: u64, other: u64| {
            let arguments = [&operand.to_le_bytes()[..], &[0; 4], &other.to_le_bytes()].concat();
            is_unused(&workspace, &[&neighbour], &arguments)
        };
        assert!(with(neighbour.start, 0) && with(neighbour.start, AT - 8) && with(neighbour.start, AT + 2 * MARGIN));
        for other in [AT, AT + 4095, AT - 1024, AT + 8192, AT >> 4, AT | 3 << 60] {
            assert!(!with(neighbour.start, other), "{other:x}");
        }
        assert!(!with(neighbour.start >> 4, 0), "a kernel that hides its operands may hide its workspace");
    }
}
