//! Stories in which a host sends without history, and both sides are joined.

use super::*;

const CHANNELS: [&str; 3] = ["chat", "pager", "email"];

impl Story {
    fn cut_off(steps: &[Step]) -> Self {
        Self::new(Storage::Provisional).then(steps)
    }

    /// Every channel gets what it is owed at this minute.
    fn sent_at(mut self, minute: i64) -> Self {
        self.job.now_ms = at(minute);
        CHANNELS.iter().for_each(|channel| drop(self.settle(channel, &Outcome::Sent)));
        self
    }

    /// A second merge must add nothing.
    fn merged(mut self, other: &Self) -> Self {
        self.job.now_ms = self.job.now_ms.max(other.job.now_ms);
        for channel in [CHANNELS, CHANNELS].concat() {
            self.job.merge(&other.job, channel);
        }
        self
    }

    fn with_marks_of(mut self, other: &Self) -> Self {
        self.job.now_ms = self.job.now_ms.max(other.job.now_ms);
        self.job.merge_marks(other.job.marks().iter().map(String::as_str));
        self.then(&[Check(30, none())])
    }

    fn all_told(&self) -> [String; 3] {
        CHANNELS.map(|channel| self.told(channel))
    }
}

#[test]
fn what_was_sent_without_history_is_merged_whenever_its_run_is_stored() {
    let [earlier, good, bad, later] = [failed(0), ok(2), failed(4), ok(6)].map(Run);
    // What history has stored before the merge and after it, and what the chat and the pager are then owed.
    let table = [
        (vec![], vec![bad.clone()], "failure", ["", ""]),
        (vec![bad.clone()], vec![], "failure", ["", ""]),
        (vec![], vec![bad.clone(), later.clone()], "failure:Succeeded", ["-failure"; 2]),
        (vec![bad.clone(), later.clone()], vec![], "failure:Succeeded", ["-failure"; 2]),
        (vec![later.clone()], vec![bad.clone()], "failure:Succeeded", ["-failure"; 2]),
        // Its journal was lost.
        (vec![], vec![later.clone()], "failure:Succeeded", ["-failure"; 2]),
        // The pager has two incidents.
        (
            vec![earlier.clone()],
            vec![good.clone(), bad.clone(), later],
            "failure:Succeeded",
            ["+failure -failure", "+failure -failure -failure"],
        ),
        // The chat's last message must not be the older recovery.
        (
            vec![earlier, good],
            vec![bad.clone()],
            "failure:Succeeded failure",
            ["+failure -failure +failure", "+failure -failure"],
        ),
    ];
    for (row, (before, after, alerts, told)) in table.into_iter().enumerate() {
        let mut local = Story::new(Storage::Provisional).then(std::slice::from_ref(&bad));
        let mut stored = Story::of(&before);
        stored.job.now_ms = stored.job.now_ms.max(at(5));
        for channel in ["chat", "pager"] {
            local.settle(channel, &Outcome::Sent);
            (0..2).for_each(|_| stored.job.merge(&local.job, channel));
        }
        let stored = stored.then(&after);
        assert_eq!(
            (&*stored.alerts(), ["chat", "pager"].map(|channel| stored.told(channel))),
            (alerts, told.map(String::from)),
            "row {row}"
        );
    }
}

#[test]
fn the_name_of_an_empty_file_is_enough_to_resolve_a_pagers_key() {
    let mut forgotten = Story::new(Storage::Provisional).then(&[Run(failed(0))]);
    let trigger = forgotten.settle("pager", &Outcome::Sent).remove(0).notice.unwrap();
    let mut next = Story::of(&[Check(2, none())]);
    next.job.merge_marks(forgotten.job.marks().iter().map(String::as_str));
    let next = next.then(&[Run(ok(4))]);
    assert_eq!(
        (&*next.told("pager"), next.waiting("pager")[0].notice.as_ref().unwrap().key),
        ("-failure", trigger.key)
    );
}

#[test]
fn an_alert_that_may_have_gone_from_a_full_disk_is_resolved_and_still_owed() {
    let mut dying = Story::new(Storage::Provisional).then(&[Run(failed(0))]);
    assert!(dying.job.marks().is_empty());
    let trigger = dying.waiting("pager").remove(0);
    dying.job.claim(&trigger, 1, None);
    let marks = dying.job.marks();
    let take_marks = |mut story: Story| {
        story.job.merge_marks(marks.iter().map(String::as_str));
        story
    };

    let recovered = take_marks(Story::of(&[Check(2, none())])).then(&[Run(ok(4))]);
    assert_eq!(recovered.told("pager"), "-failure");
    assert_eq!(recovered.waiting("pager")[0].notice.as_ref().unwrap().key, trigger.notice.unwrap().key);
    let replayed = take_marks(Story::of(&[Check(2, none())])).then(&[Run(failed(0))]);
    assert_eq!(replayed.told("pager"), "+failure");
}

#[test]
fn an_alert_that_follows_its_recovery_gets_another() {
    let stored = || Story::of(&[Run(lost(0, 1)), Run(ok(2))]).sent_at(5);
    let replayed = || Story::cut_off(&[Run(lost(0, 1))]);
    assert_eq!(stored().merged(&replayed().sent_at(9)).all_told(), ["-failure"; 3]);
    assert_eq!(stored().with_marks_of(&replayed().sent_at(9)).all_told(), ["-failure"; 3]);
    assert_eq!(stored().merged(&replayed().sent_at(4)).all_told(), [""; 3]);
    assert_eq!(stored().merged(&replayed()).all_told(), [""; 3]);

    // Its process has died in the midst of sending.
    let mut dying = replayed();
    dying.job.now_ms = at(9);
    CHANNELS.iter().for_each(|channel| dying.job.claim(&dying.waiting(channel)[0], 1, None));
    assert_eq!(stored().merged(&dying).all_told(), ["-failure"; 3]);
}

#[test]
fn an_alert_is_told_again_after_an_older_recovery() {
    let stored = || Story::of(&[Run(failed(4))]).sent_at(6);
    let late = || Story::cut_off(&[Run(failed(0)), Run(ok(2))]);
    assert_eq!(stored().merged(&late().sent_at(9)).all_told(), ["+failure", "", "+failure"]);
    assert_eq!(stored().with_marks_of(&late().sent_at(9)).all_told(), ["+failure", "", "+failure"]);
    assert_eq!(stored().merged(&late().sent_at(3)).all_told(), [""; 3]);
    assert_eq!(stored().merged(&late()).all_told(), ["+failure", "+failure -failure", "+failure"]);
}

#[test]
fn nothing_that_went_during_an_outage_goes_again() {
    let runs = [Run(failed(0)), Run(ok(2)), Run(failed(4))];
    for sent in 1..=runs.len() {
        for stored in 0..=sent {
            let local = Story::cut_off(&runs[..sent]).sent_at(6);
            let story = Story::of(&runs[..stored]).merged(&local).then(&runs[stored..sent]);
            assert_eq!(story.all_told(), [""; 3], "{stored} of {sent} were stored before the merge");
        }
    }
}

#[test]
fn a_runs_own_ending_outlasts_the_end_of_its_loss() {
    let local = Story::cut_off(&[Run(failed(0))]).sent_at(2);
    let story = Story::of(&[Run(lost(0, 1))]).sent_at(3).merged(&local);
    // The journal brings the run's progress, and then its ending.
    let story = story.then(&[Run(running(0, 1, None)), Run(failed(0))]);
    assert_eq!((story.alerts(), story.all_told()), ("failure".into(), [""; 3].map(String::from)));
}

#[test]
fn a_pager_is_triggered_again_if_the_only_key_that_it_had_is_resolved() {
    let local = Story::cut_off(&[Run(failed(0))]).sent_at(2);
    let story = Story::of(&[]).merged(&local).then(&[Run(lost(0, 1)), Run(running(0, 1, None))]).sent_at(3);
    let story = story.then(&[Run(failed(0))]);
    assert_eq!(story.merged(&local).told("pager"), "+failure");
}

#[test]
fn a_copy_that_goes_after_its_claim_has_run_out_is_put_right() {
    for channel in CHANNELS {
        let mut story = Story::of(&[Run(failed(0))]);
        story.job.claim(&story.waiting(channel)[0], 1, None);
        let paused = story.waiting(channel).remove(0);
        story.job.now_ms = at(7);
        story.job.claim(&paused, 2, None);
        let mut story = story.sent_at(7).then(&[Run(ok(10))]).sent_at(12);
        assert_eq!(story.told(channel), "");
        story.job.now_ms = at(13);
        story.job.settle(&paused, &Outcome::Sent);
        assert_eq!(story.told(channel), "-failure", "{channel}");
    }
}

#[test]
fn marks_keep_a_recovery_that_has_not_gone_and_the_success_behind_it() {
    let named = |step: Step, number: u32| step.renamed(&format!("job_orders_{number}"));
    let full = Story::cut_off(&[named(Run(failed(0)), 0)]).sent_at(1).then(&[named(Run(ok(2)), 2)]);
    assert_eq!(Story::of(&[Run(running(0, 1, None))]).with_marks_of(&full).told("pager"), "-failure");

    let stored = Story::of(&[named(Run(failed(0)), 0)]).sent_at(1).with_marks_of(&full.sent_at(4));
    assert_eq!((stored.alerts(), stored.all_told()), ("failure:Succeeded".into(), [""; 3].map(String::from)));
}

#[test]
fn a_row_that_has_become_a_repeat_since_it_was_read_waits_for_its_time() {
    let mut story = Story::of(&[Run(failed(0))]);
    story.settle("chat", &Outcome::Unanswered("no answer".into()));
    let mut story = story.then(&[Run(run(State::Committed, 1, 1))]);
    let recovery = story.settle("chat", &Outcome::Sent).remove(1);
    story.job.claim(&recovery, 2, None);
    assert_eq!((story.job.claim_on("chat"), &*story.told("chat")), (None, "-failure"));
    story.job.now_ms = at(2);
    story.job.claim(&recovery, 2, None);
    assert!(story.job.claim_on("chat").is_some());
}
