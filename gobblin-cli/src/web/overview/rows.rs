//! The overview's row of one job, and its row of a job's copies.

use gobblin_core::model::{JobId, State as RunState};
use gobblin_core::support::text;
use gobblin_history::JobSummary;
use maud::{Markup, html};

use super::list::{Copies, Filter};
use crate::present::attention::{AttentionFilter, JobStatus};
use crate::present::{copies, display, facts};
use crate::web::alerts;
use crate::web::parameters::Parameters;
use crate::web::urls::Urls;
use crate::web::widgets::{self, figure_cell};

/// What a row shows of a job that has run.
pub struct Runs<'a> {
    pub summary: &'a JobSummary,
    /// Whether the last run's records are the sum of several stages'.
    pub is_last_a_sum: bool,
}

/// `shown` are the page's parameters that its links keep.
pub fn of_job(
    urls: &Urls,
    shown: &Parameters,
    job: &JobId,
    runs: Option<Runs<'_>>,
    status: Option<&JobStatus>,
) -> Markup {
    let name = widgets::job_name(urls, job, &urls.to("/"), &shown.only(&["label"]));
    html! {
        tbody id=(widgets::row_id("job", &job.identity())) data-keys {
            @match runs { Some(runs) => (with_runs(urls, name, &runs, status)), None => (without_runs(name, status)) }
            @if let Some(status) = status { (alerts::reasons_row(urls, status)) }
        }
    }
}

/// The name leads to the list of the copies.
pub fn of_copies(urls: &Urls, shown: &Parameters, Copies { name, notable, plain }: &Copies<'_>) -> Markup {
    let opened = shown.with("job", name);
    let url = |parameters: &Parameters| format!("{}{parameters}", urls.to("/"));
    let count = |filter: Filter| notable.iter().filter(|job| filter.takes(job)).count() as u64;
    let troubled = count(Filter::Attention(AttentionFilter(None)));
    let reasons = copies::reasons(notable);
    let states = [
        (count(Filter::State(RunState::Committed)) + plain, "committed"),
        (count(Filter::State(RunState::Failed)), "failed"),
        (count(Filter::State(RunState::Cancelled)), "cancelled"),
        (count(Filter::State(RunState::Running)), "running"),
        (notable.iter().filter(|job| job.is_awaited()).count() as u64, "awaited"),
        (count(Filter::Snoozed), "snoozed"),
        (count(Filter::Retired), "retired"),
    ];
    let states = states.iter().filter(|(count, _)| *count > 0);
    let states = Vec::from_iter(states.map(|(count, word)| format!("{} {word}", text::grouped(*count))));
    html! {
        tbody.copies id=(widgets::row_id("copies", name)) data-keys {
            tr {
                td.name { a href=(url(&opened)) { (text::printable(name)) " " span.faint.whole { (copies::counted(notable.len() as u64 + plain)) " ›" } } }
                td.state { @match reasons.first() {
                    Some(gravest) => span.badge.(alerts::class(gravest.concern)) { span aria-hidden="true" { "! " } (text::grouped(troubled)) " IN TROUBLE" },
                    None if count(Filter::State(RunState::Running)) > 0 => (widgets::badge(RunState::Running, false)),
                    None if count(Filter::State(RunState::Committed)) == notable.len() as u64 => (widgets::badge(RunState::Committed, false)),
                    None => {},
                } }
                td.faint.text colspan="5" { (widgets::phrases(&states.join(", "))) }
            }
            @if !reasons.is_empty() {
                tr.reasons { td colspan="7" { @for shared in &reasons {
                    @let of_reason = opened.only(&["job", "label", "q"]).with("attention", AttentionFilter(Some(shared.concern.reason)).name());
                    div {
                        a.plain href=(url(&of_reason)) tabindex="-1" { span.badge.(alerts::class(shared.concern)) { (text::grouped(shared.copies)) " " (shared.concern.reason.label()) } }
                        span.why { a href=(urls.job(shared.job.name())) tabindex="-1" { (shared.job.name().printable()) } ": " (alerts::excerpt(shared.concern)) }
                    }
                } } }
            }
        }
    }
}

fn without_runs(name: Markup, status: Option<&JobStatus>) -> Markup {
    html! {
        tr {
            td.name { (name) }
            td.state colspan="2" { (alerts::without_runs(status)) }
            td.optional {}
            td.blank colspan="2" {}
            (figure_cell("Last success", "never"))
        }
    }
}

fn with_runs(urls: &Urls, name: Markup, runs: &Runs<'_>, status: Option<&JobStatus>) -> Markup {
    let job = runs.summary;
    let last = &job.last;
    let records = facts::marked_records(last.records, runs.is_last_a_sum);
    html! {
        tr {
            td.name { (name) }
            td.state { (alerts::job_badge(urls, last, status, true)) " " span.faint { (widgets::ago(last.order_ms)) } }
            td.whole { span.strip {
                @for run in job.recent().rev() {
                    @let label = format!("{}, {}, {}", display::state(run.state, run.is_lost), display::time(run.start_ms), text::counted(run.records, "record"));
                    a.(widgets::class(run.state)) href=(urls.run(&run.id)) tabindex="-1" data-tip aria-label=(label) {
                        (widgets::sign(run.state, run.is_lost))
                    }
                }
            } }
            td.optional { (trend(job)) }
            (figure_cell("Records", &records))
            (figure_cell("Duration", &text::milliseconds(last.duration_ms)))
            td.figure data-label="Last success" { @match job.last_success_ms { Some(time) => (widgets::ago(time)), None => "never" } }
        }
    }
}

/// The records of the recent committed runs.
fn trend(job: &JobSummary) -> Markup {
    let records: Vec<_> = job
        .recent()
        .rev()
        .filter(|run| run.state == RunState::Committed && !run.is_backfill)
        .map(|run| run.records as f64)
        .collect();
    let most = records.iter().copied().fold(1.0, f64::max);
    let steps = records.len().saturating_sub(1) as f64;
    let points: Vec<_> = (0..)
        .zip(&records)
        .map(|(at, count)| format!("{:.1},{:.1}", 2.0 + 86.0 * f64::from(at) / steps, 22.0 - 20.0 * count / most))
        .collect();
    html! {
        @if records.len() > 1 {
            svg.trend width="90" height="24" role="img" aria-label="Records of recent committed runs" {
                polygon points={ "2,22 " (points.join(" ")) " 88,22" } {}
                polyline points=(points.join(" ")) {}
            }
        }
    }
}
