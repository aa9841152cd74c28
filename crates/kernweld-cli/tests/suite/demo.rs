//! `kernweld demo`.

use crate::harness::{kernweld, succeed};

#[test]
fn the_demo_gives_the_same_bytes_in_fewer_launches() {
    let out = succeed(kernweld().arg("demo").env("KERNWELD_CACHE", "off"));
    let launches = |row: &str| -> usize {
        let figures = out.lines().find_map(|line| line.strip_prefix(row)).unwrap();
        figures.split_whitespace().next().unwrap().parse().unwrap()
    };
    assert!(launches("node for node") == 900 && launches("compiled") < 100 && out.contains("bytes agree"), "{out}");
}
