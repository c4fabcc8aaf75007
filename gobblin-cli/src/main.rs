//! `gobblin`: reads and tends the history of runs.

mod commands;
mod context;
mod present;
mod web;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use gobblin_core::settings::SettingsError;
use gobblin_core::support::text;

use self::commands::{
    Verdict, alerts, check, cursor, diff, doctor, exec, import, jobs, logs, migrate, partitions, prune, resolve,
    retire, runs, serve, show, snooze, stats,
};
use self::context::{Context, Usage};
use self::present::display;

/// The history of batch jobs that gobblin-otel monitors.
///
/// It reads the same settings as the pipelines: GOBBLIN_* variables, and the files in
/// GOBBLIN_CONFIG. Exit status: 0; 1 for a finding or a failure; 2 for bad usage or settings.
#[derive(Parser)]
#[command(name = "gobblin", version)]
struct Arguments {
    /// A settings file: .toml, .properties, .pull or .job. A later one wins
    #[arg(long, global = true, value_name = "FILE")]
    config: Vec<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// What needs attention, and each job's last run and trend
    Jobs(jobs::Options),
    /// Runs, newest first
    Runs(runs::Options),
    /// A job's partitions, oldest first, and those that are missing
    Partitions(partitions::Options),
    /// One run, or a job's latest: its errors, slowest tasks and properties
    Show(show::Options),
    /// The log of one run, or of a job's latest
    Logs(logs::Options),
    /// What differs from the last good run, or from another
    Diff(diff::Options),
    /// Successes, missed starts, deadlines and recoveries, the worst job first
    Stats(stats::Options),
    /// The open alerts, and what each channel has yet to take
    Alerts(alerts::Options),
    /// Closes a job's open alerts by hand
    Resolve(resolve::Options),
    /// Holds a job's messages for a while
    Snooze(snooze::Options),
    /// Stops waiting for a job and hides it, until it runs again
    Retire(retire::Options),
    /// For cron: delivers orphaned journals, ends lost runs, and sends the alerts that are due
    Check(check::Options),
    /// Runs any program as a job, or as a task of the job that started it
    Exec(exec::Options),
    /// Prints where a job or a task resumes: its cursor or checkpoint, or nothing if it has none
    Cursor(cursor::Options),
    /// Serves web pages, a JSON API and /metrics, and with an ingest token takes reports and sends alerts
    Serve(serve::Options),
    /// Lists what has been set, and tries each destination
    Doctor(doctor::Options),
    /// Removes old runs, old metric logs and stranded journals
    Prune(prune::Options),
    /// Copies the runs of an Apache Gobblin database into the history
    Import(import::Options),
    /// Upgrades the history's tables, after which earlier releases cannot use them
    Migrate,
    /// Prints a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn run(Arguments { config, command }: Arguments) -> anyhow::Result<Verdict> {
    let context = || Context::load(&config);
    match command {
        Command::Jobs(options) => jobs::run(&context()?, &options),
        Command::Runs(options) => runs::run(&context()?, options),
        Command::Partitions(options) => partitions::run(&context()?, &options),
        Command::Show(options) => show::run(&context()?, &options),
        Command::Logs(options) => logs::run(&context()?, options),
        Command::Diff(options) => diff::run(&context()?, &options),
        Command::Stats(options) => stats::run(&context()?, &options),
        Command::Alerts(options) => alerts::run(&context()?, &options),
        Command::Resolve(options) => resolve::run(&context()?, &options),
        Command::Snooze(options) => snooze::run(&context()?, &options),
        Command::Retire(options) => retire::run(&context()?, &options),
        Command::Check(options) => check::run(&Context::load_for_findings(&config)?, &options),
        Command::Exec(options) => Ok(exec::run(&config, &options)),
        Command::Cursor(options) => cursor::run(&context()?, &options),
        Command::Serve(options) => serve::run(context()?, &options),
        Command::Doctor(options) => doctor::run(&Context::load_for_findings(&config)?, &options),
        Command::Prune(options) => prune::run(&context()?, &options),
        Command::Import(options) => import::run(&context()?, &options),
        Command::Migrate => migrate::run(&context()?),
        Command::Completions { shell } => {
            // Through a buffer, as the generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "gobblin", &mut script);
            std::io::stdout().write_all(&script)?;
            Ok(Verdict::Fine)
        }
    }
}

fn main() -> ExitCode {
    #[cfg(unix)]
    if exec::standby::is_this_process() {
        return if exec::standby::run().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let error = match run(Arguments::parse()) {
        Ok(Verdict::Fine) => return ExitCode::SUCCESS,
        Ok(Verdict::Findings) => return ExitCode::FAILURE,
        Ok(Verdict::Status(status)) => return ExitCode::from(status),
        Err(error) => error,
    };
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let message = text::with_causes(error.as_ref());
    let lines: Vec<_> = message.lines().map(text::printable).collect();
    let _ = writeln!(anstream::stderr(), "{}error:{:#} {}", display::BAD, display::BAD, lines.join("\n"));
    ExitCode::from(if error.is::<SettingsError>() || error.is::<Usage>() { 2 } else { 1 })
}
