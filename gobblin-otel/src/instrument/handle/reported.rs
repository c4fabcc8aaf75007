//! Starts and ends stages and tasks as the lines in `GOBBLIN_REPORT` say.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::SystemTime;

use gobblin_core::cluster::report_line::{self, ReportLine, VARIABLE};
use gobblin_core::model::{Evidence, State};
use gobblin_core::support::text;
use gobblin_core::totals::Ending;
use tracing::Span;

use super::plan::Plan;
use super::setters::note;
use crate::engine::{Notes, Unit};
use crate::instrument::callsites::Part;
use crate::instrument::lookup::current_unit;
use crate::instrument::scope::Scope;

/// Each takes memory, and a program that forgets to end its tasks may start any number.
const MAX_RUNNING: usize = 100_000;
/// Further lines that cannot be read are only counted.
const MAX_WARNINGS: u64 = 10;

const STILL_RUNNING: &str = "still running when its program ended, as no line gave it another `state`";

/// The lines with the same key tell of one task, or of one entry of a stage.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    stage: Option<String>,
    task: Option<String>,
    id: Option<String>,
}

struct Running {
    scope: Scope,
    attempt: u32,
    /// The number of the line that started it.
    line_number: u64,
    /// The entry that was made for a task whose stage was not running. It ends with the task.
    own_entry: Option<Scope>,
}

impl Running {
    fn end(self, ending: Ending) {
        self.scope.unit.end(ending);
        if let Some(entry) = self.own_entry {
            entry.unit.end(Ending::Finished);
        }
    }
}

/// The work that one program reports, beneath the job, stage or task of its `exec`.
pub struct ReportedWork {
    root: Scope,
    running: HashMap<Key, Running>,
    /// The attempt of each stage, and its last entry that a line has started.
    stages: HashMap<String, (u32, Scope)>,
    unread_lines: u64,
    is_incomplete: bool,
}

impl ReportedWork {
    /// Work beneath the current span. Its subscriber must be the global one.
    pub fn beneath_current_span() -> Self {
        Self {
            root: Scope { span: Span::current(), unit: current_unit() },
            running: HashMap::new(),
            stages: HashMap::new(),
            unread_lines: 0,
            is_incomplete: false,
        }
    }

    /// Takes the line with this number, or warns that it cannot be read.
    pub fn take_line(&mut self, number: u64, line: &[u8]) {
        let outcome = match report_line::parse(line) {
            Ok(Some(line)) => self.apply(number, line),
            Ok(None) => Ok(()),
            Err(problem) => Err(problem),
        };
        let Err(problem) = outcome else { return };
        self.unread_lines += 1;
        if self.unread_lines <= MAX_WARNINGS {
            self.report_gap(format_args!("line {number} of {VARIABLE} is ignored: {problem}"));
        }
    }

    /// Says why some lines are missing. One of them may have told of a failure, so no resume point moves from now on.
    pub fn report_gap(&mut self, cause: impl Display) {
        let Some(run) = self.root.unit.run() else { return };
        Unit::Job(run.clone()).note(Notes { evidence: Evidence::LinesUnread, ..Notes::default() });
        let was_incomplete = std::mem::replace(&mut self.is_incomplete, true);
        let consequence =
            if was_incomplete { "" } else { ". The run moves no cursor or watermark, and makes no more checkpoints" };
        let diagnostics = &run.services.diagnostics;
        let warning = diagnostics.line(format_args!("{cause}{consequence}"));
        diagnostics.warn(&warning);
        run.keep_logged("WARN", warning);
    }

    /// Fails what is still running, as the program has ended.
    pub fn finish(mut self) {
        if self.unread_lines > MAX_WARNINGS {
            self.report_gap(format_args!(
                "in all, {} of {VARIABLE} are ignored",
                text::counted(self.unread_lines, "line")
            ));
        }
        let mut running = Vec::from_iter(self.running);
        running.sort_unstable_by_key(|(key, work)| (key.task.is_none(), work.line_number));
        for (_, work) in running {
            work.end(Ending::Failed(STILL_RUNNING.into()));
        }
    }

    fn apply(&mut self, line_number: u64, mut line: ReportLine) -> Result<(), String> {
        if self.is_incomplete {
            line.checkpoint = None;
        }
        self.drop_nested_stage(&mut line);
        let ending = ending_of(&line);
        if line.task.is_none() && line.stage.is_none() {
            // Only the exit status can say that the program itself has succeeded.
            if let Some(Ending::Failed(reason) | Ending::Cancelled(reason)) = ending {
                line.error.get_or_insert(reason);
            }
            (line.start, line.duration) = (None, None);
            add_figures(&self.root, line);
            return Ok(());
        }

        let key = Key { stage: line.stage.take(), task: line.task.take(), id: line.id.take() };
        let running = self.take_running(&key, line.attempt)?;
        // Without a state, a line of a stage that is not running only adds to that stage.
        let is_entered_briefly = running.is_none() && key.task.is_none() && line.state.is_none();
        let ending = if is_entered_briefly { Some(Ending::Finished) } else { ending };
        if ending.is_some() {
            complete_times(&mut line, running.is_none());
        } else if self.running.len() >= MAX_RUNNING {
            let limit = text::grouped(MAX_RUNNING as u64);
            return Err(format!("{limit} tasks are running already; end each with a `state`"));
        } else {
            line.duration = None;
        }
        let running = running.unwrap_or_else(|| self.start(&key, &line, line_number));
        if matches!(ending, Some(Ending::Cancelled(_))) {
            // It is the reason of the ending, and as an error it would make that a failure.
            line.error = None;
        }
        add_figures(&running.scope, line);
        match ending {
            Some(Ending::Cancelled(reason)) => running.end(Ending::Cancelled(self.masked(&reason))),
            Some(ending) => running.end(ending),
            None => drop(self.running.insert(key, running)),
        }
        Ok(())
    }

    /// Beneath `exec --stage`, all work is in that stage.
    fn drop_nested_stage(&self, line: &mut ReportLine) {
        let (Some(outer), Some(services)) = (self.root.unit.stage_name(), self.root.unit.services()) else { return };
        if let Some(inner) = line.stage.take_if(|inner| **inner == **outer || line.task.is_some())
            && inner != **outer
        {
            let warning = format_args!("stages do not nest, so the tasks of `{inner}` count in the stage `{outer}`");
            services.diagnostics.warn_once("nested stage", warning);
        }
    }

    fn masked(&self, reason: &str) -> String {
        let Some(services) = self.root.unit.services() else { return String::new() };
        services.diagnostics.secrets().clean(reason, text::ERROR_LIMIT).into_owned()
    }

    /// Takes out the running work that a line with this key and this attempt goes on with, if there is any.
    fn take_running(&mut self, key: &Key, attempt: Option<u32>) -> Result<Option<Running>, String> {
        let Some(running) = self.running.get(key) else { return Ok(None) };
        let attempt = attempt.unwrap_or(running.attempt);
        // A later attempt of its stage may have ended it. Only an id shows that a line still means the earlier work.
        let is_replaced = key.id.is_none() && !is_running(&running.scope);
        if attempt < running.attempt && !is_replaced {
            return Err(format!("attempt {attempt} comes while attempt {} is running", running.attempt));
        }
        let is_over = is_replaced || attempt > running.attempt;
        let running = self.running.remove(key);
        if !is_over {
            return Ok(running);
        }
        if let Some(running) = running {
            running.end(Ending::Cancelled(format!("replaced by attempt {attempt}")));
        }
        Ok(None)
    }

    fn start(&mut self, key: &Key, line: &ReportLine, line_number: u64) -> Running {
        let start_part = |part, parent: &Scope, name: &str, attempt| {
            Plan::part(part, parent, name)
                .attempt(attempt)
                .notes(Notes { start: line.start, ..Notes::default() })
                .start()
        };
        let stage = key.stage.as_deref().unwrap_or_default();
        let known = self.stages.get(stage);
        let attempt_of_stage = known.map_or(1, |(attempt, _)| *attempt);
        let Some(task) = &key.task else {
            let attempt = line.attempt.unwrap_or(attempt_of_stage);
            let scope = start_part(Part::Stage, &self.root, stage, attempt);
            // Past the limit on stages it is a task, so this map stays small.
            if matches!(scope.unit, Unit::Stage(..)) {
                self.stages.insert(stage.to_owned(), (attempt.max(attempt_of_stage), scope.clone()));
            }
            return Running { scope, attempt, line_number, own_entry: None };
        };

        let open_entry = known.map(|(_, entry)| entry).filter(|entry| is_running(entry));
        let mut own_entry = None;
        if key.stage.is_some() && open_entry.is_none() {
            let entry = start_part(Part::Stage, &self.root, stage, attempt_of_stage);
            entry.unit.note(Notes { duration: line.duration, ..Notes::default() });
            own_entry = Some(entry);
        }
        let attempt = line.attempt.unwrap_or(1);
        let scope = start_part(Part::Task, open_entry.or(own_entry.as_ref()).unwrap_or(&self.root), task, attempt);
        Running { scope, attempt, line_number, own_entry }
    }
}

fn is_running(scope: &Scope) -> bool {
    scope.unit.work().is_some_and(|work| !work.tally.is_closed())
}

/// How the line ends its work, if it does. The line's error, once it is noted, outranks this.
fn ending_of(line: &ReportLine) -> Option<Ending> {
    match line.state? {
        State::Running => None,
        State::Failed => Some(Ending::Failed("its program reported it as failed".into())),
        State::Cancelled => {
            Some(Ending::Cancelled(line.error.clone().unwrap_or_else(|| "its program reported it as cancelled".into())))
        }
        _ => Some(Ending::Finished),
    }
}

/// Work for which only one of its start and its duration is given has ended now.
fn complete_times(line: &mut ReportLine, is_new: bool) {
    match (line.start, line.duration) {
        (Some(start), None) => line.duration = Some(start.elapsed().unwrap_or_default()),
        (None, Some(duration)) if is_new => line.start = SystemTime::now().checked_sub(duration),
        _ => {}
    }
}

fn add_figures(scope: &Scope, line: ReportLine) {
    if let Some(tally) = scope.unit.tally() {
        tally.records_and_bytes.add([line.records, line.bytes]);
        for (name, amount) in &line.counts {
            if let Some(cells) = tally.named(name) {
                cells.add([*amount]);
            }
        }
    }
    note(scope, |engine, notes| {
        let secrets = engine.secrets();
        notes.error = line.error.map(|error| secrets.clean(&error, text::ERROR_LIMIT).into_owned());
        notes.checkpoint = line.checkpoint.map(|checkpoint| engine.cursor(&checkpoint));
        notes.cursor = line.cursor.map(|cursor| engine.cursor(&cursor));
        notes.watermarks = line.watermarks;
        notes.expected = line.expected;
        notes.start = line.start;
        notes.duration = line.duration;
        notes.properties.extend(line.properties.iter().map(|(key, value)| secrets.property(key, value)));
    });
}
