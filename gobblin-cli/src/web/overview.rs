//! Every job, those in trouble first.

use axum::extract::{Query, State};
use axum::response::Response;
use gobblin_core::model::{State as RunState, state};
use gobblin_core::support::text;
use gobblin_history::{JobSummary, OverviewQuery, Store};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{self, badge, job_url, run_url};
use super::problem::Problem;
use super::site::{Site, SiteState};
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
    page: Option<u64>,
}

pub async fn page(State(site): SiteState, Query(parameters): Query<Parameters>) -> Response {
    site.page(move |site, store| render(site, store, &parameters)).await
}

fn render(site: &Site, store: &mut Store, parameters: &Parameters) -> Result<Markup, Problem> {
    let search = parameters.q.trim().to_lowercase();
    let chosen = state::parse(&parameters.state);
    let query = OverviewQuery { search: &search, state: chosen, page: parameters.page.unwrap_or(1), page_size: PAGE };
    let overview = store.overview(&query)?;
    let mut awaited = store.jobs_without_runs(&site.awaited)?;
    if !overview.has_any_job && awaited.is_empty() {
        return Ok(layout::page("Jobs", None, Some(5), empty(store)));
    }
    awaited.retain(|name| name.to_lowercase().contains(&search));
    let found = overview.count(None) + awaited.len() as u64;
    if chosen.is_some() || overview.page > 1 {
        awaited.clear();
    }
    let url = |state: Option<RunState>, page| {
        format!("/?q={}&state={}&page={page}", layout::encoded(&parameters.q), state.map_or("", RunState::as_str))
    };
    let content = html! {
        div.title {
            h1 { "Jobs" }
            form role="search" action="/" {
                input type="search" name="q" value=(parameters.q) placeholder="Search jobs" aria-label="Search jobs";
                @if let Some(state) = chosen { input type="hidden" name="state" value=(state); }
            }
        }
        nav.filters aria-label="State of the last run" {
            a href=(url(None, 1)) aria-current=[chosen.is_none().then_some("true")] { "All " b { (text::grouped(found)) } }
            @for (state, label) in STATE_FILTERS {
                a href=(url(Some(state), 1)) aria-current=[(chosen == Some(state)).then_some("true")] { (label) " " b { (text::grouped(overview.count(Some(state)))) } }
            }
        }
        @if overview.jobs.is_empty() && awaited.is_empty() {
            p.notice { "No job matches. " a href="/" { "See all jobs" } }
        } @else {
            table.cards {
                thead { tr { th { "Job" } th { "Last run" } th { "Recent runs" } th { "Trend" } th.figure { "Records" } th.figure { "Duration" } th.figure { "Last success" } } }
                tbody { (awaited_rows(&awaited)) @for job in &overview.jobs { (row(job)) } }
            }
        }
        (layout::numbered_pager(overview.page, PAGE, overview.count(chosen), |page| url(chosen, page)))
    };
    Ok(layout::page("Jobs", None, Some(10), content))
}

/// The rows of jobs that the settings await, and that have never run.
fn awaited_rows(names: &[String]) -> Markup {
    let hidden = (names.len() as u64).saturating_sub(PAGE);
    html! {
        @for name in names.iter().take(PAGE as usize) {
            tr {
                td.name { (text::printable(name)) }
                td.whole colspan="5" { span.badge.cancelled { "AWAITED" } " " span.faint { "has never run" } }
                td.figure data-label="Last success" { "never" }
            }
        }
        @if hidden > 0 {
            tr { td.whole.faint colspan="7" { "Search to find " (text::counted(hidden, "more awaited job")) "." } }
        }
    }
}

fn row(job: &JobSummary) -> Markup {
    let last = &job.last;
    html! {
        tr {
            td.name { a href=(job_url(&job.name)) { (text::printable(&job.name)) } }
            td.whole { a.plain href=[last.id.as_deref().map(run_url)] { (badge(last.state, false)) (layout::backfill_mark(last.is_backfill)) " " span.faint { (layout::ago(last.order_ms)) } } }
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
