//! Compiles every kernel of some PTX files for the CPU, and says how long each took or why it cannot run.

use std::sync::Arc;
use std::time::Instant;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = kernweld_cpu::open(Default::default())?;
    for path in std::env::args().skip(1) {
        let text = std::fs::read_to_string(&path)?;
        let parsed = Arc::new(kernweld_ptx::parse(&text)?);
        let module = device.load(&parsed, &text, None)?;
        for kernel in parsed.functions().filter(|function| function.is_kernel) {
            let instructions = kernel.body.iter().flat_map(|body| body.instructions()).count();
            let start = Instant::now();
            match module.kernel(&kernel.name) {
                Ok(_) => println!("{path}: {}: {instructions} instructions in {:.1?}", kernel.name, start.elapsed()),
                Err(error) => println!("{path}: {error}"),
            }
        }
    }
    Ok(())
}
