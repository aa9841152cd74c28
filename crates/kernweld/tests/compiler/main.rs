//! Tests of the graph compiler, on the device that `KERNWELD_DEVICE` picks: fused plans give the bytes that the nodes
//! give one by one.
//!
//! `KERNWELD_TEST_SEEDS=100..5000` runs the property tests on other seeds.

mod bench;
mod branches;
mod graphs;
mod hazards;
mod index;
mod kernels;
mod moves;
mod programs;
mod properties;
mod rig;
mod sabotage;
mod scenes;
mod stage;
mod tables;
