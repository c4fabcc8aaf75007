//! `diff`, `stats`, the filters and columns of `runs`, the search among tasks, and totals.

use serde_json::json;

use crate::history::{each, fields};
use crate::support::database::{Database, Kind, on_each_database};
use crate::support::http::get;
use crate::support::{assert_has, code_blocks};
use crate::web::serve;

on_each_database!(
    diff_says_what_has_changed_since_the_last_good_run,
    stats_and_the_sql_recipes_add_up_a_span_of_time,
    stats_count_missed_starts_and_recoveries_but_no_pruned_run,
    runs_are_picked_by_properties_exactly,
    tasks_are_searched_filtered_and_sorted,
    totals_outlast_pruning_and_count_each_run_once,
);

fn id_of(report: &serde_json::Value) -> &str {
    report["job id"].as_str().unwrap()
}

fn diff_says_what_has_changed_since_the_last_good_run(database: &Database) {
    let sandbox = &database.sandbox;
    let good = sandbox.run(&["stages=extract:100,check:1", "tasks=3"]).report();
    assert_has(sandbox.gobblin(&["diff", "orders"]).code(1).stderr, "No committed run");
    let between = sandbox.run(&["end=err"]).report();
    sandbox.set("job.backfill", "true").run(&[]).quiet();
    let bad = sandbox
        .run(&["stages=extract:70,load:1", "tasks=4", "fail=1", "first_ms=1500", "source=ftp", "watermark=1"])
        .report();
    sandbox.run(&[]).quiet();

    let diff = sandbox.query(&["diff", id_of(&bad)]);
    assert_eq!(diff["other job id"], good["job id"]);
    let rows = |key: &str| each(&diff[key], &["name", "before", "after"]);
    for figure in ["job state|COMMITTED|FAILED", "records|116|91", "tasks|5|6"] {
        assert!(rows("figures").contains(&figure.to_owned()), "{diff}");
    }
    assert_eq!([rows("counters"), rows("properties")], [["rejected|0|4"], ["source|s3|ftp"]]);
    let mut stages = each(&diff["stages"], &["stage name", "name", "before", "after"]);
    stages.retain(|row| !row.contains("duration"));
    assert_eq!(
        stages,
        [
            "extract|records|100|70",
            "extract|bytes|1000|700",
            "load|state|null|SUCCESSFUL",
            "check|state|SUCCESSFUL|null"
        ]
    );
    let tasks = |key: &str| each(&diff[key]["tasks"], &["stage name", "task name"]).join(" ");
    assert_eq!(
        ["failed tasks", "smaller tasks", "new tasks", "gone tasks", "unstarted tasks"].map(tasks),
        ["null|part-3", "extract|part", "load|part null|part-3", "", "check|part"]
    );
    assert!(tasks("slower tasks").starts_with("null|part-0"));
    let printed = sandbox.gobblin(&["diff", id_of(&bad)]).code(0).stdout;
    for part in
        ["The stage \"extract\" has 70 records against 100", "SUCCESSFUL → (not started)", "116 → 91  -25 (-21.6%)"]
    {
        assert_has(&printed, part);
    }
    assert_has(sandbox.gobblin(&["diff", id_of(&good), id_of(&good)]).code(0).stdout, "Nothing differs");

    let (_server, url) = serve(sandbox);
    let route = format!("{url}/api/runs/{}/diff", id_of(&bad));
    assert_eq!(get(&route).json(), diff);
    assert_eq!(
        get(&format!("{route}?with={}", id_of(&between))).json(),
        sandbox.query(&["diff", id_of(&bad), id_of(&between)])
    );
}

fn stats_and_the_sql_recipes_add_up_a_span_of_time(database: &Database) {
    let sandbox = &database.sandbox;
    sandbox.run(&["records=999", "fail=2"]).quiet();
    database.move_runs_back(31 * 86_400_000);
    for script in [
        &["records=1"][..],
        &["records=2"],
        &["records=30", "stages=load:0:x,load:0"],
        &["fail=1", "runs=2", "log=a"],
        &["job=other"],
    ] {
        sandbox.run(script).quiet();
    }
    sandbox.set("job.backfill", "true").run(&["records=5000"]).quiet();

    let stats = sandbox.query(&["stats"]);
    assert_eq!(
        each(&stats["jobs"], &["job name", "runs", "failed", "success share", "records"]),
        [r#"orders|5|2|0.6|{"median":4,"p95":60}"#, r#"other|1|0|1.0|{"median":10,"p95":10}"#]
    );
    assert_eq!(each(&stats["tasks"], &["task name", "failures"])[0], "part-1|2");
    assert_eq!(sandbox.query(&["stats", "orders", "--since", "40d"])["jobs"][0]["runs"], 6);
    assert_has(sandbox.gobblin(&["stats", "orders"]).code(0).stdout, "60.0%");
    assert_has(sandbox.gobblin(&["stats", "order"]).code(1).stderr, "did you mean `orders`");
    let (_server, url) = serve(sandbox);
    assert_eq!(
        get(&format!("{url}/api/stats?since=2020-01-01")).json(),
        sandbox.query(&["stats", "--since", "2020-01-01"])
    );

    let answers: Vec<_> = code_blocks("docs/history.md", "sql")
        .iter()
        .map(|recipe| {
            let (columns, rest) =
                recipe.split_once("SELECT ").unwrap().1.trim_end().trim_end_matches(';').split_once("\nFROM ").unwrap();
            database.select(&Vec::from_iter(columns.split(", ")), &format!("FROM {rest}"))
        })
        .collect();
    assert_eq!(answers[0], ["orders|part-1|3", "orders|part-0|1"]);
    assert_eq!(answers[1], ["orders|3|66", "other|1|10"]);
    assert_eq!((answers.len(), answers[2].len()), (3, 4));
    assert_has(&answers[2][0], "|part-1|disk full");
}

fn stats_count_missed_starts_and_recoveries_but_no_pruned_run(database: &Database) {
    const DAY: u64 = 86_400_000;
    let sandbox = database.sandbox.set("alert.expected.every", "1d");
    sandbox.run(&["fail=1"]).quiet();
    database.let_time_pass(3 * DAY);
    sandbox.run(&[]).quiet();
    database.let_time_pass(2 * DAY);
    sandbox.set("job.backfill", "true").run(&[]).quiet();
    let figures = |span: &[&str]| {
        each(
            &sandbox.query(&[&["stats"], span].concat())["jobs"],
            &["runs", "missed starts", "success share", "recoveries"],
        )
    };
    assert_eq!(figures(&[]), ["2|3|0.2|1"]);
    assert_eq!([figures(&["--since", "84h", "--until", "60h"]), figures(&["--since", "36h"])], [["0|1|0.0|0"]; 2]);
    let recovery = sandbox.query(&["stats"])["total"]["time to recover"]["median"].as_u64().unwrap();
    assert_eq!(recovery / DAY, 3);

    sandbox.run(&[]).quiet();
    assert_eq!(sandbox.query(&["prune", "--older-than", "1d"])["runs"], 2);
    assert_eq!(figures(&[]), ["1|1|0.5|0"]);
}

fn runs_are_picked_by_properties_exactly(database: &Database) {
    let sandbox = &database.sandbox;
    let sources = ["eu", "EU", "eu ", "eu-west", "é%_\\'\"注", "x\",\"source\":\"eu", "", "a=b"];
    let host = sources.map(|source| sandbox.run(&[&format!("source={source}")]).report())[0]["host"].take();
    let host = format!("host={}", host.as_str().unwrap());
    let found =
        |options: &[&str]| each(&sandbox.query(&[&["runs", "--columns", "source"], options].concat()), &["source"]);
    for source in sources {
        assert_eq!(found(&["--where", &format!("source={source}")]), [source]);
    }
    assert_eq!(found(&["orders", "--state", "committed", "--where", &host, "--where", "source=eu"]), ["eu"]);
    assert!(found(&["--where", "host=elsewhere"]).is_empty() && found(&["--until", "1h"]).is_empty());
    assert_eq!(found(&["--until", "2999-01-01", "--where", &host]).len(), sources.len());
    let (_server, url) = serve(sandbox);
    assert_eq!(
        get(&format!("{url}/api/runs?where=source%3Deu&where={host}&columns=source,records")).json(),
        json!([{ "source": "eu", "records": 10 }])
    );
}

#[test]
fn csv_has_the_chosen_columns_and_no_formula() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    sandbox.run(&["source==HYPERLINK(\"x\")", "watermark=-5"]).quiet();
    sandbox.run(&["source=a,\nb é"]).quiet();
    let columns = "Job_Name, state,source,rejected,high watermark,typo";
    let printed = sandbox.gobblin(&["runs", "--csv", "--columns", columns]).code(0);
    let expected = "\u{feff}\"Job_Name\",\"state\",\"source\",\"rejected\",\"high watermark\",\"typo\"\n\
        \"orders\",\"COMMITTED\",\"a,\nb é\",0,-1,\"\"\n\
        \"orders\",\"COMMITTED\",\"'=HYPERLINK(\"\"x\"\")\",2,-5,\"\"\n";
    assert_eq!(printed.stdout, expected);
    assert_has(printed.stderr, "the column `typo` is empty");
    assert_has(
        sandbox.gobblin(&["runs", "--columns", "bytes,rejected"]).code(0).stdout,
        "bytes  rejected\n100 B         0\n",
    );
    sandbox.set("job.labels", "tenant=t03,zone=eu").run(&[]).quiet();
    assert_has(sandbox.gobblin(&["runs", "--csv"]).code(0).stdout, ",\"tenant=t03,zone=eu\",\"\"\n");
    let (_server, url) = serve(&sandbox);
    assert_eq!(get(&format!("{url}/api/runs?format=csv")).ok(), sandbox.gobblin(&["runs", "--csv"]).stdout);
}

#[test]
fn csv_has_every_run_unless_it_is_given_a_limit() {
    let database = Database::new(Kind::Sqlite);
    let sandbox = &database.sandbox;
    sandbox.run(&["tasks=1", "counter=rare"]).quiet();
    sandbox.run(&["tasks=0"]).quiet();
    let copied = "job_key, job_name, state, lost, start_ms, duration_ms, last_sequence, records, bytes, tasks, succeeded_tasks, \
        failed_tasks, cancelled_tasks, peak_memory, cpu_ms, host, pid, detail, order_key";
    // The copies share one place in the order, so the chunks meet among equals.
    database.execute(&format!(
        "INSERT INTO gobblin_otel_runs (id, {copied}) WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < 2100)
         SELECT 'copy-' || n, {copied} FROM copies, gobblin_otel_runs WHERE run_key = 2"
    ));
    let printed = sandbox.gobblin(&["runs", "--csv", "--columns", "id,rare"]).quiet().stdout;
    let lines: std::collections::HashSet<_> = printed.lines().collect();
    assert_eq!((printed.lines().count(), lines.len()), (2103, 2103));
    assert!(printed.starts_with("\u{feff}\"id\",\"rare\"\n") && printed.ends_with(",1\n"));
    let (_server, url) = serve(sandbox);
    assert_eq!(get(&format!("{url}/api/runs?format=csv&since=30d&columns=id,rare")).ok(), printed);
    assert_eq!(get(&format!("{url}/api/runs?format=csv&limit=5")).ok().lines().count(), 6);
    assert_eq!(get(&format!("{url}/api/runs?format=csv&job=x")).status, 404);
    assert_has(sandbox.gobblin(&["runs", "--csv", "--limit", "5"]).code(0).stderr, "more runs than these 5");
}

fn tasks_are_searched_filtered_and_sorted(database: &Database) {
    let sandbox = &database.sandbox;
    let report = sandbox
        .run(&[
            "task=Tâche",
            "tasks=12",
            "fail=3",
            "causes=row # is bad;row # is bad;no file",
            "stages=load:9",
            "log=a",
        ])
        .report();
    // The first task by number is then the last by time.
    database.execute("UPDATE gobblin_otel_tasks SET start_ms = start_ms + 60000 WHERE number = 0");
    let (_server, url) = serve(sandbox);
    let route = format!("{url}/api/runs/{}", id_of(&report));
    let found = |query: &str| {
        let found = get(&format!("{route}/tasks?{query}")).json();
        format!("{} of {}", each(&found["tasks"], &["task name"]).join(" "), found["total"])
    };
    assert_eq!(found("q=TACHE-1&sort=start"), "Tâche-1 Tâche-10 Tâche-11 of 3");
    assert_eq!([found("q=Load/pa"), found("sort=name&order=desc&limit=2")], ["part of 1", "part Tâche-9 of 13"]);
    assert_eq!(found("sort=start&order=desc&limit=2"), "part Tâche-11 of 13");
    assert_eq!(found("state=failed&sort=start&offset=1"), "Tâche-10 Tâche-11 of 3");
    assert_eq!(found(&format!("stage=load&host={}", report["host"].as_str().unwrap())), "part of 1");
    assert_eq!([found("host=elsewhere"), found("state=lost"), found("stage=LOAD")], [" of 0"; 3]);
    assert_eq!(
        [found("sort=records&limit=1"), found("sort=records&order=asc&limit=1")],
        ["part of 13", "Tâche-0 of 13"]
    );

    let groups = get(&format!("{route}/failures")).json()["groups"].take();
    assert_eq!(each(&groups, &["count", "exception"]), ["2|row 9 is bad", "1|no file"]);
    assert_eq!(each(&groups[0]["variants"], &["count", "exception"]), ["1|row 9 is bad", "1|row 10 is bad"]);
    assert_eq!(found(&format!("cause={}&sort=start", groups[0]["cause"].as_str().unwrap())), "Tâche-9 Tâche-10 of 2");
    assert_has(
        sandbox.gobblin(&["show", "orders"]).code(0).stdout,
        "2  FAILED  1× row 9 is bad\n             1× row 10 is bad\n             Tâche-9, Tâche-10\n  1  FAILED  Tâche-11: no file\n",
    );
    let task = get(&format!("{route}/tasks/12")).json();
    assert_eq!(
        (fields(&task, &["task name", "task number"]), each(&task["log"], &["level"]).join(" ")),
        ("Tâche-11|12".into(), "INFO WARN ERROR".into())
    );
}

fn totals_outlast_pruning_and_count_each_run_once(database: &Database) {
    let sandbox = &database.sandbox;
    sandbox.run(&["runs=3", "watermark=1"]).quiet();
    sandbox.run(&["fail=1", "stages=load:7"]).quiet();
    let (_server, url) = serve(sandbox);
    let samples = || {
        let text = get(&format!("{url}/metrics")).ok();
        let lines = text.lines().filter(|line| line.contains("_total{") || line.contains("stage_records{"));
        Vec::from_iter(
            lines.map(|line| line.replace("gobblin_history_", "").replace("gobblin_job_name=\"orders\"", "")),
        )
    };
    let expected = [
        "runs_total{,gobblin_state=\"COMMITTED\"} 3",
        "runs_total{,gobblin_state=\"FAILED\"} 1",
        "runs_total{,gobblin_state=\"CANCELLED\"} 0",
        "records_total{} 47",
        "bytes_total{} 470",
        "named_counts_total{,gobblin_counter_name=\"rejected\"} 6",
        "last_run_stage_records{,gobblin_stage_name=\"load\"} 7",
    ];
    assert_eq!(samples(), expected);
    assert_eq!(sandbox.query(&["prune", "--older-than", "1ms"])["runs"], 2);
    sandbox.gobblin(&["check"]);
    assert_eq!(samples(), expected);
}
