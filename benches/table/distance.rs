//! Round trips to a server behind a relay with a set delay, with TLS and a password.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use gobblin_core::support::text::counted;

use crate::Table;
use crate::measure::{built, command, measure, workload};
use crate::proxy::Proxy;
use crate::servers::{SERVERS, create_database};

const BACKLOG: u64 = 500;
const MAX_ROUND_TRIPS: u64 = 15;
const MAX_REPLAY_SECONDS: f64 = 10.0;
const DATABASE: &str = "distance";

/// A new database, and the way to it.
struct Distant {
    name: &'static str,
    url: String,
    relay: Proxy,
}

impl Distant {
    fn new(name: &'static str, scheme: &str, variable: &str) -> anyhow::Result<Self> {
        let (login, port) = create_database(scheme, variable, DATABASE)?;
        let relay = Proxy::to(port);
        Ok(Self { name, url: format!("{login}:{}/{DATABASE}", relay.port), relay })
    }

    fn variables(&self) -> [(&str, &str); 1] {
        [("GOBBLIN_JOB_HISTORY_STORE_URL", &self.url)]
    }

    fn empty_job(&self, table: &mut Table, dir: &Path) -> anyhow::Result<()> {
        // The first run makes the tables.
        workload("run", 0, dir, &self.variables())?;
        self.relay.set_delay(Duration::from_millis(100));
        self.relay.take_round_trips();
        let seconds = workload("run", 0, dir, &self.variables())?.seconds;
        let round_trips = self.relay.take_round_trips();
        measure(command(&built("gobblin")?, dir, &self.variables()).args([
            "exec",
            "--job",
            "orders",
            "--",
            "/bin/true",
        ]))?;
        let of_exec = self.relay.take_round_trips();
        table.row(
            &format!("An empty job at 100 ms, {}", self.name),
            format!("{round_trips} round trips, {seconds:.1} s"),
            format!("{of_exec} under `exec`"),
            format!("({MAX_ROUND_TRIPS})"),
            round_trips.max(of_exec) <= MAX_ROUND_TRIPS,
        );
        Ok(())
    }

    /// Leaves the backlog in `journals` journals during an outage, and times the next empty job.
    fn replay(&self, table: &mut Table, dir: &Path, journals: u64) -> anyhow::Result<()> {
        let before = self.stored_runs(dir)?;
        self.relay.cut();
        for _ in 0..journals {
            let mut pipeline = command(&std::env::current_exe()?, dir, &self.variables());
            pipeline.env("GOBBLIN_SHUTDOWN_TIMEOUT", if journals == 1 { "1s" } else { "50ms" });
            // It fails, as its runs are not delivered.
            pipeline.args(["workload", "runs", &(BACKLOG / journals).to_string()]).output()?;
        }
        self.relay.mend();
        self.relay.set_delay(Duration::from_millis(20));
        self.relay.take_round_trips();
        let seconds = workload("run", 0, dir, &self.variables())?.seconds;
        let round_trips = self.relay.take_round_trips();
        let stored = self.stored_runs(dir)? - before;
        ensure!(stored == BACKLOG + 1, "{stored} runs were stored in {}", self.name);
        table.row(
            &format!("Replay of {BACKLOG} runs from {} at 20 ms, {}", counted(journals, "journal"), self.name),
            format!("{seconds:.1} s"),
            format!("{round_trips} round trips"),
            format!("({MAX_REPLAY_SECONDS} s)"),
            seconds < MAX_REPLAY_SECONDS,
        );
        Ok(())
    }

    fn stored_runs(&self, dir: &Path) -> anyhow::Result<u64> {
        let arguments = ["runs", "--state", "committed", "--limit", "2000", "--json"];
        let listed = measure(command(&built("gobblin")?, dir, &self.variables()).args(arguments))?;
        Ok(listed.output.matches("\"job id\"").count() as u64)
    }
}

pub fn run(table: &mut Table) -> anyhow::Result<()> {
    for (name, scheme, variable) in SERVERS {
        let server = Distant::new(name, scheme, variable)?;
        let dir = tempfile::tempdir()?;
        server.empty_job(table, dir.path())?;
        server.replay(table, dir.path(), 1)?;
        server.replay(table, dir.path(), BACKLOG)?;
    }
    Ok(())
}
