//! Internal to kernweld, with no stable API: runs PTX on NVIDIA GPUs.
