//! `alert.deadline.cron` and `alert.success.within`, from the settings to the channels and the table of deadlines.

use super::{RECOVERED, let_minutes_pass};
use crate::history::each;
use crate::support::assert_has;
use crate::support::database::{Database, on_each_database};
use crate::support::receiver::Receiver;

on_each_database!(a_late_job_shows_before_any_check_and_recovers_by_a_commit);

fn a_late_job_shows_before_any_check_and_recovers_by_a_commit(database: &Database) {
    let receiver = Receiver::start();
    let plain = receiver.channel(&database.sandbox, "slack");
    // The deadline is half a day away, so that none passes during the test.
    let hour = (gobblin_core::model::ids::now_ms() / 3_600_000 + 12) % 24;
    let ruled = plain.set("alert.deadline.cron", format!("0 {hour} * * *")).set("alert.expected.zone", "UTC");
    ruled.set("alert.success.within", "26h").run(&[]).quiet();
    let met = || {
        let rows = "FROM gobblin_otel_deadlines ORDER BY due_ms";
        database.select(&["CASE WHEN met THEN 'met' ELSE 'missed' END"], rows)
    };
    assert_eq!(met(), ["met"]);

    let_minutes_pass(database, 3 * 24 * 60);
    let open = plain.query(&["alerts"])["open"].clone();
    assert_eq!(
        each(&open, &["name", "reason", "rule source"]),
        ["deadline|missed deadline|pipeline", "stale|stale|pipeline"]
    );
    assert_has(open[1]["cause"].as_str().unwrap(), "No run has committed for 26h (alert.success.within)");
    for _ in 0..2 {
        plain.gobblin(&["check"]);
    }
    assert_eq!(plain.query(&["alerts"])["open"], open);
    assert_eq!(receiver.titles(), ["orders has missed 2 deadlines in a row", "orders has not succeeded for too long"]);

    plain.run(&[]).quiet();
    assert_eq!(receiver.titles(), [RECOVERED]);
    assert_eq!(met(), ["met", "missed", "missed", "met"]);
    plain.set("alert.deadline.cron", "").set("alert.success.within", "").run(&[]).quiet();
    assert_eq!(met(), ["met", "missed", "missed"]);
}
