//! A job's tasks by its runs. Those that fail, are retried or slow down come first.

use std::cmp::Reverse;

use gobblin_core::support::statistics::median;
use gobblin_core::support::text;
use gobblin_history::{RunRef, Store, TaskOutcome, TaskTrend};
use maud::{Markup, html};

use crate::present::{display, facts};
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::urls::Urls;
use crate::web::widgets;

const DEFAULT_ROWS: usize = 12;
const MAX_ROWS: usize = 200;
/// A task is slow if it takes half as long again as it used to, and this much longer.
const MIN_SLOWDOWN_US: u64 = 100_000;

struct Row {
    name: String,
    /// Oldest first.
    outcomes: Vec<Option<TaskOutcome>>,
    failures: usize,
    retries: usize,
    /// The median durations of the oldest and of the newest third of its successes.
    early_and_late_us: Option<[u64; 2]>,
}

impl From<TaskTrend> for Row {
    fn from(trend: TaskTrend) -> Self {
        let (failures, retries) = trend.failures_and_retries();
        let outcomes: Vec<_> = trend.outcomes.into_iter().rev().collect();
        let durations: Vec<_> =
            outcomes.iter().flatten().filter(|task| task.state.is_success()).map(|task| task.duration_us).collect();
        let third = durations.len() / 3;
        let early = median(durations.iter().copied().take(third));
        let late = median(durations.iter().copied().rev().take(third));
        let early_and_late_us = early.zip(late).map(Into::into);
        Self {
            name: facts::full_name(trend.stage.as_deref(), &trend.name),
            outcomes,
            failures,
            retries,
            early_and_late_us,
        }
    }
}

impl Row {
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
        let runs = self.outcomes.iter().flatten().count();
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

/// `runs` are newest first.
pub fn render(urls: &Urls, store: &mut Store, parameters: &Parameters, runs: &[RunRef]) -> Result<Markup, Problem> {
    let shown = parameters.choice("grid", &[("short", DEFAULT_ROWS), ("long", MAX_ROWS)])?.unwrap_or(DEFAULT_ROWS);
    if runs.len() < 2 {
        return Ok(html! {});
    }
    let grid = store.task_grid(runs)?;
    if grid.runs < 2 {
        return Ok(
            html! { p.faint #grid { "These runs have too many tasks for a grid. A task's own page shows its earlier runs." } },
        );
    }
    let runs = &runs[..grid.runs];
    // A task whose name is new in each run has no trend.
    let recurring = grid.trends.into_iter().filter(|trend| trend.outcomes.iter().flatten().count() > 1);
    let mut rows: Vec<_> = recurring.map(Row::from).collect();
    rows.sort_by(|a, b| (a.rank(), &a.name).cmp(&(b.rank(), &b.name)));
    Ok(html! {
        @if !rows.is_empty() {
            section #grid {
                h2 { "Tasks by runs" span.faint { " " (runs.len()) " of the runs below, oldest first" } }
                table.cards.grid { tbody { @for row in rows.iter().take(shown) { (table_row(urls, runs, row)) } } }
                p.legend.faint {
                    span { "✕ failed" } span { "? lost" } span { "↻ retried" } span { "◆ slower than it was" }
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
