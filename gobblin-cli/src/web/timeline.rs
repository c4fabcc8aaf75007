//! When each stage and task ran, with tasks in lanes by host. Ordinary tasks that touch are drawn as one, so that the
//! picture's size does not grow with their number.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use gobblin_core::model::{AttemptRecord, RunRecord, State, TaskRecord};
use gobblin_core::support::text;
use gobblin_history::{Bar, RunRef, Store, Timeline};
use maud::{Markup, html};

use super::layout::{self, percent};
use super::problem::Problem;

/// The most tasks that are drawn one by one, each with its name.
const MOST_NAMED: usize = 400;
const MOST_HOSTS: usize = 40;
const MOST_LANES: usize = 48;
/// The most tasks whose earlier attempts are drawn.
const MOST_RETRIED: usize = 20;
/// The usual height of a lane, in pixels.
const PITCH: usize = 18;
/// The least width of a bar, as a share of the picture's.
const NARROWEST: f64 = 0.002;
/// In a sample, a gap narrower than this share of the width may hold tasks that were not read, so it is filled.
const SAMPLE_GAP: f64 = 0.01;

struct Scale {
    start_ms: i64,
    length_ms: f64,
    /// A task that takes longer, in microseconds, is a straggler.
    slow_us: u64,
    /// Ordinary tasks that are closer than this share of the width are drawn as one.
    merged_gap: f64,
}

impl Scale {
    fn new(run: &RunRecord, bars: &[Bar], is_sample: bool) -> Self {
        let start_ms = bars.iter().map(|bar| bar.start_ms).fold(run.start_ms, i64::min);
        let end_ms = bars
            .iter()
            .map(|bar| bar.start_ms.saturating_add_unsigned(bar.duration_us / 1000))
            .chain(run.progress.stages.iter().map(|stage| stage.last_ms))
            .fold(run.last_ms(), i64::max);
        let length_ms = (end_ms - start_ms).max(1) as f64;
        let mut slow_us = u64::MAX;
        if bars.len() >= 5 {
            let mut durations: Vec<_> = bars.iter().map(|bar| bar.duration_us).collect();
            let median = *durations.select_nth_unstable(bars.len() / 2).1;
            // A straggler takes three times the median, and a twentieth of the run.
            slow_us = median.saturating_mul(3).max((length_ms * 1000.0 / 20.0) as u64);
        }
        Self { start_ms, length_ms, slow_us, merged_gap: if is_sample { SAMPLE_GAP } else { NARROWEST } }
    }

    /// Where the bar begins and ends, as shares of the width.
    fn place(&self, bar: &Bar) -> (f64, f64) {
        let from = (bar.start_ms - self.start_ms) as f64 / self.length_ms;
        (from, (from + bar.duration_us as f64 / 1000.0 / self.length_ms).min(1.0))
    }

    /// Where something of this start and duration begins and ends, within the picture.
    fn place_time(&self, start_ms: i64, duration_ms: u64) -> (f64, f64) {
        let from = (start_ms - self.start_ms) as f64 / self.length_ms;
        (from.clamp(0.0, 1.0), (from + duration_ms as f64 / self.length_ms).clamp(0.0, 1.0))
    }

    fn is_straggler(&self, bar: &Bar) -> bool {
        bar.duration_us > self.slow_us
    }

    fn signs(&self, bar: &Bar) -> String {
        let of_state = if bar.state.is_success() { "" } else { layout::class_and_sign(bar.state).1 };
        [of_state, if self.is_straggler(bar) { "◆" } else { "" }, if bar.is_retry { "↻" } else { "" }].concat()
    }
}

pub fn render(store: &mut Store, run: &RunRef) -> Result<Markup, Problem> {
    let Timeline { mut hosts, mut bars, is_sample } = store.timeline(run)?;
    let scale = Scale::new(run.record(), &bars, is_sample);
    let is_ordinary = |bar: &Bar| bar.state.is_success() && !bar.is_retry && !scale.is_straggler(bar);
    let mut named: Vec<_> = bars.iter().filter(|bar| bars.len() <= MOST_NAMED || !is_ordinary(bar)).collect();
    named.sort_by_key(|bar| (!scale.is_straggler(bar), bar.state != State::Failed));
    let numbers: Vec<_> = named.iter().take(MOST_NAMED).map(|bar| bar.number).collect();
    let named: HashMap<_, _> =
        store.tasks_numbered(run, &numbers)?.into_iter().map(|task| (task.number, task)).collect();

    if hosts.len() > MOST_HOSTS {
        hosts[MOST_HOSTS - 1] = format!("{} other hosts", hosts.len() - MOST_HOSTS + 1);
        for bar in &mut bars {
            bar.host = bar.host.min(MOST_HOSTS - 1);
        }
    }
    bars.sort_by_key(|bar| (bar.host, bar.start_ms));
    let of_hosts: Vec<_> = bars.chunk_by(|a, b| a.host == b.host).collect();
    Ok(html! {
        h2 { "Timeline" }
        div.panel.timeline {
            (stage_lanes(run.record(), &scale))
            @for bars in &of_hosts {
                div.host { (hosts[bars[0].host]) @if !is_sample { " " span.faint { (text::counted(bars.len() as u64, "task")) } } }
                (lanes(bars, (MOST_LANES / of_hosts.len()).max(1), &scale, &named))
            }
            (earlier_lanes(&named, &scale))
            div.axis { @for quarter in 0..=4 { span { (text::milliseconds((scale.length_ms * f64::from(quarter) / 4.0) as u64)) } } }
            p.legend.faint {
                span { "✕ failed" } span { "– cancelled" } span { "▸ running" } span { "◆ straggler" } span { "↻ retried" }
                @if is_sample { span { "A sample of " (text::counted(bars.len() as u64, "task")) " is drawn, with the slowest and the first that did not succeed." } }
            }
        }
    })
}

fn rectangle(lane: usize, pitch: usize, (from, to): (f64, f64)) -> Markup {
    html! {
        rect x=(percent(from.min(1.0 - NARROWEST))) width=(percent((to - from).max(NARROWEST))) y=(lane * pitch + 1) height=(pitch - 2) rx="2" {}
    }
}

/// A name in a lane, on the side of `from` that has more room.
fn label(lane: usize, from: f64, name: &str) -> Markup {
    let (anchor, offset) = if from > 0.75 { ("end", -4) } else { ("start", 4) };
    html! {
        text x=(percent(from)) dx=(offset) y=(lane * PITCH + PITCH / 2) text-anchor=(anchor) dominant-baseline="central" {
            (text::printable(&text::clip(name, 80)))
        }
    }
}

fn earlier_bars(lane: usize, name: &str, attempts: &[AttemptRecord], scale: &Scale) -> Markup {
    html! {
        @for earlier in attempts {
            g.earlier.(if earlier.error.is_some() { "failed" } else { "good" }) {
                title {
                    (name) ": attempt " (earlier.attempt) ", " (text::milliseconds(earlier.duration_ms)) " on " (earlier.host)
                    @if let Some(line) = earlier.error.as_deref().and_then(|error| error.lines().next()) { ": " (line) }
                }
                @let (from, to) = scale.place_time(earlier.start_ms, earlier.duration_ms);
                (rectangle(lane, PITCH, (from, to)))
                text x=(percent(to)) dx="-3" y=(lane * PITCH + PITCH / 2) text-anchor="end" dominant-baseline="central" {
                    @if earlier.error.is_some() { "✕" } "↻"
                }
            }
        }
    }
}

/// A lane for each stage, with its earlier attempts.
fn stage_lanes(run: &RunRecord, scale: &Scale) -> Markup {
    let stages = &run.progress.stages;
    html! {
        @if !stages.is_empty() {
            div.host { "Stages" }
            svg width="100%" height=(stages.len() * PITCH) role="img" aria-label="When each stage ran" {
                @for (lane, stage) in stages.iter().enumerate() {
                    @let (state, _) = stage.outcome(run.settings.commit_policy);
                    @let place = scale.place_time(stage.start_ms, stage.last_ms.abs_diff(stage.start_ms));
                    (earlier_bars(lane, &stage.name, &stage.earlier, scale))
                    g.(layout::class_and_sign(state).0) {
                        title { (stage.name) ": " (state) ", " (text::milliseconds(stage.duration_ms)) ", " (text::counted(stage.counts.records, "record")) }
                        (rectangle(lane, PITCH, place))
                        (label(lane, place.0, &stage.name))
                    }
                }
            }
        }
    }
}

/// A lane for the earlier attempts of each of the first tasks that have any.
fn earlier_lanes(tasks: &HashMap<u64, Arc<TaskRecord>>, scale: &Scale) -> Markup {
    let mut retried: Vec<_> = tasks.values().filter(|task| !task.earlier.is_empty()).collect();
    retried.sort_by_key(|task| task.number);
    let is_cut = retried.len() > MOST_RETRIED;
    retried.truncate(MOST_RETRIED);
    html! {
        @if !retried.is_empty() {
            div.host { "Earlier attempts" @if is_cut { " " span.faint { "of the first " (MOST_RETRIED) " tasks that had any" } } }
            svg width="100%" height=(retried.len() * PITCH) role="img" aria-label="When the earlier attempts of tasks ran" {
                @for (lane, task) in retried.iter().enumerate() {
                    (earlier_bars(lane, &task.full_name(), &task.earlier, scale))
                    (label(lane, scale.place_time(task.earlier[0].start_ms, 0).0, &task.full_name()))
                }
            }
        }
    }
}

/// One host's tasks, in the order of their starts, each in the lane that has been free longest.
fn lanes(bars: &[Bar], most_lanes: usize, scale: &Scale, named: &HashMap<u64, Arc<TaskRecord>>) -> Markup {
    let mut free_from = BinaryHeap::<Reverse<(i64, usize)>>::new();
    let mut singles = Vec::new();
    let mut stretches: Vec<Vec<(f64, f64, State)>> = Vec::new();
    for bar in bars {
        let lane = match free_from.peek() {
            Some(&Reverse((end_ms, lane))) if end_ms <= bar.start_ms || stretches.len() == most_lanes => {
                free_from.pop();
                lane
            }
            _ => {
                stretches.push(Vec::new());
                stretches.len() - 1
            }
        };
        free_from.push(Reverse((bar.start_ms.saturating_add_unsigned(bar.duration_us / 1000), lane)));
        let (from, to) = scale.place(bar);
        match (named.get(&bar.number), stretches[lane].last_mut()) {
            (Some(task), _) => singles.push((lane, bar, task)),
            (None, Some((start, end, state)))
                if from <= *end + scale.merged_gap && (*state == bar.state || from <= *start + NARROWEST) =>
            {
                *end = end.max(to);
                // Where tasks are too close to tell apart, the one that did not succeed gives the colour.
                if !bar.state.is_success() {
                    *state = bar.state;
                }
            }
            (None, _) => stretches[lane].push((from, to, bar.state)),
        }
    }
    let pitch = if stretches.len() > 24 { 11 } else { PITCH };
    // What stands out is drawn last, on top.
    singles.sort_by_key(|(_, bar, _)| !scale.signs(bar).is_empty());
    html! {
        svg width="100%" height=(stretches.len() * pitch) role="img" aria-label="When each task ran" {
            @for (lane, stretches) in stretches.iter().enumerate() {
                @for &(from, to, state) in stretches { g.merged.(layout::class_and_sign(state).0) { (rectangle(lane, pitch, (from, to))) } }
            }
            @for (lane, bar, task) in singles {
                @let (from, to) = scale.place(bar);
                @let signs = scale.signs(bar);
                g.(layout::class_and_sign(bar.state).0).straggler[scale.is_straggler(bar)].retried[bar.is_retry] {
                    title { (task.full_name()) ": " (bar.state) ", " (text::milliseconds(bar.duration_us / 1000)) ", " (text::counted(task.counts.records, "record")) @if bar.is_retry { ", attempt " (task.attempt) } }
                    (rectangle(lane, pitch, (from, to)))
                    @if !signs.is_empty() { text x=(percent(from.min(0.97))) dx="3" y=(lane * pitch + pitch / 2) dominant-baseline="central" { (signs) } }
                }
            }
        }
    }
}
