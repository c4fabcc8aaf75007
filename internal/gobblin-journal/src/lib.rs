//! The journal's files, and the delivery and replay of run events. This crate is an internal part of `gobblin-otel`.

pub mod delivery;
pub mod files;
