//! Runs us beside the peers, and prints a table with each figure and its target.
//!
//! `scripts/bench [SECTION]...` starts the databases and builds the programs that it needs.

mod counting;
mod distance;
mod http;
mod measure;
mod pipelines;
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../tests/suite/support/proxy.rs"]
mod proxy;
mod queries;
mod servers;
mod steps;
mod storing;
mod workloads;

pub struct Table {
    missed: usize,
}

impl Table {
    pub fn row(&mut self, work: &str, ours: String, beside: String, result: String, is_met: bool) {
        self.missed += usize::from(!is_met);
        println!("| {work} | {ours} | {beside} | {result}{} |", if is_met { "" } else { " **missed**" });
    }
}

type Section = fn(&mut Table) -> anyhow::Result<()>;

const SECTIONS: [(&str, Section); 15] = [
    ("counting", counting::run),
    ("events", pipelines::events),
    ("logs", pipelines::logs),
    ("tasks", pipelines::tasks),
    ("storing", storing::run),
    ("distance", distance::run),
    ("http", http::run),
    ("ingest", pipelines::ingest),
    ("start", pipelines::start),
    ("memory", pipelines::memory),
    ("steps", steps::run),
    ("queries", queries::run),
    ("partitions", queries::partitions),
    ("jobs", queries::many_jobs),
    ("schedules", queries::schedules_on_postgres),
];

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [role, workload, size] = &arguments[..]
        && role == "workload"
    {
        return workloads::run(workload, size.parse()?);
    }
    let names = SECTIONS.map(|(name, _)| name);
    anyhow::ensure!(arguments.iter().all(|argument| names.contains(&argument.as_str())), "the sections are {names:?}");
    println!("| Work | Ours | Beside | Result (target) |\n|---|---|---|---|");
    let mut table = Table { missed: 0 };
    for (_, section) in
        SECTIONS.iter().filter(|(name, _)| arguments.is_empty() || arguments.iter().any(|argument| argument == name))
    {
        section(&mut table)?;
    }
    anyhow::ensure!(table.missed == 0, "{} targets were missed", table.missed);
    Ok(())
}
