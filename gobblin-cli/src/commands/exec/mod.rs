//! `gobblin exec`

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "portable.rs")]
mod platform;
mod relay;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use gobblin_core::cluster::handover::{RunContext, VARIABLE};
use gobblin_core::cluster::{Step, hadoop};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::{stderr, text};
use gobblin_otel::InitError;
use tracing::field::Empty;
use tracing_subscriber::layer::SubscriberExt;

use self::platform::Signals;
use self::relay::{CounterLines, Relay};
use super::Verdict;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("role").required(true))]
pub struct Options {
    /// Run it as a job of this name. Workers that it starts join the run
    #[arg(long, group = "role", value_name = "NAME")]
    job: Option<String>,
    /// Run it as a task of this name, in the run that GOBBLIN_RUN names
    #[arg(long, group = "role", value_name = "NAME")]
    task: Option<String>,
    /// Fail the run unless this many tasks report
    #[arg(long, conflicts_with = "task", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    tasks: Option<u64>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(config: &[PathBuf], options: &Options) -> anyhow::Result<Verdict> {
    let signals = Signals::catch()?;
    // The terminal and the `/metrics` port are left to the program, which has the same settings.
    let mut builder = gobblin_otel::builder()
        .set("progress.enabled", false)
        .set("metrics.prometheus.address", "")
        .set("job.adopt.orphans", true);
    builder = gobblin_otel::internal::with_config(builder, config);
    builder = gobblin_otel::internal::as_wrapper(builder, options.task.clone().map_or(Step::Job, Step::Task));
    builder = options.tasks.into_iter().fold(builder, |builder, tasks| builder.set("job.required.tasks", tasks));
    let (layer, monitor) = builder.build().map_err(|error| match error {
        InitError::Settings(faults) => anyhow::Error::from(faults),
        other => other.into(),
    })?;
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;

    let environment = Environment::of_process();
    let inherited = environment.get(VARIABLE).and_then(|text| text.parse::<RunContext>().ok());
    let command = options.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>();
    let line = without_secret_options(&command);
    let span = match (&options.job, &options.task, &inherited) {
        (Some(job), ..) => tracing::info_span!("job", gobblin.job = job, command = line),
        (_, task, Some(_)) => {
            tracing::info_span!("task", gobblin.task = task, command = line, cpu.ms = Empty, peak.memory = Empty)
        }
        _ => {
            stderr::write(format!("gobblin: the task is not recorded, as {VARIABLE} names no run; start it beneath `gobblin exec --job`\n").as_bytes());
            tracing::Span::none()
        }
    };
    let outcome = span.in_scope(|| {
        let job = options.job.as_deref().or(inherited.as_ref().map(|run| run.job.as_str()));
        let lines = CounterLines {
            counter: job.map(|_| gobblin_otel::counter()).unwrap_or_default(),
            own_stem: hadoop::stem("JOB", job.unwrap_or_default()),
            // Or the `exec --job` above this one would count them again.
            are_kept_back: options.task.is_some() && inherited.is_some() && environment.hadoop_attempt_id().is_none(),
        };
        let outcome = supervise(child(config, &options.command, job.is_some())?, signals, lines);
        match &outcome {
            Ok((status, _)) if status.success() => {}
            Ok((status, tail)) => tracing::error!(
                gobblin.error = format!("{} {}\n{tail}", command[0], platform::describe(*status)).trim_end()
            ),
            Err(error) => tracing::error!(gobblin.error = format!("cannot run {}: {error}", command[0])),
        }
        platform::record_usage(&span);
        anyhow::Ok(outcome)
    })?;
    drop((span, monitor));
    Ok(Verdict::Status(match outcome {
        Ok((status, _)) => platform::pass_on(status),
        Err(error) => {
            stderr::write(format!("gobblin: cannot run {}: {error}\n", text::printable(&command[0])).as_bytes());
            // As a shell has it.
            if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
        }
    }))
}

/// The command as a property. `--password=x` is masked like any other text, but `--password x` is not.
fn without_secret_options(words: &[std::borrow::Cow<'_, str>]) -> String {
    let is_secret_option = |word: &str| {
        word.starts_with('-') && !word.contains('=') && gobblin_core::support::secrets::is_secret_key(word)
    };
    let masked = words
        .windows(2)
        .map(|pair| if is_secret_option(&pair[0]) { gobblin_core::support::secrets::MASK } else { &pair[1] });
    words.iter().take(1).map(|program| &**program).chain(masked).collect::<Vec<_>>().join(" ")
}

fn child(config: &[PathBuf], words: &[OsString], is_recorded: bool) -> anyhow::Result<Command> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stderr(Stdio::piped());
    if is_recorded {
        command.envs(gobblin_otel::handover().envs());
    }
    if !config.is_empty() {
        // Workers need the same database, wherever they start.
        let listed = std::env::var_os("GOBBLIN_CONFIG").unwrap_or_default();
        let files = config.iter().map(std::path::absolute).collect::<io::Result<Vec<_>>>()?;
        command.env(
            "GOBBLIN_CONFIG",
            std::env::join_paths(
                std::env::split_paths(&listed).filter(|file| !file.as_os_str().is_empty()).chain(files),
            )?,
        );
    }
    Ok(command)
}

/// Runs the program to its end. Returns its status and the end of its stderr.
fn supervise(mut command: Command, signals: Signals, lines: CounterLines) -> io::Result<(ExitStatus, String)> {
    let mut child = command.spawn()?;
    let relay = child.stderr.take().map(|stderr| Relay::start(stderr, lines));
    let status = signals.wait_for(&mut child)?;
    Ok((status, relay.transpose()?.map(Relay::finish).unwrap_or_default()))
}
