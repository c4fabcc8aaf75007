//! Large histories: what a query reads, what retention does in one step, and reports that are streamed.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use gobblin_history::{Address, Store};

use super::fields;
use super::queries::history;
use crate::support::database::{Database, Kind, on_each_database, on_file_and_server};
use crate::support::http::get;
use crate::support::{assert_has, provided};
use crate::web::serve;

on_each_database!(
    retention_goes_on_where_it_stopped_and_keeps_only_resume_points,
    a_streamed_report_is_the_whole_report,
    the_overview_pages_through_many_jobs,
);
on_file_and_server!(a_report_that_fails_midway_does_not_pass_for_a_whole_one,);

mod far_away {
    use super::reading_takes_few_round_trips;

    super::on_each_database!(servers: reading_takes_few_round_trips);
}

/// A table of the numbers `n` from 1 to `count`.
pub fn numbers(count: u64) -> String {
    let digits = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>().join(" UNION ALL ");
    let places = 0..=(count - 1).max(1).ilog10();
    let terms: Vec<_> = places.clone().map(|place| format!("d{place}.d * {}", 10_u64.pow(place))).collect();
    let tables: Vec<_> = places.map(|place| format!("({digits}) AS d{place}")).collect();
    let sum = terms.join(" + ");
    format!("(SELECT 1 + {sum} AS n FROM {} WHERE {sum} < {count}) AS numbers", tables.join(" CROSS JOIN "))
}

/// Runs `orders` once, gives that run `count` more tasks with this error, and returns its id.
///
/// From 40,000 tasks on, each of the 200 slowest lies on a page of its own, so that reading them costs the same.
fn run_with_tasks(database: &Database, count: u64, error: &str) -> String {
    let report = database.sandbox.run(&["fail=1"]).report();
    database.execute(&format!(
        "INSERT INTO gobblin_otel_tasks (run_key, number, name, state, attempt, start_ms, duration_us, records, bytes, error)
         SELECT 1, n + 10, 'part', 'SUCCESSFUL', 1, {} + n, n % 199, n, 0, '{error}' FROM {};
         UPDATE gobblin_otel_runs SET tasks = tasks + {count}, succeeded_tasks = succeeded_tasks + {count}",
        report["start time"],
        numbers(count)
    ));
    report["job id"].as_str().unwrap().to_owned()
}

/// Copies the first run `runs` times for each of `jobs`, a day apart.
/// Each run of every seventh job has failed.
fn add_jobs(database: &Database, jobs: u64, runs: u64) {
    let name = |number: u64| format!("job-{number:04}");
    let key = |number: u64| gobblin_core::support::text::fingerprint(&name(number)) as i64;
    let state = |number: u64| if number.is_multiple_of(7) { "FAILED" } else { "COMMITTED" };
    let listed: Vec<_> = (1..=jobs)
        .map(|n| format!("SELECT {} AS job_key, '{}' AS name, '{}' AS state", key(n), name(n), state(n)))
        .collect();
    let id = match database.kind {
        Kind::Mariadb | Kind::Mysql => "CONCAT(j.name, '_', n)",
        _ => "j.name || '_' || n",
    };
    let start = format!("start_ms - (run_key * {runs} + 1 - n) * 86400000");
    const COPIED: &str = "lost, duration_ms, last_sequence, records, bytes, failed_tasks, cancelled_tasks, peak_memory, cpu_ms, host, pid, detail";
    database.execute(&format!(
        "INSERT INTO gobblin_otel_runs (id, job_key, job_name, state, start_ms, order_key, tasks, succeeded_tasks, {COPIED})
         SELECT {id}, j.job_key, j.name, j.state, {start}, ({start}) * 1000000, 0, 0, {COPIED}
         FROM {} CROSS JOIN ({}) AS j CROSS JOIN gobblin_otel_runs r WHERE r.run_key = 1 ORDER BY n;
         INSERT INTO gobblin_otel_jobs (job_key, name)
         SELECT job_key, MAX(job_name) FROM gobblin_otel_runs WHERE run_key > 1 GROUP BY job_key",
        numbers(runs),
        listed.join(" UNION ALL ")
    ));
    database.sandbox.gobblin(&["migrate"]).code(0);
}

/// A figure of `/proc/PID/io` or `/proc/PID/status`.
#[cfg(target_os = "linux")]
fn figure(text: &str, label: &str) -> u64 {
    text.rsplit_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// The KiB that each command and page reads of a history of 40 jobs with so many runs each, and one run of `tasks` tasks.
#[cfg(target_os = "linux")]
fn reads_of_answers(runs: u64, tasks: u64) -> Vec<(&'static str, u64)> {
    let database = &Database::new(Kind::Sqlite);
    let id = run_with_tasks(database, tasks, "");
    add_jobs(database, 40, runs);
    // The last success of `job-0009` lies behind all its backfills.
    database.execute(
        "UPDATE gobblin_otel_runs SET backfill = TRUE WHERE job_name = 'job-0009' AND id <> 'job-0009_1';
         UPDATE gobblin_otel_jobs SET recent = NULL WHERE name = 'job-0009'",
    );
    let sandbox = database.sandbox.with_path();
    sandbox.gobblin(&["migrate"]).code(0);
    // What a process has read is added to its parent's count when it ends.
    let read_by = |line: &str| {
        let script = format!("gobblin {line} >/dev/null && cat /proc/$$/io");
        figure(&sandbox.launch(sandbox.command("sh", &["-c", &script])).finish().code(0).stdout, "rchar:")
    };
    let at_start = read_by("runs --limit 0");
    let mut reads = Vec::new();
    let (server, url) = serve(&sandbox);
    let read_so_far = || figure(&std::fs::read_to_string(format!("/proc/{}/io", server.id())).unwrap(), "rchar:");
    for path in ["/", "/job?name=job-0008", "/metrics", "/api/jobs", "/runs/ID"] {
        let before = read_so_far();
        let page = get(&format!("{url}{}", path.replace("ID", &id))).ok();
        reads.push((path, (read_so_far() - before) / 1024));
        if path.starts_with("/runs") {
            assert_has(&page, "A sample of 2,");
            assert_has(&page, "aria-label=\"part-1: FAILED");
        }
    }
    for line in [
        "runs",
        "runs --state failed",
        "runs job-0007 --state committed",
        "runs job-0008 --since 10d",
        "show orders",
        "jobs",
        "check",
        "exec --job job-0009 --backfill -- true",
        "exec --job job-0009 -- true",
    ] {
        reads.push((line, read_by(line).saturating_sub(at_start) / 1024));
    }
    reads
}

#[test]
#[cfg(target_os = "linux")]
fn what_an_answer_reads_does_not_grow_with_the_history() {
    // Both sizes are more than a page charts or samples.
    let (small, large) = (reads_of_answers(250, 50_000), reads_of_answers(1000, 200_000));
    for (&(answer, small), &(_, large)) in small.iter().zip(&large) {
        println!("{answer}: {small} KiB, {large} KiB");
    }
    for (&(answer, small), &(_, large)) in small.iter().zip(&large) {
        // Each index may be a level deeper.
        assert!(large <= small + small / 2 + 32, "`{answer}` read {small} KiB, and {large} KiB of four times as much");
    }
    let (_, of_job_page) = large[1];
    assert!(of_job_page < 400, "a job's page read {of_job_page} KiB");
}

fn the_overview_pages_through_many_jobs(database: &Database) {
    database.sandbox.run(&[]).quiet();
    add_jobs(database, 210, 2);
    database.sandbox.run(&["job=job-0007"]).quiet();
    let _running = database.sandbox.start(&["job=job-0100"]);
    let (_server, url) = serve(&database.sandbox);
    let names = |query: &str| {
        let page = get(&format!("{url}/?{query}")).ok();
        let rows = page.split("<td class=\"name\"><a href=\"/job?name=").skip(1);
        rows.map(|row| row.split('"').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    crate::support::eventually("the start", || (names("state=running") == ["job-0100"]).then_some(()));
    let mut expected: Vec<_> = (1..=210).collect();
    expected.sort_by_key(|&number: &u64| (number == 7 || !number.is_multiple_of(7), number != 100));
    let mut expected: Vec<_> = expected.iter().map(|number| format!("job-{number:04}")).collect();
    expected.push("orders".into());
    assert_eq!([names("page=1"), names("page=2"), names("page=9")].concat(), expected);
    assert_eq!(names("state=committed&page=2"), expected[130..]);
    assert_eq!(names("q=B-020&state=failed"), ["job-0203"]);
    let page = get(&url).ok();
    for count in ["All <b>211", "Failed <b>29", "Running <b>1<", "Committed <b>181"] {
        assert_has(&page, count);
    }

    // A run past its deadline is failed, though no write has said so.
    database.execute("UPDATE gobblin_otel_runs SET state = 'RUNNING', deadline_ms = 1 WHERE job_name = 'orders'");
    assert_has(names("state=failed").join(" "), "orders");
    assert_has(database.sandbox.gobblin(&["jobs"]).code(0).stdout, "orders    FAILED");
}

fn reading_takes_few_round_trips(database: &Database) {
    let proxy = database.proxy();
    let id = run_with_tasks(database, 2500, "");
    add_jobs(database, 150, 15);
    let (_server, url) = serve(&database.sandbox);
    // This connects.
    get(&format!("{url}/api/runs")).ok();
    proxy.set_delay(Duration::from_millis(20));
    let limits = [
        ("/api/runs", 2),
        ("/metrics", 4),
        ("/api/jobs", 4),
        ("/", 5),
        ("/job?name=job-0001", 5),
        (&format!("/runs/{id}"), 9),
    ];
    for (path, limit) in limits {
        proxy.take_round_trips();
        get(&format!("{url}{path}")).ok();
        let round_trips = proxy.take_round_trips();
        println!("{path}: {round_trips}");
        assert!(round_trips <= limit, "{path} took {round_trips}");
    }
}

pub fn writer(database: &Database) -> Store {
    let url = match database.kind {
        Kind::Sqlite => format!("sqlite:{}", database.sandbox.path("work/history.db").display()),
        _ => database.url(&format!("tester:{}@127.0.0.1", provided("TEST_DATABASE_PASSWORD")), ""),
    };
    Store::writer(Address::parse(&url).unwrap())
}

fn retention_goes_on_where_it_stopped_and_keeps_only_resume_points(database: &Database) {
    database.sandbox.run(&[]).quiet();
    add_jobs(database, 1, 500);
    // Each run has a watermark under a new name, one under the same name, and a task with none.
    // The oldest also has more tasks than one step takes, of which every other has a new name.
    const INSERT: &str = "INSERT INTO gobblin_otel_tasks (run_key, number, watermark_key, high_watermark, name, state, attempt, start_ms, duration_us, records, bytes)";
    const REST: &str = "'file', 'SUCCESSFUL', 1, start_ms, 1, 1, 1";
    database.execute(&format!(
        "{INSERT} SELECT run_key, n, CASE n WHEN 1 THEN run_key WHEN 2 THEN 0 END, n, {REST} FROM gobblin_otel_runs CROSS JOIN {} WHERE run_key > 1;
         {INSERT} SELECT run_key, n + 3, CASE n % 2 WHEN 0 THEN -n END, n, {REST} FROM gobblin_otel_runs CROSS JOIN {} WHERE run_key = 2;
         UPDATE gobblin_otel_runs SET tasks = CASE run_key WHEN 2 THEN 5003 ELSE 3 END WHERE run_key > 1",
        numbers(3),
        numbers(5000),
    ));
    let count = |table: &str| -> u64 {
        database.select(&["COUNT(*)"], &format!("FROM gobblin_otel_{table} WHERE run_key > 1"))[0].parse().unwrap()
    };
    let dry_run = database.sandbox.query(&["prune", "--job", "job-0001", "--older-than", "1h", "--dry-run"]);
    assert_eq!(fields(&dry_run, &["runs", "tasks", "kept runs"]), "0|3498|500");
    let apply = |budget: Duration| {
        writer(database).apply_retention(&"job-0001".into(), Duration::from_secs(3600), budget).unwrap()
    };

    // With no time at all it takes one step, and each goes on from the last.
    let mut left = vec![count("tasks")];
    for _ in 0..6 {
        apply(Duration::ZERO);
        left.push(count("tasks"));
    }
    assert_eq!(left, [6500, 5499, 4499, 3998, 3598, 3198, 3002]);
    assert_eq!(count("runs"), 500);

    // Once the last run has taken over their names, the others go.
    database.execute(&format!(
        "{INSERT} SELECT r.run_key, n + 10, n + 2, n, {REST} FROM gobblin_otel_runs r CROSS JOIN {} WHERE r.id = 'job-0001_500'",
        numbers(400)
    ));
    for _ in 0..4 {
        apply(Duration::from_secs(600));
    }
    assert_eq!(count("runs"), 100);
}

fn a_streamed_report_is_the_whole_report(database: &Database) {
    let long = run_with_tasks(database, 1500, "");
    database.execute(&format!(
        "UPDATE gobblin_otel_tasks SET error = '{}' WHERE number BETWEEN 700 AND 760",
        "é\"\n".repeat(4000)
    ));
    database.execute("DELETE FROM gobblin_otel_tasks WHERE number = 20");
    let mut ids = vec![long];
    for tasks in ["tasks=0", "tasks=64"] {
        ids.push(database.sandbox.run(&[tasks, "watermark=1"]).report()["job id"].as_str().unwrap().to_owned());
    }
    let (_server, url) = serve(&database.sandbox);
    for id in ids {
        let whole = history(database.settings()).report(&id).unwrap().unwrap();
        assert!(get(&format!("{url}/api/runs/{id}")).ok() == serde_json::to_string(&whole).unwrap(), "{id}");
        let printed = database.sandbox.gobblin(&["show", &id, "--json"]).code(0).stdout;
        assert!(printed == serde_json::to_string_pretty(&whole).unwrap() + "\n", "{id}");
    }
}

/// Asks for `path`, and reads no more than the status.
fn stalled_reader(url: &str, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    stream
}

fn a_report_that_fails_midway_does_not_pass_for_a_whole_one(database: &Database) {
    // This is more than the buffers of a socket hold.
    let id = run_with_tasks(database, 3000, &"x".repeat(10_000));
    let (_server, url) = serve(&database.sandbox);
    let reader = stalled_reader(&url, &format!("/api/runs/{id}"));
    let mut show = database.sandbox.spawn_gobblin(&["show", &id, "--json"]);
    assert_eq!(show.line(), "{");
    match &database.proxy {
        Some(proxy) => proxy.cut(),
        // Pruning removes both at once.
        None => database.execute("BEGIN; DELETE FROM gobblin_otel_tasks; DELETE FROM gobblin_otel_runs; COMMIT"),
    }
    let body = std::io::read_to_string(reader).unwrap();
    assert!(!body.ends_with("\r\n0\r\n\r\n") && !body.contains("omitted tasks"));
    let shown = show.finish().code(1);
    assert!(serde_json::from_str::<serde_json::Value>(&shown.stdout).is_err());
    assert_has(shown.stderr, if database.proxy.is_some() { "cannot use the history" } else { "was pruned" });
}

#[test]
#[cfg(target_os = "linux")]
fn slow_readers_hold_little_memory_and_do_not_hold_up_metrics() {
    let database = &Database::new(Kind::Sqlite);
    let id = run_with_tasks(database, 3000, &"x".repeat(10_000));
    let (server, url) = serve(&database.sandbox);
    let peak_kib = || figure(&std::fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap(), "VmHWM:");
    get(&format!("{url}/metrics")).ok();
    let before = peak_kib();
    let mut readers: Vec<_> = (0..10).map(|_| stalled_reader(&url, &format!("/api/runs/{id}"))).collect();
    assert_has(get(&format!("{url}/metrics")).ok(), "gobblin_history_running");
    let body = std::io::read_to_string(readers.pop().unwrap()).unwrap();
    assert!(body.len() > 30_000_000 && body.ends_with("\r\n0\r\n\r\n"));
    // All ten together take less than one whole report would.
    assert!(peak_kib() - before < 30_000, "{} KiB", peak_kib() - before);
}
