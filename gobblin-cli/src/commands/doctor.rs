//! `gobblin doctor`

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use gobblin_core::model::{JobFilter, JobSettings, MAIL_CHANNEL, ids};
use gobblin_core::settings::{Settings, plain_name};
use gobblin_core::support::text;
use gobblin_history::Store;
use gobblin_notify::{Channel, HttpChannel, Mailer};
use serde::Serialize;

use super::Verdict;
use crate::context::{Context, Usage};
use crate::present::attention::Attention;
use crate::present::display::{self, BAD, FAINT, GOOD, HEADING};
use crate::present::table::{Cell, Table};

/// How long the mail server gets for each answer. It is short, as a person is waiting.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Send a test to each channel and each job's recipients, or only to these. A pager will ring
    #[arg(long, value_name = "CHANNEL", num_args = 0.., value_delimiter = ',')]
    send_test: Option<Vec<String>>,
    /// Send a mail to each job's recipients
    #[arg(long)]
    send_test_mail: bool,
    /// List the defaults too
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    fn tests(&self, channel: &str) -> bool {
        let is_named = |names: &Vec<String>| names.is_empty() || names.iter().any(|name| plain_name(name) == channel);
        self.send_test.as_ref().is_some_and(is_named) || (self.send_test_mail && channel == MAIL_CHANNEL)
    }

    fn check_names(&self, settings: &Settings) -> Result<(), Usage> {
        let has_mail = settings.some_job(|job| job.mail.is_some());
        if self.send_test_mail && !has_mail {
            return Err(Usage("mail is off; set email.alert.enabled=true, email.from and email.tos".into()));
        }
        let Some(names) = &self.send_test else { return Ok(()) };
        let mut known: Vec<_> = settings.channels.iter().map(|channel| channel.name.as_str()).collect();
        known.extend(has_mail.then_some(MAIL_CHANNEL));
        match names.iter().find(|name| !known.contains(&plain_name(name).as_str())) {
            _ if known.is_empty() => Err(Usage("no channel is set up; set alert.channel.NAME.type and its URL".into())),
            Some(name) => Err(Usage(format!("no channel is called `{name}`; there are {}", known.join(", ")))),
            None => Ok(()),
        }
    }
}

#[derive(Serialize)]
struct Trial {
    destination: String,
    /// What went wrong, and the fix.
    failure: Option<String>,
}

pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    options.check_names(&context.settings)?;
    let spinner = display::spinner("trying each destination");
    let trials = try_destinations(context, options)?;
    drop(spinner);
    if options.json {
        display::print_json(&serde_json::json!({ "settings": context.settings.effective, "destinations": trials }))?;
    } else {
        print(context, &trials, options.all)?;
    }
    Ok(if trials.iter().any(|trial| trial.failure.is_some()) { Verdict::Findings } else { Verdict::Fine })
}

fn try_destinations(context: &Context, options: &Options) -> anyhow::Result<Vec<Trial>> {
    let Context { settings, diagnostics, environment } = context;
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
        try_folder(&settings.work_dir, gobblin_journal::files::private_dir, "work.dir"),
    );
    for dir in jobs.iter().filter_map(|job| Some(&job.logs.as_ref()?.dir)).collect::<BTreeSet<_>>() {
        tried(
            format!("the logs in {}", dir.display()),
            try_folder(dir, |dir| std::fs::create_dir_all(dir), "metrics.log.dir"),
        );
    }
    if let Some(url) = settings.database.server_url().filter(|_| context.reports_to_server()) {
        let failure = gobblin_history::try_server(settings, environment).err();
        tried(format!("the history at {url}"), failure.map(|error| text::with_causes(&error)));
    } else if settings.some_job(|job| job.history) {
        let mut store = context.editor();
        if let Some(warning) = store.address().warning_of_container(settings, environment) {
            diagnostics.warn(warning);
        }
        let fix = "check job.history.store.url, .user and .password, and that the user may create and write tables";
        let written = store.try_writing();
        let has_tables = written.is_ok();
        if has_tables && let Err(error) = store.create_views() {
            let cause = text::with_causes(&error);
            diagnostics.warn(format_args!(
                "runs can be stored, but the views named as Gobblin's tables cannot be made: {cause}"
            ));
        }
        tried(
            format!("the history at {}", store.address()),
            written.err().map(|error| format!("{}; {fix}", text::with_causes(&error))),
        );
        if has_tables {
            warn_of_rules(context, &mut store);
            warn_of_unmatched_sections(context, &mut store);
            warn_of_mixed_environments(context, &mut store);
        }
        store.close();
    }
    let (signals, warnings) = gobblin_otel::internal::try_collector(environment);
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
        let mut mailer = Mailer::new(settings, environment)?;
        let failure = mailer.probe(PROBE_TIMEOUT).err();
        let can_send = options.tests(MAIL_CHANNEL) && failure.is_none();
        tried(mailer.label(), failure.map(|error| error.to_string()));
        let mut seen = BTreeSet::new();
        for rules in jobs
            .iter()
            .filter_map(|job| job.mail.as_ref())
            .filter(|rules| can_send && seen.insert((&rules.from, &rules.to)))
        {
            tried(
                format!("a test mail to {}", rules.to),
                mailer.test(rules, settings.serve_url.clone()).err().map(|error| error.to_string()),
            );
        }
    }
    for channel in &settings.channels {
        let mut http = HttpChannel::new(channel, environment)?;
        let name = format!("{} ({})", http.label(), channel.service.name());
        if options.tests(&channel.name) {
            tried(
                format!("a test to {name}"),
                http.test(settings.serve_url.clone()).err().map(|error| error.to_string()),
            );
        } else {
            let name = format!("the connection to {name}; --send-test tries a message");
            tried(name, http.probe().err().map(|error| error.to_string()));
        }
    }
    Ok(trials)
}

/// Warns of rules that cannot work as they are meant to.
fn warn_of_rules(context: &Context, store: &mut Store) {
    // The history has just been written to, and its own trial tells of any trouble.
    let Ok(attention) = Attention::read(store, context, &JobFilter::All) else { return };
    let unknown = attention.unknown_names(store).unwrap_or_default();
    let circles = store.circles(None).unwrap_or_default();
    for warning in attention.check_warning().into_iter().chain(unknown).chain(circles) {
        context.diagnostics.warn(warning);
    }
}

fn try_folder(dir: &Path, make: fn(&Path) -> std::io::Result<()>, key: &str) -> Option<String> {
    let file = dir.join(format!("doctor-{}", ids::unique_number(ids::now_ms())));
    let written = make(dir).and_then(|()| std::fs::write(&file, "a try"));
    written.and(std::fs::remove_file(&file)).err().map(|error| format!("{error}; make it writable, or change {key}"))
}

fn print(context: &Context, trials: &[Trial], lists_defaults: bool) -> std::io::Result<()> {
    let mut out = display::stdout();
    let mut table = Table::new(["SETTING", "SOURCE", "VALUE"]);
    let mut unlisted = 0;
    for setting in &context.settings.effective {
        let is_default = setting.source == "default";
        if is_default && !lists_defaults {
            unlisted += 1;
            continue;
        }
        let key = setting.job.as_ref().map_or(setting.key.clone(), |job| format!("{} (job {job})", setting.key));
        let style = if is_default { FAINT } else { HEADING };
        table.row([Cell::styled(style, key), Cell::styled(FAINT, &setting.source), Cell::from(&setting.value)]);
    }
    table.write(&mut out)?;
    if unlisted > 0 {
        writeln!(out, "{FAINT}{unlisted} settings have their defaults; --all lists them.{FAINT:#}")?;
    }
    writeln!(out, "\n{HEADING}Destinations{HEADING:#}")?;
    for Trial { destination, failure } in trials {
        match failure {
            None => writeln!(out, "  {GOOD}ok{GOOD:#}      {destination}")?,
            Some(failure) => writeln!(out, "  {BAD}FAILED{BAD:#}  {destination}\n          {failure}")?,
        }
    }
    out.flush()
}

fn warn_of_mixed_environments(context: &Context, store: &mut Store) {
    // The trial of the history has already reported what keeps it from being read.
    for mixed in store.mixed_environments().unwrap_or_default() {
        context.diagnostics.warn(mixed);
    }
}

/// A section whose name is mistyped leaves its job without those settings.
fn warn_of_unmatched_sections(context: &Context, store: &mut Store) {
    // The trial of the history has already reported what keeps it from being read.
    let Ok(jobs) = store.job_ids(&JobFilter::All) else { return };
    let mut names: Vec<_> = jobs.iter().map(|job| &*job.name).collect();
    names.dedup();
    if names.is_empty() {
        return;
    }
    for section in context.settings.unmatched_sections(&names) {
        context.diagnostics.warn(format_args!(
            "the section `jobs.{section}` matches no job that has run; unless its job is new, check the name with `gobblin jobs`"
        ));
    }
    for conflict in names.iter().filter_map(|name| context.settings.conflict_of_sections(name)) {
        context.diagnostics.warn(conflict);
    }
}
