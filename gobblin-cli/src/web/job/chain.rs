//! The jobs that a job comes after and before, in the order in which they run, with their states.

use std::collections::BTreeMap;

use gobblin_core::model::{Chain, JobId};
use gobblin_core::support::text;
use gobblin_history::{JobChain, Link, Store, SurveyedJob};
use maud::{Markup, html};

use crate::present::attention::{JobStatus, Reason};
use crate::web::alerts;
use crate::web::problem::Problem;
use crate::web::site::Site;
use crate::web::urls::Urls;
use crate::web::widgets::{self, badge};

/// Of the copies of one name, those in trouble are shown first.
const COPIES_SHOWN: usize = 4;
const CONCERNS_SHOWN: usize = 2;

type Statuses = BTreeMap<JobId, JobStatus>;

pub fn render(site: &Site, store: &mut Store, own: &JobStatus, links: &Chain) -> Result<Markup, Problem> {
    let JobChain { upstream, downstream, circles } = store.chain(&own.alerts, links)?;
    let links = upstream.iter().chain(&downstream).flatten();
    let wanted = Vec::from_iter(links.flat_map(|link| link.copies.iter().cloned()));
    let mut statuses = Statuses::new();
    if !wanted.is_empty() {
        for SurveyedJob { alerts, is_running, .. } in store.survey_among(&site.context.settings, &wanted)? {
            statuses.insert(alerts.name.clone(), JobStatus::new(alerts, is_running));
        }
    }
    let urls = &site.urls;
    let step = |level: &Vec<Link>| html! { li { @for link in level { (copies(urls, link, &statuses)) } } };
    Ok(html! {
        @for circle in &circles { (alerts::warning(circle)) }
        @if !upstream.is_empty() || !downstream.is_empty() {
            h2 { "Chain" }
            ol.chain #chain {
                @for level in upstream.iter().rev() { (step(level)) }
                li { div.panel aria-current="true" { b.name { (own.name().printable()) } (state(own)) } }
                @for level in &downstream { (step(level)) }
            }
        }
    })
}

fn copies(urls: &Urls, link: &Link, statuses: &Statuses) -> Markup {
    let mut copies = Vec::from_iter(link.copies.iter().filter_map(|copy| statuses.get(copy)));
    copies.sort_by_key(|copy| (copy.concerns.is_empty(), copy.alerts.is_retired()));
    let rest = copies.get(COPIES_SHOWN..).unwrap_or_default();
    let troubled = rest.iter().filter(|copy| !copy.concerns.is_empty()).count();
    html! {
        @if copies.is_empty() {
            div.panel { span.name { (text::printable(&link.name)) } p.faint { "has never run" } }
        }
        @for copy in copies.iter().take(COPIES_SHOWN) {
            div.panel { a.name href=(urls.job(copy.name())) { (copy.name().printable()) } (state(copy)) }
        }
        @if !rest.is_empty() {
            p.faint {
                a href=(urls.job(&link.name.as_str().into())) { (text::grouped(rest.len() as u64)) " more of " (text::printable(&link.name)) }
                @if troubled > 0 { ", " (text::grouped(troubled as u64)) " in trouble" }
            }
        }
    }
}

fn state(job: &JobStatus) -> Markup {
    let is_lost = job.failure().is_some_and(|failure| failure.reason == Reason::Lost);
    let (concerns, _) = job.brief_concerns();
    let left_out = job.concerns.len() - concerns.len().min(CONCERNS_SHOWN);
    html! {
        p.faint {
            @match job.state() { Some(state) => (badge(state, is_lost)), None => "has had no regular run" }
            @if job.alerts.is_retired() { " retired" }
        }
        @if let Some(commit_ms) = job.alerts.last_commit_ms() { p.faint { "Last success " (widgets::ago(commit_ms)) } }
        @for concern in concerns.iter().take(CONCERNS_SHOWN) { p.trouble { (concern.heading()) } }
        @if left_out > 0 { p.faint { "and " (left_out) " more" } }
    }
}
