//! The forms of instruction that have been tested. No other is lifted.

use rustc_hash::FxHashSet;
use std::sync::LazyLock;

/// Each as [`Instruction::form`](crate::sass::Instruction::form) gives it.
pub fn accepted_forms() -> impl Iterator<Item = &'static str> {
    include_str!("forms.txt").lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

pub(crate) fn is_accepted(form: &str) -> bool {
    static ALL: LazyLock<FxHashSet<&str>> = LazyLock::new(|| accepted_forms().collect());
    ALL.contains(form)
}
