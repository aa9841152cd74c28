//! What the lifter makes of machine code. These need `ptxas` and `nvdisasm` on `PATH`. Whether it gives the hardware's
//! bytes is `kernweld-prove`'s question.

mod addresses;
mod assembler;
mod conditions;
mod disassembler;
mod listings;
mod order;
mod recovery;

use std::fs;
use std::process::Command;

fn assemble(ptx: &str, sm: u32) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.ptx"), ptx).unwrap();
    let mut ptxas = Command::new("ptxas");
    let done = ptxas.args([&format!("-arch=sm_{sm}"), "in.ptx", "-o", "out.cubin"]).current_dir(&folder).output();
    let done = done.expect("ptxas is on PATH");
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    fs::read(folder.path().join("out.cubin")).unwrap()
}

/// A section of a file of cases: `== NAME`, its code, and then what is expected of it.
struct Case<'a> {
    name: &'a str,
    code: String,
    /// Each a word and a text.
    expectations: Vec<(&'a str, &'a str)>,
}

fn cases(file: &str) -> Vec<Case<'_>> {
    fn case(section: &str) -> Case<'_> {
        let (name, rest) = section.split_once('\n').unwrap();
        let mut case = Case { name: name.trim(), code: String::new(), expectations: Vec::new() };
        for line in rest.lines().filter(|line| !line.starts_with('#')) {
            match line.split_once(": ").filter(|(word, _)| ["has", "once", "lacks", "refused"].contains(word)) {
                Some(expectation) => case.expectations.push(expectation),
                None => case.code += &format!("{line}\n"),
            }
        }
        assert!(!case.expectations.is_empty(), "{name} expects nothing");
        case
    }
    file.split("\n== ").skip(1).map(case).collect()
}

impl Case<'_> {
    /// What is not as expected. The IR's values lose their numbers, so `add v3, v7` reads `add v, v`.
    fn complaint(&self, result: &Result<kernweld_lift::Lifted, kernweld_lift::Refusal>) -> Option<String> {
        let shown = result.as_ref().map_or_else(ToString::to_string, |lifted| lifted.kernel.to_string());
        let (mut text, mut last) = (String::new(), ' ');
        for letter in shown.replacen(self.name, "", 1).chars() {
            if !(letter.is_ascii_digit() && last == 'v') {
                text.push(letter);
                last = letter;
            }
        }
        let holds = |&&(word, wanted): &&(&str, &str)| match (word, text.matches(wanted).count()) {
            ("refused", count) => result.is_err() && count > 0,
            ("has", count) => result.is_ok() && count > 0,
            (_, count) => result.is_ok() && count == usize::from(word == "once"),
        };
        let (word, wanted) = self.expectations.iter().find(|expectation| !holds(expectation))?;
        Some(format!("{}: `{word}: {wanted}` does not hold of\n{shown}", self.name))
    }
}
