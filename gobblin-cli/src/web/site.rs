//! What all requests share: the settings, and the connections to the history.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::response::Html;
use gobblin_core::model::{JobFilter, JobId};
use gobblin_core::support::sync::lock;
use gobblin_history::{RunRef, Store};
use maud::html;
use tokio::sync::Semaphore;

use super::layout::Page;
use super::parameters::{Parameters, as_stored};
use super::problem::Problem;
use super::urls::Urls;
use super::widgets;
use crate::context::Context;
use crate::present::attention::Attention;

/// A kind of request. Each kind has a queue of its own, so that it never waits for another.
#[derive(Clone, Copy)]
pub enum Queue {
    /// Pages and lists.
    Queries,
    /// One chunk of a run's report, or of another download.
    Reports,
    Metrics,
}

pub struct Site {
    pub context: Context,
    pub address: SocketAddr,
    pub urls: Urls,
    /// A request that is at work holds a permit of its queue, a thread and a connection.
    queries: Arc<Semaphore>,
    reports: Arc<Semaphore>,
    metrics: Arc<Semaphore>,
    idle_stores: Mutex<Vec<Store>>,
}

pub type SiteState = State<Arc<Site>>;
pub type PageReply = Result<Html<String>, Problem>;

impl Site {
    pub fn new(context: Context, address: SocketAddr) -> Self {
        Self {
            urls: Urls::new(context.settings.serve_url.as_deref()),
            context,
            address,
            // With those for ingest and for checks, a server has at most ten connections.
            queries: Arc::new(Semaphore::new(3)),
            reports: Arc::new(Semaphore::new(1)),
            metrics: Arc::new(Semaphore::new(1)),
            idle_stores: Mutex::default(),
        }
    }

    /// What needs attention among these jobs.
    pub fn attention(&self, store: &mut Store, jobs: &JobFilter) -> Result<Attention, Problem> {
        Ok(Attention::read(store, &self.context, jobs)?)
    }

    /// Waits for a turn in `queue`, and runs `work` on a thread that may block.
    pub async fn read<T: Send + 'static>(
        self: Arc<Self>,
        queue: Queue,
        work: impl FnOnce(&Self, &mut Store) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let permits = match queue {
            Queue::Queries => &self.queries,
            Queue::Reports => &self.reports,
            Queue::Metrics => &self.metrics,
        };
        let permit = permits.clone().acquire_owned().await.map_err(Problem::internal)?;
        let task = tokio::task::spawn_blocking(move || {
            // The thread keeps the permit, as it goes on working when its client leaves.
            let _permit = permit;
            let idle = lock(&self.idle_stores).pop();
            let mut store = idle.unwrap_or_else(|| self.context.reader());
            let outcome = work(&self, &mut store);
            lock(&self.idle_stores).push(store);
            outcome.map_err(|problem| Problem { cause: self.context.diagnostics.line(problem.cause), ..problem })
        });
        task.await.map_err(Problem::internal)?
    }

    /// Answers with the page that `make` gives.
    pub async fn page(
        self: Arc<Self>,
        make: impl FnOnce(&Self, &mut Store) -> Result<Page, Problem> + Send + 'static,
    ) -> PageReply {
        self.read(Queue::Queries, |site, store| {
            let page = store.with_one_connection(|store| make(site, store))?;
            Ok(Html(page.render(&site.urls).into_string()))
        })
        .await
    }

    /// As [`Self::page`], for a page with filters. One that cannot be read is ignored, and the page says so.
    pub async fn filtered_page(
        self: Arc<Self>,
        parameters: Parameters,
        make: impl FnOnce(&Self, &mut Store, &Parameters) -> Result<Page, Problem> + Send + 'static,
    ) -> PageReply {
        self.page(move |site, store| {
            let parameters = parameters.lenient();
            let page = make(site, store, &parameters)?;
            let notes = widgets::ignored_filters(&parameters.causes_of_ignoring());
            Ok(Page { content: html! { (notes) (page.content) }, ..page })
        })
        .await
    }
}

pub fn find_run(store: &mut Store, id: &str) -> Result<RunRef, Problem> {
    store.find_run(&as_stored(id))?.ok_or_else(|| Problem::missing("run", id))
}

/// The start and the id of the run `id`, after which a list of runs goes on.
pub fn cursor(store: &mut Store, id: &str) -> Result<(i64, String), Problem> {
    let run = find_run(store, id)?;
    Ok((run.record().start_ms, run.record().id.to_string()))
}

/// Fails if `filter` names a job that the history lacks.
pub fn require_job(store: &mut Store, filter: &JobFilter) -> Result<(), Problem> {
    match filter {
        JobFilter::Matching { name: Some(name), labels } if store.job_ids(filter)?.is_empty() => {
            Err(Problem::missing("job", &JobId::new(name.as_str(), labels.clone()).to_string()))
        }
        _ => Ok(()),
    }
}
