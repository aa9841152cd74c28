//! PTX's `.file` and `.loc`.

use kernweld_ptx::{Item, Module};
use std::sync::Arc;

/// The numbers after a directive's name.
fn numbers(text: &str, directive: &str) -> Option<impl Iterator<Item = u32>> {
    let mut words = text.split_whitespace();
    (words.next()? == directive).then(|| words.map_while(|word| word.trim_end_matches(',').parse().ok()))
}

pub(super) fn files(module: &Module) -> Vec<(u32, Arc<str>)> {
    let file = |item: &Item| {
        let Item::Directive(text) = item else { return None };
        let number = numbers(text, ".file")?.next()?;
        // A folder may come before the name.
        let path: std::path::PathBuf = text.split('"').skip(1).step_by(2).collect();
        Some((number, Arc::from(path.to_string_lossy())))
    };
    module.items.iter().filter_map(file).collect()
}

/// The file's number and the line. Line 0 is code that the compiler merged or made up, for which the line before is the
/// best guess, so it says nothing.
pub(super) fn location(text: &str) -> Option<(u32, u32)> {
    let mut numbers = numbers(text, ".loc")?;
    Some((numbers.next()?, numbers.next().filter(|&line| line > 0)?))
}
