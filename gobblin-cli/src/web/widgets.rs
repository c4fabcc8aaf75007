//! The pieces that pages share.
//!
//! An element with `data-tip` shows that text, or else its label, on hover, touch and focus. Within an element with
//! `data-keys`, only one is a Tab stop, and the arrow keys reach the others.

use gobblin_core::model::{JobId, State};
use gobblin_core::support::text;
use maud::{Markup, html};

use super::parameters::Parameters;
use super::problem::Problem;
use super::urls::Urls;
use crate::present::display;

/// A phrase that is no longer than this fits the narrowest column of prose.
const MAX_UNBROKEN_LEN: usize = 30;

/// The values of `order`, and whether each descends.
pub const ORDERS: [(&str, bool); 2] = [("asc", false), ("desc", true)];

/// An id by which a refresh knows a row again, wherever that has moved.
pub fn row_id(kind: &str, name: &str) -> String {
    format!("{kind}-{:x}", text::fingerprint(name))
}

pub fn class(state: State) -> &'static str {
    match state {
        State::Failed => "failed",
        State::Cancelled => "cancelled",
        State::Running => "running",
        _ => "good",
    }
}

/// Colour is never all that tells a state.
pub fn sign(state: State, is_lost: bool) -> &'static str {
    match state {
        State::Failed if is_lost => "?",
        State::Failed => "✕",
        State::Cancelled => "–",
        State::Running => "▸",
        _ => "✓",
    }
}

pub fn badge(state: State, is_lost: bool) -> Markup {
    html! { span.badge.(class(state)) { span aria-hidden="true" { (sign(state, is_lost)) " " } (display::state(state, is_lost)) } }
}

/// Follows the badge of a run that redoes old work.
pub fn backfill_mark(is_backfill: bool) -> Markup {
    html! { @if is_backfill { " " span.badge.backfill { "BACKFILL" } } }
}

/// For a row with `data-keys`.
pub fn ago(epoch_ms: i64) -> Markup {
    html! { time.whole tabindex="-1" data-tip=(display::time(epoch_ms)) { (display::ago(epoch_ms)) } }
}

pub fn ago_and_time(epoch_ms: i64) -> Markup {
    html! { span.whole { (display::ago(epoch_ms)) } @if epoch_ms != 0 { ", " span.whole { (display::time(epoch_ms)) } } }
}

/// Text whose short phrases stay on one line, so that no figure is parted from its unit.
pub fn phrases(text: &str) -> Markup {
    html! {
        @for (index, phrase) in text.split(", ").enumerate() {
            @if index > 0 { ", " }
            @if phrase.len() <= MAX_UNBROKEN_LEN { span.whole { (phrase) } } @else { (phrase) }
        }
    }
}

/// The text between backticks as code.
pub fn with_code(text: &str) -> Markup {
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// An error in full, beneath the line that names it unless it starts with that.
pub fn error(error: &str, state: State) -> Markup {
    let headline = display::headline(Some(error));
    html! {
        div.cause.(class(state)) {
            @if !error.trim_start().starts_with(&headline) { p.headline { (headline) } }
            pre tabindex=[is_long(error).then_some(0)] { (error) }
        }
    }
}

/// Whether `text` may scroll within its box, which a keyboard must then be able to reach.
pub fn is_long(text: &str) -> bool {
    text.len() > 200 || text.lines().count() > 6
}

/// A titled list of keys and values, unless there are none.
pub fn pairs<'a>(title: &str, pairs: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    let pairs = Vec::from_iter(pairs);
    html! {
        @if !pairs.is_empty() {
            section id=(title.to_lowercase()) {
                h2 { (title) }
                dl.panel.pairs { @for (key, value) in pairs { dt { (key) } dd { (phrases(&value)) } } }
            }
        }
    }
}

/// A large figure.
pub struct Tile {
    pub id: String,
    pub label: String,
    pub value: String,
    pub note: String,
}

impl Tile {
    pub fn new(label: &str, value: String, note: String) -> Self {
        Self { id: label.to_lowercase().replace(' ', "-"), label: label.into(), value, note }
    }
}

pub fn tiles(tiles: &[Tile]) -> Markup {
    html! {
        dl.tiles #tiles { @for Tile { id, label, value, note } in tiles {
            div { dt.text { (label) } dd.value id={ "total-" (id) } { (value) } dd.faint { (phrases(note)) } }
        } }
    }
}

/// On a narrow screen, the label stands above the figure.
pub fn figure_cell(label: &str, figure: &str) -> Markup {
    html! { td.figure data-label=(label) { (figure) } }
}

/// A bar as long as this share of its cell, which only a wide screen has room for.
pub fn share_cell(state: State, share: f64) -> Markup {
    html! {
        td.optional.share { svg.(class(state)) width="100%" height="10" aria-hidden="true" { rect width=(percent(share)) height="10" rx="2" {} } }
    }
}

pub fn percent(fraction: f64) -> String {
    format!("{:.2}%", fraction * 100.0)
}

/// One of several links, of which one is the current choice.
pub fn choice(url: &str, is_current: bool, label: impl maud::Render) -> Markup {
    html! { a href=(url) aria-current=[is_current.then_some("true")] { (label) } }
}

/// It stays in view, as a form may lie far down its page.
pub fn ignored_filters(causes: &[String]) -> Markup {
    html! {
        @if !causes.is_empty() {
            div.cause.cancelled #ignored role="alert" { @for cause in causes { p { (with_code(cause)) ". The page is shown without it." } } }
        }
    }
}

/// Fields that carry these parameters through a form.
pub fn hidden_fields(parameters: &Parameters) -> Markup {
    html! { @for (key, value) in parameters.pairs() { input type="hidden" name=(key) value=(value); } }
}

pub fn search_field(parameters: &Parameters, key: &str, label: &str) -> Markup {
    text_field(key, parameters.text(key), label)
}

/// With `autocomplete`, Back would bring back what was typed last, above a list that has not been filtered by it.
pub fn text_field(key: &str, value: Option<&str>, label: &str) -> Markup {
    html! { input type="search" id={ "field-" (key) } name=(key) value=[value] placeholder=(label) aria-label=(label) autocomplete="off"; }
}

/// For a row with `data-keys`: a link to the job, and one for each label that filters the page at `path` by it.
pub fn job_name(urls: &Urls, job: &JobId, path: &str, kept: &Parameters) -> Markup {
    html! {
        a href=(urls.job(job)) aria-label=[(!job.labels.is_empty()).then(|| job.printable())] { (text::printable(&job.name)) }
        @for (key, value) in job.labels.iter() {
            @let label = format!("{key}={value}");
            " " a.label href={ (path) (kept.with_label(&label)) } tabindex="-1" { (text::printable(&label)) }
        }
    }
}

/// The labels that the page at `path` is filtered by, each a link that drops it, and a field for one more.
/// `shown` are those of its `parameters` that stay.
pub fn label_filter(path: &str, parameters: &Parameters, shown: &Parameters) -> Result<Markup, Problem> {
    let labels = parameters.labels()?;
    let typo = parameters.pairs().iter().find(|pair| pair.0 == "label" && !shown.pairs().contains(pair));
    Ok(html! {
        form.controls #labels action=(path) {
            (hidden_fields(shown))
            (text_field("label", typo.map(|(_, value)| value.as_str()), "label=value")) button { "Filter" }
            @for (key, value) in labels.iter() {
                @let label = format!("{key}={value}");
                a.label href={ (path) (shown.without_label(&label)) } aria-label={ "Drop the filter " (text::printable(&label)) } { (text::printable(&label)) " ✕" }
            }
        }
    })
}

/// Asks for the dates of a span of time, and passes the other `parameters` on.
pub fn date_form(action: &str, parameters: &Parameters, button: &str) -> Markup {
    let date = |key| parameters.text(key).filter(|text| text.parse::<jiff::civil::Date>().is_ok());
    html! {
        form.controls action=(action) autocomplete="off" {
            (hidden_fields(&parameters.without(&["since", "until", "page", "after"])))
            label { "From " input #field-since type="date" name="since" value=[date("since")]; }
            label { "Before " input #field-until type="date" name="until" value=[date("until")]; }
            button { (button) }
        }
    }
}

/// A list to choose from, whose first entry is `any`. What has been chosen is always in it.
pub fn select<'a>(
    parameters: &'a Parameters,
    key: &str,
    any: &str,
    options: impl IntoIterator<Item = &'a str>,
) -> Markup {
    let chosen = parameters.text(key);
    let mut options = Vec::from_iter(options);
    options.extend(chosen.filter(|chosen| !options.contains(chosen)));
    html! {
        select id={ "field-" (key) } name=(key) aria-label=(key) autocomplete="off" {
            option value="" { (any) }
            @for option in options { option value=(option) selected[chosen == Some(option)] { (text::printable(option)) } }
        }
    }
}

/// Which part of a list a page shows.
#[derive(Clone, Copy)]
pub struct Paging {
    pub offset: u64,
    pub size: u64,
    pub total: u64,
}

impl Paging {
    /// The page `number`, from 1, or else the nearest that there is.
    pub fn of(number: u64, size: u64, total: u64) -> Self {
        Self { offset: (number.clamp(1, total.div_ceil(size).max(1)) - 1) * size, size, total }
    }

    pub fn number(self) -> u64 {
        self.offset / self.size + 1
    }

    /// Links to the first, the previous, the next and the last page under these labels, and the position.
    pub fn links(self, name: &str, labels: [&str; 4], url: impl Fn(u64) -> String, next_url: Option<String>) -> Markup {
        let Self { offset, size, total } = self;
        let [first, previous, next, last] = labels;
        let end = total.min(offset + size);
        html! {
            @if offset > 0 || end < total {
                nav.pager aria-label={ "Pages of " (name) } {
                    span { @if offset > 0 { a href=(url(1)) { "⇤ " (first) } a href=(url(offset.div_ceil(size))) rel="prev" { "← " (previous) } } }
                    span.faint.position { (text::grouped(end.min(offset + 1))) " to " (text::grouped(end)) " of " (text::grouped(total)) }
                    span { @if end < total {
                        a href=(next_url.unwrap_or_else(|| url(self.number() + 1))) rel="next" { (next) " →" }
                        a href=(url(total.div_ceil(size))) { (last) " ⇥" }
                    } }
                }
            }
        }
    }

    pub fn numbered_links(self, name: &str, url: impl Fn(u64) -> String) -> Markup {
        self.links(name, ["First", "Previous", "Next", "Last"], url, None)
    }
}
