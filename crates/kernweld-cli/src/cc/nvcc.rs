//! nvcc's flags, as those of clang and hipcc. None of them means something else to those two.

use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result, bail};
use kernweld_toolchain::takes_value;

/// What a flag becomes.
#[derive(Clone, Copy)]
enum Rule {
    Is(&'static [&'static str]),
    /// Its value is a list with commas, and each element gets this prefix.
    Prefix(&'static str),
    /// Its value is true or false.
    Either(&'static [&'static str], &'static [&'static str]),
    /// Its value changes nothing.
    Dropped,
    /// Its value holds flags for the host's compiler.
    Host,
    /// Its value is such as `arch=compute_80,code=sm_80`.
    Code,
}

use Rule::*;

const RULES: &[(&str, Rule)] = &[
    ("--compile", Is(&["-c"])),
    ("-dc --device-c", Is(&["-c", "-fgpu-rdc"])),
    ("-dw --device-w", Is(&["-c", "-fno-gpu-rdc"])),
    ("--device-link", Is(&["-dlink"])),
    ("-ptx --ptx", Is(&["--genco"])),
    ("--shared", Is(&["-shared"])),
    ("-G --device-debug -lineinfo --generate-line-info", Is(&["-Xarch_device", "-gline-directives-only"])),
    ("--disable-warnings", Is(&["-w"])),
    ("--debug", Is(&["-g"])),
    ("--preprocess", Is(&["-E"])),
    ("--generate-dependencies", Is(&["-M"])),
    ("--generate-nonsystem-dependencies", Is(&["-MM"])),
    ("--generate-dependencies-with-compile", Is(&["-MD"])),
    ("--generate-nonsystem-dependencies-with-compile", Is(&["-MMD"])),
    ("--generate-dependency-targets", Is(&["-MP"])),
    ("-noeh --no-exceptions", Is(&["-fno-exceptions"])),
    // Exact functions are within the bounds of the fast ones, and the rest is how clang always is.
    ("-use_fast_math --use_fast_math -extra-device-vectorization --extra-device-vectorization", Is(&[])),
    ("-expt-relaxed-constexpr --expt-relaxed-constexpr -extended-lambda --extended-lambda", Is(&[])),
    ("-expt-extended-lambda --expt-extended-lambda -restrict --restrict", Is(&[])),
    ("-forward-unknown-to-host-compiler --forward-unknown-to-host-compiler -forward-unknown-to-host-linker", Is(&[])),
    ("-Wno-deprecated-gpu-targets --Wno-deprecated-gpu-targets", Is(&[])),
    ("-allow-unsupported-compiler --allow-unsupported-compiler -res-usage --resource-usage", Is(&[])),
    ("-keep --keep -src-in-ptx --source-in-ptx -dlto --dlink-time-opt", Is(&[])),
    ("--m64 --link -nodlink --no-device-link -no-compress --no-compress -ewp --extensible-whole-program", Is(&[])),
    ("-err-no --display-error-number -forward-unknown-opts --forward-unknown-opts --use-local-env", Is(&[])),
    ("-arch --gpu-architecture", Prefix("--offload-arch=")),
    ("-std --std", Prefix("-std=")),
    ("-default-stream --default-stream", Prefix("-fgpu-default-stream=")),
    ("--output-file", Prefix("-o")),
    ("--x", Prefix("-x")),
    ("--optimize", Prefix("-O")),
    ("--define-macro", Prefix("-D")),
    ("--undefine-macro", Prefix("-U")),
    ("--dependency-output", Prefix("-MF")),
    ("--dependency-target-name", Prefix("-MT")),
    ("-ftemplate-depth --ftemplate-depth", Prefix("-ftemplate-depth=")),
    ("--include-path", Prefix("-I")),
    ("-isystem --system-include", Prefix("-isystem")),
    ("--pre-include", Prefix("-include")),
    ("--library", Prefix("-l")),
    ("--library-path", Prefix("-L")),
    ("-Xlinker --linker-options", Prefix("-Wl,")),
    ("-rdc --relocatable-device-code", Either(&["-fgpu-rdc"], &["-fno-gpu-rdc"])),
    ("-fmad --fmad", Either(&[], &["-Xarch_device", "-ffp-contract=off"])),
    ("-ftz --ftz", Either(&["-Xarch_device", "-fgpu-flush-denormals-to-zero"], &[])),
    ("-prec-div --prec-div -prec-sqrt --prec-sqrt -code --gpu-code -maxrregcount --maxrregcount", Dropped),
    ("-ccbin --compiler-bindir -cudart --cudart --threads --machine --diag-suppress -diag-suppress", Dropped),
    ("-Xptxas --ptxas-options -Xcudafe -Xnvlink --nvlink-options -Xfatbin --keep-dir --Werror", Dropped),
    ("-split-compile --split-compile -compress-mode --compress-mode -dopt --dopt -cudadevrt --cudadevrt", Dropped),
    ("-static-global-template-stub --static-global-template-stub -diag-warn --diag-warn", Dropped),
    ("-Xcompiler --compiler-options", Host),
    ("-gencode --generate-code", Code),
];

/// The kinds of warning that nvcc's `-Werror` takes as its value.
const WARNINGS: [&str; 4] = ["all-warnings", "cross-execution-space-call", "reorder", "deprecated-declarations"];

pub fn translate(words: Vec<OsString>) -> Result<Vec<OsString>> {
    let (mut words, mut translated) = (words.into_iter().peekable(), Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let (name, joined) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        // As two words, these are clang's too, and their values may be any bytes.
        let is_clangs = joined.is_none() && takes_value(name);
        match RULES.iter().find(|(names, _)| names.split(' ').any(|known| known == name)) {
            Some((_, Is(flags))) => translated.extend(flags.iter().map(OsString::from)),
            Some((_, rule)) if !is_clangs => {
                let value = joined.map(OsString::from).or_else(|| words.next());
                let value = value.with_context(|| format!("{name} needs a value"))?;
                translated.extend(apply(*rule, name, &value.to_string_lossy())?.into_iter().map(OsString::from));
            }
            _ if text == "-Werror"
                && words.next_if(|next| WARNINGS.iter().any(|it| next == OsStr::new(it))).is_some() => {}
            _ => translated.extend([word].into_iter().chain(is_clangs.then(|| words.next()).flatten())),
        }
    }
    Ok(translated)
}

fn apply(rule: Rule, name: &str, value: &str) -> Result<Vec<String>> {
    let owned = |flags: &[&str]| flags.iter().map(|&flag| flag.to_owned()).collect();
    Ok(match (rule, value) {
        (Prefix(prefix), _) => value.split(',').map(|element| [prefix, element].concat()).collect(),
        (Either(flags, _), "true") | (Either(_, flags), "false") | (Is(flags), _) => owned(flags),
        (Either(..), _) => bail!("{name} is `true` or `false`, not `{value}`"),
        (Dropped, _) => Vec::new(),
        (Host, _) => host_flags(value),
        (Code, _) => {
            let named = value.split(',').find_map(|part| part.trim_matches('"').strip_prefix("arch="));
            vec![format!("--offload-arch={}", named.with_context(|| format!("{name} {value} names no `arch=`"))?)]
        }
    })
}

/// The host's preprocessor reads device code too, and only what changes machine code is the host's alone.
fn host_flags(list: &str) -> Vec<String> {
    let groups = list.trim_matches('"').split_whitespace();
    let flags = groups.flat_map(|group| group.split(move |letter| letter == ',' && !group.starts_with("-Wl,")));
    let place = |flag: &str| {
        let is_hosts = ["-m", "-ffast", "-ffp", "-funsafe"].iter().any(|start| flag.starts_with(start));
        is_hosts.then(|| "-Xarch_host".to_owned()).into_iter().chain([flag.to_owned()])
    };
    flags.filter(|flag| !flag.is_empty()).flat_map(place).collect()
}
