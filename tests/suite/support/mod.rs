pub mod browser;
pub mod collector;
pub mod database;
pub mod http;
pub mod in_process;
pub mod mail;
pub mod pipeline;
pub mod pki;
pub mod proxy;
pub mod receiver;
pub mod server;
pub mod smtp;
pub mod telemetry;

use std::net::{TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Polls until `probe` gives something. The limit is there to end a broken test, not to time one.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "no `{part}` in:\n{}", text.as_ref());
}

pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

/// Every file under `dir`, as one text.
pub fn contents_under(dir: &Path) -> String {
    files_under(dir)
        .iter()
        .map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned())
        .collect()
}

/// A loopback port where nothing listens, and that no other test gets while this process lives.
pub fn free_port() -> u16 {
    // The system gives higher ports to any socket that asks, and `scripts/test` has its servers from 20,000.
    const FIRST: u32 = 10_000;
    const COUNT: u32 = 10_000;
    // Each process begins elsewhere, so that a port rests before it is used again.
    let start = std::process::id() % COUNT;
    for step in start..start + COUNT {
        let port = (FIRST + step % COUNT) as u16;
        // The UDP port of the same number is the lock, which the system frees when the process ends.
        let Ok(lock) = UdpSocket::bind(("127.0.0.1", port)) else { continue };
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            std::mem::forget(lock);
            return port;
        }
    }
    panic!("no port is free");
}

/// A file of this repository.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// The blocks of code in this language that a page of the docs has.
pub fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(project_file(page)).unwrap().replace('\r', "");
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// A value that `scripts/test` provides.
pub fn provided(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run this test through scripts/test"))
}
