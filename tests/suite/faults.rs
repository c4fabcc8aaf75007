//! Drives real processes on several hosts through random faults, and then compares history, `alerts`, mail, a chat, a
//! pager and a sink with what they really did. The hosts use the database themselves, or report to a `gobblin serve`.
//! `FAULTS` is for each test, so this is 14,000 in all, with another seed:
//!
//! ```text
//! FAULTS=2000 SEED=7 NEXTEST_PROFILE=soak scripts/test faults::
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use crate::alerts::upgrade;
use crate::history::{each, fields};
use crate::support::database::{Database, Kind, on_each_database, on_file_and_server};
use crate::support::mail::MailServer;
use crate::support::pipeline::{Running, Sandbox};
use crate::support::proxy::Proxy;
use crate::support::receiver::Receiver;
use crate::support::server::{INGEST_TOKEN, Server};
use crate::support::{eventually, files_under};

mod mail {
    use super::*;

    on_each_database!(with_mail: outcomes_are_true_whatever_happens);

    fn outcomes_are_true_whatever_happens(database: &Database) {
        run_trials(|| Database::new(database.kind), database.kind as u64, Way::Direct);
    }

    #[test]
    #[ignore = "needs PgBouncer and mailpit"]
    fn outcomes_are_true_whatever_happens_behind_pgbouncer() {
        run_trials(Database::pooled, 7, Way::Direct);
    }
}

mod http {
    use super::*;

    on_file_and_server!(ignore = "needs mailpit": reported_outcomes_are_true_whatever_happens);

    fn reported_outcomes_are_true_whatever_happens(database: &Database) {
        run_trials(|| Database::new(database.kind), 8 + database.kind as u64, Way::Http);
    }
}

/// How the hosts reach history.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Direct,
    Http,
}

/// A `gobblin serve` with the same channels as the hosts, and the network between it and them.
struct Service {
    server: Server,
    link: Proxy,
    is_down: bool,
}

impl Service {
    fn kill(&mut self) {
        self.server.kill();
        self.is_down = true;
    }

    fn mend(&mut self) {
        self.link.mend();
        self.link.set_delay(Duration::ZERO);
        if std::mem::take(&mut self.is_down) {
            self.server.restart();
        }
    }
}

const MAX_AT_ONCE: usize = 5;
const HOSTS: [&str; 3] = ["work", "second", "third"];
/// One `check` in three has a rule that every commit of every such job breaks.
const JOBS_PER_STRICT_RULE: usize = 5;
/// A longer test is cut into trials, each on a new database, so that its cost grows with its faults.
const FAULTS_PER_TRIAL: u64 = 250;

/// What a run really did. Each has a job of its own, named by its place in the list.
#[derive(Debug, Default)]
struct Truth {
    host: usize,
    tasks: u64,
    fails: bool,
    has_stuck_sink: bool,
    /// Whether it was told to finish. If it was also killed, either ending may be the true one.
    was_let_go: bool,
    was_killed: bool,
    was_cancelled: bool,
    /// Whether it could write no file, so that only servers may know of it.
    had_full_disk: bool,
    was_snoozed: bool,
    /// Whether the second run of its job may have removed it.
    may_be_pruned: bool,
    /// Whether it started before the database was deleted.
    predates_deletion: bool,
    /// Whether it was sure to be still running then, and so must store itself again.
    outlived_deletion: bool,
    /// Whether a second run of its job has committed after it.
    has_recovered: bool,
    /// What it said, unless it was killed. A failure of the test shows it.
    stderr: String,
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
    chat: Receiver,
    pager: Receiver,
    hosts: [Sandbox; 3],
    /// For the commands that need the database itself.
    admin: Sandbox,
    service: Option<Service>,
    is_upgrade: bool,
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
        let had_full_disk = self.random.u8(..12) == 0;
        let sink = match self.random.u8(..16) {
            0 if !had_full_disk => "hang",
            1 if !had_full_disk => "retry",
            _ => "none",
        };
        let host = self.random.usize(..HOSTS.len());
        let sandbox = &self.hosts[host];
        let limit = if had_full_disk { "ulimit -f 0;" } else { "" };
        let script =
            format!("{limit} exec pipeline job=r{number} tasks={tasks} fail={} sink={sink} end=wait", u8::from(fails));
        let mut process = sandbox.launch(sandbox.command("sh", &["-c", &script]));
        while process.line() != "waiting" {}
        self.live.push(Live { number, process, is_paused: false });
        let has_stuck_sink = sink != "none";
        self.truths.push(Truth { host, tasks: tasks + 1, fails, has_stuck_sink, had_full_disk, ..Truth::default() });
        if had_full_disk { Some("full disks") } else { has_stuck_sink.then_some("stuck sinks") }
    }

    fn strict(&self, host: usize) -> Sandbox {
        self.hosts[host].env("GOBBLIN_CONFIG", self.hosts[host].path("strict.toml"))
    }

    fn start_check(&mut self) {
        let host = self.random.usize(..HOSTS.len());
        let sandbox = match self.random.u8(..3) {
            0 => self.strict(host),
            1 => self.hosts[host].set("alert.channel.slack.type", "").set("alert.channel.slack.url", ""),
            _ => self.hosts[host].clone(),
        };
        self.checks.push(sandbox.spawn_gobblin(&["check"]));
    }

    fn kill(&mut self, at: usize) -> &'static str {
        let Live { number, process, .. } = self.live.swap_remove(at);
        let process_id = process.id();
        self.truths[number].was_killed = process.kill().status.code().is_none();
        if self.random.bool() && self.tear_journal(self.truths[number].host, process_id) {
            "kills with a torn journal"
        } else {
            "kills"
        }
    }

    /// As a write that the process did not live to finish.
    fn tear_journal(&mut self, host: usize, process_id: u32) -> bool {
        let is_its_segment = |file: &std::path::PathBuf| file.to_str().unwrap().contains(&format!("-{process_id}/0"));
        let Some(segment) = files_under(&self.hosts[host].path(HOSTS[host])).into_iter().rfind(is_its_segment) else {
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
            truth.outlived_deletion = !truth.was_let_go && !truth.was_cancelled;
        }
    }

    /// Does one random thing, and names it if it is a fault.
    fn step(&mut self) -> Option<&'static str> {
        for Live { number, process, .. } in self.live.extract_if(.., |live| live.process.has_ended()) {
            self.truths[number].stderr = process.finish().stderr;
        }
        self.checks.retain_mut(|check| !check.has_ended());
        self.recoveries.retain_mut(|run| !run.has_ended());
        let chosen = self.random.choice(0..self.live.len());
        match (self.random.u8(..if self.service.is_some() { 33 } else { 30 }), chosen) {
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
            (23 | 27, _) => {
                let channel = if self.random.bool() { &self.pager } else { &self.chat };
                match self.random.u8(..4) {
                    0 => channel.proxy.cut(),
                    1 => channel.proxy.set_delay(Duration::from_secs(3)),
                    2 => channel.answer_with(Some((429, ""))),
                    _ => channel.answer_with(Some((502, ""))),
                }
                Some("outages of a channel")
            }
            // A second signal would mean that nobody wants to wait for the ending.
            (28, Some(at)) if !self.truths[self.live[at].number].was_cancelled => {
                self.live[at].process.signal(libc::SIGTERM);
                self.truths[self.live[at].number].was_cancelled = true;
                Some("cancellations")
            }
            (29, _) if self.recoveries.len() < 3 => {
                let number = self.random.choice(0..self.truths.len())?;
                self.truths[number].was_snoozed = true;
                self.recoveries.push(self.admin.spawn_gobblin(&["snooze", &format!("r{number}"), "1d"]));
                Some("snoozes")
            }
            (24..=26, _) => {
                let number = self.random.choice(0..self.truths.len())?;
                self.recover(number);
                None
            }
            (30..=31, _) => {
                self.service.as_mut().filter(|service| !service.is_down)?.kill();
                Some("killed servers")
            }
            (32, _) => {
                let link = &self.service.as_ref()?.link;
                if self.random.bool() {
                    link.cut()
                } else {
                    link.set_delay(Duration::from_millis(self.random.u64(5..=900)))
                }
                Some("faults on the way to the server")
            }
            _ => None,
        }
    }

    /// Starts a second run that commits, of a job whose first has ended badly.
    fn recover(&mut self, number: usize) {
        let truth = &mut self.truths[number];
        let has_ended = self.live.iter().all(|live| live.number != number);
        let has_ended_badly = truth.fails || truth.was_killed || truth.was_cancelled || truth.had_full_disk;
        if has_ended && has_ended_badly && !truth.has_recovered && self.recoveries.len() < 3 {
            truth.has_recovered = true;
            truth.may_be_pruned = self.random.bool();
            let host = self.random.usize(..HOSTS.len());
            let sandbox = self.hosts[host].set("job.history.retention", if truth.may_be_pruned { "10ms" } else { "" });
            self.recoveries.push(sandbox.spawn(&[&format!("job=r{number}"), "source=recovery", "sink=none"]));
        }
    }

    fn mend(&mut self) {
        for proxy in self.database.proxy.iter().chain([&self.server.proxy, &self.chat.proxy, &self.pager.proxy]) {
            proxy.mend();
            proxy.set_delay(Duration::ZERO);
        }
        self.server.answer_with(None);
        self.chat.answer_with(None);
        self.pager.answer_with(None);
        self.service.iter_mut().for_each(Service::mend);
    }

    /// Waits until the server has done the whole work of a check since now.
    fn wait_for_the_servers_check(&self) {
        for _ in 0..2 {
            let last_check = || self.database.select(&["last_ms"], "FROM gobblin_otel_checks");
            let before = last_check();
            eventually("the server's check", || (last_check() != before).then_some(()));
        }
    }

    fn finish_processes(&mut self) {
        for process in self.checks.drain(..).chain(self.recoveries.drain(..)) {
            process.finish();
        }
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
            let finished = process.finish();
            assert!(finished.status.success() || self.truths[number].was_cancelled, "{finished:?}");
            self.truths[number].was_let_go = true;
            self.truths[number].stderr = finished.stderr;
        }
        self.finish_processes();
        self.hosts = self.hosts.clone().map(|host| host.set("shutdown.timeout", "10s"));
        for number in 0..self.truths.len() {
            if self.truths[number].had_full_disk {
                self.recover(number);
                self.finish_processes();
            }
            if self.truths[number].was_snoozed {
                self.admin.gobblin(&["snooze", &format!("r{number}"), "--clear"]);
            }
        }
        if self.is_upgrade {
            upgrade::recover(&self.hosts[0]);
        }
        // A server would keep its connections open.
        self.service.iter_mut().for_each(Service::kill);
        let proxies = [&self.pager.proxy, &self.chat.proxy, &self.server.proxy];
        eventually("the delayed requests", || proxies.iter().all(|proxy| proxy.is_idle()).then_some(()));
        self.mend();
        let had_deletion = self.truths.iter().any(|truth| truth.predates_deletion);
        let mut reports = Vec::new();
        for host in &self.hosts {
            reports.extend(host.run(&["job=last"]).code(0).reports());
        }
        if self.is_upgrade {
            // The messages that the release has left are over five days old, so one more error rightly sets them aside.
            let check = self.strict(0).gobblin(&["check"]);
            let mut set_aside = check.stdout.lines().filter(|line| line.contains("set aside"));
            assert!(set_aside.all(|line| line.contains("refused \"unsent ")), "{check:?}");
            self.strict(0).gobblin(&["check", "--resend"]);
        }
        let began = Instant::now();
        eventually("a quiet check on each host", || {
            self.database.pass_the_wait_for_unanswered_requests();
            let checks =
                [self.strict(0), self.hosts[1].clone(), self.hosts[2].clone()].map(|host| host.gobblin(&["check"]));
            for check in &checks {
                assert!(!check.stdout.contains("set aside") && (check.stderr.is_empty() || had_deletion), "{check:?}");
            }
            if self.service.is_some() {
                // A server lets the rest of a burst gather for a minute, which is all the time that this wait has.
                self.database.pass_the_wait_for_a_burst();
                self.wait_for_the_servers_check();
            }
            let waiting = self.database.select(&["channel"], "FROM gobblin_otel_deliveries WHERE status <> 'sent'");
            let running = self.database.select(&["id"], "FROM gobblin_otel_runs WHERE state = 'RUNNING'");
            let findings =
                Vec::from_iter(checks.iter().filter(|check| !check.status.success()).map(|check| &check.stdout));
            let is_quiet = findings.is_empty() && waiting.is_empty() && running.is_empty();
            if !is_quiet && began.elapsed() > Duration::from_secs(30) {
                println!("not yet quiet: {findings:?}, with messages for {waiting:?} and the runs {running:?}");
            }
            is_quiet.then_some(())
        });
        for host in &self.hosts {
            reports.extend(host.run(&["job=last"]).code(0).reports());
        }
        reports
    }

    /// What the chat and the mail's recipient have read: each message's title, or those that it stands for.
    fn titles_for_people(&self) -> [Vec<String>; 2] {
        let mut of_chat = Vec::new();
        for message in self.chat.take().iter().map(|request| request.json()) {
            let text = |block: usize| message["blocks"][block]["text"]["text"].as_str().unwrap();
            of_chat.extend(text(usize::from(text(0).contains("more messages"))).lines().map(String::from));
        }
        let mut of_mail = Vec::new();
        for mail in self.server.take() {
            let lines = mail.text.lines().take(if mail.subject.contains("more messages") { usize::MAX } else { 1 });
            of_mail.extend(lines.map(|line| line.trim_start_matches("Job ").trim_end_matches('.').to_owned()));
        }
        [of_chat, of_mail]
    }

    /// Returns how many messages came again to the chat, by mail and to the pager, which "at least once" allows.
    fn compare(&self, reports: &[Value]) -> [usize; 3] {
        let runs = self.admin.query(&["runs", "--limit", "1000000"]);
        let of_job = |runs: &[Value], number| -> Vec<Value> {
            let is_first =
                |run: &&Value| run["job name"] == format!("r{number}") && run["properties"]["source"] != "recovery";
            runs.iter().filter(is_first).cloned().collect()
        };
        let counted = "FROM gobblin_otel_tasks t JOIN gobblin_otel_runs r ON r.run_key = t.run_key GROUP BY r.id";
        let rows: BTreeSet<_> =
            self.database.select(&["r.id", "COUNT(*)", "SUM(t.records)"], counted).into_iter().collect();
        let listed = each(&self.admin.query(&["alerts"])["open"], &["job name", "name"]);
        let titles = self.titles_for_people();
        let events: Vec<_> =
            self.pager.take().iter().map(|event| fields(&event.json(), &["event_action", "dedup_key"])).collect();
        let mut incidents = if self.is_upgrade { upgrade::open_keys() } else { BTreeSet::new() };
        for (action, key) in events.iter().filter_map(|event| event.split_once('|')) {
            if action == "trigger" {
                incidents.insert(key.to_owned())
            } else {
                incidents.remove(key)
            };
        }
        assert!(incidents.is_disjoint(&upgrade::open_keys()), "{incidents:?}");

        for (number, truth) in self.truths.iter().enumerate() {
            let stored = of_job(runs.as_array().unwrap(), number);
            let is_deleted = truth.predates_deletion && (truth.was_killed || !truth.outlived_deletion);
            let may_be_gone = is_deleted || truth.had_full_disk || truth.may_be_pruned;
            assert!(stored.len() == 1 || (stored.is_empty() && may_be_gone), "r{number}: {stored:?} for {truth:?}");
            let reported = of_job(reports, number);
            assert_eq!(!reported.is_empty(), truth.has_stuck_sink, "r{number}: {reported:?} for {truth:?}");
            for run in stored.iter().chain(&reported) {
                truth.assert_agrees_with(run);
            }
            let state = stored.first().map(|run| run["job state"].as_str().unwrap());
            let of_this = |all: &mut dyn Iterator<Item = &String>, prefix: String| -> Vec<String> {
                all.filter_map(|item| {
                    Some(
                        item.split_once(&prefix)
                            .filter(|(before, _)| !before.ends_with(char::is_alphanumeric))?
                            .1
                            .to_owned(),
                    )
                })
                .collect()
            };
            let told = Told {
                listed: of_this(&mut listed.iter(), format!("r{number}|")),
                incidents: of_this(&mut incidents.iter(), format!("r{number}/")),
                was_paged: !of_this(&mut events.iter(), format!("trigger|gobblin/r{number}/")).is_empty(),
                titles: titles.each_ref().map(|titles| of_this(&mut titles.iter(), format!("r{number} "))),
            };
            truth.assert_was_told(number, state, &told);
            let Some(run) = stored.first().filter(|run| run["lost"] != true && state != Some("CANCELLED")) else {
                continue;
            };
            let row = format!("{}|{}|{}", run["job id"].as_str().unwrap(), truth.tasks, truth.records());
            let may_lack_tasks = truth.predates_deletion || truth.had_full_disk || truth.may_be_pruned;
            assert!(may_lack_tasks || rows.contains(&row), "no tasks {row} for {truth:?}: {run}");
        }
        let repeats = |all: &[String]| {
            let of_jobs: Vec<_> = all.iter().filter(|item| item.starts_with(['r', 't'])).collect();
            of_jobs.len() - BTreeSet::from_iter(&of_jobs).len()
        };
        [repeats(&titles[0]), repeats(&titles[1]), repeats(&events)]
    }
}

/// What has come of one job's alerts.
#[derive(Debug)]
struct Told {
    /// The names that `gobblin alerts` lists.
    listed: Vec<String>,
    /// The rest of the key of each incident that is open.
    incidents: Vec<String>,
    was_paged: bool,
    /// Without the job's name, as the chat and the mail have had them.
    titles: [Vec<String>; 2],
}

impl Truth {
    /// The task in which it waits has one record, and each other has five.
    fn records(&self) -> u64 {
        self.tasks * 5 - 4
    }

    /// No alert is lost, and none is left open after its recovery. `state` is that of the stored run.
    fn assert_was_told(&self, number: usize, state: Option<&str>, told: &Told) {
        let context = format!("r{number} {state:?}: {told:#?} for {self:?}");
        let is_trouble = |title: &String| !title.starts_with("has succeeded") && !title.starts_with("is running");
        let has_surely_failed = self.fails && !self.was_killed && !self.was_cancelled;
        let has_ended_badly = state.map_or(has_surely_failed, |state| state != "COMMITTED");
        if has_ended_badly && !self.was_snoozed && !self.had_full_disk && !self.predates_deletion {
            assert!(told.was_paged && told.titles.iter().all(|titles| titles.iter().any(is_trouble)), "{context}");
        }
        // What channels have been told goes with the database.
        if self.predates_deletion {
            return;
        }
        let has_committed = self.has_recovered || state == Some("COMMITTED");
        let open = match state {
            _ if has_committed => number.is_multiple_of(JOBS_PER_STRICT_RULE).then_some("few_records"),
            Some("CANCELLED") => Some("cancelled"),
            _ => Some("failure"),
        };
        assert_eq!(told.listed, Vec::from_iter(open), "{context}");
        let paged: BTreeSet<_> = told.incidents.iter().filter_map(|key| key.split('/').next()).collect();
        assert_eq!(paged, BTreeSet::from_iter(open), "{context}");
        for titles in &told.titles {
            assert_eq!(titles.last().is_some_and(is_trouble), open.is_some(), "{context}");
        }
    }

    fn assert_agrees_with(&self, run: &Value) {
        if run["lost"] == true {
            let is_plausible = run["job state"] == "FAILED" && run["records"].as_u64().unwrap() <= self.records();
            assert!((self.was_killed || self.had_full_disk) && is_plausible, "{run} for {self:?}");
            return;
        }
        if run["job state"] == "CANCELLED" {
            return assert!(self.was_cancelled, "{run} for {self:?}");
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

/// In every second trial the database is deleted. The others start from what release 0.1 has stored, which had no HTTP.
fn run_trials(new_database: impl Fn() -> Database, stream: u64, way: Way) {
    let server = MailServer::start();
    let total = given("FAULTS", 40);
    let trials = total.div_ceil(FAULTS_PER_TRIAL).max(2);
    let mut faults = BTreeMap::<&str, u64>::new();
    let mut runs = 0;
    let mut repeats = [0; 3];
    let mut kind = Kind::Sqlite;
    for number in 0..trials {
        let database = new_database();
        kind = database.kind;
        let [chat, pager] = [(); 2].map(|()| Receiver::start());
        let mut sandbox = server
            .alerting(&pager.channel(&chat.channel(&database.sandbox, "slack"), "pagerduty"))
            .set("email.recovery.enabled", "true")
            .set("job.heartbeat.interval", "150ms")
            .set("shutdown.timeout", "1s")
            .set("shutdown.on.signal", "true")
            .env("RUST_LOG", "off")
            .with_path();
        if kind == Kind::Sqlite {
            std::fs::create_dir_all(sandbox.path("work")).unwrap();
            sandbox =
                sandbox.set("job.history.store.url", format!("sqlite:{}", sandbox.path("work/history.db").display()));
        }
        let strict = (0..4 * FAULTS_PER_TRIAL)
            .step_by(JOBS_PER_STRICT_RULE)
            .map(|job| format!("jobs.r{job}.alert.min.records = 9999\n"));
        std::fs::write(sandbox.path("strict.toml"), strict.collect::<String>() + upgrade::CHECK_SECTION).unwrap();
        let deletes = number % 2 == 1;
        let is_upgrade = !deletes && way == Way::Direct;
        if is_upgrade {
            upgrade::restore(&database);
        }
        let admin = sandbox.set("work.dir", sandbox.path(if way == Way::Direct { HOSTS[0] } else { "server" }));
        let service = (way == Way::Http).then(|| {
            let server = Server::start(&admin.env("GOBBLIN_CONFIG", admin.path("strict.toml")));
            Service { link: Proxy::to(server.port), server, is_down: false }
        });
        if let Some(service) = &service {
            sandbox = sandbox
                .set("job.history.store.url", format!("http://127.0.0.1:{}", service.link.port))
                .set("job.history.store.token", INGEST_TOKEN)
                .set("job.history.store.user", "")
                .set("job.history.store.password", "");
        }
        let mut trial = Trial {
            random: Rng::with_seed((given("SEED", 1) << 32) + (stream << 24) + number),
            database,
            server: &server,
            chat,
            pager,
            hosts: HOSTS.map(|host| sandbox.set("work.dir", sandbox.path(host))),
            admin,
            service,
            is_upgrade,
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
        for (sum, repeated) in repeats.iter_mut().zip(trial.compare(&reports)) {
            // A message comes again only if a fault has cut off its answer or the record of it.
            assert!(repeated as u64 <= length, "{repeated} repeats after {length} faults");
            *sum += repeated;
        }
        runs += trial.truths.len();
    }
    println!("{kind:?}, {way:?}: {runs} runs, {repeats:?} repeats to the chat, by mail and to the pager, {faults:?}");
}
