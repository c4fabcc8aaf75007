//! Drives real processes through random faults, and then compares history, mail, a pager and a sink with what
//! they really did. `FAULTS` is for each database, so this is 10,000 in all, with another seed:
//!
//! ```text
//! FAULTS=2000 SEED=7 NEXTEST_PROFILE=soak scripts/test faults::
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use crate::history::fields;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::mail::MailServer;
use crate::support::pipeline::{Running, Sandbox};
use crate::support::receiver::Receiver;
use crate::support::{eventually, files_under};

mod mail {
    use super::*;

    on_each_database!(with_mail: outcomes_are_true_whatever_happens);

    fn outcomes_are_true_whatever_happens(database: &Database) {
        run_trials(|| Database::new(database.kind), database.kind as u64);
    }

    #[test]
    #[ignore = "needs PgBouncer and mailpit"]
    fn outcomes_are_true_whatever_happens_behind_pgbouncer() {
        run_trials(Database::pooled, 7);
    }
}

const MAX_AT_ONCE: usize = 5;
/// A longer test is cut into trials, each on a new database, so that its cost grows with its faults.
const FAULTS_PER_TRIAL: u64 = 250;

/// What a run really did. Each has a job of its own, named by its place in the list.
#[derive(Debug, Default)]
struct Truth {
    tasks: u64,
    fails: bool,
    has_stuck_sink: bool,
    /// Whether it was told to finish. If it was also killed, either ending may be the true one.
    was_let_go: bool,
    was_killed: bool,
    /// Whether it started before the database was deleted.
    predates_deletion: bool,
    /// Whether it was sure to be still running then, and so must store itself again.
    outlived_deletion: bool,
    /// Whether a second run of its job has committed after it.
    has_recovered: bool,
}

struct Live {
    number: usize,
    process: Running,
    is_paused: bool,
}

struct Trial<'a> {
    random: Rng,
    database: Database,
    server: &'a MailServer,
    pager: Receiver,
    sandbox: Sandbox,
    truths: Vec<Truth>,
    live: Vec<Live>,
    checks: Vec<Running>,
    recoveries: Vec<Running>,
}

impl Trial<'_> {
    fn start(&mut self) -> Option<&'static str> {
        let number = self.truths.len();
        // The last is more than a batch, and makes a journal whose ending is replayed first.
        let tasks = [1, 1, 3, 3, 3, 40, 40, 800][self.random.usize(..8)];
        let fails = self.random.u8(..3) == 0;
        let sink = match self.random.u8(..16) {
            0 => "hang",
            1 => "retry",
            _ => "none",
        };
        let script = format!("job=r{number} tasks={tasks} fail={} sink={sink}", u8::from(fails));
        let script: Vec<_> = script.split(' ').collect();
        let process = self.sandbox.start(&script);
        self.live.push(Live { number, process, is_paused: false });
        self.truths.push(Truth { tasks: tasks + 1, fails, has_stuck_sink: sink != "none", ..Truth::default() });
        (sink != "none").then_some("stuck sinks")
    }

    fn start_check(&mut self) {
        self.checks.push(self.sandbox.spawn_gobblin(&["check"]));
    }

    fn kill(&mut self, at: usize) -> &'static str {
        let Live { number, process, .. } = self.live.swap_remove(at);
        let process_id = process.id();
        self.truths[number].was_killed = process.kill().status.code().is_none();
        if self.random.bool() && self.tear_journal(process_id) { "kills with a torn journal" } else { "kills" }
    }

    /// As a write that the process did not live to finish.
    fn tear_journal(&mut self, process_id: u32) -> bool {
        let is_its_segment = |file: &std::path::PathBuf| file.to_str().unwrap().contains(&format!("-{process_id}/0"));
        let Some(segment) = files_under(&self.sandbox.path("work")).into_iter().rfind(is_its_segment) else {
            return false;
        };
        let Ok(mut file) = std::fs::File::options().append(true).open(segment) else { return false };
        let line = br#"{"event":[999999,{"end":[{"id":"job_r1_1","name":"r1","state":"COMMITTED""#;
        file.write_all(&line[..self.random.usize(1..line.len())]).is_ok()
    }

    fn delete_database(&mut self) {
        // A paused process may hold locks on the tables until its connection ends.
        if let Some(proxy) = &self.database.proxy {
            proxy.cut();
        }
        self.database.delete();
        for truth in &mut self.truths {
            truth.predates_deletion = true;
        }
        for live in &self.live {
            let truth = &mut self.truths[live.number];
            truth.outlived_deletion = !truth.was_let_go;
        }
    }

    /// Does one random thing, and names it if it is a fault.
    fn step(&mut self) -> Option<&'static str> {
        self.live.retain_mut(|live| !live.process.has_ended());
        self.checks.retain_mut(|check| !check.has_ended());
        self.recoveries.retain_mut(|run| !run.has_ended());
        let chosen = self.random.choice(0..self.live.len());
        match (self.random.u8(..27), chosen) {
            (0..=4, _) if self.live.len() < MAX_AT_ONCE => self.start(),
            (0..=7, Some(at)) => {
                self.live[at].process.release();
                self.truths[self.live[at].number].was_let_go = true;
                None
            }
            (8..=9, Some(at)) => Some(self.kill(at)),
            (10..=12, Some(at)) => {
                let live = &mut self.live[at];
                live.is_paused = !live.is_paused;
                live.process.signal(if live.is_paused { libc::SIGSTOP } else { libc::SIGCONT });
                if live.is_paused { Some("pauses") } else { None }
            }
            (13, _) => {
                self.database.proxy.as_ref()?.cut();
                Some("database outages")
            }
            (14, _) => {
                self.database.proxy.as_ref()?.set_delay(Duration::from_millis(self.random.u64(5..=100)));
                Some("database delays")
            }
            (15, _) if self.random.bool() => {
                self.server.proxy.cut();
                Some("mail outages")
            }
            (15, _) => {
                self.server.answer_with(Some(451));
                Some("4xx answers")
            }
            (16, _) => {
                self.server.proxy.set_delay(Duration::from_secs(3));
                Some("mail that hangs")
            }
            (17..=20, _) => {
                self.mend();
                None
            }
            (21, _) if self.checks.len() < 3 => {
                self.start_check();
                self.start_check();
                Some("competing replayers")
            }
            (22, _) => {
                self.checks.pop()?.kill();
                Some("killed replayers")
            }
            (23, _) => {
                match self.random.u8(..4) {
                    0 => self.pager.proxy.cut(),
                    1 => self.pager.proxy.set_delay(Duration::from_secs(3)),
                    2 => self.pager.answer_with(Some((429, ""))),
                    _ => self.pager.answer_with(Some((502, ""))),
                }
                Some("pager outages")
            }
            (24..=26, _) => {
                let number = self.random.choice(0..self.truths.len())?;
                self.recover(number);
                None
            }
            _ => None,
        }
    }

    /// Starts a second run that commits, of a job whose first has ended badly.
    fn recover(&mut self, number: usize) {
        let truth = &mut self.truths[number];
        let has_ended = self.live.iter().all(|live| live.number != number);
        if has_ended && (truth.fails || truth.was_killed) && !truth.has_recovered && self.recoveries.len() < 3 {
            truth.has_recovered = true;
            self.recoveries.push(self.sandbox.spawn(&[&format!("job=r{number}"), "source=recovery", "sink=none"]));
        }
    }

    fn mend(&self) {
        for proxy in self.database.proxy.iter().chain([&self.server.proxy, &self.pager.proxy]) {
            proxy.mend();
            proxy.set_delay(Duration::ZERO);
        }
        self.server.answer_with(None);
        self.pager.answer_with(None);
    }

    /// Lets everything end and be delivered. Returns the reports that stuck sinks were owed.
    fn settle(&mut self) -> Vec<Value> {
        self.mend();
        for live in &mut self.live {
            if live.is_paused {
                live.process.signal(libc::SIGCONT);
            }
            live.process.release();
        }
        for Live { number, process, .. } in self.live.drain(..) {
            process.finish().code(0);
            self.truths[number].was_let_go = true;
        }
        for process in self.checks.drain(..).chain(self.recoveries.drain(..)) {
            process.finish();
        }
        eventually("the delayed requests", || self.pager.proxy.is_idle().then_some(()));
        let had_deletion = self.truths.iter().any(|truth| truth.predates_deletion);
        let mut reports = Vec::new();
        eventually("a quiet check", || {
            reports.extend(self.sandbox.set("shutdown.timeout", "10s").run(&["job=last"]).code(0).reports());
            // As if the minutes had passed after which a dead process's claim on a mail runs out.
            self.database.execute("UPDATE gobblin_otel_alerts SET claimed_until_ms = 0");
            self.database.pass_the_wait_for_unanswered_requests();
            let check = self.sandbox.gobblin(&["check"]);
            assert!(!check.stdout.contains("set aside") && (check.stderr.is_empty() || had_deletion), "{check:?}");
            let waits =
                self.database.select(&["job_name"], "FROM gobblin_otel_ledgers WHERE ledger LIKE '%\"unanswered\"%'");
            (check.status.success() && waits.is_empty()).then_some(())
        });
        reports
    }

    /// Returns how many mails came twice, which the promise of "at least once" allows.
    fn compare(&self, reports: &[Value]) -> usize {
        let runs = self.sandbox.query(&["runs", "--limit", "1000000"]);
        let of_job = |runs: &[Value], number| -> Vec<Value> {
            let is_first =
                |run: &&Value| run["job name"] == format!("r{number}") && run["properties"]["source"] != "recovery";
            runs.iter().filter(is_first).cloned().collect()
        };
        let counted = "FROM gobblin_otel_tasks t JOIN gobblin_otel_runs r ON r.run_key = t.run_key GROUP BY r.id";
        let rows: BTreeSet<_> =
            self.database.select(&["r.id", "COUNT(*)", "SUM(t.records)"], counted).into_iter().collect();
        let mails: Vec<_> = self.server.take().iter().map(|mail| fields(&mail.all, &["MessageID"])).collect();
        let events = self.pager.titles();

        for (number, truth) in self.truths.iter().enumerate() {
            let was_mailed = |occasion: &str| {
                let is_its = |id: &&String| id.starts_with(&format!("job_r{number}_"));
                mails.iter().filter(is_its).any(|id| id.contains(&format!(".{occasion}@")))
            };
            let stored = of_job(runs.as_array().unwrap(), number);
            let may_be_gone = truth.predates_deletion && (truth.was_killed || !truth.outlived_deletion);
            assert!(stored.len() == 1 || (stored.is_empty() && may_be_gone), "r{number}: {stored:?} for {truth:?}");
            let paged = events.iter().filter_map(|event| event.strip_suffix(&format!(" r{number} failure")));
            truth.assert_was_paged(&Vec::from_iter(paged), stored.first());
            let reported = of_job(reports, number);
            assert_eq!(!reported.is_empty(), truth.has_stuck_sink, "r{number}: {reported:?} for {truth:?}");
            for run in stored.iter().chain(&reported) {
                truth.assert_agrees_with(run);
            }
            if !truth.was_killed {
                assert_eq!(was_mailed("failed"), truth.fails, "the alert of r{number}: {truth:?}");
            }
            let Some(run) = stored.first() else { continue };
            if run["lost"] == true {
                let may_have_ended = truth.predates_deletion && truth.was_let_go;
                assert!(may_have_ended || (was_mailed("lost") && !was_mailed("failed")), "the alert of {run}");
                continue;
            }
            assert_eq!(was_mailed("failed"), truth.fails, "the alert of {run}");
            let row = format!("{}|{}|{}", run["job id"].as_str().unwrap(), truth.tasks, truth.records());
            assert!(truth.predates_deletion || rows.contains(&row), "no tasks {row} for {truth:?}: {run}");
        }
        mails.len() - mails.iter().collect::<BTreeSet<_>>().len()
    }
}

impl Truth {
    /// The task in which it waits has one record, and each other has five.
    fn records(&self) -> u64 {
        self.tasks * 5 - 4
    }

    /// No alert is lost, and none is left open after its recovery.
    fn assert_was_paged(&self, actions: &[&str], stored: Option<&Value>) {
        let has_failed = stored.map_or(self.fails && !self.was_killed, |run| run["job state"] == "FAILED");
        assert!(!has_failed || actions.contains(&"trigger"), "{actions:?} for {self:?}: {stored:?}");
        // A pager's ledger goes with the database.
        if !self.predates_deletion {
            let is_open = actions.last() == Some(&"trigger");
            assert_eq!(is_open, has_failed && !self.has_recovered, "{actions:?} for {self:?}: {stored:?}");
        }
    }

    fn assert_agrees_with(&self, run: &Value) {
        if run["lost"] == true {
            let is_plausible = run["job state"] == "FAILED" && run["records"].as_u64().unwrap() <= self.records();
            assert!(self.was_killed && is_plausible, "{run} for {self:?}");
            return;
        }
        let state = if self.fails { "FAILED" } else { "COMMITTED" };
        let outcome = format!("{state}|{}|{}", self.tasks, self.records());
        assert!(self.was_let_go, "{run} for {self:?}");
        assert_eq!(fields(run, &["job state", "tasks", "records"]), outcome, "{run} for {self:?}");
    }
}

fn given(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// In every second trial the database is deleted.
fn run_trials(new_database: impl Fn() -> Database, stream: u64) {
    let server = MailServer::start();
    let total = given("FAULTS", 40);
    let trials = total.div_ceil(FAULTS_PER_TRIAL).max(2);
    let mut faults = BTreeMap::<&str, u64>::new();
    let mut runs = 0;
    let mut repeated_mails = 0;
    let mut kind = Kind::Sqlite;
    for number in 0..trials {
        let database = new_database();
        kind = database.kind;
        let pager = Receiver::start();
        let sandbox = server
            .alerting(&pager.channel(&database.sandbox, "pagerduty"))
            .set("job.heartbeat.interval", "150ms")
            .set("shutdown.timeout", "1s")
            .env("RUST_LOG", "off");
        let deletes = number % 2 == 1;
        let mut trial = Trial {
            random: Rng::with_seed((given("SEED", 1) << 32) + (stream << 24) + number),
            database,
            server: &server,
            pager,
            sandbox,
            truths: Vec::new(),
            live: Vec::new(),
            checks: Vec::new(),
            recoveries: Vec::new(),
        };
        let length = total.div_ceil(trials);
        for count in 0..length {
            let fault = loop {
                if deletes && count == length / 3 {
                    trial.delete_database();
                    break "deleted databases";
                }
                std::thread::sleep(Duration::from_millis(trial.random.u64(..8).pow(2)));
                if let Some(fault) = trial.step() {
                    break fault;
                }
            };
            *faults.entry(fault).or_default() += 1;
        }
        let reports = trial.settle();
        repeated_mails += trial.compare(&reports);
        runs += trial.truths.len();
    }
    println!("{kind:?}: {runs} runs, {repeated_mails} mails repeated, {faults:?}");
}
