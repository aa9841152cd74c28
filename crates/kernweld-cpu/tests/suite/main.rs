//! With `KERNWELD_DEVICE=cuda`, the tests of what PTX means run on a GPU instead, which checks their expected values.

mod calls;
mod checked;
mod control_flow;
mod expanded;
mod faults;
mod forms;
mod instructions;
mod memory;
mod queues;
mod recorded;
mod rig;
mod threads;
mod vectors;
mod waiting;
