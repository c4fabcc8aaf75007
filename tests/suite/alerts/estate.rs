//! Thirty nights of twelve tenants and a staging copy, each with a chain of three jobs, on PostgreSQL.
//!
//! The database's clock is set by hand, and runs are stored in this process. `gobblin check` sends the messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use gobblin_core::model::{Event, JobId, JobSettings, RunRecord, State};
use gobblin_core::settings::{Features, Settings, Sources};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_history::Store;
use gobblin_journal::delivery::Route;

use crate::history::size::writer;
use crate::support::assert_has;
use crate::support::database::{Database, Kind};
use crate::support::receiver::Receiver;

const JOBS: [&str; 3] = ["extract", "transform", "load"];
/// Midnight before 1 November 2025, in UTC.
const FIRST_DAY_MS: i64 = 1_761_955_200_000;
const RULES: &str = r#"
alert.expected.zone = "UTC"
[jobs.extract]
alert.min.records = 10
[jobs.transform]
job.after = ["extract"]
[jobs.load]
job.after = ["transform"]
"#;
/// These run every night, and owe their data by 06:00. The other tenants run in each fifth night, and may get stale.
const NIGHTLY: [&str; 3] = ["t03", "t04", "staging"];

/// `hhmm` on a day of November.
fn at(day: i64, hhmm: i64) -> i64 {
    FIRST_DAY_MS + (((day - 1) * 24 + hhmm / 100) * 60 + hhmm % 100) * 60_000
}

struct Estate {
    database: Database,
    store: Store,
    route: Arc<Route>,
    settings: Settings,
    version: &'static str,
}

impl Estate {
    fn set_clock(&self, time_ms: i64) {
        self.database.execute(&format!("UPDATE clock SET now = to_timestamp({})", time_ms / 1000));
    }

    /// A run of ten minutes that commits. `staging` is the copy of t03 there.
    fn run(&self, job: &str, copy: &str, partition: i64, start_ms: i64) -> RunRecord {
        let (environment, tenant) = if copy == "staging" { ("staging", "t03") } else { ("prod", copy) };
        let id = JobId::new(job, [("environment", environment), ("tenant", tenant)].into_iter().collect());
        let mut settings = JobSettings::clone(&self.settings.job(job).settings);
        if let Some(rules) = settings.alerts.as_mut().filter(|_| job == "load") {
            rules.deadline = NIGHTLY.contains(&copy).then(|| "0 6 * * *".into());
            rules.success_within = Some(std::time::Duration::from_secs(6 * 86_400));
        }
        let mut run = RunRecord::start(id, start_ms, Arc::new(settings));
        run.partition = Some(format!("2025-11-{partition:02}").into());
        run.properties.insert("service.version".into(), self.version.into());
        run.state = State::Committed;
        (run.progress.sequence, run.progress.duration_ms, run.progress.counts.records) = (1, 600_000, 500);
        run
    }

    fn store(&self, run: RunRecord) {
        self.route.resend(&Event::End(Arc::new(run), Arc::new([]))).unwrap();
    }

    /// Runs `jobs` again for a partition, one after another from 09:00 on `day`.
    fn rerun(&self, jobs: &[&str], copy: &str, partition: i64, day: i64, backfill: bool) {
        for (job, hhmm) in jobs.iter().zip([900, 920, 940]) {
            let mut run = self.run(job, copy, partition, at(day, hhmm));
            Arc::make_mut(&mut run.settings).backfill = backfill;
            self.store(run);
        }
    }

    /// Stores the night's runs, but for those that an outage keeps in a journal, which it returns.
    fn play_night(&mut self, day: i64) -> Vec<RunRecord> {
        let mut copies = NIGHTLY.map(String::from).to_vec();
        if day % 5 == 1 {
            copies.extend([1, 2, 5, 6, 7, 8, 9, 10, 11, 12].map(|tenant| format!("t{tenant:02}")));
        }
        self.version = if day == 16 { "1.5.0" } else { "1.4.0" };
        self.set_clock(at(day, 500));
        let mut journaled = Vec::new();
        for copy in &copies {
            for (job, hhmm) in JOBS.into_iter().zip([100, 200, 300]) {
                let mut run = self.run(job, copy, day, at(day, hhmm));
                match (day, copy.as_str(), job) {
                    // The source is down for two nights, and the rest of the chain waits.
                    (3 | 4, "t03", "extract") => run.state = State::Failed,
                    (3 | 4, "t03", _) => continue,
                    // Nothing waits here, so `transform` reads old files.
                    (8, "staging", "extract") => run.state = State::Failed,
                    (11, "t07", "extract") => run.progress.counts.records = 0,
                    // The release is bad for two tenants.
                    (16, "t04" | "t09", "load") => run.state = State::Failed,
                    // A tenant's scheduler is off.
                    (21, "t12", _) => continue,
                    // A host is cut off from history, and one run is slow.
                    (23, "t04", "transform") | (24, "t03", "load") | (28, "t04", "load") => {
                        if day == 28 {
                            run.progress.duration_ms = 4 * 3_600_000;
                        }
                        journaled.push(run);
                        continue;
                    }
                    _ => {}
                }
                self.store(run);
            }
        }
        journaled
    }

    fn play_day(&mut self, day: i64) {
        let journaled = self.play_night(day);
        self.set_clock(at(day, 605));
        self.store.review_alerts(&self.settings).unwrap();
        self.set_clock(at(day, 1000));
        let has_late_news = !journaled.is_empty();
        journaled.into_iter().for_each(|run| self.store(run));
        self.version = "1.4.0";
        match day {
            6 => self.rerun(&JOBS, "t03", 4, day, true),
            7 => self.rerun(&JOBS, "t03", 3, day, true),
            9 => self.rerun(&JOBS, "staging", 8, day, true),
            12 => self.rerun(&JOBS, "t07", 11, day, true),
            16 => ["t04", "t09"].into_iter().for_each(|copy| self.rerun(&["load"], copy, day, day, false)),
            _ => {}
        }
        if has_late_news {
            self.store.review_alerts(&self.settings).unwrap();
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_alert_of_a_month_is_for_the_right_tenant_and_date() {
    let database = Database::new(Kind::Postgres);
    database.execute(&format!(
        "CREATE TABLE clock AS SELECT now();
         CREATE FUNCTION public.statement_timestamp() RETURNS timestamptz STABLE LANGUAGE sql AS 'SELECT now FROM clock';
         ALTER DATABASE {0} SET search_path = public, pg_catalog;
         ALTER DATABASE {0} SET synchronous_commit = off",
        database.name
    ));
    let receiver = Receiver::start();
    let channel =
        format!("alert.channel.hook.type = 'webhook'\nalert.channel.hook.url = '{}'", receiver.url("webhook"));
    let checking = database.sandbox.config("check.toml", &channel);
    std::fs::write(checking.path("jobs.toml"), channel + RULES).unwrap();
    let sources = Sources { files: vec![checking.path("jobs.toml")], ..Sources::default() };
    let settings = Settings::load(&sources, Features { history: true, channels: true, ..Features::default() }).unwrap();
    let diagnostics = Arc::new(Diagnostics::capturing(Default::default()));
    let route = gobblin_history::route_through(writer(&database).into(), &settings, &diagnostics);
    let mut estate = Estate { store: writer(&database), database, route, settings, version: "" };

    let mut heard = Vec::new();
    let mut causes = BTreeMap::new();
    let mut open = BTreeMap::new();
    for day in 1..=30 {
        estate.play_day(day);
        if estate.store.unsent_messages().unwrap().is_empty() {
            continue;
        }
        checking.gobblin(&["check"]);
        let mut lines = Vec::new();
        for body in receiver.take().iter().map(|request| request.json()) {
            let text = |key: &str| body["data"][key].as_str().unwrap_or_default().to_owned();
            let labels = &body["data"]["labels"];
            let copy = if labels["environment"] == "prod" { &labels["tenant"] } else { &labels["environment"] };
            let partition = text("partition").replace("2025-11-", " of ");
            let alert = format!("{} {} {}{partition}", copy.as_str().unwrap(), text("job name"), text("alert"));
            let is_alert = body["type"] == "gobblin.alert";
            if is_alert {
                open.insert(text("alert id"), alert.clone());
            } else {
                assert_eq!(open.remove(&text("alert id")).as_ref(), Some(&alert));
            }
            let line = format!("{day}: {}{alert}", if is_alert { '+' } else { '-' });
            causes.insert(line.clone(), format!("{} {} {}", text("cause"), text("version"), text("last good version")));
            lines.push((text("job name"), copy.to_string(), line));
        }
        // Only the messages of one job have an order.
        lines.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
        heard.extend(lines.into_iter().map(|(.., line)| line));
    }

    let expected = [
        "3: +t03 extract failure of 03",
        "3: +t03 load deadline",
        "4: +t03 extract failure of 04",
        "4: +t03 load deadline",
        "5: -t03 load deadline",
        "6: -t03 extract failure of 04",
        "7: -t03 extract failure of 03",
        "8: +staging extract failure of 08",
        "8: +staging transform upstream of 08",
        "9: -staging extract failure of 08",
        "9: -staging transform upstream of 08",
        "11: +t07 extract few_records of 11",
        "12: -t07 extract few_records of 11",
        "16: +t04 load failure of 16",
        "16: +t04 load deadline",
        "16: -t04 load failure of 16",
        "16: -t04 load deadline",
        "16: +t09 load failure of 16",
        "16: -t09 load failure of 16",
        "22: +t12 load stale",
        "23: +t04 load upstream of 23",
        "23: -t04 load upstream of 23",
        "24: +t03 load deadline",
        "24: -t03 load deadline",
        "26: -t12 load stale",
        "28: +t04 load deadline",
        "28: -t04 load deadline",
    ];
    assert_eq!(heard, expected);
    assert_eq!(open, BTreeMap::new());
    for (line, part) in [
        ("3: +t03 load deadline", "A run had to commit by 2025-11-03 06:00:00 UTC"),
        ("4: +t03 load deadline", "extract{environment=prod,tenant=t03}, which had failed (partition 2025-11-04)"),
        ("8: +staging transform upstream of 08", "extract{environment=staging,tenant=t03} had not committed"),
        ("16: +t09 load failure of 16", "1.5.0 1.4.0"),
        ("23: -t04 load upstream of 23", "reported late"),
        ("24: -t03 load deadline", "reported late"),
        ("28: -t04 load deadline", "A run has committed since"),
    ] {
        assert_has(&causes[line], part);
    }
    let passed = format!("FROM gobblin_otel_deadlines WHERE due_ms < {} GROUP BY met ORDER BY met", at(31, 0));
    assert_eq!(estate.database.select(&["met", "COUNT(*)"], &passed), ["f|4", "t|86"]);
}
