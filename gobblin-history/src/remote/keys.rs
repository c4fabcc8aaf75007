//! The keys by which a server knows that a run's events come from the `work.dir` that started it.
//!
//! Many pipelines share a token, so that cannot tell them apart. A key is the name of an empty file, which even a full
//! disk mostly takes. Processes that start at once may each make one, so whoever replays a journal shows them all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use gobblin_journal::files::private_dir;

use super::protocol::MAX_KEYS;

const KEY_BYTES: usize = 16;

pub(super) struct Keys {
    dir: PathBuf,
    /// The one with which this process claims its runs.
    own: Option<String>,
}

impl Keys {
    pub fn new(work_dir: &Path) -> Self {
        Self { dir: work_dir.join("reporter-keys"), own: None }
    }

    /// This process's key, and then the others of its `work.dir`.
    pub fn list(&mut self) -> Result<Vec<String>, String> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let mut keys: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        keys.retain(|name| name.len() == 2 * KEY_BYTES && name.bytes().all(|byte| byte.is_ascii_hexdigit()));
        keys.sort();
        let own = match self.own.clone().or_else(|| keys.first().cloned()) {
            Some(key) => key,
            None => new_key()?,
        };
        if !keys.contains(&own) {
            // Where there is no room for this there is none for a journal. The next request tries again.
            let _ = private_dir(&self.dir).and_then(|()| File::create(self.dir.join(&own)));
        }
        keys.retain(|key| *key != own);
        keys.insert(0, own.clone());
        keys.truncate(MAX_KEYS);
        self.own = Some(own);
        Ok(keys)
    }
}

fn new_key() -> Result<String, String> {
    let mut bytes = [0; KEY_BYTES];
    // The generator of the TLS library takes 40 ms to seed, which each new pod would pay.
    getrandom::fill(&mut bytes).map_err(|error| format!("the system gives no random numbers for a key: {error}"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
