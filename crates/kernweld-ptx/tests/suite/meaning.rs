use kernweld_ptx::*;

use crate::{BY_HAND, checked};

fn operands(module: &Module, name: &str) -> Vec<Operand> {
    let body = module.function("hand").unwrap().body.as_ref().unwrap();
    body.instructions().find(|instruction| instruction.name() == name).unwrap().operands.clone()
}

#[test]
fn initialisers_are_flat() {
    use Initial::*;
    let module = checked(BY_HAND);
    let initial = |name| module.variable(name).unwrap().initial.clone().unwrap();
    assert_eq!(initial("grid"), [Int(1), Int(0), Int(2), Int(16)]);
    assert_eq!(initial("halves"), [F64(0.5f64.to_bits()), F32(0), F64((-15f64).to_bits()), F32(1f32.to_bits())]);
    assert_eq!(module.variable("halves").unwrap().bytes(), 16);
    assert_eq!(initial("pairs"), [Int(1), Int(2), Int(8), Int(3)]);
    assert_eq!(initial("managed"), [Int(10)]);
    assert_eq!(initial("bytes")[2], Address { name: "grid".into(), offset: 8, generic: true, byte: Some(2) });
}

#[test]
fn inner_scopes_hide_outer_names() {
    let module = checked(BY_HAND);
    let (inner, outer) = (operands(&module, "ld.volatile.shared.u32"), operands(&module, "ld.global.u32"));
    assert_eq!(inner[1], Operand::Address(Base::Symbol(Symbol::Local(0)), 4));
    assert_eq!(outer[1], Operand::Address(Base::Symbol(Symbol::Global("grid".into())), 0));
    assert_ne!(inner[0], operands(&module, "mov.u32")[0]);
    assert_eq!(module.function("hand").unwrap().body.as_ref().unwrap().labels, 4);
}

#[test]
fn a_vector_register_is_its_elements() {
    let module = checked(BY_HAND);
    let load = operands(&module, "ld.global.v4.f32");
    let Operand::Vector(lanes) = &load[0] else { panic!("{load:?}") };
    assert_eq!(operands(&module, "add.f32"), [lanes[0].clone(), lanes[1].clone(), Operand::F64((-0.25f64).to_bits())]);
    assert_eq!(load[1], Operand::Address(Base::Reg(Reg(0)), 32));
}

#[test]
fn unused_registers_cost_nothing_and_unknown_instructions_pass() {
    let module =
        checked(".version 9.0 .target sm_100a .entry k() { .reg .b32 %r<4000000000>; novel.x::y %r3999999999; }");
    assert_eq!(module.function("k").unwrap().body.as_ref().unwrap().registers, [Type::B32]);
    assert!(module.to_string().contains("novel.x::y %b32_0;"));
}
