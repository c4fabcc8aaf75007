//! Alerts on channels other than mail, their rules, and what shows of them.

mod calendar;
mod chains;
mod deadlines;
mod delivery;
mod estate;
mod formats;
mod partitions;
mod quartz;
mod real_servers;
mod rules;
mod schedules;
mod seeing;
mod settings;
pub mod upgrade;

use crate::support::database::Database;

pub const NONE: [&str; 0] = [];
pub const FAILED: &str = "orders failed";
pub const RECOVERED: &str = "orders has succeeded again";

pub fn let_minutes_pass(database: &Database, minutes: u64) {
    database.let_time_pass(minutes * 60_000);
}
