//! What a reporter and a server say to one another, as JSON. Events have the form that they have in journals.
//!
//! A later server must take this version's requests. So no field may be renamed, and a new one needs a default.

// Some of it is used only by the server.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

use std::collections::BTreeSet;
use std::sync::Arc;

use gobblin_alerts::Delivery;
use gobblin_core::model::{Cursor, Event, JobId, StepAttempt, Subscriber};
use serde::{Deserialize, Serialize};

use crate::model::backend::{Exceptions, LiveRun};
use crate::model::candidates::{Candidates, Last, Offer, RunRank};

/// It marks a reply as a server's own, and not a proxy's or an earlier release's.
pub const VERSION: u32 = 1;
/// The most bytes of a request's body, whether it is packed or not.
pub const MAX_BODY_BYTES: usize = 8 << 20;
pub(crate) const MAX_EVENTS: usize = 10_000;
/// The most keys that a request may have.
pub(crate) const MAX_KEYS: usize = 64;

/// The routes that an ingest token opens. Each takes a POST.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Events,
    ResumePoints,
    Workers,
}

impl Endpoint {
    pub const ALL: [Self; 3] = [Self::Events, Self::ResumePoints, Self::Workers];

    pub fn path(self) -> &'static str {
        match self {
            Self::Events => "/api/v1/events",
            Self::ResumePoints => "/api/v1/resume-points",
            Self::Workers => "/api/v1/workers",
        }
    }
}

/// The body of every reply. It has an answer with the status 200, and else an error.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply<T> {
    pub protocol: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// For [`Endpoint::Events`]. One with nothing to store tries the token and the database.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Batch {
    /// The reporter's clock, in epoch microseconds.
    pub sent_us: u64,
    /// The first claims the runs that are new, and any of them proves a claim.
    pub keys: Vec<String>,
    pub events: Vec<Event>,
    #[serde(default)]
    pub live: Vec<LiveRun>,
    /// The reporter's own channels for the jobs whose runs end here.
    #[serde(default)]
    pub channels: Vec<OwnChannel>,
}

/// One of a reporter's channels for one job.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OwnChannel {
    pub job: JobId,
    pub subscriber: Subscriber,
    /// Stands for the place that its messages go to, by which the server tells whether it has the same channel.
    pub destination: u64,
    /// What it was sent while the server was out of reach. See `JobAlerts::marks`.
    #[serde(default)]
    pub marks: Vec<String>,
}

/// The answer to a [`Batch`], once that is stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Receipt {
    pub exceptions: Exceptions,
    /// The destinations among the batch's channels that the server sends to itself.
    pub shared_destinations: Vec<u64>,
    /// What the other channels are owed for alerts that a reporter has sent them.
    pub recoveries: Vec<Delivery>,
    /// What the user should be told.
    pub notices: Vec<String>,
}

/// For [`Endpoint::ResumePoints`]. The answer is a list of [`Point`]s.
#[derive(Serialize, Deserialize)]
pub(crate) struct ResumeQuery {
    pub sent_us: u64,
    pub job: JobId,
    /// The partition whose checkpoints count.
    #[serde(default)]
    pub partition: Option<String>,
    pub tasks: Tasks,
    /// The job's events that wait in the reporter's journals. They are not stored.
    pub pending: Vec<Event>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tasks {
    None,
    Named(String),
    All,
}

/// Where a job or a task resumes. Each point comes with its run's place among the runs of the answer, and not with
/// its time, as that would give away the run's id.
#[derive(Serialize, Deserialize)]
pub(crate) struct Point {
    /// `None` for the job.
    task: Option<Arc<str>>,
    stage: Option<Arc<str>>,
    watermark: Option<(u32, i64)>,
    cursor: Option<(u32, Cursor)>,
}

impl Point {
    pub fn list(candidates: &Candidates) -> Vec<Self> {
        let mut all: Vec<(_, _, &Last)> = vec![(None, None, &candidates.job)];
        for (task, by_stage) in &candidates.tasks {
            all.extend(by_stage.iter().map(|(stage, last)| (Some(task.clone()), stage.clone(), last)));
        }
        let mut ranks = BTreeSet::new();
        for (_, _, last) in &all {
            ranks.extend(last.watermark().map(|(run, _)| run));
            ranks.extend(last.cursor().map(|(run, _)| run));
        }
        let ranks = Vec::from_iter(ranks);
        let place = |run: RunRank| ranks.partition_point(|other| *other < run) as u32;
        let point = |(task, stage, last): (_, _, &Last)| Self {
            task,
            stage,
            watermark: last.watermark().map(|(run, watermark)| (place(run), watermark)),
            cursor: last.cursor().map(|(run, cursor)| (place(run), cursor)),
        };
        all.into_iter().map(point).collect()
    }

    pub fn gather(points: Vec<Self>) -> Candidates {
        let rank = |place: u32| RunRank { is_plausible: true, start_ms: 0, tie: place.into() };
        let mut candidates = Candidates::default();
        for point in points {
            let last = match point.task {
                Some(task) => candidates.task(point.stage, task),
                None => &mut candidates.job,
            };
            if let Some((place, watermark)) = point.watermark {
                last.consider(rank(place), Offer { task_start_ms: 0, high_watermark: Some(watermark), cursor: None });
            }
            if let Some((place, cursor)) = point.cursor {
                last.consider(rank(place), Offer { task_start_ms: 0, high_watermark: None, cursor: Some(cursor) });
            }
        }
        candidates
    }
}

/// For [`Endpoint::Workers`]. The answer is the sum of the run's workers, and some of their tasks.
#[derive(Serialize, Deserialize)]
pub(crate) struct WorkersQuery {
    pub keys: Vec<String>,
    pub run: String,
    pub final_retries: Option<Vec<StepAttempt>>,
    pub limit: usize,
}
