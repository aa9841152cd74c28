//! Random kernels, as far as they go with no GPU.

use kernweld_prove::campaign::{Module, conduct};
use kernweld_prove::generate::Target;
use kernweld_prove::lifting::Route;
use kernweld_prove::report;

/// For each setting.
const KERNELS: u64 = 20;

#[test]
fn they_are_lifted_and_verify_and_each_architecture_takes_them_back() {
    let native = (0..4).map(|level| (Target::NATIVE, level));
    let settings = native.chain(Target::OTHERS.map(|other| (other, 3)));
    let module =
        |(index, (target, level))| Module::random(KERNELS * index..KERNELS * (index + 1), target, level, Route::Lift);
    let outcome = conduct(&(0..).zip(settings).map(module).collect::<Vec<_>>(), None, None);

    let mut text = Vec::new();
    report::write(&mut text, &outcome).unwrap();
    assert!(
        report::is_success(&outcome) && outcome.trials.len() == 9 * KERNELS as usize,
        "{}",
        String::from_utf8_lossy(&text)
    );
}
