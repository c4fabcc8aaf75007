//! A job's partitions, for the command, the API and the calendar.

use std::borrow::Cow;

use gobblin_core::model::JobId;
use gobblin_core::settings::Settings;
use gobblin_core::support::text;
use gobblin_history::{Granularity, PartitionEntry, PartitionQuery, Partitions, Years};
use serde::Serialize;

/// The most partitions that a warning names.
const NAMED: usize = 3;
pub const MISSING: &str = "MISSING";

pub fn query<'a>(settings: &'a Settings, job: &JobId, years: Years) -> PartitionQuery<'a> {
    PartitionQuery { years, cron: settings.job(&job.name).settings.partitions_cron.as_deref() }
}

/// What one partition of this granularity is called.
pub fn noun(granularity: Granularity) -> &'static str {
    match granularity {
        Granularity::Month => "month",
        Granularity::Date => "date",
        Granularity::Hour => "hour",
    }
}

/// What keeps the gaps from being found as the user would expect.
pub fn warnings(partitions: &Partitions) -> Vec<String> {
    let Some(calendar) = &partitions.calendar else { return Vec::new() };
    let mut warnings = Vec::new();
    if !partitions.others.is_empty() {
        let names = partitions.others.iter().take(NAMED).map(|other| format!("`{}`", text::printable(&other.name)));
        let mut names = Vec::from_iter(names).join(", ");
        if partitions.other_count > NAMED as u64 {
            names += &format!(" and {} more", text::grouped(partitions.other_count - NAMED as u64));
        }
        let noun = noun(calendar.granularity());
        let are = if partitions.other_count == 1 { format!("is no {noun}") } else { format!("are no {noun}s") };
        warnings.push(format!(
            "{names} {are} like the job's other partitions, {} to {}, so gaps are found only among those; \
             `gobblin partitions JOB --forget PARTITION` removes one that was mistyped",
            calendar.first, calendar.last
        ));
    }
    if let Some(fault) = &partitions.cron_fault {
        warnings
            .push(format!("the stored job.partitions.cron cannot be read, so all partitions are expected: {fault}"));
    }
    warnings
}

/// Those of the calendar, and then the others.
pub fn entries(partitions: Partitions, only_uncommitted: bool) -> Vec<PartitionEntry> {
    let mut entries = partitions.dated;
    entries.extend(partitions.others.into_iter().map(PartitionEntry::Ran));
    entries.retain(|entry| !(only_uncommitted && entry.has_committed()));
    entries
}

#[derive(Serialize)]
struct EntryJson<'a> {
    partition: Cow<'a, str>,
    state: &'static str,
    #[serde(rename = "job id")]
    job_id: Option<&'a str>,
    lost: bool,
    #[serde(rename = "committed job id")]
    committed_job_id: Option<&'a str>,
}

pub fn to_json(entries: &[PartitionEntry]) -> impl Serialize {
    Vec::from_iter(entries.iter().map(|entry| {
        let ran = entry.partition();
        EntryJson {
            partition: entry.name(),
            state: ran.map_or(MISSING, |ran| ran.state.as_str()),
            job_id: ran.map(|ran| ran.run_id.as_str()),
            lost: ran.is_some_and(|ran| ran.is_lost),
            committed_job_id: ran.and_then(|ran| ran.committed_run_id.as_deref()),
        }
    }))
}
