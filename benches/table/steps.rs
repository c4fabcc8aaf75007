//! What a program's lines in `GOBBLIN_REPORT` cost `gobblin exec`.

use anyhow::ensure;
use tempfile::tempdir;

use crate::Table;
use crate::measure::{built, children_cpu_seconds, command, measure, median};

/// Appends the lines, waits until they have been read and freed, and prints the peak memory of `exec` in KiB.
const PROGRAM: &str = r#"cat lines >>"$GOBBLIN_REPORT"
    for _ in $(seq 2400); do [ "$(stat -c %b "$GOBBLIN_REPORT")" -gt 400 ] || break; sleep 0.25; done
    awk '/VmHWM/ { print $2 }' /proc/$PPID/status"#;

struct Cost {
    cpu_seconds: f64,
    memory_mib: f64,
    history_kib: u64,
}

/// Reports `count` lines. `query` is a command that then prints the last of their numbers.
fn cost(count: u64, line: fn(u64) -> String, query: &[&str]) -> anyhow::Result<Cost> {
    let dir = tempdir()?;
    std::fs::write(dir.path().join("lines"), String::from_iter((1..=count).map(line)))?;
    let path = std::env::var("PATH")?;
    let gobblin =
        |arguments: &[&str]| measure(command(&built("gobblin")?, dir.path(), &[("PATH", &path)]).args(arguments));
    let before = children_cpu_seconds();
    let run = gobblin(&["exec", "--job", "orders", "--", "sh", "-c", PROGRAM])?;
    let cpu_seconds = children_cpu_seconds() - before;
    let answer = gobblin(query)?.output;
    ensure!(answer.trim() == count.to_string(), "{query:?} gave `{answer}` after {count} lines");
    let history_kib = std::fs::metadata(dir.path().join("history.db"))?.len() >> 10;
    Ok(Cost { cpu_seconds, memory_mib: run.figure(0) / 1024.0, history_kib })
}

pub fn run(table: &mut Table) -> anyhow::Result<()> {
    let task = |number| {
        format!("{{\"task\":\"part-{}\",\"state\":\"successful\",\"high_watermark\":{number}}}\n", number % 100)
    };
    let tasks = |count| cost(count, task, &["cursor", "orders", "--watermark"]);
    let rounds = (0..3).map(|_| Ok([tasks(100_000)?, tasks(1_000_000)?])).collect::<anyhow::Result<Vec<_>>>()?;
    let [tenth, million] = [0, 1].map(|side| median(rounds.iter().map(|round| round[side].cpu_seconds)));
    let [tenth_mib, million_mib] = [0, 1].map(|side| median(rounds.iter().map(|round| round[side].memory_mib)));
    let ratio = million / tenth;
    table.row(
        "A million tasks through `GOBBLIN_REPORT`",
        format!("{million:.1} s of CPU, {million_mib:.0} MiB at most"),
        format!("100,000 tasks {tenth:.2} s, {tenth_mib:.0} MiB"),
        format!("{ratio:.1}x (10x)"),
        ratio <= 10.0,
    );

    let checkpoints = |count| cost(count, |number| format!("{{\"checkpoint\":{number}}}\n"), &["cursor", "orders"]);
    let [tenth, million] = [checkpoints(100_000)?, checkpoints(1_000_000)?];
    let describe =
        |cost: &Cost| format!("{:.0} MiB at most, and a history of {} KiB", cost.memory_mib, cost.history_kib);
    let growth = (million.memory_mib / tenth.memory_mib).max(million.history_kib as f64 / tenth.history_kib as f64);
    table.row(
        "A million checkpoints through `GOBBLIN_REPORT`",
        describe(&million),
        format!("100,000 {}", describe(&tenth)),
        format!("{:+.0}% (no growth)", (growth - 1.0) * 100.0),
        growth < 1.1,
    );
    Ok(())
}
