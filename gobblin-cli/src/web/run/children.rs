//! The runs that a run has started.

use gobblin_core::model::{RunRecord, State};
use gobblin_core::support::text;
use gobblin_history::{RunRef, Store};
use maud::{Markup, html};

use crate::present::{display, facts, filters};
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::urls::Urls;
use crate::web::widgets::{self, Paging, badge, figure_cell};

const PAGE: u32 = 20;
const STATE: &str = "children";
const NUMBER: &str = "children-page";

pub fn render(urls: &Urls, store: &mut Store, run: &RunRef, parameters: &Parameters) -> Result<Markup, Problem> {
    let state = parameters.parsed(STATE, filters::run_state)?;
    let children = store.children(run, state, PAGE, parameters.number(NUMBER)?.unwrap_or(1))?;
    if children.total == 0 {
        return Ok(html! {});
    }
    let link = |parameters: Parameters| format!("{}{parameters}#children", urls.run(&run.record().id));
    let choices = [
        (None, "in all", children.total),
        (Some(State::Failed), "failed", children.failed),
        (Some(State::Running), "running", children.running),
    ];
    let paging = Paging { offset: children.page.offset, size: PAGE.into(), total: children.page.total };
    Ok(html! {
        section #children {
            h2 { "Runs that it started" }
            nav.filters aria-label="State of the runs that it started" { @for (choice, word, count) in choices {
                @let others = parameters.without(&[STATE, NUMBER]);
                @let url = link(if choice.is_some() { others.with(STATE, word) } else { others });
                @if count > 0 || choice == state { (widgets::choice(&url, choice == state, format!("{} {word}", text::grouped(count)))) }
            } }
            @if !children.page.runs.is_empty() {
                table.cards {
                    thead { tr { th { "Job" } th { "State" } th { "Started" } th.figure { "Duration" } th.figure { "Records" } th { "Error" } } }
                    tbody { @for child in children.page.runs.iter().map(RunRef::record) { (row(urls, child)) } }
                }
            }
            (paging.links("started runs", ["Newest", "Newer", "Older", "Oldest"], |page| link(parameters.with(NUMBER, page)), None))
        }
    })
}

fn row(urls: &Urls, run: &RunRecord) -> Markup {
    html! {
        tr id=(widgets::row_id("child", &run.id)) {
            td.name {
                a href=(urls.run(&run.id)) { (run.job.printable()) }
                @if let Some(partition) = &run.partition { " " span.faint { (text::printable(partition)) } }
            }
            td.state { (badge(run.state, run.lost)) (widgets::backfill_mark(run.settings.backfill)) }
            td.unbroken { (display::time(run.start_ms)) }
            (figure_cell("Duration", &text::milliseconds(run.progress.duration_ms)))
            (figure_cell("Records", &facts::listed_records(&run.progress)))
            td.excerpt { (display::headline(run.error.as_deref())) }
        }
    }
}
