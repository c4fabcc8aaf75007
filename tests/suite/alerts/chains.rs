//! `job.after`, with real programs.

use serde_json::json;

use super::let_minutes_pass;
use crate::history::each;
use crate::support::assert_has;
use crate::support::browser::Browser;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::{Finished, Sandbox};
use crate::web::serve;

on_each_database!(a_run_that_starts_before_its_input_is_alerted_of);

/// Runs `program` as the job in `words`, which may go on with flags.
fn exec(sandbox: &Sandbox, words: &str, program: &str) -> Finished {
    let arguments = ["exec", "--job"].into_iter().chain(words.split(' ')).chain(["--", program]);
    sandbox.with_path().gobblin(&Vec::from_iter(arguments))
}

fn causes(sandbox: &Sandbox, name: &str) -> Vec<String> {
    let open = each(&sandbox.query(&["alerts"])["open"], &["name", "cause"]);
    open.iter().filter_map(|alert| Some(alert.strip_prefix(name)?.strip_prefix('|')?.to_owned())).collect()
}

fn a_run_that_starts_before_its_input_is_alerted_of(database: &Database) {
    let sandbox = &database.sandbox.config("a.toml", "jobs.load.job.after = ['extract', 'rates']");
    let load = || exec(sandbox, "load --label tenant=t1 --partition 2026-12-01", "true").quiet();
    exec(sandbox, "rates", "true").quiet();
    exec(sandbox, "extract --label tenant=t2 --partition 2026-12-01", "true").quiet();
    exec(sandbox, "extract --label tenant=t1 --partition 2026-12-01", "false").code(1);
    load();
    let missing = "It started although extract{tenant=t1} had not committed the partition 2026-12-01 (job.after).";
    assert_eq!(causes(sandbox, "upstream"), [missing]);

    exec(sandbox, "extract --label tenant=t1 --partition 2026-12-01 --backfill", "true").quiet();
    sandbox.gobblin(&["check"]).code(0);
    assert_eq!(causes(sandbox, "upstream"), [missing]);
    // `rates` has no partitions, so it must have committed since the last `load`.
    load();
    assert_has(&causes(sandbox, "upstream")[0], "It started although rates had not committed since this job's run of");
    exec(sandbox, "rates", "true").quiet();
    load();
    assert_eq!(sandbox.query(&["alerts"])["open"], json!([]));
}

#[test]
fn a_circle_draws_one_message_and_loses_no_run() {
    const CIRCLE: &str = "job.after makes a circle, `a` after `b` after `a`";
    let in_one_file =
        Database::new(Kind::Sqlite).sandbox.config("a.toml", "jobs.a.job.after = 'b'\njobs.b.job.after = 'a'");
    let in_two_programs = Database::new(Kind::Sqlite).sandbox;
    exec(&in_two_programs, "b", "true").quiet();
    exec(&in_two_programs.set("job.after", "b"), "a", "true").quiet();
    for (sandbox, runs) in [(in_one_file, 2), (in_two_programs.set("job.after", "a"), 4)] {
        for _ in 0..2 {
            let said = exec(&sandbox, "b", "true").code(0).stderr;
            assert_eq!((said.matches(CIRCLE).count(), said.lines().count()), (1, 1), "{said}");
        }
        assert_eq!(sandbox.gobblin(&["doctor"]).stderr.matches(CIRCLE).count(), 1);
        assert_eq!(sandbox.query(&["runs"]).as_array().unwrap().len(), runs);
        assert_eq!(sandbox.query(&["alerts"])["open"], json!([]));
    }
    assert_has(in_two_programs.query(&["alerts"])["warnings"].to_string(), CIRCLE);
    exec(&in_two_programs.set("job.after", ""), "b", "true").quiet();
    assert_eq!(in_two_programs.query(&["alerts"])["warnings"], json!([]));
}

/// `extract` has failed for t1, whose `transform` is therefore overdue. One `report` comes after all tenants.
fn held_up_chain() -> Sandbox {
    let database = Database::new(Kind::Sqlite);
    let rules = "jobs.transform.job.after = 'extract'\njobs.report.job.after = 'transform'";
    let sandbox = database.sandbox.config("a.toml", rules);
    for tenant in ["t1", "t2"] {
        exec(&sandbox, &format!("extract --label tenant={tenant} --partition 2026-12-01"), "true").quiet();
        let hourly = sandbox.set("alert.expected.every", "1h");
        exec(&hourly, &format!("transform --label tenant={tenant} --partition 2026-12-01"), "true").quiet();
    }
    exec(&sandbox, "report --partition 2026-12-01", "true").quiet();
    let_minutes_pass(&database, 90);
    exec(&sandbox, "extract --label tenant=t1 --partition 2026-12-02", "false").code(1);
    sandbox
}

const HELD_UP: &str =
    "It comes after extract{tenant=t1}, which had failed (partition 2026-12-02). It is expected every 1h";

#[test]
fn an_overdue_job_names_the_one_before_it_that_has_failed() {
    let sandbox = held_up_chain();
    let (_server, url) = serve(&sandbox);
    for _ in 0..2 {
        let mut causes = causes(&sandbox, "overdue");
        causes.sort();
        assert!(causes[0].starts_with(HELD_UP) && causes[1].starts_with("It is expected"), "{causes:?}");
        let of_one = sandbox.query(&["alerts", "transform", "--label", "tenant=t1"]);
        assert_eq!(of_one["open"][0]["upstream"], "extract{tenant=t1}");
        assert_has(crate::support::http::get(&format!("{url}/job?name=transform&label=tenant%3Dt1")).ok(), HELD_UP);
        sandbox.gobblin(&["check"]);
    }
}

#[test]
#[ignore = "needs Chromium and axe"]
fn in_a_browser_a_job_shows_its_chain() {
    let sandbox = held_up_chain();
    let ((_server, url), browser) = (serve(&sandbox), Browser::start());
    browser.open(&format!("{url}/job?name=transform&label=tenant%3Dt1"));
    assert_eq!(browser.texts("#chain .name"), ["extract{tenant=t1}", "transform{tenant=t1}", "report"]);
    assert_eq!(browser.texts("#chain .badge"), ["✕ FAILED", "✓ COMMITTED", "✓ COMMITTED"]);
    assert_eq!(browser.texts("#chain .trouble"), ["failed (2026-12-02)", "overdue"]);
    for (width, scheme, rows) in [(390, "dark", 3), (1400, "light", 1)] {
        browser.set_screen(width, scheme);
        let layout = "return [new Set([...document.querySelectorAll('#chain li')].map(step => step.offsetTop)).size,
                              document.documentElement.scrollWidth > innerWidth]";
        assert_eq!(browser.run(layout, json!([])), json!([rows, false]));
        assert_eq!(browser.accessibility_faults(), [""; 0]);
    }
    browser.click("#chain li:last-child a");
    browser.wait_for("#chain [aria-current]", "report");
    assert_eq!(browser.texts("#chain li:nth-child(2) .name"), ["transform{tenant=t1}", "transform{tenant=t2}"]);
}
