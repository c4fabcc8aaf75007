//! Commands, pages and retention, on a history of 10,000 jobs and a million runs, and on a tenth of that.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use diesel::connection::SimpleConnection;
use diesel::{Connection, SqliteConnection};
use gobblin_core::model::JobId;
use gobblin_core::support::text::fingerprint;

use crate::Table;
use crate::measure::{built, command, measure, median, workload};
use crate::servers::{self, SERVERS};

const ROUNDS: usize = 11;
const READERS: usize = 50;
/// An unoptimised build only shows that this section works, so all its sizes are this many times smaller.
/// The smaller history then fills no page of the overview, whose ratio means nothing.
const SHRINK: u64 = if cfg!(debug_assertions) { 100 } else { 1 };

/// The columns that copies of a run take from it unchanged.
const COPIED: &str =
    "lost, last_sequence, peak_memory, cpu_ms, host, pid, trace_id, error, counters, properties, detail";
/// Gives each partition that has one run its row.
const PARTITIONS_OF_RUNS: &str = "INSERT INTO gobblin_otel_partitions
    SELECT job_key, partition_key, partition_name, id, state, lost, order_key, CASE state WHEN 'COMMITTED' THEN id END, NULL
    FROM gobblin_otel_runs WHERE partition_key IS NOT NULL";
/// A schedule by which no job of a history is overdue.
const SCHEDULE: [(&str, &str); 2] =
    [("GOBBLIN_ALERT_EXPECTED_CRON", "30 2 * * *"), ("GOBBLIN_ALERT_EXPECTED_GRACE", "3d")];

fn execute(dir: &Path, sql: &str) -> anyhow::Result<()> {
    let mut connection = SqliteConnection::establish(&dir.join("history.db").to_string_lossy())?;
    Ok(connection.batch_execute(&format!("PRAGMA cache_size = -1000000; BEGIN; {sql}; COMMIT"))?)
}

/// SQL for any database that copies the first run `runs` times for each of `jobs`, `step_ms` apart.
/// Every 23rd copy has failed. `gobblin migrate` then gives the jobs their summaries.
fn fill_sql(jobs: &[JobId], runs: u64, step_ms: u64) -> String {
    let row = |job: &JobId| {
        let labels = Vec::from_iter(job.labels.iter().map(|(key, value)| format!("{key:?}:{value:?}"))).join(",");
        format!("({}, '{}', NULLIF('{{{labels}}}', '{{}}'))", fingerprint(&job.identity()) as i64, job.name)
    };
    let jobs: Vec<_> = jobs.iter().map(row).collect();
    let start = format!("r.start_ms - 7200000 - n * {step_ms} + j.job_key % 3600000");
    format!(
        "DELETE FROM gobblin_otel_jobs;
         INSERT INTO gobblin_otel_jobs (job_key, name, labels) VALUES {};
         INSERT INTO gobblin_otel_runs (id, job_key, job_name, labels, state, start_ms, order_key, duration_ms, records, bytes,
             tasks, succeeded_tasks, failed_tasks, cancelled_tasks, {COPIED})
         WITH RECURSIVE steps (n) AS (
             SELECT run_key * {runs} FROM gobblin_otel_runs WHERE run_key = 1 UNION ALL SELECT n - 1 FROM steps WHERE n > 1
         )
         SELECT CONCAT('job_', j.name, COALESCE(j.labels, ''), '_', {start}, '000000'), j.job_key, j.name, j.labels,
             CASE (j.job_key % 23 + 23 + n) % 23 WHEN 0 THEN 'FAILED' ELSE 'COMMITTED' END,
             {start}, ({start}) * 1000000, 60000 + n % 100, 1000000 + n * 999, 90000000, 0, 0, 0, 0, {COPIED}
         FROM steps CROSS JOIN gobblin_otel_jobs j CROSS JOIN gobblin_otel_runs r WHERE r.run_key = 1;
         INSERT INTO gobblin_otel_jobs (job_key, name)
         SELECT r.job_key, r.job_name FROM gobblin_otel_runs r LEFT JOIN gobblin_otel_jobs j ON j.job_key = r.job_key
         WHERE r.run_key = 1 AND j.job_key IS NULL",
        jobs.join(","),
    )
}

fn fill(dir: &Path, names: &[JobId], runs: u64, step_ms: u64) -> anyhow::Result<()> {
    execute(dir, &fill_sql(names, runs, step_ms))?;
    measure(command(&built("gobblin")?, dir, &[]).arg("migrate")).map(drop)
}

/// `gobblin serve`, which is ended when this is dropped.
struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn start(dir: &Path, variables: &[(&str, &str)]) -> anyhow::Result<Self> {
        let mut serve = command(&built("gobblin")?, dir, variables);
        let mut process = serve.args(["serve", "--address", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn()?;
        let mut greeting = String::new();
        BufReader::new(process.stdout.take().context("no stdout")?).read_line(&mut greeting)?;
        let address = greeting.trim_end().trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
        Ok(Self { process, address })
    }

    /// Asks for `path`, and reads the answer as far as its status.
    fn open(&self, path: &str) -> anyhow::Result<TcpStream> {
        let mut stream = TcpStream::connect(&self.address)?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
        let mut status = [0; 12];
        stream.read_exact(&mut status)?;
        ensure!(status.ends_with(b"200"), "{path}: {}", String::from_utf8_lossy(&status));
        Ok(stream)
    }

    /// The seconds that the whole answer takes.
    fn fetch(&self, path: &str) -> anyhow::Result<f64> {
        let began = Instant::now();
        std::io::copy(&mut self.open(path)?, &mut std::io::sink())?;
        Ok(began.elapsed().as_secs_f64())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn peak_mib(process: &Child) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(peak.context("no peak memory")?.parse::<f64>()? / 1024.0)
}

/// A history, and a server of it.
struct History {
    server: Server,
    /// The id of the real run.
    run_id: String,
    dir: tempfile::TempDir,
}

impl History {
    /// `jobs` jobs of 100 daily runs, and one run of `tasks` tasks. All have the settings in `variables`.
    fn new(jobs: u64, tasks: u64, variables: &[(&str, &str)]) -> anyhow::Result<Self> {
        let dir = tempfile::tempdir()?;
        let names: Vec<_> = (0..jobs).map(|number| JobId::from(&*format!("job-{number}"))).collect();
        workload("run", tasks, dir.path(), variables)?;
        fill(dir.path(), &names, 100, 86_400_000)?;
        let shown = measure(command(&built("gobblin")?, dir.path(), &[]).args(["show", "orders"]))?.output;
        let run_id = shown.split_whitespace().nth(2).context("no id")?.to_owned();
        Ok(Self { server: Server::start(dir.path(), &[])?, run_id, dir })
    }

    /// The milliseconds of a page, if `query` is a path, or else of a command line.
    fn time(&self, query: &str) -> anyhow::Result<f64> {
        if query.starts_with('/') {
            return Ok(self.server.fetch(&query.replace("ID", &self.run_id))? * 1000.0);
        }
        Ok(measure(command(&built("gobblin")?, self.dir.path(), &[]).args(query.split(' ')))?.seconds * 1000.0)
    }
}

/// The median milliseconds of `query` on each history. The two take turns.
fn compare(query: &str, histories: [&History; 2]) -> anyhow::Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (history, times) in histories.iter().zip(&mut times) {
            times.push(history.time(query)?);
        }
    }
    Ok(times.map(median))
}

fn answers(table: &mut Table) -> anyhow::Result<()> {
    let whole = History::new(10_000 / SHRINK, 100_000 / SHRINK, &[])?;
    let tenth = History::new(1000 / SHRINK, 10_000 / SHRINK, &[])?;
    for (label, query, limit_ms) in [
        ("`jobs`", "jobs", Some(100.0)),
        ("`check`", "check", Some(500.0)),
        ("`runs`", "runs", None),
        ("`runs JOB --state failed`", "runs job-7 --state failed", None),
        ("`runs --where`, which no run meets", "runs --where region=none", Some(200.0)),
        ("`diff`", "diff job-7", Some(200.0)),
        ("`stats JOB`", "stats job-7", Some(200.0)),
        ("`stats`", "stats", Some(200.0)),
        ("`show`, 100,000 tasks", "show orders", None),
        ("The overview", "/", None),
        ("A job's page", "/job?name=job-7", None),
        ("A run's page, 100,000 tasks", "/runs/ID", None),
        ("A search among those tasks", "/runs/ID?q=part-9999", Some(200.0)),
        ("`/metrics`", "/metrics", Some(1000.0)),
    ] {
        let [whole, tenth] = compare(query, [&whole, &tenth])?;
        // What goes through every job, run or task has a limit in place of a ratio.
        let (result, is_met) = match limit_ms {
            Some(limit_ms) => (format!("({limit_ms} ms)"), whole < limit_ms),
            None => (format!("{:.1}x the time (2x)", whole / tenth), whole <= 2.0 * tenth),
        };
        let beside = format!("a tenth of everything {tenth:.1} ms");
        table.row(&format!("{label}, among a million runs"), format!("{whole:.1} ms"), beside, result, is_met);
    }
    workload("run", 100_000 / SHRINK, whole.dir.path(), &[])?;
    row_with_limit(table, &whole, "`diff` of two runs of 100,000 tasks", "diff orders", 200.0)
}

fn row_with_limit(table: &mut Table, history: &History, work: &str, query: &str, limit_ms: f64) -> anyhow::Result<()> {
    let time = median((0..ROUNDS).map(|_| history.time(query)).collect::<anyhow::Result<Vec<_>>>()?);
    table.row(work, format!("{time:.1} ms"), String::new(), format!("({limit_ms} ms)"), time < limit_ms);
    Ok(())
}

fn schedules(table: &mut Table) -> anyhow::Result<()> {
    let history = History::new(10_000 / SHRINK, 1, &SCHEDULE)?;
    row_with_limit(table, &history, "`check`, with a schedule for each of those jobs", "check", 1000.0)?;
    row_with_limit(table, &history, "The overview, with those schedules", "/", 1000.0)
}

/// 20 jobs with 500 tenants each, where each copy has 20 runs.
fn copies(table: &mut Table) -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let copy = |number: u64| {
        JobId::new(format!("job-{}", number % 20), [("tenant", format!("t{}", number / 20))].into_iter().collect())
    };
    workload("run", 1, dir.path(), &[])?;
    fill(dir.path(), &Vec::from_iter((0..10_000 / SHRINK).map(copy)), 20, 86_400_000)?;
    let history = History { server: Server::start(dir.path(), &[])?, run_id: String::new(), dir };
    for (work, path) in [
        ("The overview of 10,000 labelled jobs", "/"),
        ("The 500 copies of one of them", "/?job=job-7"),
        ("Those that have one label", "/?label=tenant%3Dt3"),
    ] {
        row_with_limit(table, &history, work, path, 300.0)?;
    }
    Ok(())
}

/// One job with ten years of hourly runs and partitions, of which every 23rd has failed and every 100th is missing.
fn hourly_partitions() -> anyhow::Result<History> {
    let dir = tempfile::tempdir()?;
    workload("run", 1, dir.path(), &[])?;
    fill(dir.path(), &["hourly".into()], 87_600 / SHRINK, 3_600_000)?;
    let hour = |format: &str| format!("strftime('{format}', start_ms / 1000, 'unixepoch')");
    execute(
        dir.path(),
        &format!(
            "UPDATE gobblin_otel_runs SET partition_name = {}, partition_key = {}, version = '1.' || (run_key / 500)
             WHERE job_name = 'hourly' AND run_key % 100 > 0;
             {PARTITIONS_OF_RUNS}",
            hour("%Y-%m-%dT%H"),
            hour("%Y%m%d%H")
        ),
    )?;
    Ok(History { server: Server::start(dir.path(), &[])?, run_id: String::new(), dir })
}

/// 10,000 tenants of one job, each with 30 daily runs and partitions.
fn tenants() -> anyhow::Result<History> {
    let dir = tempfile::tempdir()?;
    workload("run", 1, dir.path(), &[])?;
    let tenant = |number| JobId::new("load", [("tenant", format!("t{number}").as_str())].into_iter().collect());
    let jobs: Vec<_> = (0..10_000 / SHRINK).map(tenant).collect();
    execute(dir.path(), &fill_sql(&jobs, 30, 86_400_000))?;
    let dates = "UPDATE gobblin_otel_runs SET partition_name = date(start_ms / 1000, 'unixepoch'),
            partition_key = strftime('%Y%m%d', start_ms / 1000, 'unixepoch') WHERE job_name = 'load';";
    execute(dir.path(), &format!("{dates}{PARTITIONS_OF_RUNS}"))?;
    measure(command(&built("gobblin")?, dir.path(), &[]).arg("migrate"))?;
    Ok(History { server: Server::start(dir.path(), &[])?, run_id: String::new(), dir })
}

pub fn partitions(table: &mut Table) -> anyhow::Result<()> {
    let hourly = hourly_partitions()?;
    for (work, query) in [
        ("`partitions`", "partitions hourly"),
        ("`partitions --json`", "partitions hourly --json"),
        ("`partitions --missing`", "partitions hourly --missing"),
        ("The job's page", "/job?name=hourly"),
    ] {
        row_with_limit(table, &hourly, &format!("{work}, ten years of hourly partitions"), query, 300.0)?;
    }
    let tenants = tenants()?;
    for (work, query) in
        [("`partitions`", "partitions load --label tenant=t7"), ("The job's page", "/job?name=load&label=tenant%3Dt7")]
    {
        row_with_limit(table, &tenants, &format!("{work}, among 10,000 labelled jobs"), query, 300.0)?;
    }
    Ok(())
}

/// Reads `stream` until it ends or `is_over`, with a pause after each 64 KiB.
fn keep_reading(mut stream: TcpStream, pause: Duration, is_over: &AtomicBool) {
    let mut buffer = vec![0; 64 << 10];
    while !is_over.load(Ordering::Relaxed) && stream.read(&mut buffer).is_ok_and(|size| size > 0) {
        std::thread::sleep(pause);
    }
}

/// The seconds of the slowest of 50 scrapes of `/metrics`, while others read a report. Half of those read slowly.
fn slowest_scrape(history: &History) -> anyhow::Result<f64> {
    let path = format!("/api/runs/{}", history.run_id);
    let streams = (0..READERS).map(|_| history.server.open(&path)).collect::<anyhow::Result<Vec<_>>>()?;
    let is_over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for (index, stream) in streams.into_iter().enumerate() {
            let pause = if index % 2 == 0 { Duration::ZERO } else { Duration::from_millis(500) };
            scope.spawn(move || keep_reading(stream, pause, is_over));
        }
        let scrape = |_| {
            std::thread::sleep(Duration::from_millis(400) / SHRINK as u32);
            history.server.fetch("/metrics")
        };
        let times: anyhow::Result<Vec<_>> = (0..50).map(scrape).collect();
        is_over.store(true, Ordering::Relaxed);
        Ok(times?.into_iter().fold(0.0, f64::max))
    })
}

/// The peak memory of `show --json`, as of the last time that it was alive to be asked.
fn peak_of_show(history: &History) -> anyhow::Result<f64> {
    let mut show = command(&built("gobblin")?, history.dir.path(), &[]);
    let mut show = show.args(["show", "orders", "--json"]).stdout(Stdio::piped()).spawn()?;
    let mut output = show.stdout.take().context("no stdout")?;
    let mut peak = f64::NAN;
    while std::io::copy(&mut output.by_ref().take(1 << 20), &mut std::io::sink())? > 0 {
        peak = peak_mib(&show).unwrap_or(peak);
    }
    ensure!(show.wait()?.success(), "`show --json` failed");
    Ok(peak)
}

fn reports(table: &mut Table) -> anyhow::Result<()> {
    let history = History::new(100, 1_000_000 / SHRINK, &[])?;
    let alone = history.server.fetch(&format!("/api/runs/{}", history.run_id))?;
    let scrape_ms = slowest_scrape(&history)? * 1000.0;
    let peak = peak_mib(&history.server.process)?;
    let beside = format!("one reader alone takes {alone:.1} s");
    let work = "`serve`, with 50 readers of a million tasks";
    table.row(work, format!("{peak:.0} MiB at most"), beside, "(200 MiB)".into(), peak < 200.0);
    let ours = format!("{scrape_ms:.0} ms at most");
    table.row("`/metrics` meanwhile", ours, String::new(), "(1 s)".into(), scrape_ms < 1000.0);
    let peak = peak_of_show(&history)?;
    let ours = format!("{peak:.0} MiB at most");
    table.row("`show --json` of a million tasks", ours, String::new(), "(200 MiB)".into(), peak < 200.0);
    Ok(())
}

/// Each old run has a task with a watermark under a new name, so retention can trim it but never remove it.
fn retention(table: &mut Table) -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    workload("run", 1, dir.path(), &[])?;
    fill(dir.path(), &["orders".into()], 200_000 / SHRINK, 60_000)?;
    execute(
        dir.path(),
        "INSERT INTO gobblin_otel_tasks (run_key, number, name, state, attempt, start_ms, duration_us, records, bytes,
             high_watermark, watermark_key)
         SELECT run_key, n, 'file-' || run_key, 'SUCCESSFUL', 1, start_ms, 1, 1, 1, n, CASE n WHEN 1 THEN run_key END
         FROM gobblin_otel_runs CROSS JOIN (SELECT 1 AS n UNION ALL SELECT 2) WHERE run_key > 1;
         UPDATE gobblin_otel_runs SET tasks = 2, succeeded_tasks = 2 WHERE run_key > 1",
    )?;
    let plain = workload("run", 1, dir.path(), &[])?.figure(0);
    let with_retention = || Ok(workload("run", 1, dir.path(), &[("GOBBLIN_JOB_HISTORY_RETENTION", "1h")])?.figure(0));
    let times = (0..3).map(|_| with_retention()).collect::<anyhow::Result<Vec<_>>>()?;
    let added = median(times) - plain;
    // Each run goes on where the last one stopped.
    let caught_up = (0..60).map(|_| with_retention()).collect::<anyhow::Result<Vec<_>>>()?[59] - plain;
    table.row(
        "Retention after a run, 200,000 old runs",
        format!("{:.0} ms", added * 1000.0),
        format!("{:.0} ms once it has caught up", caught_up.max(0.0) * 1000.0),
        "(1 s)".into(),
        added <= 1.0,
    );
    Ok(())
}

pub fn run(table: &mut Table) -> anyhow::Result<()> {
    answers(table)?;
    schedules(table)?;
    copies(table)?;
    reports(table)?;
    retention(table)
}

/// The lists of all jobs on each database, where each of 10,000 jobs has 20 runs.
pub fn many_jobs(table: &mut Table) -> anyhow::Result<()> {
    const LIMIT_MS: f64 = 500.0;
    let names: Vec<_> = (0..10_000 / SHRINK).map(|number| JobId::from(&*format!("job-{number}"))).collect();
    let sql = fill_sql(&names, 20, 86_400_000);
    let mut databases = vec![("SQLite", None)];
    for (name, scheme, variable) in SERVERS {
        let (login, port) = servers::create_database(scheme, variable, "many_jobs")?;
        databases.push((name, Some(format!("{login}:{port}/many_jobs"))));
    }
    for (name, url) in databases {
        let dir = tempfile::tempdir()?;
        let variables = Vec::from_iter(url.as_deref().map(|url| ("GOBBLIN_JOB_HISTORY_STORE_URL", url)));
        workload("run", 1, dir.path(), &variables)?;
        match &url {
            Some(url) => servers::execute(url, &sql)?,
            None => execute(dir.path(), &sql)?,
        }
        measure(command(&built("gobblin")?, dir.path(), &variables).arg("migrate"))?;
        let server = Server::start(dir.path(), &variables)?;
        for path in ["/api/jobs", "/metrics"] {
            let time_ms = median((0..ROUNDS).map(|_| server.fetch(path)).collect::<anyhow::Result<Vec<_>>>()?) * 1000.0;
            let work = format!("`{path}` of 10,000 jobs, {name}");
            table.row(&work, format!("{time_ms:.0} ms"), String::new(), format!("({LIMIT_MS} ms)"), time_ms < LIMIT_MS);
        }
    }
    Ok(())
}

/// `check` on PostgreSQL, where each of 10,000 jobs has a schedule and 100 runs.
pub fn schedules_on_postgres(table: &mut Table) -> anyhow::Result<()> {
    const LIMIT_MS: f64 = 1000.0;
    let (name, scheme, variable) =
        SERVERS.into_iter().find(|(name, ..)| *name == "PostgreSQL").context("no PostgreSQL")?;
    let (login, port) = servers::create_database(scheme, variable, "schedules")?;
    let url = format!("{login}:{port}/schedules");
    let dir = tempfile::tempdir()?;
    let database = [("GOBBLIN_JOB_HISTORY_STORE_URL", &*url)];
    workload("run", 1, dir.path(), &[&database[..], &SCHEDULE].concat())?;
    let names: Vec<_> = (0..10_000 / SHRINK).map(|number| JobId::from(&*format!("job-{number}"))).collect();
    servers::execute(&url, &fill_sql(&names, 100, 86_400_000))?;
    servers::execute(&url, "ANALYZE")?;
    let gobblin = |subcommand: &str| measure(command(&built("gobblin")?, dir.path(), &database).arg(subcommand));
    gobblin("migrate")?;
    let times = (0..ROUNDS).map(|_| Ok(gobblin("check")?.seconds * 1000.0)).collect::<anyhow::Result<Vec<_>>>()?;
    let time_ms = median(times);
    let work = format!("`check` of 10,000 schedules and a million runs, {name}");
    table.row(&work, format!("{time_ms:.0} ms"), String::new(), format!("({LIMIT_MS} ms)"), time_ms < LIMIT_MS);
    Ok(())
}
