//! Alerts on channels other than mail, their rules, and what shows of them.

mod calendar;
mod delivery;
mod formats;
mod quartz;
mod real_servers;
mod rules;
mod schedules;
mod seeing;
mod settings;

use crate::support::database::Database;

pub const NONE: [&str; 0] = [];
pub const FAILED: &str = "orders failed";
pub const RECOVERED: &str = "orders has succeeded again";

/// Moves every run into the past.
pub fn let_minutes_pass(database: &Database, minutes: u64) {
    let ms = minutes * 60_000;
    database.move_runs_back(ms);
    database.execute(&format!(
        "UPDATE gobblin_otel_alerts SET sent_ms = sent_ms - {ms} WHERE sent_ms > 0;
         UPDATE gobblin_otel_alerts SET claimed_until_ms = claimed_until_ms - {ms} WHERE claimed_until_ms > 0"
    ));
}
