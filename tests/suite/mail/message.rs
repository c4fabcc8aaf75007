//! Which mail each ending gives, and what is in it.

use serde_json::json;

use super::alert_after;
use crate::support::assert_has;
use crate::support::mail::MailServer;
use crate::support::pipeline::Sandbox;

#[test]
#[ignore = "needs mailpit"]
fn each_switch_and_each_ending_gives_exactly_the_right_mail() {
    let server = MailServer::start();
    let completed = |state| format!("Gobblin notification: job ID has completed with state {state}");
    for (alerts, notifications) in [(false, false), (true, false), (false, true), (true, true)] {
        let sandbox = server.alerting(&Sandbox::new()).set("email.alert.enabled", alerts.to_string());
        let sandbox =
            sandbox.set("email.notification.enabled", notifications.to_string()).set("shutdown.on.signal", "true");
        let notification = |subject: String| Vec::from_iter(notifications.then_some(subject));
        let of_failure = |count| if alerts { vec![alert_after(count)] } else { notification(completed("FAILED")) };

        sandbox.run(&[]).quiet();
        assert_eq!(server.subjects(), notification(completed("COMMITTED")));
        let failures = [&["end=err"][..], &["end=panic"], &["end=exit"], &["fail=1"], &["end=err", "exit_after=1"]];
        for (count, failure) in (1..).zip(failures) {
            sandbox.run(failure);
            assert_eq!(server.subjects(), of_failure(count), "{failure:?}");
        }
        sandbox.start(&["sink=none"]).kill();
        sandbox.gobblin(&["check"]);
        assert_eq!(server.subjects(), of_failure(6));
        #[cfg(unix)]
        {
            let running = sandbox.start(&[]);
            running.signal(libc::SIGTERM);
            running.wait();
            let of_cancellation = match alerts {
                true => vec!["Gobblin alert: job orders has been cancelled".to_owned()],
                false => notification("Gobblin notification: job ID has been cancelled".into()),
            };
            assert_eq!(server.subjects(), of_cancellation);
        }
    }
}

#[test]
#[ignore = "needs mailpit"]
fn the_plain_part_is_a_summary_and_then_gobblins_report() {
    let server = MailServer::start();
    let sandbox = server.alerting(&Sandbox::new()).set("job.tracking.url", "https://example.com/orders");
    let sandbox = sandbox.config("a.toml", "jobs.orders.email.tos = ['a@example.com', 'B <b@example.com>']");
    let delivered = sandbox.run(&["fail=1", "warn=slow disk", "error=disk full\n\nat line 2"]).report();
    let mail = server.only();
    assert!(
        mail.text.starts_with(
            "Job orders failed.\n  1 of 2 tasks did not succeed; part-1: disk full\n  at line 2\nRecords: 10\n"
        ),
        "{}",
        mail.text
    );
    assert_has(&mail.text, "\nThis email was sent from host: ");
    assert_has(&mail.text, "\n\n{\n  \"job name\": \"orders\",\n");
    assert_eq!(
        mail.all["To"],
        json!([{ "Name": "", "Address": "a@example.com" }, { "Name": "B", "Address": "b@example.com" }])
    );
    assert_eq!(mail.all["MessageID"], format!("{}.failed@example.com", delivered["job id"].as_str().unwrap()));

    let report = mail.report();
    let shape = |object: &serde_json::Value, keys| {
        let kind = |value: &serde_json::Value| {
            if value.is_string() {
                "text"
            } else if value.is_i64() {
                "number"
            } else {
                "list"
            }
        };
        object
            .as_object()
            .unwrap()
            .iter()
            .take(keys)
            .map(|(key, value)| format!("{key}={}", kind(value)))
            .collect::<Vec<_>>()
            .join(",")
    };
    let times = "start time=number,end time=number,duration=number";
    assert_eq!(
        shape(&report, 9),
        format!(
            "job name=text,job id=text,job state=text,{times},tasks=number,completed tasks=number,task states=list"
        )
    );
    assert_eq!(
        shape(&report["task states"][0], 7),
        format!("task id=text,task state=text,{times},high watermark=number,exception=text")
    );
    assert_eq!(report["task states"], json!([delivered["task states"][1], delivered["task states"][0]]));

    let html = mail.all["HTML"].as_str().unwrap();
    let places = ["disk full", "https://example.com/orders", "Tasks that have not", "slow disk", "Figures"]
        .map(|part| html.find(part).unwrap());
    assert!(places.is_sorted());
}

#[test]
#[ignore = "needs mailpit"]
fn any_text_arrives_as_text_with_no_extra_header() {
    let server = MailServer::start();
    let sandbox = server.alerting(&Sandbox::new()).set("job.tracking.url", "javascript:alert(1)");
    sandbox.run(&["fail=1"]).quiet();
    let plain = server.only();
    let text = "café 注文 <b>x</b> =?utf-8?q?y?=\r\nBcc: spy@example.com\r\n\r\n.\r\nQUIT";
    sandbox.run(&[&format!("job={text}"), &format!("task={text}"), &format!("error={text}"), "fail=1"]).quiet();
    let mail = server.only();
    let names = |mail: &serde_json::Value| mail["Headers"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!((names(&mail.all), &mail.all["Bcc"]), (names(&plain.all), &json!([])));
    assert_has(&mail.subject, r"café 注文 <b>x</b> =\?utf-8?q?y?=\r\nBcc: spy@example.com");
    assert_eq!(
        (&mail.report()["job name"], &mail.report()["task states"][0]["exception"]),
        (&json!(text), &json!(text))
    );
    let html = mail.all["HTML"].as_str().unwrap();
    assert!(
        html.contains("café 注文 &lt;b&gt;x&lt;/b&gt;") && !html.contains("<b>x") && !html.contains("javascript:"),
        "{html}"
    );
}

#[test]
#[ignore = "needs mailpit"]
fn a_huge_failure_gives_one_mail_under_the_cap() {
    let server = MailServer::start();
    let properties: String = (0..900).map(|number| format!("key{number}={}\n", "注".repeat(1000))).collect();
    let sandbox = server.alerting(&Sandbox::new());
    let cases = [
        (&sandbox, ["tasks=5010", "fail=5000", "error=disk full", "error_repeat=1"]),
        (&sandbox.config("a.properties", properties), ["tasks=300", "fail=290", "error=注", "error_repeat=9000"]),
    ];
    for (sandbox, script) in cases {
        sandbox.run(&[&script[..], &["sink=none", "records=1"]].concat()).quiet();
        let mail = server.only();
        let (report, size) = (mail.report(), mail.all["Size"].as_u64().unwrap());
        let tasks = report["task states"].as_array().unwrap();
        assert!(
            (250_000..500_000).contains(&size) && tasks.iter().all(|task| task["task state"] == "FAILED"),
            "{size}"
        );
        assert_eq!(report["omitted tasks"], report["tasks"].as_u64().unwrap() - tasks.len() as u64);
    }
}
