//! The secrets that may turn up in the program's output: its own, and those of the steps beneath it.
//!
//! That output goes on to any `exec` above this one, which stores it too, and so is told of them. Where it is out of
//! reach, as on another host or under another user, they are masked in what is passed on.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use gobblin_core::cluster::handover::RunContext;
use gobblin_core::support::environment::Environment;
use gobblin_core::support::secrets::Secrets;
#[cfg(unix)]
use gobblin_core::support::secrets::sharing::{self, Listener};
use gobblin_core::support::sync::lock;

/// A line with no end is held back for so many bytes at most.
const MAX_HELD_BYTES: usize = 64 << 10;

/// What becomes of this process's stderr.
#[derive(Default)]
enum Above {
    #[default]
    Nothing,
    /// An `exec` stores it, and listens on this socket.
    #[cfg(unix)]
    Listening(std::path::PathBuf),
    /// An `exec` may store it, but only the handover has come here, as through `ssh`.
    OutOfReach,
}

#[derive(Default)]
pub struct OutputSecrets {
    known: Mutex<Secrets>,
    above: Above,
    /// Whether an `exec` above may store a secret that it has not been told of.
    masks_output: AtomicBool,
}

impl OutputSecrets {
    pub fn new(own: &Secrets, environment: &Environment, inherited: Option<&RunContext>) -> Arc<Self> {
        let secrets = Self { above: above(environment, inherited), ..Self::default() };
        secrets.add(own);
        Arc::new(secrets)
    }

    pub fn known(&self) -> MutexGuard<'_, Secrets> {
        lock(&self.known)
    }

    fn add(&self, secrets: &Secrets) {
        self.known().extend(secrets);
        let is_safe = match &self.above {
            Above::Nothing => true,
            #[cfg(unix)]
            Above::Listening(socket) => sharing::send(socket, secrets).is_ok(),
            Above::OutOfReach => secrets.is_empty(),
        };
        self.masks_output.fetch_or(!is_safe, Relaxed);
    }

    /// Takes the secrets of the steps beneath, which find the listener by one more of `variables`.
    #[cfg(unix)]
    pub fn listen(self: &Arc<Self>, variables: &mut Vec<(&str, std::ffi::OsString)>) -> Option<Listener> {
        let secrets = self.clone();
        let listener = Listener::start(move |told| secrets.add(&told)).ok();
        // Steps that find no socket there mask their own output.
        let path = listener.as_ref().map_or("/dev/null".into(), Listener::path);
        variables.push((sharing::VARIABLE, path.into()));
        listener
    }

    /// Takes what may be passed on from the start of `output`. Without `is_last`, an unfinished line may stay.
    pub fn take_passable(&self, output: &mut Vec<u8>, is_last: bool) -> Vec<u8> {
        if !self.masks_output.load(Relaxed) {
            return std::mem::take(output);
        }
        // A secret that is cut in two could not be masked.
        let mut end = memchr::memrchr2(b'\n', b'\r', output).map_or(0, |at| at + 1);
        if is_last {
            end = output.len();
        } else if output.len() - end > MAX_HELD_BYTES {
            end += memchr::memrchr(b' ', &output[end..]).map_or(output.len() - end, |at| at + 1);
        }
        let secrets = self.known();
        let mut masked = Vec::with_capacity(end);
        for chunk in output[..end].utf8_chunks() {
            masked.extend(secrets.mask_known(chunk.valid()).bytes());
            masked.extend(chunk.invalid());
        }
        output.drain(..end);
        masked
    }
}

#[cfg_attr(not(unix), allow(unused_variables))]
fn above(environment: &Environment, inherited: Option<&RunContext>) -> Above {
    #[cfg(unix)]
    if let Some(socket) = environment.get(sharing::VARIABLE) {
        return Above::Listening(socket.into());
    }
    let may_be_of_exec = inherited.is_some_and(|run| run.rules != 0 || run.step.is_some());
    if may_be_of_exec { Above::OutOfReach } else { Above::Nothing }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_the_output_is_cut_only_its_secrets_are_masked() {
        let secrets = OutputSecrets { masks_output: true.into(), ..OutputSecrets::default() };
        secrets.known().add("hunter22");
        let stream = b"\xff hunter22 refused\r\ntoken=other\nhunter22";
        for size in 1..stream.len() {
            let mut output = Vec::new();
            let mut passed = Vec::new();
            for chunk in stream.chunks(size) {
                output.extend(chunk);
                passed.extend(secrets.take_passable(&mut output, false));
            }
            passed.extend(secrets.take_passable(&mut output, true));
            assert_eq!(passed, b"\xff *** refused\r\ntoken=other\n***");
        }
    }
}
