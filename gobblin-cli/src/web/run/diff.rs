//! The page of what differs between a run and another.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use gobblin_core::model::{JobFilter, JobId, Labels};
use gobblin_core::support::text;
use gobblin_history::{RunRef, Store};
use maud::{Markup, html};

use super::header;
use crate::present::diff::{Diff, Difference, NO_GOOD_RUN, PARTIAL, Section, Side, TaskList};
use crate::present::display;
use crate::web::layout::Page;
use crate::web::parameters::{Parameters, as_stored};
use crate::web::problem::Problem;
use crate::web::site::{PageReply, SiteState, find_run};
use crate::web::urls::Urls;
use crate::web::widgets::{self, badge};

const TASKS_SHOWN: usize = 50;

/// The run that `with` names by its id or its job, or else the last good run before `run`.
pub fn other_run(store: &mut Store, run: &RunRef, parameters: &Parameters) -> Result<Option<RunRef>, Problem> {
    let Some(name) = parameters.text("with") else { return Ok(store.find_good_run_before(run)?) };
    if let Some(other) = store.find_run(&as_stored(name.trim()))? {
        return Ok(Some(other));
    }
    // A bare name means the copy with this run's labels.
    let name_only = as_stored(name);
    if let Some(other) =
        store.find_last_run(&JobFilter::One(JobId::new(&*name_only, run.record().job.labels.clone())))?
    {
        return Ok(Some(other));
    }
    store
        .find_last_run(&JobFilter::new(Some(name_only), Labels::default()))?
        .map(Some)
        .ok_or_else(|| Problem::missing("run or job", name))
}

pub async fn page(State(site): SiteState, Path(id): Path<String>, parameters: Parameters) -> PageReply {
    site.page(move |site, store| render(&site.urls, store, &id, &parameters)).await
}

fn render(urls: &Urls, store: &mut Store, id: &str, parameters: &Parameters) -> Result<Page, Problem> {
    let found = find_run(store, id)?;
    let run = found.record();
    let path = urls.diff(&run.id);
    let (other, notice) = match other_run(store, &found, parameters) {
        Ok(other) => (other, format!("{NO_GOOD_RUN}.")),
        // A typo must not cost the form in which to mend it.
        Err(problem) if problem.status == StatusCode::NOT_FOUND => (None, problem.cause),
        Err(problem) => return Err(problem),
    };
    let content = html! {
        (header::render(urls, run, &path))
        form.controls #controls action=(path) { (widgets::search_field(parameters, "with", "Another run's id, or a job")) button { "Compare" } }
        @if let Some(other) = other {
            @let before = other.record();
            p #other {
                @if parameters.text("with").is_some() { "Before: " (before.job.printable()) " of " } @else { "Before: the last good run, of " }
                a.whole href=(urls.run(&before.id)) { (display::time(before.start_ms)) } " " (badge(before.state, before.lost))
            }
            (differences(urls, [&before.id, &run.id], &Diff::read(store, &other, &found, TASKS_SHOWN)?))
        } @else {
            p.notice { (widgets::with_code(&notice)) }
        }
    };
    let mut page = header::page(&format!("What changed in {}", run.job), run, content);
    // All the tasks of both runs are read each time.
    page.refresh_seconds = page.refresh_seconds.max(Some(10));
    Ok(page)
}

fn differences(urls: &Urls, run_ids: [&str; 2], diff: &Diff) -> Markup {
    html! {
        @if !diff.summary.is_empty() {
            ul.panel.findings #summary { @for finding in &diff.summary { li.entry.text { (text::printable(finding)) } } }
        }
        @for (title, section) in diff.sections() {
            section id=(title.to_lowercase().replace(' ', "-")) { @match section {
                Section::Differences(differences) => { h2 { (title) } (difference_table(&differences)) }
                Section::Tasks(list) => { h2 { (title) span.faint { " " (list.share()) } } (task_table(urls, run_ids, list)) }
            } }
        }
        @if diff.is_partial { p.faint { (PARTIAL) } } @else if diff.is_empty() { p.notice { "Nothing differs." } }
    }
}

fn difference_table(differences: &[&Difference]) -> Markup {
    let side = |label: &str, side: &Side| html! { td.side.whole[matches!(side, Side::Number(..))] data-label=(label) { (side.shown()) } };
    html! {
        table.cards.diff {
            thead { tr { th { "Name" } th { "Before" } th { "This run" } th.figure { "Change" } } }
            tbody { @for difference in differences { tr {
                th.name scope="row" { (text::printable(&difference.label())) }
                (side("Before", &difference.before)) (side("This run", &difference.after))
                td.figure data-label="Change" { (difference.change()) }
            } } }
        }
    }
}

fn task_table(urls: &Urls, run_ids: [&str; 2], list: &TaskList) -> Markup {
    html! {
        table.cards.diff {
            thead { tr { th { "Task" } th { "Before" } th { "This run" } th.figure { "Change in records" } } }
            tbody { @for task in &list.tasks { tr data-keys {
                th.name scope="row" { (text::printable(&task.full_name())) }
                @for (label, run_id, outcome, is_stop) in [("Before", run_ids[0], &task.before, task.after.is_none()), ("This run", run_ids[1], &task.after, true)] {
                    td.side data-label=(label) {
                        @if let Some(outcome) = outcome { a href=(urls.task(run_id, outcome.number)) tabindex=[(!is_stop).then_some(-1)] { (widgets::phrases(&outcome.shown())) } }
                    }
                }
                td.figure data-label="Change in records" { (task.change_in_records()) }
            } } }
        }
    }
}
