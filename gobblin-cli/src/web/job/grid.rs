//! A job's tasks by its listed runs. Those that fail, are retried or slow down within the chosen span come first.

use std::cmp::Reverse;
use std::collections::HashMap;

use gobblin_core::model::State;
use gobblin_core::support::statistics::median;
use gobblin_core::support::text;
use gobblin_history::{MAX_TASKS_IN_GRID, MIN_SLOWDOWN_US, RunRef, RunSummary, Store, TaskOutcome, TaskTrend};
use maud::{Markup, html};

use crate::present::{display, facts};
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::urls::Urls;
use crate::web::widgets;

const DEFAULT_ROWS: usize = 12;
const MAX_ROWS: usize = 200;
const MAX_RUNS_JUDGED: u64 = 1000;

struct Row {
    name: String,
    /// In the listed runs, oldest first.
    outcomes: Vec<Option<TaskOutcome>>,
    /// How many of the judged runs had it.
    runs: usize,
    failures: usize,
    retries: usize,
    /// The median durations of the oldest and of the newest third of its successes.
    early_and_late_us: Option<[u64; 2]>,
}

impl Row {
    /// The first `listed` columns of `trend` are those of the listed runs. `ages` has each judged column's place in time.
    fn new(trend: &TaskTrend, listed: usize, ages: &[Option<usize>]) -> Self {
        let mut judged: Vec<_> =
            trend.outcomes.iter().filter_map(|(column, task)| Some((ages[*column]?, task))).collect();
        judged.sort_unstable_by_key(|(age, _)| Reverse(*age));
        let judged: Vec<_> = judged.into_iter().map(|(_, task)| task).collect();
        let durations: Vec<_> =
            judged.iter().filter(|task| task.state.is_success()).map(|task| task.duration_us).collect();
        let third = durations.len() / 3;
        let early = median(durations.iter().copied().take(third));
        let late = median(durations.iter().copied().rev().take(third));
        let early_and_late_us = early.zip(late).map(Into::into);
        Self {
            name: facts::full_name(trend.stage.as_deref(), &trend.name),
            outcomes: (0..listed).rev().map(|column| trend.outcomes.get(&column).copied()).collect(),
            runs: judged.len(),
            failures: judged.iter().filter(|task| task.state == State::Failed).count(),
            retries: judged.iter().filter(|task| task.attempt > 1).count(),
            early_and_late_us,
        }
    }

    /// Whether that is half as long again as the task used to take.
    fn is_slow(&self, duration_us: u64) -> bool {
        self.early_and_late_us
            .is_some_and(|[early, _]| duration_us >= early.saturating_add(MIN_SLOWDOWN_US.max(early / 2)))
    }

    fn slowdown_us(&self) -> Option<[u64; 2]> {
        self.early_and_late_us.filter(|[_, late]| self.is_slow(*late))
    }

    fn is_notable(&self) -> bool {
        self.failures + self.retries > 0 || self.slowdown_us().is_some()
    }

    /// A slowdown counts for as much as two failures, so that single failures do not push it out of view.
    fn rank(&self) -> Reverse<(usize, u64)> {
        let trouble = 2 * self.failures + self.retries + if self.slowdown_us().is_some() { 4 } else { 0 };
        Reverse((trouble, self.early_and_late_us.map_or(0, |[_, late]| late)))
    }

    fn note(&self) -> String {
        let runs = self.runs;
        let mut notes = Vec::new();
        for (count, word) in [(self.failures, "failed"), (self.retries, "retried")] {
            notes.extend((count > 0).then(|| format!("{word} in {count} of {runs}")));
        }
        if let Some(durations) = self.slowdown_us() {
            let [early, late] = durations.map(|us| text::milliseconds(us / 1000));
            notes.push(format!("slower: {early} → {late}"));
        }
        notes.join(", ")
    }
}

/// The `listed` runs, and then the others of `span`, or an even choice of those if they have too many tasks.
fn runs_to_read(store: &mut Store, listed: &[RunRef], span: &[&RunSummary]) -> Result<Vec<RunRef>, Problem> {
    let tasks = listed.iter().map(|run| run.record().progress.tasks.started);
    let largest = tasks.clone().max().unwrap_or(0);
    let room = MAX_TASKS_IN_GRID.saturating_sub(tasks.fold(0, u64::saturating_add));
    let most = room.checked_div(largest).unwrap_or(0).min(MAX_RUNS_JUDGED - listed.len() as u64) as usize;
    let is_listed = |run: &RunSummary| listed.iter().any(|listed| *listed.record().id == *run.id);
    let others: Vec<_> = span.iter().copied().filter(|run| !is_listed(run)).collect();
    let count = most.min(others.len());
    let chosen: Vec<_> = (1..=count).map(|step| others[step * others.len() / count - 1]).collect();
    Ok([listed.to_vec(), store.whole_runs(&chosen)?].concat())
}

/// The `listed` runs and those of the chosen `span` are newest first.
pub fn render(
    urls: &Urls,
    store: &mut Store,
    parameters: &Parameters,
    listed: &[RunRef],
    span: &[RunSummary],
) -> Result<Markup, Problem> {
    let shown = parameters.choice("grid", &[("short", DEFAULT_ROWS), ("long", MAX_ROWS)])?.unwrap_or(DEFAULT_ROWS);
    // A backfill's tasks have other sizes.
    let span: Vec<_> = span.iter().filter(|run| !run.is_backfill).collect();
    let runs = runs_to_read(store, listed, &span)?;
    if runs.len() < 2 {
        return Ok(html! {});
    }
    let grid = store.task_grid(&runs)?;
    if grid.runs < 2 {
        return Ok(
            html! { p.faint #grid { "These runs have too many tasks for a grid. A task's own page shows its earlier runs." } },
        );
    }
    let places: HashMap<_, _> = span.iter().enumerate().map(|(age, run)| (run.id.as_str(), age)).collect();
    let ages: Vec<_> = runs[..grid.runs].iter().map(|run| places.get(&*run.record().id).copied()).collect();
    let judged = ages.iter().flatten().count() as u64;
    let runs = &listed[..grid.runs.min(listed.len())];
    // A task whose name is new in each run has no trend.
    let recurring = grid.trends.iter().filter(|trend| trend.outcomes.len() > 1);
    let mut rows: Vec<_> = recurring.map(|trend| Row::new(trend, runs.len(), &ages)).collect();
    rows.sort_by(|a, b| (a.rank(), &a.name).cmp(&(b.rank(), &b.name)));
    Ok(html! {
        @if !rows.is_empty() {
            section #grid {
                h2 { "Tasks by runs" span.faint { " " (runs.len()) " of the runs below, oldest first" } }
                table.cards.grid { tbody { @for row in rows.iter().take(shown) { (table_row(urls, runs, row)) } } }
                p.legend.faint {
                    span { "✕ failed" } span { "? lost" } span { "↻ retried" } span { "◆ slower than it was" }
                    span #judged { "Judged over " @if judged < span.len() as u64 { (text::grouped(judged)) " of " } "the " (text::counted(span.len() as u64, "run")) " of the charts" }
                    @if rows.len() > shown {
                        span { (shown) " of " (text::counted(rows.len() as u64, "task")) ", the most troubled first" }
                        @if shown < MAX_ROWS { a href={ (urls.to("/job")) (parameters.with("grid", "long")) "#grid" } { "Show more" } }
                    }
                }
            }
        }
    })
}

fn table_row(urls: &Urls, runs: &[RunRef], row: &Row) -> Markup {
    let last = row.outcomes.iter().rposition(Option::is_some);
    html! {
        tr.notable[row.is_notable()] id=(widgets::row_id("trend", &row.name)) data-keys {
            th.name scope="row" { (text::printable(&row.name)) }
            td.whole { span.strip { @for (at, (run, outcome)) in runs.iter().rev().zip(&row.outcomes).enumerate() {
                @if let Some(task) = outcome {
                    @let is_slow = row.is_slow(task.duration_us);
                    @let attempt = if task.attempt > 1 { format!(", attempt {}", task.attempt) } else { String::new() };
                    @let label = format!("{}, {}{attempt}, {}", display::state(task.state, task.is_lost), text::milliseconds(task.duration_us / 1000), display::time(run.record().start_ms));
                    a.(widgets::class(task.state)).straggler[is_slow].retried[task.attempt > 1] href=(urls.task(&run.record().id, task.number)) tabindex=[(Some(at) != last).then_some(-1)] data-tip aria-label=(label) {
                        @if !task.state.is_success() { (widgets::sign(task.state, task.is_lost)) } @else if task.attempt > 1 { "↻" } @else if is_slow { "◆" }
                    }
                } @else { span {} }
            } } }
            td.note { (widgets::phrases(&row.note())) }
        }
    }
}
