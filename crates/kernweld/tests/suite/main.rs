//! The behaviour suite. It runs on the device that `KERNWELD_DEVICE` picks, and sets the other settings itself.

mod capture;
mod check;
mod control_flow;
mod cudarc;
mod editing;
mod executables;
mod faults;
mod field_reports;
mod graph_memory;
mod harness;
mod holding;
mod hosts;
mod inspect;
mod memory;
mod nodes;
mod pipelines;
mod progress;
mod random;
mod scheduling;
mod settings;
mod streams;
mod typed;
mod validation;
mod watchers;
