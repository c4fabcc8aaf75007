//! One run, with the cause of its failure first.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::Response;
use gobblin_core::model::report::{self, TaskReport};
use gobblin_core::model::{RunRecord, State as RunState, TaskRecord};
use gobblin_core::support::text;
use gobblin_history::{RunRef, Store, TaskSort};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{self, badge, run_url};
use super::problem::Problem;
use super::site::{SiteState, as_stored};
use super::{stages, timeline};
use crate::present::{display, facts};

const PAGE: u64 = 50;
const FAILURES_SHOWN: u64 = 5;
const COLUMNS: [(&str, TaskSort); 6] = [
    ("Task", TaskSort::Name),
    ("State", TaskSort::State),
    ("Start", TaskSort::Start),
    ("Duration", TaskSort::Duration),
    ("Records", TaskSort::Records),
    ("Bytes", TaskSort::Bytes),
];

#[derive(Deserialize)]
pub struct Parameters {
    #[serde(default)]
    sort: String,
    page: Option<u64>,
}

pub async fn page(State(site): SiteState, Path(id): Path<String>, Query(parameters): Query<Parameters>) -> Response {
    site.page(move |_, store| render(store, &id, &parameters)).await
}

fn render(store: &mut Store, id: &str, parameters: &Parameters) -> Result<Markup, Problem> {
    let found = store.find_run(&as_stored(id))?.ok_or_else(|| Problem::missing("run", id))?;
    let run = found.record();
    let tasks = run.progress.tasks;
    let unsuccessful = tasks.failed + tasks.cancelled;
    let report = report::with_tasks(run.clone(), store.unsuccessful_tasks(&found, unsuccessful.min(FAILURES_SHOWN))?);
    let replaced_workers = report.replaced_workers();
    let troubled: Vec<_> = report.tasks().iter().filter(|task| task.state() != RunState::Running).collect();
    let is_live =
        run.state == RunState::Running || run.sharing.as_ref().is_some_and(|sharing| sharing.workers.running > 0);
    let content = html! {
        div.title { h1 { (text::printable(&run.name)) } (badge(run.state, run.lost)) (layout::backfill_mark(run.settings.backfill)) }
        p.faint { code { (run.id) } " · " a href={ "/api" (run_url(&run.id)) } { "JSON" }
            @if let Some(url) = run.properties.get("job.tracking.url").filter(|url| text::is_web_address(url)) { " · " a href=(url) { "Tracking page" } }
        }
        @if let Some(error) = &run.error { pre.cause.(layout::class_and_sign(run.state).0) { (error) } }
        @if run.state == RunState::Running { (progress_bar(run)) }
        (stages::table(&report))
        (figures(run))
        @if !troubled.is_empty() {
            h2 { "Tasks that did not succeed" }
            div.panel #failures {
                @for task in &troubled { div.entry { b { (text::printable(&facts::full_name(task))) } " " (badge(task.state(), false)) pre { (task.error().unwrap_or_default()) } } }
                @if unsuccessful > troubled.len() as u64 { div.entry { a href={ (run_url(&run.id)) "?sort=state#tasks" } { "See all " (text::grouped(unsuccessful)) } } }
            }
        }
        @if tasks.started > 0 || !report.stages().is_empty() { (timeline::render(store, &found)?) }
        @if tasks.started > 0 { (task_table(store, &found, parameters)?) }
        @if !replaced_workers.is_empty() {
            h2 { "Workers that were replaced" }
            div.panel { div.entry { (stages::earlier_attempts(&replaced_workers)) } }
        }
        (details(run))
    };
    Ok(layout::page(&run.name, Some(&run.name), is_live.then_some(2), content))
}

fn progress_bar(run: &RunRecord) -> Markup {
    let fraction = run.progress.fraction();
    let left = match fraction {
        Some(fraction @ 0.01..1.0) => Some(run.progress.duration_ms as f64 * (1.0 - fraction) / fraction),
        _ => None,
    };
    html! {
        div.advance {
            progress value=[fraction] aria-label="Progress" {}
            @if let Some(fraction) = fraction { b { (format!("{:.0}%", (fraction * 100.0).floor())) } }
            @if let Some(left) = left { span.faint { "about " (text::milliseconds(left as u64)) " left" } }
        }
    }
}

fn figures(run: &RunRecord) -> Markup {
    let progress = &run.progress;
    let tiles = [
        (
            "Records",
            text::grouped(progress.counts.records),
            format!("{} a second", text::grouped(progress.per_second(progress.counts.records))),
        ),
        (
            "Bytes",
            text::size(progress.counts.bytes),
            format!("{} a second", text::size(progress.per_second(progress.counts.bytes))),
        ),
        ("Duration", text::milliseconds(progress.duration_ms), format!("started {}", display::ago(run.start_ms))),
        ("Tasks", text::grouped(progress.tasks.started), progress.task_outcomes()),
    ];
    html! { dl.tiles { @for (label, value, note) in tiles { div { dt { (label) } dd.value id={ "total-" (label.to_lowercase()) } { (value) } dd.faint { (note) } } } } }
}

fn task_table(store: &mut Store, found: &RunRef, parameters: &Parameters) -> Result<Markup, Problem> {
    let run = found.record();
    let chosen =
        COLUMNS.into_iter().find(|(label, _)| label.eq_ignore_ascii_case(&parameters.sort)).unwrap_or(COLUMNS[3]);
    let total = run.progress.tasks.started;
    let number = parameters.page.unwrap_or(1).clamp(1, total.div_ceil(PAGE).max(1));
    let tasks = store.task_page(found, chosen.1, (number - 1) * PAGE, PAGE)?;
    let listed = report::with_tasks(run.clone(), tasks.iter().cloned());
    let url = |label: &str, page| format!("{}?sort={}&page={page}#tasks", run_url(&run.id), label.to_lowercase());
    Ok(html! {
        h2 #tasks { "Tasks" }
        table.cards.sortable {
            thead { tr { @for (at, column @ (label, _)) in COLUMNS.into_iter().enumerate() {
                th.figure[at >= 2] aria-sort=[(column == chosen).then_some(if at > 2 { "descending" } else { "ascending" })] { a href=(url(label, 1)) { (label) } }
            } } }
            tbody { @for (task, record) in listed.tasks().iter().zip(&tasks) { (task_row(run, task, record)) } }
        }
        @if (tasks.len() as u64) < PAGE.min(total - (number - 1) * PAGE) {
            p.faint { "The history does not hold the other tasks of this run." }
        }
        (layout::numbered_pager(number, PAGE, total, |page| url(chosen.0, page)))
    })
}

fn task_row(run: &RunRecord, task: &TaskReport, record: &TaskRecord) -> Markup {
    let mut notes = Vec::new();
    if task.attempt() > 1 {
        notes.push(format!("attempt {}", task.attempt()));
    }
    if let Some(host) = task.property("host") {
        notes.push(format!("on {host}"));
    }
    if let Some(cursor) = task.cursor() {
        notes.push(format!("cursor: {}", text::clip(&cursor, 100)));
    }
    for (name, count) in &record.counts.named {
        notes.push(format!("{name}: {}", text::grouped(*count)));
    }
    html! {
        tr {
            td.name title=(task.id()) {
                (text::printable(&facts::full_name(task)))
                @if !notes.is_empty() { " " span.faint { (notes.join(" · ")) } }
                @if let Some(error) = task.error() { pre { (error) } }
                (stages::earlier_attempts(&task.earlier_attempts()))
            }
            td.whole { (badge(task.state(), false)) }
            td.figure data-label="Start" { "+" (text::milliseconds((record.start_ms - run.start_ms).max(0) as u64)) }
            td.figure data-label="Duration" { (text::duration(task.duration())) }
            td.figure data-label="Records" { (text::grouped(task.records())) }
            td.figure data-label="Bytes" { (text::size(task.bytes())) }
        }
    }
}

fn details(run: &Arc<RunRecord>) -> Markup {
    let list = |title: &str, pairs: Vec<(&str, String)>| {
        html! {
            @if !pairs.is_empty() { h2 { (title) } dl.panel.pairs { @for (key, value) in pairs { dt { (key) } dd { (value) } } } }
        }
    };
    let is_on_a_tile = |label: &str| matches!(label, "Records" | "Bytes" | "Duration" | "Tasks");
    html! {
        @if !run.warnings.is_empty() {
            h2 { "Warnings" }
            div.panel {
                @for logged in &run.warnings { div.entry { span.faint { (text::grouped(logged.count)) "× " (logged.level) } pre { (logged.message) } } }
                @if run.warnings_omitted > 0 { div.entry.faint { (text::grouped(run.warnings_omitted)) " more, with other texts" } }
            }
        }
        (list("Counters", run.progress.counts.named.iter().map(|(name, count)| (&**name, text::grouped(*count))).collect()))
        (list("Details", facts::of(run).into_iter().filter(|(label, _)| !is_on_a_tile(label)).collect()))
        (list("Properties", run.properties.iter().map(|(key, value)| (&**key, value.clone())).collect()))
    }
}
