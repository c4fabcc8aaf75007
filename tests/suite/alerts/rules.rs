//! Each rule, from its setting to its message.

use super::{FAILED, NONE, RECOVERED, let_minutes_pass};
use crate::history::each;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::receiver::Receiver;
use crate::support::smtp::ScriptedServer;
use crate::support::{assert_has, eventually};

on_each_database!(
    rules_on_figures_compare_stages_and_the_usual,
    a_snooze_holds_messages_and_a_retirement_closes_alerts,
    a_long_series_of_failures_is_counted_whole,
    an_alert_outlasts_retention_and_is_resolved_by_hand_or_by_its_source,
);

fn rules_on_figures_compare_stages_and_the_usual(database: &Database) {
    let receiver = Receiver::start();
    let mail = ScriptedServer::start();
    let settings = "[jobs.orders]\nalert.when.rows_lost = 'load.records < 0.99 * extract.records'\n\
                    alert.when.Big-Load = 'load.records > 2 * usual(load.records)'";
    let sandbox = mail.alerting(&receiver.channel(&database.sandbox, "slack")).config("a.toml", settings);
    sandbox.run(&["runs=3", "stages=extract:100,load:99"]).quiet();
    sandbox.run(&["stages=extract:1000,load:970"]).quiet();
    let text = receiver.only().json()["blocks"][1]["text"]["text"].as_str().unwrap().to_owned();
    assert_eq!(
        text,
        "It broke the rule load.records &gt; 2 * usual(load.records), with load.records = 970, usual(load.records) = 99 (alert.when.big_load).\n\
         It broke the rule load.records &lt; 0.99 * extract.records, with load.records = 970, extract.records = 1,000 (alert.when.rows_lost)."
    );
    assert_eq!(mail.take(), ["oncall@example.com: alert: job orders"]);
    // A reader without those settings finds the rules in the run.
    assert_eq!(each(&database.sandbox.query(&["alerts"])["open"], &["name"]), ["rule.big_load", "rule.rows_lost"]);
    sandbox.gobblin(&["check"]).code(0);
    sandbox.run(&["stages=extract:100,load:100"]).quiet();
    assert_eq!(receiver.titles(), [RECOVERED]);
}

fn a_snooze_holds_messages_and_a_retirement_closes_alerts(database: &Database) {
    let receiver = Receiver::start();
    let mail = ScriptedServer::start();
    let sandbox = mail.alerting(&receiver.channel(&database.sandbox, "slack")).set("alert.expected.every", "1h");
    let after = |arguments: &[&str]| {
        sandbox.gobblin(arguments).code(0);
        sandbox.gobblin(&["check"]);
        (receiver.titles(), mail.take().len())
    };
    sandbox.run(&[]).quiet();
    assert_has(sandbox.gobblin(&["snooze", "order", "4h"]).code(1).stderr, "did you mean `orders`?");
    assert_eq!(after(&["snooze", "orders", "4h"]), (vec![], 0));
    for script in ["fail=1", "end=ok", "fail=1"] {
        sandbox.run(&[script]).quiet();
    }
    assert_eq!(after(&["alerts"]), (vec![], 0));
    assert_eq!(each(&sandbox.query(&["alerts"])["unsent"], &["channel"]), ["email", "slack"]);
    assert_eq!(after(&["snooze", "orders", "--clear"]), (vec![FAILED.to_owned()], 1));

    let_minutes_pass(database, 67);
    assert_eq!(after(&["retire", "orders"]), (vec!["orders is no longer watched".to_owned()], 0));
    assert_eq!(sandbox.query(&["jobs"]), serde_json::json!([]));
    let running = sandbox.start(&[]);
    eventually("its return", || sandbox.query(&["jobs"]).get(0).filter(|job| job["job state"] == "RUNNING").map(drop));
    assert_has(sandbox.gobblin(&["retire", "orders"]).code(1).stderr, "is running");
    running.finish().quiet();
    assert_eq!(after(&["jobs"]), (vec![], 0));
}

fn a_long_series_of_failures_is_counted_whole(database: &Database) {
    let receiver = Receiver::start();
    let sandbox = receiver.channel(&database.sandbox, "slack").set("job.max.failures", "25");
    sandbox.gobblin(&["migrate"]).code(0);
    sandbox.run(&["runs=3", "fail=1"]).quiet();
    sandbox.run(&[]).quiet();
    sandbox.run(&["runs=25", "fail=1"]).quiet();
    assert_eq!(receiver.titles(), ["orders failed: 25 failures in a row"]);
    assert_eq!(sandbox.query(&["jobs"])[0]["attention"][0]["failures"], 25);
    sandbox.gobblin(&["check"]).code(0);
}

fn an_alert_outlasts_retention_and_is_resolved_by_hand_or_by_its_source(database: &Database) {
    let pager = Receiver::start();
    let sandbox = pager.channel(&database.sandbox, "pagerduty").set("job.max.failures", "3");
    sandbox.gobblin(&["migrate"]).code(0);
    for _ in 0..3 {
        sandbox.set("job.history.retention", "10ms").run(&["fail=1"]).quiet();
    }
    assert_eq!(pager.titles(), ["trigger orders failure"]);
    assert_eq!(sandbox.query(&["runs"]).as_array().unwrap().len(), 2);
    assert_has(sandbox.gobblin(&["resolve", "orders", "--alert", "stall"]).code(1).stderr, "it has failure");
    sandbox.gobblin(&["resolve", "orders", "--note", "loaded by hand"]).code(0);
    assert_eq!(pager.titles(), ["resolve orders failure"]);
    assert_has(sandbox.gobblin(&["resolve", "orders"]).code(1).stderr, "has no open alert");

    sandbox.run(&[]).quiet();
    sandbox.config("a.toml", "jobs.orders.alert.min.records = 1000").gobblin(&["check"]).code(1);
    sandbox.gobblin(&["check"]).code(0);
    let open = each(&database.sandbox.query(&["alerts"])["open"], &["name", "rule", "rule source"]);
    assert_eq!(open, ["few_records|alert.min.records = 1000|check"]);
    sandbox.config("a.toml", "jobs.orders.alert.min.records = ''").gobblin(&["check"]).code(1);
    assert_eq!(pager.titles(), ["trigger orders few_records", "resolve orders few_records"]);

    sandbox.gobblin(&["retire", "orders"]).code(0);
    let past = each(&sandbox.query(&["alerts", "--past"])["past"], &["job name", "alert", "resolution"]);
    assert_eq!(
        past,
        ["orders|few_records|Its rule was withdrawn.", "orders|failure|It was resolved by hand: loaded by hand"]
    );
    let (_server, url) = crate::web::serve(&database.sandbox);
    assert_has(crate::support::http::get(&format!("{url}/job?name=orders")).ok(), "loaded by hand");
}

#[test]
fn a_cron_schedule_goes_by_the_zone_of_the_last_run() {
    let receiver = Receiver::start();
    let database = Database::new(Kind::Sqlite);
    database.sandbox.env("TZ", "Asia/Kathmandu").run(&[]).quiet();
    let checker =
        receiver.channel(&database.sandbox, "slack").config("a.toml", "jobs.orders.alert.expected.cron = '0 * * * *'");
    let next_ms = checker.query(&["jobs"])[0]["next expected start time"].as_i64().unwrap();
    assert_eq!(next_ms % 3_600_000, 15 * 60_000);
    checker.gobblin(&["check"]).code(0);
    let_minutes_pass(&database, 80);
    assert_has(checker.gobblin(&["check"]).code(1).stdout, "sent: orders has not run, to the channel `slack`");
    assert_has(receiver.only().body, ":00:00 +0545, with a grace of 10m");
    checker.gobblin(&["check"]).code(0);
}

#[test]
fn a_check_that_stays_running_reminds_until_the_trouble_ends() {
    let receiver = Receiver::start();
    let mail = ScriptedServer::start();
    let database = Database::new(Kind::Sqlite);
    let sandbox = mail.alerting(&receiver.channel(&database.sandbox, "slack")).set("alert.remind.every", "500ms");
    sandbox.run(&["fail=1"]).quiet();
    assert_eq!((receiver.titles(), mail.take().len()), (vec![FAILED.to_owned()], 1));
    let mut check = sandbox.spawn_gobblin(&["check", "--every", "100ms"]);
    for said in ["sent: Reminder: orders failed", "mailed: Gobblin alert: job orders has failed 1 time"].repeat(2) {
        while !check.line().starts_with(said) {}
    }
    sandbox.run(&[]).quiet();
    check.kill();
    assert_eq!(receiver.titles().last().unwrap(), RECOVERED);
    sandbox.gobblin(&["check"]);
    assert_eq!(sandbox.query(&["alerts"])["open"], serde_json::json!([]));
}

#[test]
fn a_long_or_stalled_run_is_open_until_it_ends() {
    let receiver = Receiver::start();
    let sandbox = receiver.channel(&Database::new(Kind::Sqlite).sandbox, "pagerduty");
    for (rule, name, reason) in
        [("alert.max.duration", "duration", "too long"), ("alert.stall.after", "stall", "stalled")]
    {
        let running = sandbox.set("alert.max.duration", "").set(rule, "500ms").start(&[]);
        assert_eq!(eventually("the alert", || receiver.titles().pop()), format!("trigger orders {name}"));
        sandbox.gobblin(&["check"]).code(0);
        assert_eq!(each(&sandbox.query(&["jobs"])[0]["attention"], &["reason"]), [reason]);
        running.finish().quiet();
        assert_eq!(receiver.titles(), [format!("resolve orders {name}")]);
    }
}

#[test]
fn a_job_picks_its_channels_and_a_channel_its_messages() {
    let receiver = Receiver::start();
    let mail = ScriptedServer::start();
    let sandbox =
        mail.alerting(&receiver.channel(&receiver.channel(&Database::new(Kind::Sqlite).sandbox, "slack"), "pagerduty"));
    let settings = "alert.channel.slack.on = ['notification']\njobs.orders.alert.channels = ['Slack']\njobs.silent.alert.channels = []";
    let sandbox = sandbox.config("a.toml", settings);
    for script in [["job=orders", "fail=1"], ["job=orders", "fail=0"], ["job=silent", "fail=1"]] {
        sandbox.run(&script).quiet();
    }
    sandbox.gobblin(&["check"]).code(0);
    assert_eq!(receiver.titles(), [FAILED, "orders committed"]);
    assert_eq!(mail.take(), NONE);
}
