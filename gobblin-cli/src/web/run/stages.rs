//! The table of a run's stages.

use gobblin_core::model::LOST_TASK;
use gobblin_core::model::report::{EarlierAttempt, Report};
use gobblin_core::support::text;
use maud::{Markup, html};

use crate::present::display;
use crate::present::stages::{self, Row};
use crate::web::urls::{Urls, encoded};
use crate::web::widgets::{self, badge, figure_cell};

/// Where to look into a stage: at its tasks, or else at its log.
pub fn url(urls: &Urls, run_id: &str, stage: &str, has_tasks: bool) -> String {
    if has_tasks {
        format!("{}?stage={}#tasks", urls.run(run_id), encoded(stage))
    } else {
        format!("{}?stage={}", urls.log(run_id), encoded(stage))
    }
}

pub fn table(urls: &Urls, report: &Report) -> Markup {
    html! {
        @if !report.stages().is_empty() {
            section #stages {
                h2 { "Stages" }
                table.cards {
                    thead { tr { th { "Stage" } th { "State" } th.figure { "Records" } th.figure { "Change" } th.figure { "Duration" } td.optional {} } }
                    tbody { @for row in stages::rows(report) { (stage_row(urls, report.job_id(), row)) } }
                }
            }
        }
    }
}

fn stage_row(urls: &Urls, run_id: &str, Row { stage, change, has_lost_records, time_share }: Row<'_>) -> Markup {
    html! {
        tr {
            td.name {
                a href=(url(urls, run_id, stage.name(), stage.task_count() > 0)) { (text::printable(stage.name())) }
                " " span.faint { (widgets::phrases(&stages::notes(stage).join(", "))) }
                @if stage.error().is_some() { pre { (display::headline(stage.error())) } }
                (earlier_attempts(&stage.earlier_attempts()))
            }
            td.state { (badge(stage.state(), stage.error() == Some(LOST_TASK))) }
            (figure_cell("Records", &text::grouped(stage.records())))
            td.figure.loss[has_lost_records] data-label="Change" { (change) }
            (figure_cell("Duration", &text::duration(stage.duration())))
            (widgets::share_cell(stage.state(), time_share))
        }
    }
}

/// A line for each attempt that a stage, a task or a worker has replaced.
pub fn earlier_attempts(attempts: &[EarlierAttempt]) -> Markup {
    html! { @for earlier in attempts { div.earlier.faint { "↻ " (text::printable(&stages::describe(earlier))) } } }
}
