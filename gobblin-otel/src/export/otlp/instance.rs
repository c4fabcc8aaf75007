//! Chooses `service.instance.id`, by which a backend tells the series of processes apart.
//!
//! Processes that run at once need distinct ids, or their counters overwrite each other. A new id
//! for each process would make series without end. So a process takes the lowest number that is
//! free on its host, and holds it by a lock on a file, which the system releases however it ends.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use gobblin_core::cluster::handover::{RunContext, VARIABLE};
use gobblin_core::model::ids;
use gobblin_core::settings::Settings;
use gobblin_core::support::actor::Actor;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_journal::files::private_dir;

use super::target::{Signal, Target};
use crate::export::drain::Drain;
use crate::export::otel_env::OtelEnv;

const MAX_NUMBERS: u32 = 4096;
const DISK_TIMEOUT: Duration = Duration::from_secs(2);
const RELEASE_TIMEOUT: Duration = Duration::from_millis(100);
/// For so long, a number is not given to a second worker of the same run. A collector that is
/// scraped keeps only a series' last point, so a prompt successor would hide the first one's counts.
const REST: Duration = Duration::from_secs(60);

pub(crate) struct Instance {
    pub id: String,
    /// Held until shutdown.
    number: Mutex<Option<Number>>,
}

/// A number that this process holds by a lock on its file.
struct Number {
    value: u32,
    path: PathBuf,
    /// Whether the file names a run, for that run's next worker to read.
    is_marked: bool,
    _locked: File,
}

impl Instance {
    /// `None` if no metrics go to a collector, or if the user has given an id.
    pub fn claim(env: OtelEnv<'_>, settings: &Settings) -> Option<Self> {
        Target::of(Signal::Metrics, env)?;
        if env.given_attribute("service.instance.id").is_some() {
            return None;
        }
        let host = ids::host();
        // Other services count from 0 too, so that they do not move this one's numbers.
        let service = env.given_attribute("service.name").unwrap_or_else(ids::program);
        // Users and installations with other folders cannot see these locks, so the folder is part of the id.
        let installation = text::fingerprint(&settings.work_dir.to_string_lossy()) as u32;
        let mut prefix = format!("{host}-{installation:08x}");
        // An element of a Slurm array keeps its id in whatever order the elements start.
        if let Some(element) = env.environment.get("SLURM_ARRAY_TASK_ID") {
            prefix = format!("{prefix}-element{element}");
        }
        let scope = text::fingerprint(&format!("{prefix} {service}"));
        let folder = settings.work_dir.join("instances").join(format!("{scope:016x}"));
        let inherited = env.environment.get(VARIABLE).and_then(|text| text.parse::<RunContext>().ok());
        let run_id = inherited.map(|context| context.run_id).unwrap_or_default();

        // A disk that hangs must not keep the pipeline from starting.
        let disk = Actor::start("instance", folder).ok();
        let taken = disk.and_then(|disk| disk.ask(DISK_TIMEOUT, move |folder| take_number(folder, &run_id)));
        match taken {
            Some(Ok(number)) => {
                Some(Self { id: format!("{prefix}-{}", number.value), number: Mutex::new(Some(number)) })
            }
            // A process's id is distinct too, though it does not repeat.
            _ => Some(Self { id: format!("{prefix}-pid{}", std::process::id()), number: Mutex::new(None) }),
        }
    }
}

/// Locks the first free file in `folder`. Each holds the id of the run whose worker had it last.
fn take_number(folder: &Path, run_id: &str) -> io::Result<Number> {
    private_dir(folder)?;
    for value in 0..MAX_NUMBERS {
        let path = folder.join(value.to_string());
        let mut file = fs::OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => continue,
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let metadata = file.metadata()?;
        // Its last holder has removed it since it was opened, so another process can make it anew.
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::nlink(&metadata) == 0 {
            continue;
        }
        let mut last_run = Vec::new();
        file.read_to_end(&mut last_run)?;
        let is_resting = metadata.modified()?.elapsed().unwrap_or_default() < REST;
        if !run_id.is_empty() && last_run == run_id.as_bytes() && is_resting {
            continue;
        }
        // On a full disk the lock still does its work.
        let _ = overwrite(&mut file, run_id);
        return Ok(Number { value, path, is_marked: !run_id.is_empty(), _locked: file });
    }
    Err(io::Error::other("every number is taken"))
}

fn overwrite(file: &mut File, text: &str) -> io::Result<()> {
    file.set_len(0)?;
    file.rewind()?;
    file.write_all(text.as_bytes())
}

impl Number {
    fn release(self) {
        if cfg!(unix) && !self.is_marked {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Drain for Instance {
    fn close(&self) {}

    fn is_done(&self) -> bool {
        true
    }

    fn stop(&self) -> Vec<String> {
        let Some(number) = lock(&self.number).take() else { return Vec::new() };
        // A disk that hangs must not keep the pipeline from ending either.
        if let Ok(disk) = Actor::start("instance", Some(number)) {
            disk.ask(RELEASE_TIMEOUT, |number| number.take().map(Number::release));
        }
        Vec::new()
    }
}
