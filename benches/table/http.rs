//! Reporting to a `gobblin serve`. A build with debug assertions does little, only to show that this works.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use gobblin_core::support::text::grouped;
use tempfile::TempDir;

use crate::Table;
use crate::measure::{built, command, measure, median, workload};
use crate::proxy::Proxy;
use crate::servers::{create_database, execute};

const SCALE: u64 = if cfg!(debug_assertions) { 50 } else { 1 };
const TASKS: u64 = 200_000 / SCALE;
const PIPELINES: u64 = 1000 / SCALE;
const BACKLOG: u64 = 500 / SCALE;
/// How long all pipelines run together. It is longer than the minute after which a silent run is lost.
const CROWD_TIME: Duration = Duration::from_secs(75 / SCALE);
const TOKEN: &str = "bench-0123456789abcdef";

struct Server {
    process: Child,
    port: u16,
    database: String,
    dir: TempDir,
}

impl Server {
    fn start(database: &str) -> anyhow::Result<Self> {
        let dir = tempfile::tempdir()?;
        let variables = [("GOBBLIN_JOB_HISTORY_STORE_URL", database), ("GOBBLIN_SERVE_INGEST_TOKEN", TOKEN)];
        let mut serve = command(&built("gobblin")?, dir.path(), &variables);
        let mut process = serve.args(["serve", "--address", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.take().context("no output")?).read_line(&mut line)?;
        let port = line.trim_end().trim_end_matches('/').rsplit(':').next().context("no port")?.parse()?;
        Ok(Self { process, port, database: database.to_owned(), dir })
    }

    /// The body of a page, and the seconds that it took.
    fn get(&self, path: &str) -> anyhow::Result<(String, f64)> {
        let began = Instant::now();
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").context("no body")?;
        ensure!(head.contains(" 200 "), "{path}: {reply}");
        Ok((body.to_owned(), began.elapsed().as_secs_f64()))
    }

    /// The stored runs in this state, as each one's label `copy` and its count of tasks.
    fn runs(&self, state: &str) -> anyhow::Result<Vec<(String, u64)>> {
        let mut list =
            command(&built("gobblin")?, self.dir.path(), &[("GOBBLIN_JOB_HISTORY_STORE_URL", &self.database)]);
        let listed = measure(list.args(["runs", "--state", state, "--limit", "5000", "--json"]))?;
        let runs: Vec<serde_json::Value> = serde_json::from_str(&listed.output)?;
        let summary = |run: &serde_json::Value| {
            Some((run["labels"]["copy"].as_str().unwrap_or("").into(), run["tasks"].as_u64()?))
        };
        runs.iter().map(summary).collect::<Option<_>>().context("a run has no tasks")
    }

    fn peak_mib(&self) -> anyhow::Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        Ok(peak.context("no peak memory")?.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It fails only if the server has ended already.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn reporting(url: &str) -> [(&str, &str); 2] {
    [("GOBBLIN_JOB_HISTORY_STORE_URL", url), ("GOBBLIN_JOB_HISTORY_STORE_TOKEN", TOKEN)]
}

fn url_of(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

/// A new PostgreSQL database, and its URL for a user who may have ten connections.
fn postgres(name: &str) -> anyhow::Result<String> {
    let name = format!("{name}_{}", std::process::id());
    let (login, port) = create_database("postgres", "TEST_POSTGRES_PORT", &name)?;
    let user =
        format!("CREATE USER {name} PASSWORD 'throwaway' CONNECTION LIMIT 10; GRANT CREATE ON SCHEMA public TO {name}");
    execute(&format!("{login}:{port}/{name}"), &user)?;
    Ok(format!("postgres://{name}:throwaway@127.0.0.1:{port}/{name}?sslmode=disable"))
}

fn empty_job(table: &mut Table, server: &Server, dir: &Path) -> anyhow::Result<()> {
    let relay = Proxy::to(server.port);
    let url = url_of(relay.port);
    let take_requests = || {
        let heard = relay.heard.lock().map(|mut heard| std::mem::take(&mut *heard)).unwrap_or_default();
        String::from_utf8_lossy(&heard).matches("POST /api/v1/").count()
    };
    workload("run", 0, dir, &reporting(&url))?;
    let requests = take_requests();
    measure(command(&built("gobblin")?, dir, &reporting(&url)).args(["exec", "--job", "orders", "--", "/bin/true"]))?;
    let of_exec = take_requests();
    let (ours, beside) = (format!("{requests} requests"), format!("{of_exec} under `exec`"));
    table.row("An empty job over HTTP", ours, beside, "(4)".into(), requests > 0 && requests.max(of_exec) <= 4);
    Ok(())
}

fn tasks_a_second(table: &mut Table, label: &str, server: &Server, dir: &Path) -> anyhow::Result<()> {
    let url = url_of(server.port);
    let mut rounds = Vec::new();
    for _ in 0..3 {
        let served = workload("run", TASKS, dir, &reporting(&url))?.figure(0);
        let direct = workload("run", TASKS, dir, &[("GOBBLIN_JOB_HISTORY_STORE_URL", &server.database)])?.figure(0);
        rounds.push([served, direct]);
    }
    let [served, direct] = [0, 1].map(|side| TASKS as f64 / median(rounds.iter().map(|round| round[side])));
    table.row(
        &format!("Tasks stored a second through `serve`, {label}"),
        grouped(served as u64),
        format!("directly {}", grouped(direct as u64)),
        format!("{:.2} of that (0.7)", served / direct),
        served >= 0.7 * direct,
    );
    Ok(())
}

fn backlog(table: &mut Table, server: &Server, dir: &Path, journals: u64) -> anyhow::Result<()> {
    let relay = Proxy::to(server.port);
    let url = url_of(relay.port);
    let before = server.runs("committed")?.len();
    relay.cut();
    for _ in 0..journals {
        let mut pipeline = command(&std::env::current_exe()?, dir, &reporting(&url));
        pipeline.env("GOBBLIN_SHUTDOWN_TIMEOUT", if journals == 1 { "1s" } else { "50ms" });
        // It fails, as its runs are not delivered.
        pipeline.args(["workload", "runs", &(BACKLOG / journals).to_string()]).output()?;
    }
    relay.mend();
    relay.set_delay(Duration::from_millis(20));
    relay.take_round_trips();
    let seconds = workload("run", 0, dir, &reporting(&url))?.seconds;
    let stored = (server.runs("committed")?.len() - before) as u64;
    ensure!(stored == BACKLOG + 1, "{stored} runs were stored");
    let from = gobblin_core::support::text::counted(journals, "journal");
    let work = format!("Replay of {BACKLOG} runs from {from} at 20 ms, through `serve` on PostgreSQL");
    table.row(
        &work,
        format!("{seconds:.1} s"),
        format!("{} round trips", relay.take_round_trips()),
        "(5 s)".into(),
        seconds < 5.0,
    );
    Ok(())
}

/// Each pipeline is a process with a `work.dir` and a job of its own.
fn crowd(table: &mut Table) -> anyhow::Result<()> {
    raise_file_limit();
    let server = Server::start(&postgres("crowd")?)?;
    let (url, dir) = (url_of(server.port), tempfile::tempdir()?);
    let mut pipelines = Vec::new();
    for copy in 0..PIPELINES {
        // They stand for as many hosts, so the server and its database come first on this one's cores.
        let mut pipeline = command(Path::new("chrt"), dir.path(), &reporting(&url));
        pipeline.args(["--idle", "0"]).arg(std::env::current_exe()?);
        pipeline
            .env("GOBBLIN_WORK_DIR", dir.path().join(copy.to_string()))
            .env("GOBBLIN_JOB_LABELS", format!("copy={copy}"));
        pipeline.args(["workload", "steady", "0"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        pipelines.push(pipeline.spawn()?);
    }
    let began = Instant::now();
    let mut page_seconds = Vec::new();
    while began.elapsed() < CROWD_TIME {
        for path in ["/", "/api/runs"] {
            page_seconds.push(server.get(path)?.1);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    pipelines.iter_mut().for_each(|pipeline| drop(pipeline.stdin.take()));
    let mut expected = Vec::new();
    for (copy, pipeline) in pipelines.into_iter().enumerate() {
        let output = String::from_utf8(pipeline.wait_with_output()?.stdout)?;
        expected.push((copy.to_string(), output.split(' ').next().context("no count of tasks")?.parse()?));
    }
    let stored = server.runs("committed")?;
    // A run that was taken for lost and went on has left an alert.
    let lost = server.get("/api/alerts?past=true&limit=1000")?.0.matches("\"failure\"").count();
    let wrong = expected.iter().filter(|run| !stored.contains(run)).count() + lost;
    let (peak, slowest) = (server.peak_mib()?, page_seconds.iter().copied().fold(0.0, f64::max));
    table.row(
        &format!("{} pipelines at once, on 10 connections to PostgreSQL", grouped(PIPELINES)),
        format!("{wrong} runs lost or wrong; `serve` {peak:.0} MiB"),
        format!("pages {:.2} s, at most {slowest:.2} s", median(page_seconds)),
        "(0; 200 MiB; 1 s)".into(),
        wrong == 0 && peak < 200.0 && slowest <= 1.0,
    );
    Ok(())
}

/// Each pipeline takes two pipes.
fn raise_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls only write and read `limit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(8192));
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
    }
}

pub fn run(table: &mut Table) -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let on_file = Server::start(&format!("sqlite:{}", dir.path().join("history.db").display()))?;
    empty_job(table, &on_file, dir.path())?;
    tasks_a_second(table, "SQLite", &on_file, dir.path())?;
    drop(on_file);
    let on_postgres = Server::start(&postgres("served")?)?;
    tasks_a_second(table, "PostgreSQL", &on_postgres, dir.path())?;
    backlog(table, &on_postgres, dir.path(), 1)?;
    backlog(table, &on_postgres, dir.path(), BACKLOG)?;
    drop(on_postgres);
    crowd(table)
}
