//! Seeded property tests.

mod async_trees;
mod parsers;
#[cfg(unix)]
mod secrets;

use fastrand::Rng;
use gobblin_core::model::Event;
use gobblin_core::settings::{Features, Settings, Sources};
use gobblin_otel::{State, testing};

#[test]
fn any_run_ends_as_the_state_rules_say() {
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let (policy, required, job_fails) =
            (["full", "successful", "partial"][random.usize(..3)], random.u64(1..4), random.u8(..6) == 0);
        // For each task, the records of each attempt. All attempts fail, but perhaps the last.
        let tasks: Vec<(Vec<u64>, bool)> = (0..random.u8(..6))
            .map(|_| ((0..random.u8(1..4)).map(|_| random.u64(..100)).collect(), random.u8(..4) > 0))
            .collect();
        let mut turns: Vec<_> =
            tasks.iter().enumerate().flat_map(|(task, (attempts, _))| vec![task; attempts.len()]).collect();
        random.shuffle(&mut turns);

        let capture = testing::capture_with([
            ("job.commit.policy", policy.to_owned()),
            ("job.required.tasks", required.to_string()),
        ])
        .unwrap();
        let _ = gobblin_otel::job("orders").run(|job| {
            let mut made = vec![0; tasks.len()];
            for &task in &turns {
                let ((attempts, succeeds), attempt) = (&tasks[task], made[task]);
                made[task] += 1;
                let _ = job.task(task).attempt(attempt as u32 + 1).run(|task| {
                    tracing::error!(
                        gobblin.records = attempts[attempt],
                        gobblin.high_watermark = attempts[attempt],
                        "only logged"
                    );
                    task.counter().add_bytes(1);
                    if *succeeds && attempt + 1 == attempts.len() { Ok(()) } else { Err("failed") }
                });
            }
            if job_fails { Err("failed") } else { Ok(()) }
        });

        let report = capture.reports().remove(0);
        let last = |(attempts, _): &(Vec<u64>, bool)| attempts[attempts.len() - 1];
        let good: Vec<_> = tasks.iter().filter(|(_, succeeds)| *succeeds).map(|task| last(task) as i64).collect();
        let tasks_allow = good.len() == tasks.len() || (policy != "full" && !good.is_empty());
        let commits = !job_fails && tasks_allow && tasks.len() as u64 >= required;
        assert_eq!(
            (report.state(), report.error().is_none()),
            (if commits { State::Committed } else { State::Failed }, commits),
            "seed {seed}"
        );
        assert_eq!(
            [report.task_count(), report.bytes(), report.records()],
            [tasks.len() as u64, tasks.len() as u64, tasks.iter().map(last).sum()],
            "seed {seed}"
        );
        let could_pass_a_failure = commits && good.len() < tasks.len();
        let watermark = if could_pass_a_failure { None } else { good.iter().max().copied() };
        assert_eq!(report.high_watermark(), watermark, "seed {seed}");
        for task in report.tasks() {
            let (attempts, succeeds) = &tasks[task.name().parse::<usize>().unwrap()];
            let state = if !succeeds {
                State::Failed
            } else if commits {
                State::Committed
            } else {
                State::Successful
            };
            assert_eq!((task.state(), task.attempt() as usize), (state, attempts.len()), "seed {seed}");
        }
    }
}

#[test]
fn a_journal_cut_anywhere_ends_each_started_run_once_and_truly() {
    let scratch = tempfile::tempdir().unwrap();
    for length in 0..=parsers::JOURNAL.len() {
        let kept = String::from_utf8_lossy(&parsers::JOURNAL[..length]);
        let whole_lines: Vec<_> =
            kept.split_inclusive('\n').filter(|line| line.starts_with(r#"{"event""#) && line.ends_with('\n')).collect();
        let count = |kind: &str| whole_lines.iter().filter(|line| line.contains(kind)).count();
        let (starts, endings) = (count(r#""progress":{"sequence":0,"#), count(r#",{"end":"#));

        let events = parsers::replay(&parsers::JOURNAL[..length], scratch.path());
        let ended: Vec<_> =
            events.iter().filter_map(|event| if let Event::End(run, _) = event { Some(run) } else { None }).collect();
        assert_eq!((events.len(), ended.len()), (whole_lines.len() + starts - endings, starts), "{length} bytes");
        assert!(
            ended[..endings].iter().all(|run| !run.lost)
                && ended[endings..].iter().all(|run| run.lost && run.state == State::Failed),
            "{length} bytes"
        );
    }
}

#[test]
fn the_highest_source_of_a_setting_wins_however_it_is_written() {
    let scratch = tempfile::tempdir().unwrap();
    let [first, second, own] = ["a.toml", "b.properties", "own.pull"].map(|name| scratch.path().join(name));
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        // Lowest first: two files, the environment, code, the job's own.
        let given = [(); 5].map(|()| random.bool().then(|| random.u64(1..1000)));
        let mut pick = |forms: &[&'static str]| forms[random.usize(..forms.len())];
        let line = |value: Option<u64>, form: &str| {
            value.map(|value| form.replace('@', &value.to_string())).unwrap_or_default()
        };
        let toml = line(
            given[0],
            pick(&["job.required.tasks = @", "[job.required]\r\ntasks = '@'", "\"Job.Required.Tasks\" = @ # note"]),
        );
        let forms = [
            "job.required.tasks=@",
            "  JOB.REQUIRED.TASKS : @ \r\n",
            "n=@\njob.required.tasks ${n}",
            "job.required.\\\n  tasks=@",
        ];
        std::fs::write(&first, format!("{}{toml}", pick(&["", "\u{feff}"]))).unwrap();
        std::fs::write(&second, format!("{}{}", pick(&["", "\u{feff}", "# note\r\n"]), line(given[1], pick(&forms))))
            .unwrap();
        std::fs::write(&own, format!("job.name=orders\n{}", line(given[4], pick(&forms)))).unwrap();
        let sources = Sources {
            files: vec![own.clone(), first.clone()],
            last_files: vec![second.clone()],
            environment: [("GOBBLIN_JOB_REQUIRED_TASKS", line(given[2], pick(&["@", " @ "])))].into_iter().collect(),
            code: Vec::from_iter(given[3].map(|value| ("job.required.tasks".into(), value.to_string()))),
            tolerates_faults: false,
            ..Sources::default()
        };
        let settings = Settings::load(&sources, Features::default()).unwrap();
        let highest = |given: &[Option<u64>]| given.iter().rev().find_map(|value| *value);
        assert_eq!(
            ["orders", "other"].map(|job| settings.job(job).settings.required_tasks),
            [highest(&given), highest(&given[..4])],
            "seed {seed}"
        );
        assert_eq!(settings.warnings, [""; 0], "seed {seed}");
    }
}

#[test]
fn parsers_bear_mutated_input() {
    let (scratch, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let pieces = ["/", "%", "\\", "\n", "${", "}", ":", "@", ",", "\"", "注", "\0", "-", "18446744073709551615"];
    for (check, sample) in parsers::PARSERS {
        for _ in 0..500 {
            let mut input = sample.to_vec();
            for _ in 0..random.u8(..4) {
                let from = random.usize(..=input.len());
                input.splice(
                    from..input.len().min(from + random.usize(..4)),
                    pieces[random.usize(..pieces.len())].bytes(),
                );
            }
            check(&input, scratch.path());
        }
    }
}
