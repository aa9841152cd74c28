mod cc_with_clang;
mod device;
mod devices;
mod harness;
mod workloads;
