//! Sinks, and the journal behind them.

use std::path::PathBuf;

use serde_json::json;

use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, contents_under, eventually, files_under};

fn segments(sandbox: &Sandbox) -> Vec<PathBuf> {
    files_under(&sandbox.path("work/journal"))
        .into_iter()
        .filter(|file| file.extension().is_some_and(|end| end == "jsonl"))
        .collect()
}

/// Leaves a journal with one undelivered run.
fn strand(sandbox: &Sandbox, script: &[&str]) -> String {
    sandbox.set("shutdown.timeout", "1s").run(&[script, &["sink=retry"]].concat()).code(0).stderr
}

#[test]
fn a_delivered_journal_is_gone_and_was_private() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run(&["runs=50"]).quiet().reports().len(), 50);
    assert_eq!(files_under(&sandbox.path("work")), [] as [PathBuf; 0]);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&sandbox.path("work").metadata().unwrap()) & 0o777, 0o700);
}

#[test]
fn an_outage_is_said_and_the_next_run_delivers_once() {
    let sandbox = Sandbox::new();
    let stderr = strand(&sandbox, &["job=first"]);
    for part in
        ["the service is down", "kept in the journal", "undelivered ending: job_first_", "COMMITTED", "10 records"]
    {
        assert_has(&stderr, part);
    }
    let reports = sandbox.run(&["runs=0"]).quiet().reports();
    assert_eq!(
        (reports.len(), &reports[0]["job name"], &reports[0]["task states"][1]["records"]),
        (1, &json!("first"), &json!(5))
    );
    assert!(sandbox.run(&["runs=0"]).quiet().reports().is_empty());
}

#[test]
fn a_sink_that_refuses_panics_or_hangs_does_not_touch_the_job() {
    for (sink, said) in [
        ("refuse", "no such account"),
        ("panic", "it panicked: the sink has a bug"),
        ("hang", "no answer within shutdown.timeout"),
    ] {
        let sandbox = Sandbox::new().set("shutdown.timeout", if sink == "hang" { "1s" } else { "60s" });
        assert_has(sandbox.run(&["runs=2", &format!("sink={sink}")]).code(0).stderr, said);
        assert_eq!(files_under(&sandbox.path("work/journal/rejected")).len(), if sink == "hang" { 0 } else { 2 });
    }
}

#[cfg(unix)]
#[test]
fn a_hung_disk_is_said_and_the_ending_is_still_delivered() {
    let sandbox = Sandbox::new().set("job.heartbeat.interval", "100ms");
    let running = sandbox.start(&[]);
    let manifest = eventually("the journal", || segments(&sandbox).pop()).with_file_name("manifest.json");
    // The next heartbeat opens this pipe, and waits for a reader that never comes.
    eventually("the pipe", || {
        let made = std::process::Command::new("mkfifo").arg(manifest.with_extension("new")).output().unwrap();
        made.status.success().then_some(())
    });
    eventually("the heartbeat to stop", || {
        let saved: serde_json::Value = serde_json::from_slice(&std::fs::read(&manifest).unwrap()).unwrap();
        (saved["alive_until"].as_i64().unwrap() < gobblin_core::model::ids::now_ms()).then_some(())
    });
    let finished = running.finish().code(0);
    assert_eq!(finished.stderr.matches("the journal's disk does not answer").count(), 1, "{}", finished.stderr);
    let report = finished.report();
    assert_eq!((&report["job state"], &report["records"]), (&json!("COMMITTED"), &json!(11)));
}

#[cfg(unix)]
#[test]
fn a_process_that_gets_no_cpu_does_not_blame_the_disk() {
    // Such a pipeline spends most of its time waiting for the journal's writer.
    let mut running = Sandbox::new().spawn(&["runs=1000", "tasks=0"]);
    for _ in 0..3 {
        running.line();
        running.signal(libc::SIGSTOP);
        std::thread::sleep(std::time::Duration::from_millis(1200));
        running.signal(libc::SIGCONT);
        // A few more runs end before the next pause.
        for _ in 0..50 {
            running.line();
        }
    }
    assert_eq!(running.finish().quiet().reports().len(), 1000);
}

#[test]
fn only_a_killed_run_is_lost_and_with_its_last_counts() {
    let sandbox = Sandbox::new();
    let (survivor, victim) = (sandbox.start(&["job=survivor", "tasks=0"]), sandbox.start(&["job=victim"]));
    eventually("the last counts", || contents_under(&sandbox.path("work")).contains(r#""records":11"#).then_some(()));
    victim.kill();
    let report = sandbox.run(&["runs=0"]).report();
    assert_eq!(
        ["job name", "job state", "lost", "records"].map(|key| report[key].clone()),
        [json!("victim"), json!("FAILED"), json!(true), json!(11)]
    );
    let states: Vec<_> =
        report["task states"].as_array().unwrap().iter().map(|task| task["task state"].clone()).collect();
    assert_eq!(states, ["SUCCESSFUL", "SUCCESSFUL", "FAILED"]);
    assert_has(report["exception"].as_str().unwrap(), "its memory had peaked at");
    assert_eq!(survivor.finish().quiet().report()["job state"], "COMMITTED");
}

#[test]
fn a_journal_cut_anywhere_gives_the_true_ending_a_lost_one_or_none() {
    let sandbox = Sandbox::new();
    strand(&sandbox, &[]);
    let saved: Vec<_> =
        files_under(&sandbox.path("work")).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)).collect();
    let segment = segments(&sandbox).remove(0);
    let whole = std::fs::read(&segment).unwrap();
    let ends: Vec<_> = (1..=whole.len()).filter(|&length| whole[length - 1] == b'\n').collect();
    for length in ends.iter().flat_map(|&end| [end - 5, end - 1, end]) {
        std::fs::create_dir_all(segment.parent().unwrap()).unwrap();
        saved.iter().for_each(|(bytes, file)| std::fs::write(file, bytes).unwrap());
        std::fs::write(&segment, &whole[..length]).unwrap();
        let states: Vec<_> =
            sandbox.run(&["runs=0"]).code(0).reports().iter().map(|report| report["job state"].clone()).collect();
        // The first line is a snapshot, and the second the run's start.
        let expected: &[&str] = if length == whole.len() {
            &["COMMITTED"]
        } else if length >= ends[1] {
            &["FAILED"]
        } else {
            &[]
        };
        assert_eq!(states, expected, "cut at {length}");
        assert!(segments(&sandbox).is_empty());
    }
}

#[test]
fn journals_of_other_versions_destinations_and_live_hosts_are_left_alone() {
    let edits = [
        ("version", json!(99)),
        ("positions", json!({ "sink `test` of another-program": 0 })),
        ("host", json!("another-host")),
    ];
    for (key, value) in edits {
        let sandbox = Sandbox::new();
        strand(&sandbox, &[]);
        let file = segments(&sandbox)[0].with_file_name("manifest.json");
        let mut manifest: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        (manifest[key], manifest["alive_until"]) = (value, json!(i64::MAX));
        std::fs::write(&file, manifest.to_string()).unwrap();
        let before = contents_under(&sandbox.path("work"));
        assert!(sandbox.run(&["runs=0"]).code(0).reports().is_empty(), "{key}");
        assert_eq!(contents_under(&sandbox.path("work")), before);

        manifest["alive_until"] = json!(1);
        std::fs::write(&file, manifest.to_string()).unwrap();
        assert_eq!(sandbox.run(&["runs=0"]).reports().len(), usize::from(key == "host"), "{key}");
    }
}

#[test]
fn delivered_parts_are_deleted_while_a_run_goes_on_and_it_can_still_be_found_lost() {
    let sandbox = Sandbox::new().set("journal.max.size", "16MiB");
    let running = sandbox.start(&["tasks=30000"]);
    eventually("the last counts", || {
        contents_under(&sandbox.path("work")).contains(r#""records":150001"#).then_some(())
    });
    eventually("one segment", || (segments(&sandbox).len() == 1).then_some(()));
    assert!(!segments(&sandbox)[0].ends_with("00000000000000000000.jsonl"));
    running.kill();
    let report = sandbox.run(&["runs=0"]).report();
    assert_eq!(
        (&report["lost"], &report["tasks"], &report["records"]),
        (&json!(true), &json!(30_001), &json!(150_001))
    );
}

#[test]
fn a_full_journal_gives_up_detail_and_keeps_endings() {
    let sandbox = Sandbox::new().set("journal.max.size", "64KiB");
    assert_has(strand(&sandbox, &["runs=3", "tasks=1000"]), "journal.max.size");
    assert!(contents_under(&sandbox.path("work")).len() <= 65 << 10);
    let reports = sandbox.run(&["runs=0"]).reports();
    assert_eq!(reports.len(), 3);
    assert!(reports.iter().all(|report| report["job state"] == "COMMITTED" && report["records"] == 5000));
}

#[test]
fn an_unusable_work_dir_costs_one_warning() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("work"), "a file is in the way").unwrap();
    let finished = sandbox.run(&["runs=3", "tasks=100"]).code(0);
    assert_eq!((finished.reports().len(), finished.stderr.lines().count()), (3, 1), "{}", finished.stderr);
    assert_has(finished.stderr, "delivery goes on from memory");
}

#[test]
fn bounded_memory_sheds_successful_tasks_and_says_so() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("work"), "a file is in the way").unwrap();
    let stderr = strand(&sandbox, &["runs=4", "tasks=5000", &format!("task={}", "x".repeat(1000))]);
    assert_has(&stderr, "tasks went unlisted for lack of room");
    assert_eq!(stderr.matches("undelivered ending").count(), 4, "{stderr}");
}
