//! The server decides and sends. A pipeline does so only while the server is out of reach.

use crate::history::fields;
use crate::support::database::{Database, Kind};
use crate::support::pipeline::Sandbox;
use crate::support::receiver::Receiver;
use crate::support::server::Server;
use crate::support::smtp::ScriptedServer;
use crate::support::{assert_has, eventually};

/// The action and the key of each event for PagerDuty, once there are so many.
fn pages(receiver: &Receiver, count: usize) -> Vec<String> {
    let mut pages = Vec::new();
    eventually("the pages", || {
        pages.extend(receiver.take().iter().map(|request| fields(&request.json(), &["event_action", "dedup_key"])));
        (pages.len() >= count).then_some(())
    });
    pages
}

fn fail_without_the_server(server: &Server, host: &Sandbox, receiver: &Receiver) -> String {
    server.kill();
    host.set("shutdown.timeout", "3s").run(&["fail=1"]).code(0);
    let [trigger] = &pages(receiver, 1)[..] else { panic!("more than one page") };
    server.restart();
    trigger.strip_prefix("trigger|").unwrap().to_owned()
}

fn nothing_waits(server: &Server) {
    let is_quiet = || !server.sandbox.query(&["alerts"]).to_string().contains("orders");
    eventually("all to be sent", || is_quiet().then_some(()));
}

#[test]
fn the_server_alerts_by_a_reporters_rules_and_mails_only_its_own_recipients() {
    let (receiver, smtp, own_smtp) = (Receiver::start(), ScriptedServer::start(), ScriptedServer::start());
    let sandbox = smtp.alerting(&receiver.channel(&Database::new(Kind::Sqlite).sandbox, "pagerduty"));
    let server = Server::start(&sandbox.config(
        "check.toml",
        "[jobs.never]\nalert.expected.every = '1s'\nalert.expected.grace = '0s'\nalert.channels = 'pagerduty'",
    ));
    let titles = |count| {
        let mut titles = Vec::new();
        eventually("the pages", || {
            titles.extend(receiver.titles());
            (titles.len() >= count).then(|| titles.clone())
        })
    };
    assert_eq!(titles(1), ["trigger never overdue"]);

    let host =
        own_smtp.alerting(&server.reporter()).set("email.tos", "stranger@example.com").set("alert.min.records", "100");
    host.run(&[]).quiet();
    assert_has(&titles(1)[0], "trigger orders ");
    let mails = eventually("the mail", || Some(smtp.take()).filter(|mails| !mails.is_empty()));
    assert!(mails.len() == 1 && mails[0].starts_with("oncall@example.com: "), "{mails:?}");
    host.run(&["records=50"]).quiet();
    assert_has(&titles(1)[0], "resolve orders ");
    assert!(!smtp.commands().concat().contains("stranger") && own_smtp.commands().is_empty());

    let misnamed = server.reporter().set("alert.channels", "pagerduty,slak").set("job.history.retention", "1s");
    let said = misnamed.run(&["job=other"]).code(0).stderr;
    assert_has(&said, "`slak`, which the server does not have");
    assert_has(&said, "the server goes by its own job.history.retention");
    assert!(!said.contains("`pagerduty`"), "{said}");
}

#[test]
fn what_a_pipeline_has_sent_to_the_servers_channel_is_not_repeated_and_the_server_resolves_it() {
    let receiver = Receiver::start();
    let server = Server::start(&receiver.channel(&Database::new(Kind::Sqlite).sandbox, "pagerduty"));
    let host = receiver.channel(&server.reporter(), "pagerduty");
    host.run(&["fail=1"]).quiet();
    host.run(&[]).quiet();
    assert_eq!(pages(&receiver, 2).len(), 2);
    nothing_waits(&server);

    let key = fail_without_the_server(&server, &host, &receiver);
    host.gobblin(&["check"]);
    assert_has(server.sandbox.gobblin(&["alerts"]).stdout, "disk full");
    server.reporter().run(&[]).quiet();
    nothing_waits(&server);
    assert_eq!(pages(&receiver, 1), [format!("resolve|{key}")]);
}

#[test]
fn what_a_pipeline_has_sent_elsewhere_is_resolved_by_the_next_that_has_the_channel() {
    let (of_server, of_team) = (Receiver::start(), Receiver::start());
    let server = Server::start(&of_server.channel(&Database::new(Kind::Sqlite).sandbox, "pagerduty"));
    let [first, second] = [1, 2].map(|_| of_team.channel(&server.reporter(), "pagerduty"));
    let key = fail_without_the_server(&server, &first, &of_team);
    first.gobblin(&["check"]);
    assert_has(&pages(&of_server, 1)[0], "trigger|");

    second.run(&[]).quiet();
    assert_eq!(pages(&of_team, 1), [format!("resolve|{key}")]);
    assert_has(&pages(&of_server, 1)[0], "resolve|");
    nothing_waits(&server);
    first.run(&[]).quiet();
    second.run(&["fail=1"]).quiet();
    assert_has(&pages(&of_server, 1)[0], "trigger|");
    assert_eq!(of_team.titles(), [""; 0]);
}
