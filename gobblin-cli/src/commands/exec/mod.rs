//! `gobblin exec`
//!
//! Nothing that goes wrong with monitoring may keep the program from running, so no step before its
//! start returns an error: each warns, and leaves out what it could not set up.

mod cause;
mod filter;
mod log;
mod options;
mod outcome;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(not(unix), path = "portable.rs")]
mod platform;
mod report_file;
mod secrets;

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use gobblin_core::cluster::handover::{RunContext, VARIABLE};
use gobblin_core::cluster::{hadoop, report_line};
use gobblin_core::model::Usage;
use gobblin_core::settings::{Settings, Sources};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::Secrets;
use gobblin_core::support::{stderr, text};
use gobblin_otel::Monitor;
use gobblin_otel::internal::OutputLog;
use tracing::Span;
use tracing::field::Empty;
use tracing_subscriber::layer::SubscriberExt;

use self::filter::CounterLines;
use self::log::{Line, LogLines};
pub use self::options::Options;
use self::outcome::{Outcome, Tails};
use self::platform::Program;
#[cfg(unix)]
pub use self::platform::standby;
use self::report_file::ReportFile;
use self::secrets::OutputSecrets;
use super::Verdict;
use crate::present::command_line;
use crate::present::log::STDOUT_HINT;

const LABELS_VARIABLE: &str = "GOBBLIN_JOB_LABELS";

pub fn run(config: &[PathBuf], options: &Options) -> Verdict {
    // This comes first, while the process is still as it was started.
    let program = Program::prepare(&options.command, options.log_stdout);
    let mut setup = Setup::read(config, options);
    let mut program = match program {
        Ok(program) => program,
        Err(error) => {
            setup.say(format_args!("the program runs unmonitored, as the system refused a process or a pipe: {error}"));
            return setup.pass_on(platform::run_in_place(&options.command, &setup.variables));
        }
    };
    let Some((monitor, job)) = setup.start_monitor(config) else {
        let outcome = program.run(&setup.variables, None, |_| {});
        program.finish();
        return setup.pass_on(outcome);
    };

    let span = setup.span();
    let outcome = span.in_scope(|| {
        for (key, value) in &options.properties {
            gobblin_otel::internal::set_property(key, value);
        }
        setup.variables.extend(gobblin_otel::handover().envs().map(|(name, value)| (name, value.into())));
        #[cfg(unix)]
        let _listener = setup.secrets.listen(&mut setup.variables);
        let log = OutputLog::current();
        #[cfg(unix)]
        setup.variables.extend(program.share_log(&log, options.job.is_some(), &setup.environment));
        let lines = setup.counter_lines(&job, log);
        let report_file = setup.create_report_file();
        let outcome = program.run(&setup.variables, Some(lines), |usage| record_usage(&span, usage));
        if let Some(report_file) = report_file {
            report_file.finish();
        }
        setup.record(&outcome);
        outcome
    });
    drop(span);
    drop(monitor);
    program.finish();
    setup.pass_on(outcome)
}

/// What is known before the program starts.
struct Setup<'a> {
    options: &'a Options,
    environment: Environment,
    /// The run of the job above this process.
    inherited: Option<RunContext>,
    is_disabled: bool,
    work_dir: Option<PathBuf>,
    secrets: Arc<OutputSecrets>,
    /// The command's words, without secrets.
    words: Vec<String>,
    /// What the program gets besides this process's environment.
    variables: Vec<(&'static str, OsString)>,
}

impl<'a> Setup<'a> {
    fn read(config: &[PathBuf], options: &'a Options) -> Self {
        let environment = Environment::of_process();
        let sources = Sources {
            last_files: config.into(),
            environment: environment.clone(),
            tolerates_faults: true,
            ..Sources::default()
        };
        let settings = Settings::load(&sources, crate::context::features()).ok();
        let has_faults = settings.as_ref().is_none_or(|settings| !settings.faults.is_empty());
        let is_disabled = settings.as_ref().is_some_and(|settings| settings.disabled);
        let work_dir = settings.as_ref().map(|settings| settings.work_dir.clone());
        let mut secrets = settings.map(|settings| settings.secrets).unwrap_or_default();
        let words: Vec<_> = options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        // Workers need the same database, wherever they start.
        let mut variables = Vec::from_iter(sources.variable_for_child(has_faults));
        report_file::set_variable(&mut variables, report_file::null_device());
        if options.backfill {
            // Any job of the program's own redoes old work too.
            variables.push(("GOBBLIN_JOB_BACKFILL", "true".into()));
        }
        if !options.labels.is_empty() {
            // The program's own jobs, and the resume points that it asks for, are this copy's too.
            let inherited = environment.get(LABELS_VARIABLE).map(|list| format!("{list},")).unwrap_or_default();
            variables.push((LABELS_VARIABLE, (inherited + &options.label_list()).into()));
        }
        let words = secrets.add_from_command(&words);
        let inherited = environment.get(VARIABLE).and_then(|text| text.parse().ok());
        let secrets = OutputSecrets::new(&secrets, &environment, inherited.as_ref());
        Self { options, inherited, is_disabled, work_dir, words, secrets, variables, environment }
    }

    fn say(&self, message: impl std::fmt::Display) {
        let line = format!("gobblin: {}\n", text::printable(&self.secrets.known().mask(&message.to_string())));
        stderr::write(line.as_bytes());
    }

    /// Returns the monitor and the job's name, or says why the program runs without them.
    fn start_monitor(&self, config: &[PathBuf]) -> Option<(Monitor, String)> {
        if self.is_disabled {
            return None;
        }
        let job = self.options.job.as_deref().or(self.inherited.as_ref().map(|run| &*run.job.name));
        let Some(job) = job else {
            let what = if self.options.task.is_some() { "task" } else { "stage" };
            self.say(format_args!(
                "the {what} is not recorded, as {VARIABLE} names no run; start it beneath `gobblin exec --job`"
            ));
            return None;
        };
        let secrets = self.secrets.known().clone();
        // Some libraries panic when the system refuses them a thread.
        let cause = match catch_unwind(AssertUnwindSafe(|| install_monitor(config, self.options, secrets))) {
            Ok(Ok(monitor)) => return Some((monitor, job.to_owned())),
            Ok(Err(error)) => text::with_causes(error.as_ref()),
            Err(payload) => text::panic_message(&*payload).to_owned(),
        };
        self.say(format_args!("the program runs unmonitored: {cause}"));
        None
    }

    fn span(&self) -> Span {
        let command = command_line::quoted(&self.words);
        let Options { job, stage, task, attempt, partition, .. } = self.options;
        if let Some(job) = job {
            return tracing::info_span!("job", gobblin.job = job, gobblin.partition = partition, command);
        }
        let Some(task) = task else {
            return tracing::info_span!(
                "stage",
                gobblin.stage = stage,
                gobblin.attempt = attempt,
                command,
                cpu.ms = Empty,
                peak.memory = Empty
            );
        };
        // With `--stage` too, the whole process works within that stage.
        tracing::info_span!(
            "task",
            gobblin.task = task,
            gobblin.attempt = attempt,
            command,
            cpu.ms = Empty,
            peak.memory = Empty
        )
    }

    fn create_report_file(&mut self) -> Option<ReportFile> {
        match ReportFile::create(self.work_dir.as_deref()) {
            Ok(file) => {
                report_file::set_variable(&mut self.variables, file.path());
                Some(file)
            }
            Err(error) => {
                let variable = report_line::VARIABLE;
                let warning = format!("any lines in {variable} go unread, as no file can be made in TMPDIR: {error}");
                self.say(&warning);
                tracing::warn!("{warning}");
                None
            }
        }
    }

    fn counter_lines(&self, job: &str, log: OutputLog) -> CounterLines {
        // The monitor does not know the secrets of the steps beneath.
        let secrets = self.secrets.clone();
        let mask_and_keep = move |line| match line {
            Line::Whole(level, text) => {
                let text = secrets.known().mask_known(&text).into_owned();
                log.keep(level, text);
            }
            Line::Unfinished(line) => {
                let line = line.map(|(level, text)| (level, secrets.known().mask_unfinished(&text).into_owned()));
                log.set_unfinished(line);
            }
        };
        CounterLines {
            other_lines: LogLines::new(Arc::new(mask_and_keep)),
            counter: gobblin_otel::counter(),
            own_stem: hadoop::stem("JOB", job),
            // Or the `exec --job` above this one would count them again.
            are_kept_back: self.options.job.is_none() && self.environment.hadoop_attempt_id().is_none(),
            secrets: self.secrets.clone(),
        }
    }

    /// Fails the current span, unless the program was seen to succeed.
    fn record(&self, outcome: &Outcome) {
        gobblin_otel::internal::confirm_outcome();
        let program = &self.words[0];
        let error = match outcome {
            Outcome::Ended { status, .. } if status.code().is_some_and(|code| self.options.ok_exit.contains(&code)) => {
                return;
            }
            Outcome::Ended { status, output } => self.cause(*status, output),
            Outcome::NotStarted(error) => format!("cannot run {program}: {error}"),
            Outcome::Unobserved(error) => format!("the exit status of {program} is unknown: {error}"),
        };
        tracing::error!(gobblin.error = error);
    }

    fn cause(&self, status: ExitStatus, output: &Tails) -> String {
        let ending = format!("{} {}", self.words[0], platform::describe(status));
        // Colour codes may split a secret, and cutting lines may too, so masking comes between.
        let [stderr, stdout] = [&output.stderr, &output.stdout].map(|tail| {
            let shown = cause::as_displayed(tail.as_deref().unwrap_or_default());
            self.secrets.known().mask(&shown).into_owned()
        });
        let was_ended_from_outside = platform::was_ended_from_outside(status);
        let was_silent = output.stderr.is_some() && stderr.trim().is_empty();
        if was_silent && output.stdout.is_none() && !was_ended_from_outside {
            return format!("{ending}\n{STDOUT_HINT}");
        }
        cause::describe(&ending, was_ended_from_outside, cause::more_telling(&stderr, &stdout))
    }

    /// Ends as `env` would have.
    fn pass_on(&self, outcome: Outcome) -> Verdict {
        let program = &self.words[0];
        Verdict::Status(match outcome {
            Outcome::Ended { status, .. } => platform::pass_on(status),
            Outcome::NotStarted(error) => {
                self.say(format_args!("cannot run {program}: {error}"));
                if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }
            }
            Outcome::Unobserved(error) => {
                self.say(format_args!("the exit status of {program} is unknown: {error}"));
                125
            }
        })
    }
}

fn install_monitor(config: &[PathBuf], options: &Options, secrets: Secrets) -> anyhow::Result<Monitor> {
    // The terminal and the `/metrics` port are left to the program, which has the same settings.
    let mut builder = gobblin_otel::builder()
        .set("progress.enabled", false)
        .set("metrics.prometheus.address", "")
        .set("job.adopt.orphans", true);
    if let Some(tasks) = options.tasks {
        builder = builder.set("job.required.tasks", tasks);
    }
    if !options.labels.is_empty() {
        builder = builder.set("job.labels", options.label_list());
    }
    if options.backfill {
        builder = builder.set("job.backfill", true);
    }
    gobblin_otel::internal::report_usage(Usage::default());
    let (layer, monitor) = gobblin_otel::internal::as_wrapper(builder, options.step(), config, secrets).build()?;
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;
    Ok(monitor)
}

fn record_usage(span: &Span, usage: Usage) {
    gobblin_otel::internal::report_usage(usage);
    // A job's span lacks these fields, as its record has the figures.
    span.record("cpu.ms", usage.cpu_ms).record("peak.memory", usage.peak_memory);
}
