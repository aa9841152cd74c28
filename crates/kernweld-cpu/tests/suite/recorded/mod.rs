//! The CPU device against what an H200 answered. `record.py` makes the two files, and says how they are laid out.

mod instructions;
mod kernels;

use crate::rig::Rig;
use kernweld_device::*;
use std::io::Read;

struct Record {
    fields: Vec<String>,
    bytes: Vec<u8>,
}

fn records(compressed: &[u8], kind: &str) -> Vec<Record> {
    let (mut all, mut records) = (Vec::new(), Vec::new());
    ruzstd::decoding::StreamingDecoder::new(compressed).unwrap().read_to_end(&mut all).unwrap();
    let mut rest = &all[..];
    while let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
        let mut fields: Vec<_> = str::from_utf8(&rest[..end]).unwrap().split('\t').map(String::from).collect();
        let bytes;
        (bytes, rest) = rest[end + 1..].split_at(fields.pop().unwrap().parse().unwrap());
        if fields.remove(0) == kind {
            records.push(Record { fields, bytes: bytes.to_vec() });
        }
    }
    records
}

/// Runs a kernel whose arguments are these buffers and then `count`, and returns what the first then holds.
fn run(rig: &Rig, launch: Launch<KernelRef>, buffers: &[&[u8]], count: u64) -> Result<Vec<u8>> {
    let words = |bytes: &&[u8]| numbers(bytes, 4).map(|word| word as u32).collect::<Vec<_>>();
    let addresses: Vec<_> = buffers.iter().map(|bytes| rig.buffer(&words(bytes))).collect();
    let args = addresses.iter().chain(&[count, 0, 0]).flat_map(|argument| argument.to_le_bytes()).collect();
    rig.submit(Work::Kernel(Launch { args, ..launch }));
    rig.queue.synchronize()?;
    let out = rig.read(addresses[0], buffers[0].len().div_ceil(4));
    Ok(out.iter().flat_map(|word| word.to_le_bytes()).take(buffers[0].len()).collect())
}

fn numbers(bytes: &[u8], width: usize) -> impl Iterator<Item = u64> {
    bytes.chunks(width).map(|bytes| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// The width in bytes of a float type, and the value of its bits.
fn float(ty: &str) -> (usize, fn(u64) -> f64) {
    match ty {
        "f16" => (2, |bits| half::f16::from_bits(bits as u16).to_f64()),
        "bf16" => (2, |bits| half::bf16::from_bits(bits as u16).to_f64()),
        "f64" => (8, f64::from_bits),
        _ => (4, |bits| f32::from_bits(bits as u32).into()),
    }
}

#[track_caller]
fn conclude(wrong: Vec<String>, tried: usize) {
    assert!(wrong.is_empty() && tried > 0, "{} of {tried} are wrong:\n{}", wrong.len(), wrong.join("\n"));
}
