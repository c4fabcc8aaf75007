//! Shows running jobs on a terminal. It only reads the counters, so a record costs no more.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use gobblin_core::model::{Counts, Progress, StageRecord, State};
use gobblin_core::support::actor::Actor;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::engine::{Change, EndedRun, Observer, RunInfo, Sample, Task};
use crate::export::metrics::{Rate, per_second};

/// A job that is over sooner would only flicker.
const SHOW_AFTER: Duration = Duration::from_millis(300);
const REDRAW_EVERY: Duration = Duration::from_millis(180);
const CLEAR_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_JOBS: usize = 4;
const MAX_STAGES: usize = 5;
const MAX_TASKS: usize = 4;
const STEPS: f64 = 1000.0;

/// One for the process, as there is one terminal.
static SCREEN: LazyLock<MultiProgress> =
    LazyLock::new(|| MultiProgress::with_draw_target(ProgressDrawTarget::stderr_with_hz(60)));

/// Draws on a thread of its own, as a terminal can be paused.
pub(crate) struct ProgressDisplay {
    blocks: Actor<HashMap<Arc<str>, Block>>,
    /// The runs to draw at the end of this tick.
    samples: Mutex<Vec<(Arc<RunInfo>, Sample)>>,
}

impl ProgressDisplay {
    /// Starts the display, if stderr is a terminal that can show it.
    pub fn start(environment: &Environment) -> io::Result<Option<Self>> {
        if !io::stderr().is_terminal() || environment.get("TERM") == Some("dumb") {
            return Ok(None);
        }
        gobblin_core::support::stderr::set_suspend_display(|write| SCREEN.suspend(write));
        Ok(Some(Self { blocks: Actor::start("progress", HashMap::new())?, samples: Mutex::default() }))
    }
}

impl Observer for ProgressDisplay {
    fn observe(&self, run: &Arc<RunInfo>, change: Change<'_>) {
        let Change::Sampled(sample) = change else { return };
        let mut samples = lock(&self.samples);
        if samples.len() < MAX_JOBS && run.work.started.elapsed() >= SHOW_AFTER && !run.start.settings.disabled {
            samples.push((run.clone(), sample.clone()));
        }
    }

    fn tick(&self) {
        let mut samples = std::mem::take(&mut *lock(&self.samples));
        self.blocks.ask(Duration::ZERO, move |blocks| {
            // A run may have ended since it was sampled, and had its lines cleared.
            samples.retain(|(run, _)| !run.work.tally.is_closed());
            blocks.retain(|id, _| samples.iter().any(|(run, _)| run.start.id == *id));
            for (run, Sample { progress, running, .. }) in &samples {
                blocks.entry(run.start.id.clone()).or_insert_with(|| Block::new(run)).draw(run, progress, running);
            }
        });
    }

    /// Waits a moment, so that what the program prints next finds the lines gone.
    fn after_run(&self, run: &Arc<RunInfo>, _: &EndedRun) {
        let id = run.start.id.clone();
        self.blocks.ask(CLEAR_TIMEOUT, move |blocks| {
            blocks.remove(&id);
        });
    }
}

/// A job's lines: its heading, its figures, its latest stages and its busiest tasks.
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
    match name.char_indices().nth_back(characters - 1) {
        Some((at @ 1.., _)) => format!("…{}", &name[at..]),
        _ => name.into_owned(),
    }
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
    fn new(run: &RunInfo) -> Self {
        let lines = [(); 2].map(|()| SCREEN.add(ProgressBar::new(STEPS as u64).with_style(style("{wide_msg}"))));
        Self { lines: lines.into(), rate: Rate::start(run.work.started, &Counts::default()), drawn: None }
    }

    fn draw(&mut self, run: &RunInfo, progress: &Progress, tasks: &[Arc<Task>]) {
        let now = Instant::now();
        let elapsed = now - run.work.started;
        if self.drawn.is_some_and(|drawn| now - drawn < REDRAW_EVERY) {
            return;
        }
        self.drawn = Some(now);
        self.rate.sample(now, &progress.counts);
        let heading = &self.lines[0];
        let fraction = progress.fraction();
        heading.set_style(style(if fraction.is_some() {
            "{prefix:.bold} {wide_bar:.cyan} {percent:>3}% {msg}"
        } else {
            "{prefix:.bold} {spinner} {wide_msg}"
        }));
        heading.set_prefix(ending(&run.start.job.to_string(), 18));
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
        busiest.truncate(MAX_TASKS);
        // In the order of their start, so that lines do not swap places.
        busiest.sort_by_key(|(task, _)| task.number);
        let stages = &progress.stages[progress.stages.len().saturating_sub(MAX_STAGES)..];
        let mut details: Vec<_> = stages.iter().map(|stage| stage_line(run, stage)).collect();
        details.extend(busiest.into_iter().map(|(task, counts)| task_line(task, counts)));
        self.keep(2 + details.len());
        for (at, detail) in (2..).zip(details) {
            if at == self.lines.len() {
                let line = ProgressBar::no_length().with_style(style("{wide_msg:.dim}"));
                self.lines.push(SCREEN.insert_after(&self.lines[at - 1], line));
            }
            self.lines[at].set_message(detail);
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

fn stage_line(run: &RunInfo, stage: &StageRecord) -> String {
    let duration = Duration::from_millis(stage.duration_ms);
    let figures = figures(&stage.counts, per_second([stage.counts.records, stage.counts.bytes], duration));
    let state = match stage.outcome(run.start.settings.commit_policy).0 {
        State::Running => "running",
        State::Failed => "failed",
        State::Cancelled => "cancelled",
        _ => "done",
    };
    format!("  stage {:<15} {figures}  {state}, {}", ending(&stage.name, 14), text::duration(duration))
}

fn task_line(task: &Task, counts: Counts) -> String {
    let figures = figures(&counts, mean_rates(task, &counts));
    let expected = gobblin_core::model::Expected { tasks: None, ..task.work.notes().expected };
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
