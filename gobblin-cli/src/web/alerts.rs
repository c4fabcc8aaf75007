//! Alerts, as the overview and a job's page show them.

use gobblin_core::alerts::PastAlert;
use gobblin_core::model::State;
use gobblin_core::support::text;
use gobblin_history::RunSummary;
use maud::{Markup, html};

use super::layout::{self, badge, run_url};
use crate::present::attention::{Attention, Concern, JobStatus, Reason};
use crate::present::display;

/// The characters of a cause that a row has. Its cell shows fewer.
const EXCERPT: usize = 300;
const PAST_SHOWN: usize = 10;

/// A warning, with the text between backticks as code.
pub fn warning(text: &str) -> Markup {
    html! {
        p.cause.cancelled role="note" {
            @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } }
        }
    }
}

pub fn check_warning(attention: &Attention) -> Markup {
    html! { @if let Some(text) = attention.check_warning() { (warning(&text)) } }
}

fn class(concern: &Concern) -> &'static str {
    if matches!(concern.reason, Reason::NeverRun | Reason::Undelivered) { "cancelled" } else { "failed" }
}

fn label(concern: &Concern) -> Markup {
    html! { a.plain href=[concern.run_id.as_deref().map(run_url)] { span.badge.(class(concern)) { (concern.heading()) } } }
}

fn excerpt(concern: &Concern) -> String {
    text::printable(&concern.summary()).chars().take(EXCERPT).collect()
}

fn snooze(job: &JobStatus) -> Markup {
    html! { @if let Some(until_ms) = job.snoozed_until_ms() { span.badge.backfill { "snoozed until " (display::time(until_ms)) } } }
}

/// The state of a job's `last` run, after any failure that it has not made good.
pub fn job_badge(last: &RunSummary, status: Option<&JobStatus>) -> Markup {
    let failure = status.and_then(JobStatus::failure);
    let is_last = failure.is_some_and(|failure| failure.run_id.as_deref() == last.id.as_deref());
    html! {
        @if let Some(failure) = failure {
            a.plain href=[failure.run_id.as_deref().map(run_url)] { (badge(State::Failed, failure.reason == Reason::Lost)) }
        }
        @if !is_last {
            @if failure.is_some() { " " span.faint { "then" } " " }
            a.plain href=[last.id.as_deref().map(run_url)] {
                // A success that makes nothing good must not look like one that does.
                @if failure.is_some() && last.state == State::Committed { "a later run" } @else { (badge(last.state, false)) }
                (layout::backfill_mark(last.is_backfill))
            }
        }
    }
}

/// Why a job needs attention, in the row beneath its own.
pub fn reasons_row(job: &JobStatus) -> Markup {
    html! {
        @if !job.concerns.is_empty() {
            tr.reasons { td colspan="7" {
                @for concern in &job.concerns { div { (label(concern)) span.why { (excerpt(concern)) } } }
                @if job.snoozed_until_ms().is_some() { div { (snooze(job)) } }
            } }
        }
    }
}

/// What is open, and when the job should next start.
pub fn open(job: &JobStatus) -> Markup {
    html! {
        @if job.facts.is_retired() { (warning("This job is retired: it is not awaited or listed until it runs again.")) }
        @if let Some(expected_ms) = job.next_expected_ms() {
            p.faint { "Next expected start: " (display::time(expected_ms)) @if expected_ms < job.facts.now_ms { ", which has passed" } }
        }
        @if job.snoozed_until_ms().is_some() { p { (snooze(job)) } }
        @if !job.concerns.is_empty() {
            h2 { "Open alerts" }
            div.panel { @for concern in &job.concerns {
                div.entry {
                    (label(concern)) " " span.faint { (layout::ago(concern.since_ms)) }
                    @if !concern.cause.is_empty() { pre { (concern.cause) } }
                }
            } }
        }
    }
}

pub fn past(alerts: &[PastAlert]) -> Markup {
    html! {
        @if !alerts.is_empty() {
            h2 { "Past alerts" @if alerts.len() > PAST_SHOWN { span.faint { " the latest " (PAST_SHOWN) } } }
            table.cards {
                thead { tr { th { "Opened" } th { "Alert" } th.figure { "Open for" } th { "Cause" } } }
                tbody { @for PastAlert { alert, opened_ms, resolved_ms } in alerts.iter().take(PAST_SHOWN) {
                    @let concern = Concern::of(alert);
                    tr {
                        td.name.unbroken { a href=[concern.run_id.as_deref().map(run_url)] { (display::time(*opened_ms)) } }
                        td.whole { span.badge.backfill { (concern.heading()) } }
                        td.figure data-label="Open for" { (text::milliseconds(resolved_ms.saturating_sub(*opened_ms).max(0) as u64)) }
                        td.excerpt { (excerpt(&concern)) }
                    }
                } }
            }
        }
    }
}
