//! Every job, those in trouble first.

use axum::extract::{Query, State};
use axum::response::Response;
use gobblin_core::model::State as RunState;
use gobblin_core::model::state::{self};
use gobblin_core::support::text;
use gobblin_history::{JobSummary, Store};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{self, badge, job_url, run_url};
use super::{Problem, Shared};
use crate::present::display;

const PAGE: u64 = 100;
/// The order of the page.
const STATES: [(RunState, &str); 4] = [
    (RunState::Failed, "Failed"),
    (RunState::Cancelled, "Cancelled"),
    (RunState::Running, "Running"),
    (RunState::Committed, "Committed"),
];

#[derive(Deserialize)]
pub struct Choice {
    #[serde(default)]
    q: String,
    #[serde(default)]
    state: String,
    page: Option<u64>,
}

pub async fn page(State(site): Shared, Query(choice): Query<Choice>) -> Response {
    site.page(move |store| render(store, &choice)).await
}

fn render(store: &mut Store, choice: &Choice) -> Result<Markup, Problem> {
    let mut jobs = store.last_glances()?;
    if jobs.is_empty() {
        return Ok(layout::page("Jobs", None, Some(5), empty(store)));
    }
    let (sought, chosen) = (choice.q.trim().to_lowercase(), state::parse(&choice.state));
    jobs.retain(|(name, _)| name.to_lowercase().contains(&sought));
    let (found, counts) =
        (jobs.len(), STATES.map(|(state, _)| jobs.iter().filter(|(_, last)| last.state == state).count()));
    jobs.retain(|(_, last)| chosen.is_none_or(|state| last.state == state));
    jobs.sort_by_key(|(_, last)| STATES.iter().position(|(state, _)| *state == last.state));
    let total = jobs.len() as u64;
    let number = layout::page_number(choice.page, PAGE, total);
    let names: Vec<_> =
        jobs.into_iter().skip(((number - 1) * PAGE) as usize).take(PAGE as usize).map(|(name, _)| name).collect();
    let url = |state: Option<RunState>, page| {
        format!("/?q={}&state={}&page={page}", layout::encoded(&choice.q), state.map_or("", RunState::as_str))
    };
    let content = html! {
        div.title {
            h1 { "Jobs" }
            form role="search" action="/" {
                input type="search" name="q" value=(choice.q) placeholder="Search jobs" aria-label="Search jobs";
                @if let Some(state) = chosen { input type="hidden" name="state" value=(state); }
            }
        }
        nav.filters aria-label="State of the last run" {
            a href=(url(None, 1)) aria-current=[chosen.is_none().then_some("true")] { "All " b { (text::grouped(found as u64)) } }
            @for ((state, label), count) in STATES.into_iter().zip(counts) {
                a href=(url(Some(state), 1)) aria-current=[(chosen == Some(state)).then_some("true")] { (label) " " b { (text::grouped(count as u64)) } }
            }
        }
        @if names.is_empty() {
            p.notice { "No job matches. " a href="/" { "See all jobs" } }
        } @else {
            table.cards {
                thead { tr { th { "Job" } th { "Last run" } th { "Recent runs" } th { "Trend" } th.figure { "Records" } th.figure { "Duration" } th.figure { "Last success" } } }
                tbody { @for job in store.jobs_named(&names)? { (row(&job)) } }
            }
        }
        (layout::numbered_pager(number, PAGE, total, |page| url(chosen, page)))
    };
    Ok(layout::page("Jobs", None, Some(10), content))
}

fn row(job: &JobSummary) -> Markup {
    let last = &job.last;
    html! {
        tr {
            td.name { a href=(job_url(&job.name)) { (text::printable(&job.name)) } }
            td.whole { a.plain href=(run_url(&last.id)) { (badge(last.state, false)) " " span.faint { (layout::ago(last.start_ms)) } } }
            td.whole { span.strip {
                @for run in job.recent().rev() {
                    @let (class, sign) = layout::look(run.state);
                    @let label = format!("{}, {}, {}", run.state, display::time(run.start_ms), text::counted(run.records, "record"));
                    a.(class) href=(run_url(&run.id)) title=(label) aria-label=(label) { (sign) }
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
    let records: Vec<_> =
        job.recent().rev().filter(|run| run.state == RunState::Committed).map(|run| run.records as f64).collect();
    let (most, steps) = (records.iter().copied().fold(1.0, f64::max), records.len().saturating_sub(1) as f64);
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
