//! A job's partitions: a year of months, dates or hours as a calendar, and any others as a list.

use std::collections::BTreeMap;

use gobblin_core::model::State;
use gobblin_core::support::text;
use gobblin_history::{Calendar, Granularity, Partition, PartitionEntry, Partitions, Period, Years};
use jiff::civil::Date;
use maud::{Markup, html};

use crate::present::partitions;
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::urls::{Urls, encoded};
use crate::web::{alerts, widgets};

/// The most stretches of uncommitted partitions that are put in words.
const MAX_GAPS: usize = 12;

/// Where a partition stands. A day of hours shows the last of these that any of them has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Committed,
    Running,
    RerunFailed,
    Missing,
    Cancelled,
    Lost,
    Failed,
}

impl Standing {
    fn of(partition: Option<&Partition>) -> Self {
        let Some(partition) = partition else { return Self::Missing };
        match partition.state {
            State::Committed => Self::Committed,
            State::Running => Self::Running,
            _ if partition.committed_run_id.is_some() => Self::RerunFailed,
            State::Cancelled => Self::Cancelled,
            _ if partition.is_lost => Self::Lost,
            _ => Self::Failed,
        }
    }

    /// Its class, its sign and its words.
    fn look(self) -> (&'static str, &'static str, &'static str) {
        let of_run = |state, is_lost, words| (widgets::class(state), widgets::sign(state, is_lost), words);
        match self {
            Self::Committed => of_run(State::Committed, false, "committed"),
            Self::Running => of_run(State::Running, false, "running"),
            Self::RerunFailed => ("cancelled", "↻", "committed, but not by the latest run"),
            Self::Missing => ("missing", "○", "missing"),
            Self::Cancelled => of_run(State::Cancelled, false, "cancelled"),
            Self::Lost => of_run(State::Failed, true, "lost"),
            Self::Failed => of_run(State::Failed, false, "failed"),
        }
    }
}

/// How many partitions have each standing.
#[derive(Default)]
struct Tally(BTreeMap<Standing, u64>);

impl Tally {
    fn of<'a>(partitions: impl IntoIterator<Item = Option<&'a Partition>>) -> Self {
        let mut tally = Self::default();
        for partition in partitions {
            *tally.0.entry(Standing::of(partition)).or_default() += 1;
        }
        tally
    }

    fn worst(&self) -> Standing {
        self.0.keys().next_back().copied().unwrap_or(Standing::Missing)
    }

    /// Such as `22 committed, 2 missing`. The number is left out if there is only one partition.
    fn words(&self) -> String {
        if self.0.values().sum::<u64>() == 1 {
            return self.worst().look().2.into();
        }
        Vec::from_iter(self.0.iter().map(|(standing, count)| format!("{count} {}", standing.look().2))).join(", ")
    }

    /// It explains the signs too.
    fn legend(&self) -> Markup {
        html! { @for (standing, count) in &self.0 {
            @let (class, sign, words) = standing.look();
            span { span.cell.(class) aria-hidden="true" { (sign) } " " (text::grouped(*count)) " " (words) }
        } }
    }
}

/// The year that the page is asked for: `year`, or else that of the chosen partition.
pub fn years(parameters: &Parameters) -> Result<Years, Problem> {
    let given = parameters.parsed("year", |year| year.parse().map_err(|_| "write a year, such as 2026".into()))?;
    let chosen = parameters.text("partition").and_then(Period::parse).map(|period| period.date().year());
    Ok(given.or(chosen).map_or(Years::Latest, Years::One))
}

/// Makes the links from partitions to their runs.
pub struct Links<'a> {
    /// The page's address, up to the value of `partition`.
    prefix: String,
    chosen: Option<&'a str>,
}

impl<'a> Links<'a> {
    pub fn new(urls: &Urls, parameters: &'a Parameters) -> Self {
        let kept = parameters.without(&["year", "page", "after", "state", "where", "since", "until"]);
        Self {
            prefix: format!("{}{}", urls.to("/job"), kept.with("partition", "")),
            chosen: parameters.text("partition"),
        }
    }

    pub fn to(&self, partition: &str) -> String {
        format!("{}{}#runs", self.prefix, encoded(partition))
    }

    /// Whether the partition is chosen, or one within it.
    fn has_chosen(&self, period: &str) -> bool {
        self.chosen.is_some_and(|chosen| chosen.starts_with(period))
    }

    /// `at` orders the cells for the arrow keys. A cell that is a `day` shows its number if all is well.
    fn cell(&self, name: &str, tally: &Tally, day: Option<Date>, at: i16, is_tab_stop: bool) -> Markup {
        let (class, sign, _) = tally.worst().look();
        let words = tally.words();
        // Voice control finds a link by the text that it shows, so the label has the day's number as a word.
        let label = day.map_or(name.to_owned(), |day| day.strftime("%-d %B %Y").to_string());
        html! {
            a.cell.(class) href=(self.to(name)) aria-current=[self.has_chosen(name).then_some("true")] tabindex=[(!is_tab_stop).then_some(-1)]
                data-at=(at) data-tip={ (name) ": " (words) } aria-label={ (label) ": " (words) } {
                @if let (Some(day), Standing::Committed) = (day, tally.worst()) { (day.day()) } @else { (sign) }
            }
        }
    }
}

pub fn render(urls: &Urls, parameters: &Parameters, found: &Partitions) -> Markup {
    if found.calendar.is_none() && found.others.is_empty() {
        return html! {};
    }
    let links = Links::new(urls, parameters);
    html! {
        section #partitions {
            h2 { "Partitions" @if let Some(year) = found.year { span.faint { " of " (year) } } }
            @for warning in partitions::warnings(found) { (alerts::warning(&warning)) }
            @if let (Some(calendar), Some(year)) = (&found.calendar, found.year) {
                (year_choice(urls, parameters, calendar, year))
                div.panel.calendar {
                    @if calendar.granularity() == Granularity::Month {
                        (strip(&links, &found.dated, "%b", "The months"))
                    } @else {
                        (days(&links, &found.dated))
                    }
                    (gaps(&links, &found.dated))
                }
                p.legend.faint {
                    (Tally::of(found.dated.iter().map(PartitionEntry::partition)).legend())
                    @if calendar.granularity() == Granularity::Hour { span { "These are hours, and a day shows its worst" } }
                    @if let Some(cron) = &found.cron { span { "· not expected by " code { (cron) } } }
                }
            }
            @if !found.others.is_empty() { (list(&links, found)) }
        }
    }
}

fn year_choice(urls: &Urls, parameters: &Parameters, calendar: &Calendar, shown: i16) -> Markup {
    let years = calendar.first.date().year()..=calendar.last.date().year();
    html! {
        @if years.start() < years.end() {
            nav.filters aria-label="Year of the partitions" { @for year in years {
                (widgets::choice(&format!("{}{}#partitions", urls.to("/job"), parameters.with("year", year)), year == shown, year.to_string()))
            } }
        }
    }
}

/// The months that `entries` reach, each as weeks that start on Monday.
fn days(links: &Links<'_>, entries: &[PartitionEntry]) -> Markup {
    let date_of = |entry: &PartitionEntry| entry.period().map(Period::date);
    let of_days = entries.chunk_by(|a, b| date_of(a) == date_of(b));
    let days: BTreeMap<Date, Tally> = of_days
        .filter_map(|day| Some((date_of(&day[0])?, Tally::of(day.iter().map(PartitionEntry::partition)))))
        .collect();
    let (Some(first), Some(last)) = (days.keys().next(), days.keys().next_back()) else {
        return html! { p.faint { "No partition is expected in this year." } };
    };
    let tab_stop = days.keys().find(|date| links.has_chosen(&date.to_string())).unwrap_or(last);
    let months = (first.month()..=last.month()).filter_map(|month| Date::new(first.year(), month, 1).ok());
    html! {
        div.months role="group" aria-label="The days. The arrow keys move by a day or a week" data-keys data-row="7" { @for start in months {
            div.month {
                b { (start.strftime("%B").to_string()) }
                @for initial in ["M", "T", "W", "T", "F", "S", "S"] { span.faint aria-hidden="true" { (initial) } }
                @for _ in 0..start.weekday().to_monday_zero_offset() { span {} }
                @for date in (1..=start.days_in_month()).filter_map(|day| Date::new(start.year(), start.month(), day).ok()) {
                    @match days.get(&date) {
                        Some(tally) => (links.cell(&date.to_string(), tally, Some(date), date.day_of_year(), date == *tab_stop)),
                        None => span.cell.faint aria-hidden="true" { "·" },
                    }
                }
            }
        } }
    }
}

/// The hours of the chosen day, if the job has hours.
pub fn chosen_hours(links: &Links<'_>, found: &Partitions) -> Markup {
    let Some(chosen) = links.chosen.and_then(Period::parse).filter(|chosen| chosen.granularity != Granularity::Month)
    else {
        return html! {};
    };
    let is_of_day = |entry: &&PartitionEntry| {
        entry.period().is_some_and(|period| period.granularity == Granularity::Hour && period.date() == chosen.date())
    };
    let hours = Vec::from_iter(found.dated.iter().filter(is_of_day).cloned());
    html! { @if !hours.is_empty() { div.panel.calendar #hours { (strip(links, &hours, "%H", &format!("The hours of {}", chosen.date()))) } } }
}

/// Some periods side by side, each beneath its start in `format`.
fn strip(links: &Links<'_>, entries: &[PartitionEntry], format: &str, title: &str) -> Markup {
    let tab_stop =
        entries.iter().position(|entry| links.has_chosen(&entry.name())).unwrap_or(entries.len().saturating_sub(1));
    html! {
        div.periods role="group" aria-label=(title) data-keys { @for (at, entry) in entries.iter().enumerate() {
            div {
                span.faint aria-hidden="true" { @if let Some(period) = entry.period() { (period.start.strftime(format).to_string()) } }
                (links.cell(&entry.name(), &Tally::of([entry.partition()]), None, at as i16, at == tab_stop))
            }
        } }
    }
}

/// The stretches that no run has committed, in words, the latest first.
fn gaps(links: &Links<'_>, entries: &[PartitionEntry]) -> Markup {
    let standing = |entry: &PartitionEntry| Standing::of(entry.partition());
    let stretches = entries.chunk_by(|a, b| standing(a) == standing(b)).rev();
    let gaps = Vec::from_iter(stretches.filter(|stretch| standing(&stretch[0]) >= Standing::Missing));
    html! {
        @if !gaps.is_empty() {
            p.gaps #gaps data-keys {
                b { "Not committed" }
                @for (at, gap) in gaps.iter().take(MAX_GAPS).enumerate() {
                    span {
                        a.whole href=(links.to(&gap[0].name())) tabindex=[(at > 0).then_some(-1)] { (gap[0].name()) }
                        @if let [_, .., last] = gap { " to " span.whole { (last.name()) } }
                        " " (standing(&gap[0]).look().2)
                    }
                }
                @if gaps.len() > MAX_GAPS { span.faint { "and " (text::grouped((gaps.len() - MAX_GAPS) as u64)) " earlier" } }
            }
        }
    }
}

/// The partitions outside the calendar, with those in trouble first.
fn list(links: &Links<'_>, found: &Partitions) -> Markup {
    let mut others = Vec::from_iter(found.others.iter().map(|other| (Standing::of(Some(other)), other)));
    others.sort_by_key(|(standing, _)| std::cmp::Reverse(*standing));
    html! {
        ul.panel.named #named data-keys { @for (at, (standing, other)) in others.iter().enumerate() {
            @let (class, sign, words) = standing.look();
            li {
                span.cell.(class) role="img" aria-label=(words) { (sign) }
                a.text href=(links.to(&other.name)) tabindex=[(at > 0).then_some(-1)] { (text::printable(&other.name)) }
            }
        } }
        @if found.calendar.is_none() || found.other_count > others.len() as u64 {
            p.legend.faint {
                (Tally::of(found.others.iter().map(Some)).legend())
                @if found.other_count > others.len() as u64 {
                    span { "These are the latest and those in trouble; " code { "gobblin partitions" } " lists all " (text::grouped(found.other_count)) }
                }
            }
        }
    }
}
