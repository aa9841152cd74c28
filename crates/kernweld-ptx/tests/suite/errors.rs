use kernweld_ptx::*;

use crate::{BY_HAND, checked};

const HEAD: &str = ".version 7.8 .target sm_70 .address_size 64 .func (.param .b32 r) f(.param .b64 a);";

fn refusal(source: &str) -> String {
    parse(source).and_then(|module| verify(&module)).expect_err(source).to_string()
}

#[test]
fn faults_in_a_function() {
    let cases = [
        ("add.u32 %r0, %r1 %r2;", "column 18: expected `,` or `;`, found `%r2`"),
        ("add.u32 %r0, %r1, %r4;", "column 19: the register `%r4` is not declared"),
        ("add.u32 %r0, %r1, %r01;", "column 19: the register `%r01` is not declared"),
        ("add.u32 %r0, %r1;", "column 1: `add.u32`: takes 3 operands, but has 2"),
        ("add %r0, %r1, 1;", "column 1: `add`: needs a type"),
        ("add.u32 1, %r1, 1;", "column 1: `add.u32`: operand 1 must be a register"),
        ("add.u64 %r0, %r1, 1;", "column 1: `add.u64`: operand 1 must be as wide as .u64, but is a .b32 register"),
        ("mov.u32 %r0, 0x1G;", "column 14: `0x1G` is not a valid number"),
        ("mov.u32 %r0, 18446744073709551616;", "column 14: `18446744073709551616` is not a valid number"),
        ("mov.u32 %r0, 1 / 0;", "column 16: cannot evaluate `/`"),
        ("ld.u32 %r0, %r1;", "column 1: `ld.u32`: operand 2 must be an address"),
        ("ld.v4.u32 {%r0, %r1}, [0];", "column 1: `ld.v4.u32`: operand 1 must be a vector of 4"),
        ("ld.u32 %r0, [nowhere];", "column 1: `ld.u32`: `nowhere` is not defined (in `k`)"),
        ("bra inner; { inner: }", "column 1: `bra`: `inner` is not defined"),
        ("bra %r0;", "column 1: `bra`: operand 1 must be a label"),
        ("a: a:", "column 4: `a` is declared twice"),
        (".reg .b32 %r1;", "column 11: `%r1` is declared twice"),
        ("@%r0 ret;", "column 6: `ret`: only a .pred register can be a guard"),
        ("call (%r0), f;", "column 1: `call`: `f` has 1 arguments, but the call has 0"),
        (".param .b32 p; call (%r0), f, (p);", "column 16: `call`: `a` of `f` takes a value of 8 bytes"),
        ("call k;", "column 1: `call`: `k` is not a .func"),
        (".shared .align 3 .b8 s[4];", "column 22: `s` has the alignment 3"),
        (".shared .b8 s = 1;", "column 13: `s` has an initialiser"),
        (".local .b8 s[-1];", "column 14: -1 is out of range"),
        ("/* ret;", "column 1: this comment is never closed"),
        (".pragma \"x;", "column 9: this string is never closed"),
        ("ret\u{a0};", "column 4: unexpected character '\\u{a0}'"),
    ];
    for (statement, expected) in cases {
        let found = refusal(&format!("{HEAD}\r\n.entry k() {{ .reg .b32 %r<4>;\r\n{statement}\r\n}}"));
        assert!(found.starts_with(&format!("line 3, {expected}")), "{statement}: {found}");
    }
}

#[test]
fn faults_in_a_module() {
    let deep = 100_000;
    let cases = [
        (".global .b8 a; .global .b8 a;".into(), "`a` is defined twice"),
        (".func f() { ret; }".into(), "`f` does not match its earlier declaration"),
        (".global .b8 a[1] = {1, 2};".into(), "more values than the 1 that were declared"),
        (".global .u64 a = b;".into(), "`b`, which is not declared"),
        (".global .b8 a[4294967296][4294967296];".into(), "larger than the limit"),
        (".global .b8 a[2][99999999999] = {{1}, {2}};".into(), "more than the limit"),
        (".entry k() { ret;".into(), "but the text ends here"),
        (format!(".entry k() {}", "{".repeat(deep)), "limit of 64 levels"),
        (format!(".entry k() {{ mov.b32 {}", "{".repeat(deep)), "limit of 64 levels"),
        (format!(".global .b8 a = {}", "(-".repeat(deep)), "limit of 64 levels"),
        (format!(".global .b8 a{}", "[1]".repeat(deep)), "limit of 64"),
    ];
    for (items, expected) in cases {
        let found = refusal(&format!("{HEAD}\n{items}"));
        assert!(found.starts_with("line 2, ") && found.contains(expected), "{items:.80}: {found}");
    }
    assert_eq!(refusal(""), "line 1, column 1: expected `.version`, but the text ends here");
}

#[test]
fn faults_in_generated_code() {
    let cases = [
        (Operand::Reg(Reg(99)), "register 99 is out of range"),
        (Operand::Label(Label(99)), "label 99 is not defined"),
        (Operand::Vector(vec![Operand::Symbol(Symbol::Param(1), 0)]), "Param(1) is out of range"),
    ];
    for (operand, expected) in cases {
        let mut module = checked(BY_HAND);
        let Some(Item::Function(Function { body: Some(body), .. })) = module.items.last_mut() else { panic!() };
        body.statements.push(Statement::Instruction(Instruction::new("novel", vec![operand])));
        assert_eq!(verify(&module).unwrap_err().to_string(), format!("`novel`: {expected} (in `hand`)"));
    }
}

#[test]
fn damaged_text_is_refused_or_round_trips() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..2000 {
        let (at, from, length) = (random.usize(..BY_HAND.len()), random.usize(..BY_HAND.len() - 8), random.usize(..8));
        let rest = BY_HAND.get(at + random.usize(..8)..).unwrap_or("");
        let damaged = [&BY_HAND[..at], &BY_HAND[from..from + length], rest].concat();
        if let Ok(module) = parse(&damaged)
            && verify(&module).is_ok()
        {
            assert!(checked(&module.to_string()) == module, "{damaged}");
            accepted += 1;
        }
    }
    assert!((50..1000).contains(&accepted), "{accepted}");
}
