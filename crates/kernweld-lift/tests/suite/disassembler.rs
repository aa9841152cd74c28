//! An `nvdisasm` that is missing, fails or hangs refuses kernels, and does no other harm.

use crate::listings::HOST;
use kernweld_lift::{Cubin, Disassembler, Missing, Options, Refusal, lift};
use std::process::Command;
use std::time::Duration;

fn refusal(disassembler: Disassembler) -> Refusal {
    let refusal =
        lift(&disassembler, &[(&Cubin::parse(&HOST).unwrap(), "host")], Options::default()).remove(0).unwrap_err();
    assert!(refusal.is_transient);
    refusal
}

fn refusal_by(script: &str, time_limit: Duration) -> String {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("nvdisasm");
    // Another process writes it, since a file that one of our threads has open for writing cannot be run.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#]).arg(&program).arg(script);
    assert!(shell.status().unwrap().success());
    refusal(Disassembler::at(program).with_time_limit(time_limit)).reason
}

#[test]
fn one_that_is_missing_says_how_to_get_it() {
    assert!(Missing.to_string().contains("pip install nvidia-cuda-nvdisasm") && !Missing.to_string().contains('\n'));
    assert!(refusal(Disassembler::at("/nowhere/nvdisasm")).reason.starts_with("/nowhere/nvdisasm could not be run: "));
}

#[test]
fn one_that_fails_is_quoted() {
    let ample = Duration::from_secs(60);
    assert_eq!(refusal_by("echo 'fatal: no luck' >&2; exit 1", ample), "nvdisasm failed: fatal: no luck");
    assert_eq!(refusal_by("echo '/*0000*/ EXIT ;'", ample), "nvdisasm failed: its output is cut short");
    assert_eq!(refusal_by("exec yes", ample), "nvdisasm failed: y");
}

#[test]
fn one_that_hangs_is_stopped() {
    assert_eq!(refusal_by("exec sleep 600", Duration::from_millis(50)), "nvdisasm took over 50ms");
}

#[test]
fn an_illegal_instruction_refuses_only_its_own_kernel() {
    let sound = Cubin::parse(&HOST).unwrap();
    let start = sound.function("host").unwrap().code().as_ptr().addr() - HOST.as_ptr().addr();
    let mut bytes = HOST.clone();
    bytes[start..start + 16].fill(0xee);
    let kernels = [(&Cubin::parse(&bytes).unwrap(), "host"), (&sound, "host")];
    let results = lift(&Disassembler::find().unwrap(), &kernels, Options::default());
    assert!(results[0].as_ref().unwrap_err().reason.contains("Illegal instruction"));
    assert_eq!(results[1].as_ref().unwrap().kernel.header.argument_bytes, 12);
}
