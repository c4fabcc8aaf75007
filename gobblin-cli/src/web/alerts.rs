//! Alerts, as the overview and a job's page show them.

use gobblin_core::model::State;
use gobblin_core::support::text;
use gobblin_history::RunSummary;
use maud::{Markup, html};

use super::urls::Urls;
use super::widgets::{self, badge};
use crate::present::alerts::{OfJob, Past};
use crate::present::attention::{Attention, Concern, JobStatus, Reason};
use crate::present::display;

/// The most bytes of a cause that a row has.
const EXCERPT: usize = 300;
pub const PAST_SHOWN: usize = 10;

pub fn warning(text: &str) -> Markup {
    html! { p.cause.cancelled role="note" { (widgets::with_code(text)) } }
}

pub fn check_warning(attention: &Attention) -> Markup {
    html! { @if let Some(text) = attention.check_warning() { (warning(&text)) } }
}

pub fn class(concern: &Concern) -> &'static str {
    if matches!(concern.reason, Reason::Cancelled | Reason::NeverRun | Reason::Undelivered) {
        "cancelled"
    } else {
        "failed"
    }
}

/// `content`, as a link to the run if there is one. In a row, that is no Tab stop.
fn run_link(urls: &Urls, id: Option<&str>, is_in_row: bool, content: Markup) -> Markup {
    html! {
        @match id {
            Some(id) => a.plain href=(urls.run(id)) tabindex=[is_in_row.then_some(-1)] { (content) },
            None => (content),
        }
    }
}

fn label(urls: &Urls, concern: &Concern, is_in_row: bool) -> Markup {
    run_link(urls, concern.run_id.as_deref(), is_in_row, html! { span.badge.(class(concern)) { (concern.heading()) } })
}

pub fn excerpt(concern: &Concern) -> String {
    text::clip(&text::printable(&concern.summary()), EXCERPT).into_owned()
}

fn snooze(job: &JobStatus) -> Markup {
    html! { @if let Some(until_ms) = job.snoozed_until_ms() { span.badge.backfill { "snoozed until " (display::time(until_ms)) } } }
}

/// The state of a job's `last` run, after anything wrong that it has not made good.
pub fn job_badge(urls: &Urls, last: &RunSummary, status: Option<&JobStatus>, is_in_row: bool) -> Markup {
    let failure = status.and_then(JobStatus::failure);
    if let Some(concern) = status.and_then(|status| status.concern_despite(last.state)).filter(|_| failure.is_none()) {
        let of_last = html! { span.whole { @if last.state == State::Running { "running" } @else { "last run" } } };
        return html! {
            span.badge.(class(concern)) { span aria-hidden="true" { "! " } (concern.heading().to_uppercase()) }
            " " (run_link(urls, Some(&last.id), is_in_row, of_last))
        };
    }
    let is_last = failure.is_some_and(|failure| failure.run_id.as_deref() == Some(&last.id));
    let of_last = html! {
        // A success that makes nothing good must not look like one that does.
        @if failure.is_some() && last.state == State::Committed { "a later run" } @else { (badge(last.state, last.is_lost)) }
        (widgets::backfill_mark(last.is_backfill))
    };
    html! {
        @if let Some(failure) = failure {
            (run_link(urls, failure.run_id.as_deref(), is_in_row, badge(State::Failed, failure.reason == Reason::Lost)))
        }
        @if !is_last {
            @if failure.is_some() { " " span.faint { "then" } " " }
            (run_link(urls, Some(&last.id), is_in_row, of_last))
        }
    }
}

/// Why a job needs attention, in the row beneath its own.
pub fn reasons_row(urls: &Urls, job: &JobStatus) -> Markup {
    html! {
        @if !job.concerns.is_empty() || job.snoozed_until_ms().is_some() || job.alerts.is_retired() {
            tr.reasons { td colspan="7" {
                @let (concerns, left_out) = job.brief_concerns();
                @for concern in concerns { div { (label(urls, concern, true)) span.why { (excerpt(concern)) } } }
                @if left_out > 0 { div.faint { "and " (left_out) " more" } }
                @if job.snoozed_until_ms().is_some() { div { (snooze(job)) } }
                @if job.alerts.is_retired() { div { span.badge.backfill { "retired" } span.why { "It is not awaited until it runs again." } } }
            } }
        }
    }
}

/// What is open, and when the job should next start.
pub fn open(urls: &Urls, job: &JobStatus) -> Markup {
    html! {
        @if job.alerts.is_retired() { (warning("This job is retired: it is not awaited, and is left out of lists, until it runs again.")) }
        @if let Some(expected_ms) = job.next_expected_ms() {
            p.faint { "Next expected start: " span.whole { (display::time(expected_ms)) } @if expected_ms < job.alerts.now_ms { ", which has passed" } }
        }
        @if let Some(due_ms) = job.alerts.next_deadline_ms() { p.faint { "Next deadline: " span.whole { (display::time(due_ms)) } } }
        @if job.snoozed_until_ms().is_some() { p { (snooze(job)) } }
        @if !job.concerns.is_empty() {
            h2 { "Open alerts" }
            div.panel #alerts { @for concern in &job.concerns {
                div.entry {
                    (label(urls, concern, false)) " " span.faint { (widgets::ago_and_time(concern.since_ms)) }
                    @if !concern.cause.is_empty() { p.text { (text::printable(&concern.summary())) } }
                    @if let Some(change) = concern.change_of_version() { p.text { (text::printable(&change)) } }
                }
            } }
        }
    }
}

pub fn past(urls: &Urls, alerts: &[OfJob<Past>]) -> Markup {
    html! {
        @if !alerts.is_empty() {
            h2 { "Past alerts" @if alerts.len() > PAST_SHOWN { span.faint { " the latest " (PAST_SHOWN) } } }
            table.cards #past {
                thead { tr { th { "Opened" } th { "Alert" } th.figure { "Open for" } th { "Cause" } th { "Resolution" } } }
                tbody { @for Past { concern, resolved_ms, resolution, .. } in alerts.iter().take(PAST_SHOWN).map(|past| &past.item) {
                    @let opened_ms = &concern.since_ms;
                    tr {
                        td.name.unbroken { (run_link(urls, concern.run_id.as_deref(), false, html! { (display::time(*opened_ms)) })) }
                        td.whole { span.badge.backfill { (concern.heading()) } }
                        td.figure data-label="Open for" { (text::milliseconds(resolved_ms.saturating_sub(*opened_ms).max(0) as u64)) }
                        td.excerpt { (excerpt(concern)) }
                        td.excerpt { (text::printable(resolution)) }
                    }
                } }
            }
        }
    }
}

/// Why history has no run of a job.
pub fn without_runs(job: Option<&JobStatus>) -> Markup {
    html! {
        @if job.is_some_and(|job| job.alerts.has_run()) { span.faint { "has no run in the history" } }
        @else if job.is_some_and(|job| job.alerts.is_retired()) { span.faint { "has never run" } }
        @else { span.badge.cancelled { "AWAITED" } " " span.faint { "has never run" } }
    }
}
