//! Holds a reporter's events to what a pipeline of ours could have sent, and masks their secrets again.
//!
//! Text that is too long is cut, as the engine would cut it. An id or a number that no pipeline makes is refused.
//! The checks name each field of a record, so that no new one is trusted by oversight.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use gobblin_core::model::{
    AttemptRecord, Counts, Cursor, Event, JobId, JobSettings, Labels, LogBatch, LogLimits, LogLine, MAX_COUNTERS,
    MAX_EARLIER_ATTEMPTS, MAX_LABEL_VALUE_LEN, MAX_STAGES, Progress, Properties, RunRecord, StageRecord, State,
    TaskRecord, TaskTotals, Workers, ids,
};
use gobblin_core::settings::Settings;
use gobblin_core::support::secrets::Secrets;
use gobblin_core::support::text::{self, ERROR_LIMIT, KEY_LIMIT, NAME_LIMIT};

use super::parse::Refusal;
use crate::db::rows::STRIDE;

/// The year 2255. Sums and differences of such times, and of durations as long, overflow nowhere.
const MAX_TIME_MS: u64 = 9_000_000_000_000;
pub(super) const MAX_TIME_US: u64 = MAX_TIME_MS * 1000;
const MAX_COUNT: u64 = 1 << 53;
/// A higher number would be that of another worker's task.
const MAX_TASK_NUMBER: u64 = STRIDE as u64 - 1;
/// The most warnings of a run, and the most steps around a worker.
const MAX_LISTED: usize = 1000;
pub(super) const MAX_RETRIES: usize = 10_000;
const MAX_RULES_BYTES: usize = 64 << 10;
/// An error may have gained a few words since it was cut.
const TEXT_LIMIT: usize = ERROR_LIMIT + NAME_LIMIT;
/// The most that `job.log.max.size` takes.
const MAX_LOG_SIZE: usize = 64 << 20;
/// A dead run must be found lost some day.
const MAX_HEARTBEAT: Duration = Duration::from_secs(86_400);

type Checked = Result<(), Refusal>;

pub(super) fn at_most(what: &str, number: impl TryInto<u64>, limit: impl TryInto<u64>) -> Checked {
    let limit = limit.try_into().unwrap_or(u64::MAX);
    match number.try_into() {
        Ok(number) if number <= limit => Ok(()),
        _ => Err(Refusal::invalid(format!("{what} must be from 0 to {limit}"))),
    }
}

fn check_times(start_ms: i64, duration_ms: u64) -> Checked {
    at_most("a time", start_ms, MAX_TIME_MS)?;
    at_most("a duration", duration_ms, MAX_TIME_MS)
}

fn check_totals(tasks: TaskTotals) -> Checked {
    let counts = [tasks.started, tasks.succeeded, tasks.failed, tasks.cancelled];
    counts.into_iter().try_for_each(|count| at_most("a count of tasks", count, MAX_COUNT))
}

/// Ids become parts of addresses and of file names.
pub(super) fn check_id(id: &str) -> Checked {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.');
    if id.len() <= KEY_LIMIT && id.starts_with("job_") && id.bytes().all(is_safe) {
        return Ok(());
    }
    Err(Refusal::invalid("an id must be like job_orders_1798233901822000000"))
}

fn replace<T: AsRef<str> + From<String>>(text: &mut T, change: impl FnOnce(&str) -> Cow<'_, str>) {
    if let Cow::Owned(changed) = change(text.as_ref()) {
        *text = changed.into();
    }
}

pub(super) struct Checker {
    settings: Arc<Settings>,
    /// Only the server's tokens. Its database's password may be a word in a name, by which resume points are found.
    in_names: Secrets,
}

impl Checker {
    pub fn new(settings: Arc<Settings>) -> Self {
        let mut in_names = Secrets::default();
        for token in settings.ingest_tokens.iter().chain(&settings.serve_token) {
            in_names.add(token.expose());
        }
        Self { settings, in_names }
    }

    fn name(&self, name: &mut Arc<str>) {
        replace(name, |name| self.in_names.name(name));
    }

    fn text(&self, text: &mut String) {
        replace(text, |text| self.settings.secrets.clean(text, TEXT_LIMIT));
    }

    fn texts<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>) {
        texts.into_iter().for_each(|text| self.text(text));
    }

    pub fn job(&self, job: &JobId) -> JobId {
        JobId::new(self.in_names.name(&job.name), Labels::checked(job.labels.iter(), &self.in_names).0)
    }

    fn properties(&self, properties: &mut Properties) {
        if !properties.is_empty() {
            *properties = properties.iter().map(|(key, value)| self.settings.secrets.property(key, value)).collect();
        }
    }

    fn counts(&self, counts: &mut Counts) -> Checked {
        at_most("the number of counters", counts.named.len(), MAX_COUNTERS + 1)?;
        if counts.named.keys().any(|name| self.in_names.key(name) != **name) {
            counts.named = counts.named.iter().map(|(name, count)| (self.in_names.key(name).into(), *count)).collect();
        }
        Ok(())
    }

    fn cursors(&self, cursors: [&mut Option<Cursor>; 2]) -> Checked {
        for cursor in cursors.into_iter().flatten() {
            at_most("the time of a cursor", cursor.time_us(), MAX_TIME_US)?;
            *cursor = cursor.masked_again(&self.settings.secrets);
        }
        Ok(())
    }

    fn earlier(&self, attempts: &mut [AttemptRecord]) -> Checked {
        at_most("the number of earlier attempts", attempts.len(), MAX_EARLIER_ATTEMPTS)?;
        for attempt in attempts {
            check_times(attempt.start_ms, attempt.duration_ms)?;
            self.texts(&mut attempt.error);
            replace(&mut attempt.host, |host| self.in_names.key(host));
        }
        Ok(())
    }

    pub fn event(&self, event: &mut Event) -> Checked {
        check_id(event.run_id())?;
        at_most("a sequence", event.sequence(), MAX_COUNT)?;
        match event {
            Event::Run(run) => self.run(Arc::make_mut(run)),
            Event::End(run, tasks) => {
                *tasks = Arc::new([]);
                self.run(Arc::make_mut(run))
            }
            Event::Progress(_, progress) => self.progress(Arc::make_mut(progress)),
            Event::Task(task) => self.task(Arc::make_mut(task)),
            Event::Log(batch) => self.log(Arc::make_mut(batch)),
        }
    }

    pub fn run(&self, run: &mut RunRecord) -> Checked {
        check_id(&run.id)?;
        let parent = ids::parent_of(&run.id);
        let number = parent.unwrap_or(&run.id).strip_prefix(&format!("{}_", ids::no_run_id(&run.job)));
        if !number.is_some_and(|number| !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit())) {
            return Err(Refusal::invalid("a run's id must be made from its job's name and labels"));
        }
        if parent.is_some() != run.worker.is_some() {
            return Err(Refusal::invalid("a worker, and only a worker, has an id that ends in .w and 16 digits"));
        }
        // The stored workers decide, and not what the owner has read of them.
        let workers = run.unshare();
        let RunRecord {
            id: _,
            lost: _,
            evidence: _,
            alarm: _,
            sharing: _,
            job,
            partition,
            parent_id,
            state,
            start_ms,
            error,
            host,
            pid,
            trace_id,
            progress,
            properties,
            warnings,
            warnings_omitted,
            settings,
            worker,
            finished,
            span,
            explanation,
        } = run;
        if *pid == 0 || *state == State::Successful {
            return Err(Refusal::invalid("a run needs a process id, and a state that a run can have"));
        }
        check_times(*start_ms, 0)?;
        at_most("the number of warnings", warnings.len(), MAX_LISTED)?;
        at_most("a count of warnings", *warnings_omitted, MAX_COUNT)?;
        *job = self.job(job);
        *settings = Arc::new(self.job_settings(job, settings)?);
        *span = None;
        parent_id.take_if(|id| check_id(id).is_err());
        trace_id.take_if(|id| id.len() != 32 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if let Some(partition) = partition {
            self.name(partition);
            replace(partition, |partition| text::clip(partition, MAX_LABEL_VALUE_LEN));
        }
        replace(host, |host| self.in_names.key(host));
        self.texts(error);
        self.texts(finished.iter_mut().flat_map(|finished| &mut finished.cause));
        for warning in warnings {
            at_most("a count of warnings", warning.count, MAX_COUNT)?;
            self.texts([&mut warning.level, &mut warning.message]);
        }
        self.properties(properties);
        self.progress(progress)?;
        if let Some(worker) = worker {
            at_most("the number of steps around a worker", worker.within.len(), MAX_LISTED)?;
            at_most("the time of a handover", worker.handed_over_us, MAX_TIME_US)?;
            worker.follows_us = 0;
        }
        // The server makes its own, from the tasks and the log that it has stored.
        *explanation = None;
        if let Some(Workers { is_unknown, .. }) = workers.filter(|_| run.worker.is_none()) {
            run.share(Workers { is_unknown, ..Workers::default() });
        }
        Ok(())
    }

    /// A reporter says how its own run is to be judged. What is deleted, and who is told, is the server's to say.
    fn job_settings(&self, job: &JobId, theirs: &JobSettings) -> Result<JobSettings, Refusal> {
        let texts = serde_json::to_vec(&(&theirs.alerts, &theirs.records_from, &theirs.zone, &theirs.partitions_cron))
            .unwrap_or_default();
        at_most("the size of a job's rules", texts.len(), MAX_RULES_BYTES)?;
        let own = &self.settings.job(&job.name).settings;
        let rules = theirs.alert_rules();
        let channels = self.settings.subscribers().into_iter().filter(|channel| rules.go_to(&channel.name));
        Ok(JobSettings {
            commit_policy: theirs.commit_policy,
            required_tasks: theirs.required_tasks,
            records_from: theirs.records_from.clone(),
            backfill: theirs.backfill,
            heartbeat: theirs.heartbeat.min(MAX_HEARTBEAT),
            alerts: theirs.alerts.clone(),
            zone: theirs.zone.clone(),
            partitions_cron: theirs.partitions_cron.clone(),
            history: true,
            retention: own.retention,
            log_limits: LogLimits { max_size: theirs.log_limits.max_size.min(MAX_LOG_SIZE), keep: own.log_limits.keep },
            mail: own.mail.clone(),
            channels: Some(channels.collect()),
            ..JobSettings::default()
        })
    }

    fn progress(&self, progress: &mut Progress) -> Checked {
        let Progress {
            watermarks: _,
            expected: _,
            usage: _,
            all_work: _,
            has_doubtful_work: _,
            has_retried_tasks: _,
            sequence,
            duration_ms,
            counts,
            replaced,
            tasks,
            stages,
            cursor,
            checkpoint,
            retries,
            stalled_since_ms,
        } = progress;
        at_most("a sequence", *sequence, MAX_COUNT)?;
        check_times(0, stalled_since_ms.unwrap_or(0).max(*duration_ms))?;
        check_totals(*tasks)?;
        at_most("the number of stages", stages.len(), MAX_STAGES)?;
        at_most("the number of retries", retries.len(), MAX_RETRIES)?;
        self.counts(counts)?;
        self.counts(replaced)?;
        self.cursors([cursor, checkpoint])?;
        stages.iter_mut().try_for_each(|stage| self.stage(stage))
    }

    fn stage(&self, stage: &mut StageRecord) -> Checked {
        let StageRecord {
            attempt: _,
            own_state: _,
            is_inherited: _,
            name,
            own_error,
            task_cause,
            start_ms,
            last_ms,
            duration_ms,
            counts,
            replaced,
            tasks,
            properties,
            earlier,
            first_task,
        } = stage;
        check_times(*start_ms, *duration_ms)?;
        check_times(*last_ms, 0)?;
        check_totals(*tasks)?;
        at_most("a task's number", *first_task, MAX_TASK_NUMBER)?;
        self.name(name);
        self.texts(own_error.iter_mut().chain(task_cause));
        self.counts(counts)?;
        self.counts(replaced)?;
        self.properties(properties);
        self.earlier(earlier)
    }

    fn task(&self, task: &mut TaskRecord) -> Checked {
        let TaskRecord {
            run: _,
            sequence: _,
            attempt: _,
            state: _,
            watermarks: _,
            number,
            foreign_id,
            name,
            stage,
            start_ms,
            duration_us,
            counts,
            cursor,
            checkpoint,
            earlier,
            error,
            properties,
            span,
        } = task;
        at_most("a task's number", *number, MAX_TASK_NUMBER)?;
        check_times(*start_ms, *duration_us / 1000)?;
        *foreign_id = None;
        *span = None;
        self.name(name);
        stage.iter_mut().for_each(|stage| self.name(stage));
        self.texts(error);
        self.counts(counts)?;
        self.properties(properties);
        self.cursors([cursor, checkpoint])?;
        self.earlier(earlier)
    }

    fn log(&self, batch: &mut LogBatch) -> Checked {
        let LogBatch { run: _, has_no_echoes: _, total_lines, max_size, lines, unfinished } = batch;
        at_most("a count of lines", *total_lines, MAX_COUNT)?;
        *max_size = (*max_size).clamp(1000, MAX_LOG_SIZE);
        lines.iter_mut().chain(unfinished).try_for_each(|line| self.line(line))
    }

    fn line(&self, line: &mut LogLine) -> Checked {
        let LogLine { level: _, is_stderr: _, is_of_failure: _, number, time_ms, stage, task, text } = line;
        at_most("a line's number", *number, MAX_COUNT)?;
        check_times(*time_ms, 0)?;
        stage.iter_mut().for_each(|stage| self.name(stage));
        if let Some((number, name)) = task {
            at_most("a task's number", *number, MAX_TASK_NUMBER)?;
            self.name(name);
        }
        self.text(text);
        Ok(())
    }
}
