//! The figures of a message's run.

use std::sync::Arc;

use gobblin_alerts::Figures;
use gobblin_core::model::RunRecord;
use gobblin_core::model::report::{self, StageReport};
use gobblin_core::support::text;

use super::{Message, NAME_IN_SUBJECT, time};

const STAGES_SHOWN: usize = 12;

/// One line of the summary.
pub struct Fact {
    pub label: &'static str,
    pub value: String,
    pub usual: Option<String>,
}

/// A line for each stage. Of many, those that did not succeed are shown first.
fn stage_facts(run: &Arc<RunRecord>) -> Vec<Fact> {
    let report = report::without_tasks(run.clone());
    let mut stages: Vec<_> = report.stages().iter().collect();
    if stages.len() > STAGES_SHOWN {
        stages.sort_by_key(|stage| stage.state().is_success());
    }
    let line = |stage: &StageReport| {
        let attempt = if stage.attempt() > 1 { format!(", attempt {}", stage.attempt()) } else { String::new() };
        let name = text::printable(stage.name());
        let records = text::counted(stage.records(), "record");
        let duration = text::duration(stage.duration());
        format!("{}: {}, {records} in {duration}{attempt}", text::clip(&name, NAME_IN_SUBJECT), stage.state())
    };
    let mut lines: Vec<_> = stages.iter().take(STAGES_SHOWN).map(|stage| line(stage)).collect();
    if stages.len() > STAGES_SHOWN {
        lines.push(format!("and {} more", stages.len() - STAGES_SHOWN));
    }
    lines.into_iter().map(|value| Fact { label: "Stage", value, usual: None }).collect()
}

impl Message {
    pub fn facts(&self) -> Vec<Fact> {
        let plain = |label, value| Fact { label, value, usual: None };
        let mut facts = Vec::new();
        let labels = &self.notice.job.labels;
        facts.extend((!labels.is_empty()).then(|| plain("Labels", labels.to_string())));
        let of_run = self.notice.run.as_ref().and_then(|run| run.partition.as_deref());
        facts.extend(of_run.or(self.partition()).map(|name| plain("Partition", name.to_owned())));
        let version = match (self.version(), self.good_version()) {
            (Some(version), Some(good)) => Some(format!("{version}, and the last good run had {good}")),
            (None, Some(good)) => Some(format!("unknown, and the last good run had {good}")),
            (version, None) => version.map(|version| version.to_string()),
        };
        facts.extend(version.map(|version| plain("Version", version)));
        let Some(run) = &self.notice.run else { return facts };
        let figure = |label, value, of: fn(Figures) -> u64, show: fn(u64) -> String| Fact {
            label,
            value: show(value),
            usual: self.notice.usual.map(of).map(show),
        };
        let mut records = figure("Records", run.progress.counts.records, |usual| usual.records, text::grouped);
        records.value += &run.progress.sum_note(|counts| counts.records);
        let mut bytes = figure("Bytes", run.progress.counts.bytes, |usual| usual.bytes, text::size);
        bytes.value += &run.progress.sum_note(|counts| counts.bytes);
        let duration = figure("Duration", run.progress.duration_ms, |usual| usual.duration_ms, text::milliseconds);
        facts.extend(stage_facts(run));
        facts.extend([records, bytes, duration]);
        facts.extend([
            plain("Tasks", run.progress.task_outcomes()),
            plain("Started", time(run.start_ms)),
            plain("Host", run.host.clone()),
            plain("Run", run.id.to_string()),
        ]);
        facts.extend(run.trace_id.clone().map(|id| plain("Trace", id)));
        facts
    }

    /// A line for each of [`Self::facts`].
    pub fn figures(&self) -> Vec<String> {
        let line = |Fact { label, value, usual }| {
            let usual = usual.map(|usual| format!(" (usually {usual})")).unwrap_or_default();
            format!("{label}: {}{usual}", text::printable(&value))
        };
        self.facts().into_iter().map(line).collect()
    }
}
