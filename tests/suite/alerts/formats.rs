//! What each hosted service is sent.

use serde_json::Value;

use crate::support::database::{Database, Kind};
use crate::support::pipeline::Sandbox;
use crate::support::receiver::{ROUTING_KEY, Receiver, Request, TOKEN};
use crate::support::{assert_has, contents_under};

const SERVICES: [&str; 5] = ["discord", "pagerduty", "slack", "teams", "webhook"];
const HOSTILE: &str = "<!channel> <@U1> @everyone *bold* `code` [x](http://evil.example) a&b \u{1b}[31m\"\\ 🦀";

fn with_all(receiver: &Receiver) -> Sandbox {
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("serve.url", "https://jobs.example.com/etl/");
    SERVICES.iter().fold(sandbox, |sandbox, service| receiver.channel(&sandbox, service))
}

/// One request for each of `SERVICES`.
#[track_caller]
fn one_each(receiver: &Receiver) -> [Request; 5] {
    let mut requests = receiver.take();
    requests.sort_by_key(|request| request.path.clone());
    requests.try_into().unwrap()
}

#[test]
fn each_message_has_the_job_the_cause_the_usual_figures_and_a_link() {
    let receiver = Receiver::start();
    let sandbox = with_all(&receiver);
    sandbox.run(&["records=50"]).quiet();
    let id = sandbox.run(&["fail=1"]).quiet().report()["job id"].as_str().unwrap().to_owned();
    let link = format!("https://jobs.example.com/etl/runs/{id}");
    let requests = one_each(&receiver);
    for request in &requests {
        for part in ["orders failed", "disk full", &link] {
            assert_has(&request.body, part);
        }
    }
    requests[..4].iter().for_each(|request| assert_has(&request.body, "Records: 10 (usually 100)"));
    let [discord, trigger, _, _, webhook] = requests;
    assert!(discord.path.ends_with("?wait=true"));
    let webhook = webhook.json();
    assert_eq!((&webhook["type"], &webhook["data"]["usual"]["records"]), (&"gobblin.alert".into(), &100.into()));
    assert_eq!(webhook["data"]["report"]["task states"][0]["exception"], "disk full");

    sandbox.run(&[]).quiet();
    let [discord, resolve, slack, teams, webhook] = one_each(&receiver);
    [discord, slack, teams, webhook].iter().for_each(|request| assert_has(&request.body, "orders has succeeded again"));
    assert_eq!(
        (&resolve.json()["event_action"], &resolve.json()["dedup_key"]),
        (&"resolve".into(), &trigger.json()["dedup_key"])
    );
}

#[test]
fn users_text_pings_nobody_formats_nothing_and_fits() {
    let receiver = Receiver::start();
    let sandbox = with_all(&receiver);
    let stages: Vec<_> = (0..30).map(|number| format!("{}{number}:1", "\"&".repeat(100))).collect();
    let script =
        [format!("job={}", HOSTILE.repeat(9)), format!("error={HOSTILE}\n# "), format!("stages={}", stages.join(","))];
    // The receiver refuses whatever is over a limit, which the pipeline would say.
    sandbox.run(&[&script[0], &script[1], &script[2], "fail=1", "error_repeat=900"]).quiet();
    let [discord, _, slack, teams, _] = one_each(&receiver).map(|request| request.json());

    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let markdown =
        [text(&slack["text"]), text(&discord["embeds"][0]["title"]), text(&discord["embeds"][0]["description"])];
    for text in &markdown {
        for live in ["@everyone", "@U1", " *bold", " `code", " [x]", "\n#", "\u{1b}"] {
            assert!(!text.contains(live), "{live:?} in {text}");
        }
    }
    assert_eq!(discord["allowed_mentions"], serde_json::json!({ "parse": [] }));
    let (link, blocks) = slack["blocks"].as_array().unwrap().split_last().unwrap();
    assert!(
        blocks.iter().all(|block| block["text"]["type"] == "plain_text" && !text(&block["text"]["text"]).contains('<'))
    );
    assert_eq!((text(&link["text"]["text"]).matches('<').count(), markdown[0].matches('<').count()), (1, 1));
    let card = teams["attachments"][0]["content"]["body"].as_array().unwrap();
    assert!(card.iter().all(|block| block["type"] == "RichTextBlock" && block["inlines"][0]["type"] == "TextRun"));
}

#[test]
fn a_channels_url_and_secret_reach_no_output() {
    let receiver = Receiver::start();
    let database = Database::new(Kind::Sqlite);
    std::fs::write(database.sandbox.path("url"), format!("\u{feff}{} \r\n", receiver.url("slack"))).unwrap();
    let settings = format!(
        "[alert.channel.Team-A]\ntype = 'Slack'\nurl.file = 'url'\nweb_hook = '{0}'\n[alert.channel.b]\ntype = 'teams'\nurl = '{1}'",
        receiver.url("mistyped"),
        receiver.url("teams")
    );
    let sandbox =
        receiver.channel(&database.sandbox, "pagerduty").config("a.toml", settings).set("shutdown.timeout", "2s");
    let mut said = String::new();
    for status in [404, 503] {
        receiver.answer_with(Some((status, &format!("no route for /slack/{TOKEN} with the key {ROUTING_KEY}"))));
        let run = sandbox.run(&["end=err", &format!("source={}", receiver.url("slack"))]);
        assert_has(&run.stderr, "the channel `team_a`");
        said += &(run.stdout + &run.stderr);
        for command in ["check", "alerts", "jobs --json", "show orders --json", "doctor --send-test", "doctor --json"] {
            let finished = sandbox.gobblin(&Vec::from_iter(command.split(' ')));
            said += &(finished.stdout + &finished.stderr);
        }
    }
    said += &contents_under(&sandbox.path("work"));
    assert_has(&said, "no route for /slack/***");
    assert!(!said.contains(TOKEN) && !said.contains(ROUTING_KEY));
}

#[test]
fn doctor_lists_what_is_set_and_sends_tests() {
    let receiver = Receiver::start();
    let sandbox = receiver.channel(&receiver.channel(&Sandbox::new(), "pagerduty"), "slack");
    let listed = sandbox.gobblin(&["doctor"]).code(0).stdout;
    assert_has(&listed, "alert.channel.slack.type");
    assert!(!listed.contains("metrics.log.format") && receiver.take().is_empty(), "{listed}");
    assert_has(sandbox.gobblin(&["doctor", "--all"]).code(0).stdout, "metrics.log.format");

    sandbox.gobblin(&["doctor", "--send-test"]).code(0);
    assert_eq!(receiver.titles(), ["trigger gobblin test", "resolve gobblin test", "A test from gobblin"]);
    assert_has(sandbox.gobblin(&["doctor", "--send-test", "slak"]).code(2).stderr, "there are pagerduty, slack");
    receiver.answer_with(Some((410, "channel_is_archived")));
    let refused = sandbox.gobblin(&["doctor", "--send-test", "slack"]).code(1).stdout;
    assert_has(refused, "HTTP 410 Gone: channel_is_archived; check alert.channel.slack.url");
}
