use gobblin_core::model::Expectation;

use super::*;

fn next_after_start(cron: &str, start: &str) -> String {
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    let start_ms = start.parse::<Timestamp>().unwrap().as_millisecond();
    local_time(Schedule::parse(cron, zone.clone()).unwrap().next_after_start(start_ms).unwrap(), &zone)
}

#[test]
fn the_next_start_follows_the_calendar_and_the_clocks() {
    for (cron, start, next) in [
        ("30 2 * * 1-5", "2026-01-09T02:30:01.5+01:00", "2026-01-12 02:30:00 CET"),
        ("0 30 2 ? * 2-6", "2026-01-09T02:30:01+01:00", "2026-01-12 02:30:00 CET"),
        ("0 30 2 ? * mon-fri *", "2026-01-09T02:30:01+01:00", "2026-01-12 02:30:00 CET"),
        ("0 0/2 * * * ?", "2026-01-09T02:30:01+01:00", "2026-01-09 02:32:00 CET"),
        ("0 0 6 L * ?", "2026-02-09T02:30:01+01:00", "2026-02-28 06:00:00 CET"),
        (" @Daily", "2026-01-09T00:00:00+01:00", "2026-01-10 00:00:00 CET"),
        ("30 2 * * *", "2026-03-28T02:30:00+01:00", "2026-03-29 03:00:00 CEST"),
        ("30 2 * * *", "2026-10-25T02:30:00+02:00", "2026-10-26 02:30:00 CET"),
        // Quartz skips the missing hour, and takes the second pass of the repeated one.
        ("0 30 2 * * ?", "2026-03-28T02:30:00+01:00", "2026-03-30 02:30:00 CEST"),
        ("* * 2,3 * * ?", "2026-03-29T01:00:00+01:00", "2026-03-29 03:00:00 CEST"),
        ("0 30 2 * * ?", "2026-10-24T02:30:00+02:00", "2026-10-25 02:30:00 CET"),
        ("0 0/15 * * * ?", "2026-10-25T02:20:00+02:00", "2026-10-25 02:00:00 CET"),
        // It ignores a step after a name. An expression without `?` is not Quartz's.
        ("0 0 6 1 JAN/3 ?", "2026-01-01T06:00:00+01:00", "2027-01-01 06:00:00 CET"),
        ("0 0 6 1 JAN/3 *", "2026-01-01T06:00:00+01:00", "2026-04-01 06:00:00 CEST"),
        ("0 0 6 * * MON", "2026-01-01T06:00:00+01:00", "2026-01-05 06:00:00 CET"),
        ("0 0 6 15,L * ?", "2026-01-15T06:00:00+01:00", "2026-01-31 06:00:00 CET"),
        ("15 6 * * *; 0 45 18 * * ?", "2026-01-09T06:15:01+01:00", "2026-01-09 18:45:00 CET"),
        ("15 6 * * *; 0 45 18 * * ?", "2026-01-09T18:44:00+01:00", "2026-01-10 06:15:00 CET"),
        ("15 6 * * *; 17 6 * * *", "2026-01-09T06:15:01+01:00", "2026-01-09 06:17:00 CET"),
        // A run counts for a time that is near, and for no other.
        ("30 2 * * *", "2026-01-09T02:29:57+01:00", "2026-01-10 02:30:00 CET"),
        ("30 2 * * *", "2026-01-09T02:20:00+01:00", "2026-01-09 02:30:00 CET"),
        ("* * * * *", "2026-01-09T02:30:02+01:00", "2026-01-09 02:31:00 CET"),
        ("* * * * *", "2026-01-09T02:30:58+01:00", "2026-01-09 02:32:00 CET"),
    ] {
        assert_eq!(next_after_start(cron, start), next, "{cron} after {start}");
    }
}

#[test]
fn a_fault_names_its_place_and_the_fix() {
    for (cron, said) in [
        ("30 25 * * *", "`25` is no hour"),
        ("0 30 2 ? * FUN", "`FUN` is no weekday"),
        ("30 2 * *", "it has 4 fields"),
        ("@reboot", "it has 1 field"),
        ("0 30 2 * * 1", "from 0 or from 1"),
        ("0 30 5 1-7 * TUE", "a day of the month or a weekday"),
        ("0 0 6 1,15W * ?", "`1,15W` is no day of the month"),
        ("0 0 30 2 *", "never comes"),
        ("@daily; 0 0 0 L-30 2 ?", "`0 0 0 L-30 2 ?` never comes"),
        ("15 6 * * *, 45 18 * * *", "with `;` between several"),
        (";", "not a schedule"),
    ] {
        let problem = check_cron(cron).unwrap_err();
        assert!(problem.contains(said), "{problem}");
    }
    assert!(check_zone("Berlin").unwrap_err().ends_with("did you mean Europe/Berlin?"));
    assert!(check_zone("+01:00").unwrap_err().contains("IANA"));
}

#[test]
fn a_list_is_written_in_one_way() {
    assert_eq!(check_cron(" 0,30 6 * * *;@daily ;").unwrap(), "0,30 6 * * *; @daily");
    assert!(check_cron(&"@daily;".repeat(70)).unwrap_err().contains("longer than 500 bytes"));
}

fn expected(rule: &str, zone: &str) -> Expected {
    let expectation =
        humantime::parse_duration(rule).map_or_else(|_| Expectation::Cron(rule.into()), Expectation::Every);
    Expected::new(&expectation, Some(zone), None).unwrap()
}

/// A time of 2026 in UTC, such as `02-01 04:00`.
fn utc(time: &str) -> i64 {
    format!("2026-{time}Z").parse::<Timestamp>().unwrap().as_millisecond()
}

#[test]
fn a_start_is_owed_only_from_when_the_schedule_holds() {
    for (rule, holds_from, last_start, limit) in [
        ("0 4 * * *", "01-01 00:00", Some("02-02 04:00"), "02-03 04:10"),
        ("0 4 * * *", "02-05 12:00", Some("02-02 04:00"), "02-06 04:10"),
        ("0 4 * * *", "02-05 03:59", Some("02-05 03:58"), "02-06 04:10"),
        ("0 4 * * *", "02-05 03:59", None, "02-05 04:10"),
        ("0 4 * * *", "02-05 04:01", None, "02-06 04:10"),
        ("1d", "01-01 00:00", Some("02-02 04:00"), "02-03 04:10"),
        ("1d", "02-05 12:00", Some("02-02 04:00"), "02-06 12:10"),
        ("1d", "02-05 12:00", None, "02-06 12:10"),
        ("1m", "01-01 00:00", Some("02-02 04:00"), "02-02 04:01:06"),
    ] {
        let due = expected(rule, "UTC").next_start(utc(holds_from), last_start.map(utc)).unwrap();
        assert_eq!(due.limit_ms, utc(limit), "{rule} from {holds_from}, last run {last_start:?}");
        assert!(!due.is_missed(due.limit_ms) && due.is_missed(due.limit_ms + 1));
    }
    assert_eq!(expected("0 0 4 * * ? 2025", "UTC").next_start(utc("01-01 00:00"), None), None);
}

#[test]
fn a_daily_interval_bears_a_change_of_the_clocks() {
    for zone in ["Europe/Berlin", "CET-1CEST,M3.5.0,M10.5.0/3"] {
        for (rule, last_start, next) in [
            ("1d", "10-24 04:00", "10-25 05:00"),
            ("1d", "03-28 05:00", "03-29 05:00"),
            ("7d", "10-20 04:00", "10-27 05:00"),
            ("25h", "10-24 04:00", "10-25 05:00"),
        ] {
            let due = expected(rule, zone).next_start(0, Some(utc(last_start))).unwrap();
            assert_eq!(due.expected_ms, utc(next), "{rule} after {last_start} in {zone}");
        }
    }
}

#[test]
fn the_cause_names_the_missed_time_and_the_setting() {
    let daily = expected("0 4 * * *", "Europe/Berlin");
    let holds_from_ms = utc("02-05 12:00");
    assert_eq!(
        daily.cause(daily.next_start(holds_from_ms, None).unwrap(), holds_from_ms, None),
        "It was expected at 2026-02-06 04:00:00 CET, with a grace of 10m (alert.expected.cron is `0 4 * * *`), \
         and no run has started since 2026-02-05 13:00:00 CET. It has never run."
    );
}
