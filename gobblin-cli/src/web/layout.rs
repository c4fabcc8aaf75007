//! The frame of every page. `html!` escapes all that it is given.

use gobblin_core::model::{JobId, ids};
use gobblin_core::support::text;
use maud::{DOCTYPE, Markup, html};

use super::urls::Urls;
use crate::present::display;

pub struct Page {
    pub title: String,
    /// The job that it lies beneath.
    pub job: Option<JobId>,
    /// How often it fetches itself again.
    pub refresh_seconds: Option<u32>,
    pub content: Markup,
}

impl Page {
    pub fn new(title: &str, job: Option<&JobId>, refresh_seconds: u32, content: Markup) -> Self {
        Self { title: title.into(), job: job.cloned(), refresh_seconds: Some(refresh_seconds), content }
    }

    pub fn render(self, urls: &Urls) -> Markup {
        let now_ms = ids::now_ms();
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (text::printable(&self.title)) " · gobblin" }
                    link rel="icon" href=(urls.to("/icon.svg"));
                    link rel="stylesheet" href=(urls.to("/style.css"));
                    script src=(urls.to("/idiomorph.js")) defer {}
                    @for script in ["/live.js", "/tips.js"] { script type="module" src=(urls.to(script)) {} }
                }
                body {
                    div #stale role="alert" hidden {}
                    header {
                        nav aria-label="Site" {
                            a.brand href=(urls.to("/")) { img src=(urls.to("/icon.svg")) alt="" width="20" height="20"; "gobblin" }
                            @if let Some(job) = &self.job { span.faint { "/" } a.crumb href=(urls.job(job)) { (job.printable()) } }
                            a.aside href=(urls.to("/stats")) { "Statistics" }
                        }
                        noscript { p.cause.cancelled { "Without JavaScript, this page does not update. It shows " (display::time(now_ms)) "." } }
                    }
                    main data-refresh=[self.refresh_seconds] data-time=(display::time(now_ms)) { (self.content) }
                    footer.faint {
                        "Times are in UTC" (display::local(now_ms, "%:z")) " unless they say otherwise. "
                        span.for-keyboards { "Within a row or a chart, ← and → move from item to item." }
                        div #tip role="status" hidden {}
                    }
                }
            }
        }
    }
}
