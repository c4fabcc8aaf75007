//! Random trees of futures, cut short by timeouts, `select!` and aborts, give no false success and no late resume point.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, select_all, try_join_all};
use gobblin_otel::{History, Report, State};
use tempfile::TempDir;
use tokio::task::yield_now;
use tracing::{Instrument, instrument};
use tracing_subscriber::prelude::*;

use crate::support::in_process::builder;

const TREES: u64 = 400;
/// The number of the node that is the job.
const ROOT: i64 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Marking {
    Attribute,
    PlainWithRet,
    Plain,
}

/// How a node waits for its children. All but `TryJoin` ignore their errors.
#[derive(Clone, Copy, Debug)]
enum Waiting {
    Join,
    TryJoin,
    First,
    /// `select!` against so many polls.
    Race(u32),
    Timeout,
    /// They are spawned, and aborted after so many polls.
    Abort(u32),
}

#[derive(Debug)]
struct Node {
    /// Its name and its watermark.
    number: i64,
    marking: Marking,
    polls: u32,
    fails: bool,
    waiting: Waiting,
    children: Vec<Arc<Node>>,
}

impl Node {
    fn random(rng: &mut Rng, depth: u32, next_number: &mut i64) -> Arc<Self> {
        let number = *next_number;
        *next_number += 1;
        let (race, abort) = (Waiting::Race(rng.u32(..8)), Waiting::Abort(rng.u32(..8)));
        let ways = [Waiting::Join, Waiting::Join, Waiting::TryJoin, Waiting::First, race, Waiting::Timeout, abort];
        let markings = [Marking::Attribute, Marking::Attribute, Marking::PlainWithRet, Marking::Plain];
        let children = if depth == 0 { 0 } else { rng.usize(..4) };
        Arc::new(Self {
            number,
            marking: rng.choice(markings).unwrap(),
            polls: rng.u32(..4),
            fails: rng.u32(..12) == 0,
            waiting: rng.choice(ways).unwrap(),
            children: (0..children).map(|_| Self::random(rng, depth - 1, next_number)).collect(),
        })
    }

    fn all(self: &Arc<Self>) -> Vec<Arc<Self>> {
        self.children.iter().flat_map(Self::all).chain([self.clone()]).collect()
    }
}

/// What really happened, by the numbers of the nodes.
#[derive(Debug, Default)]
struct Truth {
    /// Those that monitoring could know of.
    begun: BTreeSet<i64>,
    succeeded: BTreeSet<i64>,
}

#[derive(Clone)]
struct Call {
    job: Arc<str>,
    node: Arc<Node>,
    truth: Arc<Mutex<Truth>>,
}

async fn polls(count: u32) {
    for _ in 0..count {
        yield_now().await;
    }
}

impl Call {
    fn future(self) -> BoxFuture<'static, Result<()>> {
        if self.node.marking == Marking::Attribute {
            self.truth.lock().unwrap().begun.insert(self.node.number);
        }
        match (self.node.number, self.node.marking) {
            (ROOT, Marking::Attribute) => self.job_by_attribute().boxed(),
            (ROOT, Marking::PlainWithRet) => self.job_with_ret().boxed(),
            (ROOT, Marking::Plain) => self.plain_job().boxed(),
            (_, Marking::Attribute) => self.task_by_attribute().boxed(),
            (_, Marking::PlainWithRet) => self.task_with_ret().boxed(),
            (_, Marking::Plain) => self.plain_task().boxed(),
        }
    }

    #[gobblin_otel::job(self.job)]
    async fn job_by_attribute(self) -> Result<()> {
        self.work().await
    }

    #[instrument(skip_all, fields(gobblin.job = &*self.job), ret, err)]
    async fn job_with_ret(self) -> Result<()> {
        self.work().await
    }

    #[instrument(skip_all, fields(gobblin.job = &*self.job))]
    async fn plain_job(self) -> Result<()> {
        self.work().await
    }

    #[gobblin_otel::task(self.node.number)]
    async fn task_by_attribute(self) -> Result<()> {
        self.work().await
    }

    #[instrument(skip_all, fields(gobblin.task = self.node.number), ret)]
    async fn task_with_ret(self) -> Result<()> {
        self.work().await
    }

    #[instrument(skip_all, fields(gobblin.task = self.node.number), err)]
    async fn plain_task(self) -> Result<()> {
        self.work().await
    }

    async fn work(&self) -> Result<()> {
        let Node { number, fails, .. } = *self.node;
        self.truth.lock().unwrap().begun.insert(number);
        // A resume point that comes before its work is the worst case.
        tracing::info!(gobblin.cursor = number);
        if number != ROOT {
            tracing::info!(gobblin.high_watermark = number);
        }
        polls(self.node.polls).await;
        self.wait_for_children().await?;
        ensure!(!fails, "node {number} failed");
        self.truth.lock().unwrap().succeeded.insert(number);
        Ok(())
    }

    async fn wait_for_children(&self) -> Result<()> {
        let calls = self.node.children.iter().map(|node| Self { node: node.clone(), ..self.clone() });
        let children = Vec::from_iter(calls.map(Self::future));
        match self.node.waiting {
            _ if children.is_empty() => {}
            Waiting::Join => drop(join_all(children).await),
            Waiting::TryJoin => drop(try_join_all(children).await?),
            Waiting::First => drop(select_all(children).await),
            Waiting::Race(limit) => tokio::select! {
                biased;
                () = polls(limit) => {}
                _ = join_all(children) => {}
            },
            Waiting::Timeout => drop(tokio::time::timeout(Duration::ZERO, join_all(children)).now_or_never()),
            Waiting::Abort(limit) => {
                let mut spawned =
                    tokio::task::JoinSet::from_iter(children.into_iter().map(Instrument::in_current_span));
                polls(limit).await;
                spawned.shutdown().await;
            }
        }
        Ok(())
    }
}

/// Checks one run against the truth. Returns whether it moved the job's watermark.
fn check(root: &Arc<Node>, truth: &Truth, report: &Report, history: &History) -> bool {
    let has_succeeded = |number| truth.succeeded.contains(&number);
    let job = report.job_name();
    let story = format!("{job}: {truth:?}\n{root:#?}");
    let is_committed = report.state() == State::Committed;
    if is_committed && (report.is_confirmed() || root.marking == Marking::Attribute) {
        assert!(has_succeeded(ROOT), "a false success of {story}");
    }
    let points = history.resume_points(job).unwrap();
    for node in root.all().iter().filter(|node| node.number != ROOT) {
        let name = node.number.to_string();
        let reported = report.tasks().iter().find(|task| task.name() == name);
        if node.marking == Marking::Attribute && reported.is_some_and(|task| task.error().is_none()) {
            assert!(has_succeeded(node.number), "a false success of task {name} in {story}");
        }
        if points.cursor(&name).unwrap().is_some() || points.high_watermark(&name).unwrap().is_some() {
            assert!(has_succeeded(ROOT) && has_succeeded(node.number), "a late point of task {name} in {story}");
        }
    }
    if history.job_cursor(job).unwrap().is_some() {
        assert!(has_succeeded(ROOT), "a late cursor in {story}");
    }
    let Some(watermark) = history.job_high_watermark(job).unwrap() else { return false };
    assert!(truth.begun.range(..=watermark).copied().all(has_succeeded), "a late watermark {watermark} in {story}");
    true
}

#[test]
fn no_false_success_and_no_late_resume_point() {
    for policy in ["full", "successful"] {
        let dir = TempDir::new().unwrap();
        let (builder, reports) = builder(&dir);
        let builder = builder.set("job.history.store.enabled", true).set("job.commit.policy", policy);
        let builder = builder.set("shutdown.timeout", "60s");
        let history = builder.history().unwrap();
        let (layer, monitor) = builder.build().unwrap();
        let subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
        let mut calls = Vec::new();
        for seed in 0..TREES / 2 {
            let mut rng = Rng::with_seed(seed + if policy == "full" { 0 } else { TREES });
            let node = Node::random(&mut rng, 2, &mut ROOT.clone());
            let call = Call { job: format!("tree-{seed}").into(), node, truth: Arc::default() };
            let deadline = polls(rng.u32(1..40));
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            runtime.block_on(futures_util::future::select(call.clone().future(), deadline.boxed()).map(drop));
            calls.push(call);
        }
        drop(subscriber);
        monitor.shutdown().unwrap();

        let reports = Vec::from_iter(reports.try_iter());
        assert_eq!(reports.len(), calls.len());
        let mut moved = 0;
        for (call, report) in calls.iter().zip(&reports) {
            moved += usize::from(check(&call.node, &call.truth.lock().unwrap(), report, &history));
        }
        let cut_short = reports.iter().filter(|report| report.cancelled_task_count() > 0).count();
        assert!(moved >= 5 && cut_short >= 20, "{moved} runs moved a watermark, and {cut_short} were cut short");
    }
}
