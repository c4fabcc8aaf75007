//! When each stage and task ran, with tasks in lanes by host. Ordinary tasks that touch are drawn as one, so that the
//! picture's size does not grow with their number.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use gobblin_core::model::{AttemptRecord, RunRecord, State, TaskRecord};
use gobblin_core::support::text;
use gobblin_history::{Bar, RunRef, Store, Timeline};
use maud::{Markup, html};
use unicode_width::UnicodeWidthStr;

use super::stages;
use crate::present::display;
use crate::present::stragglers::Stragglers;
use crate::web::problem::Problem;
use crate::web::urls::Urls;
use crate::web::widgets::{self, percent};

/// The most tasks that are drawn one by one, each with its name.
const MAX_NAMED: usize = 400;
const MAX_HOSTS: usize = 40;
const MAX_LANES: usize = 48;
/// The most tasks whose earlier attempts are drawn.
const MAX_RETRIED: usize = 20;
/// The usual height of a lane, in pixels.
const PITCH: usize = 18;
/// The least width of a bar, as a share of the picture's.
const NARROWEST: f64 = 0.002;
/// On a phone, a bar of a lesser share of the width is narrower than its sign.
const SHORT: f64 = 0.04;
/// In a sample, a gap narrower than this share of the width may hold tasks that were not read, so it is filled.
const SAMPLE_GAP: f64 = 0.01;
/// The widths of the picture, in pixels, from which the style sheet shows the names that have these classes.
const NAME_CLASSES: [(f64, &str); 4] =
    [(280.0, "from-280"), (560.0, "from-560"), (820.0, "from-820"), (1080.0, "from-1080")];
/// The width of a character of those names, and the room beside them, in pixels.
const CHARACTER_WIDTH: f64 = 6.7;
const NAME_MARGIN: f64 = 8.0;

struct Scale<'a> {
    start_ms: i64,
    length_ms: f64,
    stragglers: &'a Stragglers,
    /// Ordinary tasks that are closer than this share of the width are drawn as one.
    merged_gap: f64,
}

impl<'a> Scale<'a> {
    fn new(run: &RunRecord, bars: &[Bar], is_sample: bool, stragglers: &'a Stragglers) -> Self {
        let start_ms = bars.iter().map(|bar| bar.start_ms).fold(run.start_ms, i64::min);
        let end_ms = bars
            .iter()
            .map(|bar| bar.start_ms.saturating_add_unsigned(bar.duration_us / 1000))
            .chain(run.progress.stages.iter().map(|stage| stage.last_ms))
            .fold(run.last_ms(), i64::max);
        let length_ms = (end_ms - start_ms).max(1) as f64;
        Self { start_ms, length_ms, stragglers, merged_gap: if is_sample { SAMPLE_GAP } else { NARROWEST } }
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
        self.stragglers.include(bar.stage.as_deref(), bar.duration_us)
    }

    fn signs(&self, bar: &Bar) -> String {
        let of_state = if bar.state.is_success() { "" } else { widgets::sign(bar.state, bar.is_lost) };
        [of_state, if self.is_straggler(bar) { "◆" } else { "" }, if bar.is_retry { "↻" } else { "" }].concat()
    }
}

pub fn render(
    urls: &Urls,
    store: &mut Store,
    run: &RunRef,
    timeline: Timeline,
    stragglers: &Stragglers,
) -> Result<Markup, Problem> {
    let Timeline { mut hosts, mut bars, is_sample } = timeline;
    let scale = Scale::new(run.record(), &bars, is_sample, stragglers);
    let is_ordinary = |bar: &Bar| bar.state.is_success() && !bar.is_retry && !scale.is_straggler(bar);
    let mut named: Vec<_> = bars.iter().filter(|bar| bars.len() <= MAX_NAMED || !is_ordinary(bar)).collect();
    named.sort_by_key(|bar| (!scale.is_straggler(bar), bar.state != State::Failed));
    let numbers: Vec<_> = named.iter().take(MAX_NAMED).map(|bar| bar.number).collect();
    let named: HashMap<_, _> =
        store.tasks_numbered(run, &numbers)?.into_iter().map(|task| (task.number, task)).collect();

    if hosts.len() > MAX_HOSTS {
        hosts[MAX_HOSTS - 1] = format!("{} other hosts", hosts.len() - MAX_HOSTS + 1);
        for bar in &mut bars {
            bar.host = bar.host.min(MAX_HOSTS - 1);
        }
    }
    bars.sort_by_key(|bar| (bar.host, bar.start_ms));
    let of_hosts: Vec<_> = bars.chunk_by(|a, b| a.host == b.host).collect();
    let picture = Picture { urls, run: run.record(), scale, named };
    Ok(html! {
        section #timeline {
            h2 { "Timeline" }
            div.panel.timeline {
                (picture.stage_lanes())
                @for bars in &of_hosts {
                    div.host { (hosts[bars[0].host]) @if !is_sample { " " span.faint { (text::counted(bars.len() as u64, "task")) } } }
                    (picture.task_lanes(bars, (MAX_LANES / of_hosts.len()).max(1)))
                }
                (picture.earlier_lanes())
                div.axis { @for quarter in 0..=4 { span { (text::milliseconds((picture.scale.length_ms * f64::from(quarter) / 4.0) as u64)) } } }
                p.legend.faint {
                    @for entry in ["✕ failed", "? lost", "– cancelled", "▸ running", "◆ straggler", "↻ retried"] { span { (entry) } }
                    @if is_sample { span { "A sample of " (text::counted(bars.len() as u64, "task")) " is drawn, with the slowest and the first that did not succeed." } }
                }
            }
        }
    })
}

/// The start and the width of a bar, which is never too narrow to see.
fn drawn((from, to): (f64, f64)) -> (f64, f64) {
    (from.min(1.0 - NARROWEST), (to - from).max(NARROWEST))
}

fn rectangle(lane: usize, pitch: usize, place: (f64, f64)) -> Markup {
    let (x, width) = drawn(place);
    html! { rect x=(percent(x)) width=(percent(width)) y=(lane * pitch + 1) height=(pitch - 2) rx="2" {} }
}

/// Signs on the middle of a bar. A disc widens a short bar beneath them, so that they never seem to be its neighbour's.
fn mark(lane: usize, pitch: usize, place: (f64, f64), signs: &str) -> Markup {
    let (from, width) = drawn(place);
    let (x, y) = (percent(from + width / 2.0), lane * pitch + pitch / 2);
    html! {
        @if !signs.is_empty() {
            @if width < SHORT { circle cx=(x) cy=(y) r=(pitch / 2 - 1) {} }
            text.mark x=(x) y=(y) { (signs) }
        }
    }
}

/// A task's signs and name within its bar, at the widths where they fit. A name that is cut could be another's.
fn name_within(lane: usize, place: (f64, f64), signs: &str, name: &str) -> Markup {
    let (from, width) = drawn(place);
    let shown = format!("{signs} {}", text::printable(name));
    // A sign may come from a wider font.
    let needed = (shown.trim().width() + signs.width()) as f64 * CHARACTER_WIDTH + NAME_MARGIN;
    html! {
        @if let Some((_, class)) = NAME_CLASSES.iter().find(|(picture, _)| picture * width >= needed) {
            text.within.(class) x=(percent(from)) dx="4" y=(lane * PITCH + PITCH / 2) { (shown.trim()) }
        }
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

/// Ordinary tasks that are drawn as one.
struct Stretch<'a> {
    place: (f64, f64),
    count: u64,
    /// The one that gives it its colour and its link.
    shown: &'a Bar,
}

struct Picture<'a> {
    urls: &'a Urls,
    run: &'a RunRecord,
    scale: Scale<'a>,
    /// The tasks that are drawn one by one, by their numbers.
    named: HashMap<u64, Arc<TaskRecord>>,
}

impl Picture<'_> {
    fn earlier_bars(
        &self,
        lane: usize,
        name: &str,
        url: &str,
        attempts: &[AttemptRecord],
        has_tab_stop: bool,
    ) -> Markup {
        html! {
            @for (at, earlier) in attempts.iter().enumerate() {
                @let place = self.scale.place_time(earlier.start_ms, earlier.duration_ms);
                @let error = earlier.error.as_deref().map(|error| format!(": {}", display::headline(Some(error)))).unwrap_or_default();
                @let tip = format!("{name}: attempt {}, {} on {}{error}", earlier.attempt, text::milliseconds(earlier.duration_ms), earlier.host);
                @let state = if earlier.is_of_whole_worker { State::Cancelled } else if earlier.error.is_some() { State::Failed } else { State::Successful };
                a.earlier.(widgets::class(state)) href=(url) tabindex=[(at > 0 || !has_tab_stop).then_some(-1)] data-tip aria-label=(tip) {
                    (rectangle(lane, PITCH, place))
                    (mark(lane, PITCH, place, "↻"))
                }
            }
        }
    }

    /// A lane for each stage, with its earlier attempts.
    fn stage_lanes(&self) -> Markup {
        let stages = &self.run.progress.stages;
        html! {
            @if !stages.is_empty() {
                div.host { "Stages" }
                svg width="100%" height=(stages.len() * PITCH) role="group" aria-label="When each stage ran" data-keys {
                    @for (lane, stage) in stages.iter().enumerate() {
                        @let (state, _) = stage.outcome(self.run.settings.commit_policy);
                        @let place = self.scale.place_time(stage.start_ms, stage.last_ms.abs_diff(stage.start_ms));
                        @let url = stages::url(self.urls, &self.run.id, &stage.name, stage.tasks.started > 0);
                        @let tip = format!("{}: {state}, {}, {}", stage.name, text::milliseconds(stage.duration_ms), text::counted(stage.counts.records, "record"));
                        (self.earlier_bars(lane, &stage.name, &url, &stage.earlier, false))
                        a.(widgets::class(state)) href=(url) tabindex=[(lane > 0).then_some(-1)] data-tip aria-label=(tip) {
                            (rectangle(lane, PITCH, place))
                            (label(lane, place.0, &stage.name))
                        }
                    }
                }
            }
        }
    }

    /// A lane for the earlier attempts of each of the first tasks that have any.
    fn earlier_lanes(&self) -> Markup {
        let mut retried: Vec<_> = self.named.values().filter(|task| !task.earlier.is_empty()).collect();
        retried.sort_by_key(|task| task.number);
        let is_cut = retried.len() > MAX_RETRIED;
        retried.truncate(MAX_RETRIED);
        html! {
            @if !retried.is_empty() {
                div.host { "Earlier attempts" @if is_cut { " " span.faint { "of the first " (MAX_RETRIED) " tasks that had any" } } }
                svg width="100%" height=(retried.len() * PITCH) role="group" aria-label="When the earlier attempts of tasks ran" data-keys {
                    @for (lane, task) in retried.iter().enumerate() {
                        @let last = &task.earlier[task.earlier.len() - 1];
                        (self.earlier_bars(lane, &task.full_name(), &self.urls.task(&self.run.id, task.number), &task.earlier, lane == 0))
                        (label(lane, self.scale.place_time(last.start_ms, last.duration_ms).1 + SHORT / 2.0, &task.full_name()))
                    }
                }
            }
        }
    }

    /// One host's tasks, in the order of their starts, each in the lane that has been free longest.
    fn task_lanes(&self, bars: &[Bar], most_lanes: usize) -> Markup {
        let scale = &self.scale;
        let mut free_from = BinaryHeap::<Reverse<(i64, usize)>>::new();
        let mut singles = Vec::new();
        let mut stretches: Vec<Vec<Stretch<'_>>> = Vec::new();
        let mut has_overlaps = false;
        for bar in bars {
            let lane = match free_from.peek() {
                Some(&Reverse((end_ms, lane))) if end_ms <= bar.start_ms || stretches.len() == most_lanes => {
                    has_overlaps |= end_ms > bar.start_ms;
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
            match (self.named.get(&bar.number), stretches[lane].last_mut()) {
                (Some(task), _) => singles.push((lane, bar, task)),
                (None, Some(Stretch { place: (start, end), count, shown }))
                    if from <= *end + scale.merged_gap && (shown.state == bar.state || from <= *start + NARROWEST) =>
                {
                    *end = end.max(to);
                    *count += 1;
                    // Where tasks are too close to tell apart, the one that did not succeed gives the colour.
                    if !bar.state.is_success() {
                        *shown = bar;
                    }
                }
                (None, _) => stretches[lane].push(Stretch { place: (from, to), count: 1, shown: bar }),
            }
        }
        let pitch = if stretches.len() > 24 { 11 } else { PITCH };
        // What stands out is drawn last, on top, and the last is the Tab stop.
        singles.sort_by_key(|(_, bar, _)| (bar.state == State::Failed, !scale.signs(bar).is_empty()));
        html! {
            svg width="100%" height=(stretches.len() * pitch) role="group" aria-label="When each task ran" data-keys {
                @for (lane, stretches) in stretches.iter().enumerate() {
                    @for (at, Stretch { place, count, shown }) in stretches.iter().enumerate() {
                        @let is_tab_stop = singles.is_empty() && lane + at == 0;
                        @let tip = if *count == 1 { "A task".to_owned() } else { format!("One of {count} tasks or more") };
                        a.merged.(widgets::class(shown.state)) href=(self.urls.task(&self.run.id, shown.number)) tabindex=[(!is_tab_stop).then_some(-1)] data-tip aria-label=(tip) {
                            (rectangle(lane, pitch, *place))
                        }
                    }
                }
                @for (at, (lane, bar, task)) in singles.iter().enumerate() {
                    a.(widgets::class(bar.state)).straggler[scale.is_straggler(bar)].retried[bar.is_retry] id={ "bar-" (bar.number) }
                        href=(self.urls.task(&self.run.id, bar.number)) tabindex=[(at + 1 < singles.len()).then_some(-1)] data-tip aria-label=(self.tip(bar, task)) {
                        (rectangle(*lane, pitch, scale.place(bar)))
                        @if pitch == PITCH && !has_overlaps { (name_within(*lane, scale.place(bar), &scale.signs(bar), &task.name)) }
                        (mark(*lane, pitch, scale.place(bar), &scale.signs(bar)))
                    }
                }
            }
        }
    }

    fn tip(&self, bar: &Bar, task: &TaskRecord) -> String {
        let mut parts = vec![
            display::state(bar.state, bar.is_lost),
            text::milliseconds(bar.duration_us / 1000),
            text::counted(task.counts.records, "record"),
        ];
        parts.extend(bar.is_retry.then(|| format!("attempt {}", task.attempt)));
        parts.extend(self.scale.is_straggler(bar).then(|| "straggler".into()));
        format!("{}: {}", task.full_name(), parts.join(", "))
    }
}
