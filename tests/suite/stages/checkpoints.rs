//! Checkpoints, which hold whatever becomes of their work.

use gobblin_core::model::Event;
use gobblin_otel::{History, Job, job};

use super::resuming::run_and_check;
use super::{Outcome, builder, monitored};
use crate::history::{each, fields};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::{assert_has, contents_under, eventually};

on_each_database!(the_later_of_a_checkpoint_and_a_committed_cursor_counts, checkpoints_outlast_attempts_and_pruning);

on_each_database!(@on mysql_5_7, OldMysql, [ignore = "needs MySQL 5.7"], the_later_of_a_checkpoint_and_a_committed_cursor_counts);

fn points(history: &History) -> [Option<String>; 2] {
    let all = history.resume_points("orders").unwrap();
    let points = [history.job_cursor("orders").unwrap(), history.cursor("orders", "eu").unwrap()];
    assert_eq!(points, [all.job_cursor().unwrap(), all.cursor("eu").unwrap()]);
    points
}

fn both(text: &str) -> [Option<String>; 2] {
    [Some(text.into()), Some(text.into())]
}

fn rows(database: &Database) -> Vec<String> {
    database.select(&["COUNT(*)"], "FROM gobblin_otel_checkpoints")
}

/// The job and its task `eu` take these steps: a cursor after `=`, and else a checkpoint.
fn take_steps(job: &Job, steps: &[&str]) -> Outcome {
    job.task("eu").run(|task| {
        for step in steps {
            if let Some(cursor) = step.strip_prefix('=') {
                job.set_cursor(cursor);
                task.set_cursor(cursor);
            } else {
                job.checkpoint(step);
                task.checkpoint(step);
            }
        }
        Ok(())
    })
}

fn the_later_of_a_checkpoint_and_a_committed_cursor_counts(database: &Database) {
    let odd = " a\0b\n%41\\ '注文' access_token=abcdef123456";
    let runs: [(&[&str], Outcome, &str); 6] = [
        (&["page-8", "page-9", "=uncommitted"], Err("timed out"), "page-9"),
        (&[], Err("timed out"), "page-9"),
        (&["page-10", "=done"], Ok(()), "done"),
        (&["=first", "page-1"], Ok(()), "page-1"),
        (&["=again"], Ok(()), "again"),
        (&[odd], Err("timed out"), odd),
    ];
    for (steps, outcome, expected) in runs {
        let work = |job: &Job| take_steps(job, steps).and(outcome);
        run_and_check(database, work, |history| assert_eq!(points(history), both(expected), "{steps:?}"));
    }
    let report = database.sandbox.query(&["show", "orders"]);
    for shown in [&report["checkpoint"], &report["task states"][0]["checkpoint"]] {
        assert_has(shown.as_str().unwrap(), "access_token=***");
    }

    let reports =
        monitored(builder(database), || job("orders").backfill(true).run(|job| take_steps(job, &["old"])).unwrap());
    assert_eq!((reports[0].checkpoint(), reports[0].tasks()[0].checkpoint()), (None, None));
    assert_eq!(points(&builder(database).history().unwrap()), both(odd));
    assert_eq!(rows(database), ["2"]);
}

fn checkpoints_outlast_attempts_and_pruning(database: &Database) {
    let work = |job: &Job| {
        let _ = job.stage("load").run(|stage| {
            stage.checkpoint("of the stage");
            for region in 0..250 {
                stage.task(region).run(|task| {
                    task.checkpoint(region);
                    Outcome::Ok(())
                })?;
            }
            Outcome::Err("refused")
        });
        job.stage("load").attempt(2).run(|_| Ok(()))
    };
    let check = |history: &History| {
        assert_eq!(history.job_cursor("orders").unwrap().as_deref(), Some("of the stage"));
        assert_eq!(history.cursor_in("orders", "load", "249").unwrap().as_deref(), Some("249"));
        assert_eq!(history.resume_points("orders").unwrap().tasks().count(), 250);
        assert_eq!(history.job_cursor("order").unwrap(), None);
    };
    run_and_check(database, work, check);
    run_and_check(database, work, check);
    database.move_runs_back(3 * 86_400_000);
    run_and_check(database, |_| Ok(()), check);
    database.sandbox.gobblin(&["prune", "--older-than", "1d"]).code(0);
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_runs"), ["1"]);
    check(&builder(database).history().unwrap());
    assert_eq!(rows(database), ["251"]);
}

#[gobblin_otel::task("eu")]
fn extract(pages: u32) -> Outcome {
    (1..=pages).for_each(|page| tracing::info!(gobblin.checkpoint = page));
    Err("timed out")
}

#[test]
fn fields_make_checkpoints_and_one_that_comes_too_late_is_reported() {
    let capture = gobblin_otel::testing::capture();
    let handle = job("orders").run(|job| {
        tracing::info_span!("stage", gobblin.stage = "load", gobblin.checkpoint = "begun").in_scope(|| {
            assert!(extract(9).is_err());
        });
        Ok::<_, &str>(job.clone())
    });
    let report = &capture.reports()[0];
    assert_eq!([report.checkpoint(), report.tasks()[0].checkpoint()], [Some("begun".into()), Some("9".into())]);
    assert_eq!(capture.warnings(), [""; 0]);
    handle.unwrap().checkpoint("late");
    assert_has(capture.warnings().concat(), "a checkpoint is not kept");
}

/// The checkpoints of the test pipeline's job and of its open task.
fn of_pipeline(database: &Database) -> [Option<String>; 2] {
    let history = builder(database).history().unwrap();
    [history.job_cursor("orders").unwrap(), history.cursor("orders", "last").unwrap()]
}

#[cfg(unix)]
#[test]
fn a_consumer_goes_on_after_a_signal_and_its_checkpoints_take_no_room() {
    let database = Database::new(Kind::Sqlite);
    let running = database.sandbox.set("shutdown.on.signal", "true").start(&["checkpoints=7"]);
    running.signal(libc::SIGTERM);
    assert_eq!(fields(&running.wait().report(), &["job state", "checkpoint"]), "CANCELLED|7");
    assert_eq!(of_pipeline(&database), both("7"));

    let running = database.sandbox.start(&["checkpoints=20000"]);
    eventually("the checkpoints", || (of_pipeline(&database) == both("20000")).then_some(()));
    running.kill();
    let journal = contents_under(&database.sandbox.path("work/journal"));
    assert!((1..400).contains(&journal.matches(r#""checkpoint":"#).count()), "{} bytes", journal.len());
    database.sandbox.gobblin(&["check"]);
    assert_eq!((of_pipeline(&database), rows(&database)), (both("20000"), vec!["2".into()]));
    assert_eq!(fields(&database.sandbox.query(&["show", "orders"]), &["lost", "checkpoint"]), "true|20000");
    assert_has(database.sandbox.gobblin(&["show", "orders"]).stdout, "Checkpoint");
}

/// The checkpoints in the journal's whole lines, each with the name of its task, or with none if it is the job's.
fn journaled_checkpoints(database: &Database) -> Vec<(Option<String>, String)> {
    let of_line = |line: &str| {
        let mut line: serde_json::Value = serde_json::from_str(line).ok()?;
        let event: Event = serde_json::from_value(line.pointer_mut("/event/1")?.take()).unwrap();
        let (owner, checkpoint) = event.checkpoint()?;
        Some((owner.map(|(task, _)| task.to_string()), checkpoint.shown()))
    };
    contents_under(&database.sandbox.path("work/journal")).lines().filter_map(of_line).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres_a_checkpoint_counts_while_only_a_dead_process_has_it_in_its_journal() {
    let database = Database::new(Kind::Postgres);
    database.sandbox.run(&["cursor=older"]).code(0);
    database.proxy().cut();
    let running = database.sandbox.start(&["checkpoints=9"]);
    // The task's checkpoint and the job's are written apart, and the kill must follow both.
    eventually("the journal", || {
        let checkpoints = journaled_checkpoints(&database);
        let has_it = |owner: Option<&str>| checkpoints.contains(&(owner.map(Into::into), "9".into()));
        (has_it(None) && has_it(Some("last"))).then_some(())
    });
    running.kill();
    database.proxy().mend();
    assert_eq!((of_pipeline(&database), rows(&database)), (both("9"), vec!["0".into()]));

    // The journal is delivered after a later run, and must not take that one's place.
    database.sandbox.set("work.dir", database.sandbox.path("other")).run(&["checkpoints=3"]).code(0);
    assert_eq!(of_pipeline(&database), [Some("3".into()), Some("9".into())]);
    database.sandbox.gobblin(&["check"]);
    assert_eq!(each(&database.sandbox.query(&["runs"]), &["checkpoint"])[..2], ["3", "9"]);
    assert_eq!(of_pipeline(&database), [Some("3".into()), Some("9".into())]);
}

#[test]
fn the_checkpoints_of_a_worker_hold_although_it_fails_and_is_replaced() {
    let database = Database::new(Kind::Sqlite);
    let work = |job: &Job| {
        job.checkpoint("of the owner");
        let worker = database.sandbox.env("GOBBLIN_RUN", job.handover().to_string());
        worker.run(&["role=inherited", "share=a", "checkpoints=9", "end=panic"]).code(101);
        worker.run(&["role=inherited", "share=a", "attempt=2"]).code(0);
        Outcome::Ok(())
    };
    let reports = monitored(builder(&database), || job("orders").run(work).unwrap());
    assert_eq!(reports[0].checkpoint().as_deref(), Some("9"));
    assert_eq!(of_pipeline(&database), both("9"));
}

#[cfg(unix)]
#[test]
fn the_consumer_of_the_guide_goes_on_where_it_was() {
    use crate::support::{code_blocks, project_file};

    let page = "docs/guides/consumer.md";
    assert_eq!(code_blocks(page, "rust"), [std::fs::read_to_string(project_file("examples/consumer.rs")).unwrap()]);
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path().config("a.toml", code_blocks(page, "toml").concat());
    let mut topic = String::new();
    for (message, signal) in [("a", libc::SIGTERM), ("b", libc::SIGKILL), ("c", libc::SIGINT)] {
        topic += &format!("{message}\n");
        std::fs::write(sandbox.path("topic"), &topic).unwrap();
        let mut running = sandbox.launch(sandbox.command("consumer", &["topic"]));
        assert_eq!(running.line(), message);
        let offset = format!("{}\n", topic.len());
        eventually("the checkpoint", || (sandbox.gobblin(&["cursor", "consumer"]).stdout == offset).then_some(()));
        running.signal(signal);
        running.wait();
    }
    assert_eq!(each(&sandbox.query(&["runs"]), &["job state", "records"]), ["CANCELLED|1", "FAILED|1", "CANCELLED|1"]);
}
