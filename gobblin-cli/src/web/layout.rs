//! The frame of every page, and the pieces that pages share. `html!` escapes all that it is given.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use gobblin_core::model::State;
use gobblin_core::support::text;
use maud::{DOCTYPE, Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::problem::Problem;
use crate::present::display;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// A name may be `..` or empty, which no path can hold.
pub fn job_url(name: &str) -> String {
    format!("/job?name={}", encoded(name))
}

pub fn run_url(id: &str) -> String {
    format!("/runs/{}", encoded(id))
}

/// A page beneath `job`, which fetches itself again every `refresh` seconds.
pub fn page(title: &str, job: Option<&str>, refresh: Option<u32>, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · gobblin" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script src="/live.js" defer {}
            }
            body {
                header { nav {
                    a.brand href="/" { img src="/icon.svg" alt="" width="20" height="20"; "gobblin" }
                    @if let Some(job) = job { span.faint { "/" } a.crumb href=(job_url(job)) { (text::printable(job)) } }
                    span #stale role="status" hidden { "Not updating: no answer" }
                } }
                main data-refresh=[refresh] { (content) }
            }
        }
    }
}

/// The page that explains a problem, with its status.
pub fn problem(Problem { status, cause }: &Problem) -> Response {
    let is_outage = *status == StatusCode::SERVICE_UNAVAILABLE;
    let title = if is_outage { "The history is out of reach" } else { status.canonical_reason().unwrap_or("Error") };
    let content = html! {
        section.notice {
            h1 { (title) }
            @if is_outage {
                pre.cause { (cause) }
                p { "Jobs are not affected: each keeps its updates in a journal until the database is back. This page tries again by itself." }
            } @else {
                p { (cause) }
                p { a href="/" { "See all jobs" } }
            }
        }
    };
    (*status, Html(page(title, None, is_outage.then_some(3), content).into_string())).into_response()
}

/// A state's class and its sign, so that colour is never all that tells it.
pub fn class_and_sign(state: State) -> (&'static str, &'static str) {
    match state {
        State::Failed => ("failed", "✕"),
        State::Cancelled => ("cancelled", "–"),
        State::Running => ("running", "▸"),
        _ => ("good", "✓"),
    }
}

/// Follows the badge of a run that redoes old work.
pub fn backfill_mark(is_backfill: bool) -> Markup {
    html! { @if is_backfill { " " span.badge.backfill { "BACKFILL" } } }
}

pub fn badge(state: State, is_lost: bool) -> Markup {
    let (class, sign) = class_and_sign(state);
    html! { span.badge.(class) { span aria-hidden="true" { (sign) " " } (state) @if is_lost { " (lost)" } } }
}

pub fn ago(epoch_ms: i64) -> Markup {
    html! { time title=(display::time(epoch_ms)) { (display::ago(epoch_ms)) } }
}

pub fn percent(fraction: f64) -> String {
    format!("{:.2}%", fraction * 100.0)
}

pub fn pager(previous: Option<(&str, String)>, place: &str, next: Option<(&str, String)>) -> Markup {
    html! {
        @if previous.is_some() || next.is_some() {
            nav.pager {
                span { @if let Some((label, url)) = previous { a href=(url) rel="prev" { "← " (label) } } }
                span.faint { (place) }
                span { @if let Some((label, url)) = next { a href=(url) rel="next" { (label) " →" } } }
            }
        }
    }
}

/// The pager of `total` things, of which page `number`, from 1, shows `size`.
pub fn numbered_pager(number: u64, size: u64, total: u64, url: impl Fn(u64) -> String) -> Markup {
    let place = format!(
        "{} to {} of {}",
        text::grouped((number - 1) * size + 1),
        text::grouped(total.min(number * size)),
        text::grouped(total)
    );
    pager(
        (number > 1).then(|| ("Previous", url(number - 1))),
        &place,
        (number * size < total).then(|| ("Next", url(number + 1))),
    )
}
