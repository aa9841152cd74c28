//! The IR's text form.

use crate::{mutate, watch::fuzz};
use kernweld_prove::generate::Target;

#[test]
fn text() {
    let module = kernweld_ptx::parse(&crate::ptx(0..120, Target::NATIVE)).unwrap();
    let imported = module.functions().filter_map(|function| kernweld_ir::ptx::import(&module, &function.name).ok());
    let texts: Vec<_> = imported.map(|imported| imported.kernel.to_string()).collect();
    assert!(texts.len() > 50);
    fuzz(1500, move |rng| {
        let Ok(kernel) = kernweld_ir::parse(&mutate::text(&texts[rng.usize(..texts.len())], rng)) else { return false };
        // What the verifier has passed, the rest takes on trust.
        let printed = kernel.to_string();
        assert_eq!(kernweld_ir::parse(&printed).unwrap().to_string(), printed);
        kernweld_ir::ptx::export(&kernel).to_string();
        kernweld_ir::verify(&kernweld_ir::simplify(&kernel)).unwrap();
        true
    });
}
