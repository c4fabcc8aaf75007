//! One figure of many runs over time, with the band in which it usually lies.

use gobblin_core::model::State;
use gobblin_core::support::statistics::{median, percentile};
use gobblin_core::support::text;
use maud::{Markup, html};

use crate::present::display;
use crate::web::urls::Urls;
use crate::web::widgets::{self, percent};

const HEIGHT: f64 = 130.0;
/// Room above and below the marks, in pixels.
const MARGIN: f64 = 7.0;
/// More runs than this share their marks.
pub const MAX_MARKS: usize = 200;
/// With fewer successes, nothing is usual.
const MIN_FOR_BAND: usize = 5;
/// The scale ends at this multiple of the band's top, so that one freak run cannot flatten the others.
const HIGHEST_SCALE: f64 = 4.0;
/// A drift by this factor or more is put in words.
const NOTABLE_DRIFT: f64 = 1.25;
/// Changes of version that are closer together than this share of the width have one line, that of the last.
const MIN_VERSION_DISTANCE: f64 = 0.01;
/// Each character of a version's name needs this share of the width. A longer name is cut.
const CHARACTER_WIDTH: f64 = 0.026;
const VERSION_LABEL_LEN: usize = 10;

/// The first run of another version.
pub struct VersionChange<'a> {
    pub run_id: &'a str,
    pub time_ms: i64,
    pub from: &'a str,
    pub to: &'a str,
}

#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub run_id: &'a str,
    pub time_ms: i64,
    pub state: State,
    pub is_lost: bool,
    pub value: f64,
}

/// The 10th percentile of `values`, their median and their 90th, if there are enough.
fn band(values: &[f64]) -> Option<[f64; 3]> {
    if values.len() < MIN_FOR_BAND {
        return None;
    }
    let values = values.iter().copied();
    Some([percentile(values.clone(), 10)?, median(values.clone())?, percentile(values, 90)?])
}

/// The medians of the first and of the last fifth of `values`, if they differ notably.
fn drift(values: &[f64]) -> Option<(f64, f64)> {
    let fifth = Some(values.len() / 5).filter(|fifth| *fifth >= 3)?;
    let first = median(values.iter().copied().take(fifth))?;
    let last = median(values.iter().copied().rev().take(fifth))?;
    (first != last && first.max(last) >= first.min(last) * NOTABLE_DRIFT).then_some((first, last))
}

/// The runs that stand for `points`: a failed one if there is any, and a success from the middle.
fn representatives<'a>(points: &[Point<'a>]) -> impl Iterator<Item = Point<'a>> {
    let (mut good, others): (Vec<Point<'a>>, Vec<Point<'a>>) =
        points.iter().partition(|point| point.state.is_success());
    good.sort_by(|a, b| a.value.total_cmp(&b.value));
    let worst = others.into_iter().max_by_key(|point| point.state == State::Failed);
    good.get(good.len() / 2).copied().into_iter().chain(worst)
}

/// A line for each change, with its name where there is room. `share` places a time within the width.
fn version_lines(urls: &Urls, changes: &[&VersionChange<'_>], share: impl Fn(i64) -> f64) -> Markup {
    let mut lines = Vec::new();
    let (mut next_line, mut next_label) = (f64::INFINITY, f64::INFINITY);
    for change in changes.iter().rev() {
        let x = share(change.time_ms);
        if next_line - x < MIN_VERSION_DISTANCE {
            continue;
        }
        let width = CHARACTER_WIDTH * (change.to.chars().count().min(VERSION_LABEL_LEN) + 1) as f64;
        // A name at the right edge goes to the left of its line.
        let is_flipped = x > 1.0 - width;
        let label_start = if is_flipped { x - width } else { x };
        let has_room = label_start + width <= next_label;
        if has_room {
            next_label = label_start;
        }
        next_line = x;
        lines.push((change, percent(x), has_room, is_flipped));
    }
    html! { @for (change, x, has_room, is_flipped) in lines.into_iter().rev() {
        @let (from, to) = (text::printable(change.from), text::printable(change.to));
        a.version href=(urls.run(change.run_id)) tabindex="-1" data-tip aria-label={ "Version " (to) " after " (from) ", " (display::time(change.time_ms)) } {
            line x1=(x) x2=(x) y2=(HEIGHT) {}
            line.reach x1=(x) x2=(x) y2=(HEIGHT) {}
            @if has_room {
                text x=(x) dx=(if is_flipped { -4 } else { 4 }) y=(HEIGHT - 14.0) text-anchor=[is_flipped.then_some("end")] {
                    (String::from_iter(to.chars().take(VERSION_LABEL_LEN))) @if to.chars().count() > VERSION_LABEL_LEN { "…" }
                }
            }
        }
    } }
}

/// `points` and `changes` are oldest first.
pub fn render(
    urls: &Urls,
    title: &str,
    points: &[Point<'_>],
    changes: &[VersionChange<'_>],
    show: fn(f64) -> String,
) -> Markup {
    let (Some(first), Some(last)) = (points.first(), points.last()) else { return html! {} };
    let good: Vec<_> = points.iter().filter(|point| point.state.is_success()).map(|point| point.value).collect();
    let band = band(&good);
    let marks: Vec<_> = points.chunks(points.len().div_ceil(MAX_MARKS)).flat_map(representatives).collect();
    let highest = marks.iter().map(|point| point.value).fold(0.0, f64::max);
    let top =
        band.filter(|[.., high]| *high > 0.0).map_or(highest, |[.., high]| highest.clamp(high, high * HIGHEST_SCALE));
    let y = |value: f64| HEIGHT - MARGIN - (HEIGHT - 2.0 * MARGIN) * if top > 0.0 { value.min(top) / top } else { 0.0 };
    let pixels = |y: f64| format!("{y:.1}");
    let length_ms = last.time_ms.saturating_sub(first.time_ms);
    let share = |time_ms: i64| {
        if length_ms > 0 { 0.015 + 0.97 * (time_ms - first.time_ms) as f64 / length_ms as f64 } else { 0.5 }
    };
    let x = |point: &Point<'_>| percent(share(point.time_ms));
    let changes =
        Vec::from_iter(changes.iter().filter(|change| (first.time_ms..=last.time_ms).contains(&change.time_ms)));
    let time_format = if length_ms < 2 * 86_400_000 { "%m-%d %H:%M" } else { "%Y-%m-%d" };
    html! {
        figure.chart id=(widgets::row_id("chart", title)) {
            figcaption {
                b { (title) }
                @if let Some([low, _, high]) = band { span.faint { "usually " span.whole { (show(low)) } " to " span.whole { (show(high)) } } }
            }
            p.scale.faint {
                span.whole { (show(top)) }
                @if let Some((from, to)) = drift(&good) { b.drift { span.whole { (if to > from { "↗ " } else { "↘ " }) (show(from)) } " → " span.whole { (show(to)) } } }
            }
            svg width="100%" height=(HEIGHT) role="group" aria-label={ (title) " of each run" } data-keys {
                @if let Some([low, median, high]) = band {
                    rect.band width="100%" y=(pixels(y(high) - 1.0)) height=(pixels(y(low) - y(high) + 2.0)) {}
                    line x2="100%" y1=(pixels(y(median))) y2=(pixels(y(median))) {}
                }
                (version_lines(urls, &changes, share))
                @for (at, point) in marks.iter().enumerate() {
                    @let label = format!("{}, {}, {}", show(point.value), display::state(point.state, point.is_lost), display::time(point.time_ms));
                    a.(widgets::class(point.state)) href=(urls.run(point.run_id)) tabindex=[(at + 1 < marks.len()).then_some(-1)] data-tip aria-label=(label) {
                        @if point.state.is_success() && point.value <= top {
                            circle cx=(x(point)) cy=(pixels(y(point.value))) r="2.5" {}
                        } @else {
                            text.mark x=(x(point)) y=(pixels(y(point.value))) {
                                (if point.state.is_success() { "▲" } else { widgets::sign(point.state, point.is_lost) })
                            }
                        }
                    }
                }
            }
            div.axis { @for point in [first, last] { span { (display::local(point.time_ms, time_format)) } } }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_doubling_is_a_drift_and_one_freak_run_is_none() {
        let doubling: Vec<_> = (150..300).map(f64::from).collect();
        assert_eq!(drift(&doubling), Some((164.5, 284.5)));
        assert_eq!(drift(&[&[10.0; 29][..], &[900.0]].concat()), None);
        assert_eq!(drift(&[0.0; 30]), None);
    }
}
