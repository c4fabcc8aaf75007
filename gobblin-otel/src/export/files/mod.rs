//! Each run's own metric log and trace log.

mod log_file;
mod metric_lines;
mod metric_log;
mod trace_log;

pub(crate) use self::metric_log::MetricLogs;
pub(crate) use self::trace_log::TraceLogs;
