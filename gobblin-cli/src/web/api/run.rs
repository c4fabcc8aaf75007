//! The routes about one run.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use gobblin_core::model::{FailureGroup, TaskRecord, Variant, report};
use gobblin_history::RunRef;
use serde_json::{Value, json};

use super::{JSON, MAX_LISTED, Reply, json};
use crate::present::diff::{Diff, NO_GOOD_RUN, Outcome};
use crate::present::report_stream::{Layout, ReportStream};
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::run::diff as diff_page;
use crate::web::run::task::TaskView;
use crate::web::site::{Queue, SiteState, find_run};
use crate::web::streaming;
use crate::web::task_search::{self, TaskSearch, cause_id};

const DEFAULT_TASKS: u32 = 50;
/// A reader of a report holds a few chunks of this size at most, however slowly it reads.
const CHUNK_SIZE: usize = 256 << 10;

pub async fn diff(State(site): SiteState, Path(id): Path<String>, parameters: Parameters) -> Reply {
    parameters.allow_only(&["with"])?;
    site.read(Queue::Queries, move |_, store| {
        let run = find_run(store, &id)?;
        let other = diff_page::other_run(store, &run, &parameters)?;
        let other = other.ok_or_else(|| Problem::not_found(&format!("{NO_GOOD_RUN}; name another as `with`.")))?;
        json(&Diff::read(store, &other, &run, MAX_LISTED as usize)?)
    })
    .await
}

pub async fn failures(State(site): SiteState, Path(id): Path<String>, parameters: Parameters) -> Reply {
    parameters.allow_only(&[])?;
    site.read(Queue::Queries, move |_, store| {
        let run = find_run(store, &id)?;
        let failures = store.failures(&run)?;
        let variant = |variant: &Variant| json!({ "exception": variant.headline, "count": variant.count });
        let group = |group: &FailureGroup| {
            json!({
                "cause": cause_id(group.key),
                "task state": group.state,
                "lost": group.is_lost(),
                "exception": group.headline,
                "count": group.count,
                "examples": Vec::from_iter(group.examples.iter().map(|(_, name)| name)),
                "variants": Vec::from_iter(group.variants.iter().map(variant)),
                "variant count": group.variant_count,
            })
        };
        json(&json!({ "groups": Vec::from_iter(failures.groups.iter().map(group)), "ungrouped": failures.ungrouped }))
    })
    .await
}

/// A task as a report has it, and its number.
fn task_json(run: &RunRef, task: &Arc<TaskRecord>) -> Value {
    let mut value = json!(report::with_tasks(run.record().clone(), [task.clone()]).tasks().first());
    value["task number"] = task.number.into();
    value
}

pub async fn tasks(State(site): SiteState, Path(id): Path<String>, parameters: Parameters) -> Reply {
    parameters.allow_only(&[&task_search::FILTERS[..], &["sort", "order", "offset", "limit"]].concat())?;
    let search = TaskSearch::new(&parameters)?;
    let offset = parameters.number("offset")?.unwrap_or(0);
    let limit = parameters.limit(DEFAULT_TASKS, MAX_LISTED)?;
    site.read(Queue::Queries, move |_, store| {
        let run = find_run(store, &id)?;
        let found = search.find(store, &run, offset, limit.into())?;
        json(&json!({ "total": found.total, "tasks": Vec::from_iter(found.tasks.iter().map(|task| task_json(&run, task))) }))
    })
    .await
}

pub async fn task(State(site): SiteState, Path((id, number)): Path<(String, u64)>, parameters: Parameters) -> Reply {
    parameters.allow_only(&[])?;
    site.read(Queue::Queries, move |_, store| {
        let TaskView { run, task, log, earlier } = TaskView::read(store, &id, number)?;
        let mut value = task_json(&run, &task);
        value["log"] = json!(log.lines);
        let in_run = |(run, outcome): (RunRef, _)| {
            let run = run.record();
            json!({ "job id": run.id, "start time": run.start_ms, "task": Option::map(outcome, Outcome::from) })
        };
        value["earlier runs"] = earlier.into_iter().map(in_run).collect();
        json(&value)
    })
    .await
}

pub async fn report(State(site): SiteState, Path(id): Path<String>) -> Reply {
    let report =
        streaming::body(site, move |store| Ok(ReportStream::new(find_run(store, &id)?, Layout::Compact, CHUNK_SIZE)));
    Ok(([(CONTENT_TYPE, JSON)], report.await?).into_response())
}
