mod cc_with_clang;
mod device;
mod harness;
mod workloads;
