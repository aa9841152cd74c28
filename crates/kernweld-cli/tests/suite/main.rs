mod harness;
mod workloads;
