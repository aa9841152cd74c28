//! Which process a report is of, and which GPUs it has used.

use kernweld_cuda::{call, get};
use kernweld_device::Result;
use kernweld_inspect::report::{Gpu, Process};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::path::Path;

/// As torchrun, Open MPI, MPICH and Slurm set it.
const RANK_VARIABLES: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];

static GPUS: Mutex<BTreeMap<i32, Gpu>> = Mutex::new(BTreeMap::new());

pub fn this() -> Process {
    // An interpreter's script says most. Options are left out, since reports get shared and they may hold secrets.
    let words = std::env::args_os().take(2).enumerate().filter(|(at, word)| *at == 0 || Path::new(word).is_file());
    let names = words.filter_map(|(_, word)| Some(Path::new(&word).file_name()?.to_string_lossy().into_owned()));
    Process {
        pid: std::process::id(),
        host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into(),
        command: Vec::from_iter(names).join(" ").replace(char::is_control, "\u{fffd}"),
        rank: RANK_VARIABLES.iter().find_map(|variable| std::env::var(variable).ok()?.trim().parse().ok()),
    }
}

/// The driver is asked now, as it may be gone by the time of a report.
pub fn note_gpu(index: i32) {
    let mut gpus = GPUS.lock();
    if !gpus.contains_key(&index) {
        gpus.extend(described(index).map(|gpu| (index, gpu)));
    }
}

pub fn gpus() -> Vec<Gpu> {
    GPUS.lock().values().cloned().collect()
}

fn described(index: i32) -> Result<Gpu> {
    let mut name = [0u8; 256];
    // SAFETY: both only read, and the name's last byte stays zero.
    let uuid = unsafe {
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, index))?;
        get!(cuDeviceGetUuid_v2(index))?
    };
    let digits = format!("{:032x}", u128::from_be_bytes(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
    Ok(Gpu { index, name, uuid: format!("GPU-{}", groups.join("-")) })
}
