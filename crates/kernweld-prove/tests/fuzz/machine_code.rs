//! Cubins and their listings, through the whole lifter.

use crate::{mutate, watch::fuzz};
use kernweld_lift::{Cubin, Disassembler, Options, lift_listing};
use kernweld_prove::generate::Target;
use kernweld_prove::tools::assemble;
use std::sync::LazyLock;

/// So that a damaged mnemonic gets as far as its meaning.
const OPTIONS: Options = Options { any_form: true, conditions: None, skips_printing: false };
const KERNELS: u64 = 6;

struct Sound {
    cubin: Vec<u8>,
    /// Each kernel's name and listing.
    kernels: Vec<(String, String)>,
}

static SOUND: LazyLock<Vec<Sound>> = LazyLock::new(|| {
    let targets = [75, 120, 90, 90, 90, 90, 90, 90].map(|sm| Target { sm });
    let cubin = |(index, target): (u64, Target)| {
        assemble(&crate::ptx(KERNELS * index..KERNELS * (index + 1), target), target.sm, 3).unwrap()
    };
    let files: Vec<_> = (0..).zip(targets).map(cubin).collect();
    let cubins: Vec<_> = files.iter().map(|file| Cubin::parse(file).unwrap()).collect();
    let functions = cubins.iter().flat_map(|cubin| cubin.kernel_names().map(|name| cubin.function(name).unwrap()));
    let mut listings =
        Disassembler::find().unwrap().list(&functions.collect::<Vec<_>>().iter().collect::<Vec<_>>()).into_iter();
    let sound = |(file, cubin): (&Vec<u8>, &Cubin)| {
        let kernels = cubin.kernel_names().map(|name| (name.to_owned(), listings.next().unwrap().unwrap())).collect();
        Sound { cubin: file.clone(), kernels }
    };
    files.iter().zip(&cubins).map(sound).collect()
});

fn is_lifted(cubin: &[u8], name: &str, listing: &str) -> bool {
    let Ok(cubin) = Cubin::parse(cubin) else { return false };
    let lifted = cubin.function(name).and_then(|function| lift_listing(&function, listing, OPTIONS));
    lifted.map(|lifted| kernweld_ir::ptx::export(&lifted.kernel)).is_ok()
}

fn any(rng: &mut fastrand::Rng) -> (&'static [u8], &'static str, &'static str) {
    let Sound { cubin, kernels } = &SOUND[rng.usize(..SOUND.len())];
    let (name, listing) = &kernels[rng.usize(..kernels.len())];
    (cubin, name, listing)
}

#[test]
fn cubins() {
    LazyLock::force(&SOUND);
    fuzz(200, |rng| {
        let (cubin, name, listing) = any(rng);
        is_lifted(&mutate::bytes(cubin, rng), name, listing)
    });
}

#[test]
fn listings() {
    LazyLock::force(&SOUND);
    fuzz(400, |rng| {
        let (cubin, name, listing) = any(rng);
        // Damage to an address is refused at once, so most rounds number the lines afresh.
        let instructions: String =
            listing.lines().flat_map(|line| [line.split_once("*/").unwrap().1.trim(), "\n"]).collect();
        let start = usize::from_str_radix(&listing[2..listing.find("*/").unwrap()], 16).unwrap();
        let numbered = |(index, line)| format!("/*{:04x}*/ {line}\n", start + 16 * index);
        let damaged = match rng.u8(..8) {
            0 => mutate::text(listing, rng),
            _ => mutate::text(&instructions, rng).lines().enumerate().map(numbered).collect(),
        };
        is_lifted(cubin, name, &damaged)
    });
}
