//! Joining modules, as NVIDIA's assembler judges the result.

use kernweld_ptx::{Initial, link};

use crate::{assemble, checked};

const USER: &str = r#".version 7.0 .target sm_70 .address_size 64
    .extern .func work();
    .extern .global .u32 counter;
    .extern .global .u32 placed[2];
    .extern .shared .align 4 .b8 room[];
    .weak .global .u32 choice = 1;
    .global .u32 own = 2;
    .visible .global .u64 pointers[2] = {generic(counter), generic(placed) + 4};
    .visible .entry start() {
        .reg .b32 %word;
        .reg .b64 %address;
        .loc 1 5 1
        call work;
        ld.global.u32 %word, [own];
        st.global.u32 [placed + 4], %word;
        cvta.global.u64 %address, placed;
        st.u32 [%address], %word;
        ret;
    }
    .file 1 "user.cu""#;

const LIBRARY: &str = r#".version 7.8 .target sm_80 .address_size 64
    .visible .global .u32 counter;
    .visible .global .u32 placed[2];
    .extern .shared .align 16 .b8 room[];
    .visible .global .u32 choice = 3;
    .global .u32 own = 4;
    .visible .func work() {
        .loc 1 7 1
        red.global.add.u32 [own], 1;
        ret;
    }
    .file 1 "library.cu""#;

#[test]
fn units_share_what_is_visible_and_keep_what_is_private() {
    let mut module = link(vec![checked(USER), checked(LIBRARY)]).unwrap();
    module.place_variable("placed", 0x7654_0000_1000);
    let text = module.to_string();
    let initial = |name| module.variable(name).unwrap().initial.clone().unwrap();
    assert_eq!([initial("choice"), initial("own$unit0"), initial("own$unit1")], [3, 2, 4].map(|it| [Initial::Int(it)]));
    assert_eq!(initial("pointers")[1], Initial::Int(0x7654_0000_1004));
    assert_eq!((module.architecture(), module.variable("room").unwrap().alignment()), (Some(80), 16));
    assert!(
        text.contains(".loc 2 7 1") && text.contains(".file 2 \"library.cu\"") && !text.contains("placed"),
        "{text}"
    );
    assert!(assemble(&checked(&text).to_string()).contains("STG"));
}

#[test]
fn a_name_with_two_strong_definitions_is_refused() {
    assert_eq!(link(vec![checked(LIBRARY), checked(LIBRARY)]).unwrap_err(), "counter");
}
