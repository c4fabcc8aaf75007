//! The page of what the runs of a span of time add up to.

use axum::extract::State;
use gobblin_core::model::JobId;
use gobblin_core::support::text;
use gobblin_history::Store;
use maud::{Markup, html};

use super::layout::Page;
use super::parameters::Parameters;
use super::problem::Problem;
use super::site::{PageReply, SiteState, require_job};
use super::urls::Urls;
use super::widgets::{self, Paging, figure_cell};
use crate::present::stats::{self, Stats};
use crate::present::{display, facts, filters};

const PAGE: u64 = 100;
const SPANS: [(&str, &str); 5] =
    [("24h", "24 hours"), ("7d", "7 days"), ("30d", "30 days"), ("90d", "90 days"), ("365d", "1 year")];

pub fn read(store: &mut Store, parameters: &Parameters) -> Result<Stats, Problem> {
    let jobs = parameters.jobs()?;
    let since_ms = match parameters.parsed("since", filters::time)? {
        Some(since_ms) => since_ms,
        None => filters::time(stats::DEFAULT_SINCE).map_err(Problem::bad_request)?,
    };
    let stats = Stats::read(store, &jobs, since_ms, parameters.parsed("until", filters::time)?)?;
    if stats.jobs.is_empty() {
        require_job(store, &jobs)?;
    }
    Ok(stats)
}

pub async fn page(State(site): SiteState, parameters: Parameters) -> PageReply {
    site.filtered_page(parameters, |site, store, parameters| {
        let content = render(&site.urls, parameters, &read(store, parameters)?)?;
        let labels = parameters.labels()?;
        let job = parameters.job("job").map(|name| JobId::new(name, labels));
        Ok(Page::new("Statistics", job.as_ref(), 30, content))
    })
    .await
}

fn render(urls: &Urls, parameters: &Parameters, stats: &Stats) -> Result<Markup, Problem> {
    let path = urls.to("/stats");
    let paging = Paging::of(parameters.number("page")?.unwrap_or(1), PAGE, stats.jobs.len() as u64);
    let since = parameters.text("since").unwrap_or(stats::DEFAULT_SINCE);
    Ok(html! {
        div.title { h1 { "Statistics" } }
        p.faint {
            "Runs since " span.whole { (display::time(stats.since_ms)) }
            @if let Some(until_ms) = stats.until_ms { " and before " span.whole { (display::time(until_ms)) } }
            ". " (stats::METHOD) " " a href={ (urls.api(&path)) (parameters.only(&["job", "label", "since", "until"])) } { "JSON" }
        }
        nav.filters aria-label="Span of time" {
            @for (span, label) in SPANS {
                (widgets::choice(&format!("{path}{}", parameters.only(&["job", "label"]).with("since", span)), since == span, label))
            }
        }
        @if stats.jobs.is_empty() { p.notice { "No run started in this time." } } @else {
            table.cards #jobs {
                thead { tr { th { "Job" } @for heading in stats::HEADINGS { th.figure.wraps { (heading) } } } }
                tbody { @for job in stats.jobs.iter().skip(paging.offset as usize).take(PAGE as usize) {
                    tr id=(widgets::row_id("job", &job.job.identity())) {
                        td.name { a href=(urls.job(&job.job)) { (job.job.printable()) } }
                        @for (label, figure) in stats::HEADINGS.into_iter().zip(stats::figures(job)) { (figure_cell(label, &figure)) }
                    }
                } }
            }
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
