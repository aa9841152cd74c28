//! Recordings of format 2.

use crate::{mutate, watch::fuzz};
use kernweld_inspect::recording::{MAGIC, Recording};

const DESCRIPTION: &str = r#"{"device": "a card", "target": {"sm": 90, "processors": 132, "shared_bytes": 49152},
    "no_data": false, "omissions": ["nothing"], "failure": null, "modules": ["text"],
    "cubins": [24, 8],
    "loads": [{"cubin": 1, "variables": {"table": [8192, 16]}}],
    "regions": [
        {"address": 4096, "bytes": 64, "host": false, "variable": null, "changed": true},
        {"address": 8192, "bytes": 16, "host": false, "variable": {"module": 0, "name": "table"}, "changed": false},
        {"address": 65536, "bytes": 1048576, "host": true, "changed": false, "mapped": true, "blank": true}],
    "nodes": [
        {"label": "first", "after": [], "work": {"kernel": {"module": null, "load": 0, "name": "step",
            "grid": [2, 1, 1], "block": [64, 1, 1], "shared_bytes": 0, "cooperative": false,
            "arguments": [0, 16, 0, 0, 0, 0, 0, 0], "parameters": [[0, 8]], "attributes": {"priority": [1]}}}},
        {"label": null, "after": [0], "work": {"copy": {"size": [8, 2, 1],
            "to": {"address": 4096, "row_pitch": 16, "slice_pitch": 32},
            "from": {"address": 65536, "row_pitch": 8, "slice_pitch": 16}}}},
        {"label": null, "after": [0, 1], "work": {"fill": {"size": [16, 1, 1], "value": 7, "element_bytes": 4,
            "to": {"address": 8192, "row_pitch": 16, "slice_pitch": 16}}}},
        {"label": null, "after": [2], "work": {"opaque": "host function"}, "kept": "it runs on the host"},
        {"label": null, "after": [3], "work": "empty"}]}"#;
/// Of the cubins, and of the regions before and after.
const BLOB_BYTES: usize = 24 + 8 + 2 * 64 + 16;

/// With the right lengths and checksum, behind which damage is harder to refuse.
fn file(description: &str) -> Vec<u8> {
    let lengths = [2, 32 + description.len() + BLOB_BYTES + blake3::OUT_LEN, description.len()].map(usize::to_le_bytes);
    let mut file = [&MAGIC, lengths.as_flattened(), description.as_bytes(), &[7; BLOB_BYTES]].concat();
    file.extend(blake3::hash(&file).as_bytes());
    file
}

fn read(file: &[u8]) -> std::io::Result<Recording> {
    Recording::read(file, file.len() as u64)
}

#[test]
fn files() {
    let sound = file(DESCRIPTION);
    read(&sound).unwrap();
    fuzz(3000, move |rng| {
        if rng.u8(..4) == 0 {
            let damaged = mutate::bytes(&sound, rng);
            assert_eq!(read(&damaged).is_ok(), damaged == sound);
            return false;
        }
        let Ok(recording) = read(&file(&mutate::text(DESCRIPTION, rng))) else { return false };
        let mut again = Vec::new();
        recording.write(&mut again).unwrap();
        assert_eq!(read(&again).unwrap().description, recording.description);
        true
    });
}
