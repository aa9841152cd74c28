//! Single instructions, from the files in `cases/`.
//!
//! A line that is not indented is PTX. In it `h`, `r`, `d` and `p` registers hold 16, 32 and 64 bits and predicates:
//! number 0 is the result, 1 to 4 are the inputs, and the rest are free. Each indented line under it is
//! `inputs = result`. A value is an integer, or a float that ends in `h`, `f` or `d`.

use crate::rig::{Rig, cpu, launch, module, on_gpu, rigs};
use kernweld_device::Work;
use std::fmt::Write;

struct Case<'a> {
    code: &'a str,
    line: &'a str,
    inputs: Vec<u64>,
    expected: u64,
}

fn value(text: &str) -> u64 {
    if let Some(digits) = text.strip_prefix("0x") {
        return u64::from_str_radix(&digits.replace('_', ""), 16).unwrap();
    }
    match text.split_at(text.len() - 1) {
        (number, "h") => half::f16::from_f64(number.parse().unwrap()).to_bits().into(),
        (number, "f") => number.parse::<f32>().unwrap().to_bits().into(),
        (number, "d") => number.parse::<f64>().unwrap().to_bits(),
        _ => text.parse::<i64>().unwrap() as u64,
    }
}

fn cases(text: &str) -> Vec<Case<'_>> {
    let (mut cases, mut code) = (Vec::new(), "");
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.split_once('=') {
            Some((inputs, expected)) => {
                let inputs = inputs.split_whitespace().map(value).collect();
                cases.push(Case { code, line, inputs, expected: value(expected.trim()) });
            }
            None => code = line,
        }
    }
    cases
}

/// The letter and width of the register with this number.
fn register(code: &str, number: usize) -> (char, u32) {
    let words = || code.split(|letter: char| !letter.is_alphanumeric());
    let is_used = |&(letter, _): &(char, u32)| words().any(|word| word == format!("{letter}{number}"));
    [('h', 16), ('r', 32), ('d', 64), ('p', 32)].into_iter().find(is_used).expect(code)
}

/// With `constants`, inputs are in the code; otherwise no compiler can see them.
fn mismatches(rig: &Rig, cases: &[Case], constants: bool) -> Vec<String> {
    let (mut body, mut words) = (String::new(), Vec::new());
    for (index, case) in cases.iter().enumerate() {
        for (number, &input) in (1..).zip(&case.inputs) {
            let (letter, bits) = register(case.code, number);
            let to = if letter == 'p' { "r15".into() } else { format!("{letter}{number}") };
            match constants {
                true => writeln!(body, "mov.b{bits} {to}, {:#x};", input & u64::MAX >> (64 - bits)),
                false => writeln!(body, "ld.global.b{bits} {to}, [extra+{}];", 4 * words.len()),
            }
            .unwrap();
            words.extend([input as u32, (input >> 32) as u32]);
            if letter == 'p' {
                writeln!(body, "setp.ne.u32 p{number}, r15, 0;").unwrap();
            }
        }
        let (letter, bits) = register(case.code, 0);
        let (widen, from) = if letter == 'p' { ("selp.u32 r0, 1, 0, p0;", 'r') } else { ("", letter) };
        writeln!(body, "{}; {widen} st.global.b{bits} [out+{}], {from}0;", case.code, 8 * index + 8).unwrap();
    }
    let kernel = rig.load(&module(".shared .align 8 .b8 cell[8];", &body)).kernel("test").unwrap();
    let out = rig.buffer(&vec![0; 2 * cases.len() + 2]);
    rig.submit(Work::Kernel(launch(&kernel, 1, 1, [out, rig.buffer(&words)])));
    let results = rig.read(out + 8, 2 * cases.len());
    let compare = |(case, halves): (&Case, &[u32])| {
        let got = u64::from(halves[0]) | u64::from(halves[1]) << 32;
        let expected = case.expected & u64::MAX >> (64 - register(case.code, 0).1);
        (got != expected).then(|| format!("{}{}, but got {got:#x}", case.code, case.line))
    };
    cases.iter().zip(results.chunks(2)).filter_map(compare).collect()
}

fn check(text: &str) {
    let (rig, cases) = (&rigs()[0], cases(text));
    let mut wrong = mismatches(rig, &cases, false);
    // A GPU's assembler folds some constants differently from its hardware.
    if wrong.is_empty() && !on_gpu() {
        wrong = mismatches(rig, &cases, true);
    }
    assert!(
        wrong.is_empty() && !cases.is_empty(),
        "{} of {} are wrong:\n{}",
        wrong.len(),
        cases.len(),
        wrong.join("\n")
    );
}

#[test]
fn integers() {
    check(include_str!("cases/integer.txt"));
}

#[test]
fn bits() {
    check(include_str!("cases/bits.txt"));
}

#[test]
fn floats() {
    check(include_str!("cases/float.txt"));
}

#[test]
fn halves() {
    check(include_str!("cases/half.txt"));
}

#[test]
fn conversions() {
    check(include_str!("cases/convert.txt"));
}

#[test]
fn comparisons() {
    check(include_str!("cases/compare.txt"));
}

#[test]
fn atomics() {
    check(include_str!("cases/atomic.txt"));
}

#[test]
fn what_ptx_leaves_to_the_machine() {
    check(include_str!("cases/unspecified.txt"));
}

#[test]
fn an_instruction_with_other_types_loads_or_is_refused_by_name() {
    const TYPES: [&str; 16] = [
        "pred", "b8", "s8", "u16", "s16", "b32", "u32", "s32", "u64", "s64", "b128", "f16", "f16x2", "bf16", "f32",
        "f64",
    ];
    let files = [
        include_str!("cases/integer.txt"),
        include_str!("cases/bits.txt"),
        include_str!("cases/float.txt"),
        include_str!("cases/half.txt"),
        include_str!("cases/convert.txt"),
        include_str!("cases/compare.txt"),
        include_str!("cases/atomic.txt"),
    ];
    let cases: Vec<_> = files.into_iter().flat_map(cases).collect();
    let (rig, mut random, mut wrong) = (cpu(1, None), fastrand::Rng::with_seed(1), std::collections::BTreeSet::new());
    for _ in 0..1000 {
        let (code, letter) = (cases[random.usize(..cases.len())].code, ["h", "r", "d", "p"][random.usize(..4)]);
        let changes_registers = random.bool();
        let mutate = |piece: &str| match piece.split_at(piece.trim_end_matches(['.', ' ', ',', ';']).len()) {
            (word, rest) if TYPES.contains(&word) && random.u8(..3) > 0 => {
                format!("{}{rest}", TYPES[random.usize(..16)])
            }
            (word, rest) if changes_registers && matches!(word.as_bytes(), [b'h' | b'r' | b'd', b'0'..=b'9']) => {
                format!("{letter}{}{rest}", &word[1..])
            }
            _ => piece.into(),
        };
        let code: String = code.split_inclusive(['.', ' ', ',', ';']).map(mutate).collect();
        let text = module(".shared .align 8 .b8 cell[8];", &format!("{code};"));
        if kernweld_ptx::parse(&text).is_ok()
            && let Err(error) = rig.load(&text).kernel("test")
            && !error.to_string().contains(": line ")
        {
            wrong.insert(code);
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
