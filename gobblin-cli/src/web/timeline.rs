//! When each task ran, in lanes by host. Ordinary tasks that touch are drawn as one, so that the
//! picture's size does not grow with their number.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use gobblin_core::model::{RunRecord, State, TaskRecord};
use gobblin_core::support::text;
use gobblin_history::{Bar, Store, Timeline};
use maud::{Markup, html};

use super::Problem;
use super::layout::{self, percent};

const MOST_TASKS: u64 = 200_000;
/// The most tasks that are drawn one by one, each with its name.
const MOST_NAMED: usize = 400;
const MOST_HOSTS: usize = 40;
const MOST_LANES: usize = 48;
/// As a share of the width.
const NARROWEST: f64 = 0.002;

struct Scale {
    start_ms: i64,
    length_ms: f64,
    /// A task that takes longer, in microseconds, is a straggler.
    slow_us: u64,
}

impl Scale {
    fn new(run: &RunRecord, bars: &[Bar]) -> Self {
        let start_ms = bars.iter().map(|bar| bar.start_ms).fold(run.start_ms, i64::min);
        let end_ms = bars
            .iter()
            .map(|bar| bar.start_ms.saturating_add_unsigned(bar.duration_us / 1000))
            .fold(run.last_ms(), i64::max);
        let length_ms = (end_ms - start_ms).max(1) as f64;
        let mut durations: Vec<_> = bars.iter().map(|bar| bar.duration_us).collect();
        let median = (bars.len() >= 5).then(|| *durations.select_nth_unstable(bars.len() / 2).1);
        // Three times the median, and long enough to matter to the run.
        Self {
            start_ms,
            length_ms,
            slow_us: median.map_or(u64::MAX, |median| median.saturating_mul(3).max((length_ms * 50.0) as u64)),
        }
    }

    /// Where the bar begins and ends, as shares of the width.
    fn place(&self, bar: &Bar) -> (f64, f64) {
        let from = (bar.start_ms - self.start_ms) as f64 / self.length_ms;
        (from, (from + bar.duration_us as f64 / 1000.0 / self.length_ms).min(1.0))
    }

    fn is_straggler(&self, bar: &Bar) -> bool {
        bar.duration_us > self.slow_us
    }

    fn signs(&self, bar: &Bar) -> String {
        let of_state = if bar.state.is_success() { "" } else { layout::look(bar.state).1 };
        [of_state, if self.is_straggler(bar) { "◆" } else { "" }, if bar.is_retry { "↻" } else { "" }].concat()
    }
}

pub fn render(store: &mut Store, run: &RunRecord) -> Result<Markup, Problem> {
    let Timeline { mut hosts, mut bars } = store.timeline(&run.id, MOST_TASKS)?;
    let scale = Scale::new(run, &bars);
    let is_ordinary = |bar: &Bar| bar.state.is_success() && !bar.is_retry && !scale.is_straggler(bar);
    let mut named: Vec<_> = bars.iter().filter(|bar| bars.len() <= MOST_NAMED || !is_ordinary(bar)).collect();
    named.sort_by_key(|bar| (!scale.is_straggler(bar), bar.state != State::Failed));
    let numbers: Vec<_> = named.iter().take(MOST_NAMED).map(|bar| bar.number).collect();
    let named: HashMap<_, _> =
        store.tasks_numbered(&run.id, &numbers)?.into_iter().map(|task| (task.number, task)).collect();

    if hosts.len() > MOST_HOSTS {
        hosts[MOST_HOSTS - 1] = format!("{} other hosts", hosts.len() - MOST_HOSTS + 1);
        bars.iter_mut().for_each(|bar| bar.host = bar.host.min(MOST_HOSTS - 1));
    }
    bars.sort_by_key(|bar| (bar.host, bar.start_ms));
    let of_hosts: Vec<_> = bars.chunk_by(|a, b| a.host == b.host).collect();
    Ok(html! {
        h2 { "Timeline" }
        div.panel.timeline {
            @for bars in &of_hosts {
                div.host { (hosts[bars[0].host]) " " span.faint { (text::counted(bars.len() as u64, "task")) } }
                (lanes(bars, (MOST_LANES / of_hosts.len()).max(1), &scale, &named))
            }
            div.axis { @for quarter in 0..=4 { span { (text::milliseconds((scale.length_ms * f64::from(quarter) / 4.0) as u64)) } } }
            p.legend.faint {
                span { "✕ failed" } span { "– cancelled" } span { "▸ running" } span { "◆ straggler" } span { "↻ retried" }
                @if run.progress.tasks.started > MOST_TASKS { span { "Only the first " (text::grouped(MOST_TASKS)) " tasks are drawn." } }
            }
        }
    })
}

/// One host's tasks, in the order of their starts, each in the lane that has been free longest.
fn lanes(bars: &[Bar], most_lanes: usize, scale: &Scale, named: &HashMap<u64, Arc<TaskRecord>>) -> Markup {
    let (mut free_from, mut singles) = (BinaryHeap::<Reverse<(i64, usize)>>::new(), Vec::new());
    let mut stretches: Vec<Vec<(f64, f64, State)>> = Vec::new();
    for bar in bars {
        let is_free = free_from.peek().is_some_and(|Reverse((end_ms, _))| *end_ms <= bar.start_ms);
        let reused = (is_free || stretches.len() == most_lanes).then(|| free_from.pop()).flatten();
        let lane = reused.map_or(stretches.len(), |Reverse((_, lane))| lane);
        stretches.resize(stretches.len().max(lane + 1), Vec::new());
        free_from.push(Reverse((bar.start_ms.saturating_add_unsigned(bar.duration_us / 1000), lane)));
        let (from, to) = scale.place(bar);
        match (named.get(&bar.number), stretches[lane].last_mut()) {
            (Some(task), _) => singles.push((lane, bar, task)),
            // Within the width of a hair, trouble wins.
            (None, Some((start, end, state)))
                if from <= *end + NARROWEST && (*state == bar.state || from <= *start + NARROWEST) =>
            {
                (*end, *state) = (end.max(to), if bar.state.is_success() { *state } else { bar.state });
            }
            (None, _) => stretches[lane].push((from, to, bar.state)),
        }
    }
    let pitch = if stretches.len() > 24 { 11 } else { 18 };
    let rectangle = |lane: usize, from: f64, to: f64| {
        html! {
            rect x=(percent(from.min(1.0 - NARROWEST))) width=(percent((to - from).max(NARROWEST))) y=(lane * pitch + 1) height=(pitch - 2) rx="2" {}
        }
    };
    // What stands out is drawn last, on top.
    singles.sort_by_key(|(_, bar, _)| !scale.signs(bar).is_empty());
    html! {
        svg width="100%" height=(stretches.len() * pitch) role="img" aria-label="When each task ran" {
            @for (lane, stretches) in stretches.iter().enumerate() {
                @for &(from, to, state) in stretches { g.merged.(layout::look(state).0) { (rectangle(lane, from, to)) } }
            }
            @for (lane, bar, task) in singles {
                @let ((from, to), signs) = (scale.place(bar), scale.signs(bar));
                g.(layout::look(bar.state).0).straggler[scale.is_straggler(bar)].retried[bar.is_retry] {
                    title { (task.name) ": " (bar.state) ", " (text::milliseconds(bar.duration_us / 1000)) ", " (text::counted(task.counts.records, "record")) @if bar.is_retry { ", attempt " (task.attempt) } }
                    (rectangle(lane, from, to))
                    @if !signs.is_empty() { text x=(percent(from.min(0.97))) dx="3" y=(lane * pitch + pitch / 2) dominant-baseline="central" { (signs) } }
                }
            }
        }
    }
}
