//! `kernweld devices`.

use std::io::{Write, stdout};

use anyhow::Result;
use kernweld::Device;

pub fn run() -> Result<()> {
    let mut chosen = Some(Device::from_env()?.info().kind);
    for device in Device::list()? {
        // Of several GPUs, programs use the first.
        let mark = if chosen.take_if(|kind| *kind == device.kind).is_some() { '*' } else { ' ' };
        let gpu = |(major, minor)| format!("sm_{major}{minor}, {} multiprocessors, ", device.processors);
        let details = device.compute_capability.map(gpu).unwrap_or_default();
        let gibibytes = device.memory_bytes as f64 / f64::from(1 << 30);
        writeln!(stdout(), "{mark} {:4}  {}, {details}{gibibytes:.1} GiB", device.kind, device.name)?;
    }
    Ok(())
}
