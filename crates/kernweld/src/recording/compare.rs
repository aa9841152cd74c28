//! Comparing a replay's memory with the recorded results.

use super::Replay;
use crate::Result;
use crate::error::refuse;
use kernweld_inspect::Progress;
use std::num::FpCategory;

/// An allocation or variable whose bytes are not the recorded ones.
///
/// The file does not say what type its memory holds, so the error is given for both kinds of float. It is the largest
/// `|a - b| / max(|a|, |b|, 1)`, and is infinite if a value that differs is subnormal, as small integers are, or is not
/// finite.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// Where it lay in the recorded program.
    pub address: u64,
    /// Its name, if it is a module's variable.
    pub variable: Option<String>,
    /// How many of its bytes differ.
    pub bytes: u64,
    /// The offset of the first of them.
    pub first: u64,
    /// The error, if it holds `f32`s.
    pub f32_error: f64,
    /// The error, if it holds `f64`s.
    pub f64_error: f64,
}

impl Replay {
    /// Compares the memory as it is now with that after the recorded launch. No differences mean the same bytes, but
    /// for pointers, which must point to the same places.
    pub fn compare(&self) -> Result<Vec<Difference>> {
        let (memory, mut differences) = (&self.memory, Vec::new());
        if let Some(failure) = memory.recording.failure() {
            refuse!(
                IllegalState,
                "there are no results to compare with, because the recorded launch failed: {failure}"
            );
        }
        let (regions, contents) = (&memory.recording.0.description.regions, &memory.recording.0.contents);
        let mut progress = Progress::new("comparing", regions.iter().map(|region| region.bytes).sum());
        for ((region, contents), &address) in regions.iter().zip(contents).zip(&memory.addresses) {
            if region.blank {
                continue;
            }
            let recorded = contents.after.as_ref().unwrap_or(&contents.before);
            let mut found = vec![0; recorded.len()];
            // SAFETY: the region is this replay's, whose runs are over.
            unsafe { memory.device.read_bytes(address, &mut found) }?;
            progress.advance(found.len());
            // Equal bytes are also right for data that only looks like a pointer.
            if found == *recorded {
                continue;
            }
            let expected = memory.with_pointers_moved(recorded, region.address);
            let mut offsets =
                (0..).zip(found.iter().zip(&expected)).filter(|(_, (a, b))| a != b).map(|(offset, _)| offset);
            let Some(first) = offsets.next() else { continue };
            differences.push(Difference {
                address: region.address,
                variable: region.variable.as_ref().map(|variable| variable.name.clone()),
                bytes: 1 + offsets.count() as u64,
                first,
                f32_error: error(&found, &expected, |bytes| {
                    (f32::from_le_bytes(bytes).into(), f32::from_le_bytes(bytes).classify())
                }),
                f64_error: error(&found, &expected, |bytes| {
                    (f64::from_le_bytes(bytes), f64::from_le_bytes(bytes).classify())
                }),
            });
        }
        Ok(differences)
    }
}

fn error<const N: usize>(found: &[u8], expected: &[u8], read: impl Fn([u8; N]) -> (f64, FpCategory)) -> f64 {
    use FpCategory::{Nan, Normal, Zero};
    let ((found, found_rest), (expected, expected_rest)) = (found.as_chunks(), expected.as_chunks());
    let of_pair = |(a, b): (&[u8; N], &[u8; N])| match (read(*a), read(*b)) {
        ((a, Normal | Zero), (b, Normal | Zero)) => (a - b).abs() / a.abs().max(b.abs()).max(1.0),
        ((_, Nan), (_, Nan)) => 0.0,
        _ => f64::INFINITY,
    };
    let least = if found_rest == expected_rest { 0.0 } else { f64::INFINITY };
    found.iter().zip(expected).filter(|(a, b)| a != b).map(of_pair).fold(least, f64::max)
}
