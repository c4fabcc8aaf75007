//! Runs that redo old work.

use super::builder;
use crate::support::assert_has;
use crate::support::database::{Database, on_each_database, on_file_and_server};
use crate::support::mail::MailServer;

on_each_database!(a_backfill_is_shown_as_one_and_moves_no_watermark);
mod mail {
    use super::*;

    on_file_and_server!(ignore = "needs mailpit": a_backfill_has_alerts_of_its_own, a_backfill_enters_no_baseline_and_satisfies_no_schedule);
}

fn a_backfill_is_shown_as_one_and_moves_no_watermark(database: &Database) {
    let sandbox = &database.sandbox.with_path();
    sandbox.run(&["watermark=900"]).quiet();
    let last_success = sandbox.query(&["jobs"])[0]["last success time"].clone();
    assert_eq!(sandbox.set("job.backfill", "true").run(&["watermark=5"]).quiet().report()["backfill"], true);
    for program in ["role=orphans", "job=orders"] {
        sandbox.gobblin(&["exec", "--job", "orders", "--backfill", "--", "pipeline", program, "watermark=6"]).quiet();
    }
    let history = builder(database).history().unwrap();
    assert_eq!(history.high_watermark("orders", "part-0").unwrap(), Some(900));
    assert_eq!(history.job_high_watermark("orders").unwrap(), Some(900));
    assert_eq!(database.select(&["COUNT(watermark_key)"], "FROM gobblin_otel_tasks"), ["2"]);
    assert_eq!(sandbox.query(&["jobs"])[0]["last success time"], last_success);
    assert_eq!(sandbox.gobblin(&["runs"]).stdout.matches("COMMITTED (backfill)").count(), 3);
    for command in [&["show", "orders"][..], &["jobs"]] {
        assert_has(sandbox.gobblin(command).stdout, "COMMITTED (backfill)");
    }
}

fn a_backfill_has_alerts_of_its_own(database: &Database) {
    const FAILED: &str = "Gobblin alert: job orders has failed 1 time consecutively in the past";
    const RECOVERED: &str = "Gobblin recovery: job orders has succeeded again";
    let server = MailServer::start();
    let regular = server.alerting(&database.sandbox).set("email.recovery.enabled", "true");
    let backfill = regular.set("job.backfill", "true").set("job.max.failures", "3");
    for (sandbox, end, subject) in [
        (&regular, "end=err", Some(FAILED)),
        (&backfill, "end=ok", None),
        (&backfill, "end=err", Some(FAILED)),
        (&regular, "end=ok", Some(RECOVERED)),
        (&regular, "end=ok", None),
        (&backfill, "end=ok", Some(RECOVERED)),
    ] {
        sandbox.run(&[end]);
        assert_eq!(server.subjects(), Vec::from_iter(subject), "{end}");
    }
}

fn a_backfill_enters_no_baseline_and_satisfies_no_schedule(database: &Database) {
    let server = MailServer::start();
    let regular = server.alerting(&database.sandbox).set("alert.volume.drop", "0.5").set("alert.expected.every", "1h");
    let backfill = regular.set("job.backfill", "true");
    regular.run(&["runs=3", "records=100"]).quiet();
    backfill.run(&["runs=5", "records=9000"]).quiet();
    regular.run(&["records=100"]).quiet();
    database.let_time_pass(7_200_000);
    backfill.run(&["records=1"]).quiet();
    assert!(server.subjects().is_empty());
    regular.gobblin(&["check"]).code(1);
    assert_eq!(server.subjects(), ["Gobblin alert: job orders has not run"]);
}
