//! The page of what the runs of a span of time add up to.

use axum::extract::State;
use gobblin_core::model::JobId;
use gobblin_core::support::text;
use gobblin_history::{JobStats, Store};
use maud::{Markup, html};

use super::layout::Page;
use super::parameters::Parameters;
use super::problem::Problem;
use super::site::{PageReply, Site, SiteState, require_job};
use super::urls::Urls;
use super::widgets::{self, Paging, Tile, figure_cell};
use crate::present::stats::{self, Column, Query, Stats};
use crate::present::{display, facts, filters};

const PAGE: u64 = 100;
const SPANS: [(&str, &str); 5] =
    [("24h", "24 hours"), ("7d", "7 days"), ("30d", "30 days"), ("90d", "90 days"), ("365d", "1 year")];

pub const FILTERS: [&str; 6] = ["job", "label", "since", "until", "sort", "order"];

pub fn read(site: &Site, store: &mut Store, parameters: &Parameters) -> Result<Stats, Problem> {
    let since_ms = match parameters.parsed("since", filters::time)? {
        Some(since_ms) => since_ms,
        None => filters::time(stats::DEFAULT_SINCE).map_err(Problem::bad_request)?,
    };
    let sort = parameters.parsed("sort", Column::parse)?.unwrap_or_default();
    let query = Query {
        jobs: parameters.jobs()?,
        since_ms,
        until_ms: parameters.parsed("until", filters::time)?,
        sort,
        is_descending: parameters.choice("order", &widgets::ORDERS)?.unwrap_or(sort.starts_descending()),
    };
    let stats = Stats::read(store, &site.context.settings, query)?;
    if stats.jobs.is_empty() {
        require_job(store, &stats.query.jobs)?;
    }
    Ok(stats)
}

pub async fn page(State(site): SiteState, parameters: Parameters) -> PageReply {
    site.filtered_page(parameters, |site, store, parameters| {
        let content = render(&site.urls, parameters, &read(site, store, parameters)?)?;
        let labels = parameters.labels()?;
        let job = parameters.job("job").map(|name| JobId::new(name, labels));
        Ok(Page::new("Statistics", job.as_ref(), 30, content))
    })
    .await
}

fn render(urls: &Urls, parameters: &Parameters, stats: &Stats) -> Result<Markup, Problem> {
    let path = urls.to("/stats");
    let paging = Paging::of(parameters.number("page")?.unwrap_or(1), PAGE, stats.jobs.len() as u64);
    let shown = parameters.only(&FILTERS);
    let since = shown.text("since").unwrap_or(stats::DEFAULT_SINCE);
    let has_labels = parameters.text("label").is_some() || stats.jobs.iter().any(|job| !job.job.labels.is_empty());
    let columns = stats.columns();
    Ok(html! {
        div.title { h1 { "Statistics" } }
        p.faint {
            "Runs since " span.whole { (display::time(stats.query.since_ms)) }
            @if let Some(until_ms) = stats.query.until_ms { " and before " span.whole { (display::time(until_ms)) } }
            " · " a #csv href={ (urls.api(&path)) (shown.with("format", "csv")) } { "CSV" } " · " a href={ (urls.api(&path)) (shown) } { "JSON" }
        }
        div.controls {
            nav.filters aria-label="Span of time" { @for (span, label) in SPANS {
                @let is_current = since == span && stats.query.until_ms.is_none();
                (widgets::choice(&format!("{path}{}", shown.without(&["until"]).with("since", span)), is_current, label))
            } }
            (widgets::date_form(&path, &shown, "Show"))
        }
        @if has_labels { (widgets::label_filter(&path, parameters, &shown)?) }
        @if stats.jobs.is_empty() { p.notice { "No run started in this time." } } @else {
            (totals(stats))
            h2 { "Jobs" }
            table.cards.sortable.report #jobs {
                thead { tr { @for column in [Column::Job].iter().chain(&columns) { (heading(&path, &shown, &stats.query, *column)) } } }
                tbody { @for job in stats.jobs.iter().skip(paging.offset as usize).take(PAGE as usize) {
                    tr id=(widgets::row_id("job", &job.job.identity())) data-keys {
                        td.name { (widgets::job_name(urls, &job.job, &path, &shown)) }
                        @for column in &columns { td.figure.loss[column.is_bad(job)].optional[is_optional(*column)].blank[column.value(job).is_none()] data-label=(column.heading()) { (column.text(job)) } }
                    }
                } }
            }
            p.legend.faint { (stats::METHOD) }
        }
        (paging.numbered_links("jobs", |page| format!("{path}{}", parameters.with("page", page))))
        @if !stats.tasks.is_empty() {
            h2 { "Tasks that fail or are retried most" }
            table.cards #troubled {
                thead { tr { th { "Task" } th { "Job" } th.figure { "Failures" } th.figure { "Retries" } } }
                tbody { @for task in &stats.tasks { tr {
                    td.name { (text::printable(&facts::full_name(task.stage.as_deref(), &task.name))) }
                    td.text { a href={ (urls.job(&task.job)) "#grid" } { (task.job.printable()) } }
                    (figure_cell("Failures", &text::grouped(task.failures)))
                    (figure_cell("Retries", &text::grouped(task.retries)))
                } } }
            }
        }
        @if stats.is_partial { p.faint { (stats::PARTIAL) } }
    })
}

/// Whether only a wide screen has room for it.
fn is_optional(column: Column) -> bool {
    matches!(column, Column::HighDuration | Column::HighRecords)
}

fn heading(path: &str, shown: &Parameters, query: &Query, column: Column) -> Markup {
    let is_chosen = column == query.sort;
    let descends_next = if is_chosen { !query.is_descending } else { column.starts_descending() };
    let next = shown.with("sort", column.name()).with("order", if descends_next { "desc" } else { "asc" });
    let direction = if query.is_descending { "descending" } else { "ascending" };
    html! {
        th.wraps.figure[column != Column::Job].optional[is_optional(column)] aria-sort=[is_chosen.then_some(direction)] {
            a href={ (path) (next) "#jobs" } { (column.heading()) }
        }
    }
}

fn totals(stats: &Stats) -> Markup {
    let total = &stats.total;
    let tile = |column: Column, note: String| Tile::new(column.heading(), column.text(total), note);
    let in_jobs =
        |has: fn(&JobStats) -> bool| text::counted(stats.jobs.iter().filter(|job| has(job)).count() as u64, "job");
    let tiles = stats.columns().into_iter().filter_map(|column| {
        let note = match column {
            Column::Success => format!("{} committed", text::counted(total.committed, "run")),
            Column::Runs => {
                format!("{} failed, {} cancelled", text::grouped(total.failed), text::grouped(total.cancelled))
            }
            Column::MissedStarts => format!("in {}", in_jobs(|job| job.missed_starts > Some(0))),
            Column::Deadlines => format!("missed in {}", in_jobs(|job| Column::Deadlines.is_bad(job))),
            Column::Recovery => format!("the median of {}", text::counted(total.recoveries_ms.len() as u64, "failure")),
            _ => return None,
        };
        Some(tile(column, note))
    });
    widgets::tiles(&Vec::from_iter(tiles))
}
