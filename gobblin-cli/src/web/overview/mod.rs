//! Every job, those in trouble first.

mod empty;
mod list;
mod rows;

use axum::extract::State;
use gobblin_core::model::{JobFilter, JobId, State as RunState};
use gobblin_core::support::text;
use gobblin_history::Store;
use maud::{Markup, html};

use self::list::{Filter, JobList, Row};
use super::alerts;
use super::layout::Page;
use super::parameters::Parameters;
use super::problem::Problem;
use super::site::{PageReply, Site, SiteState};
use super::urls::Urls;
use super::widgets::{self, Paging};
use crate::present::attention::{Attention, AttentionFilter, Reason};
use crate::present::filters;
use crate::present::search::Search;

const PAGE: u64 = 100;
const STATE_FILTERS: [(RunState, &str); 4] = [
    (RunState::Failed, "Failed"),
    (RunState::Cancelled, "Cancelled"),
    (RunState::Running, "Running"),
    (RunState::Committed, "Committed"),
];
/// The parameters that pick jobs by what they are, and not by how they stand.
const SCOPE: [&str; 3] = ["job", "label", "q"];

pub async fn page(State(site): SiteState, parameters: Parameters) -> PageReply {
    site.filtered_page(parameters, render).await
}

pub fn render(site: &Site, store: &mut Store, parameters: &Parameters) -> Result<Page, Problem> {
    let urls = &site.urls;
    let (scope, chosen) = (parameters.jobs()?, chosen_filter(parameters)?);
    let number = parameters.number("page")?.unwrap_or(1);
    let search = parameters.text("q").and_then(Search::new);
    let attention = site.attention(store, &scope)?;
    let list = JobList::read(store, &attention, &scope, search.as_ref(), number.max(1).saturating_mul(PAGE))?;
    if scope == JobFilter::All && search.is_none() && list.count(Filter::All) + list.count(Filter::Retired) == 0 {
        return Ok(Page::new("Jobs", None, 5, empty::render(&site.context.settings, store)));
    }
    let (total, mut rows) = list.rows(chosen);
    let paging = Paging::of(number, PAGE, total);
    rows = rows.into_iter().skip(paging.offset as usize).take(PAGE as usize).collect();

    let home = urls.to("/");
    let scoped = parameters.only(&SCOPE);
    // A job's name may be empty.
    let scoped = parameters.job("job").map_or(scoped.clone(), |name| scoped.with("job", name));
    let shown = with_filter(&scoped, chosen);
    let title = parameters.job("job").map_or("Jobs".into(), |name| format!("Copies of {name}"));
    let content = html! {
        div.title #title {
            h1 { (text::printable(&title)) }
            // A search starts afresh, so that no filter hides what it finds.
            form role="search" action=(home) { (widgets::search_field(parameters, "q", "Search all jobs")) }
        }
        (alerts::check_warning(&attention))
        (filter_links(&home, &scoped, &list, chosen))
        @if parameters.text("label").is_some() || has_labels(&rows) { (widgets::label_filter(&home, parameters, &shown)?) }
        @if rows.is_empty() {
            p.notice {
                "No job matches. "
                @if list.count(Filter::All) > 0 { a href={ (home) (scoped) } { "See those in any state" } } @else { a href=(home) { "See all jobs" } }
            }
        } @else {
            (table(urls, store, &attention, &shown, &rows)?)
        }
        (paging.numbered_links("jobs", |page| format!("{home}{}", shown.with("page", page))))
    };
    Ok(Page::new(&title, None, 10, content))
}

fn chosen_filter(parameters: &Parameters) -> Result<Filter, Problem> {
    let given = [
        parameters.parsed("state", filters::run_state)?.map(Filter::State),
        parameters.parsed("attention", AttentionFilter::parse)?.map(Filter::Attention),
        parameters.flag("snoozed")?.then_some(Filter::Snoozed),
        parameters.flag("retired")?.then_some(Filter::Retired),
    ];
    Ok(given.into_iter().flatten().next().unwrap_or(Filter::All))
}

fn with_filter(parameters: &Parameters, filter: Filter) -> Parameters {
    match filter {
        Filter::All => parameters.clone(),
        Filter::State(state) => parameters.with("state", state),
        Filter::Attention(filter) => parameters.with("attention", filter.name()),
        Filter::Snoozed => parameters.with("snoozed", true),
        Filter::Retired => parameters.with("retired", true),
    }
}

fn has_labels(rows: &[Row<'_>]) -> bool {
    rows.iter().any(|row| !matches!(row, Row::Job(job) if job.labels.is_empty()))
}

fn filter_links(home: &str, scoped: &Parameters, list: &JobList<'_>, chosen: Filter) -> Markup {
    let link = |filter: Filter, label: &str| {
        let url = format!("{home}{}", with_filter(scoped, filter));
        widgets::choice(&url, chosen == filter, html! { (label) " " b { (text::grouped(list.count(filter))) } })
    };
    let link_if_any =
        |filter, label| html! { @if filter == chosen || list.count(filter) > 0 { (link(filter, label)) } };
    let of_reason = |reason| Filter::Attention(AttentionFilter(reason));
    html! {
        @if list.count(of_reason(None)) > 0 {
            nav.filters.attention #attention aria-label="What needs attention" {
                (link(of_reason(None), "Needs attention"))
                @for reason in Reason::ALL { (link_if_any(of_reason(Some(reason)), reason.label())) }
            }
        }
        nav.filters #states aria-label="State" {
            (link(Filter::All, "All"))
            @for (state, label) in STATE_FILTERS { (link(Filter::State(state), label)) }
            (link_if_any(Filter::Snoozed, "Snoozed"))
            (link_if_any(Filter::Retired, "Retired"))
        }
    }
}

fn table(
    urls: &Urls,
    store: &mut Store,
    attention: &Attention,
    shown: &Parameters,
    rows: &[Row<'_>],
) -> Result<Markup, Problem> {
    let jobs = rows.iter().filter_map(|row| if let Row::Job(job) = row { Some(job.clone()) } else { None });
    let summaries = store.jobs_among(&Vec::from_iter(jobs))?;
    let summed = store.summed_last_runs(&summaries)?;
    let runs_of = |job: &JobId| {
        let summary = summaries.iter().find(|summary| summary.id == *job)?;
        Some(rows::Runs { summary, is_last_a_sum: summed.contains(&*summary.last.id) })
    };
    Ok(html! {
        table.cards #jobs {
            thead { tr { th { "Job" } th { "State" } th { "Recent runs" } th.optional { "Trend" } th.figure { "Records" } th.figure { "Duration" } th.figure { "Last success" } } }
            @for row in rows { @match row {
                Row::Job(job) => (rows::of_job(urls, shown, job, runs_of(job), attention.jobs.get(job))),
                Row::Copies(copies) => (rows::of_copies(urls, shown, copies)),
            } }
        }
    })
}
