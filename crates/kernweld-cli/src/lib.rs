//! The kernweld command.
