//! Internal to kernweld, with no stable API: executables, with their plans, tuning and updates.
