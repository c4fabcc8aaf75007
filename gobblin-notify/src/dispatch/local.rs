//! The rows of alerts in `work.dir`, where history is off or out of reach. Each job has one file.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gobblin_alerts::{AlertStore, Change, Delivery, JobAlerts, News, Storage, StoreResult, TimedRun};
use gobblin_core::model::{JobId, RunRecord, Subscriber, TaskRecord};
use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::signals::without_file_size_signal;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text::fingerprint;
use gobblin_journal::files::{private_dir, replace_private_file};
use serde::{Deserialize, Serialize};

use super::clock::{Clock, SystemClock};
use super::files::files_named;
use super::{marks, released};

/// No channel's name has a dot, and an earlier release kept a folder for each channel beside this one.
const FOLDER: &str = "jobs.v2";
const EXTENSION: &str = ".json";
/// The lock is held only while a file is rewritten. A process that keeps it longer has been paused.
const LOCK_WAIT: Duration = Duration::from_secs(2);
const MAX_APPLIED: usize = 300;
const MAX_PAST: usize = 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct JobFile {
    job: JobAlerts,
    /// The key and the time of the latest endings and alarms. Each channel brings them, and only the first counts.
    applied: Vec<(u64, i64)>,
    /// The time of the last that has left that list.
    applied_until_ms: i64,
}

impl JobFile {
    fn merge(&mut self, rows: &JobAlerts) {
        rows.channels().iter().for_each(|name| self.job.merge(rows, name));
    }
}

/// What the names of a job's files start with.
fn stem_of(job: &JobId) -> String {
    format!("{:016x}", fingerprint(&job.identity()))
}

/// Rows that the disk would not take. An alert must go all the same.
struct Unsaved {
    file: JobFile,
    /// What the disk had then, to tell whether another process has written since.
    stored: Option<JobFile>,
    /// The marks that were left for them.
    marks: BTreeSet<String>,
}

/// Replaces a file whole, or not at all.
pub(super) type WriteFile = Box<dyn Fn(&Path, &[u8]) -> io::Result<()> + Send + Sync>;

/// A handle to the files.
#[derive(Clone)]
pub struct LocalStore(Arc<Shared>);

struct Shared {
    work_dir: PathBuf,
    dir: PathBuf,
    clock: Arc<dyn Clock>,
    diagnostics: Arc<Diagnostics>,
    write: WriteFile,
    unsaved: Mutex<HashMap<JobId, Unsaved>>,
}

impl LocalStore {
    pub fn new(settings: &Settings, diagnostics: &Arc<Diagnostics>) -> Self {
        let write = |path: &Path, json: &[u8]| without_file_size_signal(|| replace_private_file(path, json));
        Self::with(&settings.work_dir, Arc::new(SystemClock), Box::new(write), diagnostics)
    }

    pub(super) fn with(
        work_dir: &Path,
        clock: Arc<dyn Clock>,
        write: WriteFile,
        diagnostics: &Arc<Diagnostics>,
    ) -> Self {
        let dir = work_dir.join("alerts").join(FOLDER);
        Self(Arc::new(Shared {
            work_dir: work_dir.into(),
            dir,
            clock,
            diagnostics: diagnostics.clone(),
            write,
            unsaved: Mutex::default(),
        }))
    }

    pub(super) fn clock(&self) -> Arc<dyn Clock> {
        self.0.clock.clone()
    }

    pub(super) fn senders_dir(&self) -> PathBuf {
        self.0.dir.with_file_name("senders.v2")
    }

    /// Makes the folder while there is room for one, and takes in marks and the files of an earlier release.
    pub fn prepare(&self) {
        // A folder that cannot be made shows with the first file.
        let _ = private_dir(&self.0.dir);
        for (stem, marks) in marks::read(&self.0.dir) {
            if let Some(job) = marks::job_of(&marks).filter(|job| stem_of(job) == stem) {
                self.hand_over(&job);
            }
        }
        for (path, rows) in released::files(&self.0.work_dir) {
            match rows {
                Ok(rows) => {
                    let merge = |rows: &JobAlerts| {
                        self.change_file(&rows.name, Some(rows.storage), |file| file.merge(rows));
                        self.is_saved(&rows.name)
                    };
                    if rows.as_ref().is_none_or(merge) {
                        // If it stays, it is taken in again, which changes nothing.
                        let _ = fs::remove_file(path);
                    }
                }
                Err(error) => self.warn_of_damage(&path, &error),
            }
        }
    }

    fn path(&self, job: &JobId) -> PathBuf {
        self.0.dir.join(stem_of(job) + EXTENSION)
    }

    fn warn_of_damage(&self, path: &Path, error: &io::Error) {
        let warning = format_args!("the alerts in {} cannot be read: {error}; remove the file", path.display());
        self.0.diagnostics.warn_once(&path.to_string_lossy(), warning);
    }

    fn read(&self, path: &Path) -> Option<JobFile> {
        let read = fs::read(path).and_then(|json| Ok(serde_json::from_slice::<JobFile>(&json)?));
        match read {
            Ok(file) => Some(file),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => None,
            Err(error) => {
                self.warn_of_damage(path, &error);
                None
            }
        }
    }

    /// Every job that has a file, by name.
    pub fn jobs(&self) -> Vec<JobAlerts> {
        let paths = files_named(&self.0.dir, |name| name.ends_with(EXTENSION));
        let mut files: HashMap<_, _> =
            paths.iter().filter_map(|path| self.read(path)).map(|file| (file.job.name.clone(), file)).collect();
        files.extend(lock(&self.0.unsaved).iter().map(|(job, unsaved)| (job.clone(), unsaved.file.clone())));
        let now_ms = self.0.clock.now_ms();
        let mut jobs: Vec<_> = files.into_values().map(|file| JobAlerts { now_ms, ..file.job }).collect();
        jobs.sort_by(|a, b| a.name.cmp(&b.name));
        jobs
    }

    /// Whether the job's last change is on the disk.
    pub(super) fn is_saved(&self, job: &JobId) -> bool {
        !lock(&self.0.unsaved).contains_key(job)
    }

    /// Makes whatever is kept here of a job that has history ready to be taken in there. Returns whether there is any.
    pub(super) fn hand_over(&self, job: &JobId) -> bool {
        let has_any = self.path(job).exists() || !self.marks(job).is_empty();
        if has_any {
            self.change_file(job, Some(Storage::Provisional), |_| {});
        }
        has_any
    }

    /// Applies an ending or an alarm to its job's rows, unless another channel has done so.
    pub(super) fn observe(&self, run: &Arc<RunRecord>, tasks: &[Arc<TaskRecord>], own: &Subscriber) -> JobAlerts {
        let mut subscribers = run.settings.subscribers();
        subscribers.retain(|subscriber| subscriber.name != own.name);
        subscribers.push(own.clone());
        let storage = if run.settings.history { Storage::Provisional } else { Storage::Local };
        self.change_file(&run.job, Some(storage), |file| {
            let key = News::key(run);
            file.applied_until_ms = file.applied_until_ms.min(file.job.now_ms);
            let is_forgotten = file.applied.len() == MAX_APPLIED && run.last_ms() < file.applied_until_ms;
            if is_forgotten || file.applied.iter().any(|(applied, _)| *applied == key) {
                return file.job.catch_up(std::slice::from_ref(own));
            }
            if file.applied.len() == MAX_APPLIED {
                file.applied_until_ms = file.applied.remove(0).1;
            }
            file.applied.push((key, run.last_ms()));
            file.job.observe(&TimedRun::by_own_clock(run.clone()), &subscribers);
            file.job.attach_tasks(&run.id, tasks);
        })
    }

    /// Changes a job's rows, which it makes if there are none.
    pub fn change_job(&self, job: &JobId, change: impl FnOnce(&mut JobAlerts)) -> JobAlerts {
        self.change_file(job, None, |file| change(&mut file.job))
    }

    fn change_file(&self, job: &JobId, storage: Option<Storage>, change: impl FnOnce(&mut JobFile)) -> JobAlerts {
        let mut unsaved = lock(&self.0.unsaved);
        let folder_lock = self.lock_folder();
        let now_ms = self.0.clock.now_ms();
        let stored = self.read(&self.path(job));
        let blank = || JobFile {
            job: JobAlerts::new(job.clone(), Storage::Provisional, now_ms),
            applied: Vec::new(),
            applied_until_ms: 0,
        };
        let own = unsaved.remove(job);
        let mut file = own.as_ref().map(|own| &own.file).or(stored.as_ref()).cloned().unwrap_or_else(blank);
        file.job.now_ms = now_ms;
        file.job.storage = storage.unwrap_or(file.job.storage);
        if let Some(theirs) = stored.as_ref().filter(|_| own.as_ref().is_some_and(|own| own.stored != stored)) {
            file.merge(&theirs.job);
        }
        let found = self.marks(job);
        let own_marks = own.map(|own| own.marks).unwrap_or_default();
        file.job.merge_marks(found.difference(&own_marks).map(String::as_str));
        change(&mut file);
        let past = file.job.alerts.iter().filter(|alert| !alert.is_open()).count();
        file.job.alerts.extract_if(.., |alert| !alert.is_open()).take(past.saturating_sub(MAX_PAST)).for_each(drop);

        let changed = file.job.clone();
        // The time is not stored.
        file.job.now_ms = 0;
        let saved = match &folder_lock {
            _ if stored.as_ref() == Some(&file) => Ok(()),
            Ok(_) => self.save(&file),
            Err(cause) => Err(io::Error::other(*cause)),
        };
        let marks = if saved.is_ok() { BTreeSet::new() } else { marks_for(&file.job, stored.as_ref()) };
        marks::replace(&self.0.dir, &stem_of(job), &found, &marks);
        if let Err(error) = saved {
            let warning =
                format_args!("alerts cannot be kept in {}, and may be sent twice: {error}", self.0.dir.display());
            self.0.diagnostics.warn_once("alert files", warning);
            unsaved.insert(job.clone(), Unsaved { file, stored, marks });
        }
        changed
    }

    fn save(&self, file: &JobFile) -> io::Result<()> {
        let path = self.path(&file.job.name);
        if file.job.storage == Storage::Local || !file.job.channels().is_empty() {
            return (self.0.write)(&path, &serde_json::to_vec(file)?);
        }
        match fs::remove_file(path) {
            Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Err(error),
            _ => Ok(()),
        }
    }

    fn marks(&self, job: &JobId) -> BTreeSet<String> {
        marks::read(&self.0.dir).remove(&stem_of(job)).unwrap_or_default()
    }

    /// Fails if another process holds the lock, as that will overwrite whatever is saved now.
    fn lock_folder(&self) -> Result<Option<File>, &'static str> {
        // Where there can be no lock, a message may at worst go twice.
        let Ok(file) = private_dir(&self.0.dir).and_then(|()| File::create(self.0.dir.join("lock"))) else {
            return Ok(None);
        };
        let began = Instant::now();
        while matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            if began.elapsed() >= LOCK_WAIT {
                return Err("a process that has been paused holds their lock");
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(Some(file))
    }
}

/// The marks for what `job` has and `stored` lacks.
fn marks_for(job: &JobAlerts, stored: Option<&JobFile>) -> BTreeSet<String> {
    let mut marks = &job.marks() - &stored.map(|stored| stored.job.marks()).unwrap_or_default();
    if job.storage == Storage::Provisional && !marks.is_empty() {
        marks.extend(marks::spell(&job.name));
    }
    marks
}

impl AlertStore for LocalStore {
    fn change(&mut self, jobs: &[JobId], change: &Change) -> StoreResult<Vec<JobAlerts>> {
        Ok(jobs.iter().map(|job| self.change_job(job, |job| change(job))).collect())
    }

    fn deliveries(&mut self, channel: &str) -> StoreResult<(Vec<Delivery>, i64)> {
        let rows = self.jobs().into_iter().flat_map(|job| job.deliveries).filter(|row| row.channel == channel);
        Ok((rows.collect(), self.0.clock.now_ms()))
    }
}
