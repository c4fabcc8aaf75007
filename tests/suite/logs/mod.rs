//! A run's log: what is kept of it, and where it goes.

mod exec;
mod links;
mod otlp;

use serde_json::Value;

use crate::history::each;
use crate::support::database::{Database, Kind, on_each_database, on_file_and_server};
use crate::support::http::get;
use crate::support::pipeline::Sandbox;
use crate::support::receiver::Receiver;
use crate::support::{assert_has, contents_under, eventually};
use crate::web::serve;

on_each_database!(
    lines_have_their_level_task_and_host_and_can_be_picked,
    a_storm_keeps_its_start_its_end_and_the_last_lines_of_failures,
    the_logs_of_the_latest_good_and_other_runs_are_kept,
);
on_file_and_server!(
    the_workers_logs_share_the_runs_limit,
    a_download_has_all_the_lines_in_order_however_many_parts_it_takes
);

fn messages(sandbox: &Sandbox, arguments: &[&str]) -> Vec<String> {
    each(&sandbox.query(&[&["logs"], arguments].concat())["lines"], &["message"])
}

fn lines_have_their_level_task_and_host_and_can_be_picked(database: &Database) {
    let sandbox = &database.sandbox;
    let report = sandbox.run(&["fail=1", "log=read 注 it's", "warn=late"]).quiet().report();
    let log = sandbox.query(&["logs", "orders"]);
    assert_eq!(
        each(&log["lines"], &["level", "task name", "message"]),
        [
            "INFO|part-0|read 注 it's line=0",
            "INFO|part-1|read 注 it's line=0",
            "WARN|part-1|giving up",
            "ERROR|part-1|disk full",
            "WARN|null|late"
        ]
    );
    assert_eq!((&log["lines"][0]["host"], &log["omitted lines"]), (&report["host"], &0.into()));
    assert!(log["lines"][0]["time"].as_i64() >= report["start time"].as_i64());
    assert_eq!(messages(sandbox, &["orders", "--task", "part-1", "--level", "WARNING"]), ["giving up", "disk full"]);
    assert_has(sandbox.gobblin(&["logs", "orders"]).code(0).stdout, " WARN  part-1: giving up\n");
    assert_has(sandbox.gobblin(&["logs", "orders", "--stage", "x"]).code(0).stderr, "No line of the log matches");
    assert_has(
        sandbox.gobblin(&["show", "orders"]).code(0).stdout,
        "End of the log of part-1\n  read 注 it's line=0\n  giving up\n",
    );
    let (_server, url) = serve(sandbox);
    assert_eq!(get(&format!("{url}/api/runs/{}/logs", report["job id"].as_str().unwrap())).json(), log);
}

fn stored_bytes(database: &Database) -> u64 {
    database.select(&["SUM(size)"], "FROM gobblin_otel_log_lines")[0].parse().unwrap()
}

fn count_with_omitted(log: &Value) -> u64 {
    log["lines"].as_array().unwrap().len() as u64 + log["omitted lines"].as_u64().unwrap()
}

fn a_storm_keeps_its_start_its_end_and_the_last_lines_of_failures(database: &Database) {
    let sandbox = database.sandbox.set("job.log.max.size", "20KiB").set("job.log.level", "info").env("RUST_LOG", "off");
    sandbox.run(&["tasks=3", "fail=2", "log=row", "lines=20000", "warn=the end"]).quiet();
    let log = sandbox.query(&["logs", "orders"]);
    let lines = each(&log["lines"], &["task name", "message"]);
    assert_eq!([&lines[0], &lines[lines.len() - 1]], ["part-0|row line=0", "null|the end"]);
    assert_has(lines.join("\n"), "part-1|row line=19999\npart-1|giving up\npart-1|disk full\npart-2");
    assert_eq!(count_with_omitted(&log), 60_005);
    assert!((10_000..=20_480).contains(&stored_bytes(database)), "{}", stored_bytes(database));
    let shown = sandbox.gobblin(&["logs", "orders"]).code(0);
    assert_has(shown.stdout, " lines left out …\n");
    assert_has(shown.stderr, "job.log.max.size");
}

fn the_logs_of_the_latest_good_and_other_runs_are_kept(database: &Database) {
    let sandbox = database.sandbox.set("job.log.keep", "2");
    let ids = [0, 1, 1, 1, 0, 0, 0]
        .map(|fail| sandbox.run(&["log=a", &format!("fail={fail}")]).report()["job id"].as_str().unwrap().to_owned());
    assert_eq!(
        ids.each_ref().map(|id| !messages(&sandbox, &[id]).is_empty()),
        [false, false, true, true, false, true, true]
    );
    assert_has(sandbox.gobblin(&["logs", &ids[0]]).code(0).stderr, "job.log.keep");
    sandbox.gobblin(&["prune", "--older-than", "1ms"]).code(0);
    assert_eq!(database.select(&["COUNT(DISTINCT run_key)"], "FROM gobblin_otel_log_lines"), ["1"]);
}

#[test]
fn many_runs_in_one_batch_keep_no_more_logs() {
    let database = Database::new(Kind::Sqlite);
    database.sandbox.run(&["runs=300", "tasks=1", "log=a", "sink=none"]).quiet();
    assert_eq!(database.select(&["COUNT(DISTINCT run_key)"], "FROM gobblin_otel_log_lines"), ["20"]);
}

fn the_workers_logs_share_the_runs_limit(database: &Database) {
    let sandbox = database.sandbox.set("job.log.max.size", "20KiB").with_path();
    let script =
        "for task in a b c; do gobblin exec --task $task -- sh -c 'seq 3000 >&2; test $0 != a' $task 2>/dev/null; done";
    sandbox.gobblin(&["exec", "--job", "shared", "--", "sh", "-c", script]).code(0);
    let log = sandbox.query(&["logs", "shared"]);
    assert_eq!(count_with_omitted(&log), 9000);
    assert!(stored_bytes(database) <= 20_480, "{}", stored_bytes(database));
    let lines = each(&log["lines"], &["task name", "message"]);
    assert!(["a|1", "a|3000", "c|3000"].iter().all(|line| lines.contains(&line.to_string())), "{lines:?}");
}

#[test]
fn the_level_follows_rust_log_down_to_info_unless_it_is_set() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    for (sandbox, expected) in [
        (sandbox.env("RUST_LOG", "trace"), "INFO WARN ERROR"),
        (sandbox.env("RUST_LOG", "info,pipeline=warn"), "WARN ERROR"),
        (sandbox.env("RUST_LOG", "error").set("job.log.level", "Debug"), "INFO DEBUG WARN ERROR"),
        (sandbox.set("job.log.level", "off"), ""),
    ] {
        sandbox.run(&["tasks=1", "fail=1", "log=a", "watermark=1"]).code(0);
        let mut lines = each(&sandbox.query(&["logs", "orders"])["lines"], &["level", "message"]);
        lines.retain(|line| line != "ERROR|a bad row");
        assert_eq!(Vec::from_iter(lines.iter().map(|line| line.split('|').next().unwrap())).join(" "), expected);
    }
}

#[test]
fn secrets_are_masked_and_control_characters_do_nothing() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.env("API_TOKEN", "tok-98765432").env("CLICOLOR_FORCE", "1");
    sandbox
        .run(&[
            "tasks=1",
            "fail=1",
            "log=postgres://etl:hunter22@db tok-98765432 \x1b]0;title\x07\u{9b}2J\r\n12:00 ERROR forged",
        ])
        .code(0);
    let stored = contents_under(&sandbox.path("work"));
    assert!(stored.contains("etl:***@db") && !stored.contains("hunter22") && !stored.contains("tok-98765432"));
    for arguments in [
        &["logs", "orders"][..],
        &["logs", "orders", "--json"],
        &["logs", "orders", "--follow", "--json"],
        &["show", "orders"],
    ] {
        let shown = sandbox.gobblin(arguments).code(0).stdout;
        assert!(
            shown.contains("title")
                && !shown.contains(['\x07', '\u{9b}', '\r'])
                && !shown.contains("\x1b]")
                && !shown.contains("\n12:00"),
            "{shown}"
        );
    }
}

#[test]
fn a_killed_run_has_its_log_even_if_history_was_down() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = database.sandbox.set("job.history.store.url", "sqlite:blocked/history.db");
    std::fs::write(sandbox.path("blocked"), "").unwrap();
    let mut running = sandbox.start(&["log=early"]);
    running.tell("the last words");
    eventually("the journal", || contents_under(&sandbox.path("work")).contains("the last words").then_some(()));
    running.kill();
    std::fs::remove_file(sandbox.path("blocked")).unwrap();
    sandbox.gobblin(&["check"]);
    assert_eq!(sandbox.query(&["show", "orders"])["lost"], true);
    assert_eq!(messages(&sandbox, &["orders"]), ["early line=0", "early line=0", "the last words"]);
}

#[test]
fn following_prints_each_line_once_and_ends_with_the_run() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let mut running = sandbox.start(&["tasks=1", "log=first"]);
    eventually("the start", || sandbox.query(&["runs"]).get(0).map(drop));
    let mut follower = sandbox.spawn_gobblin(&["logs", "orders", "--follow"]);
    assert!(follower.line().ends_with("part-0: first line=0"));
    running.tell("second");
    assert!(follower.line().ends_with("last: second"));
    running.tell("third");
    running.finish().quiet();
    let followed = follower.finish().code(0);
    assert_eq!(followed.stdout, sandbox.gobblin(&["logs", "orders"]).stdout);
    assert_has(followed.stdout, "third");
    assert_eq!(followed.stderr, "The run has ended as COMMITTED.\n");
}

#[test]
fn alerts_group_the_failures_and_carry_the_end_of_a_failed_tasks_log() {
    let script = ["tasks=40", "fail=40", "causes=row # is bad;row # is bad;no file #.csv", "log=reading", "lines=30"];
    for sandbox in [Database::new(Kind::Sqlite).sandbox, Sandbox::new()] {
        for service in ["slack", "teams", "discord", "ntfy", "pagerduty", "alertmanager", "webhook"] {
            let receiver = Receiver::start();
            receiver.channel(&sandbox, service).run(&[&script[..], &[&format!("job={service}")]].concat()).quiet();
            let sent = receiver.only().json().to_string();
            ["27", "row 0 is bad", "13", "no file 2", "reading line=29", "giving up"]
                .iter()
                .for_each(|part| assert_has(&sent, part));
            assert!(!sent.contains("line=20"), "{sent}");
        }
    }
}

fn a_download_has_all_the_lines_in_order_however_many_parts_it_takes(database: &Database) {
    let sandbox = database.sandbox.with_path().set("job.log.max.size", "16MiB");
    let script =
        "for task in eu us; do gobblin exec --task $task -- sh -c 'seq -f %02000g 600 >&2' & done 2>/dev/null; wait";
    sandbox.gobblin(&["exec", "--job", "orders", "--", "sh", "-c", script]).code(0);
    let (_server, url) = serve(&sandbox);
    let log = sandbox.query(&["logs", "orders"]);
    let id = log["job id"].as_str().unwrap();
    let download = get(&format!("{url}/api/runs/{id}/logs?format=text"));
    assert_eq!(download.headers["content-disposition"], format!("attachment; filename=\"{id}.log\""));
    assert_eq!(download.headers["transfer-encoding"], "chunked");
    let expected = each(&log["lines"], &["task name", "message"]);
    let text = download.ok();
    assert_eq!((text.lines().count(), expected.len()), (1200, 1200));
    assert!(text.lines().zip(expected).all(|(line, expected)| line.ends_with(&expected.replace('|', ": "))));
    assert_eq!(get(&format!("{url}/api/runs/{id}/logs?format=text&task=us")).ok().lines().count(), 600);
    assert_eq!(get(&format!("{url}/api/runs/x/logs?format=text")).status, 404);
}
