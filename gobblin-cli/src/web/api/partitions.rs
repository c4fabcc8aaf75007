//! The route that lists a job's partitions.

use axum::extract::State;
use gobblin_core::model::JobId;
use gobblin_history::{Store, Years};

use super::{Reply, json};
use crate::present::partitions;
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::site::{Queue, SiteState};

pub async fn list(State(site): SiteState, parameters: Parameters) -> Reply {
    parameters.allow_only(&["job", "label", "missing"])?;
    let only_uncommitted = parameters.choice("missing", &[("true", true), ("false", false)])?.unwrap_or(false);
    site.read(Queue::Queries, move |site, store| {
        let job = one_job(store, &parameters)?;
        let found = store.partitions(&job, partitions::query(&site.context.settings, &job, Years::All))?;
        let entries = partitions::entries(found, only_uncommitted);
        json(&partitions::to_json(&entries))
    })
    .await
}

/// The job with exactly this name and these labels, or else the only copy that has at least those.
fn one_job(store: &mut Store, parameters: &Parameters) -> Result<JobId, Problem> {
    let name = parameters.job("job").ok_or_else(|| Problem::bad_request("`job` is missing: write ?job=NAME".into()))?;
    let exact = JobId::new(name, parameters.labels()?);
    let copies = store.job_ids(&parameters.jobs()?)?;
    match &copies[..] {
        [] => Err(Problem::missing("job", &exact.to_string())),
        [only] => Ok(only.clone()),
        _ if copies.contains(&exact) => Ok(exact),
        _ => Err(Problem::bad_request(format!(
            "`{}` has {} copies; pick one with label=KEY=VALUE",
            exact.printable(),
            copies.len()
        ))),
    }
}
