//! The log of a program beneath `gobblin exec`.

use crate::history::each;
use crate::support::database::{Database, Kind};

#[test]
fn stderr_is_the_log_and_each_line_is_in_it_once_under_its_own_task() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path();
    let script = r#"
        echo starting >&2; echo not this; echo reporter:counter:etl,records,5 >&2
        gobblin exec --stage load -- sh -c 'echo "WARNING: slow" >&2; gobblin exec --task eu -- sh -c "echo error: no such table >&2"'
        pipeline role=orphans tasks=1 log=reading sink=none
        printf 'done with --password hunter22' >&2"#;
    sandbox.gobblin(&["exec", "--job", "nightly", "--", "sh", "-c", script]).code(0);
    let expected = [
        "INFO|null|null|starting",
        "WARN|load|null|WARNING: slow",
        "ERROR|load|eu|error: no such table",
        "INFO|null|part-0|reading line=0",
        "INFO|null|null|done with --password ***",
    ];
    let lines = |options: &[&str]| {
        each(
            &sandbox.query(&[&["logs", "nightly"], options].concat())["lines"],
            &["level", "stage name", "task name", "message"],
        )
    };
    assert_eq!(lines(&[]), expected);
    assert_eq!(lines(&["--stage", "load"]), expected[1..3]);
    assert_eq!(lines(&["--task", "load/eu"]), expected[2..3]);
    assert_eq!(sandbox.gobblin(&["logs", "nightly", "--follow"]).code(0).stdout.lines().count(), expected.len());
}
