//! `gobblin check`

use std::collections::HashSet;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gobblin_alerts::{Delivery, Status, Storage};
use gobblin_core::model::{ChannelKind, State};
use gobblin_core::settings::parse_duration;
use gobblin_core::support::actor::Actor;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::spawn;
use gobblin_core::support::text;
use gobblin_history::Store;
use gobblin_journal::delivery::{self, Route};
use gobblin_journal::files::{JournalSettings, SetAside};
use gobblin_notify::{LocalStore, Mailer, Review, title_of};
use serde::Serialize;

use super::Verdict;
use crate::context::Context;
use crate::present::display;

#[derive(clap::Args)]
pub struct Options {
    /// Stay running, and check this often, such as 1m
    #[arg(long, value_name = "INTERVAL", value_parser = interval)]
    every: Option<Duration>,
    /// Try again what a destination has refused
    #[arg(long)]
    resend: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn interval(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|every| every.as_millis() >= 100).ok_or_else(|| "write 100ms or more".into())
}

#[derive(Clone, PartialEq, Serialize)]
struct Finding {
    kind: &'static str,
    message: String,
}

struct Check<'a> {
    context: &'a Context,
    journals: JournalSettings,
    resends: bool,
    /// The interval, if the check comes again.
    every: Option<Duration>,
    sending: Sending<'a>,
    findings: Vec<Finding>,
}

/// Who sends what a round finds that channels are owed.
enum Sending<'a> {
    Round(&'a mut Senders),
    /// A server's dispatchers, which last, and follow this store.
    Server(&'a Store),
}

/// A channel's label, whether it is mail, and what its pass has come to.
type Sent = (String, bool, Review);

/// Each channel sends on a thread of its own, which may outlast a round. So one that hangs holds up no other.
struct Senders {
    busy: HashSet<String>,
    done: (mpsc::Sender<Sent>, mpsc::Receiver<Sent>),
}

/// It prints nothing when all is well, as cron mails whatever is printed.
pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let senders = &mut Senders { busy: HashSet::new(), done: mpsc::channel() };
    let mut began = Instant::now();
    let mut findings = Check::run(context, options.resend, options.every, Sending::Round(senders));
    let printed = print(&Vec::from_iter(&findings), options.json);
    let Some(every) = options.every else {
        // A closed pipe must not turn findings into a success.
        return if findings.is_empty() { Ok(printed.map(|()| Verdict::Fine)?) } else { Ok(Verdict::Findings) };
    };
    loop {
        std::thread::sleep(every.saturating_sub(began.elapsed()));
        began = Instant::now();
        let earlier =
            std::mem::replace(&mut findings, Check::run(context, false, Some(every), Sending::Round(senders)));
        let new = news_among(&findings, &earlier);
        if !new.is_empty() {
            // Alerts matter more than a log that cannot be written.
            let _ = print(&new, options.json);
        }
    }
}

/// A trouble that lasts is said once, and a message each time that it is sent.
fn news_among<'a>(findings: &'a [Finding], earlier: &[Finding]) -> Vec<&'a Finding> {
    findings.iter().filter(|finding| matches!(finding.kind, "mailed" | "sent") || !earlier.contains(finding)).collect()
}

fn findings_of((label, is_mail, review): Sent) -> Vec<(&'static str, String)> {
    let sent = |title| if is_mail { ("mailed", title) } else { ("sent", format!("{title}, to {label}")) };
    let failure = review.failure.map(|failure| ("failure", format!("{label}: {failure}")));
    review.sent.into_iter().map(sent).chain(failure).collect()
}

/// The work of `check --every` within a server, whose messages go as soon as they are queued.
#[derive(Clone)]
pub(super) struct Service {
    diagnostics: Arc<Diagnostics>,
    /// It has a thread, so that a log which nobody reads holds up no alert.
    printer: Arc<Actor<()>>,
}

impl Service {
    pub fn start(context: &Context, store: Store, every: Duration) -> io::Result<Self> {
        let service =
            Self { diagnostics: context.diagnostics.clone(), printer: Arc::new(Actor::start("findings", ())?) };
        for mut dispatcher in context.dispatchers_with(|| Some(Box::new(store.share())))? {
            let (label, is_mail) = (dispatcher.label(), dispatcher.kind() == ChannelKind::Mail);
            let service = service.clone();
            spawn("send", move || {
                service.repeat(|| {
                    let review = dispatcher.next_review();
                    let found = findings_of((label.clone(), is_mail, review)).into_iter();
                    found.map(|(kind, message)| service.finding(kind, message)).collect()
                })
            })?;
        }
        let (context, rounds) = (context.clone(), service.clone());
        spawn("check", move || {
            let mut last: Option<Instant> = None;
            rounds.repeat(|| {
                std::thread::sleep(last.map_or(Duration::ZERO, |began| every.saturating_sub(began.elapsed())));
                last = Some(Instant::now());
                Check::run(&context, false, Some(every), Sending::Server(&store))
            })
        })?;
        Ok(service)
    }

    /// Calls `step` for as long as the process lives, and prints what is new among its findings.
    fn repeat(&self, mut step: impl FnMut() -> Vec<Finding>) {
        let mut earlier = Vec::new();
        loop {
            // The panic has been printed. A server that went on without this thread would alert no more.
            let findings = catch_unwind(AssertUnwindSafe(&mut step)).unwrap_or_else(|_| {
                std::thread::sleep(Duration::from_secs(1));
                Vec::new()
            });
            self.print(news_among(&findings, &earlier).into_iter().cloned().collect());
            earlier = findings;
        }
    }

    fn finding(&self, kind: &'static str, message: String) -> Finding {
        Finding { kind, message: self.diagnostics.line(message) }
    }

    pub fn log(&self, kind: &'static str, messages: impl Iterator<Item = String>) {
        self.print(messages.map(|message| self.finding(kind, message)).collect());
    }

    fn print(&self, findings: Vec<Finding>) {
        if !findings.is_empty() {
            self.printer.ask(Duration::ZERO, move |()| print(&Vec::from_iter(&findings), false));
        }
    }
}

fn print(findings: &[&Finding], as_json: bool) -> io::Result<()> {
    if as_json {
        return display::print_json(&findings);
    }
    let mut out = display::stdout();
    for Finding { kind, message } in findings {
        writeln!(out, "{kind}: {message}")?;
    }
    out.flush()
}

impl Check<'_> {
    fn run(context: &Context, resends: bool, every: Option<Duration>, sending: Sending<'_>) -> Vec<Finding> {
        let journals = JournalSettings::of(&context.settings);
        let mut check = Check { context, journals, resends, every, sending, findings: Vec::new() };
        if !context.settings.disabled
            && let Err(error) = check.tend_all()
        {
            check.found("failure", text::with_causes(error.as_ref()));
        }
        check.findings
    }

    fn found(&mut self, kind: &'static str, message: impl std::fmt::Display) {
        self.findings.push(Finding { kind, message: self.context.diagnostics.line(message) });
    }

    fn tend_all(&mut self) -> anyhow::Result<()> {
        let Context { settings, environment, diagnostics } = self.context;
        for fault in &settings.faults {
            self.found("settings", fault);
        }
        let local = self.context.local_alerts();
        local.prepare();
        let routes = gobblin_otel::internal::replay_routes(settings, environment, diagnostics)?;
        if self.resends {
            self.resend(&routes)?;
        }
        self.deliver_journals(&routes);
        let history = self.tend_history().unwrap_or_else(|error| {
            self.found("failure", text::with_causes(error.as_ref()));
            None
        });
        self.review_local(&local);
        self.send_messages(history.is_some() || self.context.reports_to_server())?;
        let mut unsent: Vec<_> = local.jobs().into_iter().flat_map(|job| job.deliveries).collect();
        if let Some(mut store) = history {
            unsent.extend(store.unsent_messages()?);
            // A user who may only read has still had the findings.
            let _ = store.note_check();
            store.close();
        }
        self.report_unsent(&unsent);
        self.report_leftovers();
        Ok(())
    }

    /// Offers the events that are set aside to their destinations again. Messages are resent by their channels.
    fn resend(&mut self, routes: &[Arc<Route>]) -> io::Result<()> {
        for SetAside { path, destination, event, .. } in gobblin_journal::files::set_aside(&self.journals.root) {
            // The mail server itself may have been the setting at fault.
            let is_its = |route: &&Arc<Route>| {
                route.name() == destination || (Mailer::is_labelled(&destination) && Mailer::is_labelled(route.name()))
            };
            let Some(route) = routes.iter().find(is_its) else { continue };
            match route.resend(&event) {
                Ok(()) => {
                    std::fs::remove_file(path)?;
                    self.found("resent", format_args!("an update of {}", event.run_id()));
                }
                Err(cause) => self.found("failure", format_args!("{destination}: {cause}")),
            }
        }
        Ok(())
    }

    fn deliver_journals(&mut self, routes: &[Arc<Route>]) {
        let _spinner = display::spinner("delivering journals");

        let replayed = delivery::replay(&self.journals, routes, &self.context.diagnostics);
        for route in routes {
            route.close();
        }
        for run in &replayed.lost {
            self.found("lost", run.summary());
        }
        for id in replayed.delivered.iter().filter(|id| replayed.lost.iter().all(|lost| lost.id != **id)) {
            self.found("delivered", format_args!("{id} had been waiting in a journal"));
        }
        for failure in replayed.failures {
            self.found("failure", failure);
        }
    }

    /// Returns the history, if there is one.
    fn tend_history(&mut self) -> anyhow::Result<Option<Store>> {
        // A job that is expected and has never run is the one case in which this makes the tables.
        let settings = &self.context.settings;
        let awaits_a_job = settings.own_jobs.values().any(|job| job.settings.alert_rules().await_runs());
        let mut store = match &self.sending {
            Sending::Server(store) => store.share(),
            Sending::Round(_) if self.context.reports_to_server() => return Ok(None),
            Sending::Round(_) => match self.context.existing_history()? {
                Some(store) => store,
                None if awaits_a_job => self.context.editor(),
                None => return Ok(None),
            },
        };
        // Runs are stored without them, and `doctor` says why they cannot be made.
        let _ = store.create_views();
        self.end_lost_runs(&mut store)?;
        store.review_alerts(settings)?;
        Ok(Some(store))
    }

    fn review_local(&self, local: &LocalStore) {
        let settings = &self.context.settings;
        let channels = settings.subscribers();
        for job in local.jobs().iter().filter(|job| job.storage == Storage::Local && job.is_watched()) {
            let section = settings.section(&job.name);
            local.change_job(&job.name, |job| job.review(&channels, section));
        }
    }

    fn send_messages(&mut self, has_history: bool) -> io::Result<()> {
        let senders = match &mut self.sending {
            Sending::Round(senders) => senders,
            Sending::Server(store) => {
                store.wake_dispatchers();
                return Ok(());
            }
        };
        let began = Instant::now();
        let (resends, comes_again) = (self.resends, self.every.is_some());
        for dispatcher in self.context.dispatchers(has_history)? {
            let (label, is_mail) = (dispatcher.label(), dispatcher.kind() == ChannelKind::Mail);
            if senders.busy.contains(&label) {
                continue;
            }
            let (done, name) = (senders.done.0.clone(), label.clone());
            spawn("send", move || {
                let review = catch_unwind(AssertUnwindSafe(|| dispatcher.review(resends, comes_again)));
                // The receiver lasts as long as the process.
                let _ = done.send((name, is_mail, review.unwrap_or_else(|_| Review::failed("sending to it panicked"))));
            })?;
            senders.busy.insert(label);
        }
        let mut reviews = Vec::new();
        while !senders.busy.is_empty() {
            let wait = self.every.map_or(Duration::MAX, |every| every.saturating_sub(began.elapsed()));
            let Ok(sent) = senders.done.1.recv_timeout(wait) else { break };
            senders.busy.remove(&sent.0);
            reviews.push(sent);
        }
        reviews.sort_by(|a, b| a.0.cmp(&b.0));
        for (kind, message) in reviews.into_iter().flat_map(findings_of) {
            self.found(kind, message);
        }
        Ok(())
    }

    fn end_lost_runs(&mut self, store: &mut Store) -> anyhow::Result<()> {
        let overdue = store.overdue()?;
        let Some(heartbeat) = overdue.iter().map(|run| run.settings.heartbeat).max() else { return Ok(()) };
        // The database may just be back from an outage of its own. A living run tries again
        // within one beat, so a run that stays silent through two more is really gone.
        let spinner = display::spinner(&format!(
            "listening for {} for the heartbeat of {}",
            text::duration(heartbeat * 2),
            text::counted(overdue.len() as u64, "run")
        ));
        std::thread::sleep(heartbeat * 2);
        spinner.finish_and_clear();
        for run in overdue {
            if let Some(lost) = store.end_as_lost(&run.id)? {
                // A run that has only waited for its workers is no finding if it commits.
                if lost.state != State::Committed {
                    self.found("lost", lost.summary());
                }
            }
        }
        Ok(())
    }

    fn report_unsent(&mut self, rows: &[Delivery]) {
        for row in rows {
            let title = row.notice.as_deref().map(title_of).unwrap_or_default();
            let reason = row.attempts.failure.as_deref().unwrap_or_default();
            match (row.status, &row.attempts.mail) {
                (Status::SetAside, _) => {
                    let fix = "once that is mended run `gobblin check --resend`, or give it up with `gobblin prune --stranded`";
                    self.found(
                        "set aside",
                        format_args!("the channel `{}` refused \"{title}\": {reason}; {fix}", row.channel),
                    );
                }
                (Status::Waiting, Some(receipt)) => {
                    let whom = receipt.deferred.join(", ");
                    self.found(
                        "deferred",
                        format_args!(
                            "\"{title}\" has yet to reach {whom} ({reason}); the next run or check tries again"
                        ),
                    );
                }
                (Status::Waiting | Status::Sent, _) => {}
            }
        }
    }

    fn report_leftovers(&mut self) {
        for delivery::Stranded { path, reason, size } in delivery::stranded(&self.journals) {
            self.found(
                "stranded",
                format_args!(
                    "the journal {} ({}): {reason}; to give it up, run `gobblin prune --stranded`",
                    path.display(),
                    text::size(size)
                ),
            );
        }
        for refused in gobblin_journal::files::set_aside(&self.journals.root) {
            let run = refused.event.run_id();
            let file = refused.path.display();
            self.found(
                "set aside",
                format_args!("{} refused an update of {run}: {}; it is in {file}", refused.destination, refused.reason),
            );
        }
    }
}
