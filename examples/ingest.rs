//! Compresses text files into `target/ingest/data`, one task a file, and counts each line as a record.
//!
//!     cargo run -p gobblin-examples --example ingest [FILE_OR_FOLDER]...
//!
//! Add `--release` for real data, and `--features cluster` for PostgreSQL and mail.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc;

use anyhow::Context;
use bytesize::ByteSize;
use flate2::Compression;
use flate2::write::GzEncoder;
use gobblin_otel::{Counter, Report, SinkError};
use rayon::prelude::*;
use walkdir::WalkDir;

const OUTPUT: &str = "target/ingest/data";
const EXAMPLES: &str = env!("CARGO_MANIFEST_DIR");

fn main() -> anyhow::Result<()> {
    let (sender, reports) = mpsc::channel();
    let monitor = gobblin_otel::builder()
        .config_file(Path::new(EXAMPLES).join("ingest.toml"))
        .sink("summary", move |report: &Report| sender.send(report.clone()).map_err(SinkError::permanent))
        .init()?;

    let outcome = ingest();

    // Dropping the monitor delivers the report. The sink may get those of earlier processes too.
    drop(monitor);
    if let Some(report) = reports.try_iter().filter(|report| report.process_id() == std::process::id()).last() {
        print_summary(&report)?;
    }
    outcome
}

/// The files in the arguments, or else this repository's sources, each with its size.
fn find_files() -> anyhow::Result<Vec<(PathBuf, u64)>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let is_wanted = |path: &Path| !arguments.is_empty() || path.extension().is_some_and(|extension| extension == "rs");
    let repository = [Path::new(EXAMPLES).parent().context("no repository")?.to_owned()];
    let mut files = Vec::new();
    for root in if arguments.is_empty() { &repository[..] } else { &arguments } {
        let is_source = |entry: &walkdir::DirEntry| !arguments.is_empty() || entry.file_name() != "target";
        for entry in WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(is_source) {
            let entry = entry?;
            if entry.file_type().is_file() && is_wanted(entry.path()) {
                files.push((entry.path().to_owned(), entry.metadata()?.len()));
            }
        }
    }
    Ok(files)
}

/// Beneath `gobblin exec --job`, this is one shard of that run. Otherwise it is a run of its own.
#[gobblin_otel::job(join_inherited)]
fn ingest() -> anyhow::Result<()> {
    let files = find_files()?;
    let bytes: u64 = files.iter().map(|(_, size)| size).sum();
    tracing::info!(gobblin.expected_tasks = files.len(), gobblin.expected_bytes = bytes);
    files.par_iter().try_for_each(|(file, size)| ingest_file(file, *size))
}

#[gobblin_otel::task(file.display(), fields(gobblin.expected_bytes = size))]
fn ingest_file(file: &Path, size: u64) -> anyhow::Result<()> {
    compress(file, &gobblin_otel::counter()).with_context(|| format!("cannot ingest {}", file.display()))
}

fn compress(file: &Path, counter: &Counter) -> anyhow::Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, File::open(file)?);
    let inside =
        file.canonicalize()?.components().filter(|part| matches!(part, Component::Normal(_))).collect::<PathBuf>();
    let mut copy = Path::new(OUTPUT).join(inside);
    copy.as_mut_os_string().push(".gz");
    fs::create_dir_all(copy.parent().context("no folder")?)?;
    let mut output = BufWriter::with_capacity(1 << 16, GzEncoder::new(File::create(&copy)?, Compression::fast()));

    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        output.write_all(&line)?;
        counter.add_record(line.len());
        line.clear();
    }
    output.into_inner().map_err(|error| error.into_error())?.finish()?;
    Ok(())
}

fn print_summary(report: &Report) -> std::io::Result<()> {
    let seconds = report.duration().as_secs_f64().max(0.001);
    let mut out = std::io::stdout().lock();
    writeln!(out, "{} {} in {seconds:.2} s", report.job_id(), report.state())?;
    writeln!(out, "  tasks       {}", report.task_count())?;
    writeln!(out, "  records     {} ({:.0}/s)", report.records(), report.records() as f64 / seconds)?;
    writeln!(out, "  bytes       {} ({}/s)", report.bytes(), ByteSize((report.bytes() as f64 / seconds) as u64))?;
    if let Some(log) = report.metric_log() {
        writeln!(out, "  metric log  {}", log.display())?;
    }
    writeln!(out, "To see this run: cargo run --bin gobblin -- show {}", report.job_id())
}
