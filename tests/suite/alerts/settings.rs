//! Mistakes in the settings of alerts.

use crate::support::assert_has;
use crate::support::database::{Database, Kind};
use crate::support::pipeline::Sandbox;

#[test]
fn a_fault_names_its_place_and_the_fix() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let channel = |kind: &str| format!("alert.channel.a.type={kind}\nalert.channel.a.url=http://127.0.0.1:1/s3cr3t");
    for (text, said) in [
        (
            "alert.expected.cron=30 24 * * *".to_owned(),
            "a.properties:1): `30 24 * * *` is not a schedule, as `24` is no hour",
        ),
        ("alert.expected.zone=Europe/Berln".into(), "did you mean Europe/Berlin?"),
        ("alert.when.slow=duration >> 5m".into(), "`alert.when.slow` (from"),
        ("alert.when.langsäm=duration > 5m".into(), "cannot be a name"),
        ("alert.usual.by=day".into(), "write one of run, weekday"),
        ("serve.url=jobs.example.com".into(), "write it like https://jobs.example.com"),
        ("alert.channel.a.url=http://127.0.0.1:1/s3cr3t".into(), "the channel has no type; write one of slack, teams"),
        ("alert.channel.a.type=slack".into(), "set alert.channel.a.url.file or alert.channel.a.url"),
        (
            "alert.channel.a.type=slack\nalert.channel.a.url=hooks.example.com/s3cr3t".into(),
            "not an http:// or https:// URL",
        ),
        ("alert.channel.a.type=ntfy\nalert.channel.a.url=http://127.0.0.1:1".into(), "it does not end in a topic"),
        (channel("pagerduty"), "PagerDuty needs the integration key"),
        (channel("webhook") + "\nalert.channel.a.secret=s3cr3t", "openssl rand -base64 32"),
        (channel("alertmanager") + "\nalert.channel.a.on=notification", "a pager takes only alerts"),
        (channel("slack").replace(".a.", ".email."), "`email` is the name of mail"),
        ("email.user=a\nemail.oauth.client.id=b".into(), "a login by OAuth needs email.oauth.token.url"),
    ] {
        let said_by_doctor = sandbox.config("a.properties", &text).gobblin(&["doctor"]).code(2).stderr;
        assert_has(&said_by_doctor, said);
        assert!(!said_by_doctor.contains("s3cr3t"), "{said_by_doctor}");
    }
    let without_history = Sandbox::new().set("alert.when.slow", "duration > usual(duration)");
    assert_has(without_history.run(&[]).code(1).stderr, "this rule needs earlier runs");
}

#[test]
fn a_name_that_no_run_has_had_or_no_channel_has_draws_a_warning() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    sandbox.run(&["watermark=1"]).quiet();
    sandbox.set("alert.when.bad", "rejected / records > 0.01").run(&[]).quiet();
    let mistyped = sandbox.set("alert.when.bad", "rejectd / records > 0.01");
    const WARNING: &str = "alert.when.bad uses `rejectd`, which no recent run of `orders` has had";
    assert_has(mistyped.run(&[]).code(0).stderr, WARNING);
    assert_has(sandbox.gobblin(&["alerts"]).code(0).stdout, WARNING);
    assert_has(sandbox.gobblin(&["doctor"]).code(0).stderr, WARNING);
    assert_has(sandbox.set("alert.channels", "teem").run(&[]).code(0).stderr, "names `teem`, which is not set up");
}
