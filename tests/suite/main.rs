//! Tests through the public API. Those that need a real server are ignored by default, and
//! `scripts/test` runs them.

mod counting;
mod endings;
mod files;
mod handles;
mod journal;
mod otlp;
mod real_collector;
mod settings;
mod spans;
mod subscribers;
mod support;
