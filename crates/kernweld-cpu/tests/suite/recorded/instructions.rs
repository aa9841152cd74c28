//! Single instructions on every combination of edge values.

use super::{Record, conclude, float, numbers, records, run};
use crate::rig::{Rig, cpu_with, launch, module};
use kernweld_cpu::Vectors;
use std::collections::HashMap;

const RECORDED: &[u8] = include_bytes!("instructions.zst");
const THREADS: usize = 64;

/// The name and bytes of the register with this number.
fn register(code: &str, number: usize) -> (String, usize) {
    let names = [('h', 2), ('r', 4), ('d', 8), ('p', 1)].map(|(letter, bytes)| (format!("{letter}{number}"), bytes));
    names.into_iter().find(|(name, _)| code.split(|it: char| !it.is_alphanumeric()).any(|word| word == name)).unwrap()
}

fn answers(rig: &Rig, code: &str, rows: &[Vec<u64>]) -> kernweld_device::Result<Vec<u64>> {
    let (inputs, (result, bytes)) = (rows[0].len(), register(code, 0));
    let load = |at: usize| {
        let (name, bytes) = register(code, at + 1);
        format!("ld.global.b{} {name}, [extra+{}];", 8 * bytes, 8 * at)
    };
    let (loads, code): (String, _) = ((0..inputs).map(load).collect(), code.replace("[cell]", "[r15]"));
    let (widen, result) = if bytes == 1 { ("selp.b16 h0, 1, 0, p0;", "h0") } else { ("", &*result) };
    let body = format!(
        "mad.wide.u32 extra, g, {}, extra; mad.wide.u32 mine, g, {bytes}, out; mov.u32 r15, cells;
         mad.lo.u32 r15, t, 8, r15; {loads} {code}; {widen} st.global.b{} [mine], {result}; ret;",
        8 * inputs,
        8 * bytes,
    );
    let kernel = rig.load(&module(&format!(".shared .align 8 .b64 cells[{THREADS}];"), &body)).kernel("test")?;
    let blocks = rows.len().div_ceil(THREADS);
    let words: Vec<_> = rows.iter().cycle().take(blocks * THREADS).flatten().flat_map(|it| it.to_le_bytes()).collect();
    let launch = launch(&kernel, blocks as u32, THREADS as u32, [0, 0]);
    let out = run(rig, launch, &[&vec![0; blocks * THREADS * bytes], &words], 0)?;
    Ok(numbers(&out, bytes).take(rows.len()).collect())
}

/// The differences that docs/ptx.md owns up to.
fn is_excused(code: &str, inputs: &[u64], ours: u64, theirs: u64) -> bool {
    let name = code.split(' ').find(|word| word.contains(".f") || word.contains(".bf")).unwrap_or_default();
    let (opcode, ty) = (name.split('.').next().unwrap(), name.rsplit('.').next().unwrap());
    let (width, value) = float(ty);
    let (a, b) = (value(ours), value(theirs));
    if a.is_nan() || b.is_nan() {
        let is_open = opcode == "atom" || inputs.iter().filter(|&&input| value(input).is_nan()).count() > 1;
        return ty == "f64" && is_open && a.is_nan() && b.is_nan();
    }
    let (error, steps) = ((a - b).abs(), ours.abs_diff(theirs));
    (name.contains(".approx") || name.contains(".full"))
        && match (opcode, width) {
            (_, 2) => steps == 1,
            (_, 8) if name.contains(".ftz") => steps == 1 << 32,
            ("tanh", _) => error <= b.abs() / 2048.0,
            ("sin" | "cos" | "lg2", _) => steps <= 2 || error <= 0.5f64.powi(21),
            _ => steps <= 2,
        }
}

fn check(vectors: Vectors) {
    let set = |Record { fields, bytes }| (fields[0].clone(), numbers(&bytes, 8).collect());
    let sets: HashMap<String, Vec<u64>> = records(RECORDED, "values").into_iter().map(set).collect();
    let (rig, recorded) = (cpu_with(vectors), records(RECORDED, "answers"));
    let complaint = |Record { fields, bytes }: &Record| {
        let (names, code) = (&fields[0], &fields[1]);
        let rows = names.split(' ').fold(vec![Vec::new()], |rows, name| {
            rows.iter().flat_map(|row| sets[name].iter().map(move |&value| [&row[..], &[value]].concat())).collect()
        });
        let ours = match answers(&rig, code, &rows) {
            Ok(ours) => ours,
            Err(error) => return Some(error.to_string()),
        };
        let cases = rows.iter().zip(ours.into_iter().zip(numbers(bytes, bytes.len() / rows.len())));
        let wrong = cases.filter(|&(row, (ours, theirs))| ours != theirs && !is_excused(code, row, ours, theirs));
        let wrong: Vec<_> = wrong.map(|(row, (ours, theirs))| format!("{row:x?} = {theirs:x}, not {ours:x}")).collect();
        let some = wrong.iter().step_by(wrong.len().div_ceil(5).max(1)).cloned().collect::<Vec<_>>().join("; ");
        (!wrong.is_empty()).then(|| format!("{code}: {} such as {some}", wrong.len()))
    };
    conclude(recorded.iter().filter_map(complaint).collect(), recorded.len());
}

#[test]
fn one_thread_at_a_time() {
    check(Vectors::Off);
}

#[test]
fn in_vectors() {
    check(Vectors::Widest);
}

#[test]
fn in_vectors_of_256_bits() {
    check(Vectors::Avx2);
}
