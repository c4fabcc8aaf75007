//! What the terminal and the web pages share in showing runs.

pub mod alerts;
pub mod attention;
pub mod columns;
pub mod command_line;
pub mod copies;
pub mod csv;
pub mod diff;
pub mod display;
pub mod echoes;
pub mod facts;
pub mod filters;
pub mod findings;
pub mod jobs;
pub mod log;
pub mod log_text;
pub mod partitions;
pub mod report_stream;
pub mod run_stream;
pub mod search;
pub mod stages;
pub mod stats;
pub mod stragglers;
pub mod stream;
pub mod table;
