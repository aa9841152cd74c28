//! Integer instructions too rare and too long to write out in place.

/// `fns`: the position of the `offset`th set bit of `mask`, counting from `base`.
pub extern "C" fn find_nth_set(mask: u64, base: u64, offset: u64) -> u64 {
    let (base, offset) = (base.min(32), offset as i32);
    let is_set = |bit: &u64| mask >> bit & 1 == 1;
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    let found = match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(u64::MAX)
}
