//! Works out which work a worker is an attempt of, so that a retry replaces that and nothing else.
//!
//! There are two kinds of retry. An engine reruns its whole share, such as an element of a Slurm
//! array, with every step in it. A user reruns one step or one named share, with `GOBBLIN_ATTEMPT`,
//! or one step with `exec --attempt`.

use super::engines::EngineShare;
use super::handover::RunContext;
use crate::model::{ShardAttempt, StepAttempt, TaskKey, ids};
use crate::support::environment::Environment;
use crate::support::text::fingerprint;

/// What a process does, as far as it can tell without a name from the user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Step {
    /// Whatever its command line stands for.
    #[default]
    Program,
    /// It runs another program as a job.
    Job,
    /// It runs another program as a stage, as a task, or as a task of a stage.
    Part {
        /// `exec --stage`.
        stage: Option<String>,
        /// `exec --task`.
        task: Option<String>,
        /// `exec --attempt`.
        attempt: Option<u32>,
    },
}

/// Tells a step from the others. No argument holds a NUL, so no task has the name of a stage.
fn step_name(stage: Option<&str>, task: Option<&str>) -> String {
    match stage {
        Some(stage) => format!("{}\0{}", stage.trim(), task.unwrap_or_default()),
        None => task.unwrap_or_default().into(),
    }
}

/// What the environment says of this process's place in a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    engine: Option<EngineShare>,
    /// `GOBBLIN_WORKER`.
    name: Option<String>,
    /// `GOBBLIN_ATTEMPT`.
    attempt: Option<u32>,
    /// `GOBBLIN_SPECULATIVE`.
    is_speculative: bool,
    /// Tells apart the copies of one command that `srun` starts.
    rank: Option<String>,
    step: Step,
    command_line: String,
    /// What is wrong with one of our variables.
    pub warning: Option<String>,
}

/// The places by which a worker replaces others, and is replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slots {
    /// See [`crate::model::Worker::slot`].
    pub first: Option<ShardAttempt>,
    /// See [`crate::model::Worker::second_slot`].
    pub second: Option<ShardAttempt>,
    /// See [`crate::model::Worker::speculative_slot`].
    pub speculative: Option<ShardAttempt>,
    /// The one of the first two that the user retries. The worker's own children are part of it.
    pub step: Option<ShardAttempt>,
    /// How many attempts came before this one.
    pub earlier_attempts: u32,
    /// This process as an attempt of a step, if it runs another program as one.
    pub own_step: Option<StepAttempt>,
    /// Whether its engine gives no attempt number.
    pub is_unnumbered: bool,
    /// See [`crate::model::Worker::work`].
    pub work: u64,
}

impl Slots {
    /// The places of an attempt of the share that the program itself has named.
    pub fn named(name: &str, attempt: u32, context: &RunContext) -> Self {
        let slot = ShardAttempt { key: key_beneath(context.task, name), attempt: Some(attempt) };
        Self {
            work: slot.key,
            first: Some(slot.clone()),
            step: Some(slot),
            earlier_attempts: attempt.saturating_sub(1),
            ..Self::default()
        }
    }

    /// See [`crate::model::Worker::attempt`].
    pub fn attempt(&self) -> u32 {
        let own = self.own_step.map_or(1, |step| step.attempt);
        if self.is_unnumbered && own == 1 && self.earlier_attempts == 0 {
            0
        } else {
            own.saturating_add(self.earlier_attempts)
        }
    }
}

/// Work of one name is other work beneath another task.
fn key_beneath(task: TaskKey, name: &str) -> u64 {
    task.child(name).0
}

impl Placement {
    /// Reads the engine's variables, `GOBBLIN_WORKER`, `GOBBLIN_ATTEMPT` and `GOBBLIN_SPECULATIVE`.
    pub fn of(environment: &Environment, step: Step) -> Self {
        let mut placement = Self {
            engine: EngineShare::of(environment),
            name: environment.get("GOBBLIN_WORKER").map(str::to_owned),
            rank: environment.get("SLURM_PROCID").map(str::to_owned),
            step,
            command_line: format!("{:?}", std::env::args_os().collect::<Vec<_>>()),
            ..Self::default()
        };
        if let Some(text) = environment.get("GOBBLIN_ATTEMPT") {
            match text.parse() {
                Ok(attempt @ 1..) => placement.attempt = Some(attempt),
                _ => {
                    placement.warning =
                        Some(format!("GOBBLIN_ATTEMPT is ignored: `{text}` is not a whole number from 1"))
                }
            }
        }
        if let Some(text) = environment.get("GOBBLIN_SPECULATIVE") {
            match text.parse() {
                Ok(is_speculative) => placement.is_speculative = is_speculative,
                Err(_) => {
                    placement.warning = Some(format!("GOBBLIN_SPECULATIVE is ignored: `{text}` is not true or false"))
                }
            }
        }
        placement
    }

    /// The properties `engine`, `engine.job.id` and `engine.worker`, as far as they are known.
    pub fn properties(&self) -> Vec<(&'static str, &str)> {
        let mut properties = Vec::new();
        let mut worker = self.name.as_deref();
        if let Some(share) = &self.engine {
            properties.push(("engine", share.engine));
            if let Some(job) = &share.job {
                properties.push(("engine.job.id", job));
            }
            worker = worker.or(Some(&share.worker));
        }
        if let Some(worker) = worker {
            properties.push(("engine.worker", worker));
        }
        properties
    }

    /// Whether this process only runs another program as a job.
    pub fn wraps_job(&self) -> bool {
        self.step == Step::Job
    }

    /// See [`RunContext::slot`].
    pub fn fingerprint(&self) -> u64 {
        match (&self.name, &self.engine) {
            (Some(name), _) => fingerprint(&format!("/{name}")),
            (None, Some(share)) => fingerprint(&share.full_name()),
            (None, None) => 0,
        }
    }

    /// The places of this process as a worker of the run that `context` names.
    pub fn slots(&self, context: &RunContext) -> Slots {
        let mut slots = self.share_slots(context);
        slots.is_unnumbered =
            self.attempt.is_none() && self.engine.as_ref().is_some_and(|share| share.attempt.is_none());
        let Step::Part { stage, task, attempt } = &self.step else {
            let command_line = if self.name.is_some() { "" } else { &self.command_line };
            slots.work = self.work_key(context, &format!("program {command_line}"));
            return slots;
        };
        slots.work = self.work_key(context, &step_name(stage.as_deref(), task.as_deref()));
        slots.own_step = Some(self.step_attempt(context, slots.work, attempt.unwrap_or(1)));
        slots
    }

    /// If this process is a task of a stage that it does not start: that stage's name, and its first attempt.
    pub fn stage_of_task(&self, context: &RunContext) -> Option<(&str, StepAttempt)> {
        let Step::Part { stage: Some(stage), task: Some(_), .. } = &self.step else { return None };
        let work = self.work_key(context, &step_name(Some(stage), None));
        Some((stage.trim(), self.step_attempt(context, work, 1)))
    }

    fn work_key(&self, context: &RunContext, work: &str) -> u64 {
        // A name holds across the engine's jobs.
        let share = self.name.clone().or_else(|| self.engine.as_ref().map(EngineShare::full_name));
        key_beneath(context.task, &format!("{share:?} {:?} {work}", self.rank))
    }

    fn step_attempt(&self, context: &RunContext, work: u64, attempt: u32) -> StepAttempt {
        // Whatever encloses the step numbers its attempts anew when it is retried itself.
        let enclosing: Vec<_> = context.within.iter().map(|step| (step.key, step.attempt)).collect();
        let engine_attempt = self.engine.as_ref().and_then(|share| share.attempt);
        let share_attempt = self.name.as_ref().and(self.attempt);
        let key = fingerprint(&format!("{} {work} {enclosing:?} {engine_attempt:?} {share_attempt:?}", context.run_id));
        StepAttempt::new(key, attempt, ids::now_ms())
    }

    /// The places that the engine, `GOBBLIN_WORKER` and `GOBBLIN_ATTEMPT` give.
    fn share_slots(&self, context: &RunContext) -> Slots {
        let is_inherited = self.fingerprint() == context.slot;
        let mut engine = self.engine_slot(is_inherited);
        let speculative = engine.take_if(|_| self.engine.as_ref().is_some_and(EngineShare::speculates));
        let engine_attempt = self.engine.as_ref().and_then(|share| share.attempt);
        // Without a named share, the variable and `exec --attempt` number the same thing, and the flag wins.
        let has_flag = matches!(self.step, Step::Part { attempt: Some(_), .. });
        let attempt = if has_flag && self.name.is_none() { None } else { self.attempt };
        let slots =
            Slots { earlier_attempts: attempt.or(engine_attempt).unwrap_or(1) - 1, speculative, ..Slots::default() };
        let Some(name) = &self.name else {
            let step = self.step_slot(context);
            return match engine {
                Some(_) => Slots { first: engine, second: step.clone(), step, ..slots },
                None => Slots { first: step.clone(), second: None, step, ..slots },
            };
        };
        // A name holds across the engine's jobs, as a retry may be submitted anew.
        let key = match &context.step {
            Some(enclosing) if is_inherited => enclosing.key,
            _ => key_beneath(context.task, &format!("/{name}")),
        };
        let named = Some(ShardAttempt { key, attempt: Some(self.attempt.unwrap_or(1)) });
        if self.is_speculative {
            return Slots { speculative: named.clone(), second: engine, step: named, ..slots };
        }
        Slots { first: named.clone(), second: engine, step: named, ..slots }
    }

    fn engine_slot(&self, is_inherited: bool) -> Option<ShardAttempt> {
        let share = self.engine.as_ref()?;
        if share.attempt.is_some() {
            return Some(ShardAttempt::new(&share.full_name(), share.attempt));
        }
        // With no attempt to go by, the later start wins. So a child in its parent's pod gets no
        // slot, or it would replace its siblings, and elsewhere only the same command is a repeat.
        if is_inherited {
            return None;
        }
        let name = self.name.as_deref().unwrap_or_default();
        Some(ShardAttempt::new(&format!("{} {}{name}", fingerprint(&share.full_name()), self.command_line), None))
    }

    /// The place of work that the user has not named.
    fn step_slot(&self, context: &RunContext) -> Option<ShardAttempt> {
        let has_own_attempt = |enclosing: &ShardAttempt| self.attempt.is_some() && self.attempt != enclosing.attempt;
        let step = match (&self.step, &context.step) {
            (Step::Part { attempt: Some(_), .. }, _) => return None,
            (Step::Part { stage, task, .. }, _) => &step_name(stage.as_deref(), task.as_deref()),
            (_, Some(enclosing)) if !has_own_attempt(enclosing) => return Some(enclosing.clone()),
            _ if self.engine.is_some() => &self.command_line,
            // Outside an engine, shards often differ only in their input, so no two are known to be the same work.
            _ => return None,
        };
        let within = self.engine.as_ref().map(|share| (share.full_name(), share.attempt, &self.rank));
        let key = key_beneath(context.task, &format!("step {within:?} {step}"));
        Some(ShardAttempt { key, attempt: Some(self.attempt.unwrap_or(1)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ELEMENT: &str = "SLURM_ARRAY_JOB_ID=100 SLURM_ARRAY_TASK_ID=1";

    /// The slots of a process with these variables. It runs one task if `TASK` is among them.
    fn slots(variables: &str, context: &RunContext) -> Slots {
        let environment: Environment = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        let step = environment.get("TASK").map_or(Step::Program, |name| Step::Part {
            stage: None,
            task: Some(name.into()),
            attempt: None,
        });
        Placement::of(&environment, step).slots(context)
    }

    fn replaces(later: &Slots, earlier: &Slots) -> bool {
        [(&later.first, &earlier.first), (&later.second, &earlier.second)].into_iter().any(|pair| match pair {
            (Some(later), Some(earlier)) => later.key == earlier.key && later.attempt > earlier.attempt,
            _ => false,
        })
    }

    #[test]
    fn an_attempt_replaces_the_same_work_and_only_that() {
        let cases = [
            ("E TASK=extract", "E TASK=load GOBBLIN_ATTEMPT=2", false),
            ("E TASK=load", "E TASK=load GOBBLIN_ATTEMPT=2", true),
            ("E TASK=load SLURM_PROCID=0", "E TASK=load SLURM_PROCID=1 GOBBLIN_ATTEMPT=2", false),
            ("E TASK=extract GOBBLIN_ATTEMPT=5", "E TASK=load SLURM_RESTART_COUNT=1", true),
            ("E TASK=load SLURM_RESTART_COUNT=1", "E TASK=load GOBBLIN_ATTEMPT=5", false),
            ("E TASK=load", "SLURM_ARRAY_JOB_ID=100 SLURM_ARRAY_TASK_ID=2 TASK=load GOBBLIN_ATTEMPT=2", false),
            ("E GOBBLIN_WORKER=eu", "SLURM_JOB_ID=200 GOBBLIN_WORKER=eu GOBBLIN_ATTEMPT=2", true),
            ("E GOBBLIN_WORKER=eu", "E GOBBLIN_WORKER=us GOBBLIN_ATTEMPT=2", false),
            ("E GOBBLIN_WORKER=eu", "E GOBBLIN_WORKER=eu SLURM_RESTART_COUNT=1", true),
            ("E GOBBLIN_WORKER=eu", "SLURM_JOB_ID=200 GOBBLIN_WORKER=eu SLURM_RESTART_COUNT=1", false),
            ("E SLURM_JOB_ID=801", "E SLURM_JOB_ID=801 SLURM_RESTART_COUNT=1", true),
            ("E SLURM_JOB_ID=801", "E SLURM_JOB_ID=802 SLURM_RESTART_COUNT=1", false),
            ("E SLURM_JOB_ID=801 TASK=load", "E SLURM_JOB_ID=802 TASK=load GOBBLIN_ATTEMPT=2", false),
            ("TASK=load", "TASK=load GOBBLIN_ATTEMPT=2", true),
            ("E", "E GOBBLIN_ATTEMPT=2", true),
            ("", "GOBBLIN_ATTEMPT=2", false),
        ];
        for (earlier, later, expected) in cases {
            let of = |variables: &str| {
                let whole = variables.strip_prefix('E').map(|rest| format!("{ELEMENT}{rest}"));
                slots(whole.as_deref().unwrap_or(variables), &RunContext::default())
            };
            assert_eq!(replaces(&of(later), &of(earlier)), expected, "`{later}` after `{earlier}`");
        }
    }

    #[test]
    fn work_of_one_name_beneath_two_tasks_is_not_the_same() {
        let beneath = |task| RunContext { task: TaskKey::default().child(task), ..RunContext::default() };
        for work in ["TASK=eu", "GOBBLIN_WORKER=eu"] {
            let retry = slots(&format!("{work} GOBBLIN_ATTEMPT=2"), &beneath("load"));
            assert!(replaces(&retry, &slots(work, &beneath("load"))), "{work}");
            assert!(!replaces(&retry, &slots(work, &beneath("extract"))), "{work}");
        }
    }

    #[test]
    fn a_retried_step_replaces_the_programs_that_it_started() {
        let first = slots("TASK=load", &RunContext::default());
        let child = slots("", &RunContext { step: first.step, ..RunContext::default() });
        assert!(replaces(&slots("TASK=load GOBBLIN_ATTEMPT=2", &RunContext::default()), &child));
    }
}
