mod contraction;
mod errors;
mod linking;
mod meaning;
mod round_trip;

use std::process::Command;

use kernweld_ptx::{Module, parse, verify};

const BY_HAND: &str = include_str!("by_hand.ptx");

fn checked(source: &str) -> Module {
    let module = parse(source).unwrap_or_else(|error| panic!("{error}\n{source}"));
    verify(&module).unwrap_or_else(|error| panic!("{error}\n{source}"));
    module
}

fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test fetches it"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// The machine code that NVIDIA's assembler makes of `ptx`.
fn assemble(ptx: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.ptx"), ptx).unwrap();
    output_of(Command::new("ptxas").args(["-arch=sm_90", "in.ptx", "-o", "out.cubin"]).current_dir(&folder));
    let listing = output_of(Command::new("cuobjdump").args(["-sass", "out.cubin"]).current_dir(&folder));
    String::from_utf8(listing).unwrap()
}
