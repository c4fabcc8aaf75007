//! What is stored is what happened.

use std::sync::Arc;

use diesel::connection::SimpleConnection;
use gobblin_core::model::{Event, JobSettings, RunRecord, State, ids};
use gobblin_core::settings::{Features, Settings, Sources};
use gobblin_core::support::diagnostics::Diagnostics;

use super::{each, fields};
use crate::support::database::{Database, Kind, on_each_database, on_file_and_server};
use crate::support::{assert_has, contents_under, eventually};

on_each_database!(
    every_ending_is_stored_as_its_sink_saw_it,
    sixteen_processes_start_at_once_on_an_empty_database,
    odd_text_is_kept_and_secrets_are_not,
    runs_of_one_millisecond_keep_their_order,
    a_refused_record_is_set_aside_and_blocks_nothing,
);
on_file_and_server!(
    only_a_killed_run_is_lost_and_a_paused_one_ends_truly,
    a_damaged_column_is_an_error_and_is_not_written_over,
    a_newer_schema_is_used_if_it_allows_and_else_named,
);

fn every_ending_is_stored_as_its_sink_saw_it(database: &Database) {
    let sandbox = database
        .sandbox
        .env("RUST_LOG", "off")
        .env("OTEL_TRACES_SAMPLER", "always_off")
        .set("metrics.log.dir", "logs")
        .set("shutdown.on.signal", "true");
    let signalled = sandbox.start(&[]);
    // Its open task has a row by now, which the ending must replace.
    eventually("the running task", || {
        (sandbox.gobblin(&["show", "orders"]).stdout.contains("1 running")).then_some(())
    });
    signalled.signal(libc::SIGTERM);
    let endings = [
        (signalled.wait(), "CANCELLED"),
        (sandbox.run(&["watermark=7", "warn=slow", "tasks=2500"]), "COMMITTED"),
        (sandbox.run(&["fail=1"]), "FAILED"),
        (sandbox.set("job.commit.policy", "successful").run(&["fail=1"]), "COMMITTED"),
        (sandbox.run(&["end=err"]), "FAILED"),
        (sandbox.run(&["end=panic"]), "FAILED"),
        (sandbox.run(&["end=exit"]), "FAILED"),
        (sandbox.run(&["exit_after=0"]), "COMMITTED"),
        (sandbox.run(&["exit_after=1"]), "FAILED"),
    ];
    for (finished, state) in endings {
        assert!(!finished.stderr.contains("gobblin-otel:"), "{}", finished.stderr);
        let report = finished.report();
        assert_eq!(report["job state"], state);
        assert_eq!(sandbox.query(&["show", report["job id"].as_str().unwrap()]), report);
    }
    assert_eq!(sandbox.gobblin(&["check"]).code(0).stdout, "");
}

fn only_a_killed_run_is_lost_and_a_paused_one_ends_truly(database: &Database) {
    let sandbox = database.sandbox.set("job.heartbeat.interval", "300ms");
    // Each has a journal that nobody else sees, as on a machine of its own.
    let start = |job: &str| {
        sandbox
            .set("job.history.store.url", history_url(database))
            .set("work.dir", job)
            .start(&[&format!("job={job}"), "sink=none"])
    };
    let (alive, killed, paused) = (start("alive"), start("killed"), start("paused"));
    let states = || each(&sandbox.query(&["runs"]), &["job name", "job state", "lost", "records"]);
    let wait_for = |expected: [&str; 3]| eventually(&expected.join(" "), || (states() == expected).then_some(()));
    wait_for(["paused|RUNNING|false|11", "killed|RUNNING|false|11", "alive|RUNNING|false|11"]);
    killed.kill();
    paused.signal(libc::SIGSTOP);
    wait_for(["paused|FAILED|true|11", "killed|FAILED|true|11", "alive|RUNNING|false|11"]);
    assert_eq!(each(&sandbox.query(&["runs", "--state", "failed"]), &["job name"]), ["paused", "killed"]);
    assert_eq!(
        each(&sandbox.query(&["show", "killed"])["task states"], &["task state"]),
        ["SUCCESSFUL", "SUCCESSFUL", "FAILED"]
    );
    assert_eq!(database.select(&["job_name"], "FROM gobblin_job_executions WHERE state = 'RUNNING'"), ["alive"]);
    assert_eq!(
        database.select(&["COUNT(*)"], "FROM gobblin_otel_runs WHERE state = 'RUNNING'"),
        ["3"],
        "queries write nothing"
    );

    assert_eq!(sandbox.gobblin(&["check"]).code(1).stdout.matches("lost: job_").count(), 2);
    sandbox.gobblin(&["check"]).code(0);
    paused.signal(libc::SIGCONT);
    wait_for(["paused|RUNNING|false|11", "killed|FAILED|true|11", "alive|RUNNING|false|11"]);
    paused.finish().code(0);
    alive.finish().code(0);
    assert_eq!(states(), ["paused|COMMITTED|false|11", "killed|FAILED|true|11", "alive|COMMITTED|false|11"]);

    // Killed at once: the database may never have heard of it, but its journal has.
    sandbox.start(&["job=brief", "tasks=0", "sink=none"]).kill();
    assert_has(sandbox.gobblin(&["check"]).code(1).stdout, "lost: job_brief_");
    assert_eq!(fields(&sandbox.query(&["show", "brief"]), &["job state", "lost"]), "FAILED|true");
}

fn history_url(database: &Database) -> String {
    match database.kind {
        Kind::Sqlite => format!("sqlite:{}", database.sandbox.path("work/history.db").display()),
        _ => database.url("127.0.0.1", ""),
    }
}

fn sixteen_processes_start_at_once_on_an_empty_database(database: &Database) {
    let mut foreign = (database.kind == Kind::Sqlite).then(|| database.sqlite());
    foreign.iter_mut().for_each(|connection| connection.batch_execute("BEGIN EXCLUSIVE").unwrap());
    let processes: Vec<_> =
        (0..16).map(|number| database.sandbox.start(&[&format!("job=job-{}", number % 2), "sink=none"])).collect();
    drop(foreign);
    processes.into_iter().for_each(|running| drop(running.finish().code(0)));
    assert_eq!(each(&database.sandbox.query(&["runs"]), &["job state", "records"]), ["COMMITTED|11"; 16]);
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_tasks"), ["48"]);
}

fn odd_text_is_kept_and_secrets_are_not(database: &Database) {
    let (name, key) = (format!("'); DROP TABLE x; -- 🦀{}", "n".repeat(970)), "k".repeat(500));
    let sandbox = database
        .sandbox
        .config("a.properties", format!("{key}1=é\n{key}2=\"\\\\\ns3.secret=tr0ub4dor-and-3"))
        .env("TZ", "JST-9");
    let script = [
        &format!("job={name}"),
        "tasks=80",
        "fail=80",
        "error=漢🦀\\0 tr0ub4dor-and-3",
        "error_repeat=2000",
        "source=mysql://u:hunter2@h/d",
    ];
    let report = sandbox.run(&script).quiet().report();
    assert_eq!(sandbox.env("TZ", "EST5").query(&["show", &name]), report);
    assert_eq!((report["job name"].as_str(), report["properties"].as_object().unwrap().len()), (Some(&*name), 5));
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_job_properties"), ["5"]);

    let huge = sandbox.run(&["job=Orders", "end=err", "error=漢🦀\\0", "error_repeat=131072"]).code(1).report();
    sandbox.run(&["job=orders"]).quiet();
    sandbox.run(&["job=orders "]).quiet();
    let error = sandbox.query(&["show", "Orders"])["exception"].as_str().unwrap().to_owned();
    assert!(
        error == huge["exception"]
            && error.starts_with("cannot publish: head 漢🦀\u{fffd}")
            && error.ends_with("漢🦀\u{fffd} tail")
    );
    assert_eq!(each(&sandbox.query(&["runs", "orders"]), &["job name"]), ["orders"]);

    sandbox.set("shutdown.timeout", "1s").run(&[&script[..], &["sink=retry", "tasks=1"]].concat());
    let rows = [
        database.select(&["error", "properties", "detail"], "FROM gobblin_otel_runs"),
        database.select(&["error"], "FROM gobblin_otel_tasks"),
    ];
    let stored = rows.concat().concat() + &contents_under(&sandbox.path("work"));
    assert_has(&stored, r#"{"event":"#);
    for secret in ["tr0ub4dor", "hunter2", "k-123456", "throwaway-"] {
        assert!(!stored.contains(secret), "{secret}");
    }
}

fn a_newer_schema_is_used_if_it_allows_and_else_named(database: &Database) {
    database.sandbox.run(&[]).quiet();
    database.execute(
        "ALTER TABLE gobblin_otel_runs ADD COLUMN later BIGINT;\nINSERT INTO gobblin_otel_schema VALUES (4, 3)",
    );
    database.sandbox.run(&[]).quiet();
    assert_eq!(database.sandbox.query(&["runs"]).as_array().unwrap().len(), 2);
    database.execute("INSERT INTO gobblin_otel_schema VALUES (5, 5)");
    assert_has(
        database.sandbox.set("shutdown.timeout", "2s").run(&[]).code(0).stderr,
        "version 5, which this program is too old for",
    );
    assert_has(database.sandbox.gobblin(&["runs"]).code(1).stderr, "upgrade gobblin-otel");
}

fn a_refused_record_is_set_aside_and_blocks_nothing(database: &Database) {
    database.sandbox.run(&["job=first", "tasks=0"]).quiet();
    database.execute("CREATE UNIQUE INDEX picky ON gobblin_otel_tasks (number)");
    database.sandbox.run(&["job=second", "tasks=1"]).quiet();
    assert_has(database.sandbox.run(&["tasks=40"]).code(0).stderr, "1 update had to be set aside");
    assert_eq!(
        fields(&database.sandbox.query(&["show", "orders"]), &["job state", "tasks", "records", "omitted tasks"]),
        "COMMITTED|40|200|1"
    );
    assert_has(database.sandbox.gobblin(&["check"]).code(1).stdout, "set aside: the history at");
    database.sandbox.gobblin(&["prune", "--stranded"]).code(0);
    database.sandbox.gobblin(&["check"]).code(0);
}

fn runs_of_one_millisecond_keep_their_order(database: &Database) {
    let start_ms = ids::now_ms();
    let mut runs = Vec::new();
    for number in 0..40 {
        let mut run =
            RunRecord::start("orders", start_ms, Arc::new(JobSettings { history: true, ..JobSettings::default() }));
        run.state = if number == 39 { State::Failed } else { State::Committed };
        run.progress.sequence = 1;
        run.progress.counts.records = number;
        runs.push(run);
    }
    // The order of storing must not decide.
    let settings = Settings::load(&Sources::default(), Features::default()).unwrap();
    let diagnostics = Arc::new(Diagnostics::capturing(Default::default()));
    let route = gobblin_history::route_through(super::size::writer(database).into(), &settings, &diagnostics);
    fastrand::Rng::with_seed(1).shuffle(&mut runs);
    for run in runs {
        route.resend(&Event::End(Arc::new(run), Arc::new([]))).unwrap();
    }
    let records = Vec::from_iter((0..40).rev().map(|number| number.to_string()));
    for arguments in [&["runs", "--limit", "50"][..], &["runs", "orders", "--limit", "50"]] {
        assert_eq!(each(&database.sandbox.query(arguments), &["records"]), records);
    }
    let job = &database.sandbox.query(&["jobs"])[0];
    assert_eq!(job["last run"]["job state"], "FAILED");
    assert_eq!(each(&job["recent runs"], &["records"]), records[..14]);
}

fn a_damaged_column_is_an_error_and_is_not_written_over(database: &Database) {
    let sandbox = database.sandbox.set("shutdown.timeout", "500ms");
    let running = sandbox.start(&[]);
    eventually("the start", || (sandbox.query(&["runs"]).as_array()?.len() == 1).then_some(()));
    database.execute("UPDATE gobblin_otel_runs SET properties = '{\"source\":'");
    let said = sandbox.gobblin(&["show", "orders"]).code(1).stderr;
    assert_has(&said, "the run job_orders_");
    assert_has(&said, "is damaged");
    running.finish().code(0);
    assert_eq!(database.select(&["state", "properties"], "FROM gobblin_otel_runs"), [r#"RUNNING|{"source":"#]);

    database.execute("UPDATE gobblin_otel_runs SET properties = NULL");
    database.sandbox.gobblin(&["check"]);
    assert_eq!(sandbox.query(&["show", "orders"])["job state"], "COMMITTED");
}
