//! The guides' programs are the examples that are compiled, and their commands do what the text says.

use crate::support::database::{Database, Kind};
use crate::support::pipeline::{Sandbox, gobblin_program};
use crate::support::receiver::Receiver;
use crate::support::{assert_has, code_blocks, project_file};

struct Guide {
    page: String,
    sandbox: Sandbox,
}

impl Guide {
    fn new(name: &str) -> Self {
        Self { page: format!("docs/guides/{name}.md"), sandbox: Database::new(Kind::Sqlite).sandbox.with_path() }
    }

    fn with_example(name: &str, example: &str) -> Self {
        let guide = Self::new(name);
        let source = std::fs::read_to_string(project_file(&format!("examples/{example}.rs"))).unwrap();
        assert_eq!(code_blocks(&guide.page, "rust"), [source]);
        guide
    }

    /// What a shell prints for the page's block of commands with this index, after `first`.
    fn follow(&self, first: &str, index: usize) -> String {
        let script = format!("{first}\n{}", code_blocks(&self.page, "sh")[index]);
        self.sandbox.launch(self.sandbox.command("sh", &["-c", &script])).finish().stdout
    }
}

#[track_caller]
fn assert_has_all(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert_has(text, part));
}

#[test]
fn a_first_pipeline() {
    let guide = Guide::with_example("first-pipeline", "minimal");
    let install =
        format!("orders() {{ '{}' \"$@\"; }}", gobblin_program().with_file_name("examples/minimal").display());
    assert_has_all(&guide.follow(&install, 1), &["COMMITTED", "2 succeeded", "1,500"]);
    assert_has_all(&guide.follow(&install, 2), &["FAILED", "wednesday.csv", "No such file"]);
}

#[test]
fn an_async_pipeline() {
    let shown = Guide::with_example("async", "async_pages").follow("async_pages", 0);
    assert_has_all(&shown, &["COMMITTED", "4 succeeded", "200", "Earlier attempts", "page-2"]);
}

#[test]
fn resuming() {
    let guide = Guide::with_example("resuming", "resume");
    let loaded = |days: &[u32]| String::from_iter(days.iter().map(|day| format!("loaded 2026-12-0{day}.csv\n")));
    assert_eq!(guide.follow("", 0), loaded(&[1, 2]));
    assert_eq!(guide.follow("", 1), loaded(&[3, 3, 4]));
}

#[test]
fn beside_an_existing_set_up() {
    let shown = Guide::with_example("existing-opentelemetry", "own_subscriber").follow("own_subscriber >&2", 0);
    assert_has_all(&shown, &["COMMITTED", "52", "no such week", "Trace"]);
}

#[test]
fn on_call() {
    let (mut guide, slack) = (Guide::new("on-call"), Receiver::start());
    guide.sandbox = guide.sandbox.config("gobblin.toml", &code_blocks(&guide.page, "toml")[0]).env("TZ", "UTC");
    std::fs::write(guide.sandbox.path("slack-webhook.txt"), slack.url("slack")).unwrap();
    guide.follow("", 0);
    assert_eq!(slack.titles()[1..], ["orders failed"]);
    assert_has_all(&guide.follow("set -e", 1), &["1 job needs attention", "connection refused by db-2", "Before"]);
    assert_has_all(&guide.follow("set -e", 2), &["Resolved for orders", "loaded by hand"]);
    assert_eq!(slack.titles().len(), 1);
}
