//! One task: its attempts, its figures, its log, and how it went in earlier runs.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use gobblin_core::model::{TaskRecord, ids, report, state};
use gobblin_core::support::text;
use gobblin_history::{PageStart, RunFilter, RunRef, Store, StoredLine, TaskOutcome};
use maud::{Markup, html};

use super::{header, log, replaced};
use crate::present::display;
use crate::present::log::{RunLog, shortfall};
use crate::web::layout::Page;
use crate::web::problem::Problem;
use crate::web::site::{PageReply, SiteState, find_run};
use crate::web::urls::{Urls, encoded};
use crate::web::widgets::{self, Tile, badge, figure_cell};

const EARLIER_RUNS: u32 = 20;
const LINES_SHOWN: usize = 200;

pub struct TaskView {
    pub run: RunRef,
    pub task: Arc<TaskRecord>,
    pub log: RunLog,
    /// Newest first, each with how the task went in it.
    pub earlier: Vec<(RunRef, Option<TaskOutcome>)>,
}

impl TaskView {
    pub fn read(store: &mut Store, run_id: &str, number: u64) -> Result<Self, Problem> {
        let run = find_run(store, run_id)?;
        let missing =
            || Problem::not_found(&format!("This run has no task {number}. A later attempt may have replaced it."));
        let task = store.tasks_numbered(&run, &[number])?.pop().ok_or_else(missing)?;
        // An attempt that another process made had another number.
        let is_its = |StoredLine { line, .. }: &StoredLine| {
            line.task.as_ref().is_some_and(|(own, name)| {
                *own == number || (task.attempt > 1 && *name == task.name && line.stage == task.stage)
            })
        };
        let log = RunLog::read(store, &run, is_its)?;
        let record = run.record();
        let filter = RunFilter { limit: EARLIER_RUNS, ..RunFilter::default() };
        let before =
            store.page_of_job(&record.job, &filter, &PageStart::After(record.start_ms, record.id.to_string()))?.runs;
        let outcomes = store.task_outcomes(&task, &before)?;
        Ok(Self { earlier: before.into_iter().zip(outcomes).collect(), run, task, log })
    }
}

pub async fn page(State(site): SiteState, Path((id, number)): Path<(String, u64)>) -> PageReply {
    site.page(move |site, store| match TaskView::read(store, &id, number) {
        Ok(view) => Ok(render(&site.urls, &view)),
        Err(problem) if problem.status == StatusCode::NOT_FOUND => {
            let run = find_run(store, &id)?;
            replaced::page(&site.urls, store, &run, number)?.ok_or(problem)
        }
        Err(problem) => Err(problem),
    })
    .await
}

fn render(urls: &Urls, view: &TaskView) -> Page {
    let (run, task) = (view.run.record(), &view.task);
    let name = task.full_name();
    let rate = |count: u64| count as f64 * 1e6 / task.duration_us.max(1) as f64;
    let host = task.properties.get("host").unwrap_or(&run.host);
    let mut details = vec![("Id", task.id()), ("Started", display::time(task.start_ms)), ("Host", host.clone())];
    details.extend(task.cursor.as_ref().map(|cursor| ("Cursor", cursor.shown())));
    details.extend(task.checkpoint.as_ref().map(|checkpoint| ("Checkpoint", checkpoint.shown())));
    details.extend(task.watermarks.low.map(|mark| ("Low watermark", mark.to_string())));
    details.extend(task.watermarks.high.map(|mark| ("High watermark", mark.to_string())));
    let content = html! {
        div.title #title { h1 { (text::printable(&name)) } (badge(state::within(task.state, run.state), task.is_lost())) }
        p.faint #run-id {
            "A task of the run of " a.whole href=(urls.run(&run.id)) { (display::time(run.start_ms)) }
            " · " a href=(urls.diff(&run.id)) { "What changed" } " · " a href=(urls.api(&urls.task(&run.id, task.number))) { "JSON" }
        }
        @if let Some(error) = &task.error { div #error { (widgets::error(error, task.state)) } }
        (widgets::tiles(&[
            Tile::new("Records", text::grouped(task.counts.records), format!("{} a second", text::rate(rate(task.counts.records)))),
            Tile::new("Bytes", text::size(task.counts.bytes), String::new()),
            Tile::new("Duration", text::milliseconds(task.duration_us / 1000), format!("started {}", display::ago(task.start_ms))),
            Tile::new("Attempt", task.attempt.to_string(), String::new()),
        ]))
        (own_log(urls, view))
        (attempts(view))
        (earlier_runs(urls, view))
        (widgets::pairs("Counters", task.counts.named.iter().map(|(name, count)| (&**name, text::grouped(*count)))))
        (widgets::pairs("Properties", task.properties.iter().map(|(key, value)| (&**key, value.clone()))))
        (widgets::pairs("Details", details))
    };
    header::page(&name, run, content)
}

fn own_log(urls: &Urls, TaskView { run, task, log, .. }: &TaskView) -> Markup {
    let run_id = &run.record().id;
    let shown = &log.lines[log.lines.len().saturating_sub(LINES_SHOWN)..];
    html! {
        section #log {
            h2 {
                "Log"
                @if let Some(last) = shown.last().map(log::line_id) { " " a.beside href={ (urls.log(run_id)) "?around=" (last) "#" (last) } { "See the run's log around it" } }
            }
            @if shown.len() < log.lines.len() {
                p { a href={ (urls.log(run_id)) "?task=" (encoded(&task.full_name())) } { "See all " (text::counted(log.lines.len() as u64, "line")) } }
            }
            @if shown.is_empty() { p.faint { "The log has no line of this task." } } @else { (log::lines(urls, run_id, shown, log.has_several_hosts(), false)) }
            @if log.omitted > 0 { p.faint { (shortfall(log.omitted)) } }
        }
    }
}

fn attempts(TaskView { run, task, .. }: &TaskView) -> Markup {
    let report = report::with_tasks(run.record().clone(), [task.clone()]);
    let earlier: Vec<_> = report.tasks().iter().flat_map(|task| task.earlier_attempts()).collect();
    html! {
        @if !earlier.is_empty() {
            section #attempts {
                h2 { "Earlier attempts" }
                div.panel { @for attempt in earlier.iter().rev() { div.entry {
                    b { "Attempt " (attempt.attempt()) } " "
                    span.faint { (widgets::phrases(&format!("{}, {}, on {}", display::time(ids::epoch_ms(attempt.start_time())), text::duration(attempt.duration()), attempt.host()))) }
                    pre { (attempt.error().unwrap_or("It succeeded, and was redone.")) }
                } } }
            }
        }
    }
}

fn earlier_runs(urls: &Urls, TaskView { earlier, .. }: &TaskView) -> Markup {
    let known: Vec<_> = earlier.iter().filter_map(|(run, outcome)| Some((run.record(), (*outcome)?))).collect();
    let longest_us = known.iter().map(|(_, task)| task.duration_us).max().unwrap_or(0).max(1);
    html! {
        @if !earlier.is_empty() {
            section #earlier {
                h2 { "Earlier runs" span.faint { " it was in " (known.len()) " of the " (earlier.len()) " before" } }
                @if !known.is_empty() {
                    table.cards {
                        thead { tr { th { "Run" } th { "State" } th.figure { "Attempt" } th.figure { "Records" } th.figure { "Duration" } td.optional {} } }
                        tbody { @for (run, task) in known { tr {
                            td.name.unbroken { a href=(urls.task(&run.id, task.number)) { (display::time(run.start_ms)) } }
                            td.state { (badge(state::within(task.state, run.state), task.is_lost)) }
                            (figure_cell("Attempt", &task.attempt.to_string()))
                            (figure_cell("Records", &text::grouped(task.records)))
                            (figure_cell("Duration", &text::milliseconds(task.duration_us / 1000)))
                            (widgets::share_cell(task.state, task.duration_us as f64 / longest_us as f64))
                        } } }
                    }
                }
            }
        }
    }
}
