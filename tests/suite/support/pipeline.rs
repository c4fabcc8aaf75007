//! Runs the `pipeline` program in a scratch folder, with an environment of the test's choosing.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

/// Clones share the folder.
#[derive(Clone)]
pub struct Sandbox {
    dir: Arc<TempDir>,
    variables: BTreeMap<String, OsString>,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self { dir: Arc::new(TempDir::new().unwrap()), variables: BTreeMap::new() };
        // The long timeout keeps a busy machine from failing tests of other things.
        sandbox
            .set("work.dir", sandbox.path("work"))
            .set("job.history.store.enabled", "false")
            .set("shutdown.timeout", "60s")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn env(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut sandbox = self.clone();
        sandbox.variables.insert(name.into(), value.as_ref().into());
        sandbox
    }

    pub fn set(&self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.env(&format!("GOBBLIN_{}", key.to_uppercase().replace('.', "_")), value)
    }

    /// Writes a settings file, and makes it the only one.
    pub fn config(&self, name: &str, text: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.path(name), text).unwrap();
        self.env("GOBBLIN_CONFIG", self.path(name))
    }

    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&self.variables).current_dir(self.dir.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(unix)]
        restore_ignored_signals(&mut command);
        command
    }

    pub fn launch(&self, mut command: Command) -> Running {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (BufReader::new(child.stdout.take().unwrap()), child.stderr.take().unwrap());
        let stderr = Some(std::thread::spawn(|| std::io::read_to_string(stderr).unwrap()));
        Running { child, stdout, printed: String::new(), stderr, _dir: self.dir.clone() }
    }

    pub fn spawn(&self, script: &[&str]) -> Running {
        self.launch(self.command(env!("CARGO_BIN_EXE_pipeline"), script))
    }

    pub fn run(&self, script: &[&str]) -> Finished {
        self.spawn(script).finish()
    }

    pub fn spawn_gobblin(&self, arguments: &[&str]) -> Running {
        self.launch(self.command(gobblin_program(), arguments))
    }

    pub fn gobblin(&self, arguments: &[&str]) -> Finished {
        self.spawn_gobblin(arguments).finish()
    }

    /// What a query prints with `--json`.
    #[track_caller]
    pub fn query(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.gobblin(&[arguments, &["--json"]].concat()).code(0).stdout).unwrap()
    }

    /// Runs the pipeline until it waits, in an open task with one record.
    pub fn start(&self, script: &[&str]) -> Running {
        let mut running = self.spawn(&[script, &["end=wait"]].concat());
        while running.line() != "waiting" {}
        running
    }

    /// Lets it start shells and the project's own programs by name.
    pub fn with_path(&self) -> Self {
        let built = gobblin_program().with_file_name("");
        let inherited = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>();
        self.env("PATH", std::env::join_paths([built.join("examples"), built].into_iter().chain(inherited)).unwrap())
    }
}

/// `nohup`, or a script's `&`, makes the suite ignore these. Its programs would too, and a shell could not even trap them.
#[cfg(unix)]
fn restore_ignored_signals(command: &mut Command) {
    let restore = || {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, restore) };
}

pub fn gobblin_program() -> PathBuf {
    let program = PathBuf::from(env!("CARGO_BIN_EXE_pipeline"))
        .with_file_name(format!("gobblin{}", std::env::consts::EXE_SUFFIX));
    assert!(program.exists(), "test the whole workspace, which builds {}", program.display());
    program
}

pub struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
    printed: String,
    stderr: Option<std::thread::JoinHandle<String>>,
    _dir: Arc<TempDir>,
}

impl Running {
    #[cfg(unix)]
    pub fn signal(&self, signal: i32) {
        // SAFETY: the process is our child, and has not been waited for.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// The next line that it prints.
    pub fn line(&mut self) -> String {
        let before = self.printed.len();
        if self.stdout.read_line(&mut self.printed).unwrap() == 0 {
            panic!("it ended early: {}", self.stderr.take().unwrap().join().unwrap());
        }
        self.printed[before..].trim_end().to_owned()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Lets a waiting pipeline go on, and does not wait for it.
    pub fn release(&mut self) {
        drop(self.child.stdin.take());
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn kill(mut self) -> Finished {
        self.child.kill().unwrap();
        self.wait()
    }

    /// Lets a waiting pipeline go on to its end.
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        self.wait()
    }

    pub fn wait(mut self) -> Finished {
        self.stdout.read_to_string(&mut self.printed).unwrap();
        let stderr = self.stderr.take().unwrap().join().unwrap();
        Finished { status: self.child.wait().unwrap(), stdout: std::mem::take(&mut self.printed), stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn code(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts success, and that monitoring had nothing to say.
    #[track_caller]
    pub fn quiet(self) -> Self {
        let said: Vec<_> = self.stderr.lines().filter(|line| line.contains("gobblin-otel:")).collect();
        assert!(said.is_empty(), "{}", said.join("\n"));
        self.code(0)
    }

    pub fn reports(&self) -> Vec<Value> {
        let read = |line| {
            let json: Value = serde_json::from_str(line).unwrap();
            // So each report that any test sees also shows that `Report` reads back all that it writes.
            let report: gobblin_otel::Report = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_value(report).unwrap(), json);
            json
        };
        self.stdout.lines().filter(|line| *line != "waiting").map(read).collect()
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        let mut reports = self.reports();
        assert_eq!(reports.len(), 1, "{}{}", self.stdout, self.stderr);
        reports.remove(0)
    }
}
