//! `gobblin check`

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use gobblin_core::alerts::rules::is_overdue;
use gobblin_core::delivery::{self, Route};
use gobblin_core::journal::{self, JournalSettings};
use gobblin_core::model::{Event, MailRules, RunRecord};
use gobblin_core::support::environment::Environment;
use gobblin_core::support::text;
use gobblin_history::{HistoryError, LastRun, Store};
use gobblin_notify::{MailError, Mailer};
use serde::Serialize;

use super::Verdict;
use crate::context::Context;
use crate::present::display;

#[derive(clap::Args)]
pub struct Options {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Finding {
    kind: &'static str,
    message: String,
}

struct Check<'a> {
    context: &'a Context,
    journals: JournalSettings,
    findings: Vec<Finding>,
}

/// It prints nothing when all is well, as cron mails whatever is printed.
pub fn run(context: &Context, options: &Options) -> anyhow::Result<Verdict> {
    let mut check = Check { context, journals: JournalSettings::of(&context.settings), findings: Vec::new() };
    if !context.settings.disabled {
        for fault in &context.settings.faults {
            check.found("settings", fault);
        }
        // Deferred mail is older than any other, and so goes first.
        let mailer = context.mailer()?;
        for subject in mailer.retry_deferred() {
            check.found("mailed", subject);
        }
        mailer.close();
        check.deliver_journals(&check.routes()?);
        if let Err(error) = check.tend_history() {
            check.found("failure", text::with_causes(error.as_ref()));
        }
        for mail in mailer.deferred() {
            check.found("deferred", mail);
        }
        check.report_leftovers();
    }
    let printed = if options.json {
        display::print_json(&check.findings)
    } else {
        let mut out = display::stdout();
        check
            .findings
            .iter()
            .try_for_each(|Finding { kind, message }| writeln!(out, "{kind}: {message}"))
            .and_then(|()| out.flush())
    };
    // A closed pipe must not turn findings into a success.
    if check.findings.is_empty() { Ok(printed.map(|()| Verdict::Fine)?) } else { Ok(Verdict::Findings) }
}

/// The time from which `alert.expected.every` is measured.
fn awaited_since(
    store: &mut Store,
    job: &str,
    last: Option<&LastRun>,
    rules: &MailRules,
    now_ms: i64,
) -> Result<i64, HistoryError> {
    let Some(last) = last else { return store.expected_since(job, None) };
    if !last.is_in_future {
        return Ok(last.order_ms);
    }
    // The run's own date is useless, so it counts from the first check that sees it. If the job may be overdue even
    // then, an alert does less harm than silence.
    if last.order_ms > 0 && is_overdue(rules, last.order_ms, now_ms) {
        return Ok(last.order_ms);
    }
    store.expected_since(job, Some(&last.record))
}

impl Check<'_> {
    fn found(&mut self, kind: &'static str, message: impl std::fmt::Display) {
        self.findings.push(Finding { kind, message: self.context.diagnostics.line(message) });
    }

    /// Mail is always among them: a journal holds its job's own recipients.
    fn routes(&self) -> std::io::Result<Vec<Arc<Route>>> {
        let Context { settings, diagnostics } = self.context;
        let history = settings.some_job(|job| job.history).then(|| gobblin_history::route(settings, diagnostics));
        let collector = gobblin_otel::internal::collector_route(&Environment::of_process(), settings);
        Ok(history.into_iter().chain([gobblin_notify::replay_route(self.context.mailer()?)]).chain(collector).collect())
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

    fn tend_history(&mut self) -> anyhow::Result<()> {
        // A job that is expected and has never run is the one case in which this makes the tables.
        let settings = &self.context.settings;
        let awaits_a_job = settings
            .own_jobs
            .values()
            .any(|job| job.settings.mail.as_ref().is_some_and(|rules| rules.expected_every.is_some()));
        let mut store = match self.context.existing_history()? {
            Some(store) => store,
            None if awaits_a_job => self.context.writer(),
            None => return Ok(()),
        };
        // Runs are stored without it, and `doctor` says why it fails.
        let _ = store.upgrade();
        self.end_lost_runs(&mut store)?;
        let mailer = self.context.mailer()?;
        if self.mail_outcomes(&mut store, &mailer)? {
            self.mail_overdue_jobs(&mut store, &mailer)?;
        }
        mailer.close();
        store.close();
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
                journal::put_aside(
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

    fn mail_overdue_jobs(&mut self, store: &mut Store, mailer: &Mailer) -> anyhow::Result<()> {
        let own_jobs = &self.context.settings.own_jobs;
        let mut jobs: BTreeMap<Arc<str>, _> = own_jobs.keys().map(|name| (name.as_str().into(), None)).collect();
        jobs.extend(store.last_runs()?.into_iter().map(|last| (last.record.name.clone(), Some(last))));
        let now_ms = store.now_ms()?;
        for (name, last) in jobs {
            // A job's own settings here win, so that a retired job can be switched off. Others go by their last run's.
            let settings =
                own_jobs.get(&*name).map(|job| &job.settings).or(last.as_ref().map(|last| &last.record.settings));
            let rules = settings.filter(|settings| !settings.disabled).and_then(|settings| settings.mail.as_ref());
            let Some(rules) = rules.filter(|rules| rules.expected_every.is_some()) else { continue };
            let since_ms = awaited_since(store, &name, last.as_ref(), rules, now_ms)?;
            let last = last.as_ref().map(|last| last.record.clone());
            if is_overdue(rules, since_ms, now_ms)
                && !self.note(mailer, mailer.overdue(&name, rules, since_ms, last.as_ref()), last.as_ref())?
            {
                break;
            }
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
                self.found("lost", lost.summary());
            }
        }
        Ok(())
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
        for refused in journal::set_aside(&self.journals.root) {
            let run = refused.event.run_id();
            let file = refused.path.display();
            self.found(
                "set aside",
                format_args!("{} refused an update of {run}: {}; it is in {file}", refused.destination, refused.reason),
            );
        }
    }
}
