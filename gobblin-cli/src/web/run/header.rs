//! What the pages about one run have in common.

use gobblin_core::model::RunRecord;
use gobblin_core::support::text;
use maud::{Markup, html};

use crate::web::layout::Page;
use crate::web::urls::Urls;
use crate::web::widgets::{self, badge};

/// A run that has ended still changes: a lost one may resume, and workers and journals may come late.
pub fn page(title: &str, run: &RunRecord, content: Markup) -> Page {
    let refresh_seconds = match run {
        _ if run.is_live() => 2,
        _ if run.lost => 5,
        _ => 30,
    };
    Page::new(title, Some(&run.job), refresh_seconds, content)
}

/// The run's name and state, and the tabs of its pages, of which `current` is the address of one.
pub fn render(urls: &Urls, run: &RunRecord, current: &str) -> Markup {
    let tabs = [(urls.run(&run.id), "Summary"), (urls.log(&run.id), "Log"), (urls.diff(&run.id), "What changed")];
    html! {
        div.title #title { h1 { (run.job.printable()) } (badge(run.state, run.lost)) (widgets::backfill_mark(run.settings.backfill)) }
        p.faint #run-id {
            code { (run.id) } " · " a href=(urls.api(current)) { "JSON" }
            @if let Some(id) = &run.parent_id { " · " a #parent href=(urls.run(id)) { "The run that started it" } }
            @if let Some(url) = run.tracking_url().filter(|url| text::is_web_address(url)) { " · " a href=(url) { "Tracking page" } }
        }
        nav.tabs #tabs aria-label="This run" { @for (url, label) in tabs { (widgets::choice(&url, url == current, label)) } }
    }
}
