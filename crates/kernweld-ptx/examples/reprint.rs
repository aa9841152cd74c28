//! Verifies a PTX file and prints it again: `cargo run -p kernweld-ptx --example reprint FILE`.

use std::error::Error;

fn reprint() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("name a PTX file")?;
    let module = kernweld_ptx::parse(&std::fs::read_to_string(path)?)?;
    kernweld_ptx::verify(&module)?;
    print!("{module}");
    Ok(())
}

fn main() {
    if let Err(error) = reprint() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
