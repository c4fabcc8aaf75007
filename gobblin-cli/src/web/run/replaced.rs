//! An attempt of a task that a later one has replaced. Its row is gone, but the log and the later attempt know of it.

use gobblin_core::model::{AttemptRecord, RunRecord, State, TaskRecord};
use gobblin_core::support::text;
use gobblin_history::{Replaced, RunRef, Store, StoredLine, TaskQuery};
use maud::html;

use super::{header, log};
use crate::present::display;
use crate::present::log::{Line, RunLog};
use crate::web::layout::Page;
use crate::web::problem::Problem;
use crate::web::urls::Urls;
use crate::web::widgets::{self, badge};

const LINES_SHOWN: usize = 200;

/// The page of the attempt that had this `number`, if there was one.
pub fn page(urls: &Urls, store: &mut Store, found: &RunRef, number: u64) -> Result<Option<Page>, Problem> {
    let is_its = |stored: &StoredLine| stored.line.task.as_ref().is_some_and(|(own, _)| *own == number);
    let log = RunLog::read(store, found, is_its)?;
    let Some((first, last)) = log.lines.first().zip(log.lines.last()) else {
        return Ok(store.replaced_task(found, number)?.map(|replaced| without_log(urls, found.record(), &replaced)));
    };
    let name = first.origin();
    let has_its_name = |other: &str| other == name;
    let query =
        TaskQuery { name: Some(&has_its_name), stage: first.stage.as_deref(), limit: 100, ..TaskQuery::default() };
    let mut namesakes = store.find_tasks(found, &query)?.tasks;
    namesakes.retain(|task| task.stage == first.stage);
    // Tasks beneath different parents may share a name.
    let successor = namesakes.iter().find(|task| attempt_with(task, first).is_some()).or(namesakes.first());
    let attempt = successor.and_then(|task| attempt_with(task, first));

    let run = found.record();
    let shown = &log.lines[log.lines.len().saturating_sub(LINES_SHOWN)..];
    let last_id = log::line_id(last);
    let content = html! {
        div.title #title { h1 { (text::printable(&name)) } span.badge.backfill { "REPLACED" } }
        p.faint #run-id {
            @match attempt.filter(|attempt| attempt.attempt > 0) {
                Some(attempt) => { "Attempt " (attempt.attempt) }
                None => { "An earlier attempt" }
            }
            ", on " (text::printable(&first.host)) ", in the run of " a.whole href=(urls.run(&run.id)) { (display::time(run.start_ms)) }
        }
        p #successor {
            "A later attempt has replaced it, so its figures do not count. "
            @if let Some(task) = successor {
                a href=(urls.task(&run.id, task.number)) { "See the latest attempt" } " " (badge(task.state, task.is_lost()))
            }
        }
        @if let Some(error) = attempt.and_then(|attempt| attempt.error.as_ref()) { div #error { (widgets::error(error, State::Failed)) } }
        section #log {
            h2 { "Log " a.beside href={ (urls.log(&run.id)) "?around=" (last_id) "#" (last_id) } { "See the run's log around it" } }
            @if shown.len() < log.lines.len() { p.faint { "These are the last " (shown.len()) " of " (text::counted(log.lines.len() as u64, "line")) "." } }
            (log::lines(urls, &run.id, shown, false, false))
        }
    };
    Ok(Some(header::page(&name, run, content)))
}

/// Only the log would have the task's name, so this tells of the worker or the stage that it was in.
fn without_log(urls: &Urls, run: &RunRecord, replaced: &Replaced) -> Page {
    const TITLE: &str = "An earlier attempt";
    let content = html! {
        div.title #title { h1 { (TITLE) } span.badge.backfill { "REPLACED" } }
        p.faint #run-id {
            @match replaced {
                Replaced::Worker(attempt) => { "Its process started on " (text::printable(&attempt.host)) " at " (display::time(attempt.start_ms)) }
                Replaced::Stage(name) => { "It was in the stage " (text::printable(name)) }
            }
            ", in the run of " a.whole href=(urls.run(&run.id)) { (display::time(run.start_ms)) }
        }
        p #successor {
            "A later attempt has replaced it, so its figures do not count. The log has no line of it. "
            a href={ (urls.run(&run.id)) "#tasks" } { "See the run's tasks" }
        }
        @if let Replaced::Worker(AttemptRecord { error: Some(error), .. }) = replaced { div #error { (widgets::error(error, State::Failed)) } }
    };
    header::page(TITLE, run, content)
}

/// The earlier attempt of `task` that logged `line`: the last one that had started on its host by then.
fn attempt_with<'a>(task: &'a TaskRecord, line: &Line) -> Option<&'a AttemptRecord> {
    let started = task.earlier.iter().filter(|attempt| attempt.host == *line.host && attempt.start_ms <= line.time_ms);
    started.max_by_key(|attempt| attempt.start_ms)
}
