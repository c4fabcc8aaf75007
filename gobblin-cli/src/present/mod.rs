//! What the terminal and the web pages share in showing runs.

pub mod alerts;
pub mod attention;
pub mod display;
pub mod facts;
pub mod filters;
pub mod jobs;
pub mod report_stream;
pub mod stages;
pub mod table;
