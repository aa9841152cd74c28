//! Each case of a file in `tests/files` is an input, a line `---`, and what the pass that the file is named for makes of
//! it. Cases end at a line `===`. `BLESS=1` writes the results.

use kernweld_ir::analysis::{Convergence, Effects, Flow, Loops};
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

#[test]
fn importing() {
    check("import", |input| {
        let module = kernweld_ptx::parse(&format!(".version 7.0\n.target sm_70\n.address_size 64\n{input}")).unwrap();
        match ptx::import(&module, "k") {
            Ok(imported) => printed(&imported.kernel) + &imported.doubt.map_or(String::new(), |it| format!("{it:?}\n")),
            Err(why) => format!("it {why}\n"),
        }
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
