//! Processes, clocks and a collector, for every section.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use anyhow::{Context, ensure};

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    gobblin_core::support::statistics::median(values).unwrap_or(f64::NAN)
}

/// Nanoseconds of CPU that this thread has had.
pub fn thread_clock() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// A program that `scripts/bench` has built.
pub fn built(name: &str) -> anyhow::Result<PathBuf> {
    let path = std::env::current_exe()?.ancestors().nth(2).context("no target folder")?.join(name);
    ensure!(path.exists(), "{} is not built; run scripts/bench", path.display());
    Ok(path)
}

/// `program`, with nothing in its environment but `work.dir` and `variables`.
pub fn command(program: &Path, dir: &Path, variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("GOBBLIN_WORK_DIR", dir)
        .env("GOBBLIN_SHUTDOWN_TIMEOUT", "60s")
        .envs(variables.iter().copied())
        .current_dir(dir);
    command
}

/// This program again, as one of its workloads.
pub fn workload(name: &str, size: u64, dir: &Path, variables: &[(&str, &str)]) -> anyhow::Result<Measured> {
    measure(command(&std::env::current_exe()?, dir, variables).args(["workload", name, &size.to_string()]))
}

pub struct Measured {
    pub output: String,
    pub seconds: f64,
}

impl Measured {
    /// The numbers that a workload printed.
    pub fn figure(&self, index: usize) -> f64 {
        self.output.split_whitespace().nth(index).and_then(|word| word.parse().ok()).unwrap_or(f64::NAN)
    }
}

pub fn children_cpu_seconds() -> f64 {
    gobblin_otel::internal::children_usage().cpu_ms as f64 / 1000.0
}

pub fn measure(command: &mut Command) -> anyhow::Result<Measured> {
    let began = Instant::now();
    let output = command.stdin(Stdio::null()).output()?;
    let seconds = began.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(Measured { output: String::from_utf8(output.stdout)?, seconds })
}

/// Starts an OTLP/HTTP collector that accepts everything, and returns its URL.
pub fn collector() -> anyhow::Result<String> {
    Ok(recording_collector()?.0)
}

/// As [`collector`], with the body of each request that has spans.
pub fn recording_collector() -> anyhow::Result<(String, Receiver<Vec<u8>>)> {
    fn serve(mut client: TcpStream, bodies: &Sender<Vec<u8>>) -> Option<()> {
        let mut reader = BufReader::new(client.try_clone().ok()?);
        loop {
            let head: Vec<_> =
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let mut headers = head.iter().filter_map(|line| line.split_once(": "));
            let (_, length) = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-length"))?;
            let length = length.parse().ok()?;
            let mut body = vec![0; length];
            reader.read_exact(&mut body).ok()?;
            if head[0].contains("/v1/traces") {
                // Most sections do not keep the receiver.
                let _ = bodies.send(body);
            }
            client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").ok()?;
        }
    }
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    let (sender, bodies) = mpsc::channel();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let sender = sender.clone();
            std::thread::spawn(move || serve(client, &sender));
        }
    });
    Ok((url, bodies))
}
