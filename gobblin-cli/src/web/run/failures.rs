//! Why a run's tasks did not succeed, and the end of its log.

use gobblin_core::model::{FailureGroup, RunRecord};
use gobblin_core::support::text;
use gobblin_history::{Failures, RunRef, Store};
use maud::{Markup, html};

use crate::present::{display, log};
use crate::web::problem::Problem;
use crate::web::task_search::cause_id;
use crate::web::urls::Urls;
use crate::web::widgets::badge;

const CAUSES_SHOWN: usize = 10;
const VARIANTS_SHOWN: usize = 5;

pub fn groups(urls: &Urls, run: &RunRecord, Failures { groups, ungrouped }: &Failures) -> Markup {
    let others: u64 = groups.iter().skip(CAUSES_SHOWN).map(|group| group.count).sum::<u64>() + ungrouped;
    html! {
        @if !groups.is_empty() {
            section #failures {
                h2 { "Tasks that did not succeed" @if groups.len() > 1 { span.faint { " from " (text::counted(groups.len() as u64, "cause")) } } }
                div.panel {
                    @for group in groups.iter().take(CAUSES_SHOWN) {
                        div.entry id={ "cause-" (cause_id(group.key)) } {
                            a.count.whole href={ (urls.run(&run.id)) "?cause=" (cause_id(group.key)) "#tasks" } { (text::counted(group.count, "task")) }
                            " " (badge(group.state, group.is_lost())) " "
                            @for (index, (number, name)) in group.examples.iter().enumerate() {
                                @if index > 0 { ", " }
                                a href=(urls.task(&run.id, *number)) { b { (text::printable(&text::clip(name, 200))) } }
                            }
                            @if group.count > group.examples.len() as u64 { ", …" }
                            (variants(group))
                        }
                    }
                    @if others > 0 { div.entry { a href={ (urls.run(&run.id)) "?sort=state#tasks" } { (text::counted(others, "more task")) } } }
                }
            }
        }
    }
}

fn variants(group: &FailureGroup) -> Markup {
    let Some((listed, others)) = group.main_variants(VARIANTS_SHOWN) else { return html! { pre { (group.headline) } } };
    html! {
        div.variants {
            @for variant in listed { span.faint { (text::grouped(variant.count)) "×" } pre { (variant.headline) } }
            @if let Some(others) = others { span.faint.others { (others) } }
        }
    }
}

pub fn log_excerpt(urls: &Urls, store: &mut Store, found: &RunRef, failures: &Failures) -> Result<Markup, Problem> {
    let run = found.record();
    let explanation = log::excerpt(store, found, failures)?;
    let lines: Vec<_> = explanation.log.iter().flat_map(|line| display::lines(line)).collect();
    Ok(html! {
        @if !lines.is_empty() {
            section #excerpt {
                h2 {
                    "End of the log" @if let Some(task) = &explanation.log_task { " of " (text::printable(task)) }
                    " " a.beside href={ (urls.log(&run.id)) "#end" } { "Whole log" }
                }
                pre.panel.entry { (lines.join("\n")) }
            }
        }
    })
}
