//! A pipeline that does as its `key=value` arguments say. It prints each report as a line of JSON.
//!
//! | Key | Default | |
//! |---|---|---|
//! | `job`, `task` | `orders`, `part` | Names. A task's gets its number |
//! | `partition` | | The partition of the run |
//! | `runs`, `tasks`, `records` | 1, 2, 5 | Each task counts its records, of 10 bytes each |
//! | `stages` | | Attempts of stages, each with one task, as `name:records` or `name:records:error` with commas between |
//! | `counter` | | A named counter, to which each task adds 1 |
//! | `cursor` | | The cursor of the job |
//! | `checkpoints` | 0 | The job makes so many checkpoints, and so does the open task of `end=wait` |
//! | `fail` | 0 | How many of the last tasks fail |
//! | `error`, `error_repeat` | `disk full`, 1 | The text of errors: `head`, this so many times, `tail` |
//! | `causes` | | Errors for the failing tasks to take in turn, with `;` between. `#` stands for the task's number |
//! | `log`, `lines` | , 1 | Each task logs this text and a number so many times, then a debug line, and a warning if it fails |
//! | `first_ms` | 0 | A pause in the first task |
//! | `sleep_ms` | 0 | A pause before the end |
//! | `end` | `ok` | `err`, `panic`, `exit`, `fork`, `fork_and_work`, `fork_and_count`; or `wait`, for the end of input in an open task |
//! | `exit_after` | | An exit status, given after the job has ended |
//! | `runtime` | | `current` or `multi`, to run within tokio |
//! | `role` | | `orphans`, for tasks with no job; `inherited`, or a handover's text, to join a run by a handle |
//! | `share`, `attempt` | | What to pass to `worker` |
//! | `handover` | | A file to write the run's handover to |
//! | `expected` | | The records that the job expects |
//! | `sink` | `print` | `none`, `retry`, `refuse`, `panic` or `hang` |
//! | `shape` | | One of the programs in `shapes.rs` |

mod shapes;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use gobblin_otel::{CountingAllocator, Report, SinkError};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new(std::alloc::System);

struct Script(HashMap<String, String>);

impl Script {
    fn text<'a>(&'a self, key: &str, default: &'a str) -> &'a str {
        self.0.get(key).map_or(default, String::as_str)
    }

    fn number(&self, key: &str, default: u64) -> u64 {
        self.0.get(key).map_or(default, |text| text.parse().expect("a number"))
    }

    fn error(&self) -> anyhow::Error {
        let text = self.text("error", "disk full").replace("\\0", "\0");
        match self.number("error_repeat", 1) {
            1 => anyhow::anyhow!(text),
            times => anyhow::anyhow!("head {} tail", text.repeat(times as usize)),
        }
    }
}

fn main() -> anyhow::Result<()> {
    let pairs = std::env::args()
        .skip(1)
        .map(|argument| argument.split_once('=').map(|(key, value)| (key.into(), value.into())));
    let script = Script(pairs.collect::<Option<_>>().context("arguments are key=value")?);
    let mut runtime = match script.text("runtime", "") {
        "current" => tokio::runtime::Builder::new_current_thread(),
        "multi" => tokio::runtime::Builder::new_multi_thread(),
        _ => return monitored(&script),
    };
    runtime.enable_all().build()?.block_on(async { monitored(&script) })
}

fn monitored(script: &Script) -> anyhow::Result<()> {
    let behaviour = script.text("sink", "print").to_owned();
    let mut builder = gobblin_otel::builder();
    if behaviour != "none" {
        builder = builder.sink("test", move |report: &Report| sink(&behaviour, report));
    }
    if let Some(shape) = script.0.get("shape") {
        return shapes::run(shape, builder);
    }
    let _monitor = builder.init()?;
    let outcome = (0..script.number("runs", 1)).try_for_each(|_| match script.0.get("role").map(String::as_str) {
        None => job(script),
        Some("orphans") => work(script),
        Some(role) => {
            let job = gobblin_otel::job(script.text("job", "orders"));
            let job = if role == "inherited" { job.join_inherited() } else { job.join(role) };
            let job = script
                .0
                .get("share")
                .into_iter()
                .fold(job, |job, share| job.worker(share, script.number("attempt", 1) as u32));
            job.run(|_| work(script))
        }
    });
    if script.0.contains_key("exit_after") {
        std::process::exit(script.number("exit_after", 0) as i32);
    }
    outcome
}

fn sink(behaviour: &str, report: &Report) -> Result<(), SinkError> {
    match behaviour {
        "retry" => return Err(SinkError::retry("the service is down")),
        "refuse" => return Err(SinkError::permanent("no such account")),
        "panic" => panic!("the sink has a bug"),
        "hang" => std::thread::sleep(Duration::from_secs(600)),
        _ => println!("{}", serde_json::to_string(report).map_err(SinkError::permanent)?),
    }
    Ok(())
}

#[tracing::instrument(skip_all, fields(gobblin.job = script.text("job", "orders"), gobblin.partition = script.0.get("partition"), source = script.text("source", "s3"), api_key = "k-123456"), err)]
fn job(script: &Script) -> anyhow::Result<()> {
    work(script)
}

fn work(script: &Script) -> anyhow::Result<()> {
    if let Some(file) = script.0.get("handover") {
        std::fs::write(file, gobblin_otel::handover().to_string())?;
    }
    if script.0.contains_key("expected") {
        tracing::info!(gobblin.expected_records = script.number("expected", 0));
    }
    if let Some(cursor) = script.0.get("cursor") {
        tracing::info!(gobblin.cursor = cursor);
    }
    let make_checkpoints =
        || (1..=script.number("checkpoints", 0)).for_each(|page| tracing::info!(gobblin.checkpoint = page));
    make_checkpoints();
    stages(script.text("stages", ""))?;
    let tasks = script.number("tasks", 2);
    for number in 0..tasks {
        let _ = task(script, number, number + script.number("fail", 0) >= tasks);
    }
    if let Some(warning) = script.0.get("warn") {
        tracing::warn!("{warning}");
    }
    std::thread::sleep(Duration::from_millis(script.number("sleep_ms", 0)));
    match script.text("end", "ok") {
        "ok" => Ok(()),
        "err" => Err(script.error().context("cannot publish")),
        other => tracing::info_span!("last", gobblin.task = "last").in_scope(|| {
            make_checkpoints();
            last_task(other)
        }),
    }
}

#[tracing::instrument(skip_all, fields(gobblin.task = format!("{}-{number}", script.text("task", "part"))), err)]
fn task(script: &Script, number: u64, fails: bool) -> anyhow::Result<()> {
    let counter = gobblin_otel::counter();
    (0..script.number("records", 5)).for_each(|_| counter.add_record(10));
    if let Some(name) = script.0.get("counter") {
        counter.named(name).add(1);
    }
    if let Some(watermark) = script.0.get("watermark") {
        tracing::info!(gobblin.high_watermark = watermark.parse::<i64>()?, gobblin.count.rejected = 1);
        tracing::info_span!("parse").in_scope(|| tracing::error!("a bad row"));
    }
    if let Some(text) = script.0.get("log") {
        (0..script.number("lines", 1)).for_each(|line| tracing::info!(line, "{text}"));
        tracing::debug!("a detail");
        if fails {
            tracing::warn!("giving up");
        }
    }
    if number == 0 {
        std::thread::sleep(Duration::from_millis(script.number("first_ms", 0)));
    }
    match script.text("causes", "").split_terminator(';').cycle().nth(number as usize) {
        _ if !fails => Ok(()),
        Some(cause) => Err(anyhow::anyhow!(cause.replace('#', &number.to_string()))),
        None => Err(script.error()),
    }
}

fn stages(list: &str) -> anyhow::Result<()> {
    let mut attempts = HashMap::new();
    for entry in list.split_terminator(',') {
        let [name, records, ref error @ ..] = entry.split(':').collect::<Vec<_>>()[..] else {
            anyhow::bail!("no records in {entry}");
        };
        let attempt = *attempts.entry(name).and_modify(|attempt| *attempt += 1).or_insert(1);
        let _stage = tracing::info_span!("stage", gobblin.stage = name, gobblin.attempt = attempt).entered();
        tracing::info_span!("task", gobblin.task = "part", gobblin.error = error.first()).in_scope(|| {
            let records: u64 = records.parse()?;
            tracing::info!(gobblin.records = records, gobblin.bytes = records * 10);
            anyhow::Ok(())
        })?;
        if let Some(error) = error.first() {
            tracing::info!(gobblin.error = error);
        }
    }
    Ok(())
}

fn last_task(end: &str) -> anyhow::Result<()> {
    gobblin_otel::counter().add_record(10);
    match end {
        "panic" => panic!("index out of range"),
        "exit" => std::process::exit(3),
        "wait" => {
            println!("waiting");
            // Each line of input is so many more records, or else a line for the log.
            for line in std::io::stdin().lines() {
                let line = line?;
                match line.parse() {
                    Ok(records) => gobblin_otel::counter().add_records(records),
                    Err(_) => tracing::info!("{line}"),
                }
            }
        }
        #[cfg(unix)]
        "fork" => in_forked_child(|| ())?,
        #[cfg(unix)]
        "fork_and_work" => in_forked_child(|| {
            let tasks = |job: &gobblin_otel::Job| {
                (0..60_000).try_for_each(|number| job.task(number).run(|_| anyhow::Ok(())))?;
                tracing::info_span!("task", gobblin.task = "plain")
                    .in_scope(|| tracing::error!(gobblin.error = "failed"));
                anyhow::Ok(())
            };
            (0..100).for_each(|_| gobblin_otel::job("child").run(|_| anyhow::Ok(())).expect("it cannot fail"));
            gobblin_otel::job("child").run(tasks).expect("it cannot fail");
        })?,
        #[cfg(unix)]
        "fork_and_count" => {
            let counter = gobblin_otel::counter();
            in_forked_child(|| (0..1000).for_each(|_| counter.add_records(1)))?;
        }
        other => anyhow::bail!("no such end: {other}"),
    }
    Ok(())
}

/// Runs `work` in a forked child, which then exits, and waits for that.
#[cfg(unix)]
fn in_forked_child(work: impl FnOnce()) -> anyhow::Result<()> {
    let mut status = 0;
    // SAFETY: the child only runs the code under test and exits, and the parent only waits for it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            work();
            libc::exit(0);
        }
        libc::waitpid(child, &mut status, 0);
    }
    anyhow::ensure!(status == 0, "the child ended with {status}");
    Ok(())
}
