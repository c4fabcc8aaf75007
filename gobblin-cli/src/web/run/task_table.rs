//! The table of a run's tasks, with its search.

use gobblin_core::model::{FailureGroup, TaskRecord, state};
use gobblin_core::support::text;
use gobblin_history::{RunRef, Store, TaskSort};
use maud::{Markup, html};

use crate::present::display;
use crate::present::stragglers::Stragglers;
use crate::web::parameters::Parameters;
use crate::web::problem::Problem;
use crate::web::task_search::{FILTERS, SORTS, STATES, TaskSearch, starts_descending};
use crate::web::urls::Urls;
use crate::web::widgets::{self, Paging, badge, figure_cell};

const PAGE: u64 = 50;

pub struct TaskTable<'a> {
    pub urls: &'a Urls,
    pub run: &'a RunRef,
    pub parameters: &'a Parameters,
    pub search: TaskSearch,
    pub hosts: &'a [String],
    pub groups: &'a [FailureGroup],
    pub stragglers: &'a Stragglers,
}

impl TaskTable<'_> {
    fn url(&self, parameters: &Parameters) -> String {
        format!("{}{parameters}#tasks", self.urls.run(&self.run.record().id))
    }

    /// The page `number`, from 1.
    pub fn render(&self, store: &mut Store, number: u64) -> Result<Markup, Problem> {
        let mut paging = Paging::of(number, PAGE, self.run.record().progress.tasks.started);
        let mut found = self.search.find(store, self.run, paging.offset, PAGE)?;
        let asked_offset = paging.offset;
        paging = Paging::of(number, PAGE, found.total);
        if paging.offset != asked_offset {
            found = self.search.find(store, self.run, paging.offset, PAGE)?;
        }
        let is_filtered = !self.parameters.only(&FILTERS).pairs().is_empty();
        let group = self.groups.iter().find(|group| Some(group.key) == self.search.cause);
        Ok(html! {
            section #tasks {
                h2 { "Tasks" }
                (self.form())
                @if is_filtered {
                    p.found {
                        (text::counted(found.total, "task")) " found"
                        @if let Some(group) = group { " with the cause " code { (group.headline) } }
                        " · " a href=(self.url(&self.parameters.only(&["sort", "order"]))) { "Show all" }
                    }
                }
                @if !found.tasks.is_empty() {
                    table.cards.sortable {
                        // The last sort is only another name for the first.
                        thead { tr { @for (label, sort) in &SORTS[..SORTS.len() - 1] { (self.heading(label, *sort)) } } }
                        tbody { @for task in &found.tasks { (self.row(task)) } }
                    }
                }
                @if (found.tasks.len() as u64) < PAGE.min(found.total - paging.offset) {
                    p.faint { "The history does not hold the other tasks of this run." }
                }
                (paging.numbered_links("tasks", |page| self.url(&self.parameters.with("page", page))))
            }
        })
    }

    fn form(&self) -> Markup {
        let parameters = self.parameters;
        let stages = &self.run.record().progress.stages;
        let states = STATES.iter().map(|(word, _)| *word).filter(|word| *word != "committed");
        html! {
            form.controls role="search" action=(self.url(&Parameters::default())) {
                (widgets::hidden_fields(&parameters.only(&["sort", "order", "cause"])))
                (widgets::search_field(parameters, "q", "Search tasks"))
                (widgets::select(parameters, "state", "Any state", states))
                @if !stages.is_empty() { (widgets::select(parameters, "stage", "Any stage", stages.iter().map(|stage| &*stage.name))) }
                @if self.hosts.len() > 1 { (widgets::select(parameters, "host", "Any host", self.hosts.iter().map(String::as_str))) }
                button { "Find" }
            }
        }
    }

    fn heading(&self, label: &str, sort: TaskSort) -> Markup {
        let is_chosen = sort == self.search.sort;
        let descends_next = if is_chosen { !self.search.is_descending } else { starts_descending(sort) };
        let next = self
            .parameters
            .only(&FILTERS)
            .with("sort", label.to_lowercase())
            .with("order", if descends_next { "desc" } else { "asc" });
        let direction = if self.search.is_descending { "descending" } else { "ascending" };
        html! {
            th.figure[!matches!(sort, TaskSort::Name | TaskSort::State)] aria-sort=[is_chosen.then_some(direction)] { a href=(self.url(&next)) { (label) } }
        }
    }

    fn row(&self, task: &TaskRecord) -> Markup {
        let run = self.run.record();
        let mut notes = Vec::new();
        if task.attempt > 1 {
            notes.push(format!("attempt {}", task.attempt));
        }
        notes.extend(task.properties.get("host").map(|host| format!("on {host}")));
        notes.extend(task.cursor.as_ref().map(|cursor| format!("cursor: {}", text::clip(&cursor.shown(), 100))));
        notes.extend(task.checkpoint.as_ref().map(|last| format!("checkpoint: {}", text::clip(&last.shown(), 100))));
        notes.extend(task.counts.named.iter().map(|(name, count)| format!("{name}: {}", text::grouped(*count))));
        html! {
            tr id={ "task-" (task.number) } {
                td.name {
                    a href=(self.urls.task(&run.id, task.number)) { (text::printable(&task.full_name())) }
                    @if !notes.is_empty() { " " span.faint { (widgets::phrases(&notes.join(", "))) } }
                    @if task.error.is_some() { pre { (display::headline(task.error.as_deref())) } }
                }
                td.state {
                    (badge(state::within(task.state, run.state), task.is_lost()))
                    @if self.stragglers.include(task.stage.as_deref(), task.duration_us) { " " span.badge.straggler { span aria-hidden="true" { "◆ " } "straggler" } }
                }
                (figure_cell("Start", &format!("+{}", text::milliseconds((task.start_ms - run.start_ms).max(0) as u64))))
                (figure_cell("Duration", &text::milliseconds(task.duration_us / 1000)))
                (figure_cell("Records", &text::grouped(task.counts.records)))
                (figure_cell("Bytes", &text::size(task.counts.bytes)))
            }
        }
    }
}
