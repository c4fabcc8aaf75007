//! Each message goes once and in order, whatever is down.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use super::{FAILED, NONE, RECOVERED};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::receiver::Receiver;
use crate::support::smtp::ScriptedServer;
use crate::support::{assert_has, eventually};

on_each_database!(
    an_outage_loses_nothing_keeps_the_order_and_holds_up_no_other_channel,
    a_killed_run_gives_one_alert_whoever_notices,
    a_rule_that_history_cannot_judge_is_judged_later,
);

fn an_outage_loses_nothing_keeps_the_order_and_holds_up_no_other_channel(database: &Database) {
    let [chat, pager] = [(); 2].map(|()| Receiver::start());
    let sandbox = pager.channel(&chat.channel(&database.sandbox, "slack"), "pagerduty");
    sandbox.run(&[]).quiet();
    chat.answer_with(Some((503, "")));
    let hurried = sandbox.set("shutdown.timeout", "3s");
    for end in ["end=err", "end=ok", "end=err"] {
        assert_has(hurried.run(&[end]).stderr, "the channel `slack` did not take");
    }
    assert_has(sandbox.gobblin(&["check"]).code(1).stdout, "the channel `slack`: HTTP 503");
    assert_eq!(pager.titles(), ["trigger orders failure", "resolve orders failure", "trigger orders failure"]);
    assert_has(sandbox.gobblin(&["alerts"]).code(0).stdout, "slack: orders has succeeded again");
    assert_has(
        sandbox.gobblin(&["jobs", "--attention", "undelivered"]).code(0).stdout,
        "`slack` has not taken \"orders failed\"",
    );

    chat.answer_with(None);
    sandbox.run(&["runs=2", "fail=1"]).code(0);
    sandbox.run(&[]).quiet();
    let again = ["orders failed: 2 failures in a row", "orders failed: 3 failures in a row"];
    assert_eq!(chat.titles(), [FAILED, RECOVERED, FAILED, again[0], again[1], RECOVERED]);
    assert_eq!(sandbox.gobblin(&["check"]).code(0).stdout, "");
    assert_eq!(chat.titles(), NONE);
}

fn a_killed_run_gives_one_alert_whoever_notices(database: &Database) {
    let receiver = Receiver::start();
    let sandbox = receiver.channel(&database.sandbox, "slack").set("job.heartbeat.interval", "200ms");
    let check_twice = || [(); 2].map(|()| sandbox.spawn_gobblin(&["check"])).map(|check| check.finish());
    let running = sandbox.start(&["sink=none"]);
    eventually("the start", || sandbox.gobblin(&["show", "orders"]).stdout.contains("1 running").then_some(()));
    running.kill();
    // Its journal is out of sight until its heartbeat has been missed.
    std::fs::rename(sandbox.path("work/journal"), sandbox.path("elsewhere")).unwrap();
    eventually("the deadline", || (sandbox.query(&["runs"])[0]["lost"] == true).then_some(()));
    assert_eq!(sandbox.query(&["jobs"])[0]["attention"][0]["reason"], "lost");
    check_twice();
    std::fs::rename(sandbox.path("elsewhere"), sandbox.path("work/journal")).unwrap();
    check_twice();
    sandbox.run(&[]).quiet();
    assert_eq!(receiver.titles(), ["orders was lost", RECOVERED]);
}

fn a_rule_that_history_cannot_judge_is_judged_later(database: &Database) {
    let receiver = Receiver::start();
    let mail = ScriptedServer::start();
    let sandbox = mail.alerting(&receiver.channel(&database.sandbox, "slack")).set("alert.volume.drop", "0.5");
    let sandbox = sandbox.set("email.recovery.enabled", "true");
    sandbox.run(&["runs=3", "records=100"]).quiet();
    let without_history = |script: &[&str]| {
        let mut lock = database.proxy.is_none().then(|| database.sqlite());
        lock.iter_mut()
            .for_each(|lock| diesel::connection::SimpleConnection::batch_execute(lock, "BEGIN IMMEDIATE").unwrap());
        database.proxy.iter().for_each(|proxy| proxy.cut());
        assert_has(sandbox.set("shutdown.timeout", "4s").run(script).stderr, "kept in the journal");
        database.proxy.iter().for_each(|proxy| proxy.mend());
    };
    const SHRUNK: &str = "orders committed, but with too little data";
    const MAILS: [&str; 2] = ["oncall@example.com: alert: job orders", "oncall@example.com: recovery: job orders"];
    without_history(&["records=1"]);
    assert_eq!((receiver.titles(), mail.take()), (vec![], vec![]));
    // The drop is over by the time that anyone can judge it.
    sandbox.run(&["records=100"]).code(0);
    sandbox.gobblin(&["check"]);
    assert_eq!(receiver.titles(), [SHRUNK, RECOVERED]);
    assert_eq!(mail.take(), MAILS);

    // A failure does not wait for history, and what was sent without it is still answered.
    without_history(&["end=err"]);
    assert_eq!(receiver.titles(), [FAILED]);
    sandbox.gobblin(&["check"]);
    sandbox.run(&["records=100"]).quiet();
    assert_eq!(receiver.titles(), [RECOVERED]);
    assert_eq!(mail.take(), MAILS);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_drop_in_volume_is_told_from_100_ms_away_on_postgres() {
    let receiver = Receiver::start();
    let mail = ScriptedServer::start();
    let database = Database::new(Kind::Postgres);
    let sandbox = mail.alerting(&receiver.channel(&database.sandbox, "slack")).set("alert.volume.drop", "0.5");
    sandbox.run(&["runs=3", "records=100"]).quiet();
    database.proxy().set_delay(Duration::from_millis(100));
    sandbox.set("shutdown.timeout", "").run(&["records=1"]).code(0);
    sandbox.gobblin(&["check"]);
    assert_eq!(receiver.titles(), ["orders committed, but with too little data"]);
    assert_eq!(mail.take(), ["oncall@example.com: alert: job orders"]);
}

#[test]
fn a_channel_needs_no_history() {
    let receiver = Receiver::start();
    let sandbox = receiver.channel(&Sandbox::new(), "pagerduty").set("alert.when.small", "records < 5");
    for script in ["end=ok", "fail=1", "records=1", "end=ok", "end=ok"] {
        sandbox.run(&[script]).quiet();
        sandbox.gobblin(&["check"]).code(0);
    }
    let expected =
        ["trigger orders failure", "trigger orders rule.small", "resolve orders failure", "resolve orders rule.small"];
    assert_eq!(receiver.titles(), expected);
}

#[test]
fn a_process_that_ends_in_the_midst_of_sending_holds_up_nothing() {
    let receiver = Receiver::start();
    let sandbox = receiver.channel(&Database::new(Kind::Sqlite).sandbox, "slack");
    receiver.proxy.set_delay(Duration::from_secs(60));
    assert_has(sandbox.set("shutdown.timeout", "2s").run(&["end=err"]).stderr, "no answer within shutdown.timeout");
    receiver.proxy.cut();
    receiver.proxy.set_delay(Duration::ZERO);
    receiver.proxy.mend();
    sandbox.gobblin(&["check"]).code(1);
    assert_eq!(receiver.titles(), [FAILED]);
}

#[test]
fn a_recovery_that_outlasts_the_shutdown_is_said_and_sent_later() {
    let receiver = Receiver::start();
    let sandbox = receiver.channel(&Database::new(Kind::Sqlite).sandbox, "slack");
    sandbox.run(&["end=err"]);
    assert_eq!(receiver.titles(), [FAILED]);
    // Unlike a failure, a recovery is sent after the channel has taken the run's ending.
    receiver.proxy.set_delay(Duration::from_secs(60));
    let said = sandbox.set("shutdown.timeout", "5s").run(&[]).code(0).stderr;
    assert_has(&said, "the channel `slack` did not take");
    assert_has(&said, "for the next run or `gobblin check`");
    receiver.proxy.cut();
    receiver.proxy.set_delay(Duration::ZERO);
    receiver.proxy.mend();
    assert_has(sandbox.gobblin(&["check"]).stdout, "sent: orders has succeeded again");
    assert_eq!(receiver.titles(), [RECOVERED]);
}

#[test]
fn an_alert_that_reaches_a_pager_after_its_recovery_is_resolved_again() {
    let (database, pager) = (Database::new(Kind::Sqlite), Receiver::start());
    let sandbox = pager.channel(&database.sandbox, "pagerduty");
    pager.proxy.set_delay(Duration::from_secs(600));
    let failing = sandbox.set("shutdown.timeout", "60s").spawn(&["end=err"]);
    let request = eventually("the request", || {
        Some(pager.proxy.heard.lock().unwrap().clone()).filter(|bytes| bytes.ends_with(b"}"))
    });
    failing.kill();
    pager.proxy.set_delay(Duration::ZERO);
    sandbox.run(&[]).code(0);
    sandbox.gobblin(&["check"]);
    let mut network = TcpStream::connect(("127.0.0.1", pager.proxy.port)).unwrap();
    network.write_all(&request).unwrap();
    assert_has(std::io::read_to_string(network).unwrap(), "HTTP/1.1 200");
    assert_eq!(pager.titles(), ["trigger orders failure", "resolve orders failure", "trigger orders failure"]);

    database.pass_the_wait_for_unanswered_requests();
    sandbox.gobblin(&["check"]).code(1);
    sandbox.gobblin(&["check"]).quiet();
    assert_eq!(pager.titles(), ["resolve orders failure"]);
}

#[test]
fn what_is_refused_is_set_aside_and_can_be_sent_again() {
    let receiver = Receiver::start();
    let mail = ScriptedServer::start();
    let sandbox = mail.alerting(&receiver.channel(&Database::new(Kind::Sqlite).sandbox, "pagerduty"));
    let refuse = |refuses: bool| {
        receiver.answer_with(refuses.then_some((403, "")));
        mail.reply(if refuses { &[("RCPT", "550 no such user")] } else { &[] });
    };
    refuse(true);
    assert_has(sandbox.run(&["end=err"]).stderr, "set aside for `gobblin check --resend`: HTTP 403");
    refuse(false);
    assert_eq!(sandbox.gobblin(&["check"]).code(1).stdout.matches("set aside: ").count(), 2);
    let concerns = crate::history::each(&sandbox.query(&["jobs"])[0]["attention"], &["reason", "name"]);
    assert_eq!(concerns, ["failed|failure", "undelivered|email", "undelivered|pagerduty"]);
    sandbox.run(&[]).quiet();
    assert_eq!(receiver.titles(), ["resolve orders failure"]);

    // The late trigger must not stay open.
    sandbox.gobblin(&["check", "--resend"]).code(1);
    assert_eq!(receiver.titles(), ["trigger orders failure", "resolve orders failure"]);
    assert_eq!(mail.take(), ["oncall@example.com: alert: job orders"]);
    sandbox.gobblin(&["check"]).code(0);

    refuse(true);
    sandbox.run(&["end=err"]);
    assert_has(sandbox.gobblin(&["prune", "--stranded"]).code(0).stdout, "2 set-aside updates");
    sandbox.gobblin(&["check"]).code(0);
}

#[test]
fn an_outage_of_many_jobs_gives_a_chat_few_messages_and_a_pager_each_despite_its_rate_limit() {
    let [chat, pager] = [(); 2].map(|()| Receiver::start());
    pager.limit_rate(10);
    let database = Database::new(Kind::Sqlite);
    let sections: String = (0..50).map(|number| format!("jobs.j{number:02}.alert.expected.every = '1h'\n")).collect();
    let sandbox = pager.channel(&chat.channel(&database.sandbox, "slack"), "pagerduty").config("a.toml", sections);
    sandbox.gobblin(&["check"]).code(0);
    database.let_time_pass(2 * 3_600_000);
    sandbox.gobblin(&["check"]).code(1);
    sandbox.gobblin(&["check"]).code(0);
    assert_eq!(pager.titles(), Vec::from_iter((0..50).map(|number| format!("trigger j{number:02} overdue"))));
    assert!(pager.throttled() > 0);
    let messages: Vec<_> = chat.take().into_iter().map(|request| request.body).collect();
    assert_eq!(messages.len(), 11);
    (0..50).for_each(|number: usize| assert_has(&messages[number.min(10)], &format!("j{number:02} has not run")));
}

#[test]
#[cfg(unix)]
fn an_alert_that_was_sent_while_the_disk_was_full_is_resolved() {
    for sandbox in [Database::new(Kind::Sqlite).sandbox, Sandbox::new()] {
        let pager = Receiver::start();
        let sandbox = pager.channel(&sandbox, "pagerduty").with_path();
        sandbox.run(&[]).quiet();
        let full = sandbox.set("shutdown.timeout", "5s");
        full.launch(full.command("sh", &["-c", "ulimit -f 0; exec pipeline fail=1"])).finish().code(0);
        let trigger = pager.only().json();
        sandbox.run(&[]).quiet();
        let resolve = pager.only().json();
        assert_eq!((&resolve["event_action"], &resolve["dedup_key"]), (&"resolve".into(), &trigger["dedup_key"]));
    }
}

#[test]
#[cfg(unix)]
fn a_check_hands_over_what_was_sent_from_a_full_disk_so_that_a_run_on_any_host_resolves_it() {
    let (database, pager) = (Database::new(Kind::Sqlite), Receiver::start());
    let sandbox = pager.channel(&database.sandbox, "pagerduty").with_path();
    let sandbox = sandbox.set("job.history.store.url", format!("sqlite:{}", sandbox.path("history.db").display()));
    // The name takes several files to spell.
    let job = format!("job={}", "é".repeat(60));
    sandbox.run(&[&job]).quiet();
    let full = sandbox.set("work.dir", sandbox.path("second")).set("shutdown.timeout", "5s");
    full.launch(full.command("sh", &["-c", &format!("ulimit -f 0; exec pipeline {job} fail=1")])).finish().code(0);
    let trigger = pager.only().json();
    full.gobblin(&["check"]);
    assert_eq!(crate::history::each(&sandbox.query(&["alerts"])["open"], &["name"]), ["failure"]);
    sandbox.run(&[&job]).quiet();
    let resolve = pager.only().json();
    assert_eq!((&resolve["event_action"], &resolve["dedup_key"]), (&"resolve".into(), &trigger["dedup_key"]));
}
