//! Reads an image's PTX, unless assembling it again could round otherwise than the code that runs.
#![forbid(unsafe_code)]

use super::fatbin::MOST_PTX_BYTES;
use kernweld_ptx::Module;

/// The assembler's options that change what it contracts, with no spaces or `=`.
const UNUSUAL_OPTIONS: [&str; 8] =
    ["fmadfalse", "-O0", "-O1", "-O2", "opt-level", "Ofc", "fast-compile", "device-debug"];

/// Instructions whose results the assembler may or may not round before they are added.
const UNROUNDED: [&str; 5] = ["mul.f", "mul.bf", "mul.sat", "div.full", "div.approx"];

/// The compiler knows which multiplies the assembler contracts by default, and not what it does under other options.
fn may_round_otherwise(text: &str, options: &str) -> bool {
    let joined = options.replace([' ', '='], "");
    let is_unusual = UNUSUAL_OPTIONS.iter().any(|option| joined.contains(option))
        || options.split([' ', '\0']).any(|option| option == "-g")
        || text.lines().any(|line| line.starts_with(".target") && line.contains("debug"));
    is_unusual && UNROUNDED.iter().any(|unrounded| text.contains(unrounded))
}

/// `options` are all that the assembler may have been given, amid other bytes.
pub fn parse(text: &[u8], options: &[&[u8]]) -> Result<Module, String> {
    if text.len() > MOST_PTX_BYTES {
        return Err(format!("its PTX is over {} MiB long", MOST_PTX_BYTES >> 20));
    }
    // Machine code keeps its PTX with a zero after each line, and a fat binary pads it with zeros.
    let text = String::from_utf8_lossy(text).replace('\0', "\n");
    if may_round_otherwise(&text, &String::from_utf8_lossy(&options.join(&b' '))) {
        return Err("it was assembled with options that change which operations are contracted".into());
    }
    let module = kernweld_ptx::parse(&text).and_then(|module| kernweld_ptx::verify(&module).map(|()| module));
    module.map_err(|error| format!("its PTX cannot be read: {error}"))
}
