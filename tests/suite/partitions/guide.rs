//! The guide to tenants and dates does what it says.

use crate::history::each;
use crate::support::database::{Database, Kind};
use crate::support::{assert_has, code_blocks, project_file};

const GUIDE: &str = "docs/guides/tenants-and-dates.md";

#[test]
fn its_commands_find_the_gaps_and_fill_them() {
    let read = |path: &str| std::fs::read_to_string(project_file(path)).unwrap();
    assert_has(read(GUIDE), &format!("```rust\n{}```", read("examples/load.rs")));
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path().env("TENANT", "acme");
    let shell = |script: &str| sandbox.launch(sandbox.command("sh", &["-ec", script])).finish().code(0).stdout;
    shell("ln -s \"$(command -v load)\" load");
    let [bad_week, backfill] = &code_blocks(GUIDE, "sh")[..] else { panic!("the guide has changed") };

    let (printed, shown) = (shell(bad_week), code_blocks(GUIDE, "text").remove(0));
    assert_eq!(printed.lines().count(), shown.lines().count());
    for (printed, shown) in printed.lines().zip(shown.lines()) {
        assert!(printed.starts_with(shown.trim_end_matches('…')), "{printed}");
    }
    assert_eq!(each(&sandbox.query(&["alerts"])["open"], &["partition"]), ["2026-12-02"]);
    shell(backfill);
    assert_eq!(shell("gobblin partitions orders --missing"), "");
    let runs = sandbox.query(&["runs"]);
    assert_eq!(runs.as_array().unwrap().len(), 5);
    assert_eq!(each(&runs, &["partition", "backfill", "records"])[..2], ["2026-12-03|true|1", "2026-12-02|true|1"]);
    assert_eq!(runs[0]["properties"]["service.version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(each(&sandbox.query(&["alerts"])["open"], &["job name"]), [""; 0]);
}
