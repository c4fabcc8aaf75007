//! What monitoring costs a pipeline: time on its threads, CPU in all, start-up and memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::ensure;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use tempfile::tempdir;

use crate::Table;
use crate::measure::{
    Measured, built, children_cpu_seconds, collector, command, median, recording_collector, workload,
};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// Runs ours and the peer's in turn, so that a noisy moment hits both.
fn in_turns(name: &str, size: u64, rounds: usize) -> anyhow::Result<Vec<[Measured; 2]>> {
    let url = collector()?;
    let once = |name: &str| workload(name, size, tempdir()?.path(), &[(ENDPOINT, &url)]);
    (0..rounds).map(|_| Ok([once(name)?, once(&format!("stock-{name}"))?])).collect()
}

fn medians(rounds: &[[Measured; 2]], figure: impl Fn(&Measured) -> f64) -> [f64; 2] {
    [0, 1].map(|side| median(rounds.iter().map(|round| figure(&round[side]))))
}

pub fn events(table: &mut Table) -> anyhow::Result<()> {
    let [ours, stock] = medians(&in_turns("events", 2_000_000, 7)?, |run| run.figure(0));
    table.row(
        "Count by a `tracing` event",
        format!("{ours:.0} ns"),
        format!("`MetricsLayer` {stock:.0} ns"),
        format!("{:.1}x faster (4x)", stock / ours),
        stock / ours >= 4.0,
    );
    Ok(())
}

pub fn logs(table: &mut Table) -> anyhow::Result<()> {
    let with_and_without_log = |name, size| {
        let once = |level| workload(name, size, tempdir()?.path(), &[("GOBBLIN_JOB_LOG_LEVEL", level)]);
        let rounds = (0..7).map(|_| Ok([once("info")?, once("off")?])).collect::<anyhow::Result<Vec<_>>>()?;
        anyhow::Ok(medians(&rounds, |run| run.figure(0)))
    };
    for (work, name, size, most_ns) in [
        ("An event that is kept in the log", "log", 1_000_000, 1000.0),
        ("An event below the level", "debug", 100_000_000, 1.0),
    ] {
        let [kept, off] = with_and_without_log(name, size)?;
        let result = format!("{:+.1} ns ({most_ns} ns)", kept - off);
        table.row(
            work,
            format!("{kept:.1} ns"),
            format!("with `job.log.level=off` {off:.1} ns"),
            result,
            kept - off < most_ns,
        );
    }
    let dir = tempdir()?;
    let [tenth, whole] =
        [workload("log", 1_000_000, tempdir()?.path(), &[])?, workload("log", 10_000_000, dir.path(), &[])?]
            .map(|run| run.figure(3));
    let printed = command(&built("gobblin")?, dir.path(), &[]).args(["logs", "orders"]).output()?.stdout.len();
    table.row(
        "A storm of ten million lines",
        format!("{whole:.0} MiB at most, and a log of {} KiB", printed >> 10),
        format!("a million lines {tenth:.0} MiB"),
        format!("{:+.0}% (no growth)", (whole / tenth - 1.0) * 100.0),
        whole < tenth * 1.1 && (1..=1 << 20).contains(&printed),
    );
    Ok(())
}

/// The keys of the attributes of the tasks' spans in these requests, of which there must be `tasks`.
fn attribute_keys(bodies: impl Iterator<Item = Vec<u8>>, tasks: u64) -> anyhow::Result<BTreeSet<String>> {
    let mut keys = BTreeSet::new();
    let mut arrived = 0;
    for body in bodies {
        let scopes = TracesData::decode(&*body)?.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        for span in scopes.flat_map(|scope| scope.spans).filter(|span| span.name.starts_with("part-")) {
            keys.extend(span.attributes.into_iter().map(|attribute| attribute.key));
            arrived += 1;
        }
    }
    ensure!(arrived == tasks, "{arrived} spans of {tasks} arrived");
    Ok(keys)
}

pub fn tasks(table: &mut Table) -> anyhow::Result<()> {
    const TASKS: u64 = 50_000;
    let (url, bodies) = recording_collector()?;
    let once = |name: &str| {
        let measured = workload(name, TASKS, tempdir()?.path(), &[(ENDPOINT, &url)])?;
        anyhow::Ok((measured, attribute_keys(bodies.try_iter(), TASKS)?))
    };
    for (name, work, max_cost) in [
        ("attributes", "A task made by an attribute, 1 thread", 1.0),
        ("attributes-on-two", "A task made by an attribute, 2 threads", 1.0),
        ("tasks", "A task made by a plain span, 1 thread", 1.5),
        ("tasks-on-two", "A task made by a plain span, 2 threads", 1.5),
    ] {
        let mut rounds = Vec::new();
        for _ in 0..11 {
            let (ours, our_keys) = once(name)?;
            let (stock, stock_keys) = once(&format!("stock-{name}"))?;
            ensure!(our_keys == stock_keys, "the attributes differ: {our_keys:?} and {stock_keys:?}");
            rounds.push([ours, stock]);
        }
        let [ours, stock] = medians(&rounds, |run| run.figure(0) / 1000.0);
        let [our_clock, stock_clock] = medians(&rounds, |run| run.figure(1) / 1000.0);
        table.row(
            work,
            format!("{ours:.2} µs of the caller's CPU ({our_clock:.2} µs by the clock)"),
            format!("a stock span {stock:.2} µs ({stock_clock:.2} µs)"),
            format!("{:.2}x the cost ({max_cost}x)", ours / stock),
            ours / stock <= max_cost,
        );
    }
    let mut rounds = Vec::new();
    for _ in 0..11 {
        let once = |name| workload(name, TASKS, tempdir()?.path(), &[(ENDPOINT, &url)]);
        rounds.push([once("stages")?, once("tasks")?]);
        bodies.try_iter().for_each(drop);
    }
    let [stage, task] = medians(&rounds, |run| run.figure(0) / 1000.0);
    let result = format!("{:.2}x the cost (1x)", stage / task);
    table.row(
        "A stage's start and end",
        format!("{stage:.2} µs"),
        format!("a task {task:.2} µs"),
        result,
        stage <= task,
    );
    let once = |_| Ok(workload("spans", 1_000_000, tempdir()?.path(), &[(ENDPOINT, &url)])?.figure(0));
    let unwanted = median((0..5).map(once).collect::<anyhow::Result<Vec<_>>>()?);
    table.row(
        "A span that is neither logged nor exported",
        format!("{unwanted:.0} ns"),
        String::new(),
        String::new(),
        true,
    );
    Ok(())
}

fn sources_under(dir: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in dir.read_dir()? {
        match entry?.path() {
            path if path.is_dir() && !path.ends_with("target") => sources_under(&path, found)?,
            path if path.extension().is_some_and(|extension| extension == "rs") => found.push(path),
            _ => {}
        }
    }
    Ok(())
}

/// Writes 64 files of this repository's sources, 1 GiB in all, and returns their number of lines.
fn write_corpus(dir: &Path) -> anyhow::Result<usize> {
    let mut sources = Vec::new();
    sources_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), &mut sources)?;
    let text = sources.iter().map(std::fs::read_to_string).collect::<Result<String, _>>()?;
    let copies = (16_usize << 20).div_ceil(text.len());
    std::fs::create_dir(dir)?;
    for number in 0..64 {
        let mut file = std::fs::File::create(dir.join(format!("{number}.txt")))?;
        (0..copies).try_for_each(|_| file.write_all(text.as_bytes()))?;
    }
    Ok(text.lines().count() * copies * 64)
}

pub fn ingest(table: &mut Table) -> anyhow::Result<()> {
    let (dir, url, program) = (tempdir()?, collector()?, built("examples/ingest")?);
    let lines = write_corpus(&dir.path().join("input"))?;
    let everything = [
        (ENDPOINT, &*url),
        ("GOBBLIN_EMAIL_ALERT_ENABLED", "true"),
        ("GOBBLIN_EMAIL_FROM", "etl@example.com"),
        ("GOBBLIN_EMAIL_TOS", "oncall@example.com"),
        ("GOBBLIN_ALERT_STALL_AFTER", "1h"),
        ("GOBBLIN_METRICS_PROMETHEUS_ADDRESS", "127.0.0.1:0"),
    ];
    let mut rounds = Vec::new();
    for _ in 0..5 {
        let (output, cpu) = cpu_by_thread(command(&program, dir.path(), &everything).arg("input"))?;
        ensure!(output.contains(&format!(" {lines} (")), "the count is not exact");
        rounds.push(cpu);
    }
    let pool = median(rounds.iter().map(|cpu| cpu.pool));
    let threads = median(rounds.iter().map(|cpu| cpu.others / cpu.pool * 100.0));
    // In the pipeline's loop the count overlaps other work, so this is the most that it can cost.
    let counting = crate::counting::cost_of_a_record()? * lines as f64 / 1e9 / pool * 100.0;
    table.row(
        "`ingest` on 1 GiB, everything on",
        format!("{threads:.2}% on all other threads, and at most {counting:.2}% for counting"),
        format!("the pool's {pool:.1} s of CPU"),
        format!("+{:.2}% (0.5%)", threads + counting),
        threads + counting < 0.5,
    );
    Ok(())
}

/// Seconds of CPU.
struct CpuByThread {
    /// The threads that do the pipeline's work.
    pool: f64,
    /// Monitoring's threads, and the main thread, which starts and stops them.
    others: f64,
}

/// Runs `command`, whose pool's threads have the name of the program, and returns its output.
/// Both figures come from one run, so a machine whose speed drifts does not change their ratio.
fn cpu_by_thread(command: &mut Command) -> anyhow::Result<(String, CpuByThread)> {
    let before = children_cpu_seconds();
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let threads = PathBuf::from(format!("/proc/{}/task", child.id()));
    let main_thread = threads.join(child.id().to_string());
    let read = |thread: &Path, file| std::fs::read_to_string(thread.join(file)).ok();
    let nanoseconds = |thread: &Path| read(thread, "schedstat")?.split(' ').next()?.parse::<f64>().ok();
    let mut pool = BTreeMap::new();
    // The pool is idle during the shutdown, so its last reading is whole. If not, the rest counts against us.
    while child.try_wait()?.is_none() {
        for thread in threads.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_of_pool = thread != main_thread && read(&thread, "comm") == read(&main_thread, "comm");
            if let (true, Some(nanoseconds)) = (is_of_pool, nanoseconds(&thread)) {
                pool.insert(thread, nanoseconds);
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{command:?} failed");
    let pool = pool.values().sum::<f64>() / 1e9;
    Ok((String::from_utf8(output.stdout)?, CpuByThread { pool, others: children_cpu_seconds() - before - pool }))
}

pub fn start(table: &mut Table) -> anyhow::Result<()> {
    let dir = tempdir()?;
    let milliseconds = |dir: &Path| anyhow::Ok(workload("run", 0, dir, &[])?.figure(0) * 1000.0);
    let usual = median((0..21).map(|_| milliseconds(dir.path())).collect::<Result<Vec<_>, _>>()?);
    let first = median((0..9).map(|_| milliseconds(tempdir()?.path())).collect::<Result<Vec<_>, _>>()?);
    table.row(
        "Start, an empty job and shutdown, with SQLite",
        format!("{usual:.0} ms"),
        format!("{first:.0} ms when it makes the database"),
        "(30 ms)".into(),
        usual < 30.0,
    );
    Ok(())
}

pub fn memory(table: &mut Table) -> anyhow::Result<()> {
    let url = collector()?;
    let peak = |name, size| anyhow::Ok(workload(name, size, tempdir()?.path(), &[(ENDPOINT, &url)])?.figure(1));
    let million = peak("run", 1_000_000)?;
    table.row(
        "A million tasks in a run, with OTLP and history",
        format!("{million:.0} MiB at most"),
        String::new(),
        "(100 MiB)".into(),
        million < 100.0,
    );
    let (few, many) = (peak("daemon", 1000)?, peak("daemon", 10_000)?);
    table.row(
        "A daemon's 10,000 runs",
        format!("{many:.0} MiB at most"),
        format!("1,000 runs {few:.0} MiB"),
        format!("{:+.0}% (no growth)", (many / few - 1.0) * 100.0),
        many < few * 1.1,
    );
    Ok(())
}
