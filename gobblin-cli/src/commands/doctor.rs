//! `gobblin doctor`

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use gobblin_core::journal;
use gobblin_core::model::{JobSettings, ids};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::text;
use serde::Serialize;

use super::Verdict;
use crate::context::{Context, Usage};
use crate::present::display::{self, BAD, FAINT, GOOD, HEADING};
use crate::present::table::{Cell, Table};

/// How long the mail server gets for each answer. It is short, as a person is waiting.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Send a mail to each job's recipients
    #[arg(long)]
    send_test_mail: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Trial {
    destination: String,
    /// What went wrong, and the fix.
    failure: Option<String>,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    if options.send_test_mail && !context.settings.some_job(|job| job.mail.is_some()) {
        return Err(Usage("mail is off; set email.alert.enabled=true, email.from and email.tos".into()).into());
    }
    let spinner = display::spinner("trying each destination");
    let trials = try_destinations(context, options)?;
    drop(spinner);
    if options.json {
        display::print_json(&serde_json::json!({ "settings": context.settings.effective, "destinations": trials }))?;
    } else {
        print(context, &trials)?;
    }
    Ok(if trials.iter().any(|trial| trial.failure.is_some()) { Verdict::Findings } else { Verdict::Fine })
}

fn try_destinations(context: &Context, options: &Options) -> anyhow::Result<Vec<Trial>> {
    let Context { settings, diagnostics } = context;
    let mut trials = Vec::new();
    if settings.disabled {
        return Ok(vec![Trial {
            destination: "everything".into(),
            failure: Some("nothing is monitored, as `disabled` is true".into()),
        }]);
    }
    let mut tried = |destination: String, failure: Option<String>| {
        trials.push(Trial {
            destination: diagnostics.line(destination),
            failure: failure.map(|failure| diagnostics.line(failure)),
        });
    };
    for fault in &settings.faults {
        tried("the settings".into(), Some(fault.clone()));
    }
    let jobs: Vec<&JobSettings> = settings
        .own_jobs
        .values()
        .chain([&settings.any_job])
        .map(|job| &*job.settings)
        .filter(|job| !job.disabled)
        .collect();

    tried(
        format!("the journal in {}", settings.work_dir.display()),
        try_folder(&settings.work_dir, journal::private_dir, "work.dir"),
    );
    for dir in jobs.iter().filter_map(|job| Some(&job.logs.as_ref()?.dir)).collect::<BTreeSet<_>>() {
        tried(
            format!("the logs in {}", dir.display()),
            try_folder(dir, |dir| std::fs::create_dir_all(dir), "metrics.log.dir"),
        );
    }
    if settings.some_job(|job| job.history) {
        let mut store = context.writer();
        let fix = "check job.history.store.url, .user and .password, and that the user may create and write tables";
        let written = store.try_writing();
        if written.is_ok()
            && let Err(error) = store.upgrade()
        {
            let cause = text::with_causes(&error);
            diagnostics
                .warn(format_args!("runs can be stored, but tables or views cannot be brought up to date: {cause}"));
        }
        tried(
            format!("the history at {}", store.address()),
            written.err().map(|error| format!("{}; {fix}", text::with_causes(&error))),
        );
        store.close();
    }
    let (signals, warnings) = gobblin_otel::internal::try_collector(&Environment::of_process());
    for warning in &warnings {
        diagnostics.warn(warning);
    }
    for (signal, failure) in signals {
        let fix = "check OTEL_EXPORTER_OTLP_ENDPOINT, and that OTEL_EXPORTER_OTLP_PROTOCOL suits its port: http/protobuf for 4318, grpc for 4317";
        tried(signal, failure.map(|failure| format!("{failure}; {fix}")));
    }
    if let Some(address) = settings.prometheus_address {
        let failure = std::net::TcpListener::bind(address).err();
        tried(
            format!("/metrics on {address}"),
            failure.map(|error| format!("{error}; unless a pipeline is running, change metrics.prometheus.address")),
        );
    }
    if settings.some_job(|job| job.mail.is_some()) {
        let mailer = context.mailer()?;
        let failure = gobblin_notify::probe(&settings.mail_server, PROBE_TIMEOUT).err();
        let can_send = options.send_test_mail && failure.is_none();
        tried(mailer.name(), failure.map(|error| error.to_string()));
        let mut seen = BTreeSet::new();
        for rules in jobs
            .iter()
            .filter_map(|job| job.mail.as_ref())
            .filter(|rules| can_send && seen.insert((&rules.from, &rules.to)))
        {
            tried(format!("a test mail to {}", rules.to), mailer.test(rules).err().map(|error| error.to_string()));
        }
    }
    Ok(trials)
}

fn try_folder(dir: &Path, make: fn(&Path) -> std::io::Result<()>, key: &str) -> Option<String> {
    let file = dir.join(format!("doctor-{}", ids::unique_number(ids::now_ms())));
    let written = make(dir).and_then(|()| std::fs::write(&file, "a try"));
    written.and(std::fs::remove_file(&file)).err().map(|error| format!("{error}; make it writable, or change {key}"))
}

fn print(context: &Context, trials: &[Trial]) -> std::io::Result<()> {
    let mut out = display::stdout();
    let mut table = Table::new(["SETTING", "SOURCE", "VALUE"]);
    for setting in &context.settings.effective {
        let key = setting.job.as_ref().map_or(setting.key.into(), |job| format!("{} (job {job})", setting.key));
        let style = if setting.source == "default" { FAINT } else { HEADING };
        table.row([Cell::styled(style, key), Cell::styled(FAINT, &setting.source), Cell::from(&setting.value)]);
    }
    table.write(&mut out)?;
    writeln!(out, "\n{HEADING}Destinations{HEADING:#}")?;
    for Trial { destination, failure } in trials {
        match failure {
            None => writeln!(out, "  {GOOD}ok{GOOD:#}      {destination}")?,
            Some(failure) => writeln!(out, "  {BAD}FAILED{BAD:#}  {destination}\n          {failure}")?,
        }
    }
    out.flush()
}
