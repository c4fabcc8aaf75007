//! The rule by which tasks fail their stage or their run.

use super::figures::TaskTotals;
use super::job_settings::CommitPolicy;
use crate::support::text;

/// Why these tasks fail their run, if they do. `cause` tells of one that did not succeed.
pub(crate) fn failure(
    tasks: TaskTotals,
    policy: CommitPolicy,
    required: Option<u64>,
    cause: Option<&str>,
) -> Option<String> {
    let mut reasons = Vec::new();
    let required = required.unwrap_or(0);
    if tasks.started < required {
        let missing = text::grouped(required - tasks.started);
        reasons.push(format!("{missing} of {} never reported", text::counted(required, "required task")));
    }
    let unsuccessful = tasks.failed + tasks.cancelled;
    let tolerates_failures = policy == CommitPolicy::Successful && tasks.succeeded > 0;
    if unsuccessful > 0 && !tolerates_failures {
        reasons.push(text::shortfall(unsuccessful, tasks.started, "task", cause));
    }
    if reasons.is_empty() {
        return None;
    }
    Some(text::clip(&reasons.join(", and "), text::ERROR_LIMIT).into_owned())
}
