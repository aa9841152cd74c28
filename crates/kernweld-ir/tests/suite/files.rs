//! Each case of a file in `tests/files` is an input, a line `---`, and what the pass that the file is named for makes of
//! it. Cases end at a line `===`. `BLESS=1` writes the results.

use kernweld_ir::analysis::{Convergence, Effects, Flow, Liveness, Loops, Polling};
use kernweld_ir::*;

fn check(name: &str, pass: impl Fn(&str) -> String) {
    let path = format!("tests/files/{name}.txt");
    let mut cases = Vec::new();
    for case in std::fs::read_to_string(&path).unwrap().split("===\n") {
        let (input, wanted) = case.split_once("---\n").unwrap();
        let got = pass(input);
        assert!(got == wanted || std::env::var_os("BLESS").is_some(), "{path}:\n{input}gave\n{got}");
        cases.push(format!("{input}---\n{got}"));
    }
    if std::env::var_os("BLESS").is_some() {
        std::fs::write(path, cases.join("===\n")).unwrap();
    }
}

fn printed(kernel: &Kernel) -> String {
    let text = kernel.to_string();
    assert_eq!(parse(&text).unwrap().to_string(), text);
    kernweld_ptx::verify(&kernweld_ptx::parse(&ptx::export(kernel).to_string()).unwrap()).unwrap();
    text
}

#[test]
fn simplifying() {
    check("simplify", |input| printed(&simplify(&parse(input).unwrap())));
}

/// The launch is 4 blocks of 64 threads, and each 32-bit argument is 200.
#[test]
fn specialising() {
    let argument = |_, ty| (ty == Type::B32).then_some(200);
    let known = Known { argument: &argument, grid: Some([4, 1, 1]), block: Some([64, 1, 1]), unrolls: true };
    check("specialise", |input| printed(&specialise(&parse(input).unwrap(), &known)));
}

fn module(items: &str) -> kernweld_ptx::Module {
    kernweld_ptx::parse(&format!(".version 7.0\n.target sm_70\n.address_size 64\n{items}")).unwrap()
}

#[test]
fn importing() {
    check("import", |input| match ptx::import(&module(input), "k") {
        Ok(imported) => printed(&imported.kernel) + &imported.doubt.map_or(String::new(), |it| format!("{it:?}\n")),
        Err(why) => format!("it {why}\n"),
    });
}

/// After each function come its calls, the lines of its effects, how many values enter each block, and where it spins.
#[test]
fn importing_programs() {
    check("program", |input| {
        let program = match ptx::import_program(&module(input), "k") {
            Ok(program) => program,
            Err(why) => return format!("{why}\n"),
        };
        let mut text: String = program.symbols.iter().map(|symbol| format!("{symbol:?}\n")).collect();
        for (function, spins) in program.functions.iter().zip(Polling::of(&program).spins) {
            let (code, liveness) = (&function.code, Liveness::new(&function.code));
            let effects = code.blocks.iter().flat_map(|block| &block.body).filter(|&&it| !code[it].op.is_pure());
            let lines: Vec<_> =
                effects.map(|&it| function.origin(it)).map(|it| (it.line, program.source(it))).collect();
            let live: Vec<_> = code.block_handles().map(|block| liveness.entering(block).len()).collect();
            text += &format!("{code}calls {:?}\nlines {lines:?}\nlive {live:?}\nspins {spins:?}\n", function.calls);
        }
        text
    });
}

#[test]
fn effects_and_convergence() {
    check("effects", |input| {
        let kernel = parse(input).unwrap();
        let flow = Flow::new(&kernel);
        let Ok(loops) = Loops::new(&kernel, &flow) else { return "irreducible\n".into() };
        let effects = format!("{:#?}", Effects::of(&kernel, &flow, &loops));
        let held: String =
            effects.lines().filter_map(|line| line.trim().strip_suffix(": true,")).flat_map(|it| [it, ", "]).collect();
        format!("{held}converges {:?}\n", Convergence::of(&kernel, &flow, &loops))
    });
}

#[test]
fn refusing() {
    check("refuse", |input| format!("{}\n", parse(input).unwrap_err()));
}
