//! `KERNWELD_SKIP`: which kernels to leave as they are.

use crate::demangled;

pub const REASON: &str = "KERNWELD_SKIP matches it";

/// Alternatives with `|` between them. One matches any part of a name, and a `*` in it stands for any text.
#[derive(Clone, Debug, Default)]
pub struct Skip(Vec<String>);

impl Skip {
    pub fn new(pattern: &str) -> Skip {
        Skip(pattern.split('|').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect())
    }

    /// `name` is as in the module, and matches as that or demangled.
    pub fn matches(&self, name: &str) -> bool {
        let is_matched = |name: &str| self.0.iter().any(|alternative| is_found(alternative, name));
        !self.0.is_empty() && (is_matched(name) || is_matched(&demangled(name)))
    }
}

fn is_found(alternative: &str, name: &str) -> bool {
    alternative.split('*').try_fold(name, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::Skip;

    #[test]
    fn a_pattern_matches_part_of_either_name() {
        let matches = |pattern| Skip::new(pattern).matches("_ZN5cells5raiseILi2EEEvPf");
        assert!(["raise", "cells::raise<2>", "5raiseI", "*", "lower | cells*<2>\r\n"].into_iter().all(matches));
        assert!(!["", " | ", "lower", "raise*cells", "raise<3>"].into_iter().any(matches));
    }
}
