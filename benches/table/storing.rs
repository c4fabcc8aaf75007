//! Tasks stored a second, from the pipeline's start to its shutdown, beside bare inserts.

use std::time::Instant;

use anyhow::Context;
use diesel::{Connection, Insertable, SqliteConnection};
use diesel_async::{AsyncConnection, AsyncMysqlConnection, AsyncPgConnection, SimpleAsyncConnection};

use crate::Table;
use crate::measure::{median, workload};

const TASKS: i64 = 200_000;
const ROUNDS: i64 = 3;

diesel::table! {
    gobblin_otel_tasks (run_key, number) {
        run_key -> BigInt,
        number -> BigInt,
        name -> Text,
        state -> Text,
        attempt -> BigInt,
        start_ms -> BigInt,
        duration_us -> BigInt,
        records -> BigInt,
        bytes -> BigInt,
    }
}

/// Only the columns that such a task fills.
#[derive(Insertable)]
#[diesel(table_name = gobblin_otel_tasks, treat_none_as_default_value = false)]
struct Row {
    run_key: i64,
    number: i64,
    name: String,
    state: &'static str,
    attempt: i64,
    start_ms: i64,
    duration_us: i64,
    records: i64,
    bytes: i64,
}

/// Statements of a thousand rows, ten to a transaction.
fn insert_all(
    run_key: i64,
    mut execute: impl FnMut(Result<&[Row], &str>) -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let row = |number| Row {
        run_key,
        number,
        name: format!("part-{number}"),
        state: "SUCCESSFUL",
        attempt: 1,
        start_ms: 1_800_000_000_000,
        duration_us: 1,
        records: 0,
        bytes: 0,
    };
    let rows: Vec<_> = (0..TASKS).map(row).collect();
    let began = Instant::now();
    for transaction in rows.chunks(10_000) {
        execute(Err("BEGIN"))?;
        transaction.chunks(1000).try_for_each(|rows| execute(Ok(rows)))?;
        execute(Err("COMMIT"))?;
    }
    Ok(began.elapsed().as_secs_f64())
}

macro_rules! on_server {
    ($connection:ty, $url:expr, $run_key:expr, $runtime:expr) => {{
        let mut connection = $runtime.block_on(<$connection>::establish($url))?;
        insert_all($run_key, |step| {
            Ok(match step {
                Ok(rows) => drop($runtime.block_on(diesel_async::RunQueryDsl::execute(
                    diesel::insert_into(gobblin_otel_tasks::table).values(rows),
                    &mut connection,
                ))?),
                Err(sql) => $runtime.block_on(connection.batch_execute(sql))?,
            })
        })
    }};
}

fn bare_seconds(url: &str, run_key: i64, runtime: &tokio::runtime::Runtime) -> anyhow::Result<f64> {
    match url.split_once(':').context("no scheme")? {
        ("postgres", _) => on_server!(AsyncPgConnection, url, run_key, runtime),
        ("mysql", _) => on_server!(AsyncMysqlConnection, url, run_key, runtime),
        (_, path) => {
            use diesel::connection::SimpleConnection;
            let mut connection = SqliteConnection::establish(path)?;
            connection.batch_execute("PRAGMA synchronous = NORMAL")?;
            insert_all(run_key, |step| match step {
                Ok(rows) => Ok(diesel::RunQueryDsl::execute(
                    diesel::insert_into(gobblin_otel_tasks::table).values(rows),
                    &mut connection,
                )
                .map(drop)?),
                Err(sql) => Ok(connection.batch_execute(sql)?),
            })
        }
    }
}

/// Makes an empty database on a server that `scripts/bench` has started, and returns its URL.
fn database_on(server: &str, runtime: &tokio::runtime::Runtime) -> anyhow::Result<String> {
    let given = |name: &str| std::env::var(name).with_context(|| format!("{name} is not set; run scripts/bench"));
    let scheme = if server == "POSTGRES" { "postgres" } else { "mysql" };
    let base = format!(
        "{scheme}://tester:{}@127.0.0.1:{}",
        given("TEST_DATABASE_PASSWORD")?,
        given(&format!("TEST_{server}_PORT"))?
    );
    let name = format!("bench_{}", std::process::id());
    let (first, create) = (format!("{base}/{scheme}"), format!("CREATE DATABASE {name}"));
    runtime.block_on(async {
        match scheme {
            "postgres" => AsyncPgConnection::establish(&first).await?.batch_execute(&create).await?,
            _ => AsyncMysqlConnection::establish(&first).await?.batch_execute(&create).await?,
        }
        Ok(format!("{base}/{name}"))
    })
}

/// Reads the watermarks and cursors of a job with many partitions, as its runs add up.
fn resume_points(table: &mut Table, label: &str, url: &str) -> anyhow::Result<()> {
    const PARTITIONS: u64 = 5000;
    let dir = tempfile::tempdir()?;
    let mut times = Vec::new();
    for run in 0..=32 {
        let measured = workload("resume", PARTITIONS, dir.path(), &[("GOBBLIN_JOB_HISTORY_STORE_URL", url)])?;
        anyhow::ensure!(run == 0 || measured.figure(1) == PARTITIONS as f64, "some resume points are missing");
        times.push(measured.figure(0));
    }
    let [early, late] = [&times[2..5], &times[30..]].map(|times| median(times.iter().copied()));
    let work = format!("5,000 tasks' resume points after 30 runs, {label}");
    let result = format!("{:.1}x the time (2x)", late / early);
    table.row(&work, format!("{late:.0} ms"), format!("after 3 runs {early:.0} ms"), result, late <= 2.0 * early);
    Ok(())
}

pub fn run(table: &mut Table) -> anyhow::Result<()> {
    let (dir, runtime) = (tempfile::tempdir()?, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    for (label, server) in
        [("SQLite", None), ("PostgreSQL", Some("POSTGRES")), ("MariaDB", Some("MARIADB")), ("MySQL", Some("MYSQL"))]
    {
        let url = server.map_or_else(
            || Ok(format!("sqlite:{}", dir.path().join("history.db").display())),
            |server| database_on(server, &runtime),
        )?;
        // The bare connections are plain, too.
        let ours = format!("{url}{}", if server.is_some() { "?sslmode=disable" } else { "" });
        let round = |round: i64| {
            anyhow::Ok([
                workload("run", TASKS as u64, dir.path(), &[("GOBBLIN_JOB_HISTORY_STORE_URL", &ours)])?.figure(0),
                bare_seconds(&url, -round, &runtime)?,
            ])
        };
        let rounds = (1..=ROUNDS).map(round).collect::<Result<Vec<_>, _>>()?;
        let [ours, bare] = [0, 1].map(|side| TASKS as f64 / 1000.0 / median(rounds.iter().map(|round| round[side])));
        table.row(
            &format!("Tasks stored a second, {label}"),
            format!("{ours:.0},000"),
            format!("bare inserts {bare:.0},000"),
            format!("{:.2} of that (0.33)", ours / bare),
            ours * 3.0 >= bare,
        );
        resume_points(table, label, &url)?;
    }
    Ok(())
}
