//! Which jobs a command's name and `--label` mean.

use anyhow::bail;
use gobblin_core::model::{JobFilter, JobId, Labels, parse_label};
use gobblin_core::support::text;
use gobblin_history::{RunRef, Store};

use crate::context::{Context, Usage};

/// The most copies that a message lists.
const COPIES_LISTED: usize = 5;

#[derive(clap::Args, Default)]
pub struct LabelOptions {
    /// Only the copies of a job that have this label. It may be given several times
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,
}

impl LabelOptions {
    /// Every job that has the name, if there is one, and these labels.
    pub fn filter(&self, context: &Context, name: Option<&str>) -> JobFilter {
        let pairs = self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        JobFilter::new(name.map(String::from), Labels::checked(pairs, &context.settings.secrets).0)
    }

    /// The jobs that have the name and these labels, among those that have run, have alerts in `work.dir`, or are
    /// awaited. It fails if there are none.
    pub fn jobs(&self, context: &Context, store: &mut Store, name: &str) -> anyhow::Result<Vec<JobId>> {
        let filter = self.filter(context, Some(name));
        let mut jobs = store.job_ids(&filter)?;
        jobs.extend(context.local_alerts().jobs().into_iter().map(|job| job.name).filter(|job| filter.matches(job)));
        if jobs.is_empty() {
            jobs.extend(context.settings.named_jobs().filter(|job| filter.matches(job)));
        }
        if jobs.is_empty() {
            require_job(store, &filter, "job")?;
        }
        jobs.sort();
        jobs.dedup();
        // A shell that is set up for staging must not change production's job.
        let (own, _) = context.settings.job_id(name, &self.labels);
        let all = jobs.clone();
        jobs.retain(|job| *job.name != *name || job.labels.agrees_with(&own.labels));
        if jobs.is_empty() {
            bail!("`{}` has not run; there are {}, which --label picks", own.printable(), list_of(&all));
        }
        Ok(jobs)
    }

    /// As [`Self::jobs`], for a command that is about one job. Of several, the one that a pipeline here would be wins.
    pub fn one_job(&self, context: &Context, store: &mut Store, name: &str) -> anyhow::Result<JobId> {
        self.pick(context, name, self.jobs(context, store, name)?, "pick one with --label")
    }

    fn pick(&self, context: &Context, name: &str, mut jobs: Vec<JobId>, fix: &str) -> anyhow::Result<JobId> {
        let (own, _) = context.settings.job_id(name, &self.labels);
        if jobs.contains(&own) {
            return Ok(own);
        }
        if jobs.len() == 1 {
            if *jobs[0].name == *name {
                context.diagnostics.warn(format_args!("`{own}` is taken to mean its only copy, `{}`", jobs[0]));
            }
            return Ok(jobs.remove(0));
        }
        let copies = format!("`{}` has {} copies", text::printable(name), text::grouped(jobs.len() as u64));
        Err(Usage(format!("{copies}: {}; {fix}", list_of(&jobs))).into())
    }

    /// The run whose id is `name`, or else the latest run of the job `name`, or of any of its copies.
    pub fn run(&self, context: &Context, store: &mut Store, name: &str) -> anyhow::Result<RunRef> {
        if let Some(run) = store.find_run(name)? {
            return Ok(run);
        }
        let (own, _) = context.settings.job_id(name, &self.labels);
        let copies = self.filter(context, Some(name));
        for jobs in [&JobFilter::One(own), &copies] {
            if let Some(run) = store.find_last_run(jobs)? {
                return Ok(run);
            }
        }
        require_job(store, &copies, "run or job")?;
        bail!("the job `{}` has no runs", text::printable(name))
    }
}

/// The jobs that a command changes.
#[derive(clap::Args)]
pub struct JobChoice {
    /// The job
    pub job: String,
    #[command(flatten)]
    labels: LabelOptions,
    /// Every copy of the job that has those labels
    #[arg(long)]
    pub all: bool,
}

impl JobChoice {
    pub fn jobs(&self, context: &Context) -> anyhow::Result<Vec<JobId>> {
        let jobs = self.labels.jobs(context, &mut context.reader(), &self.job)?;
        if self.all {
            return Ok(jobs);
        }
        Ok(vec![self.labels.pick(context, &self.job, jobs, "pick one with --label, or all with --all")?])
    }
}

fn list_of(jobs: &[JobId]) -> String {
    let listed = Vec::from_iter(jobs.iter().take(COPIES_LISTED).map(JobId::printable)).join(", ");
    if jobs.len() > COPIES_LISTED { format!("{listed} and more") } else { listed }
}

/// Fails if `filter` names jobs or labels that the history lacks, and suggests what may have been meant.
pub fn require_job(store: &mut Store, filter: &JobFilter, kind: &str) -> anyhow::Result<()> {
    let JobFilter::Matching { name, labels } = filter else { return Ok(()) };
    if !store.job_ids(filter)?.is_empty() {
        return Ok(());
    }
    let mut jobs = store.job_ids(&JobFilter::All)?;
    let (database, labels) = (store.address(), text::printable(&labels.to_string()).into_owned());
    let Some(name) = name else { bail!("no job in {database} has the labels {labels}; `gobblin jobs` lists them") };
    if jobs.iter().any(|job| *job.name == **name) {
        jobs.retain(|job| *job.name == **name);
        bail!("no copy of `{}` has the labels {labels}; there are {}", text::printable(name), list_of(&jobs));
    }
    let likeness = |known: &JobId| strsim::jaro_winkler(&known.name.to_lowercase(), &name.to_lowercase());
    let nearest = jobs
        .iter()
        .map(|known| (likeness(known), known))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = nearest.map_or("`gobblin jobs` lists them".to_owned(), |(_, known)| {
        format!("did you mean `{}`?", text::printable(&known.name))
    });
    bail!("no {kind} `{name}` is in {database}; {hint}")
}
