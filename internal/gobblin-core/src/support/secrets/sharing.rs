//! Tells `gobblin exec` the secrets of the processes beneath it, whose stderr it stores.
//!
//! Each `exec` listens on a Unix socket in a private folder, and names it in a variable. A process that inherits the
//! variable sends its secrets there before it writes anything. They so pass from memory to memory, and only between
//! processes of one user.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Secrets;
use crate::support::sync::spawn;

/// Holds the path of the socket.
pub const VARIABLE: &str = "GOBBLIN_EXEC_SOCKET";

const TIMEOUT: Duration = Duration::from_secs(2);
/// More than the environment and the arguments of a process can hold.
const MAX_MESSAGE_BYTES: u64 = 16 << 20;

/// Sends `secrets` to the `exec` that listens on `socket`, and waits until it knows them.
pub fn send(socket: &Path, secrets: &Secrets) -> io::Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    // The variable may have come from another host, and here anyone can make a folder of that name.
    let folder = fs::symlink_metadata(socket.parent().unwrap_or(socket))?;
    if !folder.is_dir() || folder.uid() != rustix::process::geteuid().as_raw() || folder.mode() & 0o077 != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let mut stream = UnixStream::connect(socket)?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(&serde_json::to_vec(&(&secrets.in_text, &secrets.as_words, &secrets.in_names))?)?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_exact(&mut [0])
}

fn receive(mut stream: UnixStream, on_secrets: &impl Fn(Secrets)) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut message = Vec::new();
    (&stream).take(MAX_MESSAGE_BYTES).read_to_end(&mut message)?;
    let (in_text, as_words, in_names) = serde_json::from_slice(&message)?;
    on_secrets(Secrets { in_text, as_words, in_names });
    stream.write_all(&[1])
}

/// A socket in a folder of its own. Both are removed when this is dropped.
pub struct Listener {
    folder: PathBuf,
}

impl Listener {
    /// Calls `on_secrets`, on a thread of its own, for each process that sends some. That process waits meanwhile.
    pub fn start(on_secrets: impl Fn(Secrets) + Send + 'static) -> io::Result<Self> {
        // A socket's path has about 100 bytes at most, which `TMPDIR` may exceed.
        let (listener, socket) = Self::bind(&std::env::temp_dir()).or_else(|_| Self::bind(Path::new("/tmp")))?;
        spawn("secrets", move || {
            while let Ok((stream, _)) = socket.accept() {
                // The sender learns of a failure, as it gets no answer.
                let _ = receive(stream, &on_secrets);
            }
        })?;
        Ok(listener)
    }

    fn bind(parent: &Path) -> io::Result<(Self, UnixListener)> {
        let folder = std::path::absolute(parent)?.join(format!("gobblin-exec-{:016x}", fastrand::u64(..)));
        DirBuilder::new().mode(0o700).create(&folder)?;
        let listener = Self { folder };
        let socket = UnixListener::bind(listener.path())?;
        Ok((listener, socket))
    }

    /// The value for [`VARIABLE`].
    pub fn path(&self) -> PathBuf {
        self.folder.join("socket")
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path());
        let _ = fs::remove_dir(&self.folder);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn secrets_go_only_through_a_private_folder_which_does_not_stay() {
        let mut secrets = Secrets::default();
        secrets.add("hunter22");
        let (sender, received) = mpsc::channel();
        let listener = Listener::start(move |secrets| sender.send(secrets).unwrap()).unwrap();
        send(&listener.path(), &secrets).unwrap();
        assert_eq!(received.try_recv().unwrap().mask("is hunter22"), "is ***");

        let folder = listener.folder.clone();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        assert_eq!(send(&listener.path(), &secrets).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
        assert!(received.try_recv().is_err());
        drop(listener);
        assert!(!folder.exists());
    }
}
