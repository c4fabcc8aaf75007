//! Tests through the public API. Those that need a real server are ignored by default, and
//! `scripts/test` runs them.

mod alerts;
mod attributes;
mod attribution;
mod backlogs;
mod command_line;
mod counting;
mod docs;
mod endings;
#[cfg(target_os = "linux")]
mod exec;
#[cfg(unix)]
mod faults;
mod files;
mod formats;
#[cfg(unix)]
mod guides;
mod handles;
#[cfg(unix)]
mod harmless;
mod history;
mod journal;
#[cfg(unix)]
mod labels;
#[cfg(unix)]
mod logs;
mod mail;
mod otlp;
#[cfg(unix)]
mod partitions;
mod progress;
mod prometheus;
mod properties;
mod questions;
mod real_collector;
#[cfg(unix)]
mod reporting;
mod servers;
mod settings;
mod spans;
mod stages;
mod subscribers;
mod support;
mod task_spans;
mod unconfirmed;
mod web;
#[cfg(unix)]
mod workers;
