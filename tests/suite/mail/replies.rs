//! What comes of each reply of a server, for each recipient.

use super::NONE;
use crate::support::database::{Database, Kind};
use crate::support::pipeline::Sandbox;
use crate::support::smtp::ScriptedServer;
use crate::support::{assert_has, eventually, files_under};

const BUSY: &str = "450 4.2.1 this mailbox is busy";
const TO_ONCALL: &str = "oncall@example.com: alert: job orders";
const TO_BUSY: &str = "busy@example.com: alert: job orders";

fn with_history(server: &ScriptedServer) -> Sandbox {
    server.alerting(&Database::new(Kind::Sqlite).sandbox)
}

#[test]
fn a_busy_recipient_gets_the_mail_later_and_nobody_gets_it_twice() {
    for (has_history, reply) in [(true, BUSY), (false, "421 4.7.0 try later")] {
        let server = ScriptedServer::start();
        let sandbox = if has_history { with_history(&server) } else { server.alerting(&Sandbox::new()) };
        let sandbox = sandbox.set("email.tos", "oncall@example.com, busy@example.com, late@example.com");
        server.reply(&[("busy@", reply), ("late@", BUSY)]);
        let said = sandbox.run(&["fail=1"]).code(0).stderr;
        assert_has(&said, "has yet to reach busy@example.com, late@example.com");
        assert_has(&said, "1 mail had to be kept for a later try");
        assert_eq!(server.take(), [TO_ONCALL]);

        server.reply(&[("late@", BUSY)]);
        assert_has(sandbox.gobblin(&["check"]).code(1).stdout, "has yet to reach late@example.com (");
        assert_eq!(server.take(), [TO_BUSY]);
        server.reply(&[]);
        sandbox.run(&[]).quiet();
        sandbox.gobblin(&["check"]).code(0);
        assert_eq!(server.take(), ["late@example.com: alert: job orders"]);
    }
}

#[test]
fn a_running_process_tries_again_by_itself_and_the_recovery_follows_the_alert() {
    let server = ScriptedServer::start();
    let sandbox = with_history(&server).set("email.recovery.enabled", "true");
    server.reply(&[("<end>", "451 4.7.1 greylisted")]);
    sandbox.run(&["fail=1"]).code(0);
    let running = sandbox.start(&[]);
    server.reply(&[]);
    assert_eq!(eventually("the alert", || server.take().pop()), TO_ONCALL);
    running.finish().quiet();
    assert_eq!(server.take(), ["oncall@example.com: recovery: job orders"]);
}

#[test]
fn a_mail_that_is_taken_with_a_bare_code_is_not_sent_again() {
    for reply in ["250", "250-queued\r\n250"] {
        let server = ScriptedServer::start();
        server.reply(&[("<end>", reply)]);
        let sandbox = server.alerting(&Sandbox::new());
        sandbox.run(&["fail=1"]).quiet();
        sandbox.gobblin(&["check"]).code(0);
        assert_eq!(server.take(), [TO_ONCALL]);
    }
}

#[test]
fn one_jobs_trouble_holds_up_no_other() {
    let server = ScriptedServer::start();
    let sections = "[jobs.invoices]\nemail.tos = 'busy@example.com'\n[jobs.jobs]\nemail.from = 'busy@example.com'";
    let sandbox = with_history(&server).config("a.toml", sections).set("alert.expected.every", "10ms");
    // An outage leaves all three alerts waiting.
    server.reply(&[("EHLO", "421 4.3.2 shutting down")]);
    for job in ["job=invoices", "job=jobs", "job=orders"] {
        sandbox.set("shutdown.timeout", "1s").run(&[job, "fail=1", "sink=none"]).code(0);
    }
    server.reply(&[("busy@", BUSY)]);
    for expected in [&[TO_ONCALL; 2][..], &[]] {
        // Each job has failed, and is overdue too.
        assert_eq!(sandbox.gobblin(&["check"]).code(1).stdout.matches("deferred: ").count(), 4);
        assert_eq!(server.take(), expected);
    }
    server.reply(&[]);
    sandbox.gobblin(&["check"]).code(1);
    assert_eq!(server.take().len(), 4);
    sandbox.gobblin(&["check"]).code(0);
}

#[test]
fn only_a_mail_that_reached_someone_starts_the_quiet_interval() {
    for refusal in [("<end>", "554 5.7.1 refused"), ("RCPT", "550 5.1.1 unknown"), ("EHLO", "554 go away")] {
        let server = ScriptedServer::start();
        let sandbox = with_history(&server).set("email.alert.repeat.interval", "1h");
        server.reply(&[refusal]);
        assert_has(sandbox.run(&["fail=1"]).stderr, "set aside");
        server.reply(&[("gone@", "550 5.1.1 unknown")]);
        sandbox.set("email.tos", "gone@example.com, oncall@example.com").run(&["fail=1"]);
        assert_eq!(server.take(), [TO_ONCALL]);
        sandbox.run(&["fail=1"]).quiet();
        assert_eq!(server.take(), NONE);
    }
}

#[test]
fn a_deferred_mail_is_set_aside_when_it_is_refused_or_five_days_old() {
    for (reply, age_days, reason) in [("550 5.1.1 unknown", 0, "5.1.1 unknown"), (BUSY, 6, "deferred for five days")] {
        let server = ScriptedServer::start();
        let sandbox = server.alerting(&Sandbox::new());
        server.reply(&[("RCPT", BUSY)]);
        sandbox.run(&["fail=1"]).code(0);
        let file =
            files_under(&sandbox.path("work/alerts")).into_iter().find(|file| file.extension().is_some()).unwrap();
        let mut rows: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let queued_ms = &mut rows["job"]["deliveries"][0]["queued_ms"];
        *queued_ms = (queued_ms.as_i64().unwrap() - age_days * 86_400_000).into();
        std::fs::write(&file, rows.to_string()).unwrap();
        server.reply(&[("RCPT", reply)]);
        let findings = sandbox.gobblin(&["check"]).code(1).stdout;
        assert!(findings.starts_with("set aside: ") && findings.contains(reason), "{findings}");
    }
}

#[test]
fn the_greeting_and_international_domains_suit_a_strict_server() {
    let server = ScriptedServer::start();
    let sandbox = server.alerting(&Sandbox::new()).set("email.from", "Jürgen <etl@BÜCHER.example>");
    sandbox.set("email.tos", "oncall@例え.テスト, Ops <ops@bücher.example>").run(&["fail=1"]).quiet();
    let commands = server.commands();
    assert!(commands[0].starts_with("EHLO ") && commands[0].contains('.'), "{commands:?}");
    let envelope = [
        "MAIL FROM:<etl@xn--bcher-kva.example>",
        "RCPT TO:<oncall@xn--r8jz45g.xn--zckzah>",
        "RCPT TO:<ops@xn--bcher-kva.example>",
    ];
    assert_eq!(commands[1..4], envelope);
}

#[test]
fn each_refusal_names_its_own_fix() {
    let server = ScriptedServer::start();
    let sandbox = server.alerting(&Sandbox::new());
    for (command, reply, fix) in [
        ("MAIL", "530 5.7.0 Must issue a STARTTLS command first", "write email.tls=starttls"),
        ("RCPT", "530 5.7.0 Authentication required", "set email.user and email.password"),
        ("RCPT", "554 5.7.1 Relay access denied", "set email.user and email.password"),
        ("RCPT", "553 5.7.1 Sender address rejected", "may send as email.from"),
        ("RCPT", "450 4.2.1 busy", "busy"),
        ("RCPT", "550 5.1.1 User unknown", "check email.tos"),
        ("RCPT", "504 5.5.2 Helo command rejected", "host name that the DNS knows"),
        ("<end>", "552 5.3.4 Message too big", "500 kB"),
    ] {
        server.reply(&[(command, reply)]);
        let shown = sandbox.gobblin(&["doctor", "--send-test-mail"]).code(1).stdout;
        assert!(shown.trim_end().ends_with(fix), "{reply}: {}", shown.lines().last().unwrap());
    }
}
