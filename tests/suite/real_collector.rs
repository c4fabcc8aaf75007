//! The OpenTelemetry Collector's own receivers, as `otel-tui` embeds them, read from its screen.

use std::process::Command;

use crate::support::pipeline::Sandbox;
use crate::support::{contents_under, eventually, free_port, provided};

struct Viewer {
    sandbox: Sandbox,
    grpc: u16,
    http: u16,
}

impl Viewer {
    fn start(sandbox: &Sandbox, options: &[&str]) -> Self {
        let viewer = Self { sandbox: sandbox.clone(), grpc: free_port(), http: free_port() };
        let (program, grpc, http) = (provided("TEST_OTEL_TUI"), viewer.grpc.to_string(), viewer.http.to_string());
        let command = [&program, "--host", "127.0.0.1", "--grpc", &grpc, "--http", &http, "--disable-internal-metrics"];
        viewer.tmux(&[&["new-session", "-d", "-x", "200", "-y", "80"], &command[..], options].concat());
        eventually("the receivers", || {
            [viewer.grpc, viewer.http]
                .iter()
                .try_for_each(|&port| std::net::TcpStream::connect(("127.0.0.1", port)).map(drop))
                .ok()
        });
        viewer
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let output = Command::new("tmux")
            .arg("-u")
            .arg("-S")
            .arg(self.sandbox.path("tmux"))
            .args(arguments)
            .current_dir(self.sandbox.path(""))
            .output();
        String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
    }

    /// Waits for all of `parts`, as the screen may be captured while it is half drawn.
    fn wait_for(&self, parts: &[&str]) {
        eventually(&parts.join(", "), || {
            let screen = self.tmux(&["capture-pane", "-p"]);
            parts.iter().all(|part| screen.contains(part)).then_some(())
        });
    }

    fn assert_shows_the_run(&self) {
        self.wait_for(&["orders"]);
        self.tmux(&["send-keys", "Enter"]);
        self.wait_for(&["gobblin.records: 10", "│▼orders", "│└ part-0", "│└ part-1", "gobblin.state: COMMITTED"]);
        self.tmux(&["send-keys", "Escape"]);
        self.wait_for(&["Traces (t)"]);
        self.tmux(&["send-keys", "Tab"]);
        self.wait_for(&["gobblin.job.records", "gobblin.task.bytes_per_second"]);
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        // It would outlive its tmux server, which ends with it.
        let _ = Command::new("kill").args(["-9", self.tmux(&["display-message", "-p", "#{pane_pid}"]).trim()]).status();
    }
}

#[test]
#[ignore = "needs otel-tui and tmux"]
fn accepts_every_protocol() {
    for protocol in ["grpc", "http/protobuf", "http/json"] {
        let sandbox =
            Sandbox::new().env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
        let viewer = Viewer::start(&sandbox, &[]);
        let port = if protocol == "grpc" { viewer.grpc } else { viewer.http };
        let exporting = sandbox.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"));
        let report = exporting.env("OTEL_LOGS_EXPORTER", "otlp").run(&["warn=a late file"]).quiet().report();
        viewer.assert_shows_the_run();
        viewer.tmux(&["send-keys", "Tab"]);
        let trace_id = report["trace id"].as_str().unwrap();
        viewer.wait_for(&["severity: WARN", "a late file", trace_id, "gobblin.job.name: orders"]);
    }
}

#[test]
#[ignore = "needs otel-tui and tmux"]
fn accepts_our_files() {
    let sandbox = Sandbox::new().set("metrics.log.dir", "logs");
    sandbox.run(&[]).quiet();
    std::fs::write(sandbox.path("both.json"), contents_under(&sandbox.path("logs"))).unwrap();
    Viewer::start(&sandbox, &["--from-json-file", "both.json"]).assert_shows_the_run();
}
