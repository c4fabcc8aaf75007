use std::time::Duration;

use super::*;
use crate::JobFacts;
use crate::examples::{at, failed, job, moved, ok, run};
use gobblin_core::model::{AlertRules, Expectation, RunRecord, State};
use gobblin_core::settings::ChannelType::{Alertmanager, PagerDuty, Slack};
use gobblin_core::settings::{ChannelSettings, ChannelType, Subscription};
use gobblin_core::support::secrets::Secret;

const HOUR: Duration = Duration::from_secs(3600);

struct Channel {
    settings: ChannelSettings,
    ledger: Ledger,
}

fn channel(service: ChannelType) -> Channel {
    let on = vec![Subscription::Alert, Subscription::Recovery];
    let settings =
        ChannelSettings { name: "team".into(), service, url: Secret::new(""), secret: None, on, ca_file: None };
    Channel { settings, ledger: Ledger::default() }
}

impl Channel {
    /// Plans, and sends all that waits.
    fn review(&mut self, job: &JobFacts, scope: Scope) -> String {
        assert!(self.ledger.plan(&self.settings, job, scope));
        self.drain()
    }

    fn drain(&mut self) -> String {
        let mut sent = Vec::new();
        while let Some(notice) = self.ledger.waiting().first().cloned() {
            let topic = format!("{:?}", notice.topic).split('(').next().unwrap().to_lowercase();
            let names: Vec<_> = notice.topic.alerts().iter().map(Alert::name).collect();
            sent.push(format!("{topic} {}", names.join("+")).trim().to_owned());
            self.ledger.settle(1, &notice, None);
        }
        sent.join(", ")
    }

    /// What each of `runs` gives when it ends.
    fn follow(&mut self, rules: &AlertRules, runs: &[RunRecord]) -> Vec<String> {
        (1..=runs.len()).map(|count| self.review(&job(rules, &runs[..count], 999), Scope::Run)).collect()
    }
}

#[test]
fn a_chat_hears_of_each_event_once_and_a_pager_of_each_alert() {
    let when = [("small".to_owned(), "records < 50".to_owned())].into();
    let rules = AlertRules { min_records: Some(10), when, ..AlertRules::default() };
    let runs = [ok(0), failed(2), failed(4), moved(6, 1), ok(8), ok(10)];
    let mut chat = channel(Slack);
    assert_eq!(
        chat.follow(&rules, &runs),
        ["", "alert failure", "alert failure", "alert few_records+rule.small", "recovery few_records+rule.small", ""]
    );
    assert_eq!(
        channel(PagerDuty).follow(&rules, &runs)[3..5],
        ["alert few_records, alert rule.small, recovery failure", "recovery few_records, recovery rule.small"]
    );
    // A journal brings them all again.
    assert_eq!(chat.follow(&rules, &runs).concat(), "");
    assert!(chat.ledger.is_idle());
}

#[test]
fn an_ending_gives_a_notification_if_it_gives_nothing_else() {
    let mut chat = channel(Slack);
    chat.settings.on.push(Subscription::Notification);
    let runs = [ok(0), failed(2), run(State::Cancelled, 4, 5), ok(6)];
    assert_eq!(
        chat.follow(&AlertRules::default(), &runs),
        ["notification", "alert failure", "notification", "recovery failure"]
    );
    assert_eq!(chat.follow(&AlertRules::default(), &runs).concat(), "");
}

#[test]
fn late_news_resolves_nothing_newer_and_is_itself_resolved() {
    let rules = AlertRules::default();
    let runs = [failed(0), ok(2), failed(4), ok(6)];
    let mut pager = channel(PagerDuty);
    assert_eq!(pager.review(&job(&rules, &runs[..3], 9), Scope::Run), "alert failure");
    assert_eq!(pager.follow(&rules, &runs[..2]), ["alert failure", ""]);
    assert_eq!(pager.review(&job(&rules, &runs[..3], 9), Scope::Recoveries), "");
    assert_eq!(pager.review(&job(&rules, &runs, 9), Scope::Recoveries), "recovery failure");
}

#[test]
fn a_failure_that_history_has_yet_to_store_is_not_resolved() {
    let rules = AlertRules::default();
    let mut pager = channel(PagerDuty);
    assert_eq!(
        pager.review(&JobFacts { is_partial: true, ..job(&rules, &[failed(4)], 9) }, Scope::Run),
        "alert failure"
    );
    assert_eq!(pager.review(&job(&rules, &[ok(0)], 9), Scope::Everything), "");
    assert_eq!(pager.review(&job(&rules, &[ok(0), ok(6)], 9), Scope::Everything), "recovery failure");
}

#[test]
fn a_run_is_running_again_only_if_it_was_lost_and_has_shown_life_since() {
    let rules = AlertRules { min_records: Some(10), ..AlertRules::default() };
    let running_until = |minute| job(&rules, &[run(State::Running, 4, minute)], 9);
    let lost = RunRecord { lost: true, ..failed(4) };
    for (ending, after_life) in [(failed(4), ""), (moved(4, 1), ""), (lost, "recovery failure")] {
        let mut pager = channel(PagerDuty);
        assert!(pager.follow(&rules, &[ending])[0].starts_with("alert"));
        assert_eq!(pager.review(&running_until(5), Scope::Everything), "");
        assert_eq!(pager.review(&running_until(6), Scope::Everything), after_life);
    }
}

#[test]
fn reminders_come_at_their_interval_and_a_snooze_holds_all_but_a_pagers_recovery() {
    let rules = AlertRules {
        remind_every: Some(HOUR),
        expected: Some(Expectation::Every(HOUR)),
        grace: Some(Duration::ZERO),
        ..AlertRules::default()
    };
    let snoozed = |runs: &[RunRecord], now| JobFacts { snoozed_until_ms: Some(at(400)), ..job(&rules, runs, now) };
    let mut chat = channel(Slack);
    let mut at_minute = |now| chat.review(&job(&rules, &[ok(0)], now), Scope::Everything);
    assert_eq!([60, 61, 120, 121, 122].map(&mut at_minute), ["", "alert overdue", "", "reminder overdue", ""]);
    assert_eq!(chat.review(&snoozed(&[ok(0), failed(390)], 391), Scope::Run), "");
    assert_eq!(chat.review(&snoozed(&[ok(0), failed(390)], 399), Scope::Everything), "");
    assert_eq!(chat.review(&snoozed(&[ok(0), failed(390)], 400), Scope::Everything), "alert failure");

    let mut pager = channel(Alertmanager);
    assert_eq!(pager.follow(&rules, &[failed(0)]), ["alert failure"]);
    assert_eq!(pager.review(&snoozed(&[failed(0)], 2), Scope::Everything), "reminder failure");
    assert_eq!(pager.review(&snoozed(&[failed(0), ok(2)], 3), Scope::Run), "recovery failure");
}

#[test]
fn one_sender_at_a_time_has_the_claim() {
    let Channel { settings, mut ledger } = channel(Slack);
    ledger.plan(&settings, &job(&AlertRules::default(), &[failed(0)], 1), Scope::Run);
    let mut claims = |sender, dead, now_ms| {
        ledger.claim(sender, dead, now_ms);
        ledger.claimed_by(sender).is_some()
    };
    assert!(claims(1, None, at(9)));
    assert!(!claims(2, None, at(10)));
    assert!(claims(2, Some(1), at(10)));
    assert!(claims(3, None, at(12)));
    // The holder's clock was ahead.
    assert!(claims(4, None, at(0)));
}

#[test]
fn what_was_sent_without_history_is_not_sent_again_and_is_resolved() {
    let rules = AlertRules::default();
    let mut stored = channel(PagerDuty);
    stored.ledger.plan(&stored.settings, &job(&rules, &[failed(0)], 1), Scope::Run);
    let mut local = channel(PagerDuty);
    assert_eq!(local.follow(&rules, &[failed(0)]), ["alert failure"]);
    stored.ledger.absorb(&local.ledger);
    assert_eq!(stored.follow(&rules, &[failed(0), ok(2)]), ["", "recovery failure"]);
}

#[test]
fn a_message_that_is_on_its_way_without_history_is_not_overtaken() {
    let Channel { settings, ledger: mut local } = channel(PagerDuty);
    local.plan(&settings, &job(&AlertRules::default(), &[failed(0)], 1), Scope::Run);
    local.claim(1, None, at(9));
    let mut stored = Ledger::default();
    stored.absorb(&local);
    stored.claim(2, None, at(9));
    assert!(stored.claimed_by(1).is_some() && stored.claimed_by(2).is_none());
}

#[test]
fn an_alert_that_may_have_come_after_its_recovery_is_resolved_again() {
    let rules = AlertRules::default();
    let recovered = job(&rules, &[failed(0), ok(2)], 9);
    let mut pager = channel(PagerDuty);
    pager.ledger.plan(&pager.settings, &job(&rules, &[failed(0)], 1), Scope::Run);
    let alert = pager.ledger.waiting()[0].clone();
    // The first sender's claim runs out while it waits for an answer, and another sends both messages.
    assert_eq!(pager.review(&recovered, Scope::Run), "alert failure, recovery failure");
    pager.ledger.release_after_try(2, &alert, "timed out");
    assert_eq!(pager.review(&recovered, Scope::Recoveries), "recovery failure");
}

#[test]
fn a_pager_is_told_again_of_a_recovery_that_a_dead_senders_request_may_have_followed() {
    let rules = AlertRules::default();
    for (service, repeat) in [(PagerDuty, "recovery failure"), (Slack, "")] {
        let mut channel = channel(service);
        channel.ledger.plan(&channel.settings, &job(&rules, &[failed(0)], 1), Scope::Run);
        channel.ledger.claim(7, None, at(3));
        channel.ledger.claim(1, Some(7), at(3));
        let mut at_minute = |now| channel.review(&job(&rules, &[failed(0), ok(2)], now), Scope::Everything);
        assert_eq!([3, 4, 5, 6].map(&mut at_minute), ["alert failure, recovery failure", "", repeat, ""]);
        assert!(channel.ledger.is_idle());
    }
}

#[test]
fn a_pager_that_never_answers_is_owed_one_recovery() {
    let rules = AlertRules::default();
    let mut pager = channel(PagerDuty);
    pager.ledger.plan(&pager.settings, &job(&rules, &[failed(0)], 1), Scope::Run);
    for now in [5, 10, 15] {
        pager.ledger.plan(&pager.settings, &job(&rules, &[failed(0), ok(2)], now), Scope::Everything);
        pager.ledger.note_unanswered(&pager.ledger.waiting()[0].clone(), at(now));
    }
    assert_eq!(pager.drain(), "alert failure, recovery failure");
}

#[test]
fn a_full_ledger_takes_no_more() {
    let Channel { settings, mut ledger } = channel(Slack);
    let taken = (0..30)
        .filter(|minute| ledger.plan(&settings, &job(&AlertRules::default(), &[failed(*minute)], 99), Scope::Run));
    assert_eq!(taken.count(), MAX_WAITING);
}
