//! Derives the Rust side of the ABI from the headers, so that the two cannot drift: constants, structs, and for each
//! prototype a check that a function of that name and signature exists.
//!
//! bindgen would need libclang, and kernweld builds with Rust alone. The headers keep to the few forms read here.

use std::fmt::Write;
use std::{env, fs, path::Path};

const HEADERS: [&str; 16] = [
    "hip_version.h",
    "api/error.h",
    "api/device_attributes.h",
    "api/device.h",
    "api/stream.h",
    "api/memory.h",
    "api/array.h",
    "api/copy.h",
    "api/kernel.h",
    "api/graph_types.h",
    "api/graph.h",
    "api/values.h",
    "api/for_cuda.h",
    "hiprtc.h",
    "../kernweld/control.h",
    "../kernweld/pipeline.h",
];

const NEW_NODE: &str = "hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t afterCount";

fn main() {
    // The shared library has threads and exit handlers, so it is never unloaded.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libkernweld.so");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // A function that the wheel's oldest glibc lacks must fail the build, and not the user's program.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,defs");

    let per_thread = read("api/per_thread.h");
    let (mut rust, mut addresses) = (String::new(), String::new());
    for header in HEADERS {
        let text = read(header);
        let (directives, code): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with('#'));
        directives.into_iter().for_each(|line| constant(&mut rust, line));
        for statement in statements(&code.join(" ").replace("extern \"C\" {", "").replace("KW_NEW_NODE", NEW_NODE)) {
            if statement.starts_with("typedef") {
                definition(&mut rust, statement);
            } else {
                for name in prototype(&mut rust, statement, &per_thread) {
                    let key = name.trim_start_matches("crate::");
                    writeln!(addresses, "\"{key}\" => {name} as *const () as Address,").unwrap();
                }
            }
        }
    }
    writeln!(
        rust,
        "pub fn address_of(name: &str) -> Option<Address> {{ Some(match name {{ {addresses} _ => return None }}) }}"
    )
    .unwrap();
    cuda_errors(&mut rust);
    fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join("abi.rs"), rust).unwrap();
}

/// CUDA's name for each error, from the table of names.
fn cuda_errors(rust: &mut String) {
    let mut names = String::new();
    for line in read("../nvcc/names.h").lines() {
        if let ["#define", cuda, hip] = line.split_whitespace().collect::<Vec<_>>()[..]
            && (hip == "hipSuccess" || hip.starts_with("hipError") && hip != "hipError_t")
        {
            write!(names, "({hip}, c\"{cuda}\"),").unwrap();
        }
    }
    writeln!(rust, "pub const cudaError_t_NAMES: &[(u32, &CStr)] = &[{names}];").unwrap();
}

/// A header without its comments.
fn read(header: &str) -> String {
    let path = format!("include/hip/{header}");
    println!("cargo::rerun-if-changed={path}");
    fs::read_to_string(path).unwrap().split("/*").map(|part| part.split_once("*/").map_or(part, |p| p.1)).collect()
}

/// The top-level statements that end in a semicolon, which leaves out inline functions.
fn statements(code: &str) -> Vec<&str> {
    let (mut found, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, letter) in code.char_indices() {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        let statement = code[start..at].trim();
        if depth == 0 && (letter == ';' || letter == '}' && statement.starts_with("static")) {
            found.extend((letter == ';').then_some(statement));
            start = at + 1;
        }
    }
    found
}

fn constant(rust: &mut String, directive: &str) {
    if let ["#define", name, value] = directive.split_whitespace().collect::<Vec<_>>()[..]
        && value.starts_with(|first: char| first.is_ascii_digit())
    {
        writeln!(rust, "pub const {name}: u32 = {};", value.trim_end_matches('u')).unwrap();
    }
}

/// Handles, function pointers, and structs with bit fields or nested unions are written by hand in `src/abi.rs`.
fn definition(rust: &mut String, statement: &str) {
    let Some((head, rest)) = statement.split_once('{') else { return };
    let (body, name) = rest.rsplit_once('}').unwrap();
    let (kind, name) = (head.split_whitespace().nth(1).unwrap(), name.trim());
    if kind == "enum" {
        let mut names = String::new();
        for (variant, value) in body.split(',').map(|entry| entry.split_once('=').unwrap()) {
            writeln!(rust, "pub const {variant}: {name} = {value};").unwrap();
            write!(names, "({value}, c\"{}\"),", variant.trim()).unwrap();
        }
        writeln!(rust, "pub type {name} = u32; pub const {name}_NAMES: &[(u32, &CStr)] = &[{names}];").unwrap();
    } else if !body.contains(['{', ':']) {
        let fields = body.split_terminator(';').filter(|line| !line.trim().is_empty()).flat_map(|line| {
            let first = line.split(',').next().unwrap();
            let base = first[..first.find('*').or(first.rfind(' ')).unwrap()].to_owned();
            line[base.len()..].split(',').map(move |declarator| declaration(&format!("{base} {declarator}")))
        });
        let fields: String = fields.map(|(field, type_)| format!("pub r#{field}: {type_},")).collect();
        writeln!(rust, "#[repr(C)] #[derive(Clone, Copy)] pub {kind} {name} {{ {fields} }} plain_data!({name});")
            .unwrap();
    }
}

/// Returns the paths of the function and of its twin, if it has one.
fn prototype(rust: &mut String, statement: &str, per_thread: &str) -> Vec<String> {
    let (head, list) = statement.strip_suffix(')').unwrap().split_once('(').unwrap();
    let (name, result) = declaration(head);
    let params = list.split(',').filter(|&param| param != "void");
    let params: Vec<_> = params.map(|param| declaration(param.split("KW_DEFAULT").next().unwrap())).collect();
    let typed: String = params.iter().map(|(param, type_)| format!("{param}_: {type_},")).collect();
    writeln!(rust, "const _: extern \"C\" fn({typed}) -> {result} = crate::{name};").unwrap();
    let mut paths = vec![format!("crate::{name}")];
    if per_thread.contains(&format!(" {name}_spt\n")) {
        let args: String = params.iter().map(|(param, _)| format!("{param}_,")).collect();
        let body = format!("crate::stream::with_per_thread_default(|| crate::{name}({args}))");
        writeln!(rust, "#[unsafe(no_mangle)] extern \"C\" fn {name}_spt({typed}) -> {result} {{ {body} }}").unwrap();
        paths.push(format!("{name}_spt"));
    }
    paths
}

/// The name and the Rust type of a C declaration such as `const char *const *names` or `int sides[3]`.
fn declaration(text: &str) -> (String, String) {
    let spaced = text.replace('*', " * ").replace('[', " [ ").replace(']', "");
    let mut words: Vec<_> = spaced.split_whitespace().collect();
    let length = words.iter().position(|&word| word == "[").map(|at| words.split_off(at)[1]);
    let name = words.pop().unwrap().to_owned();
    let type_ = rust_type(&words);
    (name, length.map_or(type_.clone(), |length| format!("[{type_}; {length}]")))
}

fn rust_type(words: &[&str]) -> String {
    match words {
        ["void", "*"] | ["const", "void", "*"] | ["hipDeviceptr_t"] => "Address".into(),
        [pointee @ .., "const", "*"] => format!("In<{}>", rust_type(pointee)),
        ["const", pointee, "*"] => format!("In<{}>", rust_type(&[pointee])),
        [pointee @ .., "*"] => format!("Out<{}>", rust_type(pointee)),
        ["char"] | ["unsigned", "char"] => "u8".into(),
        ["unsigned", "short"] => "u16".into(),
        ["int"] | ["hipDevice_t"] => "i32".into(),
        ["unsigned"] | ["uint32_t"] => "u32".into(),
        ["size_t"] | ["uint64_t"] | ["unsigned", "long", "long"] => "u64".into(),
        ["float"] => "f32".into(),
        [named] => (*named).into(),
        _ => panic!("no Rust type is known for `{}`", words.join(" ")),
    }
}
