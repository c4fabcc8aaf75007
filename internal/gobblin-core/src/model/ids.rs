//! Ids of runs and tasks, and the facts that place a run: when and where.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::job::JobId;
use crate::support::text::fingerprint;

const SLUG_LIMIT: usize = 64;
/// The most characters of the labels' values in an id.
const LABELS_IN_SLUG: usize = 24;

/// A name made safe as a file name on every platform. A name that had to change gains a
/// fingerprint, so that two jobs never share a folder.
pub fn slug(name: &str) -> String {
    let safe = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let is_plain = (1..=SLUG_LIMIT).contains(&name.len())
        && name.chars().all(safe)
        && !name.starts_with(['.', '-'])
        && !name.ends_with('.')
        && !is_windows_device(name);
    if is_plain {
        return name.to_owned();
    }
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem: String = words.flat_map(|word| word.chars().chain(['-'])).take(SLUG_LIMIT - 8).collect();
    stem.push_str(&format!("{:08x}", fingerprint(name) as u32));
    stem
}

/// The [`slug`] of a job. Its labels add their values and a fingerprint, so that its copies share no id and no folder.
pub fn job_slug(job: &JobId) -> String {
    if job.labels.is_empty() {
        return slug(&job.name);
    }
    let words = job.labels.iter().flat_map(|(_, value)| value.split(|c: char| !c.is_ascii_alphanumeric()));
    let words = words.filter(|word| !word.is_empty()).flat_map(|word| word.chars().chain(['-']));
    let values: String = words.take(LABELS_IN_SLUG).collect();
    format!("{}_{values}{:08x}", slug(&job.name), fingerprint(&job.identity()) as u32)
}

fn is_windows_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).to_ascii_uppercase();
    matches!(
        stem.as_bytes(),
        b"CON" | b"PRN" | b"AUX" | b"NUL" | [b'C', b'O', b'M', b'0'..=b'9'] | [b'L', b'P', b'T', b'0'..=b'9']
    )
}

/// The time in milliseconds and six random digits: sorts by time, and differs between hosts.
pub fn unique_number(start_ms: i64) -> String {
    // `fastrand` seeds from the clock and the thread id, which twin containers share.
    let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), start_ms);
    format!("{start_ms}{:06}", random % 1_000_000)
}

/// A run's number is its start times this, plus six digits.
pub const NUMBERS_PER_MS: i64 = 1_000_000;

/// A new `job_<name>_<number>`. Of two runs that this process starts in one millisecond, the second has the greater number.
pub fn run_id(job: &JobId, start_ms: i64) -> String {
    static LAST_NUMBER: AtomicI64 = AtomicI64::new(0);
    let random = (std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), start_ms) >> 1) as i64;
    let first = start_ms.saturating_mul(NUMBERS_PER_MS);
    let mut digits = 0;
    // An error only means that the last number stays.
    let _ = LAST_NUMBER.fetch_update(Relaxed, Relaxed, |last| {
        match (last / NUMBERS_PER_MS).saturating_sub(start_ms) {
            // The step is random, as a forked process goes on from the same number.
            0 => digits = (last % NUMBERS_PER_MS + 1 + random % 100) % NUMBERS_PER_MS,
            // Another thread has overtaken this one, which follows all that were in time.
            1..=1000 => {
                digits = 900_000 + random % 100_000;
                return None;
            }
            _ => digits = random % 800_000,
        }
        Some(first.saturating_add(digits))
    });
    format!("job_{}_{start_ms}{digits:06}", job_slug(job))
}

/// Stands for a run's id where a job has never run.
pub fn no_run_id(job: &JobId) -> String {
    format!("job_{}", job_slug(job))
}

/// The start that the id of a run of `job` holds, if it is one.
pub fn start_of(run_id: &str, job: &JobId) -> Option<i64> {
    let number = run_id.strip_prefix(&format!("job_{}_", job_slug(job)))?;
    let is_number = number.len() == 19 && number.bytes().all(|byte| byte.is_ascii_digit());
    if !is_number {
        return None;
    }
    number[..13].parse().ok()
}

/// A new `<run id>.w<16 hex digits>`.
pub fn worker_id(run_id: &str) -> String {
    let seed = (host(), std::process::id(), SystemTime::now());
    format!("{run_id}.w{:016x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), seed))
}

/// The run that a worker's id belongs to, unless it is the id of a run.
pub fn parent_of(id: &str) -> Option<&str> {
    let (run_id, suffix) = id.rsplit_once(".w")?;
    (suffix.len() == 16 && suffix.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(run_id)
}

/// `task_<name>_<number>_<n>`, with the run's name and number.
pub fn task_id(run_id: &str, number: u64) -> String {
    format!("task_{}_{number}", run_id.strip_prefix("job_").unwrap_or(run_id))
}

/// `time` in milliseconds since the epoch.
pub fn epoch_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// The inverse of [`epoch_ms`].
pub fn system_time(epoch_ms: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(epoch_ms.max(0) as u64)
}

/// The wall clock, in milliseconds since the epoch.
pub fn now_ms() -> i64 {
    epoch_ms(SystemTime::now())
}

/// The same in microseconds.
pub fn now_us() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}

/// This machine's name.
pub fn host() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// The file name of this program, without its extension.
pub fn program() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_stem().map_or("unknown".into(), |stem| stem.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slugs_are_single_distinct_file_names() {
        let long = "x".repeat(1000);
        let names = ["", ".", "..", "../..", "a/b", "a\\b", "a\nb", "注文", "受注", "nul", "COM1.txt", "-rf", &long];
        let slugs: std::collections::HashSet<_> = names.map(slug).into();
        assert_eq!(slugs.len(), names.len());
        for slug in slugs {
            assert!((8..=SLUG_LIMIT).contains(&slug.len()) && !slug.starts_with('-'), "{slug}");
            assert!(slug.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'), "{slug}");
        }
        assert_eq!(slug("Orders_v2.daily"), "Orders_v2.daily");
    }
}
