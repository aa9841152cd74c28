//! Links the static library's objects into one when the command is built, so that each program's link has less to do.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

/// Any program that launches a kernel needs nearly all of these crates. A linker's time goes by the number of sections, so
/// theirs are joined. The others keep one for each function, and a program takes only those that it can reach.
const TAKEN_WHOLE: [&str; 4] = ["cranelift*", "kernweld_compiler-*", "kernweld_cpu-*", "kernweld_ir-*"];

/// Each joined section, and what goes into it. Constants that the linker can share between objects stay apart.
const JOINED: [(&str, &str); 4] = [
    (".text", ".text.*"),
    (".rodata", ".rodata..L* .rodata._*"),
    (".data.rel.ro", ".data.rel.ro.*"),
    (".gcc_except_table", ".gcc_except_table.*"),
];

/// An archive that holds what the exports of the `shared` library need of `archive`, with no bitcode or debug information. It
/// fails without GNU binutils.
pub fn prelinked(archive: &Path, shared: &Path) -> io::Result<Vec<u8>> {
    let folder = archive.with_added_extension("prelink");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder)?;
    let made = prelink(archive, shared, &folder);
    fs::remove_dir_all(folder)?;
    made
}

fn prelink(archive: &Path, shared: &Path, folder: &Path) -> io::Result<Vec<u8>> {
    let [script, object, library] = ["script", "kernweld.o", "libkernweld.a"].map(|name| folder.join(name));
    fs::write(&script, linker_script())?;
    let exports = output_of(Command::new("nm").args(["--dynamic", "--defined-only", "--format=posix"]).arg(shared))?;
    let roots = exports.lines().filter_map(|line| line.split(' ').next()).map(|name| format!("--undefined={name}"));
    let mut link = Command::new("ld.bfd");
    link.args(["--relocatable", "--gc-sections", "--unique", "--strip-debug"]).args(roots);
    output_of(link.arg("--script").arg(script).arg(archive).arg("-o").arg(&object))?;
    output_of(Command::new("ar").arg("rcsD").args([&library, &object]))?;
    fs::read(library)
}

fn linker_script() -> String {
    let joined = JOINED.map(|(section, parts)| {
        let inputs = TAKEN_WHOLE.map(|member| format!("*:{member}({parts})"));
        format!("{section}.kernweld 0 : {{ {} }}", inputs.join(" "))
    });
    // Nothing refers to the unwinding tables, and without them a panic that the runtime catches would end the program.
    let others = ".eh_frame 0 : { KEEP(*(.eh_frame)) }\n/DISCARD/ : { *(.llvmbc .llvmcmd) }";
    format!("SECTIONS {{\n{}\n{others}\n}}\n", joined.join("\n"))
}

fn output_of(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
