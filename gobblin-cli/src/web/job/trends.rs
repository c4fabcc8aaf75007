//! A job's charts over a chosen span of time, for its runs and for each stage.

use std::collections::HashMap;
use std::sync::Arc;

use gobblin_core::model::{RunRecord, StageRecord};
use gobblin_core::support::text;
use gobblin_history::{RunFilter, RunRef, RunSummary, Store};
use maud::{Markup, html};

use super::chart::{self, MAX_MARKS, Point, VersionChange};
use crate::present::filters;
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::urls::Urls;
use crate::web::widgets;

const MAX_RUNS: u32 = 20_000;
/// Stages are read with whole runs, so they are charted for an even choice of so many.
const MAX_STAGED_RUNS: usize = 100;
const MAX_STAGES: usize = 12;
const SPANS: [(&str, &str); 7] = [
    ("", "Last 200 runs"),
    ("24h", "24 hours"),
    ("7d", "7 days"),
    ("30d", "30 days"),
    ("90d", "90 days"),
    ("365d", "1 year"),
    ("all", "All"),
];

type Show = fn(f64) -> String;
const DURATION: Show = |ms| text::milliseconds(ms as u64);
const COUNT: Show = |count| text::grouped(count as u64);

/// The runs to chart.
pub fn filter(parameters: &Parameters) -> Result<RunFilter, Problem> {
    let since_ms = parameters.parsed("since", filters::since)?;
    Ok(RunFilter {
        since_ms,
        until_ms: parameters.parsed("until", filters::time)?,
        properties: parameters.properties()?,
        limit: if since_ms.is_some() { MAX_RUNS } else { MAX_MARKS as u32 },
        ..RunFilter::default()
    })
}

/// `runs` are those of [`filter`]. `listed` are some of the job's runs, which show whether it has stages.
pub fn render(
    urls: &Urls,
    store: &mut Store,
    parameters: &Parameters,
    mut runs: Vec<RunSummary>,
    versions: &HashMap<String, String>,
    listed: &[RunRef],
) -> Result<Markup, Problem> {
    let until_ms = parameters.parsed("until", filters::time)?;
    let by_records = parameters.choice("stages", &[("duration", false), ("records", true)])?.unwrap_or(false);
    let is_cut = runs.len() == MAX_RUNS as usize;
    // A backfill's size would flatten the others, and a run without a known start has no place.
    runs.retain(|run| !run.is_backfill && run.order_ms != 0);
    runs.reverse();
    let changes = version_changes(&runs, versions);
    let mut staged = Vec::new();
    if listed.iter().any(|run| !run.record().progress.stages.is_empty()) {
        let chosen: Vec<_> = runs.iter().rev().step_by(runs.len().div_ceil(MAX_STAGED_RUNS).max(1)).rev().collect();
        let whole = store.whole_runs(&chosen)?;
        let record_of =
            |run: &RunSummary| whole.iter().map(RunRef::record).find(|record| *record.id == *run.id).cloned();
        staged.extend(chosen.into_iter().filter_map(|run| Some((run.order_ms, record_of(run)?))));
    }
    let chart = |title, value: fn(&RunSummary) -> f64, show| {
        let points = runs.iter().map(|run| Point {
            run_id: &run.id,
            time_ms: run.order_ms,
            state: run.state,
            is_lost: run.is_lost,
            value: value(run),
        });
        chart::render(urls, title, &Vec::from_iter(points), &changes, show)
    };
    let is_sum = staged.iter().any(|(_, run)| run.progress.has_summed_records());
    let path = urls.to("/job");
    let others = parameters.without(&["since", "until", "page", "after"]);
    Ok(html! {
        section #trends {
            h2 { "Over time" }
            div.controls {
                nav.filters aria-label="Span of time" { @for (span, label) in SPANS {
                    @let is_current = parameters.text("since").unwrap_or_default() == span && until_ms.is_none();
                    (widgets::choice(&format!("{path}{}#trends", others.with("since", span)), is_current, label))
                } }
                (widgets::date_form(&format!("{path}#trends"), parameters, "Chart"))
            }
            @if runs.is_empty() { p.notice { "No run started in this time." } } @else {
                div.charts {
                    (chart("Duration", |run| run.duration_ms as f64, DURATION))
                    (chart(if is_sum { "Records, the sum of the stages" } else { "Records" }, |run| run.records as f64, COUNT))
                    (chart("Records a second", |run| run.records as f64 * 1000.0 / run.duration_ms.max(1) as f64, text::rate))
                }
                p.legend.faint {
                    span { @if is_cut { "The latest " } (text::counted(runs.len() as u64, "run")) ", without backfills" }
                    @if runs.len() > MAX_MARKS { span { "A dot is the middle one of " (runs.len().div_ceil(MAX_MARKS)) " runs" } }
                    span { "The band holds the middle 80% of committed runs" } span { "✕ failed" } span { "? lost" } span { "▲ off the scale" }
                    @if let Some(last) = changes.last() { span.text { "│ a change of version, last to " (text::printable(last.to)) } }
                }
            }
        }
        @if !staged.is_empty() {
            section #stage-trends {
                h2 { "By stage" @if staged.len() < runs.len() { span.faint { " in an even choice of " (staged.len()) " runs" } } }
                nav.filters aria-label="Figure of the stages" { @for (label, is_records) in [("Duration", false), ("Records", true)] {
                    (widgets::choice(&format!("{path}{}#stage-trends", parameters.with("stages", label.to_lowercase())), by_records == is_records, label))
                } }
                (stage_charts(urls, &staged, &changes, by_records))
            }
        }
    })
}

/// `runs` are oldest first. One that has no version changes nothing.
fn version_changes<'a>(runs: &'a [RunSummary], versions: &'a HashMap<String, String>) -> Vec<VersionChange<'a>> {
    let known = Vec::from_iter(runs.iter().filter_map(|run| Some((run, versions.get(&run.id)?.as_str()))));
    let pairs = known.iter().zip(known.iter().skip(1)).filter(|((_, from), (_, to))| from != to);
    pairs.map(|(&(_, from), &(run, to))| VersionChange { run_id: &run.id, time_ms: run.order_ms, from, to }).collect()
}

/// `runs` are oldest first, each with its time.
fn stage_charts(
    urls: &Urls,
    runs: &[(i64, Arc<RunRecord>)],
    changes: &[VersionChange<'_>],
    by_records: bool,
) -> Markup {
    // The run that got furthest gives the order, and then come the stages that it lacks.
    let furthest = runs.iter().max_by_key(|(_, run)| run.progress.stages.len());
    let mut names = Vec::new();
    for stage in furthest.into_iter().chain(runs.iter().rev()).flat_map(|(_, run)| &run.progress.stages) {
        if names.len() <= MAX_STAGES && !names.contains(&&*stage.name) {
            names.push(&*stage.name);
        }
    }
    let value = |stage: &StageRecord| if by_records { stage.counts.records } else { stage.duration_ms } as f64;
    html! {
        div.charts { @for name in names.iter().take(MAX_STAGES) {
            @let points = runs.iter().filter_map(|(time_ms, run)| {
                let stage = run.progress.stage(name)?;
                let (state, _) = stage.outcome(run.settings.commit_policy);
                Some(Point { run_id: &run.id, time_ms: *time_ms, state, is_lost: run.lost && !state.is_success(), value: value(stage) })
            });
            (chart::render(urls, &format!("Stage {}", text::printable(name)), &Vec::from_iter(points), changes, if by_records { COUNT } else { DURATION }))
        } }
        @if names.len() > MAX_STAGES { p.faint { "Only the first " (MAX_STAGES) " stages are charted." } }
    }
}
