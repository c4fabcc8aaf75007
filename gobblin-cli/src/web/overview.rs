//! Every job, those in trouble first.

use axum::extract::{Query, State};
use axum::response::Response;
use gobblin_core::model::{State as RunState, state};
use gobblin_core::support::text;
use gobblin_history::{JobSummary, Store};
use maud::{Markup, html};
use serde::Deserialize;

use super::alerts;
use super::job_list::{Filter, JobList};
use super::layout::{self, job_url, run_url};
use super::problem::Problem;
use super::site::{Site, SiteState};
use crate::present::attention::{AttentionFilter, JobStatus, Reason};
use crate::present::display;

const PAGE: u64 = 100;
const STATE_FILTERS: [(RunState, &str); 4] = [
    (RunState::Failed, "Failed"),
    (RunState::Cancelled, "Cancelled"),
    (RunState::Running, "Running"),
    (RunState::Committed, "Committed"),
];

#[derive(Deserialize)]
pub struct Parameters {
    #[serde(default)]
    q: String,
    #[serde(default)]
    state: String,
    #[serde(default)]
    attention: String,
    page: Option<u64>,
}

pub async fn page(State(site): SiteState, Query(parameters): Query<Parameters>) -> Response {
    site.page(move |site, store| render(site, store, &parameters)).await
}

fn render(site: &Site, store: &mut Store, parameters: &Parameters) -> Result<Markup, Problem> {
    let chosen = match (state::parse(&parameters.state), parameters.attention.as_str()) {
        (Some(state), _) => Filter::State(state),
        (None, "") => Filter::All,
        (None, reason) => Filter::Attention(AttentionFilter::parse(reason).map_err(Problem::bad_request)?),
    };
    let attention = site.attention(store, None)?;
    let list = JobList::new(store, &attention, &parameters.q.trim().to_lowercase())?;
    if !list.has_any_job {
        return Ok(layout::page("Jobs", None, Some(5), empty(store)));
    }
    let number = parameters.page.unwrap_or(1).clamp(1, list.count(chosen).div_ceil(PAGE).max(1));
    let names = list.page(store, chosen, number, PAGE)?;
    let summaries = store.jobs_named(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
    let url = |filter: Filter, page: u64| {
        let (key, value) = query_of(filter);
        format!("/?q={}&{key}={value}&page={page}", layout::encoded(&parameters.q))
    };
    let choice = |filter: Filter, label: &str| {
        html! { a href=(url(filter, 1)) aria-current=[(chosen == filter).then_some("true")] { (label) " " b { (text::grouped(list.count(filter))) } } }
    };
    let of_reason = |reason| Filter::Attention(AttentionFilter(reason));
    let content = html! {
        div.title {
            h1 { "Jobs" }
            form role="search" action="/" {
                input type="search" name="q" value=(parameters.q) placeholder="Search jobs" aria-label="Search jobs";
                @if chosen != Filter::All { @let (key, value) = query_of(chosen); input type="hidden" name=(key) value=(value); }
            }
        }
        (alerts::check_warning(&attention))
        @if list.count(of_reason(None)) > 0 {
            nav.filters.attention aria-label="What needs attention" {
                (choice(of_reason(None), "Needs attention"))
                @for reason in Reason::ALL.into_iter().filter(|reason| list.count(of_reason(Some(*reason))) > 0) {
                    (choice(of_reason(Some(reason)), reason.label()))
                }
            }
        }
        nav.filters aria-label="State" {
            (choice(Filter::All, "All"))
            @for (state, label) in STATE_FILTERS { (choice(Filter::State(state), label)) }
        }
        @if names.is_empty() {
            p.notice { "No job matches. " a href="/" { "See all jobs" } }
        } @else {
            table.cards {
                thead { tr { th { "Job" } th { "Last run" } th { "Recent runs" } th { "Trend" } th.figure { "Records" } th.figure { "Duration" } th.figure { "Last success" } } }
                tbody { @for name in &names {
                    @let status = attention.jobs.get(name.as_str());
                    @match summaries.iter().find(|job| job.name == *name) { Some(job) => (row(job, status)), None => (awaited_row(name)) }
                    @if let Some(status) = status { (alerts::reasons_row(status)) }
                } }
            }
        }
        (layout::numbered_pager(number, PAGE, list.count(chosen), |page| url(chosen, page)))
    };
    Ok(layout::page("Jobs", None, Some(10), content))
}

/// The parameter that chooses `filter`, and its value.
fn query_of(filter: Filter) -> (&'static str, String) {
    match filter {
        Filter::All => ("state", String::new()),
        Filter::State(state) => ("state", state.to_string()),
        Filter::Attention(filter) => ("attention", filter.name()),
    }
}

/// The row of a job that has no run in the history.
fn awaited_row(name: &str) -> Markup {
    html! {
        tr {
            td.name { a href=(job_url(name)) { (text::printable(name)) } }
            td.whole colspan="5" { span.badge.cancelled { "AWAITED" } " " span.faint { "has never run" } }
            td.figure data-label="Last success" { "never" }
        }
    }
}

fn row(job: &JobSummary, status: Option<&JobStatus>) -> Markup {
    let last = &job.last;
    html! {
        tr {
            td.name { a href=(job_url(&job.name)) { (text::printable(&job.name)) } }
            td.whole { (alerts::job_badge(last, status)) " " span.faint { (layout::ago(last.order_ms)) } }
            td.whole { span.strip {
                @for run in job.recent().rev() {
                    @let (class, sign) = layout::class_and_sign(run.state);
                    @let label = format!("{}, {}, {}", run.state, display::time(run.start_ms), text::counted(run.records, "record"));
                    a.(class) href=[run.id.as_deref().map(run_url)] title=(label) aria-label=(label) { (sign) }
                }
            } }
            td.optional { (trend(job)) }
            td.figure data-label="Records" { (text::grouped(last.records)) }
            td.figure data-label="Duration" { (text::milliseconds(last.duration_ms)) }
            td.figure data-label="Last success" { @match job.last_success_ms { Some(time) => (layout::ago(time)), None => "never" } }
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
