//! The devices and the executables over them. `KERNWELD_DEVICE=cuda` runs all of it on the GPU.

mod conditional;
mod device;
mod foreign;
mod fused;
mod launching;
mod proof;
mod rig;
mod rounds;
mod setters;
mod spy;
