//! What must hold of each parser for any input. The fuzzer in `fuzz/` runs this too.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gobblin_alerts::Sample;
use gobblin_alerts::condition::Condition;
use gobblin_alerts::schedule::{Schedule, zone_or_local};
use gobblin_core::cluster::handover::RunContext;
use gobblin_core::cluster::{hadoop, report_line};
use gobblin_core::model::{Event, JobId, Labels, RunRecord, ids, report};
use gobblin_core::settings::{Features, Settings, Sources};
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::secrets::Secrets;
use gobblin_history::{Address, Body, Endpoint, Receiver, RunFilter, Store};
use gobblin_journal::delivery::{self, Destination, Origin, Route, SinkError};
use gobblin_journal::files::JournalSettings;

/// Each parser's check, and an input that it accepts.
pub type Parser = (fn(&[u8], &Path), &'static [u8]);

pub const JOURNAL: &[u8] = include_bytes!("../../fixtures/v1/journal/1-1/00000000000000000000.jsonl");

pub const PARSERS: [Parser; 9] = [
    (run_context, b"1/job_orders_1798220389933072434/orders/9f/0/00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
    (counter_line, b"reporter:counter:JOB,JOB.orders.records,17\r\n"),
    (line_of_report, br#"{"task":"eu","state":"failed","start":1798233901822,"duration":1.5,"counts":{"a":3},"cursor":7}"#),
    (url, b"jdbc:postgresql://etl:p%40ss@[::1]:5432/db?sslmode=verify-full&sslrootcert=ca.pem&password=\"x\""),
    (properties, b"job.name = a\\u00e9\n! note\nbase:5\\\n  0\njob.max.failures ${base}\r\nx=${env:HOME}${x}\njournal.max.size=1GiB"),
    (journal_lines, JOURNAL),
    (alert_rule, b"(load.rejected + `a-b`) / records * -1e-3 <= 2 * usual(duration / 1h30m) - 5% + 2GiB"),
    (schedule, b"0 15,45 1-3/2 ? JAN-JUN 6#3 2020-2099"),
    (reported_batch, include_bytes!("../../fixtures/v3/reports/batch.json")),
];

fn run_context(input: &[u8], _: &Path) {
    let text = String::from_utf8_lossy(input);
    if let Ok(context) = text.parse::<RunContext>() {
        assert_eq!(context.to_string().parse().as_ref(), Ok(&context));
        // The id becomes part of file names.
        assert!(!context.run_id.contains(['/', '\\']) && ids::parent_of(&context.run_id).is_none());
    }
    let job = Secrets::default().name(&text).into_owned();
    let partition = Some(job.as_str().into());
    let job = JobId::new(job.as_str(), Labels::from_iter([(&job, &job)]));
    let made =
        RunContext { run_id: ids::run_id(&job, ids::now_ms()), job, partition, database: 1, ..RunContext::default() };
    assert_eq!(made.to_string().parse(), Ok(made));
}

fn counter_line(input: &[u8], _: &Path) {
    let text = String::from_utf8_lossy(input);
    if let Some((group, name, amount)) = hadoop::parse(&text) {
        assert_eq!(hadoop::parse(&format!("{}{group},{name},{amount}", hadoop::PREFIX)), Some((group, name, amount)));
    }
    let name = format!("{}.records", hadoop::stem("TASK", &text));
    assert!(name.len() <= 63 && hadoop::parse(&format!("{}TASK,{name},1", hadoop::PREFIX)) == Some(("TASK", &name, 1)));
}

fn line_of_report(input: &[u8], _: &Path) {
    let parsed = report_line::parse(input);
    if let Ok(Some(line)) = &parsed {
        let end = line.start.unwrap_or(std::time::UNIX_EPOCH) + line.duration.unwrap_or_default();
        assert!(ids::epoch_ms(end).checked_mul(1_000_000).is_some());
        assert!(line.attempt != Some(0) && line.task.as_deref() != Some(""));
    }
    if parsed.is_ok() && input.len() < report_line::MAX_LINE_BYTES - 4 {
        assert_eq!(report_line::parse(&[b"\xef\xbb\xbf", input, b"\r"].concat()), parsed);
    }
}

fn url(input: &[u8], _: &Path) {
    let text = String::from_utf8_lossy(input);
    let _ = (Address::parse(&text).map(|address| address.to_string()), Secrets::default().clean(&text, 64));
    // Whatever follows the login, its password reaches neither a name nor a message.
    let secret = format!("postgres://etl:Zq7Zq7Zq7@host{text}");
    let shown = Address::parse(&secret).map_or_else(|problem| problem, |address| address.to_string());
    assert!(
        text.contains("Zq7") || !(shown.contains("Zq7") || Secrets::default().mask(&secret).contains("Zq7")),
        "{shown}"
    );
}

fn properties(input: &[u8], scratch: &Path) {
    let file = scratch.join("a.properties");
    std::fs::write(&file, input).unwrap();
    if let Err(error) = Settings::load(&Sources { files: vec![file], ..Sources::default() }, Features::default()) {
        assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n'));
    }
}

fn alert_rule(input: &[u8], _: &Path) {
    let Ok(condition) = Condition::parse(&String::from_utf8_lossy(input)) else { return };
    let run = RunRecord::start("orders", 0, Arc::default());
    let earlier = Sample::new(&run, 0, &condition.usual_names());
    if let Some(figures) = condition.judge(&run, &[&earlier; 3]) {
        assert!(figures.starts_with(String::from_utf8_lossy(input).trim()));
    }
}

fn schedule(input: &[u8], _: &Path) {
    const START_MS: i64 = 1_774_745_999_000;
    if let Ok(schedule) = Schedule::parse(&String::from_utf8_lossy(input), zone_or_local(Some("Europe/Berlin"))) {
        assert!(schedule.next_after_start(START_MS).is_none_or(|next_ms| next_ms > START_MS));
    }
}

struct Collecting(Arc<Mutex<Vec<Event>>>);

impl Destination for Collecting {
    fn deliver(&mut self, events: &[Event], _: Origin) -> Result<(), SinkError> {
        self.0.lock().unwrap().extend_from_slice(events);
        Ok(())
    }

    fn batch_limit(&self) -> usize {
        usize::MAX
    }
}

/// What a destination gets from a dead process's journal that holds `segment`.
pub fn replay(segment: &[u8], scratch: &Path) -> Vec<Event> {
    let (root, events) = (scratch.join("journal"), Arc::default());
    std::fs::create_dir_all(root.join("1-1")).unwrap();
    let manifest = br#"{"version":1,"host":"gone","alive_until":0,"positions":{"test":0}}"#;
    for (name, content) in [("lock", &b""[..]), ("manifest.json", manifest), ("00000000000000000000.jsonl", segment)] {
        std::fs::write(root.join("1-1").join(name), content).unwrap();
    }
    let route = Route::new("test".into(), Collecting(Arc::clone(&events)), |_| 0);
    let settings = JournalSettings { root: root.clone(), max_size: u64::MAX, heartbeat: Duration::from_secs(10) };
    let replayed = delivery::replay(&settings, &[route], &Arc::new(Diagnostics::capturing(Secrets::default())));
    assert!(replayed.failures.is_empty() && !root.join("1-1").exists(), "{replayed:?}");
    std::mem::take(&mut events.lock().unwrap())
}

fn journal_lines(input: &[u8], scratch: &Path) {
    for event in replay(input, scratch) {
        if let Event::End(run, tasks) = event {
            let _ = (run.summary(), run.progress.task_outcomes());
            serde_json::to_string(&report::with_tasks(run, tasks.iter().cloned())).unwrap();
        }
    }
}

/// A server takes or refuses any body, and what it has taken can be read.
fn reported_batch(input: &[u8], scratch: &Path) {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    // Each input is of a new run, as nothing changes one that has ended.
    let number = format!("1798233901822{:06}", RUNS.fetch_add(1, Ordering::Relaxed) % 1_000_000);
    let bytes =
        std::str::from_utf8(input).map_or(input.to_vec(), |text| text.replace("1798233901822652937", &number).into());
    let settings = Settings::load(&Sources::default(), Features::default()).unwrap();
    let receiver = Receiver::new(&settings, &Arc::new(Diagnostics::capturing(Secrets::default())));
    let mut store =
        Store::writer(Address::parse(&format!("sqlite:{}", scratch.join("reported.db").display())).unwrap());
    for endpoint in Endpoint::ALL {
        let body =
            Body { bytes: bytes.clone(), is_gzipped: input.starts_with(b"\x1f\x8b"), received_us: ids::now_us() };
        match receiver.answer(&mut store, endpoint, body) {
            Err(refusal) => assert!([400, 403, 413, 422].contains(&refusal.status), "{refusal}"),
            Ok(_) => {
                for run in store.runs(&RunFilter { limit: 2, ..RunFilter::default() }).unwrap() {
                    let _ = (run.summary(), run.progress.task_outcomes());
                    serde_json::to_string(&store.report(&run.id).unwrap()).unwrap();
                }
            }
        }
    }
}
