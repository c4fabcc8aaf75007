//! The table of a run's stages.

use gobblin_core::model::report::{EarlierAttempt, Report};
use gobblin_core::support::text;
use maud::{Markup, html};

use super::layout::{self, badge, percent};
use crate::present::stages::{self, Row};

pub fn table(report: &Report) -> Markup {
    html! {
        @if !report.stages().is_empty() {
            h2 { "Stages" }
            table.cards.stages #stages {
                thead { tr { th { "Stage" } th { "State" } th.figure { "Records" } th.figure { "Change" } th.figure { "Duration" } td.optional {} } }
                tbody { @for row in stages::rows(report) { (stage_row(row)) } }
            }
        }
    }
}

fn stage_row(Row { stage, change, has_lost_records, time_share }: Row<'_>) -> Markup {
    html! {
        tr {
            td.name {
                (text::printable(stage.name())) " " span.faint { (stages::notes(stage).join(" · ")) }
                @if let Some(error) = stage.error() { pre { (error) } }
                (earlier_attempts(&stage.earlier_attempts()))
            }
            td.whole { (badge(stage.state(), false)) }
            td.figure data-label="Records" { (text::grouped(stage.records())) }
            td.figure.loss[has_lost_records] data-label=[(!change.is_empty()).then_some("Change")] { (change) }
            td.figure data-label="Duration" { (text::duration(stage.duration())) }
            td.optional.share {
                svg.(layout::class_and_sign(stage.state()).0) width="100%" height="10" aria-hidden="true" {
                    rect width=(percent(time_share)) height="10" rx="2" {}
                }
            }
        }
    }
}

/// A line for each attempt that a stage, a task or a worker has replaced.
pub fn earlier_attempts(attempts: &[EarlierAttempt]) -> Markup {
    html! { @for earlier in attempts { div.earlier.faint { "↻ " (text::printable(&stages::describe(earlier))) } } }
}
