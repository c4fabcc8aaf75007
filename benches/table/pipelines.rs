//! What monitoring costs a pipeline: time on its threads, CPU in all, start-up and memory.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use tempfile::tempdir;

use crate::Table;
use crate::measure::{Measured, built, collector, command, measure, median, workload};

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

pub fn tasks(table: &mut Table) -> anyhow::Result<()> {
    let rounds = in_turns("tasks", 50_000, 9)?;
    let ([ours, stock], [our_clock, stock_clock]) =
        (medians(&rounds, |run| run.figure(0) / 1000.0), medians(&rounds, |run| run.figure(1) / 1000.0));
    table.row(
        "A task's start and end, with OTLP and history",
        format!("{ours:.2} µs of the caller's CPU ({our_clock:.2} µs by the clock)"),
        format!("a stock span {stock:.2} µs ({stock_clock:.2} µs)"),
        format!("{:.2}x the cost (1.5x)", ours / stock),
        ours / stock <= 1.5,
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
    let once = |variables: &[(&str, &str)]| measure(command(&program, dir.path(), variables).arg("input"));
    let rounds = (0..9)
        .map(|_| Ok([once(&everything)?, once(&[("GOBBLIN_DISABLED", "true")])?]))
        .collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(rounds.iter().all(|[ours, _]| ours.output.contains(&format!(" {lines} ("))), "the count is not exact");
    let [ours, off] = medians(&rounds, |run| run.cpu_seconds);
    let extra = median(rounds.iter().map(|[ours, off]| (ours.cpu_seconds / off.cpu_seconds - 1.0) * 100.0));
    table.row(
        "`ingest` on 1 GiB, everything on",
        format!("{ours:.2} s of CPU"),
        format!("`disabled=true` {off:.2} s"),
        format!("{extra:+.1}% (2%)"),
        extra <= 2.0,
    );
    Ok(())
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
