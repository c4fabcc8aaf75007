//! One run, with the cause of its failure first.

mod children;
pub mod diff;
mod failures;
mod header;
pub mod log;
mod replaced;
mod stages;
pub mod task;
mod task_table;
mod timeline;

use std::sync::Arc;

use axum::extract::{Path, State};
use gobblin_core::model::{RunRecord, StageRecord, State as RunState, report};
use gobblin_core::support::text;
use gobblin_history::{Store, Timeline};
use maud::{Markup, html};

use self::task_table::TaskTable;
use super::layout::Page;
use super::parameters::Parameters;
use super::problem::Problem;
use super::site::{PageReply, SiteState, find_run};
use super::task_search::TaskSearch;
use super::urls::Urls;
use super::widgets::{self, Tile};
use crate::present::stragglers::Stragglers;
use crate::present::{display, facts};

pub async fn page(State(site): SiteState, Path(id): Path<String>, parameters: Parameters) -> PageReply {
    site.filtered_page(parameters, move |site, store, parameters| render(&site.urls, store, &id, parameters)).await
}

fn render(urls: &Urls, store: &mut Store, id: &str, parameters: &Parameters) -> Result<Page, Problem> {
    let search = TaskSearch::new(parameters)?;
    let number = parameters.number("page")?.unwrap_or(1);
    let found = find_run(store, id)?;
    let run = found.record();
    let report = report::without_tasks(run.clone());
    let replaced_workers = report.replaced_workers();
    let has_tasks = run.progress.tasks.started > 0;
    let failures = store.failures(&found)?;
    let timeline = if has_tasks { store.timeline(&found)? } else { Timeline::default() };
    let stragglers = &Stragglers::among(run, &timeline.bars);
    let hosts = timeline.hosts.clone();
    let table =
        TaskTable { urls, run: &found, parameters, search, hosts: &hosts, groups: &failures.groups, stragglers };
    let content = html! {
        (header::render(urls, run, &urls.run(&run.id)))
        @if let Some(error) = &run.error { div #error { (widgets::error(error, run.state)) } }
        @if run.state == RunState::Running { (progress_bar(run)) }
        (failures::groups(urls, run, &failures))
        (failures::log_excerpt(urls, store, &found, &failures)?)
        (stages::table(urls, &report))
        (figures(run))
        (children::render(urls, store, &found, parameters)?)
        @if has_tasks || !report.stages().is_empty() { (timeline::render(urls, store, &found, timeline, stragglers)?) }
        @if has_tasks { (table.render(store, number)?) }
        @if !replaced_workers.is_empty() {
            h2 { "Workers that were replaced" }
            div.panel { div.entry { (stages::earlier_attempts(&replaced_workers)) } }
        }
        (details(run))
    };
    Ok(header::page(&run.job.to_string(), run, content))
}

fn progress_bar(run: &RunRecord) -> Markup {
    let fraction = run.progress.fraction();
    let left = match fraction {
        Some(fraction @ 0.01..1.0) => Some(run.progress.duration_ms as f64 * (1.0 - fraction) / fraction),
        _ => None,
    };
    html! {
        div.advance #advance {
            progress value=[fraction] aria-label="Progress" {}
            @if let Some(fraction) = fraction { b { (format!("{:.0}%", (fraction * 100.0).floor())) } }
            @if let Some(left) = left { span.faint { "about " (text::milliseconds(left as u64)) " left" } }
        }
    }
}

/// The same rows may pass through several stages, so the first and the last of those stand in the place of their sum.
fn figures(run: &RunRecord) -> Markup {
    let progress = &run.progress;
    let mut tiles = Vec::new();
    if let [first, .., last] = progress.summed_stages(|counts| counts.records)[..] {
        tiles.extend([stage_tile("first-stage", first), stage_tile("last-stage", last)]);
    } else {
        let from = run.settings.records_from.as_ref().filter(|_| progress.all_work.is_some());
        let label =
            |figure: &str| from.map_or(figure.into(), |stage| format!("{figure} in {}", text::printable(stage)));
        let records_note = format!("{} a second", facts::records_a_second(progress));
        let bytes_note =
            format!("{} a second{}", facts::bytes_a_second(progress), progress.sum_note(|counts| counts.bytes));
        tiles.extend([
            Tile {
                label: label("Records"),
                ..Tile::new("Records", text::grouped(progress.counts.records), records_note)
            },
            Tile { label: label("Bytes"), ..Tile::new("Bytes", text::size(progress.counts.bytes), bytes_note) },
        ]);
    }
    tiles.extend([
        Tile::new(
            "Duration",
            text::milliseconds(progress.duration_ms),
            format!("started {}", display::ago(run.start_ms)),
        ),
        Tile::new("Tasks", text::grouped(progress.tasks.started), progress.task_outcomes()),
    ]);
    widgets::tiles(&tiles)
}

fn stage_tile(id: &str, stage: &StageRecord) -> Tile {
    let rate = text::rate(stage.counts.records as f64 * 1000.0 / stage.duration_ms.max(1) as f64);
    let bytes = if stage.counts.bytes > 0 { format!(", {}", text::size(stage.counts.bytes)) } else { String::new() };
    Tile {
        id: id.into(),
        label: format!("Records in {}", text::printable(&stage.name)),
        value: text::grouped(stage.counts.records),
        note: format!("{rate} a second{bytes}"),
    }
}

fn details(run: &Arc<RunRecord>) -> Markup {
    let is_sum = run.progress.has_summed_records();
    let is_on_a_tile = |label: &str| match label {
        "Records" | "Bytes" => !is_sum,
        _ => matches!(label, "Duration" | "Tasks"),
    };
    html! {
        @if !run.warnings.is_empty() {
            section #warnings {
                h2 { "Warnings" }
                div.panel {
                    @for logged in &run.warnings { div.entry { span.faint { (text::grouped(logged.count)) "× " (logged.level) } pre { (logged.message) } } }
                    @if run.warnings_omitted > 0 { div.entry.faint { (text::grouped(run.warnings_omitted)) " more, with other texts" } }
                }
            }
        }
        (widgets::pairs("Counters", run.progress.counts.named.iter().map(|(name, count)| (&**name, text::grouped(*count)))))
        (widgets::pairs("Details", facts::of(run).into_iter().filter(|(label, _)| !is_on_a_tile(label))))
        (widgets::pairs("Properties", run.clone().with_link().properties.iter().map(|(key, value)| (&**key, value.clone()))))
    }
}
