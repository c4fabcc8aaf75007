//! Every job, those in trouble first.

use axum::extract::State;
use gobblin_core::model::State as RunState;
use gobblin_core::model::{JobFilter, JobId};
use gobblin_core::support::text;
use gobblin_history::{JobSummary, Store};
use maud::{Markup, html};

use super::alerts;
use super::job_list::{Filter, JobList};
use super::layout::Page;
use super::parameters::Parameters;
use super::problem::Problem;
use super::site::{PageReply, Site, SiteState};
use super::urls::Urls;
use super::widgets::{self, Paging, figure_cell};
use crate::present::attention::{AttentionFilter, JobStatus, Reason};
use crate::present::search::Search;
use crate::present::{display, filters};

const PAGE: u64 = 100;
const STATE_FILTERS: [(RunState, &str); 4] = [
    (RunState::Failed, "Failed"),
    (RunState::Cancelled, "Cancelled"),
    (RunState::Running, "Running"),
    (RunState::Committed, "Committed"),
];

pub async fn page(State(site): SiteState, parameters: Parameters) -> PageReply {
    site.page(move |site, store| render(site, store, &parameters)).await
}

fn render(site: &Site, store: &mut Store, parameters: &Parameters) -> Result<Page, Problem> {
    let urls = &site.urls;
    let by_attention = parameters.parsed("attention", AttentionFilter::parse)?.map(Filter::Attention);
    let chosen =
        parameters.parsed("state", filters::run_state)?.map(Filter::State).or(by_attention).unwrap_or(Filter::All);
    let number = parameters.number("page")?.unwrap_or(1);
    let attention = site.attention(store, &JobFilter::All)?;
    let list = JobList::new(store, &attention, parameters.text("q").and_then(Search::new))?;
    if !list.has_any_job {
        return Ok(Page::new("Jobs", None, 5, empty(store)));
    }
    let paging = Paging::of(number, PAGE, list.count(chosen));
    let names = list.page(store, chosen, paging.number(), PAGE)?;
    let summaries = store.jobs_among(&names)?;
    let home = urls.to("/");
    let choice = |filter: Filter, label: &str| {
        let url = format!("{home}{}", with_filter(parameters.only(&["q"]), filter));
        widgets::choice(&url, chosen == filter, html! { (label) " " b { (text::grouped(list.count(filter))) } })
    };
    let of_reason = |reason| Filter::Attention(AttentionFilter(reason));
    let content = html! {
        div.title #title {
            h1 { "Jobs" }
            form role="search" action=(home) {
                (widgets::search_field(parameters, "q", "Search jobs"))
                (widgets::hidden_fields(&with_filter(Parameters::default(), chosen)))
            }
        }
        (alerts::check_warning(&attention))
        @if list.count(of_reason(None)) > 0 {
            nav.filters.attention #attention aria-label="What needs attention" {
                (choice(of_reason(None), "Needs attention"))
                @for reason in Reason::ALL.into_iter().filter(|reason| list.count(of_reason(Some(*reason))) > 0) {
                    (choice(of_reason(Some(reason)), reason.label()))
                }
            }
        }
        nav.filters #states aria-label="State" {
            (choice(Filter::All, "All"))
            @for (state, label) in STATE_FILTERS { (choice(Filter::State(state), label)) }
        }
        @if names.is_empty() {
            p.notice { "No job matches. " a href=(home) { "See all jobs" } }
        } @else {
            table.cards #jobs {
                thead { tr { th { "Job" } th { "Last run" } th { "Recent runs" } th.optional { "Trend" } th.figure { "Records" } th.figure { "Duration" } th.figure { "Last success" } } }
                @for name in &names {
                    @let status = attention.jobs.get(name);
                    tbody id=(widgets::row_id("job", &name.identity())) data-keys {
                        @match summaries.iter().find(|job| job.id == *name) { Some(job) => (row(urls, job, status)), None => (awaited_row(urls, name, status)) }
                        @if let Some(status) = status { (alerts::reasons_row(urls, status)) }
                    }
                }
            }
        }
        (paging.numbered_links("jobs", |page| format!("{home}{}", parameters.with("page", page))))
    };
    Ok(Page::new("Jobs", None, 10, content))
}

fn with_filter(parameters: Parameters, filter: Filter) -> Parameters {
    match filter {
        Filter::All => parameters,
        Filter::State(state) => parameters.with("state", state),
        Filter::Attention(filter) => parameters.with("attention", filter.name()),
    }
}

/// The row of a job that has no run in the history.
fn awaited_row(urls: &Urls, name: &JobId, status: Option<&JobStatus>) -> Markup {
    html! {
        tr {
            td.name { a href=(urls.job(name)) { (name.printable()) } }
            td.state colspan="2" { (alerts::without_runs(status)) }
            td.optional {}
            td.blank colspan="2" {}
            (figure_cell("Last success", "never"))
        }
    }
}

fn row(urls: &Urls, job: &JobSummary, status: Option<&JobStatus>) -> Markup {
    let last = &job.last;
    html! {
        tr {
            td.name { a href=(urls.job(&job.id)) { (job.id.printable()) } }
            td.state { (alerts::job_badge(urls, last, status, true)) " " span.faint { (widgets::ago(last.order_ms)) } }
            td.whole { span.strip {
                @for run in job.recent().rev() {
                    @let label = format!("{}, {}, {}", display::state(run.state, run.is_lost), display::time(run.start_ms), text::counted(run.records, "record"));
                    a.(widgets::class(run.state)) href=(urls.run(&run.id)) tabindex="-1" data-tip aria-label=(label) {
                        (widgets::sign(run.state, run.is_lost))
                    }
                }
            } }
            td.optional { (trend(job)) }
            (figure_cell("Records", &text::grouped(last.records)))
            (figure_cell("Duration", &text::milliseconds(last.duration_ms)))
            td.figure data-label="Last success" { @match job.last_success_ms { Some(time) => (widgets::ago(time)), None => "never" } }
        }
    }
}

/// The records of the recent committed runs.
fn trend(job: &JobSummary) -> Markup {
    let records: Vec<_> = job
        .recent()
        .rev()
        .filter(|run| run.state == RunState::Committed && !run.is_backfill)
        .map(|run| run.records as f64)
        .collect();
    let most = records.iter().copied().fold(1.0, f64::max);
    let steps = records.len().saturating_sub(1) as f64;
    let points: Vec<_> = (0..)
        .zip(&records)
        .map(|(at, count)| format!("{:.1},{:.1}", 2.0 + 86.0 * f64::from(at) / steps, 22.0 - 20.0 * count / most))
        .collect();
    html! {
        @if records.len() > 1 {
            svg.trend width="90" height="24" role="img" aria-label="Records of recent committed runs" {
                polygon points={ "2,22 " (points.join(" ")) " 88,22" } {}
                polyline points=(points.join(" ")) {}
            }
        }
    }
}

fn empty(store: &Store) -> Markup {
    html! {
        section.notice {
            h1 { "No runs yet" }
            p { "This page shows " code { (store.address()) } ", and fills in by itself. Run a pipeline that has the Cargo feature " code { "history" } ", or any command:" }
            pre { "gobblin exec --job hello -- sleep 5" }
        }
    }
}
