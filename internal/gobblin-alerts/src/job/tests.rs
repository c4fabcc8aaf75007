//! Stories of one job, told a minute at a time.

mod merges;

mod chains;
mod partitions;

use std::sync::Arc;
use std::time::Duration;

use gobblin_core::model::{
    AlertRules, ChannelKind, Counts, Expectation, JobSettings, MailRules, RunRecord, StageRecord, State, Subscriber,
};

use super::{JobAlerts, Storage};
use crate::examples::{DAY, at, backfill, failed, moved, of, ok, run};
use crate::{Delivery, Notice, Outcome, Scope, Status, TimedRun, Topic};

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "boxes would clutter the table")]
enum Step {
    /// The rules that runs bring from now on.
    Rules(AlertRules),
    Run(RunRecord),
    /// `gobblin check` at this minute, with the job's section.
    Check(i64, AlertRules),
    Resolve(i64),
    ResolvePartition(&'static str),
    Retire,
    Snooze(u64),
}
use Step::{Check, Resolve, ResolvePartition, Retire, Rules, Run, Snooze};

fn channel(name: &str, kind: ChannelKind) -> Subscriber {
    Subscriber { name: name.into(), kind, alerts: true, recoveries: true, notifications: false, mail: None }
}

fn all_channels() -> Vec<Subscriber> {
    let mail = MailRules { alerts: true, recovery: true, ..MailRules::default() };
    vec![channel("chat", ChannelKind::Chat), channel("pager", ChannelKind::Pager), Subscriber::of_mail(&mail)]
}

struct Story {
    job: JobAlerts,
    rules: AlertRules,
    runs: Vec<TimedRun>,
}

impl Story {
    fn new(storage: Storage) -> Self {
        Self { job: JobAlerts::new("orders".into(), storage, at(0)), rules: AlertRules::default(), runs: Vec::new() }
    }

    fn of(steps: &[Step]) -> Self {
        Self::new(Storage::History).then(steps)
    }

    fn then(mut self, steps: &[Step]) -> Self {
        steps.iter().cloned().for_each(|step| self.take(step));
        self
    }

    fn settings(rules: &AlertRules, backfill: bool) -> JobSettings {
        let alerts = Some(rules.clone()).filter(|rules| *rules != AlertRules::default());
        JobSettings { alerts, backfill, zone: Some("UTC".into()), ..JobSettings::default() }
    }

    fn in_state(&self, state: State) -> Vec<TimedRun> {
        let mut runs: Vec<_> = self.runs.iter().filter(|run| run.record.state == state).cloned().collect();
        runs.sort_by_key(|run| -run.times.start_ms);
        runs
    }

    fn supply_commits(&mut self) {
        if self.job.wanted_commits().is_some() {
            self.job.take_commits(&self.in_state(State::Committed));
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Rules(rules) => self.rules = rules,
            Run(mut record) => {
                record.settings = Arc::new(Self::settings(&self.rules, record.settings.backfill));
                let run = TimedRun::by_own_clock(Arc::new(record));
                self.job.now_ms = self.job.now_ms.max(run.times.end_ms);
                self.job.note_run(&run);
                self.supply_commits();
                self.job.observe(&run, &all_channels());
                self.runs.retain(|earlier| earlier.record.id != run.record.id);
                self.runs.push(run);
            }
            Check(minute, section) => {
                self.job.now_ms = at(minute);
                self.job.take_section(&Self::settings(&section, false));
                self.supply_commits();
                self.job.pass_time(&self.in_state(State::Running));
                self.job.review(&all_channels(), None);
            }
            Resolve(minute) => {
                self.job.now_ms = at(minute);
                self.job.resolve_by_hand(None, None, None);
            }
            ResolvePartition(name) => drop(self.job.resolve_by_hand(None, Some(name), None)),
            Retire => self.job.retire(),
            Snooze(length) => self.job.snooze(minutes(length)),
        }
    }

    /// Each alert as its name, how many runs stand in it if several do, and how it has ended.
    fn alerts(&self) -> String {
        let describe = |alert: &crate::Alert| {
            let count = if alert.count() > 1 { format!("*{}", alert.count()) } else { String::new() };
            let end = alert.resolution.as_ref().map(|end| format!(":{:?}", end.reason)).unwrap_or_default();
            format!("{}{count}{}{end}", short_name(alert), if alert.is_due { "" } else { "?" })
        };
        Vec::from_iter(self.job.alerts.iter().map(describe)).join(" ")
    }

    fn waiting(&self, channel: &str) -> Vec<Delivery> {
        self.job
            .deliveries
            .iter()
            .filter(|row| row.channel == channel && row.status == Status::Waiting)
            .cloned()
            .collect()
    }

    /// Each waiting message as a sign and the names of its alerts.
    fn told(&self, channel: &str) -> String {
        let describe = |notice: &Arc<Notice>| {
            let sign = match notice.topic {
                Topic::Alert(_) => '+',
                Topic::Reminder(_) => '~',
                _ => '-',
            };
            format!("{sign}{}", Vec::from_iter(notice.topic.alerts().iter().map(short_name)).join(","))
        };
        Vec::from_iter(self.waiting(channel).iter().filter_map(|row| row.notice.as_ref()).map(describe)).join(" ")
    }

    fn settle(&mut self, channel: &str, outcome: &Outcome) -> Vec<Delivery> {
        let rows = self.waiting(channel);
        rows.iter().for_each(|row| self.job.settle(row, outcome));
        rows
    }
}

fn short_name(alert: &crate::Alert) -> String {
    match &alert.scope {
        Scope::Job => alert.name(),
        Scope::Partition(name) => format!("{}@{name}", alert.name()),
        Scope::MorePartitions => format!("{}@more", alert.name()),
    }
}

fn minutes(count: u64) -> Option<Duration> {
    Some(Duration::from_secs(count * 60))
}

fn none() -> AlertRules {
    AlertRules::default()
}

fn at_least(records: u64) -> AlertRules {
    AlertRules { min_records: Some(records), ..none() }
}

fn cron(text: &str) -> AlertRules {
    AlertRules { expected: Some(Expectation::Cron(text.into())), ..none() }
}

fn without(key: &str) -> AlertRules {
    AlertRules { withdrawn: vec![key.into()], ..none() }
}

fn lost(from: i64, to: i64) -> RunRecord {
    RunRecord { lost: true, ..run(State::Failed, from, to) }
}

fn running(from: i64, to: i64, stalled_since_ms: Option<u64>) -> RunRecord {
    let mut record = run(State::Running, from, to);
    (record.progress.sequence, record.progress.stalled_since_ms) = (1, stalled_since_ms);
    record
}

fn staged(minute: i64, loaded: u64) -> RunRecord {
    let mut record = moved(minute, 1600 + loaded);
    for (name, records) in [("extract", 1600), ("load", loaded)] {
        let counts = Counts { records, ..Counts::default() };
        record.progress.stages.push(StageRecord { counts, ..StageRecord::start(name.into(), 1, 0) });
    }
    record
}

/// A run each day, with so many records, after the rule on volume.
fn days(records: &[u64]) -> Vec<Step> {
    let runs = (0..).zip(records).map(|(day, records)| Run(moved(day * DAY, *records)));
    [Rules(AlertRules { volume_drop: Some(0.5), ..none() })].into_iter().chain(runs).collect()
}

#[test]
fn alerts_open_and_resolve_only_by_evidence() {
    let cancelled = |minute| Run(run(State::Cancelled, minute, minute + 1));
    let tolerant = || Rules(AlertRules { max_failures: Some(3), ..none() });
    let daily = || vec![Rules(cron("0 4 * * *")), Run(ok(240))];
    let watched = || Rules(AlertRules { max_duration: minutes(10), stall_after: minutes(2), ..none() });
    let empty_nights = [[800; 10], [0; 10], [0; 10]].concat();
    let table = [
        (vec![Run(ok(0))], ""),
        (vec![Run(failed(0)), Run(failed(2))], "failure*2"),
        (vec![Run(failed(0)), Run(ok(2)), Run(failed(4))], "failure:Succeeded failure"),
        // A success that began before the failure ended makes nothing good.
        (vec![Run(failed(2)), Run(run(State::Committed, 0, 5))], "failure"),
        (vec![Run(ok(2)), Run(run(State::Failed, 0, 5))], "failure"),
        (vec![Run(failed(0)), Run(run(State::Failed, 2, 9)), Run(run(State::Committed, 5, 10))], "failure"),
        // A journal brings an old failure.
        (vec![Run(ok(5)), Run(failed(0))], "failure:Succeeded"),
        (vec![Run(ok(5)), Run(failed(7)), Run(failed(0))], "failure"),
        // A worker fails a run that had committed, and a retry makes another good.
        (vec![Run(ok(0)), Run(failed(0))], "failure"),
        (vec![Run(failed(0)), Run(ok(0))], "failure:Succeeded"),
        (vec![Run(lost(0, 1)), Run(failed(0))], "failure"),
        (vec![Run(lost(0, 1)), Run(running(0, 3, None)), Run(lost(0, 4))], "failure:Resumed failure"),
        (vec![Run(failed(0)), Run(lost(2, 3)), Run(running(2, 5, None))], "failure"),
        (vec![tolerant(), Run(failed(0)), Run(failed(2))], "failure*2?"),
        ((0..30).map(|run| Run(failed(run * 2))).collect(), "failure*30"),
        (vec![tolerant(), Run(failed(0)), Run(failed(2)), Run(failed(4))], "failure*3"),
        (
            vec![Run(failed(0)), Run(backfill(ok(2))), Run(backfill(failed(4))), Run(ok(6))],
            "failure:Succeeded backfill_failure",
        ),
        (vec![Run(failed(0)), cancelled(2), cancelled(4)], "failure cancelled*2"),
        (vec![cancelled(0), Run(ok(2))], "cancelled:Succeeded"),
        (
            vec![cancelled(0), Rules(AlertRules { cancelled: Some(false), ..none() }), cancelled(2)],
            "cancelled:Withdrawn",
        ),
        (days(&[800, 800, 0]), ""),
        (days(&empty_nights), "volume*20"),
        (days(&[&empty_nights[..], &[800, 0]].concat()), "volume*20:Passed volume"),
        // Resolving by hand accepts the new level.
        ([days(&[800, 800, 800, 9, 9, 9]), vec![Resolve(6 * DAY), Run(moved(7 * DAY, 9))]].concat(), "volume*3:ByHand"),
        (
            [
                days(&[]),
                [800, 800, 800, 0].iter().zip(0..).map(|(loaded, day)| Run(staged(day * DAY, *loaded))).collect(),
            ]
            .concat(),
            "volume",
        ),
        // Whoever lacks a rule neither erases it nor resolves its alert.
        (vec![Rules(at_least(500)), Run(ok(0)), Rules(cron("@daily")), Run(ok(2)), Check(4, none())], "few_records*2"),
        (vec![Run(ok(0)), Check(2, at_least(500)), Run(ok(4)), Check(6, cron("@daily"))], "few_records*2"),
        (vec![Run(ok(0)), Check(2, at_least(500)), Rules(without("alert.min.records")), Run(ok(4))], "few_records*2"),
        (vec![Run(ok(0)), Check(2, at_least(500)), Check(4, without("alert.min.records"))], "few_records:Withdrawn"),
        (vec![Rules(at_least(500)), Run(ok(0)), Rules(at_least(50)), Run(ok(2))], "few_records:Passed"),
        (vec![Rules(at_least(500)), Run(ok(0)), Run(failed(2))], "few_records failure"),
        ([daily(), vec![Check(DAY + 249, none())]].concat(), ""),
        (
            [daily(), vec![Rules(none()), Run(ok(600)), Check(DAY + 251, none()), Check(3 * DAY, none())]].concat(),
            "overdue",
        ),
        ([daily(), vec![Check(DAY + 251, none()), Run(backfill(ok(DAY + 300))), Run(ok(900))]].concat(), "overdue"),
        (
            [daily(), vec![Check(DAY + 251, none()), Run(running(DAY + 300, DAY + 300, None))]].concat(),
            "overdue:Started",
        ),
        (
            [daily(), vec![Check(DAY + 251, none()), Resolve(DAY + 260), Check(DAY + 999, none())]].concat(),
            "overdue:ByHand",
        ),
        (
            [daily(), vec![Check(DAY + 251, none()), Resolve(DAY + 260), Check(3 * DAY, none())]].concat(),
            "overdue:ByHand overdue",
        ),
        // A stored schedule that cannot be read is no reason for silence.
        (vec![Rules(cron("0 0 4 1-7 * TUE")), Run(ok(240)), Check(300, none())], "overdue"),
        (
            vec![
                Rules(cron("0 0 4 1-7 * TUE")),
                Run(ok(240)),
                Check(300, none()),
                Rules(cron("0 4 * * *")),
                Run(ok(400)),
            ],
            "overdue:Started",
        ),
        // A changed schedule misses nothing from before, but two checks that disagree do not keep it new for ever.
        (vec![Rules(cron("0 4 * * 1")), Run(ok(240)), Check(3 * DAY + 720, cron("0 4 * * *"))], ""),
        ((0..6).map(|turn| Check(turn * 60, cron(["0 4 * * *", "5 4 * * *"][turn as usize % 2]))).collect(), "overdue"),
        (vec![Check(300, cron("0 4 * * *")), Check(DAY, none())], ""),
        (
            vec![watched(), Run(running(0, 3, Some(0))), Run(running(0, 4, None)), Run(running(0, 11, None))],
            "stall:Moved duration",
        ),
        (
            vec![watched(), Run(running(0, 1, None)), Check(20, none()), Run(run(State::Committed, 0, 30))],
            "duration:Ended",
        ),
        (vec![watched(), Run(running(0, 11, None)), Resolve(12), Check(20, none())], "duration:ByHand"),
        (
            [daily(), vec![Run(failed(300)), Retire, Run(failed(250)), Check(9 * DAY, none())]].concat(),
            "failure:Retired",
        ),
        (vec![Run(failed(0)), Retire, Run(failed(2))], "failure:Retired failure"),
    ];
    for (row, (steps, alerts)) in table.iter().enumerate() {
        assert_eq!(Story::of(steps).alerts(), *alerts, "row {row}");
    }
}

fn by_six() -> Step {
    Rules(AlertRules { deadline: Some("0 6 * * *".into()), ..none() })
}

#[test]
fn a_deadline_is_met_by_a_commit_since_the_one_before() {
    let check = |minute| Check(minute, none());
    let section = AlertRules { deadline: Some("0 7 * * *".into()), ..none() };
    // What follows a commit at 04:00 on the first day, the alerts, and whether each deadline was met.
    let table = [
        (vec![check(DAY + 360)], "", "+"),
        (vec![check(DAY + 361), check(DAY + 400)], "deadline", "+-"),
        (vec![Run(ok(361)), check(DAY + 361)], "", "++"),
        (vec![Run(ok(DAY + 359)), check(DAY + 361)], "", "++"),
        (vec![Run(failed(DAY)), Run(backfill(ok(DAY + 9))), check(DAY + 361)], "failure deadline", "+-"),
        (vec![check(DAY + 361), check(4 * DAY)], "deadline*3", "+---"),
        (vec![check(DAY + 361), Run(ok(DAY + 400)), check(3 * DAY)], "deadline:Succeeded", "+-+"),
        // It starts in time and ends late, with no check in between.
        (vec![Run(run(State::Committed, DAY + 300, DAY + 362))], "deadline:Succeeded", "+-+"),
        // A journal brings a commit late.
        (vec![check(DAY + 361), Run(ok(DAY + 300))], "deadline:InTime", "++"),
        (vec![check(2 * DAY + 361), Run(ok(DAY + 300))], "deadline*2", "++-"),
        // A worker fails the run that had met it.
        (vec![Run(ok(DAY)), Run(failed(DAY)), check(DAY + 361)], "failure deadline", "+-"),
        (vec![check(DAY + 361), Resolve(DAY + 400), check(2 * DAY)], "deadline:ByHand", "+-"),
        (vec![check(DAY + 361), Resolve(DAY + 400), check(3 * DAY)], "deadline:ByHand deadline", "+--"),
        (vec![Retire, check(5 * DAY), Run(ok(9 * DAY)), check(9 * DAY + 361)], "", "++"),
        (vec![Check(DAY + 430, section), check(2 * DAY + 419)], "", "+"),
        (
            vec![check(DAY + 361), Rules(without("alert.deadline.cron")), Run(failed(2 * DAY))],
            "deadline:Withdrawn failure",
            "+-",
        ),
    ];
    for (row, (steps, alerts, met)) in table.iter().enumerate() {
        let story = Story::of(&[by_six(), Run(ok(240))]).then(steps);
        let signs = String::from_iter(story.job.deadlines.values().map(|is_met| if *is_met { '+' } else { '-' }));
        assert_eq!((&*story.alerts(), &*signs), (*alerts, *met), "row {row}");
    }
    let late = Story::of(&[by_six(), Run(ok(240)), Run(ok(DAY + 361))]);
    assert_eq!(["chat", "pager", "email"].map(|channel| late.told(channel)), ["+deadline -deadline"; 3]);
    let twice = Story::of(&[by_six(), Run(ok(240)), check(2 * DAY), check(2 * DAY + 9), check(3 * DAY)]);
    assert_eq!(["chat", "pager"].map(|channel| twice.told(channel)), ["+deadline +deadline", "+deadline"]);
    assert_eq!(Story::of(&[by_six(), Run(ok(240)), check(9999 * DAY), check(9999 * DAY)]).alerts(), "deadline*1000");
}

#[test]
fn a_job_is_stale_once_its_last_commit_is_too_old() {
    let within = || AlertRules { success_within: minutes(60), ..none() };
    let check = |minute| Check(minute, within());
    let table = [
        (vec![check(0), check(60)], ""),
        (vec![check(0), check(61)], "stale"),
        (vec![Run(ok(0)), check(61)], ""),
        (vec![Run(ok(0)), check(62), check(999)], "stale"),
        (vec![Run(ok(0)), Run(failed(30)), Run(backfill(ok(40))), check(62)], "failure stale"),
        (vec![Run(ok(0)), check(62), Run(ok(70)), check(131)], "stale:Succeeded"),
        (vec![Run(ok(0)), check(62), Run(ok(50))], "stale:InTime"),
        (vec![Run(ok(0)), check(200), Run(ok(50))], "stale"),
        (vec![Run(ok(9)), Run(run(State::Committed, 0, 50)), check(100)], ""),
        (vec![Run(ok(0)), check(62), Resolve(70), check(130)], "stale:ByHand"),
        (vec![Run(ok(0)), check(62), Resolve(70), check(131)], "stale:ByHand stale"),
        (vec![Run(ok(0)), check(9), Retire, check(999), Run(running(1000, 1000, None)), check(1001)], ""),
    ];
    for (row, (steps, alerts)) in table.iter().enumerate() {
        assert_eq!(Story::of(steps).alerts(), *alerts, "row {row}");
    }
}

#[test]
fn each_channel_is_told_in_its_own_way() {
    let quiet = || Rules(AlertRules { repeat_interval: minutes(60), ..none() });
    let flapping = || (0..6).flat_map(|turn| [Run(failed(turn * 4)), Run(ok(turn * 4 + 2))]);
    let two_rules = || Rules(AlertRules { when: [("small".into(), "records < 500".into())].into(), ..at_least(500) });
    let hourly = || Rules(AlertRules { expected: Some(Expectation::Every(Duration::from_secs(3600))), ..none() });
    let reminding = Rules(AlertRules { remind_every: minutes(60), ..none() });
    let at_once = (0..18).map(|number| Run(RunRecord { id: format!("batch{number}").into(), ..failed(0) }));
    let many = |count: usize| vec!["+failure"; count].join(" ");
    let same = |told: &str| [told; 3].map(String::from);
    let table = [
        (vec![Run(failed(0)), Run(failed(2)), Run(ok(4)), Check(9, none())], same("+failure +failure -failure")),
        (vec![Run(ok(5)), Run(failed(0))], same("+failure -failure")),
        (vec![Rules(AlertRules { max_failures: Some(2), ..none() }), Run(failed(0)), Run(ok(2))], same("")),
        (
            vec![two_rules(), Run(ok(0)), Run(ok(2)), Run(moved(4, 900))],
            [
                "+few_records,rule.small +few_records,rule.small -rule.small,few_records",
                "+few_records +rule.small -few_records -rule.small",
                "+few_records,rule.small +few_records,rule.small -rule.small,few_records",
            ]
            .map(String::from),
        ),
        // People hear of no recovery while the job is unwell, and mail waits for a success.
        (
            vec![hourly(), Run(ok(0)), Check(99, none()), Run(failed(100))],
            ["+overdue +failure", "+overdue +failure -overdue", "+overdue +failure"].map(String::from),
        ),
        (
            vec![hourly(), Run(ok(0)), Check(99, none()), Run(running(100, 100, None))],
            ["+overdue -overdue", "+overdue -overdue", "+overdue"].map(String::from),
        ),
        (at_once.clone().collect(), [many(3), many(18), many(18)]),
        (at_once.chain([Check(3, none())]).collect(), [many(4), many(18), many(18)]),
        ([quiet()].into_iter().chain(flapping()).chain([Check(99, none())]).collect(), same("+failure -failure")),
        (
            [quiet()].into_iter().chain(flapping()).chain([Run(failed(30)), Check(59, none())]).collect(),
            same("+failure -failure"),
        ),
        (
            [quiet()].into_iter().chain(flapping()).chain([Run(failed(30)), Check(62, none())]).collect(),
            same("+failure -failure +failure"),
        ),
        (vec![Snooze(60), Run(failed(0)), Run(ok(2)), Run(failed(4)), Check(59, none())], same("")),
        (vec![Snooze(60), Run(failed(0)), Run(ok(2)), Run(failed(4)), Check(61, none())], same("+failure")),
        (vec![Run(failed(0)), Snooze(60), Run(ok(2))], ["+failure", "+failure -failure", "+failure"].map(String::from)),
        // No reminder joins a message that still waits.
        (vec![reminding, Run(failed(0)), Check(99, none())], same("+failure")),
    ];
    for (row, (steps, told)) in table.iter().enumerate() {
        let story = Story::of(steps);
        assert_eq!(["chat", "pager", "email"].map(|channel| story.told(channel)), *told, "row {row}");
    }
}

#[test]
fn a_standing_alert_is_not_sent_again_after_many_other_messages() {
    let mut story = Story::of(&[Run(failed(0))]);
    for turn in 1..300 {
        story.settle("pager", &Outcome::Sent);
        story = story.then(&[Run(backfill(failed(turn * 2)))]);
    }
    story.settle("pager", &Outcome::Sent);
    assert_eq!(story.then(&[Check(DAY, none())]).told("pager"), "");
}

#[test]
fn each_alert_has_its_own_key_and_a_recovery_follows_an_unanswered_alert_twice() {
    let mut story = Story::of(&[Run(failed(0))]);
    story.settle("pager", &Outcome::Unanswered("no answer".into()));
    let mut story = story.then(&[Run(run(State::Committed, 1, 1)), Run(run(State::Failed, 1, 1)).renamed("again")]);
    let keys: Vec<_> =
        story.settle("pager", &Outcome::Sent).iter().map(|row| row.notice.as_ref().unwrap().key).collect();
    assert!(keys[0] == keys[1] && keys[1] != keys[2]);
    assert!(story.told("pager") == "-failure" && !story.waiting("pager")[0].is_due(at(1)));
    story.job.now_ms = at(3);
    assert!(story.settle("pager", &Outcome::Sent)[0].is_due(at(3)));
    assert_eq!(story.told("pager"), "");
}

impl Step {
    fn renamed(self, id: &str) -> Self {
        let Run(record) = self else { return self };
        Run(RunRecord { id: id.into(), ..record })
    }
}

#[test]
fn a_recovery_outlasts_a_full_queue_and_what_is_dropped_is_counted() {
    let mut story = Story::new(Storage::Local).then(&[Rules(at_least(500)), Run(ok(0))]);
    story.settle("pager", &Outcome::Sent);
    let steps: Vec<_> = [Run(moved(2, 900))].into_iter().chain((2..150).map(|turn| Run(failed(turn * 2)))).collect();
    let story = story.then(&steps);
    let rows = story.waiting("pager");
    assert!(story.told("pager").starts_with("-few_records +failure"));
    assert_eq!((rows.len(), rows[99].notice.as_ref().unwrap().dropped), (100, 49));
}
