//! Reads what is known of a job's partitions and environments.

use std::borrow::Cow;

use diesel::prelude::*;
use diesel::sql_types::BigInt;
use gobblin_core::model::{JobId, ids};
use jiff::Timestamp;
use jiff::tz::Offset;

use super::calendar::{Calendar, Expectation, StoredYear};
use crate::db::environments::{MixedEnvironments, PendingChanges};
use crate::db::error::HistoryError;
use crate::db::partitions::{Partition, PendingPartitions};
use crate::db::period::{Granularity, Period, YEARS, partition_key};
use crate::db::rows::{job_key, unsigned};
use crate::db::runs::lock_job;
use crate::db::schema::{jobs, partitions};
use crate::db::store::Store;
use crate::db::{Db, Pending, Result, request, run};

/// Beside one year, so many of the partitions outside the calendar are read.
const OTHERS_BESIDE_YEAR: usize = 100;

/// Which of a job's partitions to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartitionQuery<'a> {
    pub years: Years,
    /// The reader's own `job.partitions.cron`. It holds until a run has brought one.
    pub cron: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Years {
    #[default]
    All,
    Latest,
    /// This one, or else the nearest that the calendar has.
    One(i16),
}

/// A partition that has had a run, or that should have.
#[derive(Clone, Debug)]
pub enum PartitionEntry {
    Ran(Partition),
    Missing(Period),
}

impl PartitionEntry {
    pub fn name(&self) -> Cow<'_, str> {
        match self {
            Self::Ran(partition) => Cow::Borrowed(&partition.name),
            Self::Missing(period) => period.to_string().into(),
        }
    }

    pub fn period(&self) -> Option<Period> {
        match self {
            Self::Ran(partition) => partition.period,
            Self::Missing(period) => Some(*period),
        }
    }

    pub fn partition(&self) -> Option<&Partition> {
        if let Self::Ran(partition) = self { Some(partition) } else { None }
    }

    pub fn has_committed(&self) -> bool {
        self.partition().is_some_and(|partition| partition.committed_run_id.is_some())
    }
}

/// A job's partitions.
#[derive(Debug, Default)]
pub struct Partitions {
    /// Set if they are months, dates or hours.
    pub calendar: Option<Calendar>,
    /// The year that has been read, unless all have.
    pub year: Option<i16>,
    /// Those of the calendar, oldest first.
    pub dated: Vec<PartitionEntry>,
    /// Those outside it, by their names. Beside one year there are only some: those in trouble, and the latest.
    pub others: Vec<Partition>,
    /// How many there are outside it.
    pub other_count: u64,
    /// The `job.partitions.cron` that holds.
    pub cron: Option<String>,
    /// Why that cannot be read, in which case every period is expected.
    pub cron_fault: Option<String>,
}

#[derive(QueryableByName)]
struct Group {
    #[diesel(sql_type = BigInt)]
    first_key: i64,
    #[diesel(sql_type = BigInt)]
    last_key: i64,
    #[diesel(sql_type = BigInt)]
    amount: i64,
}

/// The first step in reading partitions: what the job has in each year, from which its calendar follows.
pub(super) struct PendingOutline {
    job_key: i64,
    groups: Pending<Group>,
    cron: Pending<Option<String>>,
}

/// The second step.
pub(super) struct PendingEntries {
    found: Partitions,
    /// The first and the last period to list, and the rows between them.
    dated: Option<(Period, Period, PendingPartitions)>,
    others: Option<PendingPartitions>,
}

impl PendingOutline {
    pub fn request(db: &mut Db, job_key: i64) -> Result<Self> {
        let year_of = |granularity: Granularity| {
            let (last_key, factor) = (*granularity.keys(YEARS).end(), granularity.year_factor());
            format!("WHEN partition_key <= {last_key} THEN partition_key - partition_key % {factor} ")
        };
        let sql = format!(
            "SELECT MIN(partition_key) AS first_key, MAX(partition_key) AS last_key, COUNT(*) AS amount \
             FROM gobblin_otel_partitions WHERE job_key = {job_key} GROUP BY CASE WHEN partition_key < 0 THEN 0 {}END",
            Granularity::ALL.map(year_of).concat()
        );
        Ok(Self {
            job_key,
            groups: request!(db, diesel::sql_query(&sql) => Group)?,
            cron: request!(db, jobs::table.find(job_key).select(jobs::partitions_cron) => Option<String>)?,
        })
    }

    pub fn request_entries(self, db: &mut Db, query: PartitionQuery<'_>) -> Result<PendingEntries> {
        let groups = db.rows(self.groups)?;
        let cron = db.rows(self.cron)?.pop().flatten().or(query.cron.map(String::from)).filter(|cron| !cron.is_empty());
        let total: u64 = groups.iter().map(|group| unsigned(group.amount)).sum();
        let years = groups.iter().filter_map(|group| {
            let (first, last) = (Period::from_key(group.first_key)?, Period::from_key(group.last_key)?);
            Some(StoredYear { first, last, count: unsigned(group.amount) })
        });
        let today = Offset::UTC.to_datetime(Timestamp::from_millisecond(ids::now_ms()).unwrap_or_default()).date();
        // Among many names, one that looks like a date is only a name.
        let calendar = Calendar::of(years.collect(), today).filter(|calendar| calendar.count > 1 || total <= 2);
        let other_count = total - calendar.map_or(0, |calendar| calendar.count);
        let mut found = Partitions { calendar, other_count, cron, ..Partitions::default() };

        let mut dated = None;
        let mut other_keys = vec![i64::MIN..=i64::MAX];
        if let Some(calendar) = calendar {
            let [first_year, last_year] = [calendar.first, calendar.last].map(|period| period.date().year());
            found.year = match query.years {
                Years::All => None,
                Years::Latest => Some(last_year),
                Years::One(year) => Some(year.clamp(first_year, last_year)),
            };
            let (first, last) =
                found.year.and_then(|year| calendar.within(year)).unwrap_or((calendar.first, calendar.last));
            dated =
                Some((first, last, PendingPartitions::request(db, self.job_key, &[first.key()..=last.key()], None)?));
            other_keys = vec![i64::MIN..=calendar.first.key() - 1, calendar.last.key() + 1..=i64::MAX];
        }
        let mut others = None;
        if other_count > 0 {
            let limit = (query.years != Years::All).then_some(OTHERS_BESIDE_YEAR as i64);
            others = Some(PendingPartitions::request(db, self.job_key, &other_keys, limit)?);
        }
        Ok(PendingEntries { found, dated, others })
    }
}

impl PendingEntries {
    pub fn receive(self, db: &mut Db) -> Result<Partitions> {
        let mut found = self.found;
        if let Some((first, last, rows)) = self.dated {
            let mut expectation = Expectation::new(found.cron.as_deref()).unwrap_or_else(|fault| {
                found.cron_fault = Some(fault);
                Expectation::of_all()
            });
            let mut stored = rows.receive(db)?.into_iter().filter(|partition| partition.period.is_some()).peekable();
            for period in
                std::iter::successors(Some(first), |period| period.next()).take_while(|period| *period <= last)
            {
                match stored.next_if(|partition| partition.period == Some(period)) {
                    Some(partition) => found.dated.push(PartitionEntry::Ran(partition)),
                    None if expectation.includes(period) => found.dated.push(PartitionEntry::Missing(period)),
                    None => {}
                }
            }
        }
        if let Some(rows) = self.others {
            found.others = rows.receive(db)?;
            found.others.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(found)
    }
}

impl Store {
    /// The partitions of `job`, and the gaps between them.
    pub fn partitions(&mut self, job: &JobId, query: PartitionQuery<'_>) -> Result<Partitions, HistoryError> {
        self.call(|db| PendingOutline::request(db, job_key(job))?.request_entries(db, query)?.receive(db))
    }

    /// Forgets a partition until a run of it is stored again, and returns whether there was one. Its runs stay.
    pub fn forget_partition(&mut self, job: &JobId, name: &str) -> Result<bool, HistoryError> {
        let row = partitions::table.find((job_key(job), partition_key(name)));
        self.call(|db| {
            db.transaction(|db| {
                lock_job(db, job_key(job))?;
                Ok(run!(db, diesel::delete(row) => execute)? > 0)
            })
        })
    }

    /// The partition of `job` with this name, if it has had a run.
    pub fn partition(&mut self, job: &JobId, name: &str) -> Result<Option<Partition>, HistoryError> {
        self.call(|db| Ok(PendingPartitions::request_one(db, job_key(job), name)?.receive(db)?.pop()))
    }

    /// The jobs that have lately run in two environments.
    pub fn mixed_environments(&mut self) -> Result<Vec<MixedEnvironments>, HistoryError> {
        self.call(|db| Ok(PendingChanges::request(db, None)?.receive(db)?.recent(ids::now_ms())))
    }
}
