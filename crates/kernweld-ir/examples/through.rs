//! `through FILE.ptx [KERNEL]` prints each kernel's IR on standard error, and the PTX written from it on standard output.

use kernweld_ir::ptx::{export, import};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: through FILE.ptx [KERNEL]")?;
    let (module, only) = (kernweld_ptx::parse(&std::fs::read_to_string(path)?)?, std::env::args().nth(2));
    let kernels = module.functions().filter(|it| it.is_kernel && only.as_ref().is_none_or(|name| it.name == *name));
    for function in kernels {
        match import(&module, &function.name) {
            Ok(imported) => {
                eprintln!("{}", kernweld_ir::parse(&imported.kernel.to_string())?);
                println!("{}", export(&imported.kernel));
            }
            Err(why) => eprintln!("# {} {why}", function.name),
        }
    }
    Ok(())
}
