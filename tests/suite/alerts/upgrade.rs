//! An upgrade from what release 0.1 stored of alerts. `scripts/dump-alerts` has made the fixture.

use std::collections::BTreeSet;

use serde_json::Value;

use super::NONE;
use crate::history::each;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::receiver::Receiver;
use crate::support::smtp::ScriptedServer;
use crate::support::{files_under, project_file};

on_each_database!(an_upgrade_neither_repeats_nor_drops_an_alert);

const FIXTURE: &str = "tests/fixtures/v2/alerts";

fn read(path: &str) -> String {
    std::fs::read_to_string(project_file(path)).unwrap()
}

/// Gives `database` the tables of version 2 with the fixture's jobs alone, and its `work.dir` the fixture's files.
pub fn restore(database: &Database) {
    database.execute(&read(&format!("tests/fixtures/v2/dumps/{}.sql", format!("{:?}", database.kind).to_lowercase())));
    let emptied = ["tasks", "workers", "runs", "jobs", "job_controls", "totals"];
    let mut statements = Vec::from(emptied.map(|table| format!("DELETE FROM gobblin_otel_{table}")));
    let backslash = if matches!(database.kind, Kind::Sqlite | Kind::Postgres) { r"\" } else { r"\\" };
    let literal = |value: &Value| match value {
        Value::String(text) => format!("'{}'", text.replace('\'', "''").replace('\\', backslash)),
        other => other.to_string(),
    };
    for line in read(&format!("{FIXTURE}/rows.jsonl")).lines() {
        let (table, row): (String, serde_json::Map<String, Value>) = serde_json::from_str(line).unwrap();
        let columns = Vec::from_iter(row.keys().cloned()).join(", ");
        let values = Vec::from_iter(row.values().map(literal)).join(", ");
        statements.push(format!("INSERT INTO gobblin_otel_{table} ({columns}) VALUES ({values})"));
    }
    database.execute(&statements.join(";\n"));
    let fixture = project_file(FIXTURE);
    for file in files_under(&fixture.join("work")) {
        let copy = database.sandbox.path("").join(file.strip_prefix(&fixture).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
}

/// The keys of the incidents that the release has left open.
pub fn open_keys() -> BTreeSet<String> {
    read(&format!("{FIXTURE}/open-keys.txt")).lines().map(String::from).collect()
}

/// The settings of the `gobblin check` that the release ran.
pub const CHECK_SECTION: &str = "jobs.checked.alert.min.records = 5\n";

/// Gives each job whose alert was sent a good run.
pub fn recover(sandbox: &Sandbox) {
    for job in ["job=failing", "job=late", "job=few", "job=checked"] {
        sandbox.set("alert.expected.every", "").run(&[job, "sink=none"]).code(0);
    }
    sandbox
        .set("job.history.store.enabled", "false")
        .set("email.recovery.enabled", "false")
        .run(&["job=plain", "sink=none"])
        .code(0);
}

fn an_upgrade_neither_repeats_nor_drops_an_alert(database: &Database) {
    restore(database);
    let ([chat, pager], mail) = ([(); 2].map(|()| Receiver::start()), ScriptedServer::start());
    let sandbox = mail.alerting(&pager.channel(&chat.channel(&database.sandbox, "slack"), "pagerduty"));
    let sandbox = sandbox.set("email.recovery.enabled", "true");
    let checker = sandbox.config("check.toml", CHECK_SECTION);

    checker.gobblin(&["check"]).code(1);
    assert_eq!(pager.titles(), NONE);
    assert_eq!(chat.titles(), ["unsent failed", "unsent has succeeded again"]);
    // The release mailed nothing on a rule from a section of `check`. An alert that it deferred comes after its
    // recovery, so whoever gets that late gets the recovery once more.
    let late = ["busy@example.com: alert: job unsent", "busy@example.com: recovery: job unsent"];
    assert_eq!(mail.take(), [&["oncall@example.com: alert: job checked"][..], &late].concat());
    checker.gobblin(&["check"]).code(0);
    let open = each(&sandbox.query(&["alerts"])["open"], &["job name", "name", "failures"]);
    let expected = [
        "failing|failure|2",
        "held|failure|1",
        "plain|failure|1",
        "late|overdue|0",
        "checked|few_records|0",
        "few|few_records|0",
    ];
    assert_eq!(open, expected);

    recover(&sandbox);
    let events: Vec<_> = pager.take().iter().map(|request| request.json()).collect();
    assert!(events.iter().all(|event| event["event_action"] == "resolve"), "{events:?}");
    assert_eq!(
        BTreeSet::from_iter(events.iter().map(|event| event["dedup_key"].as_str().unwrap().to_owned())),
        open_keys()
    );
    assert_eq!((events.len(), chat.titles().len(), mail.take().len()), (5, 5, 4));

    sandbox.gobblin(&["snooze", "held", "--clear"]).code(0);
    checker.gobblin(&["check"]).code(1);
    assert_eq!(
        [pager.titles(), chat.titles(), mail.take()].concat(),
        ["trigger held failure", "held failed", "oncall@example.com: alert: job held"]
    );
}
