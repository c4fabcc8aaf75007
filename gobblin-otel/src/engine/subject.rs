//! What a run is of: its job and its partition.

use std::sync::Arc;

use gobblin_core::cluster::handover::RunContext;
use gobblin_core::model::{JobId, MAX_LABEL_VALUE_LEN};
use gobblin_core::support::text;

use super::services::Services;

pub(crate) struct RunSubject {
    pub job: JobId,
    pub partition: Option<Arc<str>>,
}

impl RunSubject {
    /// That of another process's run.
    pub fn of(context: &RunContext) -> Self {
        Self { job: context.job.clone(), partition: context.partition.clone() }
    }

    /// What the program has given, as it is stored. Whatever has to change for that is said once.
    pub fn checked(services: &Services, name: &str, labels: &[(String, String)], partition: Option<&str>) -> Self {
        let Services { settings, diagnostics, .. } = services;
        let (job, mut problems) = settings.job_id(name, labels);
        let partition = partition.map(|partition| diagnostics.secrets().name(partition.trim()));
        match &partition {
            Some(partition) if partition.is_empty() => {
                problems.push("its partition is empty, so the run has none; give a date or a name".to_owned());
            }
            Some(partition) if partition.len() > MAX_LABEL_VALUE_LEN => {
                problems.push(format!("its partition is cut; keep it within {MAX_LABEL_VALUE_LEN} bytes"));
            }
            _ => {}
        }
        for problem in problems {
            diagnostics.warn_once(&problem, format_args!("job `{}`: {problem}", job.name));
        }
        if let Some(conflict) = settings.conflict_of_sections(&job.name) {
            diagnostics.warn_once("rival sections", conflict);
        }
        let partition = partition.filter(|partition| !partition.is_empty());
        let partition = partition.map(|partition| text::clip(&partition, MAX_LABEL_VALUE_LEN).into());
        // The jobs beneath `gobblin exec --partition` work on that partition, but a job that submits its own next run does not.
        let wrapper = services.inherited.run.as_ref().filter(|run| run.rules != 0 && run.job.name != job.name);
        Self { partition: partition.or_else(|| wrapper?.partition.clone()), job }
    }
}
