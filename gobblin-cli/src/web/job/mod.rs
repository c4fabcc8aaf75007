//! One job: its alerts, its partitions, its figures over time, its tasks by runs, and the runs.

mod calendar;
mod chain;
mod chart;
mod grid;
mod trends;

use axum::extract::State;
use gobblin_core::model::{JobFilter, JobId, RunRecord};
use gobblin_core::support::text;
use gobblin_history::{JobRunPage, JobView, PageStart, Partitions, RunFilter, Store};
use maud::{Markup, html};

use super::layout::Page;
use super::parameters::Parameters;
use super::problem::Problem;
use super::site::{PageReply, Site, SiteState, cursor};
use super::urls::Urls;
use super::widgets::{self, Paging, badge, figure_cell};
use super::{alerts, overview};
use crate::present::alerts::Past;
use crate::present::{display, facts, filters, partitions};

const PAGE: u32 = 30;
const REFRESH_SECONDS: u32 = 10;

pub async fn page(State(site): SiteState, parameters: Parameters) -> PageReply {
    site.filtered_page(parameters, render).await
}

fn render(site: &Site, store: &mut Store, parameters: &Parameters) -> Result<Page, Problem> {
    let urls = &site.urls;
    let name =
        parameters.job("name").ok_or_else(|| Problem::bad_request("`name` is missing: write /job?name=NAME".into()))?;
    let name = JobId::new(name, parameters.labels()?);
    let span = trends::filter(parameters)?;
    let filter = RunFilter {
        state: parameters.parsed("state", filters::run_state)?,
        partition: parameters.parsed("partition", filters::partition)?,
        limit: PAGE,
        ..span.clone()
    };
    let attention = site.attention(store, &(&name).into())?;
    let Some(status) = attention.jobs.get(&name) else { return copies(site, store, &name) };
    let past = Past::read(store, &site.context, &(&name).into(), alerts::PAST_SHOWN as u32 + 1)?;
    let start = match parameters.text("after").map(|id| cursor(store, id)).transpose()? {
        Some((start_ms, id)) => PageStart::After(start_ms, id),
        None => PageStart::Number(parameters.number("page")?.unwrap_or(1)),
    };
    let of_year = partitions::query(&site.context.settings, &name, calendar::years(parameters)?);
    let view = store.job_view(&name, &filter, &start, &span, of_year)?;
    let Some(JobView { summary: job, page, charted, versions, partitions, mixed_environments }) = view else {
        if status.concerns.is_empty() && !status.alerts.is_retired() && !status.is_awaited() {
            return copies(site, store, &name);
        }
        let content = html! {
            div.title { h1 { (name.printable()) } span { (alerts::without_runs(Some(status))) } }
            (alerts::check_warning(&attention))
            (alerts::open(urls, status))
            (chain::render(site, store, status, &attention.links)?)
            (alerts::past(urls, &past))
        };
        return Ok(Page::new(&name.to_string(), Some(&name), REFRESH_SECONDS, content));
    };
    let description = page.runs.first().and_then(|run| run.record().properties.get("job.description"));
    let content = html! {
        div.title { h1 { (name.printable()) } span { (alerts::job_badge(urls, &job.last, Some(status), false)) } }
        p.faint {
            @if let Some(description) = description { (description) " · " }
            "Last success: " @match job.last_success_ms { Some(time) => (widgets::ago_and_time(time)), None => "never" }
            " · " a href={ (urls.to("/stats")) (Parameters::default().with_job("job", &name)) } { "Statistics of this job" }
        }
        (alerts::check_warning(&attention))
        @for warning in &attention.unknown_names(store)? { (alerts::warning(warning)) }
        @if let Some(mixed) = &mixed_environments { (alerts::warning(&text::printable(&mixed.to_string()))) }
        (alerts::open(urls, status))
        (chain::render(site, store, status, &attention.links)?)
        (calendar::render(urls, parameters, &partitions))
        @let grid = grid::render(urls, store, parameters, &page.runs, &charted)?;
        (trends::render(urls, store, parameters, charted, &versions, &page.runs)?)
        (grid)
        (run_table(urls, &name, parameters, &page, &partitions))
        (alerts::past(urls, &past))
    };
    Ok(Page::new(&name.to_string(), Some(&name), REFRESH_SECONDS, content))
}

/// The page of a name that has run only with more labels than `job` has.
fn copies(site: &Site, store: &mut Store, job: &JobId) -> Result<Page, Problem> {
    let copies = store.job_ids(&JobFilter::new(Some(job.name.to_string()), job.labels.clone()))?;
    if copies.iter().all(|copy| copy == job) {
        return Err(Problem::missing("job", &job.to_string()));
    }
    overview::render(site, store, &Parameters::default().with_job("job", job))
}

fn run_table(urls: &Urls, name: &JobId, parameters: &Parameters, page: &JobRunPage, partitions: &Partitions) -> Markup {
    let links = calendar::Links::new(urls, parameters);
    let has_partitions = page.runs.iter().any(|run| run.record().partition.is_some());
    let chosen = parameters.text("partition");
    let path = urls.to("/job");
    let unpaged = parameters.without(&["page", "after"]);
    let paging = Paging { offset: page.offset, size: PAGE.into(), total: page.total };
    // New runs do not shift a page that begins after a given one.
    let older = page.runs.last().map(|last| format!("{path}{}#runs", unpaged.with("after", &last.record().id)));
    let csv =
        parameters.only(&["state", "where", "since", "until", "partition"]).with_job("job", name).with("format", "csv");
    html! {
        section #runs {
            h2 {
                "Runs"
                @if let Some(partition) = chosen {
                    " of " span.text { (text::printable(partition)) }
                    a.beside href={ (path) (unpaged.without(&["partition"])) "#runs" } { "All partitions" }
                }
            }
            (calendar::chosen_hours(&links, partitions))
            form.controls action={ (path) "#runs" } {
                (widgets::hidden_fields(&unpaged.without(&["state", "where"])))
                (widgets::search_field(parameters, "where", "property=value"))
                (widgets::select(parameters, "state", "Any state", ["committed", "failed", "cancelled", "running"]))
                button { "Filter" }
                a.aside #csv href={ (urls.to("/api/runs")) (csv) } { "CSV of " (text::counted(page.total, "run")) }
            }
            @if page.runs.is_empty() { p.notice { "No run matches." @if chosen.is_some() { " Retention removes old runs, but not what is known of their partitions." } } } @else {
                table.cards {
                    thead { tr { th { "Started" } @if has_partitions { th { "Partition" } } th { "State" } th.figure { "Duration" } th.figure { "Tasks" } th.figure { "Records" } th.figure { "Bytes" } th { "Error" } } }
                    tbody { @for run in &page.runs { (row(urls, run.record(), has_partitions.then_some(&links))) } }
                }
            }
            (paging.links("runs", ["Newest", "Newer", "Older", "Oldest"], |page| format!("{path}{}#runs", unpaged.with("page", page)), older))
        }
    }
}

/// `links` is set if the table has a column of partitions.
fn row(urls: &Urls, run: &RunRecord, links: Option<&calendar::Links<'_>>) -> Markup {
    html! {
        tr id=(widgets::row_id("run", &run.id)) {
            td.name.unbroken { a href=(urls.run(&run.id)) { (display::time(run.start_ms)) } }
            @if let Some(links) = links {
                td.text.partition { @if let Some(partition) = &run.partition { a href=(links.to(partition)) { (text::printable(partition)) } } }
            }
            td.state { (badge(run.state, run.lost)) (widgets::backfill_mark(run.settings.backfill)) }
            (figure_cell("Duration", &text::milliseconds(run.progress.duration_ms)))
            (figure_cell("Tasks", &text::grouped(run.progress.tasks.started)))
            (figure_cell("Records", &facts::listed_records(&run.progress)))
            (figure_cell("Bytes", &text::size(run.progress.counts.bytes)))
            td.excerpt { (display::headline(run.error.as_deref())) }
        }
    }
}
