//! Loads the new lines of a growing file of `id,amount` rows into a folder, a batch in each run.
//!
//! `incremental SOURCE FOLDER` can be killed at any moment. A run's cursor counts only once the run
//! has committed, and a batch that is loaded again takes the place of its first copy.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, bail};

const JOB: &str = "orders";
const ROWS_PER_RUN: usize = 10_000;

struct Order {
    id: u64,
    cents: i64,
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [source, folder] = &arguments[..] else { bail!("usage: incremental SOURCE FOLDER") };
    // The same rows pass through each stage, so the run's records are those of the last.
    let builder = gobblin_otel::builder().set("job.records.from", "load");
    let history = builder.history()?;
    let _monitor = builder.init()?;
    let mut offset = match history.job_cursor(JOB)? {
        Some(cursor) => cursor.parse().context("the cursor is no offset")?,
        None => 0,
    };
    loop {
        let (rows, next_offset) = run_batch(source, offset, folder)?;
        println!("read {rows} rows from byte {offset} on");
        if rows < ROWS_PER_RUN {
            return Ok(());
        }
        offset = next_offset;
    }
}

/// Returns how many rows it has read, and the offset after them.
#[gobblin_otel::job(JOB)]
fn run_batch(source: &Path, offset: u64, folder: &Path) -> anyhow::Result<(usize, u64)> {
    let (lines, next_offset) = extract(source, offset)?;
    let orders = transform(&lines)?;
    let file = folder.join(format!("{offset:012}.csv"));
    load(&orders, &file, 1).or_else(|_| load(&orders, &file, 2))?;
    tracing::info!(gobblin.cursor = next_offset);
    Ok((lines.len(), next_offset))
}

/// Returns the next lines, and the offset after them.
#[gobblin_otel::stage]
fn extract(source: &Path, mut offset: u64) -> anyhow::Result<(Vec<String>, u64)> {
    let mut reader = BufReader::new(File::open(source).with_context(|| format!("cannot open {}", source.display()))?);
    reader.seek(SeekFrom::Start(offset))?;
    let counter = gobblin_otel::counter();
    let mut lines = Vec::new();
    while lines.len() < ROWS_PER_RUN {
        let mut line = String::new();
        reader.read_line(&mut line)?;
        // A line with no end is still being written.
        if !line.ends_with('\n') {
            break;
        }
        counter.add_record(line.len());
        offset += line.len() as u64;
        lines.push(line);
    }
    Ok((lines, offset))
}

#[gobblin_otel::stage]
fn transform(lines: &[String]) -> anyhow::Result<Vec<Order>> {
    let counter = gobblin_otel::counter();
    let rejected = counter.named("rejected");
    let mut orders = Vec::new();
    for line in lines {
        match parse(line) {
            Some(order) => {
                counter.add_records(1);
                orders.push(order);
            }
            None => rejected.add(1),
        }
    }
    Ok(orders)
}

fn parse(line: &str) -> Option<Order> {
    let (id, amount) = line.split_once(',')?;
    let amount: f64 = amount.trim().parse().ok()?;
    Some(Order { id: id.trim().parse().ok()?, cents: (amount * 100.0).round() as i64 })
}

/// The folder stands in for a warehouse, whose first connection breaks halfway.
#[gobblin_otel::stage(attempt = attempt)]
fn load(orders: &[Order], file: &Path, attempt: u32) -> anyhow::Result<()> {
    static HAS_BROKEN: AtomicBool = AtomicBool::new(false);
    let counter = gobblin_otel::counter();
    let mut batch = Vec::new();
    for (index, Order { id, cents }) in orders.iter().enumerate() {
        if index == orders.len() / 2 && !HAS_BROKEN.swap(true, Ordering::Relaxed) {
            bail!("connection reset by the warehouse");
        }
        let size_before = batch.len();
        writeln!(batch, "{id},{cents}")?;
        counter.add_record(batch.len() - size_before);
    }
    if batch.is_empty() {
        return Ok(());
    }
    // The batch appears whole or not at all, and is on disk before the run commits.
    std::fs::create_dir_all(file.with_file_name(""))?;
    let partial = file.with_extension("partial");
    let mut writer = File::create(&partial)?;
    writer.write_all(&batch)?;
    writer.sync_all()?;
    Ok(std::fs::rename(partial, file)?)
}
