//! Servers that are down, and links that must be safe.

use super::each;
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::pki::Pki;
use crate::support::{assert_has, contents_under, eventually, files_under, provided};

on_each_database!(servers: an_outage_before_during_or_at_the_end_loses_nothing, a_journal_replayed_twice_changes_nothing, tls_options_work, gobblins_own_settings_work);

const OUTCOME: [&str; 4] = ["job name", "job state", "tasks", "records"];

fn an_outage_before_during_or_at_the_end_loses_nothing(database: &Database) {
    let (sandbox, proxy) = (&database.sandbox, database.proxy.as_ref().unwrap());
    let hasty = sandbox.set("shutdown.timeout", "1s");
    let is_stored = |job: &str| sandbox.gobblin(&["show", job]).stdout.contains("1 running").then_some(());

    let during = sandbox.start(&["job=during", "sink=none"]);
    eventually("the start", || is_stored("during"));
    proxy.cut();
    assert_has(sandbox.gobblin(&["runs"]).code(1).stderr, "cannot use the history at");
    proxy.mend();
    during.finish().code(0);

    let at_the_end = hasty.start(&["job=end", "sink=none"]);
    eventually("the start", || is_stored("end"));
    proxy.cut();
    assert_has(at_the_end.finish().code(0).stderr, "undelivered ending: job_end_");
    assert_has(hasty.run(&["job=before", "tasks=3000", "sink=none"]).code(0).stderr, "kept in the journal");
    assert_has(sandbox.gobblin(&["check"]).code(1).stdout, "stranded: the journal");
    proxy.mend();

    let other = Database::new(database.kind);
    other.sandbox.set("work.dir", sandbox.path("work")).run(&["job=other", "sink=none"]).quiet();
    assert_eq!(each(&other.sandbox.query(&["runs"]), &["job name"]), ["other"]);

    sandbox.run(&["job=next", "sink=none"]).quiet();
    let expected =
        ["next|COMMITTED|2|10", "before|COMMITTED|3000|15000", "end|COMMITTED|3|11", "during|COMMITTED|3|11"];
    assert_eq!(each(&sandbox.query(&["runs"]), &OUTCOME), expected);
    assert_eq!(database.select(&["state", "COUNT(*)"], "FROM gobblin_otel_tasks GROUP BY state"), ["SUCCESSFUL|3008"]);
    assert_eq!(
        (sandbox.gobblin(&["check"]).code(0).stdout, contents_under(&sandbox.path("work"))),
        (String::new(), String::new())
    );
}

fn a_journal_replayed_twice_changes_nothing(database: &Database) {
    let (sandbox, proxy) = (&database.sandbox, database.proxy.as_ref().unwrap());
    proxy.cut();
    sandbox.set("shutdown.timeout", "1s").run(&["sink=none"]).code(0);
    proxy.mend();
    let saved: Vec<_> =
        files_under(&sandbox.path("work")).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)).collect();
    assert_has(sandbox.gobblin(&["check"]).code(1).stdout, "delivered: job_orders_");
    let first = sandbox.query(&["show", "orders"]);
    // Whole, and then without its ending, as if an old copy of the folder had been restored.
    for cut in [0, 5] {
        for (bytes, file) in &saved {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(
                file,
                &bytes[..bytes.len() - if file.extension().is_some_and(|end| end == "jsonl") { cut } else { 0 }],
            )
            .unwrap();
        }
        sandbox.gobblin(&["check"]).code(1);
        assert_eq!((&first["job state"], &sandbox.query(&["show", "orders"])), (&"COMMITTED".into(), &first));
    }
}

fn tls_options_work(database: &Database) {
    let (trusted, stranger) = (provided("TEST_DATABASE_CA"), Pki::new());
    let stranger = stranger.file("ca.pem").display().to_string();
    let [mode, ca, full] = if database.kind == Kind::Postgres {
        ["sslmode", "sslrootcert", "verify-full"]
    } else {
        ["ssl-mode", "ssl-ca", "VERIFY_IDENTITY"]
    };
    // The server's certificate names `localhost` alone.
    let cases = [
        ("localhost", format!("?{mode}={full}&{ca}={trusted}"), true),
        ("127.0.0.1", format!("?{mode}={full}&{ca}={trusted}"), false),
        ("localhost", format!("?{mode}=verify-ca&{ca}={trusted}"), true),
        ("127.0.0.1", format!("?{mode}=verify-ca&{ca}={trusted}"), true),
        ("localhost", format!("?{mode}=verify-ca&{ca}={stranger}"), false),
        ("localhost", format!("?{mode}={full}"), false),
        ("127.0.0.1", format!("?{mode}=require"), true),
        ("127.0.0.1", format!("?{mode}=disable"), true),
    ];
    for (host, options, connects) in cases {
        let finished = database.sandbox.set("job.history.store.url", database.url(host, &options)).gobblin(&["runs"]);
        assert_eq!(finished.status.success(), connects, "{host} {options}: {}", finished.stderr);
    }
    let refused =
        database.sandbox.set("job.history.store.password", "wrong-password").gobblin(&["runs"]).code(1).stderr;
    assert!(refused.contains("password") && !refused.contains("wrong-password"), "{refused}");
}

fn gobblins_own_settings_work(database: &Database) {
    let url = database.url("localhost", "").replace("postgres:", "postgresql:");
    let text = format!(
        "job.history.store.url=jdbc:{url}\njob.history.store.jdbc.driver=com.mysql.jdbc.Driver\njob.history.store.user=tester\njob.history.store.password={}",
        provided("TEST_DATABASE_PASSWORD")
    );
    Sandbox::new().set("job.history.store.enabled", "").config("gobblin.properties", text).run(&[]).quiet();
    assert_eq!(each(&database.sandbox.query(&["runs"]), &OUTCOME), ["orders|COMMITTED|2|10"]);
}

#[test]
fn a_work_dir_that_cannot_be_written_costs_warnings_and_no_wait() {
    // Were it waited for, the shutdown would take an hour.
    let sandbox = Database::new(Kind::Sqlite).sandbox.set("shutdown.timeout", "1h");
    std::fs::write(sandbox.path("work"), "a file is in the way").unwrap();
    let finished = sandbox.run(&["exit_after=0"]).code(0);
    assert_eq!(finished.report()["job state"], "COMMITTED");
    assert_has(finished.stderr, "undelivered ending: job_orders_");
}
