//! A schedule on its way from a pipeline's settings and zone to a reader that has neither.

use gobblin_alerts::schedule::{local_time, zone_or_local};

use crate::support::assert_has;
use crate::support::database::{Database, Kind};
use crate::support::pipeline::Sandbox;

const CRON: &str = "alert.expected.cron";
const KATHMANDU: &str = "/usr/share/zoneinfo/Asia/Kathmandu";

/// The next expected start of the only job.
fn next_start(sandbox: &Sandbox) -> String {
    let next_ms = sandbox.env("TZ", "UTC").query(&["jobs"])[0]["next expected start time"].as_i64().unwrap();
    local_time(next_ms, &zone_or_local(Some("UTC")))
}

#[test]
fn a_list_awaits_the_earliest_of_its_times() {
    let [later, earlier] = ["0 15,45 6 1 1 ? 2099", "0 15,45 18 L-2 2 ? 2098"];
    let sandbox = Database::new(Kind::Sqlite).sandbox.env("TZ", "UTC");
    sandbox.config("a.toml", format!("[jobs.orders]\n{CRON} = ['{later}', '{earlier}']")).run(&[]).quiet();
    assert_eq!(next_start(&sandbox), "2098-02-26 18:15:00 UTC");

    let sandbox = Database::new(Kind::Sqlite).sandbox.env("TZ", "UTC");
    sandbox.set(CRON, format!("{earlier};{later}")).run(&[]).quiet();
    assert_eq!(next_start(&sandbox), "2098-02-26 18:15:00 UTC");
}

#[test]
fn a_zone_with_no_name_is_followed() {
    let files = Sandbox::new();
    let copy = files.path("localtime");
    std::fs::copy(KATHMANDU, &copy).unwrap();
    // A container's UTC, once the host's zone is mounted over it.
    let misnamed = files.path("zoneinfo");
    std::fs::create_dir_all(misnamed.join("Etc")).unwrap();
    std::fs::copy(KATHMANDU, misnamed.join("Etc/UTC")).unwrap();
    let link = files.path("link");
    std::os::unix::fs::symlink(misnamed.join("Etc/UTC"), &link).unwrap();

    for (zone, next) in [
        ("CET-1CEST,M3.5.0,M10.5.0/3".to_owned(), "2099-07-01 04:00:00 UTC"),
        (format!(":{}", copy.display()), "2099-07-01 00:15:00 UTC"),
        (link.display().to_string(), "2099-07-01 00:15:00 UTC"),
    ] {
        let sandbox = Database::new(Kind::Sqlite).sandbox;
        sandbox.env("TZ", &zone).env("TZDIR", &misnamed).set(CRON, "0 0 6 1 7 ? 2099").run(&[]).quiet();
        assert_eq!(next_start(&sandbox), next, "{zone}");
    }
}

#[test]
fn a_zone_with_no_name_and_no_rule_is_asked_for() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let file = std::fs::read(KATHMANDU).unwrap();
    let without_rule = [file.strip_suffix(b"<+0545>-5:45\n").unwrap(), b"\n"].concat();
    std::fs::write(sandbox.path("localtime"), without_rule).unwrap();
    let nameless = sandbox.env("TZ", sandbox.path("localtime"));
    nameless.run(&[]).quiet();
    let scheduled = nameless.set(CRON, "@daily");
    assert_has(scheduled.run(&[]).code(0).stderr, "set alert.expected.zone");
    scheduled.set("alert.expected.zone", "Asia/Kathmandu").run(&[]).quiet();
}
