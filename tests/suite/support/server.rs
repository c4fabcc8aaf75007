//! A `gobblin serve` that takes reports, and the hosts that send them.

use std::sync::Mutex;

use serde_json::Value;

use super::free_port;
use super::http::{Answer, request};
use super::pipeline::{Finished, Running, Sandbox};

pub const INGEST_TOKEN: &str = "ingest-7c1f09d2a4b8e365";

/// It keeps its port when it is started again.
pub struct Server {
    /// Its settings, with the database and the channels.
    pub sandbox: Sandbox,
    pub port: u16,
    process: Mutex<Option<Running>>,
}

impl Server {
    /// `sandbox` names the database, as that of a `Database` does.
    pub fn start(sandbox: &Sandbox) -> Self {
        let sandbox = sandbox.set("serve.ingest.token", format!("an-older-token-0123456789, {INGEST_TOKEN}"));
        let server = Self { sandbox, port: free_port(), process: Mutex::default() };
        server.restart();
        server
    }

    /// Kills it if it runs, and returns once another takes requests.
    pub fn restart(&self) {
        let mut process = self.process.lock().unwrap();
        drop(process.take());
        let address = format!("127.0.0.1:{}", self.port);
        process.insert(self.sandbox.spawn_gobblin(&["serve", "--address", &address, "--check-every", "1s"])).line();
    }

    pub fn kill(&self) -> Option<Finished> {
        self.process.lock().unwrap().take().map(Running::kill)
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: i32) {
        self.process.lock().unwrap().as_ref().unwrap().signal(signal);
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// A host that has a `work.dir` of its own, and only the URL and the token.
    pub fn reporter(&self) -> Sandbox {
        reporter(&self.url())
    }

    /// Posts to a route under `/api/v1/`, with the token.
    pub fn post(&self, route: &str, body: &Value) -> Answer {
        let login = format!("Bearer {INGEST_TOKEN}");
        request("POST", &format!("{}/api/v1/{route}", self.url()), &[("authorization", &login)], body.to_string())
            .unwrap()
    }
}

pub fn reporter(url: &str) -> Sandbox {
    Sandbox::new()
        .set("job.history.store.enabled", "")
        .set("job.history.store.url", url)
        .set("job.history.store.token", INGEST_TOKEN)
}
