//! Drives real processes through random faults, and then compares history and mail with what they
//! really did. For a longer or another run: `FAULTS=1000 SEED=7 scripts/test faults:: --nocapture`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::Duration;

use fastrand::Rng;

use crate::history::fields;
use crate::support::database::{Database, on_each_database};
use crate::support::mail::MailServer;
use crate::support::pipeline::{Running, Sandbox};
use crate::support::{eventually, files_under};

mod mail {
    use super::*;

    on_each_database!(with_mail: history_and_mail_are_true_whatever_happens);
}

const MOST_AT_ONCE: usize = 5;

/// What a run really did. Each has a job of its own, named by its place in the list.
struct Truth {
    tasks: u64,
    fails: bool,
    /// Whether it was told to finish. If it was also killed, either ending may be the true one.
    was_released: bool,
    was_killed: bool,
}

struct Live {
    number: usize,
    process: Running,
    is_paused: bool,
}

struct Trial<'a> {
    random: Rng,
    database: &'a Database,
    server: &'a MailServer,
    sandbox: Sandbox,
    truths: Vec<Truth>,
    live: Vec<Live>,
    checks: Vec<Running>,
    faults: BTreeMap<&'static str, u64>,
}

impl Trial<'_> {
    fn start(&mut self) {
        let (number, tasks, fails) =
            (self.truths.len(), [1, 3, 40, 1500][self.random.usize(..4)], self.random.u8(..3) == 0);
        let script = [
            format!("job=r{number}"),
            format!("tasks={tasks}"),
            format!("fail={}", u8::from(fails)),
            "sink=none".into(),
        ];
        self.live.push(Live {
            number,
            process: self.sandbox.start(&script.each_ref().map(String::as_str)),
            is_paused: false,
        });
        self.truths.push(Truth { tasks: tasks + 1, fails, was_released: false, was_killed: false });
    }

    /// As a write that the process did not live to finish.
    fn tear_journal(&mut self, process_id: u32) -> bool {
        let is_its_segment = |file: &std::path::PathBuf| file.to_str().unwrap().contains(&format!("-{process_id}/0"));
        let Some(segment) = files_under(&self.sandbox.path("work")).into_iter().rfind(is_its_segment) else {
            return false;
        };
        let line = br#"{"event":[999999,{"end":[{"id":"job_r1_1","name":"r1","state":"COMMITTED""#;
        std::fs::File::options()
            .append(true)
            .open(segment)
            .and_then(|mut file| file.write_all(&line[..self.random.usize(1..line.len())]))
            .is_ok()
    }

    /// Does one random thing, and names it if it is a fault.
    fn step(&mut self) -> Option<&'static str> {
        self.live.retain_mut(|live| !live.process.has_ended());
        self.checks.retain_mut(|check| !check.has_ended());
        let chosen = self.random.choice(0..self.live.len());
        match (self.random.u8(..20), chosen) {
            (0..=4, _) if self.live.len() < MOST_AT_ONCE => self.start(),
            (0..=7, Some(at)) => {
                self.live[at].process.release();
                self.truths[self.live[at].number].was_released = true;
            }
            (8..=9, Some(at)) => {
                let Live { number, process, .. } = self.live.swap_remove(at);
                let process_id = process.id();
                self.truths[number].was_killed = process.kill().status.code().is_none();
                return Some(if self.random.bool() && self.tear_journal(process_id) {
                    "kills with a torn journal"
                } else {
                    "kills"
                });
            }
            (10..=12, Some(at)) => {
                let live = &mut self.live[at];
                live.is_paused = !live.is_paused;
                live.process.signal(if live.is_paused { libc::SIGSTOP } else { libc::SIGCONT });
                return live.is_paused.then_some("pauses");
            }
            (13, _) => {
                self.database.proxy.as_ref()?.cut();
                return Some("database outages");
            }
            (14, _) if self.random.bool() => {
                self.server.proxy.cut();
                return Some("mail outages");
            }
            (14, _) => {
                self.server.answer_with(Some(451));
                return Some("4xx answers");
            }
            (15..=17, _) => self.mend(),
            (18, _) if self.checks.len() < 3 => {
                self.checks.extend([(); 2].map(|()| self.sandbox.spawn_gobblin(&["check"])));
                return Some("competing replayers");
            }
            (19, _) => return self.checks.pop().map(|check| check.kill()).map(|_| "killed replayers"),
            _ => {}
        }
        None
    }

    fn mend(&self) {
        self.database.proxy.iter().chain([&self.server.proxy]).for_each(|proxy| proxy.mend());
        self.server.answer_with(None);
    }

    fn settle(&mut self) {
        self.mend();
        self.live.iter().filter(|live| live.is_paused).for_each(|live| live.process.signal(libc::SIGCONT));
        for Live { number, process, .. } in self.live.drain(..) {
            process.finish().code(0);
            self.truths[number].was_released = true;
        }
        self.checks.drain(..).for_each(|check| drop(check.finish()));
        self.sandbox.gobblin(&["check"]);
        // As if the minutes had passed after which a dead process's claim on a mail runs out.
        self.database.execute("UPDATE gobblin_otel_alerts SET claimed_until_ms = 0");
        eventually("a quiet check", || {
            let check = self.sandbox.gobblin(&["check"]);
            assert!(!check.stdout.contains("set aside") && check.stderr.is_empty(), "{check:?}");
            check.status.success().then_some(())
        });
    }

    /// Returns how many mails came twice, which the promise of "at least once" allows.
    fn compare(&self) -> usize {
        let runs = self.sandbox.query(&["runs", "--limit", "1000000"]);
        let runs = runs.as_array().unwrap();
        let by_job: BTreeMap<_, _> = runs.iter().map(|run| (run["job name"].as_str().unwrap(), run)).collect();
        assert_eq!((runs.len(), by_job.len()), (self.truths.len(), self.truths.len()), "each run is stored once");
        let counted = "FROM gobblin_otel_tasks t JOIN gobblin_otel_runs r ON r.run_key = t.run_key GROUP BY r.id";
        let rows: BTreeSet<_> =
            self.database.select(&["r.id", "COUNT(*)", "SUM(t.records)"], counted).into_iter().collect();
        let mails: Vec<_> = self.server.take().iter().map(|mail| fields(&mail.all, &["MessageID"])).collect();

        for (number, truth) in self.truths.iter().enumerate() {
            let run = by_job[&*format!("r{number}")];
            let (id, records) = (run["job id"].as_str().unwrap(), truth.tasks * 5 - 4);
            let was_mailed = |occasion| mails.contains(&format!("{id}.{occasion}@example.com"));
            if run["lost"] == true {
                assert!(
                    truth.was_killed && run["job state"] == "FAILED" && run["records"].as_u64().unwrap() <= records,
                    "{run}"
                );
                assert!(was_mailed("lost") && !was_mailed("failed"), "the alert of {run}");
            } else {
                let state = if truth.fails { "FAILED" } else { "COMMITTED" };
                assert!(truth.was_released, "{run}");
                assert_eq!(
                    fields(run, &["job state", "tasks", "records"]),
                    format!("{state}|{}|{records}", truth.tasks),
                    "{run}"
                );
                assert!(rows.contains(&format!("{id}|{}|{records}", truth.tasks)), "the tasks of {run}");
                assert_eq!(was_mailed("failed"), truth.fails, "the alert of {run}");
            }
        }
        mails.len() - mails.iter().collect::<BTreeSet<_>>().len()
    }
}

fn history_and_mail_are_true_whatever_happens(database: &Database) {
    let given = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let server = MailServer::start();
    let sandbox = server
        .alerting(&database.sandbox)
        .set("job.heartbeat.interval", "150ms")
        .set("shutdown.timeout", "1s")
        .env("RUST_LOG", "off");
    let random = Rng::with_seed(given("SEED", 1) * 4 + database.kind as u64);
    let mut trial = Trial {
        random,
        database,
        server: &server,
        sandbox,
        truths: Vec::new(),
        live: Vec::new(),
        checks: Vec::new(),
        faults: BTreeMap::new(),
    };
    while trial.faults.values().sum::<u64>() < given("FAULTS", 30) {
        if let Some(fault) = trial.step() {
            *trial.faults.entry(fault).or_default() += 1;
        }
        std::thread::sleep(Duration::from_millis(trial.random.u64(..8).pow(2)));
    }
    trial.settle();
    let repeated = trial.compare();
    println!("{:?}: {} runs, {repeated} mails repeated, {:?}", database.kind, trial.truths.len(), trial.faults);
}
