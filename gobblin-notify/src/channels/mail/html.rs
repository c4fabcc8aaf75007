//! The HTML part. It has one narrow column and inline styles, as mail programs on phones need.

use gobblin_core::model::State;
use gobblin_core::support::text;
use maud::{DOCTYPE, html};

use crate::message::Message;

const CAUSE_BYTES: usize = 2000;
const LINE_BYTES: usize = 400;

const PAGE: &str = "max-width:600px;margin:0 auto;padding:16px;background:#fff;color:#1f2328;overflow-wrap:anywhere;\
    word-break:break-word;font:16px/1.45 -apple-system,'Segoe UI',Roboto,Helvetica,Arial,sans-serif";
const HEADING: &str = "font-size:16px;margin:24px 0 4px";
const CODE: &str = "font:14px/1.4 ui-monospace,Menlo,Consolas,monospace;white-space:pre-wrap";
const ROW: &str = "padding:7px 0;border-top:1px solid #e1e4e8;vertical-align:top";
const LINK: &str = "color:#0958c5;font-weight:600";
const FAINT: &str = "color:#59636e;font-size:14px";

pub(crate) fn render(message: &Message) -> String {
    let run = message.notice.run.as_ref();
    let state = run.map(|run| run.state);
    let (ink, tint, label) = match state {
        _ if message.notice.topic.is_trouble() => ("#b3261e", "#fdf0ef", "ALERT"),
        _ if message.is_bad_news() => ("#b3261e", "#fdf0ef", "FAILED"),
        Some(State::Cancelled) => ("#8a5a00", "#fff6e0", "CANCELLED"),
        _ => ("#1a7f37", "#edf8f0", "OK"),
    };
    let groups = &message.explanation.groups;
    let grouped: u64 = groups.iter().map(|group| group.count).sum();
    let unshown =
        run.map_or(0, |run| (run.progress.tasks.failed + run.progress.tasks.cancelled).saturating_sub(grouped));
    let warnings = run.map_or(&[][..], |run| &run.warnings);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
            }
            body style="margin:0" { div style=(PAGE) {
                div style={ "font-size:13px;font-weight:700;letter-spacing:.06em;color:" (ink) } { (label) }
                h1 style="font-size:22px;line-height:1.25;margin:2px 0 12px" { (message.notice.job.printable()) " " (message.headline()) }
                @if let Some(cause) = message.cause() {
                    div style={ (CODE) ";padding:12px;background:" (tint) ";border-left:4px solid " (ink) } { (text::clip(&cause, CAUSE_BYTES)) }
                }
                @for title in message.gathered() { div style=(ROW) { (title) } }
                @if let Some(url) = message.page_url().and(message.link()) {
                    p { a href=(url) style=(LINK) { (message.link_label()) } }
                }
                @if let Some(url) = message.tracking_url().filter(|url| text::is_web_address(url)) {
                    p { a href=(url) style=(LINK) { @if message.page_url().is_some() { "Open the job's own page" } @else { "Open the job's page" } } }
                }
                @if !groups.is_empty() {
                    h2 style=(HEADING) { "Tasks that have not succeeded" }
                    @for group in groups {
                        div style=(ROW) {
                            b { (group.names()) } " " span style=(FAINT) { (group.state) @if group.count > 1 { ", " (text::counted(group.count, "task")) } }
                            @for line in group.error_lines(usize::MAX) { div style=(CODE) { (line) } }
                        }
                    }
                    @if unshown > 0 { div style={ (ROW) ";" (FAINT) } { "and " (text::grouped(unshown)) " more" } }
                }
                @if let Some((heading, lines)) = message.log() {
                    h2 style=(HEADING) { (heading) }
                    div style={ (ROW) ";" (CODE) } { (lines.join("\n")) }
                }
                @if !warnings.is_empty() {
                    h2 style=(HEADING) { "Warnings" }
                    @for logged in warnings {
                        div style=(ROW) {
                            span style=(FAINT) { (text::grouped(logged.count)) "× " (logged.level) " " }
                            span style=(CODE) { (text::clip(&logged.message, LINE_BYTES)) }
                        }
                    }
                }
                @if run.is_some() {
                    h2 style=(HEADING) { "Figures" }
                    table style="width:100%;border-collapse:collapse" {
                        @for fact in message.facts() {
                            tr {
                                td style={ (ROW) ";" (FAINT) ";width:76px;white-space:nowrap" } { (fact.label) }
                                td style=(ROW) { (fact.value) @if let Some(usual) = fact.usual { " " span style=(FAINT) { "(usually " (usual) ")" } } }
                            }
                        }
                    }
                }
                @for note in message.footnotes() { p style=(FAINT) { (note) } }
            } }
        }
    };
    page.into_string()
}
