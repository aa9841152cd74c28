//! Fat binaries, and the cubins in them, as a program hands them to the driver.

use crate::{mutate, watch::fuzz};
use kernweld_interpose::Image;
use kernweld_prove::generate::Target;
use kernweld_prove::tools::{assemble, run};
use std::{fs, process::Command};

/// A cubin, and fat binaries that hold it and its PTX: as they are, with LZ4 and with Zstandard.
fn images() -> Vec<Vec<u8>> {
    let (folder, ptx) = (tempfile::tempdir().unwrap(), crate::ptx(0..1, Target::NATIVE));
    let cubin = assemble(&ptx, 90, 3).unwrap();
    fs::write(folder.path().join("in.ptx"), ptx).unwrap();
    fs::write(folder.path().join("in.cubin"), &cubin).unwrap();
    let pack = |mode: &str| {
        let mut command = Command::new("fatbinary");
        command.current_dir(&folder).args([
            "--create=out",
            "-64",
            "--compress-all",
            &format!("--compress-mode={mode}"),
        ]);
        run(command.args(["--image3=kind=elf,sm=90,file=in.cubin", "--image3=kind=ptx,sm=90,file=in.ptx"])).unwrap();
        fs::read(folder.path().join("out")).unwrap()
    };
    vec![pack("none"), pack("speed"), pack("size"), cubin]
}

#[test]
fn fat_binaries() {
    let images = images();
    assert!(images.iter().all(|image| Image::new(image).cubin("random0", 90, 90).is_ok()));
    fuzz(800, move |rng| {
        let image = Image::new(&mutate::bytes(&images[rng.usize(..images.len())], rng));
        _ = image.source(90, 90);
        image.cubin("random0", 90, 90).is_ok()
    });
}
