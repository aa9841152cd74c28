//! Finding PTX and machine code in what nvcc writes.

use kernweld_interpose::Image;
use std::process::Command;

/// The kernel's name says which branch was taken.
const SOURCE: &str = r#"
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
extern "C" __global__ void special(int *cell) { *cell = 1; }
#elif __CUDA_ARCH__ >= 900
extern "C" __global__ void newer(float *cell) { *cell *= 3; }
#else
extern "C" __global__ void older(int *cell) { *cell = 3; }
#endif
"#;

const WITH_VARIABLES: &str = r#"
__device__ int zeroed, counted = 3;
__constant__ int fixed = 4;
__managed__ int moving;
extern "C" __global__ void sum(int *cell) { __shared__ int many[9000]; many[*cell] = 1; *cell = zeroed + counted + fixed + moving + many[1]; }
"#;

fn compiled(flags: &str) -> Vec<u8> {
    compiled_from(SOURCE, flags)
}

fn compiled_from(source: &str, flags: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("k.cu"), source).unwrap();
    let status = Command::new("nvcc").args(["k.cu", "-o", "out"]).args(flags.split(' ')).current_dir(&folder).status();
    assert!(status.expect("nvcc is on PATH; scripts/test fetches it").success());
    std::fs::read(folder.path().join("out")).unwrap()
}

fn kernel(bytes: &[u8], arch: u32, sm: u32) -> Result<String, String> {
    Image::new(bytes).source(arch, sm).map(|module| module.functions().map(|function| function.name.as_str()).collect())
}

#[test]
fn the_ptx_is_that_of_the_code_that_runs() {
    let mixed =
        compiled("-fatbin -gencode=arch=compute_80,code=[sm_90,compute_80] -gencode=arch=compute_90,code=compute_90");
    assert_eq!([kernel(&mixed, 80, 90).unwrap(), kernel(&mixed, 90, 100).unwrap()], ["older", "newer"]);
    assert!(kernel(&mixed, 75, 90).unwrap_err().contains("no PTX for the compute_75"));

    let special = compiled("-fatbin -arch=sm_90a");
    assert_eq!([kernel(&special, 90, 90).unwrap(), kernel(&special, 90, 100).unwrap()], ["special", "newer"]);
    let other_source =
        compiled("-fatbin -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_90,code=compute_90");
    assert!(kernel(&other_source, 90, 90).is_err());
    assert!(kernel(&compiled("-cubin -arch=sm_90"), 90, 90).unwrap_err().contains("no PTX"));
}

#[test]
fn code_that_was_assembled_to_round_otherwise_is_left_alone() {
    for flags in [
        "-fatbin -Xptxas -g",
        "-fatbin -Xptxas --fmad=false",
        "-fatbin -Xptxas -O0",
        "-fatbin -G",
        "-cubin -lineinfo -Xptxas --fmad=false",
    ] {
        assert!(
            kernel(&compiled(&format!("{flags} -arch=sm_90")), 90, 90).unwrap_err().contains("contracted"),
            "{flags}"
        );
    }
    // With this option the PTX itself names every rounding.
    assert_eq!(kernel(&compiled("-fatbin -fmad=false -arch=sm_90"), 90, 90).unwrap(), "newer");
}

#[test]
fn every_form_is_read_and_damage_to_it_is_at_worst_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    for form in ["-fatbin", "-fatbin -compress-mode=speed", "-fatbin -no-compress", "-cubin -lineinfo", "-ptx"] {
        let whole = compiled(&format!("{form} -arch=sm_90"));
        assert_eq!(kernel(&whole, 90, 90).unwrap(), "newer", "{form}");
        assert_eq!(Image::new(&whole).cubin("newer", 90, 90).is_ok(), form != "-ptx", "{form}");
        let refusals = (0..600).filter(|_| {
            let mut bytes = whole.clone();
            // Headers and compressed text lie at the two ends.
            for _ in 0..random.usize(1..4) {
                let at = if random.bool() {
                    random.usize(..96)
                } else {
                    bytes.len() - 1 - random.usize(..bytes.len().min(500))
                };
                bytes[at] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
            }
            bytes.truncate(if random.u8(..8) == 0 { random.usize(..bytes.len()) } else { bytes.len() });
            let has_cubin = Image::new(&bytes).cubin("newer", 90, 90).is_ok();
            kernel(&bytes, 90, 90).is_err() || !has_cubin && form != "-ptx"
        });
        assert!(refusals.count() > 50, "{form}");
    }
}

#[test]
fn the_cubin_is_the_one_that_the_driver_reports_and_doubt_is_a_refusal() {
    let targets =
        "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_80,code=sm_90";
    let image = Image::new(&compiled(&format!("-fatbin -Xfatbin=-compress-all {targets}")));
    let holds = |kernel, binary, sm| image.cubin(kernel, binary, sm).map(|cubin| cubin.kernels().collect::<String>());
    assert_eq!([holds("older", 80, 86).unwrap(), holds("special", 90, 90).unwrap()], ["older", "special"]);
    assert_ne!(image.cubin("older", 80, 80).unwrap().bytes, image.cubin("older", 90, 90).unwrap().bytes);
    assert!(holds("older", 100, 100).unwrap_err().contains("assembled it from PTX"));
    assert!(holds("newer", 90, 90).unwrap_err().contains("lacks it"));

    let twice = SOURCE.replace("special", "newer");
    let image = Image::new(&compiled_from(
        &twice,
        "-fatbin -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_90,code=sm_90",
    ));
    assert!(image.cubin("newer", 90, 90).err().unwrap().contains("different machine code"));
}

#[test]
fn a_cubin_in_memory_is_taken_whole_with_its_variables() {
    for arch in [90, 120] {
        let file = compiled_from(WITH_VARIABLES, &format!("-cubin -arch=sm_{arch}"));
        // SAFETY: it is a cubin as nvcc wrote it.
        let cubin = unsafe { Image::at(file.as_ptr().cast()) }.cubin("sum", arch, arch).unwrap();
        let mut variables = cubin.variables.clone();
        variables.sort();
        assert_eq!(variables, ["counted", "fixed", "zeroed"], "sm_{arch}");
        assert!(*cubin.bytes == *file, "sm_{arch}");
    }
}

#[test]
fn a_long_image_in_the_program_is_read_from_its_file() {
    const END: &[u8] = b".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry last() { ret; }\n\0";
    static TEXT: [u8; 100_000] = {
        let mut text = [b'\n'; 100_000];
        text.split_at_mut(100_000 - END.len()).1.copy_from_slice(END);
        text
    };
    let views =
        || std::fs::read_to_string("/proc/self/maps").unwrap().lines().filter(|line| line.contains("r--s")).count();
    let before = views();
    // SAFETY: it is PTX that ends with a zero.
    let image = unsafe { Image::at(TEXT.as_ptr().cast()) };
    assert_eq!(views(), before + 1);
    assert!(image.source(90, 90).unwrap().function("last").is_some());
}

#[test]
fn nvidias_kernels_are_known_by_name_and_those_that_only_mention_its_libraries_are_not() {
    let is_refused = |name: &&str| {
        let text = format!(".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry {name}() {{ ret; }}");
        Image::new(text.as_bytes()).source(90, 90).is_err_and(|why| why.contains("never disassembled"))
    };
    let theirs = [
        "nvjet_sm90_hsh_64x8_64x16_4x1_v_bz_TNT",
        "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_execute_kernel__5x_cublas",
        "_ZN7cutlass7Kernel2I42cutlass_80_simt_sgemm_64x64_8x5_nt_align1EEvNT_6ParamsE",
        "cudnn_generated_fort_native_sdpa_sm80_flash_fprop",
        "volta_scudnn_128x64_relu_interior_nn_v1",
        "_Z21ncclDevKernel_GenericPv",
    ];
    let others =
        ["triton_poi_fused__scaled_dot_product_cudnn_attention_5", "ampere_law", "_Z4seedP17curandStateXORWOW"];
    assert_eq!(Vec::from_iter(theirs.iter().chain(&others).copied().filter(is_refused)), theirs);
}

#[test]
fn a_module_with_one_of_nvidias_kernels_is_refused_whole() {
    let source = "namespace cudnn { __global__ void theirs() {} }\nextern \"C\" __global__ void beside() {}";
    let image = Image::new(&compiled_from(source, "-fatbin -arch=sm_90"));
    assert!(image.cubin("beside", 90, 90).err().unwrap().contains("never disassembled"));
    assert!(image.source(90, 90).unwrap_err().contains("never disassembled"));
}
