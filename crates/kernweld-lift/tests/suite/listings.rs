//! Listings written by hand, for what no assembler would give.

use crate::{assemble, cases};
use kernweld_lift::{Cubin, Lifted, Options, Refusal, lift_listing};
use std::sync::LazyLock;

/// Its kernel `host` has a pointer at `c[0x0][0x210]`, and a word after it.
pub static HOST: LazyLock<Vec<u8>> = LazyLock::new(|| {
    assemble(".version 8.0\n.target sm_90\n.address_size 64\n.entry host(.param .u64 p, .param .u32 n) { ret; }", 90)
});

fn listing(code: &str) -> String {
    let frame = ["LDC.64 R2, c[0x0][0x210]", "S2R R0, SR_TID.X", "LDC R4, c[0x0][0x218]"];
    let lines = frame.into_iter().chain(code.lines().filter(|line| !line.is_empty()));
    let lines = lines.chain(["STG.E desc[UR4][R2.64], R0", "EXIT"]).enumerate();
    lines.map(|(index, line)| format!("/*{:04x}*/ {line} ;\n", 16 * index)).collect()
}

fn lifted(listing: &str, any_form: bool) -> Result<Lifted, Refusal> {
    lift_listing(
        &Cubin::parse(&HOST).unwrap().function("host").unwrap(),
        listing,
        Options { any_form, conditions: None, skips_printing: false },
    )
}

#[test]
fn each_means_what_it_says_or_is_refused() {
    let cases = cases(include_str!("../files/listings.txt"));
    let complaints: Vec<_> =
        cases.iter().filter_map(|case| case.complaint(&lifted(&listing(&case.code), true))).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn a_form_with_no_test_is_refused_by_name() {
    let listing = listing("IMAD.MOV.SHL R0, R0, R4, RZ");
    let refusal = lifted(&listing, false).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "`IMAD.MOV.SHL R0, R0, R4, RZ` at 0x30 is not lifted: this form has not been tested"
    );
    assert_eq!(refusal.instruction.unwrap().form, "IMAD.MOV.SHL");
    assert!(lifted(&listing, true).unwrap().forms.is_superset(&["IMAD.MOV.SHL".into(), "S2R SR_TID.X".into()].into()));
}

#[test]
fn spacing_and_line_ends_do_not_matter() {
    let clean = listing("@!P0 FADD R0, -|R0|.reuse, R4");
    let odd = clean.replace('\n', "\r\n\r\n").replace(", ", " ,\t").replace("*/ ", "*/\t  ");
    assert_eq!(
        lifted(odd.trim_end(), true).unwrap().kernel.to_string(),
        lifted(&clean, true).unwrap().kernel.to_string()
    );
}

#[test]
fn a_listing_with_a_line_missing_is_refused() {
    let listing = listing("MOV R0, R4").replace("/*0030*/ MOV R0, R4 ;\n", "");
    assert_eq!(lifted(&listing, true).unwrap_err().reason, "line 4 of nvdisasm's listing is out of order");
}

#[test]
fn a_cubin_that_is_cut_short_or_lacks_the_kernel_says_so() {
    assert!(Cubin::parse(&HOST[..200]).err().unwrap().to_string().starts_with("the cubin is damaged: "));
    let cubin = Cubin::parse(&HOST).unwrap();
    assert_eq!(cubin.function("other").err().unwrap().reason, "its cubin has no kernel of that name");
}
