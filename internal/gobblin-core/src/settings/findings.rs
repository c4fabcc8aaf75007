//! The faults and warnings that come up while settings are read.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use crate::support::secrets::Secrets;
use crate::support::text;

/// A generated file may repeat one mistake thousands of times. Lines past this many are counted.
const MAX_LISTED: usize = 50;

#[derive(Default)]
pub(super) struct Findings {
    /// Faults that concern every job.
    faults: Vec<String>,
    /// Faults in one job's own settings, which must not stop other jobs.
    job_faults: Vec<String>,
    warnings: BTreeSet<String>,
    seen: HashSet<String>,
}

impl Findings {
    /// Notes a fault once. `job` is the job whose own settings have it, if any.
    pub fn fault(&mut self, job: Option<&str>, fault: String) {
        if self.seen.contains(&fault) {
            return;
        }
        let (list, fault) = match job {
            Some(job) => (&mut self.job_faults, format!("job `{job}`: {fault}")),
            None => (&mut self.faults, fault),
        };
        if self.seen.insert(fault.clone()) {
            list.push(fault);
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.insert(warning);
    }

    pub fn has_general_fault(&self) -> bool {
        !self.faults.is_empty()
    }

    pub fn printable_faults(&self, secrets: &Secrets) -> Vec<String> {
        printable(self.faults.iter().chain(&self.job_faults), "fault", secrets)
    }

    pub fn printable_warnings(&self, secrets: &Secrets) -> Vec<String> {
        printable(self.warnings.iter(), "warning", secrets)
    }

    pub fn to_error(&self, secrets: &Secrets) -> SettingsError {
        SettingsError {
            count: self.faults.len() + self.job_faults.len(),
            faults: self.printable_faults(secrets),
            warnings: self.printable_warnings(secrets),
        }
    }
}

fn printable<'a>(mut lines: impl Iterator<Item = &'a String>, noun: &str, secrets: &Secrets) -> Vec<String> {
    let mut listed = Vec::new();
    for line in lines.by_ref().take(MAX_LISTED) {
        listed.push(text::printable(&secrets.clean(line, text::VALUE_LIMIT)).into_owned());
    }
    let unlisted = lines.count() as u64;
    if unlisted > 0 {
        listed.push(format!("the settings have {}", text::counted(unlisted, &format!("more {noun}"))));
    }
    listed
}

/// Every fault in the settings, each with its key, its source and the fix.
#[derive(Debug)]
pub struct SettingsError {
    count: usize,
    faults: Vec<String>,
    /// A mistyped key may be what a fault comes from.
    warnings: Vec<String>,
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the monitoring settings have {}:", text::counted(self.count as u64, "fault"))?;
        for fault in &self.faults {
            write!(f, "\n  - {fault}")?;
        }
        for warning in &self.warnings {
            write!(f, "\n  Also, {warning}")?;
        }
        Ok(())
    }
}

impl std::error::Error for SettingsError {}
