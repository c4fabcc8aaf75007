//! `gobblin check`

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_alerts::{AlertStore, JobFacts, Kind, Ledger, Refusal, open_alerts};
use gobblin_core::model::{Event, RunRecord, State};
use gobblin_core::settings::parse_duration;
use gobblin_core::support::text;
use gobblin_history::Store;
use gobblin_journal::delivery::{self, Route};
use gobblin_journal::files::{JournalSettings, SetAside};
use gobblin_notify::{MailError, Mailer, Notifier, Review, title_of};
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

fn interval(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|every| every.as_millis() >= 100).ok_or_else(|| "write 100ms or more".into())
}

#[derive(PartialEq, Serialize)]
struct Finding {
    kind: &'static str,
    message: String,
}

struct Check<'a> {
    context: &'a Context,
    journals: JournalSettings,
    resends: bool,
    findings: Vec<Finding>,
}

/// It prints nothing when all is well, as cron mails whatever is printed.
pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut began = Instant::now();
    let mut findings = Check::run(context, options.resend);
    let printed = print(&Vec::from_iter(&findings), options.json);
    let Some(every) = options.every else {
        // A closed pipe must not turn findings into a success.
        return if findings.is_empty() { Ok(printed.map(|()| Verdict::Fine)?) } else { Ok(Verdict::Findings) };
    };
    loop {
        std::thread::sleep(every.saturating_sub(began.elapsed()));
        began = Instant::now();
        let earlier = std::mem::replace(&mut findings, Check::run(context, false));
        // A trouble that lasts is said once, and a message each time that it is sent.
        let is_new = |finding: &&Finding| matches!(finding.kind, "mailed" | "sent") || !earlier.contains(finding);
        let new: Vec<_> = findings.iter().filter(is_new).collect();
        if !new.is_empty() {
            // Alerts matter more than a log that cannot be written.
            let _ = print(&new, options.json);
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
    fn run(context: &Context, resends: bool) -> Vec<Finding> {
        let mut check =
            Check { context, journals: JournalSettings::of(&context.settings), resends, findings: Vec::new() };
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
        for fault in &self.context.settings.faults {
            self.found("settings", fault);
        }
        // A history that is out of reach is reported further on.
        if let Ok(Some(store)) = self.context.existing_history()
            && let Err(error) = Store::migrate(store.address().clone())
        {
            self.found("failure", text::with_causes(&error));
        }
        let mailer = self.context.mailer()?;
        if let Err(error) = mailer.keep_login_alive() {
            self.found("failure", format_args!("{}: {error}", mailer.name()));
        }
        // Deferred mail is older than any other, and so goes first.
        for subject in mailer.retry_deferred() {
            self.found("mailed", subject);
        }
        mailer.close();
        let Context { settings, environment, diagnostics } = self.context;
        let routes = gobblin_otel::internal::replay_routes(settings, environment, diagnostics)?;
        if self.resends {
            self.resend(&routes, &mailer)?;
        }
        self.deliver_journals(&routes);
        match self.tend_history(&mailer) {
            Ok(true) => {}
            Ok(false) => self.review_channels(self.context.notifiers(false)?, &[], &[]),
            Err(error) => self.found("failure", text::with_causes(error.as_ref())),
        }
        mailer.close();
        for mail in mailer.deferred() {
            self.found("deferred", mail);
        }
        self.report_leftovers();
        Ok(())
    }

    /// Offers what is set aside to its destination again. Channels keep their own, which their review sends.
    fn resend(&mut self, routes: &[Arc<Route>], mailer: &Mailer) -> io::Result<()> {
        for SetAside { path, destination, event, .. } in gobblin_journal::files::set_aside(&self.journals.root) {
            let outcome = match (event.record(), routes.iter().find(|route| route.name() == destination)) {
                // The server itself may have been the setting at fault.
                (Some(run), _) if Mailer::is_named(&destination) => {
                    mailer.resend(run).map(drop).map_err(|error| error.to_string())
                }
                (_, Some(route)) => route.resend(&event),
                (_, None) => continue,
            };
            match outcome {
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

    /// Returns false if there is no history.
    fn tend_history(&mut self, mailer: &Mailer) -> anyhow::Result<bool> {
        // A job that is expected and has never run is the one case in which this makes the tables.
        let settings = &self.context.settings;
        let awaits_a_job = settings.own_jobs.values().any(|job| job.settings.alert_rules().expected.is_some());
        let mut store = match self.context.existing_history()? {
            Some(store) => store,
            None if awaits_a_job => self.context.editor(),
            None => return Ok(false),
        };
        // Runs are stored without them, and `doctor` says why they cannot be made.
        let _ = store.create_views();
        let lost = self.end_lost_runs(&mut store)?;
        let jobs = store.survey(settings)?.jobs;
        for job in jobs.iter().filter(|job| job.rules.expected.is_some() && job.has_no_sure_start()) {
            // A job that may be overdue even by the earliest start that it can have had is alerted of now.
            if open_alerts(job, job.now_ms).iter().all(|alert| alert.kind != Kind::Overdue || !alert.is_due) {
                store.begin_to_wait(job)?;
            }
        }
        let notifiers = self.context.notifiers(true)?;
        std::thread::scope(|scope| {
            // A mail server that hangs must hold up no channel.
            let mut channels = Check { findings: Vec::new(), journals: self.journals.clone(), ..*self };
            let (jobs, lost) = (&jobs, &lost);
            let reviewing = scope.spawn(move || {
                channels.review_channels(notifiers, jobs, lost);
                channels.findings
            });
            let mailed = self.send_mail(&mut store, mailer, jobs);
            self.findings.extend(reviewing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            mailed
        })?;
        let ledgers = store.busy_ledgers().map_err(anyhow::Error::from_boxed)?;
        self.report_refusals(ledgers);
        // A user who may only read has still had the findings.
        let _ = store.note_check();
        store.close();
        Ok(true)
    }

    /// Each channel has a thread, so that one that is down or slow holds up no other.
    fn review_channels(&mut self, notifiers: Vec<Notifier>, jobs: &[JobFacts], lost: &[Arc<RunRecord>]) {
        let resends = self.resends;
        let review = |mut notifier: Notifier| {
            let review = notifier.review(jobs, lost, resends);
            notifier.close();
            (notifier.name(), review)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = notifiers.into_iter().map(|notifier| scope.spawn(move || review(notifier))).collect();
            for thread in threads {
                let (name, Review { sent, failure }) =
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                for title in sent {
                    self.found("sent", format_args!("{title}, to {name}"));
                }
                if let Some(failure) = failure {
                    self.found("failure", format_args!("{name}: {failure}"));
                }
            }
        });
    }

    fn send_mail(&mut self, store: &mut Store, mailer: &Mailer, jobs: &[JobFacts]) -> anyhow::Result<()> {
        for subject in mailer.judge_unjudged() {
            self.found("mailed", subject);
        }
        if self.mail_outcomes(store, mailer)? {
            for outcome in mailer.review(jobs) {
                self.note(mailer, outcome, None)?;
            }
        }
        Ok(())
    }

    /// Notes what became of a mail. Returns whether the server is worth another.
    fn note(
        &mut self,
        mailer: &Mailer,
        outcome: Result<Option<String>, MailError>,
        run: Option<&Arc<RunRecord>>,
    ) -> anyhow::Result<bool> {
        match (outcome, run) {
            (Ok(None), _) => {}
            (Ok(Some(subject)), _) => self.found("mailed", subject),
            (Err(MailError::Refused(reason)), Some(run)) => {
                gobblin_journal::files::put_aside(
                    &self.journals.root,
                    mailer.name(),
                    reason,
                    Event::End(run.clone(), Arc::new([])),
                    &self.context.diagnostics,
                )?;
            }
            (Err(error), _) => {
                self.found("failure", format_args!("{}: {error}", mailer.name()));
                return Ok(matches!(error, MailError::Refused(_)));
            }
        }
        Ok(true)
    }

    /// Mails for the runs that were lost, or that a worker failed after their end.
    fn mail_outcomes(&mut self, store: &mut Store, mailer: &Mailer) -> anyhow::Result<bool> {
        for run in store.mail_due()? {
            match mailer.report_stored(&run) {
                Err(MailError::Held) => {}
                outcome => {
                    if !self.note(mailer, outcome, Some(&run))? {
                        return Ok(false);
                    }
                    store.mail_done(&run.id)?;
                }
            }
        }
        Ok(true)
    }

    fn end_lost_runs(&mut self, store: &mut Store) -> anyhow::Result<Vec<Arc<RunRecord>>> {
        let overdue = store.overdue()?;
        let Some(heartbeat) = overdue.iter().map(|run| run.settings.heartbeat).max() else { return Ok(Vec::new()) };
        // The database may just be back from an outage of its own. A living run tries again
        // within one beat, so a run that stays silent through two more is really gone.
        let spinner = display::spinner(&format!(
            "listening for {} for the heartbeat of {}",
            text::duration(heartbeat * 2),
            text::counted(overdue.len() as u64, "run")
        ));
        std::thread::sleep(heartbeat * 2);
        spinner.finish_and_clear();
        let mut ended = Vec::new();
        for run in overdue {
            if let Some(lost) = store.end_as_lost(&run.id)? {
                // A run that has only waited for its workers is no finding if it commits.
                if lost.state != State::Committed {
                    self.found("lost", lost.summary());
                }
                ended.push(lost);
            }
        }
        Ok(ended)
    }

    fn report_refusals(&mut self, ledgers: Vec<(String, String, Ledger)>) {
        for (channel, _, ledger) in ledgers {
            for Refusal { notice, reason } in ledger.refused() {
                let fix =
                    "once that is mended run `gobblin check --resend`, or give it up with `gobblin prune --stranded`";
                self.found(
                    "set aside",
                    format_args!("the channel `{channel}` refused \"{}\": {reason}; {fix}", title_of(notice)),
                );
            }
        }
    }

    fn report_leftovers(&mut self) {
        self.report_refusals(gobblin_notify::local_ledgers(&self.context.settings));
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
