//! The routes that list jobs, alerts, runs and their statistics.

use axum::extract::State;
use axum::http::header::LINK;
use axum::response::{AppendHeaders, IntoResponse};
use gobblin_core::model::{JobFilter, report};
use gobblin_history::RunFilter;

use super::{MAX_LISTED, Reply, csv_file, json, wants_csv};
use crate::present::alerts::{AlertList, DEFAULT_PAST, Past};
use crate::present::attention::AttentionFilter;
use crate::present::columns::{CSV_COLUMNS, Columns};
use crate::present::jobs::Selection;
use crate::present::run_stream::RunStream;
use crate::present::{csv, filters, jobs};
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::site::{Queue, SiteState, cursor, require_job};
use crate::web::{stats as stats_page, streaming};

const DEFAULT_RUNS: u32 = 20;

pub async fn jobs(State(site): SiteState, parameters: Parameters) -> Reply {
    let selection = Selection {
        awaited: parameters.flag("awaited")?,
        snoozed: parameters.flag("snoozed")?,
        retired: parameters.flag("retired")?,
        attention: parameters.parsed("attention", AttentionFilter::parse)?,
    };
    site.read(Queue::Queries, move |site, store| {
        let filter = JobFilter::new(None, parameters.labels()?);
        let attention = site.attention(store, &filter)?;
        json(&jobs::to_json(store, &attention, &filter, selection)?)
    })
    .await
}

pub async fn alerts(State(site): SiteState, parameters: Parameters) -> Reply {
    parameters.allow_only(&["job", "label", "past", "limit"])?;
    let lists_past = parameters.flag("past")?;
    let limit = parameters.limit(DEFAULT_PAST, MAX_LISTED)?;
    site.read(Queue::Queries, move |site, store| {
        let jobs = parameters.jobs()?;
        let attention = site.attention(store, &jobs)?;
        let settings = &site.context.settings;
        if !settings.named_jobs().any(|job| jobs.matches(&job)) {
            require_job(store, &jobs)?;
        }
        let mut list = AlertList::read(store, &attention, settings)?;
        if lists_past {
            list.past = Some(Past::read(store, &site.context, &jobs, limit)?);
        }
        json(&list)
    })
    .await
}

pub async fn stats(State(site): SiteState, parameters: Parameters) -> Reply {
    parameters.allow_only(&[&stats_page::FILTERS[..], &["format"]].concat())?;
    let is_csv = wants_csv(&parameters)?;
    site.read(Queue::Queries, move |site, store| {
        let stats = stats_page::read(site, store, &parameters)?;
        if is_csv { Ok(csv_file("stats", stats.to_csv().map_err(Problem::internal)?)) } else { json(&stats) }
    })
    .await
}

pub async fn runs(State(site): SiteState, parameters: Parameters) -> Reply {
    parameters.allow_only(&[
        "job",
        "label",
        "state",
        "partition",
        "parent",
        "since",
        "until",
        "where",
        "after",
        "limit",
        "columns",
        "format",
    ])?;
    let is_csv = wants_csv(&parameters)?;
    let mut filter = RunFilter {
        jobs: parameters.jobs()?,
        state: parameters.parsed("state", filters::run_state)?,
        since_ms: parameters.parsed("since", filters::since)?,
        until_ms: parameters.parsed("until", filters::time)?,
        properties: parameters.properties()?,
        partition: parameters.parsed("partition", filters::partition)?,
        parent_id: parameters.text("parent").map(String::from),
        after: None,
        limit: parameters.limit(DEFAULT_RUNS, MAX_LISTED)?,
    };
    if is_csv && parameters.text("limit").is_none() {
        let runs = streaming::body(site, move |store| {
            filter.after = parameters.text("after").map(|id| cursor(store, id)).transpose()?;
            require_job(store, &filter.jobs)?;
            Ok(RunStream::new(filter, parameters.text("columns").unwrap_or(CSV_COLUMNS)))
        });
        return Ok(csv_file("runs", runs.await?));
    }
    site.read(Queue::Queries, move |site, store| {
        filter.after = parameters.text("after").map(|id| cursor(store, id)).transpose()?;
        let page = store.page_of_runs(&filter)?;
        if page.runs.is_empty() {
            require_job(store, &filter.jobs)?;
        }
        let link = page.continues_after().map(|last| {
            let next = parameters.with("after", &last.id).with("limit", filter.limit);
            (LINK, format!("<{}{next}>; rel=\"next\"", site.urls.to("/api/runs")))
        });
        let names = parameters.text("columns").or(is_csv.then_some(CSV_COLUMNS));
        let body = match names.map(|names| Columns::new(names, &page.runs)) {
            Some(columns) if is_csv => csv_file("runs", csv::file(columns.csv(&page.runs).map_err(Problem::internal)?)),
            Some(columns) => json(&columns.to_json(&page.runs))?,
            None => json(&Vec::from_iter(page.runs.iter().cloned().map(report::without_tasks)))?,
        };
        Ok((AppendHeaders(link), body).into_response())
    })
    .await
}
