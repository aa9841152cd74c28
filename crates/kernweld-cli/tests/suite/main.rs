mod cc_with_clang;
mod demo;
mod device;
mod devices;
mod explain;
mod harness;
mod hip;
mod workloads;
