//! Settings from code, the environment and files.

use serde_json::json;

use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, files_under};

#[test]
fn a_jobs_own_settings_beat_the_environment_which_beats_files() {
    let toml = "job.group = 'file'\njob.description = 'file'\nregion = ['eu', 'us']\n[jobs.lenient]\njob.commit.policy = 'successful'\njob.group = 'own'";
    let sandbox = Sandbox::new().config("a.toml", toml).set("job.group", "variable").set("job.commit.policy", "full");
    let outcome = |job| {
        let report = sandbox.run(&[job, "fail=1"]).quiet().report();
        ["job.group", "job.description", "region"]
            .map(|key| report["properties"][key].clone())
            .into_iter()
            .chain([report["job state"].clone()])
            .collect::<Vec<_>>()
    };
    assert_eq!(outcome("job=orders"), ["variable", "file", "eu,us", "FAILED"]);
    assert_eq!(outcome("job=lenient"), ["own", "file", "eu,us", "COMMITTED"]);
}

#[test]
fn code_beats_the_environment_and_a_later_file_an_earlier() {
    use gobblin_core::settings::{Features, Settings, Sources};
    let sandbox = Sandbox::new().config("a.toml", "x = 'a'\ny = 'a'").config("b.properties", "y = b");
    let listed = sandbox.path("b.properties").to_str().unwrap().to_owned();
    let environment = [("GOBBLIN_CONFIG", listed), ("GOBBLIN_JOB_GROUP", "variable".into())].into_iter().collect();
    let sources = Sources {
        code: vec![("job.group".into(), "code".into())],
        files: vec![sandbox.path("a.toml")],
        environment,
        ..Sources::default()
    };
    let settings = Settings::load(&sources, Features::default()).unwrap();
    assert_eq!(json!(settings.job("any").properties()), json!({ "job.group": "code", "x": "a", "y": "b" }));
}

#[test]
fn a_job_file_is_read_as_people_save_it() {
    let text = "\u{feff}Job.Name = orders \r\n! note\r\nroot=${env:ROOT}/out\r\n  METRICS.LOG.DIR : file://${root}/m \r\nsource.password=${nowhere}\r\nkept=${sys:x}\r\nlist=a\r\nlist=b";
    let sandbox = Sandbox::new().config("orders.PULL", text);
    let sandbox = sandbox.env("ROOT", sandbox.path("root"));
    assert!(sandbox.run(&["job=other"]).quiet().report()["properties"].get("list").is_none());
    assert!(!sandbox.path("root").exists());
    let properties = sandbox.run(&[]).quiet().report()["properties"].clone();
    assert_eq!(["source.password", "kept", "list"].map(|key| properties[key].clone()), ["***", "${sys:x}", "a,b"]);
    assert_eq!(files_under(&sandbox.path("root/out/m/orders")).len(), 2);
}

#[test]
fn every_fault_is_listed_with_its_key_source_and_fix() {
    let text = "metrics.log.dir=\"/var/log\"\nwork.dir=x\nmetrics.log.format=${env:UNSET}\njob.commit.policy=all\njob.group=${job.group}\nemail.password='hunter2'\nmetrics.enabled=true # on\nemail.ca.file=C:\\temp\njob.max.failures=1\njob.max.failures=2";
    let finished = Sandbox::new().config("a.properties", text).set("shutdown.timeout", "5").run(&[]).code(1);
    let faults = [
        "have 9 faults",
        "a.properties:1): the quotes in \"/var/log\" would be part of the value; remove them",
        "${env:UNSET} is unresolved; set the environment variable UNSET",
        "`all` is unknown; write one of full, successful, partial",
        "${job.group} refers to itself",
        "`email.password` (from ",
        "move it to a line of its own",
        "double each backslash",
        "keep one of the two",
        "`shutdown.timeout` (from GOBBLIN_SHUTDOWN_TIMEOUT): `5` is not a duration; write a number and its unit",
    ];
    faults.iter().for_each(|fault| assert_has(&finished.stderr, fault));
    assert!(!finished.stderr.contains("hunter2") && finished.stdout.is_empty());
}

#[test]
fn an_unusable_file_names_the_cause() {
    let cases: [(&str, &[u8], &str); 4] = [
        ("a.conf", b"a=1", "is of an unknown type; name it .toml"),
        ("a.toml", b"a = 1\nemail.password = hunter2", "is not valid TOML at line 2"),
        ("a.job", b"\xff\xfea\0=\0b\0", "save it as UTF-8"),
        ("a.properties", b"[email]\nhost=x", "have no sections"),
    ];
    for (name, bytes, message) in cases {
        let stderr = Sandbox::new().config(name, bytes).run(&[]).code(1).stderr;
        assert_has(&stderr, message);
        assert!(!stderr.contains("hunter2"));
    }
    assert_has(
        Sandbox::new().env("GOBBLIN_CONFIG", "missing.toml").run(&[]).code(1).stderr,
        "missing.toml cannot be read",
    );
}

#[test]
fn turning_on_what_is_not_compiled_in_is_a_fault() {
    use gobblin_core::settings::{Features, Settings, Sources};
    let code = [
        ("job.history.store.url", "sqlite:x"),
        ("email.alert.enabled", "true"),
        ("metrics.log.dir", "x"),
        ("alert.volume.drop", "0.5"),
    ];
    let sources = Sources { code: code.map(|(key, value)| (key.into(), value.into())).into(), ..Sources::default() };
    let error = Settings::load(&sources, Features::default()).unwrap_err().to_string();
    ["feature `history`", "feature `notify`", "feature `files`", "needs earlier runs", "email.tos"]
        .iter()
        .for_each(|fix| assert_has(&error, fix));
}

#[test]
fn near_misses_warn() {
    let stderr = Sandbox::new()
        .config("a.toml", "metric.log.dir = 'x'\nwriter.dir = 'x'")
        .env("GOBBLIN_METRICS_ENABLE", "1")
        .run(&[])
        .code(0)
        .stderr;
    assert_has(&stderr, "did you mean `metrics.log.dir`?");
    assert_has(&stderr, "did you mean GOBBLIN_METRICS_ENABLED?");
    assert_eq!(stderr.lines().count(), 2);
}

#[test]
fn disabled_from_any_source_wins_even_over_faults_and_keeps_the_log() {
    let sandbox = Sandbox::new()
        .config("a.toml", "disabled = true\njob.commit.policy = 'x'")
        .set("disabled", "false")
        .set("metrics.log.dir", "logs");
    let finished = sandbox.run(&["warn=still logged"]).quiet();
    assert_has(&finished.stderr, "still logged");
    assert_eq!((finished.reports().len(), files_under(&sandbox.path("")).len()), (0, 1));

    let sandbox = Sandbox::new().config("a.toml", "jobs.orders.disabled = true").set("metrics.log.dir", "logs");
    assert!(sandbox.run(&[]).quiet().reports().is_empty() && !sandbox.path("logs").exists());
    assert_eq!(sandbox.run(&["job=other"]).quiet().reports().len(), 1);
}

#[test]
fn a_configured_password_reaches_no_output() {
    let sandbox =
        Sandbox::new().set("email.user", "etl").set("email.password.file", "secret").set("metrics.log.dir", "logs");
    std::fs::write(sandbox.path("secret"), "correct-horse\r\n").unwrap();
    let finished = sandbox
        .run(&["fail=1", "error=bad correct-horse", "warn=correct-horse", "task=correct-horse", "source=correct-horse"])
        .quiet();
    assert_eq!(finished.report()["task states"][1]["exception"], "bad ***");
    let everything = [finished.stdout, finished.stderr, crate::support::contents_under(&sandbox.path("logs"))].concat();
    assert!(!everything.contains("correct-horse") && !everything.contains("k-123456"), "{everything}");
}

#[test]
fn a_bad_value_in_a_jobs_section_stops_no_job_and_check_reports_it() {
    let text = "job.commit.policy = 'successful'\njob.history.retention = '10ms'\n[jobs.invoices]\n\
                job.commit.policy = 'all'\njob.history.retention = 'soon'\nshutdown.timeout = 'soon'";
    let sandbox = Sandbox::new().set("job.history.store.enabled", "true").set("shutdown.timeout", "");
    let sandbox = sandbox.config("a.toml", text);
    for job in ["job=orders", "job=invoices", "job=invoices"] {
        let finished = sandbox.run(&[job, "fail=1"]).code(0);
        assert_has(&finished.stderr, "job `invoices`: `job.commit.policy` (from ");
        assert_eq!(finished.report()["job state"], "COMMITTED", "the general value stands in");
    }
    let findings = sandbox.gobblin(&["check"]).code(1).stdout;
    assert_eq!(findings.matches("settings: job `invoices`: ").count(), 3, "{findings}");
    assert_eq!(sandbox.query(&["runs", "invoices"]).as_array().unwrap().len(), 2, "no retention stands in");
    assert_has(sandbox.gobblin(&["doctor"]).code(1).stdout, "`all` is unknown");
}

#[test]
fn an_alert_key_that_is_no_rule_warns_from_every_source() {
    use gobblin_core::settings::{Features, Settings, Sources};
    let sandbox = Sandbox::new().config("a.toml", "jobs.orders.alert.cron = '0 2 * * *'");
    let sources = Sources {
        files: vec![sandbox.path("a.toml")],
        environment: [("GOBBLIN_ALERT_WHEN_LATE", "1h")].into_iter().collect(),
        code: vec![("Alert.Rows".into(), "5".into())],
        ..Sources::default()
    };
    let warnings = Settings::load(&sources, Features::default()).unwrap().warnings.join("\n");
    for part in ["`alert.cron`", "GOBBLIN_ALERT_WHEN_LATE", "`Alert.Rows`", "the rules are `alert.min.records`, "] {
        assert_has(&warnings, part);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_past_a_limit_is_refused_in_little_memory() {
    let doubling: String = (0..8).map(|n| format!("k{}=${{k{n}}}${{k{n}}}\n", n + 1)).collect();
    let uses: String = (0..8000).map(|n| format!("u{n}=${{k8}}\n")).collect();
    let table: String = (0..8000).map(|n| format!("k{n} = 1\n")).collect();
    for (name, text, limit) in [
        ("a.properties", format!("k0={}\n{doubling}{uses}", "x".repeat(2000)), "500,000 references or 32.0 MiB"),
        ("a.toml", format!("[{}]\n{table}", "x".repeat(500_000)), "a key of more than 1024 bytes"),
        ("a.job", "#".repeat(17 << 20), "is larger than 16.0 MiB"),
    ] {
        let sandbox = Sandbox::new().config(name, text).with_path();
        let command = sandbox.command("sh", &["-c", "ulimit -v 1000000; exec pipeline"]);
        assert_has(sandbox.launch(command).finish().code(1).stderr, limit);
    }
}

/// A search of all entries, properties or secrets for each job would take many minutes here.
#[test]
fn ten_thousand_sections_each_get_their_own_values() {
    use gobblin_core::settings::{Features, Settings, Sources};
    let general: String = (0..2000).map(|n| format!("shared{n} = 'value {n}'\n")).collect();
    let section = |n| {
        format!(
            "[jobs.j{n}]\njob.required.tasks = {n}\ndb.password = 'password-{n}'\nnote = '${{shared7}} password-{n}'\n"
        )
    };
    let sandbox = Sandbox::new().config("a.toml", general + &(1..=10_000).map(section).collect::<String>());
    let sources = Sources { files: vec![sandbox.path("a.toml")], ..Sources::default() };
    let settings = Settings::load(&sources, Features::default()).unwrap();
    let job = settings.job("j9876");
    assert_eq!((settings.own_jobs.len(), job.settings.required_tasks), (10_000, Some(9876)));
    assert_eq!((job.properties().len(), &*job.properties()["note"]), (2002, "value 7 ***"));
}
