//! Alerts of a job that has had a run from a wrong clock.

use super::{ALERT, NONE};
use crate::history::clocks::run_at;
use crate::support::database::{Database, on_file_and_server};
use crate::support::mail::MailServer;

on_file_and_server!(
    ignore = "needs mailpit":
    a_wrong_clock_upsets_no_count_quiet_interval_or_recovery,
    a_future_run_does_not_silence_a_schedule,
);

const RECOVERY: &str = "Gobblin recovery: job orders has succeeded again";

fn a_wrong_clock_upsets_no_count_quiet_interval_or_recovery(database: &Database) {
    let server = MailServer::start();
    for offset in ["+365d", "-365d"] {
        let database = Database::new(database.kind);
        let sandbox = server.alerting(&database.sandbox).set("email.recovery.enabled", "true");
        sandbox.run(&["end=err"]);
        assert_eq!(server.subjects(), [ALERT]);
        run_at(&sandbox, offset, &[]).quiet();
        assert_eq!(server.subjects(), [RECOVERY]);
        run_at(&sandbox, offset, &["end=err"]);
        assert_eq!(server.subjects(), [ALERT]);
        sandbox.run(&["end=err"]);
        assert_eq!(server.subjects(), ["Gobblin alert: job orders has failed 2 times consecutively in the past"]);
        sandbox.run(&["runs=2"]).quiet();
        assert_eq!(server.subjects(), [RECOVERY]);

        run_at(&sandbox, offset, &["end=err"]);
        assert_eq!(server.subjects(), [ALERT]);
        sandbox.set("email.alert.repeat.interval", "1ms").run(&["end=err"]);
        assert_eq!(server.subjects().len(), 1);
    }
}

fn a_future_run_does_not_silence_a_schedule(database: &Database) {
    let server = MailServer::start();
    let sandbox = server.alerting(&database.sandbox).set("alert.expected.every", "25h");
    let check_after = |hours: u64| {
        database.let_time_pass(hours * 3_600_000);
        sandbox.gobblin(&["check"]);
        server.subjects()
    };
    const OVERDUE: [&str; 1] = ["Gobblin alert: job orders has not run"];
    run_at(&sandbox, "+365d", &[]).quiet();
    assert_eq!(check_after(0), NONE);
    assert_eq!(check_after(26), OVERDUE);

    sandbox.run(&[]).quiet();
    assert_eq!(check_after(24), NONE);
    // A run from a wrong clock is a run all the same.
    run_at(&sandbox, "+365d", &[]).quiet();
    assert_eq!(check_after(0), NONE);
    assert_eq!(check_after(24), NONE);
    assert_eq!(check_after(2), OVERDUE);

    sandbox.run(&[]).quiet();
    assert_eq!(check_after(26), OVERDUE);
}
