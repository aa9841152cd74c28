//! Internal to kernweld, with no stable API: the HIP C ABI and its headers.
