//! Internal to kernweld, with no stable API: runs PTX on the CPU.
