//! Damages sound inputs, and checks that the parsers never panic, hang or take much memory.
//!
//! `KERNWELD_FUZZ=N` does N times the rounds. Each round's seed is its number.

mod images;
mod ir;
mod machine_code;
mod mutate;
mod recordings;
mod watch;

use kernweld_prove::generate::{self, Target};

/// A module of random kernels.
fn ptx(seeds: std::ops::Range<u64>, target: Target) -> String {
    let kernels: Vec<_> = seeds.map(|seed| generate::random(seed, target)).collect();
    generate::module(target, kernels.iter().map(|kernel| kernel.text.as_str()))
}
