//! Each job's rules for alerts.

use std::collections::BTreeSet;

use super::channel;
use super::database::{self, DatabaseSettings};
use super::features::Features;
use super::keys::plain_name;
use super::values::{self, Values, duration, flag, interval, one_of, whole};
use crate::model::{AlertRules, Expectation, MAIL_CHANNEL};

const WHEN: &str = "alert.when.";
const MAX_CONDITIONS: usize = 50;
const AFTER: &str = "job.after";
const MAX_UPSTREAM_JOBS: usize = 50;

/// A rule that is in use: its key, and whether it needs earlier runs.
pub(super) type RuleInUse = (String, bool);

impl AlertRules {
    /// Reads the rules, and lists those in use.
    pub(super) fn read(values: &mut Values, features: Features) -> (Self, Vec<RuleInUse>) {
        let cron = values.get("alert.expected.cron", features.check_cron).map(Expectation::Cron);
        let every = values.get("alert.expected.every", interval).map(Expectation::Every);
        // A job's own schedule wins over a general one of the other form.
        let is_own = |key| values.entry(key).is_some_and(|entry| entry.job.is_some());
        let prefers_every = is_own("alert.expected.every") && !is_own("alert.expected.cron");
        let mut rules = Self {
            max_failures: values.get("job.max.failures", whole).filter(|_| values.entry("job.max.failures").is_some()),
            min_records: values.get("alert.min.records", whole),
            volume_drop: values.get("alert.volume.drop", fraction),
            max_duration: values.get("alert.max.duration", interval),
            stall_after: values.get("alert.stall.after", interval),
            expected: if prefers_every { every.or(cron) } else { cron.or(every) },
            zone: values.get("alert.expected.zone", features.check_zone),
            grace: values.get("alert.expected.grace", duration),
            deadline: values.get("alert.deadline.cron", features.check_cron),
            success_within: values.get("alert.success.within", interval),
            after: values.get(AFTER, job_names).unwrap_or_default(),
            remind_every: values.get("alert.remind.every", interval),
            usual_by_weekday: values.get("alert.usual.by", one_of(&[("run", false), ("weekday", true)])) == Some(true),
            channels: read_channels(values),
            repeat_interval: values.get("alert.repeat.interval", duration),
            cancelled: values.get("alert.cancelled", flag).filter(|_| values.entry("alert.cancelled").is_some()),
            withdrawn: withdrawn(values),
            when: Default::default(),
        };
        if !rules.usual_by_weekday && values.entry("alert.usual.by").is_some() {
            rules.withdrawn.push("alert.usual.by".into());
        }
        let fixed = [
            ("alert.volume.drop", rules.volume_drop.is_some(), true),
            ("alert.expected.every", matches!(rules.expected, Some(Expectation::Every(_))), true),
            ("alert.expected.cron", matches!(rules.expected, Some(Expectation::Cron(_))), true),
            ("alert.deadline.cron", rules.deadline.is_some(), true),
            ("alert.success.within", rules.success_within.is_some(), true),
            (AFTER, !rules.after.is_empty(), true),
            ("alert.remind.every", rules.remind_every.is_some(), true),
            ("alert.min.records", rules.min_records.is_some(), false),
            ("alert.max.duration", rules.max_duration.is_some(), false),
            ("alert.stall.after", rules.stall_after.is_some(), false),
        ];
        let in_use = fixed.into_iter().filter(|(_, is_in_use, _)| *is_in_use);
        let mut in_use: Vec<_> = in_use.map(|(key, _, needs_history)| (key.to_owned(), needs_history)).collect();
        in_use.extend(rules.read_conditions(values, features));
        (rules, in_use)
    }

    fn read_conditions(&mut self, values: &mut Values, features: Features) -> Vec<RuleInUse> {
        let mut in_use = Vec::new();
        for key in values.index.keys_under(values.section, WHEN) {
            let name = &key[WHEN.len()..];
            let check = |text: &str| {
                channel::check_name(name)?;
                Ok((text.to_owned(), (features.check_condition)(text)?))
            };
            let Some((text, needs_history)) = values.get(key, check) else { continue };
            if self.when.len() == MAX_CONDITIONS {
                values.fault(key, format_args!("a job may have {MAX_CONDITIONS} such rules; remove some"));
                break;
            }
            self.when.insert(name.to_owned(), text);
            in_use.push((key.to_owned(), needs_history));
        }
        in_use
    }
}

/// The rules that have an empty value, and the switch of mail if it is turned off in so many words.
fn withdrawn(values: &Values) -> Vec<String> {
    const MAIL: &str = "email.alert.enabled";
    let mut keys = values.index.keys_under(values.section, "alert.");
    keys.extend(values.index.keys_under(values.section, AFTER).into_iter().filter(|key| *key == AFTER));
    keys.retain(|key| values.entry(key).is_none() && !key.starts_with("alert.channel."));
    keys.extend(values.entry(MAIL).filter(|entry| flag(&entry.value) == Ok(false)).map(|_| MAIL));
    keys.into_iter().map(String::from).collect()
}

/// A name that is not set up is only doubtful, as a channel's secret may be kept from some hosts.
fn read_channels(values: &mut Values) -> Option<Vec<String>> {
    const KEY: &str = "alert.channels";
    const NONE: &str = "none";
    let mut names: Vec<_> = values::items(&values.text(KEY)?).map(plain_name).collect();
    let known = channel::names(values);
    names.retain(|name| name != NONE || known.contains(NONE));
    // A server has channels of its own, and says which of these it lacks.
    if values.entry(database::URL).is_some_and(|url| DatabaseSettings::names_server(&url.value)) {
        return Some(names);
    }
    let entry = values.entry(KEY)?;
    for name in names.iter().filter(|name| *name != MAIL_CHANNEL && !known.contains(name.as_str())) {
        values.findings.warn(format!(
            "{entry} names `{name}`, which is not set up, so no alert goes there; correct the name, or set \
             alert.channel.{name}.type and its URL"
        ));
    }
    Some(names)
}

fn job_names(text: &str) -> Result<Vec<String>, String> {
    let names = BTreeSet::from_iter(values::items(text));
    if names.len() > MAX_UPSTREAM_JOBS {
        return Err(format!("a job may come after {MAX_UPSTREAM_JOBS} others; name fewer, or make them copies of one"));
    }
    if let Some(name) = names.iter().find(|name| name.contains('*') || (name.contains('{') && name.contains('='))) {
        return Err(format!(
            "`{name}` has labels or `*`; give each job's plain name, as the job's own labels pick the copy"
        ));
    }
    Ok(names.into_iter().map(String::from).collect())
}

fn fraction(text: &str) -> Result<f64, String> {
    let fraction = text.parse().ok().filter(|&fraction: &f64| fraction > 0.0 && fraction < 1.0);
    fraction.ok_or_else(|| format!("`{text}` is not a fraction between 0 and 1; write 0.5 for a drop by half"))
}
