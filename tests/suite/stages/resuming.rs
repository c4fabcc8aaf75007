//! Watermarks and cursors, as `History` gives them back.

use gobblin_otel::{History, Job, Task, job};

use super::{Outcome, builder, monitored, reach};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::{assert_has, contents_under, eventually};

on_each_database!(
    a_cursor_comes_back_exactly_or_as_an_error,
    a_name_in_several_stages_needs_its_stage,
    a_name_with_a_failure_takes_no_point_from_the_run,
    all_of_a_jobs_points_come_at_once_and_outlast_pruning,
    a_reader_that_has_connected_while_the_tables_were_made_finds_the_first_cursor,
);

fn stop_at(task: &Task, cursor: impl std::fmt::Display) -> Outcome {
    task.set_cursor(cursor);
    Ok(())
}

/// Runs `work` as a job, and then `check`: at once, and when all is stored.
pub(super) fn run_and_check(database: &Database, work: impl FnOnce(&Job) -> Outcome, check: impl Fn(&History)) {
    let history = builder(database).history().unwrap();
    monitored(builder(database), || {
        let _ = job("orders").run(work);
        check(&history);
    });
    check(&history);
}

fn a_cursor_comes_back_exactly_or_as_an_error(database: &Database) {
    let with_secret = "https://api.example.com/next?access_token=abcdef123456";
    let longest = "é".repeat(2048);
    for cursor in [with_secret, "", " a\0b\n%41\\ '注文' 🦀 ", &longest] {
        let record = |job: &Job| {
            job.set_cursor(cursor);
            job.task("eu").run(|task| stop_at(task, cursor))
        };
        run_and_check(database, record, |history| {
            assert_eq!(history.job_cursor("orders").unwrap().as_deref(), Some(cursor));
            assert_eq!(history.cursor("orders", "eu").unwrap().as_deref(), Some(cursor));
            assert_eq!(history.high_watermark("orders", "eu").unwrap(), None);
        });
        for arguments in [&["show", "orders"][..], &["show", "orders", "--json"], &["runs", "--json"]] {
            assert!(!database.sandbox.gobblin(arguments).code(0).stdout.contains("abcdef"));
        }
    }

    let fails = |job: &Job| {
        job.set_cursor("of a failed run");
        Err("cannot publish")
    };
    for work in [fails, |job: &Job| job.task("eu").run(|task| reach(task, 3))] {
        run_and_check(database, work, |history| {
            assert_eq!(history.job_cursor("orders").unwrap().as_ref(), Some(&longest));
            assert_eq!(history.cursor("orders", "eu").unwrap().as_ref(), Some(&longest));
        });
    }

    let too_long = |job: &Job| job.task("eu").run(|task| stop_at(task, format!("{longest}x")));
    run_and_check(database, too_long, |history| {
        let error = history.cursor("orders", "eu").unwrap_err();
        assert_has(error.to_string(), "over the limit of 4096 bytes");
        assert_eq!(error.kind(), gobblin_otel::HistoryErrorKind::CursorTooLong);
        assert_eq!(history.resume_points("orders").unwrap().high_watermark("eu").unwrap(), Some(3));
    });
}

/// MySQL makes tables one by one, and a reader that met half of them must not go on taking them for all there is.
fn a_reader_that_has_connected_while_the_tables_were_made_finds_the_first_cursor(database: &Database) {
    let mut first_run = database.sandbox.spawn(&["cursor=first", "sink=none"]);
    let mut readers = Vec::new();
    let mut pause = std::time::Duration::from_millis(10);
    while !first_run.has_ended() {
        if readers.len() == 12 {
            // Those that stay have connected at all stages of the making.
            readers = readers.into_iter().step_by(2).collect();
            pause *= 2;
        }
        std::thread::sleep(pause);
        let history = builder(database).history().unwrap();
        history.job_cursor("orders").unwrap();
        readers.push(history);
    }
    first_run.finish().code(0);
    for history in readers {
        assert_eq!(history.job_cursor("orders").unwrap().as_deref(), Some("first"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn reading_all_points_takes_a_few_rows_for_each_task() {
    const TASKS: u64 = 8000;
    let database = Database::new(Kind::Postgres);
    database.sandbox.run(&[&format!("tasks={TASKS}"), "records=0", "watermark=1", "sink=none"]).code(0);
    // A session adds its figures to the statistics when it ends.
    let rows_read = || {
        let others = "FROM pg_stat_activity WHERE datname = current_database() AND usename = current_user";
        eventually("the sessions' end", || (database.select(&["COUNT(*)"], others) == ["1"]).then_some(()));
        let of_tasks = "FROM pg_stat_user_tables WHERE relname = 'gobblin_otel_tasks'";
        database.select(&["seq_tup_read + idx_tup_fetch"], of_tasks)[0].parse::<u64>().unwrap()
    };
    for statistics in ["SELECT 1", "ANALYZE"] {
        database.execute(statistics);
        let before = rows_read();
        let points = builder(&database).history().unwrap().resume_points("orders").unwrap();
        assert_eq!(points.tasks().count() as u64, TASKS);
        let read = eventually("the statistics", || Some(rows_read() - before).filter(|read| *read > 0));
        assert!((TASKS..=4 * TASKS).contains(&read), "{read} rows after `{statistics}`");
    }
}

fn load(job: &Job, stage: &str, attempt: u32, watermark: i64) -> Outcome {
    job.stage(stage).attempt(attempt).run(|stage| stage.task("eu").run(|task| reach(task, watermark)))
}

fn a_name_in_several_stages_needs_its_stage(database: &Database) {
    let is = |watermark| {
        move |history: &History| assert_eq!(history.high_watermark("orders", "eu").unwrap(), Some(watermark))
    };
    run_and_check(database, |job| job.task("eu").run(|task| reach(task, 90)), is(90));
    // The task has moved into a stage, whose first attempt went further than its second.
    run_and_check(database, |job| load(job, "load", 1, 70).and(load(job, "load", 2, 20)), is(20));
    run_and_check(
        database,
        |job| load(job, "extract", 1, 35).and(load(job, "load", 1, 30)),
        |history| {
            assert_has(
                history.high_watermark("orders", "eu").unwrap_err().to_string(),
                "in the stages `extract` and `load`",
            );
            let in_stages =
                ["extract", "load", "other"].map(|stage| history.high_watermark_in("orders", stage, "eu").unwrap());
            assert_eq!(in_stages, [Some(35), Some(30), None]);
            assert_eq!(history.job_high_watermark("orders").unwrap(), Some(35));
        },
    );
}

fn all_of_a_jobs_points_come_at_once_and_outlast_pruning(database: &Database) {
    const PARTITIONS: i64 = 1200;
    let first = |job: &Job| {
        job.set_cursor("of the job");
        (0..PARTITIONS).try_for_each(|number| {
            job.task(number).run(|task| {
                task.set_cursor(format!("page-{number}"));
                reach(task, number)
            })
        })
    };
    run_and_check(database, first, |history| {
        assert_eq!(history.resume_points("orders").unwrap().tasks().count(), 1200)
    });
    let check = |history: &History| {
        let points = history.resume_points("orders").unwrap();
        assert_eq!(points.job_cursor().unwrap().as_deref(), Some("of the job"));
        assert_eq!(points.job_high_watermark(), Some(-1));
        for number in 0..PARTITIONS {
            let name = number.to_string();
            assert_eq!(points.high_watermark(&name).unwrap(), Some(if number % 2 == 1 { -number } else { number }));
            assert_eq!(points.cursor(&name).unwrap(), Some(format!("page-{number}")));
        }
    };
    let odd_ones =
        |job: &Job| (1..PARTITIONS).step_by(2).try_for_each(|number| job.task(number).run(|task| reach(task, -number)));
    run_and_check(database, odd_ones, check);
    run_and_check(database, |_| Ok(()), check);
    run_and_check(database, |_| Ok(()), check);
    database.sandbox.gobblin(&["prune", "--older-than", "1ms"]).code(0);
    assert_eq!(database.select(&["COUNT(*)"], "FROM gobblin_otel_runs"), ["3"]);
    check(&builder(database).history().unwrap());
}

#[test]
fn names_that_are_masked_alike_keep_their_own_points() {
    let database = Database::new(Kind::Sqlite);
    let names = [("s3://lake/token=BTC/day=1", 10), ("s3://lake/token=ETH/day=1", 900)];
    let history = builder(&database).history().unwrap();
    let reports = monitored(builder(&database), || {
        for (name, point) in names {
            job(name).run(|job| job.task("eu").run(|task| reach(task, point))).unwrap();
        }
        let work = |job: &Job| {
            for (name, point) in names {
                job.task(name).run(|task| reach(task, point))?;
                load(job, name, 1, point)?;
            }
            job.task("postgres://etl:old-one@db/sales").run(|task| reach(task, 5))
        };
        job("orders").run(work).unwrap();
    });
    let points = history.resume_points("orders").unwrap();
    for (name, point) in names {
        assert_eq!(history.job_high_watermark(name).unwrap(), Some(point));
        assert_eq!(history.high_watermark("orders", name).unwrap(), Some(point));
        assert_eq!(points.high_watermark_in(name, "eu"), Some(point));
    }
    assert_eq!(points.high_watermark("postgres://etl:new-one@db/sales").unwrap(), Some(5));
    // The names that it lists lead to their points too.
    let unstaged = points.tasks().filter(|(stage, _)| stage.is_none());
    let mut listed = Vec::from_iter(unstaged.map(|(_, task)| points.high_watermark(task).unwrap()));
    listed.sort();
    assert_eq!(listed, [Some(5), Some(10), Some(900)]);
    let shown = serde_json::to_string(&reports).unwrap();
    assert!(["BTC", "ETH", "old-one"].iter().all(|secret| !shown.contains(secret)), "{shown}");
}

#[test]
fn a_lenient_commit_moves_the_jobs_points_only_if_all_its_work_is_done() {
    let database = Database::new(Kind::Sqlite);
    let lenient = || builder(&database).set("job.commit.policy", "successful");
    let run = |point: i64, more: &dyn Fn(&Job)| {
        let work = |job: &Job| {
            more(job);
            job.set_cursor(point);
            job.task("us").run(|task| reach(task, point))
        };
        let reports = monitored(lenient(), || job("orders").run(work).unwrap());
        assert_eq!(reports[0].state(), gobblin_otel::State::Committed);
        let points = lenient().history().unwrap().resume_points("orders").unwrap();
        assert_eq!(points.high_watermark("us").unwrap(), Some(point));
        (points.job_high_watermark(), points.job_cursor().unwrap())
    };
    let fail_task = |job: &Job| assert!(job.task("eu").run(|_| Outcome::Err("refused")).is_err());
    let fail_stage = |job: &Job| assert!(job.stage("load").run(|_| Outcome::Err("refused")).is_err());
    let fail_worker = |job: &Job| {
        let worker = database.sandbox.env("GOBBLIN_RUN", job.handover().to_string());
        worker.run(&["role=inherited", "tasks=0", "end=err"]).code(1);
    };
    let retry_task = |job: &Job| {
        fail_task(job);
        job.task("eu").attempt(2).run(|_| Outcome::Ok(())).unwrap();
    };
    let first = (Some(10), Some("10".into()));
    assert_eq!(run(10, &|_| ()), first);
    assert_eq!(run(20, &fail_task), first);
    assert_eq!(run(30, &fail_stage), first);
    assert_eq!(run(40, &fail_worker), first);
    assert_eq!(run(50, &retry_task), (Some(50), Some("50".into())));
}

/// Reaches `point`, as a watermark and as a cursor, and ends as `outcome`.
fn batch(task: &Task, point: i64, outcome: Outcome) -> Outcome {
    task.set_cursor(point);
    task.set_high_watermark(point);
    super::count(1, outcome)
}

/// Runs `work` as a job that commits despite failures, and checks these tasks' points: at once, and when stored.
fn check_lenient(database: &Database, work: impl FnOnce(&Job), expected: &[(&str, Option<i64>)]) {
    let history = builder(database).history().unwrap();
    let check = || {
        for &(name, point) in expected {
            assert_eq!(history.high_watermark("orders", name).unwrap(), point, "{name}");
            assert_eq!(history.cursor("orders", name).unwrap(), point.map(|point| point.to_string()), "{name}");
        }
    };
    monitored(builder(database).set("job.commit.policy", "successful"), || {
        let run = job("orders").run(|job| {
            work(job);
            Outcome::Ok(())
        });
        run.unwrap();
        check();
    });
    check();
}

fn a_name_with_a_failure_takes_no_point_from_the_run(database: &Database) {
    check_lenient(database, |job| job.task("eu").run(|task| batch(task, 0, Ok(()))).unwrap(), &[("eu", Some(0))]);
    let work = |job: &Job| {
        for (point, outcome) in [(1, Ok(())), (5, Err("refused")), (9, Ok(()))] {
            let _ = job.task("eu").run(|task| batch(task, point, outcome));
            let _ = job
                .stage("load")
                .run(|stage| stage.task("asia").run(|task| batch(task, point, outcome)).or(Outcome::Ok(())));
        }
        let _ = job.task("us").run(|task| batch(task, 5, Err("refused")));
        job.task("us").attempt(2).run(|task| batch(task, 4, Ok(()))).unwrap();
    };
    check_lenient(database, work, &[("eu", Some(0)), ("asia", None), ("us", Some(4))]);
}

#[gobblin_otel::task(name, attempt = attempt)]
fn nested(name: &str, attempt: u32, work: impl FnOnce() -> Outcome) -> Outcome {
    work()
}

/// As [`batch`], for the current stage or task.
fn arrive(point: i64, outcome: Outcome) -> Outcome {
    tracing::info!(gobblin.high_watermark = point, gobblin.cursor = %point);
    super::count(1, outcome)
}

#[test]
fn a_task_has_no_point_while_a_failure_beneath_it_stands() {
    let work = |_: &Job| {
        for name in ["failed", "retried"] {
            let load_pages = || {
                let _ = nested("page", 1, || arrive(5, Err("refused")));
                if name == "retried" { nested("page", 2, || arrive(5, Ok(()))) } else { Ok(()) }
            };
            nested(name, 1, || nested("part", 1, load_pages).and(arrive(9, Ok(())))).unwrap();
        }
    };
    check_lenient(&Database::new(Kind::Sqlite), work, &[("failed", None), ("retried", Some(9))]);
}

#[test]
fn what_was_reached_beneath_a_failed_attempt_is_not_the_jobs() {
    for (is_in_stage, expected) in [(false, Some(3)), (true, None)] {
        let page = |point| {
            if is_in_stage {
                tracing::info_span!("stage", gobblin.stage = "load").in_scope(|| arrive(point, Ok(())))
            } else {
                nested("page", 1, || arrive(point, Ok(())))
            }
        };
        let work = |_: &Job| {
            let _ = nested("table", 1, || nested("part", 1, || page(9)).and(Err("rolled back")));
            nested("table", 2, || nested("part", 1, || page(3)))
        };
        let database = Database::new(Kind::Sqlite);
        let reports = monitored(builder(&database), || job("orders").run(work).unwrap());
        assert_eq!(reports[0].records(), 2);
        assert_eq!(builder(&database).history().unwrap().job_high_watermark("orders").unwrap(), expected);
    }
}

#[test]
fn a_cursor_that_holds_a_secret_reaches_no_log_and_no_trace() {
    let database = Database::new(Kind::Sqlite);
    let logs = database.sandbox.path("logs");
    monitored(builder(&database).set("metrics.log.dir", logs.display()), || {
        let cursor = "https://api.example.com/next?access_token=abcdef123456";
        tracing::info_span!("job", gobblin.job = "orders", gobblin.cursor = cursor).in_scope(|| {
            tracing::info_span!("task", gobblin.task = "eu")
                .in_scope(|| tracing::info!(gobblin.cursor = cursor, "next"));
        });
    });
    let written = contents_under(&logs);
    assert_has(&written, "access_token=***");
    assert!(!written.contains("abcdef"));
}
