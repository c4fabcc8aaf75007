//! Lists say what they leave out, and show the jobs that ought to have run.

use super::each;
use crate::support::assert_has;
use crate::support::database::{Database, Kind};
use crate::support::http::get;
use crate::web::serve;

#[test]
fn a_list_of_runs_that_is_cut_says_so() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    sandbox.run(&["runs=25"]).quiet();
    for json in [&[][..], &["--json"]] {
        let said =
            |options: &[&str]| sandbox.gobblin(&[&["runs", "--since", "1d"], options, json].concat()).code(0).stderr;
        assert_has(said(&[]), "more runs than these 20; raise --limit");
        assert_has(said(&["--limit", "24"]), "more runs than these 24");
        assert_eq!(said(&["--limit", "25"]), "");
    }

    let (_server, url) = serve(&sandbox);
    let agent = ureq::Agent::new_with_config(ureq::Agent::config_builder().proxy(None).build());
    let mut next = Some("/api/runs?job=orders&since=1d&limit=10".to_owned());
    let mut sizes = Vec::new();
    while let Some(path) = next {
        let mut response = agent.get(format!("{url}{path}")).call().unwrap();
        let link = response.headers().get("link").map(|link| link.to_str().unwrap());
        next = link.map(|link| link.strip_suffix(">; rel=\"next\"").unwrap()[1..].to_owned());
        sizes.push(response.body_mut().read_json::<Vec<serde_json::Value>>().unwrap().len());
    }
    assert_eq!(sizes, [10, 10, 5]);
}

#[test]
fn an_awaited_job_that_never_ran_is_listed_and_in_json_on_request() {
    let plain = Database::new(Kind::Sqlite).sandbox;
    let sandbox = plain.config(
        "a.toml",
        "email.alert.enabled = true
         email.from = 'etl@example.com'
         email.tos = 'oncall@example.com'
         jobs.invoices.alert.expected.every = '25h'
         jobs.orders.alert.expected.every = '25h'
         jobs.unwatched.job.max.failures = 2",
    );
    let (_server, url) = serve(&sandbox);
    assert_has(sandbox.gobblin(&["jobs"]).code(0).stdout, "orders    AWAITED");
    assert_eq!(get(&url).ok().matches("AWAITED").count(), 2);

    plain.run(&[]).quiet();
    sandbox.gobblin(&["check"]).code(0);
    let table = sandbox.gobblin(&["jobs"]).code(0).stdout;
    assert!(table.contains("invoices  AWAITED") && table.contains("orders    COMMITTED"), "{table}");
    assert_eq!(table.rsplit("\n\n").nth(1).unwrap().lines().count(), 3);
    assert_eq!(each(&sandbox.query(&["jobs"]), &["job name"]), ["orders"]);
    let all = sandbox.query(&["jobs", "--awaited"]);
    assert_eq!(each(&all, &["job name"]), ["invoices", "orders"]);
    assert!(all[0]["last run"].is_null() && all[1]["last run"].is_object());
    assert_eq!(get(&format!("{url}/api/jobs")).json(), sandbox.query(&["jobs"]));
    let served = get(&format!("{url}/api/jobs?awaited=true")).json();
    assert_eq!((&served[0]["attention"], &served), (&serde_json::json!([]), &all));
    let overview = get(&url).ok();
    assert!(overview.contains(">invoices<") && overview.contains("All <b>2<"), "{overview}");
    assert!(!get(&format!("{url}/?q=ord")).ok().contains("AWAITED"));
}
