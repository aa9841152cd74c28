//! Compiling source that a program holds in memory, for hipRTC.

use std::fs;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};

use crate::{Dialect, Flags, Toolchain, Unit, takes_value};

#[derive(Debug)]
pub struct Compiled {
    pub ptx: String,
    /// Clang's warnings.
    pub log: String,
}

/// Compiles `source`, which messages call `name`, and which sees `hip_runtime.h` and may include `headers`, each a name
/// and a text. The error is the log.
pub fn compile_to_ptx(
    source: &str,
    name: &str,
    headers: &[(&str, &str)],
    options: &[&str],
) -> Result<Compiled, String> {
    let mut log = String::new();
    match compile(source, name, headers, options, &mut log) {
        Ok(ptx) => Ok(Compiled { ptx, log }),
        Err(error) => Err(format!("{log}error: {error:#}\n")),
    }
}

fn compile(source: &str, name: &str, headers: &[(&str, &str)], options: &[&str], log: &mut String) -> Result<String> {
    let toolchain = Toolchain::find()?;
    let folder = toolchain.scratch().join("headers");
    for (name, text) in headers {
        let stays_inside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(stays_inside, "the header's name {name:?} must be a relative path with no `..`");
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write the header {name:?}"))?;
    }
    let file = toolchain.scratch().join("program");
    let quoted: String = name.bytes().map(|byte| format!("\\{byte:03o}")).collect();
    fs::write(&file, format!("#line 1 \"{quoted}\"\n{}", source.trim_start_matches('\u{feff}')))?;

    let mut flags = Flags::default();
    flags.add("-I".as_ref(), Some(folder.as_ref()))?;
    let mut options = ["-D__HIPCC_RTC__", "-include", "hip/hip_runtime.h"].iter().chain(options);
    while let Some(option) = options.next() {
        let value = takes_value(option).then(|| options.next().with_context(|| format!("{option} needs a value")));
        flags.add(option.as_ref(), value.transpose()?.map(AsRef::as_ref))?;
    }
    toolchain.device_pass(&Unit::new(&file, Dialect::Hip, &flags)?, Some(log))
}
