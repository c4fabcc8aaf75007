//! Commands and pages, on a history of 10,000 jobs and a million runs, and on a tenth of that.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, ensure};
use diesel::connection::SimpleConnection;
use diesel::{Connection, SqliteConnection};

use crate::Table;
use crate::measure::{built, command, measure, median, workload};

const ROUNDS: usize = 7;

/// Copies one real run a hundred times for each job, a day apart. Every 23rd has failed.
fn fill(dir: &Path, jobs: usize, tasks: u64) -> anyhow::Result<()> {
    workload("run", tasks, dir, &[])?;
    let names: Vec<_> = (0..jobs)
        .map(|number| format!("job-{number}"))
        .map(|name| format!("({}, '{name}', 0, 0)", gobblin_core::support::text::fingerprint(&name) as i64))
        .collect();
    let sql = format!(
        "PRAGMA cache_size = -1000000; BEGIN;
         INSERT INTO gobblin_otel_jobs VALUES {};
         WITH RECURSIVE days (n) AS (SELECT 100 UNION ALL SELECT n - 1 FROM days WHERE n > 1)
         INSERT INTO gobblin_otel_runs SELECT NULL, 'job_' || j.name || '_' || (r.start_ms - n * 86400000), j.job_key, j.name,
             CASE (j.job_key / 7 + n) % 23 WHEN 0 THEN 'FAILED' ELSE 'COMMITTED' END, lost, r.start_ms - n * 86400000 + j.job_key % 3600000, 60000 + n,
             NULL, sequence, 1000000 + n * 999, 90000000, 0, 0, 0, 0, NULL, NULL, peak_memory, cpu_ms, host, pid, trace_id, error, counters, properties, detail, mail_due
             FROM days CROSS JOIN gobblin_otel_jobs j CROSS JOIN gobblin_otel_runs r WHERE r.run_key = 1 AND j.name <> 'orders';
         UPDATE gobblin_otel_jobs AS j SET last_start_ms = (SELECT MAX(start_ms) FROM gobblin_otel_runs r WHERE r.job_key = j.job_key);
         UPDATE gobblin_otel_jobs SET recent_from_ms = last_start_ms - 13 * 86400000;
         COMMIT",
        names.join(","),
    );
    Ok(SqliteConnection::establish(&dir.join("history.db").to_string_lossy())?.batch_execute(&sql)?)
}

fn fetch(address: &str, path: &str) -> anyhow::Result<f64> {
    let (began, mut answer) = (Instant::now(), String::new());
    let mut server = TcpStream::connect(address)?;
    server.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    server.read_to_string(&mut answer)?;
    ensure!(answer.starts_with("HTTP/1.0 200"), "{path}: {answer}");
    Ok(began.elapsed().as_secs_f64())
}

/// The milliseconds of each query.
fn times(jobs: usize) -> anyhow::Result<Vec<(&'static str, f64)>> {
    let (dir, program) = (tempfile::tempdir()?, built("gobblin")?);
    fill(dir.path(), jobs, jobs as u64 * 10)?;
    let gobblin = |line: &str| measure(command(&program, dir.path(), &[]).args(line.split(' ')));
    let typical = |once: &dyn Fn() -> anyhow::Result<f64>| {
        anyhow::Ok(median((0..ROUNDS).map(|_| once()).collect::<Result<Vec<_>, _>>()?) * 1000.0)
    };
    let mut times = Vec::new();
    for (label, line) in [
        ("`jobs`", "jobs"),
        ("`runs`", "runs"),
        ("`runs JOB --state failed`", "runs job-7 --state failed"),
        ("`show`, 100,000 tasks", "show orders"),
    ] {
        times.push((label, typical(&|| Ok(gobblin(line)?.seconds))?));
    }
    let run = format!("/runs/{}", gobblin("show orders")?.output.split_whitespace().nth(2).context("no id")?);
    let mut server = command(&program, dir.path(), &[])
        .args(["serve", "--address", "127.0.0.1:0"])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut greeting = String::new();
    BufReader::new(server.stdout.take().context("no stdout")?).read_line(&mut greeting)?;
    let address = greeting.trim_end().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let pages = [("The overview", "/"), ("A job's page", "/job?name=job-7"), ("A run's page, 100,000 tasks", &run)];
    let of_pages: anyhow::Result<Vec<_>> =
        pages.iter().map(|(label, path)| Ok((*label, typical(&|| fetch(address, path))?))).collect();
    server.kill()?;
    server.wait()?;
    Ok([times, of_pages?].concat())
}

pub fn run(table: &mut Table) -> anyhow::Result<()> {
    for ((label, whole), (_, tenth)) in times(10_000)?.into_iter().zip(times(1000)?) {
        table.row(
            &format!("{label}, among a million runs"),
            format!("{whole:.0} ms"),
            format!("a tenth of everything {tenth:.0} ms"),
            "(200 ms)".into(),
            whole < 200.0,
        );
    }
    Ok(())
}
