//! The page of a run's log.

use axum::extract::{Path, State};
use gobblin_core::model::{Level, RunRecord};
use gobblin_core::support::text;
use gobblin_history::{Store, StoredLine};
use maud::{Markup, html};

use super::header;
use crate::present::log::{self, Line, LogFilter, RunLog};
use crate::present::search::Search;
use crate::present::{display, filters};
use crate::web::layout::Page;
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::site::{PageReply, SiteState, find_run};
use crate::web::urls::Urls;
use crate::web::widgets::{self, Paging};

pub const FILTERS: [&str; 4] = ["q", "task", "stage", "level"];
const PAGE: u64 = 500;

/// Says of a line whether `parameters` ask for it.
pub fn filter(parameters: &Parameters) -> Result<impl Fn(&StoredLine) -> bool + Send + use<>, Problem> {
    let filter = LogFilter {
        task: parameters.name("task"),
        stage: parameters.name("stage"),
        level: parameters.parsed("level", filters::level)?,
    };
    let search = parameters.text("q").and_then(Search::new);
    Ok(move |stored: &StoredLine| {
        filter.takes(stored) && search.as_ref().is_none_or(|search| search.finds(&stored.line.text))
    })
}

pub async fn page(State(site): SiteState, Path(id): Path<String>, parameters: Parameters) -> PageReply {
    site.filtered_page(parameters, move |site, store, parameters| render(&site.urls, store, &id, parameters)).await
}

pub fn line_id(line: &Line) -> String {
    format!("line-{}-{}", line.id.0, line.id.1)
}

fn render(urls: &Urls, store: &mut Store, id: &str, parameters: &Parameters) -> Result<Page, Problem> {
    let is_wanted = filter(parameters)?;
    let number = parameters.number("page")?;
    let found = find_run(store, id)?;
    let run = found.record();
    let log = RunLog::read(store, &found, is_wanted)?;
    let total = log.lines.len() as u64;
    let place = |key| parameters.text(key).and_then(|id| log.lines.iter().position(|line| line_id(line) == id));
    let around = place("around");
    let last_offset = total.saturating_sub(PAGE);
    let paging = match (number, around) {
        (Some(number), _) => Paging::of(number, PAGE, total),
        (None, Some(at)) => Paging { offset: (at as u64).saturating_sub(PAGE / 2), size: PAGE, total },
        // Whoever has scrolled up keeps the lines in view, however many come after them.
        (None, None) => {
            Paging { offset: place("from").map_or(last_offset, |at| last_offset.min(at as u64)), size: PAGE, total }
        }
    };
    let is_of_end = number.is_none() && around.is_none();
    let has_end = paging.offset >= last_offset;
    let shown = &log.lines[paging.offset as usize..total.min(paging.offset + PAGE) as usize];
    let path = urls.log(&run.id);
    let filters = parameters.only(&FILTERS);
    let stages = &run.progress.stages;
    let end_url = format!("{path}{filters}#end");
    let pager = |name| {
        let numbered = |page| format!("{path}{}", filters.with("page", page));
        // A page with a number would not follow the run.
        let url = |page| if page == total.div_ceil(PAGE) { end_url.clone() } else { numbered(page) };
        paging.links(name, ["Start", "Earlier", "Later", "End"], url, Some(numbered(paging.number() + 1)))
    };
    let follows = is_of_end && has_end;
    let content = html! {
        (header::render(urls, run, &path))
        form.controls #controls role="search" action=(path) {
            (widgets::search_field(parameters, "q", "Search the log"))
            (widgets::search_field(parameters, "task", "A task's name"))
            @if !stages.is_empty() { (widgets::select(parameters, "stage", "Any stage", stages.iter().map(|stage| &*stage.name))) }
            (widgets::select(parameters, "level", "Any level", ["info", "warn", "error"]))
            button { "Find" }
        }
        @if log.omitted > 0 { p.faint #shortfall { (log::shortfall(log.omitted)) } }
        @if shown.is_empty() { p.notice { (widgets::with_code(log.reason_for_none)) } } @else {
            (pager("the log"))
            (lines(urls, &run.id, shown, log.has_several_hosts(), filters.pairs().is_empty()))
            (pager("the log, at its end"))
        }
        div.panel #log-state data-follow=[follows.then(|| if run.is_live() { "live" } else { "ended" })]
            data-from=[shown.first().filter(|_| is_of_end).map(line_id)] {
            (widgets::badge(run.state, run.lost))
            span.faint { (state_note(run, &log)) }
            span.whole {
                @if run.is_live() { a #follow href={ (path) (filters) } { "Follow" } " · " }
                a #download href={ (urls.api(&path)) (filters.with("format", "text")) } { "Download" }
            }
        }
        div #end {}
    };
    Ok(header::page(&format!("Log of {}", run.job), run, content))
}

/// How long the run has taken, or while it runs how fresh its log is.
fn state_note(run: &RunRecord, log: &RunLog) -> String {
    match log.lines.last() {
        _ if !run.is_live() => format!("after {}", text::milliseconds(run.progress.duration_ms)),
        Some(last) => format!("last line {}", display::ago(last.time_ms)),
        None => String::new(),
    }
}

pub fn lines(urls: &Urls, run_id: &str, lines: &[Line], shows_hosts: bool, shows_gaps: bool) -> Markup {
    let last_link = lines.iter().rposition(|line| line.task_number.is_some());
    html! {
        div.panel.log #lines data-keys { @for (at, line) in lines.iter().enumerate() {
            @if shows_gaps && line.omitted_before > 0 { div.gap { (log::gap(line.omitted_before)) } }
            div.line.failed[line.level == Level::Error].cancelled[line.level == Level::Warn] id=(line_id(line)) {
                span.faint.whole { (line.time()) } " " span.level { (line.level) } " "
                @if shows_hosts { span.faint { (text::printable(&line.host)) } " " }
                @match line.task_number {
                    Some(number) => { a href=(urls.task(run_id, number)) tabindex=[(Some(at) != last_link).then_some(-1)] { (text::printable(&line.origin())) } " " }
                    None => { span.faint { (text::printable(&line.origin())) } " " }
                }
                span.message { (Vec::from_iter(display::lines(&line.message)).join("\n")) }
            }
        } }
    }
}
