//! Random stages, attempts, threads and workers, beside a simple model of their totals.

use std::time::Duration;

use fastrand::Rng;
use gobblin_otel::{Builder, Report, Stage, State, job};

use super::{Outcome, builder, count, monitored, stages};
use crate::support::database::{Database, on_file_and_server};
use crate::support::server::{INGEST_TOKEN, Server};

on_file_and_server!(totals_equal_those_of_a_model_live_and_from_history, totals_hold_through_a_server_that_is_killed);

/// Where the runs go.
struct Setup<'a> {
    database: &'a Database,
    server: Option<Server>,
}

impl Setup<'_> {
    /// With a folder of its own, as on another host, unless the database lies in the folder.
    fn builder(&self) -> Builder {
        let Self { database, server } = self;
        let is_remote = database.proxy.is_some() || server.is_some();
        let folder = if is_remote { format!("host-{}", fastrand::u64(..)) } else { "work".into() };
        let builder = builder(database).set("work.dir", database.sandbox.path(&folder).display());
        match server {
            Some(server) => {
                builder.set("job.history.store.url", server.url()).set("job.history.store.token", INGEST_TOKEN)
            }
            None => builder,
        }
    }
}

/// The records of each attempt of a task or a worker. All attempts fail, but perhaps the last.
struct Work {
    attempts: Vec<u64>,
    succeeds: bool,
    is_worker: bool,
}

struct StageAttempt {
    own_records: u64,
    work: Vec<Work>,
    succeeds: bool,
}

fn random_stage(random: &mut Rng) -> Vec<StageAttempt> {
    let mut attempts = Vec::new();
    for _ in 0..random.u8(1..4) {
        let mut work = Vec::new();
        for _ in 0..random.u8(..4) {
            let attempts = (0..random.u8(1..3)).map(|_| random.u64(..1000)).collect();
            work.push(Work { attempts, succeeds: random.u8(..8) > 0, is_worker: random.u8(..3) == 0 });
        }
        attempts.push(StageAttempt { own_records: random.u64(..1000), work, succeeds: random.u8(..8) > 0 });
    }
    attempts
}

fn do_work(setup: &Setup, stage: &Stage, name: usize, work: &Work) {
    for (attempt, &records) in (1..).zip(&work.attempts) {
        let outcome = if work.succeeds && attempt == work.attempts.len() as u32 { Ok(()) } else { Err("broken") };
        if !work.is_worker {
            let _ = stage.task(name).attempt(attempt).run(|_| count(records, outcome));
            continue;
        }
        monitored(setup.builder(), || {
            let worker = job("orders").join(stage.handover()).worker(name, attempt);
            let _ = worker.run(|job| job.task(name).run(|_| count(records, outcome)).or(Outcome::Ok(())));
        });
    }
}

fn run_stage(setup: &Setup, job: &gobblin_otel::Job, name: usize, attempts: &[StageAttempt]) {
    for (number, attempt) in (1..).zip(attempts) {
        let _ = job.stage(name).attempt(number).run(|stage| {
            std::thread::scope(|scope| {
                for (name, work) in attempt.work.iter().enumerate() {
                    scope.spawn(move || do_work(setup, stage, name, work));
                }
            });
            count(attempt.own_records, if attempt.succeeds { Ok(()) } else { Err("refused") })
        });
    }
}

fn totals_equal_those_of_a_model_live_and_from_history(database: &Database) {
    compare_with_model(&Setup { database, server: None });
}

fn totals_hold_through_a_server_that_is_killed(database: &Database) {
    compare_with_model(&Setup { database, server: Some(Server::start(&database.sandbox)) });
}

fn compare_with_model(setup: &Setup) {
    let database = setup.database;
    let seeds = std::env::var("SEEDS").map_or(8, |number| number.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed + 1000 * database.kind as u64);
        let plan: Vec<_> = (0..random.u8(1..4)).map(|_| random_stage(&mut random)).collect();
        let kill_after = Duration::from_millis(random.u64(..150));
        let reports = monitored(setup.builder(), || {
            let _ = job("orders").run(|job| {
                std::thread::scope(|scope| {
                    for (name, attempts) in plan.iter().enumerate() {
                        scope.spawn(move || run_stage(setup, job, name, attempts));
                    }
                    if let Some(server) = &setup.server {
                        std::thread::sleep(kill_after);
                        server.restart();
                    }
                });
                Outcome::Ok(())
            });
        });
        let stored = builder(database).history().unwrap().report(reports[0].job_id()).unwrap().unwrap();
        for report in [&reports[0], &stored] {
            assert_like_model(report, &plan, seed);
        }
    }
}

/// Only the last attempt of each stage counts, and within it the last attempt of each task.
fn assert_like_model(report: &Report, plan: &[Vec<StageAttempt>], seed: u64) {
    let last: Vec<_> = plan.iter().map(|attempts| attempts.last().unwrap()).collect();
    let records_of = |stage: &StageAttempt| {
        stage.own_records + stage.work.iter().map(|work| work.attempts.last().unwrap()).sum::<u64>()
    };
    let succeeds = |stage: &StageAttempt| stage.succeeds && stage.work.iter().all(|work| work.succeeds);
    let commits = last.iter().all(|stage| succeeds(stage));
    let mut expected = Vec::new();
    for (name, stage) in last.iter().enumerate() {
        let state = match (succeeds(stage), commits) {
            (false, _) => State::Failed,
            (true, false) => State::Successful,
            (true, true) => State::Committed,
        };
        expected.push(format!("{name}|{state}|{}|{}|{}", plan[name].len(), records_of(stage), stage.work.len()));
        let earlier = report.stage(&name.to_string()).unwrap().earlier_attempts();
        assert_eq!(earlier.len(), plan[name].len() - 1, "seed {seed}");
    }
    let mut found = stages(report);
    found.sort();
    assert_eq!(found, expected, "seed {seed}");

    let records: u64 = last.iter().map(|stage| records_of(stage)).sum();
    let tasks: usize = last.iter().map(|stage| stage.work.len()).sum();
    assert_eq!(
        (report.state() == State::Committed, report.records(), report.task_count(), report.tasks().len()),
        (commits, records, tasks as u64, tasks),
        "seed {seed}: {:?}",
        report.error()
    );
    for task in report.tasks() {
        let stage = last[task.stage_name().unwrap().parse::<usize>().unwrap()];
        let work = &stage.work[task.name().parse::<usize>().unwrap()];
        assert_eq!((task.records(), task.attempt() as usize), (*work.attempts.last().unwrap(), work.attempts.len()));
        assert!(task.earlier_attempts().len() >= work.attempts.len() - 1, "seed {seed}");
    }
}
