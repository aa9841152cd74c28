//! Settings and the choice of device.

use crate::harness::*;
use kernweld::internal::{diagnostics, settings_from};
use kernweld::*;

fn from(variables: &[(&str, &str)]) -> Result<Settings> {
    settings_from(|name| variables.iter().find(|(given, _)| *given == name).map(|(_, value)| value.into()))
}

#[test]
fn variables_are_read() {
    let unset = from(&[("KERNWELD_OPT", ""), ("HOME", "/home/a")]).unwrap();
    assert_eq!((unset.device, unset.level, unset.compile), (None, Level::Full, Compile::Background));
    assert_eq!(unset.cache, Some("/home/a/.cache/kernweld".into()));
    let set = [
        ("KERNWELD_DEVICE", "cpu"),
        ("KERNWELD_OPT", "1"),
        ("KERNWELD_COMPILE", "wait"),
        ("KERNWELD_CACHE", "off"),
        ("HOME", "/"),
    ];
    let set = from(&set).unwrap();
    assert_eq!(
        (set.device, set.level, set.compile, set.cache),
        (Some(DeviceKind::Cpu), Level::Fuse, Compile::Wait, None)
    );
}

#[test]
fn a_gpu_is_picked_by_its_number() {
    let settings = from(&[("KERNWELD_GPU", " 99")]).unwrap();
    assert_eq!((settings.gpu, Device::open(&settings).unwrap_err().kind()), (99, ErrorKind::NoDevice));
    refused(from(&[("KERNWELD_GPU", "first")]), ErrorKind::InvalidSetting, "a GPU's number");
}

#[test]
fn words_for_off_and_on_name_no_file_and_case_does_not_matter() {
    for off in ["0", "off", "OFF", "No", "false", " none\r"] {
        let names =
            ["KERNWELD_CHECK", "KERNWELD_TRACE", "KERNWELD_CACHE", "KERNWELD_DUMP", "KERNWELD_OPT", "KERNWELD_EXPLAIN"];
        let mut set = from(&[&names.map(|name| (name, off))[..], &[("HOME", "/")]].concat()).unwrap();
        assert_eq!((set.check, &set.trace, &set.cache, set.level), (false, &None, &None, Level::Plain));
        assert!(diagnostics(&mut set).dump.is_none() && diagnostics(&mut set).explain.is_none());
    }
    let set = [("KERNWELD_CACHE", "On"), ("HOME", "/"), ("KERNWELD_DEVICE", "CPU "), ("KERNWELD_TRACE", "./off")];
    let set = from(&set).unwrap();
    assert_eq!(
        (set.cache, set.device, set.trace),
        (Some("/.cache/kernweld".into()), Some(DeviceKind::Cpu), Some("./off".into()))
    );
    refused(from(&[("KERNWELD_TRACE", "1")]), ErrorKind::InvalidSetting, "must be a path");
    refused(from(&[("KERNWELD_CHECK", "yes")]), ErrorKind::InvalidSetting, "`kernweld check`");
}

#[test]
fn a_wrong_value_lists_the_right_ones() {
    let cases = [
        ("KERNWELD_DEVICE", "cpu, cuda"),
        ("KERNWELD_OPT", "0, 1, 2"),
        ("KERNWELD_COMPILE", "background, wait"),
        ("KERNWELD_PLAN_FOR", "sm_90"),
        ("KERNWELD_VECTORS", "widest, 256, 128, off"),
    ];
    for (name, right) in cases {
        let error = refused(from(&[(name, "3")]), ErrorKind::InvalidSetting, right);
        assert!(error.to_string().starts_with(&format!("{name} is \"3\"")));
    }
    for count in ["0", "-1", "1025", "two", "2.5"] {
        refused(from(&[("KERNWELD_THREADS", count)]), ErrorKind::InvalidSetting, "a number from 1 to 1024");
    }
    let body = || _ = refused(Settings::from_env(), ErrorKind::InvalidSetting, "off, error, warn");
    assert!(in_own_process(&[("KERNWELD_LOG", "loud")], body).is_none_or(|ended| ended.status.success()));
}

#[test]
fn the_default_device_is_the_first_listed_and_a_missing_one_is_an_error() {
    let (listed, mut settings) = (Device::list().unwrap(), Settings::default());
    assert_eq!(listed.last().unwrap().kind, DeviceKind::Cpu);
    assert_eq!(*Device::open(&settings).unwrap().info(), listed[0]);
    settings.device = Some(DeviceKind::Cuda);
    if listed.len() == 1 {
        refused(Device::open(&settings), ErrorKind::NoDevice, "");
    }
    diagnostics(&mut settings).audit = true;
    refused(Device::open(&settings), ErrorKind::InvalidSetting, "KERNWELD_DEVICE=cpu");
}
