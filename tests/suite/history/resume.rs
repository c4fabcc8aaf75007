//! Where an incremental load resumes, when its last run has yet to reach the database.

use gobblin_otel::{Builder, History};
use tracing::{info, info_span};
use tracing_subscriber::prelude::*;

use crate::support::database::{Database, Kind, on_each_database};
use crate::support::eventually;
use crate::support::pipeline::Sandbox;

on_each_database!(each_run_of_a_loop_resumes_where_the_last_one_ended);
mod in_an_outage {
    use super::*;

    on_each_database!(servers: a_run_in_any_journal_is_seen_if_it_committed);
}

fn builder(database: &Database) -> Builder {
    let mut builder = gobblin_otel::builder().set("work.dir", database.sandbox.path("work").display());
    for (key, value) in database.settings() {
        builder = builder.set(key, value);
    }
    builder.set("shutdown.timeout", "60s")
}

/// Loads one more row in each of 30 runs, and returns the last watermark.
fn load_in_a_loop(builder: Builder) -> Option<i64> {
    let history = builder.history().unwrap();
    let (layer, monitor) = builder.build().unwrap();
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        for round in 0..30 {
            let resume_after = history.high_watermark("orders", "eu").unwrap().unwrap_or(0);
            for (step, fails) in [(1, false), (100, true)] {
                let _job = info_span!("job", gobblin.job = "orders").entered();
                info_span!("task", gobblin.task = "eu", gobblin.high_watermark = resume_after + step);
                if fails {
                    info!(gobblin.error = "cannot publish");
                } else if round % 3 == 0 {
                    // Another run's start hurries the task to the database, ahead of its own run's ending.
                    info_span!(parent: None, "other", gobblin.job = "other");
                }
            }
        }
    });
    let last = history.high_watermark("orders", "eu").unwrap();
    monitor.shutdown().unwrap();
    assert_eq!(history.high_watermark("orders", "eu").unwrap(), last);
    last
}

fn each_run_of_a_loop_resumes_where_the_last_one_ended(database: &Database) {
    assert_eq!(load_in_a_loop(builder(database)), Some(30));
}

#[test]
fn a_loop_resumes_rightly_without_a_journal_while_the_database_is_locked() {
    let database = Database::new(Kind::Sqlite);
    database.sandbox.run(&["sink=none"]).quiet();
    std::fs::remove_dir_all(database.sandbox.path("work/journal")).unwrap();
    std::fs::write(database.sandbox.path("work/journal"), "a file is in the way").unwrap();
    let history = builder(&database).history().unwrap();
    let (layer, monitor) = builder(&database).build().unwrap();
    let lock = hold_write_lock(&database);
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        for expected in 0..5 {
            assert_eq!(history.high_watermark("orders", "eu").unwrap().unwrap_or(0), expected);
            let _job = info_span!("job", gobblin.job = "orders").entered();
            info_span!("task", gobblin.task = "eu", gobblin.high_watermark = expected + 1);
        }
    });
    drop(lock);
    monitor.shutdown().unwrap();
}

/// Keeps writers, but not readers, out of a SQLite history.
fn hold_write_lock(database: &Database) -> diesel::SqliteConnection {
    let mut connection = database.sqlite();
    diesel::connection::SimpleConnection::batch_execute(&mut connection, "BEGIN IMMEDIATE").unwrap();
    connection
}

fn watermark(history: &History) -> Option<i64> {
    history.high_watermark("orders", "part-0").unwrap()
}

fn hasty(database: &Database) -> Sandbox {
    database.sandbox.set("shutdown.timeout", "1s")
}

fn a_run_in_any_journal_is_seen_if_it_committed(database: &Database) {
    let history = builder(database).history().unwrap();
    let in_an_outage = |script: &[&str]| {
        database.proxy().cut();
        hasty(database).run(&[script, &["sink=none"]].concat());
        database.proxy().mend();
        watermark(&history)
    };
    // There are no tables yet.
    assert_eq!(in_an_outage(&["watermark=5"]), Some(5));
    database.sandbox.run(&["watermark=20"]).quiet();
    assert_eq!(in_an_outage(&["watermark=10"]), Some(10));
    assert_eq!(in_an_outage(&["watermark=30", "end=err"]), Some(10));
    assert_eq!(in_an_outage(&["watermark=40", "job=other"]), Some(10));
    let elsewhere = database.sandbox.set("job.history.store.url", "postgres://127.0.0.1:1/other");
    elsewhere.set("shutdown.timeout", "1s").run(&["watermark=50", "sink=none"]).code(0);
    assert_eq!(watermark(&history), Some(10));

    // Its tasks are stored and its ending is not, and its process lives.
    let mut running = database.sandbox.start(&["watermark=60"]);
    let stored = || database.select(&["COUNT(*)"], "FROM gobblin_otel_tasks WHERE high_watermark = 60");
    eventually("the tasks", || (stored() == ["2"]).then_some(()));
    assert_eq!(watermark(&history), Some(10));
    database.proxy().cut();
    running.release();
    // The sink's report shows that the run has ended.
    running.line();
    running.signal(libc::SIGSTOP);
    database.proxy().mend();
    assert_eq!(watermark(&history), Some(60));
    running.kill();

    // A later run that is stored wins over one that still waits.
    database.sandbox.set("work.dir", database.sandbox.path("apart")).run(&["watermark=55"]).quiet();
    assert_eq!(watermark(&history), Some(55));
}
