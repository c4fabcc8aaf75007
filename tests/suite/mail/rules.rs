//! Each rule, firing and not. Time passes by moving what is stored into the past.

use super::{ALERT, NONE};
use crate::history::fields;
use crate::support::database::{Database, Kind, on_file_and_server};
use crate::support::mail::MailServer;
use crate::support::{assert_has, eventually};

on_file_and_server!(
    ignore = "needs mailpit":
    failures_in_a_row_are_counted_across_processes,
    a_killed_run_gives_one_alert_whoever_notices,
    alerts_keep_a_quiet_interval_and_end_in_a_recovery,
    a_job_that_has_not_run_draws_one_alert,
);

fn let_hours_pass(database: &Database, hours: u64) {
    database.let_time_pass(hours * 3_600_000);
}

fn failures_in_a_row_are_counted_across_processes(database: &Database) {
    let server = MailServer::start();
    let sandbox = server.alerting(&database.sandbox).set("job.max.failures", "3");
    for (host, end) in ["end=err", "end=err", "end=ok", "end=err", "end=err"].into_iter().enumerate() {
        sandbox
            .set("work.dir", sandbox.path(if database.kind == Kind::Sqlite { "work" } else { ["a", "b"][host % 2] }))
            .run(&[end]);
        assert_eq!(server.subjects(), NONE);
    }
    sandbox.run(&["end=err", "exit_after=1"]);
    assert_eq!(server.subjects(), ["Gobblin alert: job orders has failed 3 times consecutively in the past"]);
    // Runs of one process follow one another faster than history takes them.
    sandbox.run(&["job=daemon", "runs=3", "fail=1"]).quiet();
    assert_eq!(server.subjects(), ["Gobblin alert: job daemon has failed 3 times consecutively in the past"]);

    if let Some(proxy) = &database.proxy {
        proxy.cut();
        sandbox.set("shutdown.timeout", "3s").run(&["job=blind", "end=err"]);
        assert_has(server.only().text, "Earlier runs were not considered: cannot use the history");
    }
}

fn a_killed_run_gives_one_alert_whoever_notices(database: &Database) {
    let server = MailServer::start();
    let sandbox = server.alerting(&database.sandbox).set("job.heartbeat.interval", "200ms");
    // It knows the server, but the recipients only from the run.
    let checker = sandbox.set("email.alert.enabled", "").set("email.tos", "");
    let check_twice =
        || [(); 2].map(|()| checker.spawn_gobblin(&["check"])).map(|check| check.finish().stdout).concat();
    let kill = || {
        let running = sandbox.start(&["sink=none"]);
        let last_run = || fields(&sandbox.query(&["runs"])[0], &["job state", "records"]);
        eventually("the last counts", || (last_run() == "RUNNING|11").then_some(()));
        running.kill();
    };
    kill();
    check_twice();
    let mail = server.only();
    assert_eq!((&*mail.subject, &mail.report()["lost"], &mail.report()["records"]), (ALERT, &true.into(), &11.into()));

    // This one's journal is out of sight until its heartbeat has been missed.
    kill();
    std::fs::rename(sandbox.path("work/journal"), sandbox.path("elsewhere")).unwrap();
    eventually("the deadline", || (sandbox.query(&["runs"])[0]["lost"] == true).then_some(()));
    assert_eq!(check_twice().matches("mailed: Gobblin alert: job orders has failed 2 times").count(), 1);
    std::fs::rename(sandbox.path("elsewhere"), sandbox.path("work/journal")).unwrap();
    check_twice();
    assert_eq!(server.only().report()["task states"][0]["exception"], "lost with its process");
    checker.gobblin(&["check"]).code(0);
}

fn alerts_keep_a_quiet_interval_and_end_in_a_recovery(database: &Database) {
    let server = MailServer::start();
    let sandbox = server
        .alerting(&database.sandbox)
        .set("email.alert.repeat.interval", "6h")
        .set("email.recovery.enabled", "true")
        .set("alert.min.records", "10");
    let after = |hours, script: &str| {
        let_hours_pass(database, hours);
        sandbox.run(&[script]).quiet();
        server.subjects()
    };
    sandbox.run(&[]).quiet();
    assert_eq!(after(0, "fail=1"), [ALERT]);
    assert_eq!(after(5, "fail=1"), NONE);
    assert_eq!(after(0, "records=4"), ["Gobblin alert: job orders has completed with too few records"]);
    assert_eq!(after(0, "records=4"), NONE);
    assert_eq!(after(2, "fail=1"), [ALERT]);
    sandbox.set("email.notification.enabled", "true").run(&["fail=1"]);
    assert_eq!(server.subjects(), ["Gobblin notification: job ID has completed with state FAILED"]);
    assert_eq!(after(0, "records=5"), ["Gobblin recovery: job orders has succeeded again"]);
    assert_eq!(after(0, "records=5"), NONE);
}

fn a_job_that_has_not_run_draws_one_alert(database: &Database) {
    let server = MailServer::start();
    server.alerting(&database.sandbox).set("alert.expected.every", "25h").run(&[]).quiet();
    let checker = server.alerting(&database.sandbox).config("a.toml", "jobs.new.alert.expected.every = '49h'");
    let after = |hours| {
        let_hours_pass(database, hours);
        let found = checker.gobblin(&["check"]).status.code();
        let subjects = server.subjects();
        assert_eq!(found, Some(subjects.len() as i32));
        subjects
    };
    assert_eq!((after(0), after(24)), (vec![], vec![]));
    assert_eq!(after(2), ["Gobblin alert: job orders has not run"]);
    assert_eq!(after(22), NONE);
    assert_eq!(after(2), ["Gobblin alert: job new has not run"]);
    assert_eq!(after(100), NONE);
}

#[test]
#[ignore = "needs mailpit"]
fn a_drop_in_volume_is_measured_against_the_median_of_good_runs() {
    let server = MailServer::start();
    let sandbox = server.alerting(&Database::new(Kind::Sqlite).sandbox).set("alert.volume.drop", "0.5");
    // Two runs are too few to say what is usual.
    for records in [1000, 100_000, 10, 1000, 500] {
        sandbox.run(&["tasks=1", &format!("records={records}")]).quiet();
        assert_eq!(server.subjects(), NONE);
    }
    sandbox.run(&["tasks=1", "records=499"]).quiet();
    let mail = server.only();
    assert_eq!(mail.subject, "Gobblin alert: job orders has completed with far fewer records than usual");
    assert_has(mail.text, "Records: 499 (usually 1,000)");
}

#[test]
#[ignore = "needs mailpit"]
fn a_long_or_stalled_run_alerts_while_it_runs() {
    let server = MailServer::start();
    let sandbox = server
        .alerting(&Database::new(Kind::Sqlite).sandbox)
        .set("alert.max.duration", "1h")
        .set("alert.stall.after", "1h");
    sandbox.run(&["sleep_ms=300"]).quiet();
    assert_eq!(server.subjects(), NONE);
    for (rule, what) in [("alert.max.duration", "is running for too long"), ("alert.stall.after", "has stalled")] {
        let running = sandbox.set(rule, "500ms").start(&[]);
        let mail = eventually("the alert", || server.take().pop());
        assert_eq!(
            (mail.report()["job state"].as_str(), &mail.subject),
            (Some("RUNNING"), &format!("Gobblin alert: job orders {what}"))
        );
        running.finish().quiet();
        assert_eq!(server.subjects(), NONE);
    }
}
