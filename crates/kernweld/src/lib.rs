//! A GPU task-graph runtime that compiles each graph into a few fused launches.
