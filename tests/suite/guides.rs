//! The guides' programs are the examples that are compiled, and their commands do what the text says.

use crate::support::database::{Database, Kind};
use crate::support::http::request;
use crate::support::pipeline::{Sandbox, gobblin_program};
use crate::support::receiver::Receiver;
use crate::support::{assert_has, code_blocks, free_port, project_file};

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

/// Starts a server as `serving` does, but on loopback, and returns the runs that `reporting` leaves there.
fn serve_and_report(sandbox: &Sandbox, serving: &str, reporting: &str) -> String {
    let address = format!("127.0.0.1:{}", free_port());
    let serving =
        serving.replace("0.0.0.0:8280", &address).replace(" &\n", "\n").replace("gobblin serve", "exec gobblin serve");
    let mut server = sandbox.launch(sandbox.command("sh", &["-c", &serving]));
    server.line();
    let host = sandbox.set("work.dir", sandbox.path("another host"));
    host.launch(host.command("sh", &["-ec", &reporting.replace("jobs.example.com:8280", &address)])).finish().quiet();
    let login = format!("Bearer {}", std::fs::read_to_string(sandbox.path("page-token")).unwrap().trim());
    request("GET", &format!("http://{address}/api/runs"), &[("authorization", &login)], String::new()).unwrap().ok()
}

#[test]
fn containers() {
    let guide = Guide::new("containers");
    let blocks = code_blocks(&guide.page, "sh");
    assert_has_all(&serve_and_report(&guide.sandbox, &blocks[0], &blocks[1]), &["orders", "COMMITTED"]);

    let of_readme = code_blocks("README.md", "sh").into_iter().find(|block| block.contains("ingest-token")).unwrap();
    let (serving, reporting) = of_readme.split_at(of_readme.find('#').unwrap());
    assert_has_all(&serve_and_report(&Guide::new("").sandbox, serving, reporting), &["hello", "COMMITTED"]);
    assert_eq!(of_readme.lines().count(), 5);
}

#[test]
fn the_manifests_have_only_settings_that_exist() {
    for manifest in ["serve", "cronjob"] {
        let text = std::fs::read_to_string(project_file(&format!("examples/kubernetes/{manifest}.yaml"))).unwrap();
        let mut sandbox = Guide::new("").sandbox;
        std::fs::write(sandbox.path("secret"), "http://127.0.0.1:1/0123456789").unwrap();
        for (name, value) in
            text.lines().filter_map(|line| line.trim().strip_prefix("- { name: ")?.split_once(", value: "))
        {
            let value = if name.ends_with("_FILE") { "secret" } else { value.trim_end_matches(" }").trim_matches('"') };
            sandbox = sandbox.env(name, value);
        }
        sandbox.set("work.dir", "work").set("job.history.store.url", "sqlite:history.db").run(&["runs=0"]).quiet();
    }
}
