//! Contractions that are written down must be just those that the assembler makes by itself.

use super::{assemble, checked, output_of};
use fastrand::Rng;
use std::process::Command;

/// Kernels of random float and double arithmetic, with shared values, branches, loops and stores between.
fn source(kernels: u64) -> String {
    fn expression(rng: &mut Rng, values: usize, depth: u32) -> String {
        let choice = if depth == 0 { 0 } else { rng.u32(..14) };
        let mut inner = || expression(rng, values, depth.saturating_sub(1));
        match choice {
            0 | 1 => format!("v{}", rng.usize(..values)),
            2..=5 => format!("({} - {} * {})", inner(), inner(), inner()),
            6 => format!("({} * {} - {})", inner(), inner(), inner()),
            7 | 8 => format!("({} + {})", inner(), inner()),
            9 => format!("({} * {})", inner(), inner()),
            10 => format!("({} / {})", inner(), inner()),
            11 => format!("(-{})", inner()),
            _ => format!("({} * T({}))", inner(), [0.1, 2.0, 4.0, -0.5][rng.usize(..4)]),
        }
    }
    let kernel = |seed: u64| {
        let rng = &mut Rng::with_seed(seed);
        let statement = |values: usize| {
            let [value, other] = [2, 1].map(|depth| expression(rng, values, depth));
            let between = match rng.u32(..8) {
                0 => format!("if (v0 > v{values}) v{values} = {other};"),
                1 => format!("for (int k = 0; k < n; k++) v{values} -= p[k] * {other};"),
                2 => format!("p[{values}] = {other};"),
                3 => "__syncthreads();".into(),
                _ => String::new(),
            };
            format!("T v{values} = {value}; {between}\n")
        };
        let body: String = (3..7).map(statement).collect();
        let ty = if seed.is_multiple_of(3) { "double" } else { "float" };
        format!(
            "__global__ void k{seed}({ty} *p, int n) {{ using T = {ty}; p += threadIdx.x; T v0 = p[0], v1 = p[32], v2 = p[64];
             {body} p[0] = v6; p[32] = v5; p[64] = v4; p[96] = v3; }}\n"
        )
    };
    (0..kernels).map(kernel).collect()
}

/// For each kernel, how many multiplies, adds and fused multiply-adds its machine code has.
fn arithmetic(ptx: &str) -> Vec<(String, [usize; 3])> {
    let count = |code: &str| {
        let of = |name| ['F', 'D'].iter().map(|ty| code.matches(&format!(" {ty}{name}")).count()).sum();
        (code.lines().next().unwrap().to_string(), ["MUL", "ADD", "FMA"].map(of))
    };
    assemble(ptx).split("Function : ").skip(1).map(count).collect()
}

#[test]
fn writing_contractions_down_changes_no_arithmetic() {
    let folder = tempfile::tempdir().unwrap();
    let kernels = std::env::var("KERNWELD_TEST_KERNELS").map_or(40, |count| count.parse().unwrap());
    std::fs::write(folder.path().join("k.cu"), source(kernels)).unwrap();
    output_of(Command::new("nvcc").args(["-arch=sm_90", "-ptx", "k.cu"]).current_dir(&folder));
    let original = std::fs::read_to_string(folder.path().join("k.ptx")).unwrap();
    let mut module = checked(&original);
    module.contract();
    let contracted = module.to_string();
    let written = contracted.matches("fma.rn").count() - original.matches("fma.rn").count();
    assert!(written > 2 * kernels as usize, "only {written} contractions were written down");
    let (before, after) = (arithmetic(&original), arithmetic(&contracted));
    assert_eq!(before.len(), kernels as usize);
    assert_eq!(before.iter().zip(&after).filter(|(before, after)| before != after).collect::<Vec<_>>(), []);
}
