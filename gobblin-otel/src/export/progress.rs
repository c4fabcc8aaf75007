//! Shows running jobs on a terminal. It only reads the counters, so a record costs no more.

use std::collections::HashMap;
use std::io::{
    IsTerminal, {self},
};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use gobblin_core::model::{Counts, Progress};
use gobblin_core::support::actor::Actor;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::engine::{Run, Task};
use crate::export::metrics::{Rate, per_second};

/// A job that is over sooner would only flicker.
const SHOW_AFTER: Duration = Duration::from_millis(300);
const REDRAW_EVERY: Duration = Duration::from_millis(180);
const MOST_JOBS: usize = 4;
const MOST_TASKS: usize = 4;
const STEPS: f64 = 1000.0;

/// One for the process, as there is one terminal.
static SCREEN: LazyLock<MultiProgress> =
    LazyLock::new(|| MultiProgress::with_draw_target(ProgressDrawTarget::stderr_with_hz(60)));

/// Draws on a thread of its own, as a terminal can be paused.
pub(crate) struct Display(Actor<HashMap<Arc<str>, Block>>);

impl Display {
    pub fn start(is_wanted: bool, environment: &Environment) -> io::Result<Option<Self>> {
        if !is_wanted || !io::stderr().is_terminal() || environment.get("TERM") == Some("dumb") {
            return Ok(None);
        }
        gobblin_core::support::stderr::hide_behind(|write| SCREEN.suspend(write));
        Ok(Some(Self(Actor::start("progress", HashMap::new())?)))
    }

    pub fn show(&self, runs: Vec<Arc<Run>>) {
        self.0.ask(Duration::ZERO, move |blocks| {
            for run in runs.iter().filter(|run| run.work.started.elapsed() >= SHOW_AFTER && !run.settings.disabled) {
                match run.glimpse().filter(|_| blocks.len() < MOST_JOBS || blocks.contains_key(&run.id)) {
                    Some((progress, tasks)) => {
                        blocks.entry(run.id.clone()).or_insert_with(|| Block::new(run)).draw(run, &progress, &tasks)
                    }
                    None => drop(blocks.remove(&run.id)),
                }
            }
        });
    }

    /// Waits a moment, so that what the program prints next finds the lines gone.
    pub fn clear(&self, id: &Arc<str>) {
        let id = id.clone();
        self.0.ask(Duration::from_millis(100), move |blocks| drop(blocks.remove(&id)));
    }
}

/// A job's lines: its heading, its figures, and its busiest tasks.
struct Block {
    lines: Vec<ProgressBar>,
    rate: Rate,
    drawn: Option<Instant>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()).progress_chars("━╸─")
}

/// The end of a name, where a path tells most.
fn ending(name: &str, characters: usize) -> String {
    let name = text::printable(name);
    name.char_indices()
        .nth_back(characters - 1)
        .filter(|(at, _)| *at > 0)
        .map_or_else(|| name.to_string(), |(at, _)| format!("…{}", &name[at..]))
}

fn figures(counts: &Counts, [records, bytes]: [f64; 2]) -> String {
    format!(
        "{} rec ({}/s)  {} ({}/s)",
        text::brief(counts.records),
        text::brief(records as u64),
        text::size(counts.bytes),
        text::size(bytes as u64)
    )
}

fn time_left(fraction: f64, elapsed: Duration) -> Option<String> {
    let left = Duration::try_from_secs_f64((elapsed.as_secs_f64() * (1.0 - fraction) / fraction).ceil()).ok()?;
    (!left.is_zero()).then(|| format!("{} left", text::duration(left).replace(".0s", "s")))
}

impl Block {
    fn new(run: &Run) -> Self {
        let lines = [(); 2].map(|()| SCREEN.add(ProgressBar::new(STEPS as u64).with_style(style("{wide_msg}"))));
        Self { lines: lines.into(), rate: Rate::start(run.work.started, &Counts::default()), drawn: None }
    }

    fn draw(&mut self, run: &Run, progress: &Progress, tasks: &[Arc<Task>]) {
        let (now, elapsed) = (Instant::now(), run.work.started.elapsed());
        if self.drawn.is_some_and(|drawn| now - drawn < REDRAW_EVERY) {
            return;
        }
        self.drawn = Some(now);
        self.rate.sample(now, &progress.counts);
        let (heading, fraction) = (&self.lines[0], progress.fraction());
        heading.set_style(style(if fraction.is_some() {
            "{prefix:.bold} {wide_bar:.cyan} {percent:>3}% {msg}"
        } else {
            "{prefix:.bold} {spinner} {wide_msg}"
        }));
        heading.set_prefix(ending(&run.name, 18));
        heading.set_position((fraction.unwrap_or(0.0) * STEPS) as u64);
        heading.set_message(
            fraction.and_then(|fraction| time_left(fraction, elapsed)).unwrap_or_else(|| text::duration(elapsed)),
        );
        heading.tick();
        let rates = self.rate.read(now, &progress.counts, Duration::MAX);
        self.lines[1].set_message(format!(
            "  {}  tasks: {}",
            figures(&progress.counts, rates),
            progress.task_outcomes()
        ));

        let mut busiest: Vec<_> = tasks.iter().map(|task| (task, task.work.tally.read())).collect();
        busiest
            .sort_by_cached_key(|(task, counts)| std::cmp::Reverse(mean_rates(task, counts).map(|rate| rate as u64)));
        busiest.truncate(MOST_TASKS);
        // In the order of their start, so that lines do not swap places.
        busiest.sort_by_key(|(task, _)| task.number);
        self.keep(2 + busiest.len());
        for (at, (task, counts)) in (2..).zip(busiest) {
            if at == self.lines.len() {
                let line = ProgressBar::no_length().with_style(style("{wide_msg:.dim}"));
                self.lines.push(SCREEN.insert_after(&self.lines[at - 1], line));
            }
            self.lines[at].set_message(task_line(task, counts));
        }
    }

    fn keep(&mut self, lines: usize) {
        for line in self.lines.drain(lines.min(self.lines.len())..) {
            line.finish_and_clear();
            SCREEN.remove(&line);
        }
    }
}

fn mean_rates(task: &Task, counts: &Counts) -> [f64; 2] {
    per_second([counts.records, counts.bytes], task.work.started.elapsed())
}

fn task_line(task: &Task, counts: Counts) -> String {
    let figures = figures(&counts, mean_rates(task, &counts));
    let expected = gobblin_core::model::Expected { tasks: None, ..lock(&task.work.notes).expected };
    let fraction = Progress { counts, expected, ..Progress::default() }.fraction();
    let share = fraction.map(|fraction| format!("{:>3.0}%  ", fraction * 100.0)).unwrap_or_default();
    let left = fraction.and_then(|fraction| time_left(fraction, task.work.started.elapsed())).unwrap_or_default();
    format!("  {:<21} {share}{figures}  {left}", ending(&task.name, 20))
}

impl Drop for Block {
    fn drop(&mut self) {
        self.keep(0);
    }
}
