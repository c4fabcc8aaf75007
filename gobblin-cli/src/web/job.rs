//! One job: its figures over its runs, and the runs.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::Response;
use gobblin_core::model::{RunRecord, State as RunState};
use gobblin_core::support::text;
use gobblin_history::{RunFilter, Store};
use maud::{Markup, html};
use serde::Deserialize;

use super::alerts;
use super::layout::{self, badge, job_url, percent, run_url};
use super::problem::Problem;
use super::site::{Site, SiteState, as_stored, cursor};
use crate::present::display;

const PAGE: u32 = 30;

#[derive(Deserialize)]
pub struct Parameters {
    name: String,
    after: Option<String>,
}

pub async fn page(State(site): SiteState, Query(parameters): Query<Parameters>) -> Response {
    site.page(move |site, store| render(site, store, &parameters)).await
}

fn render(site: &Site, store: &mut Store, parameters: &Parameters) -> Result<Markup, Problem> {
    let name = as_stored(&parameters.name);
    let attention = site.attention(store, Some(&name))?;
    let status = attention.jobs.get(name.as_str()).ok_or_else(|| Problem::missing("job", &name))?;
    let Some(job) = store.job(&name)? else {
        if status.concerns.is_empty() && !status.facts.is_retired() {
            return Err(Problem::missing("job", &name));
        }
        let content = html! {
            div.title { h1 { (text::printable(&name)) } span.badge.cancelled { "AWAITED" } }
            (alerts::check_warning(&attention))
            (alerts::open(status))
        };
        return Ok(layout::page(&name, Some(&name), Some(10), content));
    };
    let unknown_names = store.unknown_names(&status.facts)?;
    let past_alerts = store.past_alerts(&name)?;
    let after = parameters.after.as_deref().map(|id| cursor(store, id)).transpose()?;
    let page =
        store.page_of_runs(&RunFilter { job: Some(name.clone()), after, limit: PAGE, ..RunFilter::default() })?;
    let older =
        page.continues_after().map(|last| ("Older", format!("{}&after={}", job_url(&name), layout::encoded(&last.id))));
    let runs = page.runs;
    // A backfill's size would flatten the other bars.
    let regular: Vec<_> = runs.iter().filter(|run| !run.settings.backfill).cloned().collect();
    let throughput = |run: &RunRecord| run.progress.per_second(run.progress.counts.records);
    let content = html! {
        div.title { h1 { (text::printable(&name)) } span { (alerts::job_badge(&job.last, Some(status))) } }
        p.faint {
            @if let Some(description) = runs.first().and_then(|run| run.properties.get("job.description")) { (description) " · " }
            "Last success: " @match job.last_success_ms { Some(time) => (layout::ago(time)), None => "never" }
        }
        (alerts::check_warning(&attention))
        @for warning in &unknown_names { (alerts::warning(warning)) }
        (alerts::open(status))
        div.charts {
            (chart("Duration", &regular, |run| run.progress.duration_ms, text::milliseconds))
            (chart("Records", &regular, |run| run.progress.counts.records, text::brief))
            (chart("Records a second", &regular, throughput, text::brief))
        }
        h2 { "Runs" }
        table.cards {
            thead { tr { th { "Started" } th { "State" } th.figure { "Duration" } th.figure { "Tasks" } th.figure { "Records" } th.figure { "Bytes" } th { "Error" } } }
            tbody { @for run in &runs { (row(run)) } }
        }
        (layout::pager(parameters.after.as_ref().map(|_| ("Newest", job_url(&name))), "", older))
        (alerts::past(&past_alerts))
    };
    Ok(layout::page(&name, Some(&name), parameters.after.is_none().then_some(10), content))
}

fn row(run: &RunRecord) -> Markup {
    html! {
        tr {
            td.name.unbroken { a href=(run_url(&run.id)) { (display::time(run.start_ms)) } }
            td.whole { (badge(run.state, run.lost)) (layout::backfill_mark(run.settings.backfill)) }
            td.figure data-label="Duration" { (text::milliseconds(run.progress.duration_ms)) }
            td.figure data-label="Tasks" { (text::grouped(run.progress.tasks.started)) }
            td.figure data-label="Records" { (text::grouped(run.progress.counts.records)) }
            td.figure data-label="Bytes" { (text::size(run.progress.counts.bytes)) }
            td.excerpt { @if let Some(line) = run.error.as_deref().and_then(|error| error.lines().next()) { (line.chars().take(300).collect::<String>()) } }
        }
    }
}

/// A bar for each run, oldest first. One that did not commit has its sign above it.
fn chart(title: &str, runs: &[Arc<RunRecord>], value: impl Fn(&RunRecord) -> u64, show: fn(u64) -> String) -> Markup {
    const HEIGHT: f64 = 110.0;
    const HEADROOM: f64 = 14.0;
    let most = runs.iter().map(|run| value(run)).max().unwrap_or(0);
    let slots = runs.len().max(10) as f64;
    let day = |run: Option<&Arc<RunRecord>>| {
        run.map(|run| display::time(run.start_ms).chars().take(10).collect::<String>()).unwrap_or_default()
    };
    html! {
        figure {
            figcaption { b { (title) } span.faint { "highest " (show(most)) } }
            svg width="100%" height=(HEIGHT) role="img" aria-label={ (title) " of each run" } {
                @for (at, run) in runs.iter().rev().enumerate() {
                    @let (class, sign) = layout::class_and_sign(run.state);
                    @let height = (value(run) as f64 / most.max(1) as f64 * (HEIGHT - HEADROOM)).max(1.5);
                    a.(class) href=(run_url(&run.id)) {
                        title { (show(value(run))) ", " (run.state) ", " (display::time(run.start_ms)) }
                        rect x=(percent((at as f64 + 0.12) / slots)) width=(percent(0.76 / slots)) y=(format!("{:.1}", HEIGHT - height)) height=(format!("{height:.1}")) rx="1.5" {}
                        @if run.state != RunState::Committed { text x=(percent((at as f64 + 0.5) / slots)) y=(format!("{:.1}", HEIGHT - height - 3.0)) text-anchor="middle" { (sign) } }
                    }
                }
            }
            div.axis { span { (day(runs.last())) } @if runs.len() >= 10 { span { (day(runs.first())) } } }
        }
    }
}
