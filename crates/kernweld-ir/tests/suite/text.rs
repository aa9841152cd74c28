//! The text form, as people write it.

use kernweld_ir::parse;

const CLEAN: &str = "kernel k target sm_70 version 6 3 arguments 8
b0:
  v0: b64 = argument.0
  v1: b32 = tid.x
  v2: bool = ult v1, 7:b32
  store.global v0, v1 if v2
  branch v2, b1(v1), b2
b1(v3: b32):
  store.global.release.sys v0, v3
  jump b2
b2:
  return
";

#[test]
fn spacing_and_line_ends_do_not_matter() {
    let spaced = CLEAN.replace(' ', " \t ").replace('\n', "  \n\n");
    for text in [CLEAN.replace('\n', "\r\n"), CLEAN.trim_end().into(), spaced, format!("\u{feff}{CLEAN}")] {
        assert_eq!(parse(&text).unwrap().to_string(), CLEAN);
    }
}
