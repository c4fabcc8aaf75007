//! Decides which events to give up when a destination is stuck and room runs out.

use std::sync::Arc;

use gobblin_core::model::{Event, State, TaskRecord};
use gobblin_core::support::diagnostics::{Diagnostics, Loss};

use super::route::Route;
use crate::files::Numbered;

/// What an event is worth. The lowest is given up first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// No destination that has yet to pass it wants it, so dropping it loses nothing.
    Unwanted,
    Log,
    /// Progress, and tasks that run or have succeeded.
    Detail,
    /// A successful task with a watermark or a cursor, or a checkpoint.
    ResumePoint,
    FailedTask,
    /// A start, or the ending of a run that committed.
    Run,
    /// An alarm, or any other ending.
    FailedRun,
}

impl Priority {
    pub const ALL: [Self; 7] =
        [Self::Unwanted, Self::Log, Self::Detail, Self::ResumePoint, Self::FailedTask, Self::Run, Self::FailedRun];

    pub fn of(event: &Event) -> Self {
        match event {
            Event::Log(_) => Self::Log,
            Event::Task(task) => Self::of_task(task),
            Event::Run(run) if run.alarm.is_some() => Self::FailedRun,
            Event::Run(run) if run.progress.sequence == 0 => Self::Run,
            Event::End(run, _) if run.state.is_success() => Self::Run,
            Event::End(..) => Self::FailedRun,
            Event::Run(_) | Event::Progress(..) if event.checkpoint().is_some() => Self::ResumePoint,
            Event::Run(_) | Event::Progress(..) => Self::Detail,
        }
    }

    fn of_task(task: &TaskRecord) -> Self {
        match task.state {
            State::Failed | State::Cancelled => Self::FailedTask,
            State::Successful if task.watermarks.high.is_some() || task.cursor.is_some() => Self::ResumePoint,
            _ if task.checkpoint.is_some() => Self::ResumePoint,
            _ => Self::Detail,
        }
    }
}

/// Whether `event` is a start, an alarm or an ending, and lists no tasks.
pub(super) fn is_essential(event: &Event) -> bool {
    match event {
        Event::End(_, tasks) => tasks.is_empty(),
        _ => Priority::of(event) >= Priority::Run,
    }
}

/// What some destinations have missed.
#[derive(Default)]
pub(super) struct Losses {
    tasks: u64,
    /// The destinations that have missed those tasks.
    destinations: Vec<String>,
    spans: u64,
    log_lines: u64,
    /// A warning for each ending.
    endings: Vec<String>,
}

impl Losses {
    fn lose_tasks<'a>(&mut self, count: usize, destinations: impl Iterator<Item = &'a str>) {
        if count == 0 {
            return;
        }
        self.tasks += count as u64;
        for name in destinations {
            if !self.destinations.iter().any(|known| known == name) {
                self.destinations.push(name.to_owned());
            }
        }
    }

    pub fn report(self, diagnostics: &Diagnostics) {
        diagnostics.lose(Loss::Spans, self.spans);
        diagnostics.lose(Loss::LogLines, self.log_lines);
        diagnostics.lose(Loss::TaskDetails, self.tasks);
        diagnostics.lose(Loss::Endings, self.endings.len() as u64);
        for name in self.destinations {
            let warning =
                format!("{name} is too far behind, so task detail is dropped for it alone; totals stay exact");
            diagnostics.warn_once(&format!("shedding for {name}"), warning);
        }
        for warning in self.endings {
            diagnostics.warn(warning);
        }
    }
}

/// The destinations that events are kept for, each with the first event that it has yet to take.
pub(super) struct Demand(pub Vec<(Arc<Route>, u64)>);

impl Demand {
    /// The events that are still wanted, without those of the priority `dropped` or a lower one.
    pub fn trim(&self, events: &[Numbered], dropped: Priority, losses: &mut Losses) -> Vec<Numbered> {
        let mut kept = Vec::new();
        for (number, event) in events {
            if let Some(event) = self.trim_event(*number, event, dropped, losses) {
                kept.push((*number, event));
            }
        }
        kept
    }

    fn awaiting<'a>(&'a self, number: u64, event: &'a Event) -> impl Iterator<Item = &'a Route> {
        let awaiting = self.0.iter().filter(move |(route, position)| *position <= number && route.wants(event));
        awaiting.map(|(route, _)| &**route)
    }

    fn trim_event(&self, number: u64, event: &Event, dropped: Priority, losses: &mut Losses) -> Option<Event> {
        // What nobody waits for goes, and is no loss.
        self.awaiting(number, event).next()?;
        if Priority::of(event) <= dropped {
            self.count_loss(number, event, losses);
            return None;
        }
        let Event::End(run, tasks) = event else { return Some(event.clone()) };
        if self.awaiting(number, event).all(|route| route.tasks_wanted(run) == 0) {
            return event.without_detail();
        }
        let listed: Arc<[_]> = tasks.iter().filter(|task| Priority::of_task(task) > dropped).cloned().collect();
        let listing = self.awaiting(number, event).filter(|route| route.tasks_wanted(run) > 0);
        losses.lose_tasks(tasks.len() - listed.len(), listing.map(Route::name));
        Some(Event::End(run.clone(), listed))
    }

    fn count_loss(&self, number: u64, event: &Event, losses: &mut Losses) {
        let mut names = Vec::new();
        for route in self.awaiting(number, event) {
            if route.expires_after.is_some() {
                losses.spans += 1;
            } else {
                names.push(route.name());
            }
        }
        match event {
            _ if names.is_empty() => {}
            Event::Log(batch) => losses.log_lines += batch.lines.len() as u64,
            Event::Task(task) if task.state != State::Running => losses.lose_tasks(1, names.into_iter()),
            Event::End(run, _) => {
                let names = names.join(" and ");
                losses.endings.push(format!("no room to keep this ending for {names}: {}", run.summary()));
            }
            _ => {}
        }
    }
}
