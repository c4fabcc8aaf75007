//! `gobblin check`

use std::io::Write;
use std::sync::Arc;

use gobblin_core::delivery::Route;
use gobblin_core::journal::{self, JournalSettings};
use gobblin_core::text;
use gobblin_history::Store;
use serde::Serialize;

use super::Verdict;
use crate::context::Context;
use crate::display;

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
        check.deliver_journals();
        if let Err(error) = check.tend_history() {
            check.found("failure", text::with_causes(error.as_ref()));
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

impl Check<'_> {
    fn found(&mut self, kind: &'static str, message: impl std::fmt::Display) {
        self.findings.push(Finding { kind, message: self.context.diagnostics.line(message) });
    }

    fn routes(&self) -> Vec<Arc<Route>> {
        let Context { settings, diagnostics } = self.context;
        settings
            .some_job(|job| job.history)
            .then(|| gobblin_history::route(settings, diagnostics))
            .into_iter()
            .collect()
    }

    fn deliver_journals(&mut self) {
        let _spinner = display::spinner("delivering journals");
        let routes = self.routes();
        let replayed = journal::replay(&self.journals, &routes, &self.context.diagnostics);
        routes.iter().for_each(|route| route.close());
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
        let Some(mut store) = self.context.existing_history()? else { return Ok(()) };
        self.end_lost_runs(&mut store)?;
        store.close();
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
        drop(spinner);
        for run in overdue {
            if let Some(lost) = store.end_as_lost(&run.id)? {
                self.found("lost", lost.summary());
            }
        }
        Ok(())
    }

    fn report_leftovers(&mut self) {
        for journal::Stranded { path, reason, size } in journal::stranded(&self.journals) {
            self.found(
                "stranded",
                format_args!(
                    "the journal {} ({}): {reason}; `gobblin prune --stranded` discards it",
                    path.display(),
                    text::size(size)
                ),
            );
        }
        for refused in journal::set_aside(&self.journals.root) {
            let (run, file) = (refused.event.run_id(), refused.path.display());
            self.found(
                "set aside",
                format_args!("{} refused an update of {run}: {}; it is in {file}", refused.destination, refused.reason),
            );
        }
    }
}
