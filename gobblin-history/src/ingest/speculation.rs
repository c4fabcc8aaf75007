//! Picks the attempt that counts, where an engine may run several at once. It is done under the lock of the run's row.
//!
//! Such an engine keeps the attempt that finishes first and kills the others, so the highest need not be the one. An
//! attempt may be a script of several workers, and nothing says which is its last. So each attempt counts until one of
//! its workers has failed, or until the run's owner has ended.

use std::collections::{BTreeMap, BTreeSet};

use diesel::prelude::*;
use gobblin_core::model::{State, Workers};

use crate::db::schema::workers;
use crate::db::workers::{StoredWorker, WorkerRow, workers_of};
use crate::db::{Db, Result, request};
use crate::ingest::retries;

/// The workers of one attempt, by their states.
#[derive(Clone, Copy, Debug, Default)]
struct Attempt {
    number: i64,
    workers: usize,
    is_running: bool,
    has_failed: bool,
    /// Whether it has lost before, so that a worker of it that comes late must not count either.
    has_lost: bool,
}

impl Attempt {
    fn add(&mut self, state: State) {
        self.workers += 1;
        self.is_running |= state == State::Running;
        self.has_failed |= matches!(state, State::Failed | State::Cancelled);
    }

    fn has_succeeded(self) -> bool {
        !self.is_running && !self.has_failed
    }

    /// Of two attempts that were both cut short, the one with more workers came further.
    fn beats(self, other: Self, has_owner_ended: bool) -> bool {
        if self.number == other.number {
            return false;
        }
        if self.number > other.number {
            let is_as_good = self.has_succeeded() && self.workers == other.workers;
            let came_further = !self.is_running && self.workers > other.workers;
            return other.has_failed || (has_owner_ended && (is_as_good || came_further));
        }
        let is_better = other.is_running || self.workers > other.workers;
        self.has_succeeded() && self.workers >= other.workers && (other.has_failed || (has_owner_ended && is_better))
    }
}

/// The numbers of the attempts that still count. Losers go one at a time, so that one attempt always stays.
fn survivors(mut attempts: Vec<Attempt>, has_owner_ended: bool) -> Vec<i64> {
    attempts.retain(|attempt| !attempt.has_lost);
    while let Some(loser) =
        attempts.iter().position(|&attempt| attempts.iter().any(|other| other.beats(attempt, has_owner_ended)))
    {
        attempts.remove(loser);
    }
    attempts.iter().map(|attempt| attempt.number).collect()
}

/// Takes the attempts that have lost out of `sum`. `changed` has the keys of the slots in which a worker has started or
/// ended, whose writes must be queued already. Returns whether the sum must be recounted.
pub(super) fn settle(
    db: &mut Db,
    run_key: i64,
    mut changed: BTreeSet<i64>,
    has_owner_ended: bool,
    sum: &mut Workers,
) -> Result<bool> {
    if has_owner_ended {
        changed.extend(&sum.contested_slots);
    }
    let mut requests = Vec::new();
    for keys in Vec::from_iter(changed).chunks(1000) {
        requests.push(request!(db, workers_of!(run_key).filter(workers::speculative_key.eq_any(keys)) => WorkerRow)?);
    }
    let mut slots = BTreeMap::<i64, Vec<(i64, StoredWorker)>>::new();
    for request in requests {
        for row in db.rows(request)? {
            let worker = StoredWorker::read(row)?;
            if let Some(slot) = worker.speculative_slot() {
                slots.entry(slot.key).or_default().push((slot.rank, worker));
            }
        }
    }

    let mut must_recount = false;
    for (key, workers) in slots {
        let mut attempts = BTreeMap::new();
        for &(number, ref worker) in &workers {
            let attempt = attempts.entry(number).or_insert(Attempt { number, ..Attempt::default() });
            attempt.add(worker.record.state);
            attempt.has_lost |= worker.is_of_losing_attempt;
        }
        let survivors = survivors(attempts.into_values().collect(), has_owner_ended);
        if survivors.len() > 1 {
            sum.contested_slots.insert(key);
        } else {
            sum.contested_slots.remove(&key);
        }
        for (number, mut worker) in workers {
            if !worker.replaced && !survivors.contains(&number) {
                worker.is_of_losing_attempt = true;
                must_recount |= retries::replace(db, run_key, worker, sum)?;
            }
        }
    }
    Ok(must_recount)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is an attempt, and each letter a worker that has succeeded, has failed or is running.
    fn survivors_of(words: &str, has_owner_ended: bool) -> Vec<i64> {
        let mut attempts = Vec::new();
        for (word, number) in words.split(' ').zip(1..) {
            let mut attempt = Attempt { number, ..Attempt::default() };
            for letter in word.chars() {
                attempt.add(match letter {
                    's' => State::Committed,
                    'f' => State::Failed,
                    _ => State::Running,
                });
            }
            attempts.push(attempt);
        }
        survivors(attempts, has_owner_ended)
    }

    #[test]
    fn the_attempt_that_has_done_the_work_counts() {
        // The attempts, those that count while the owner runs, and those that count after it.
        let cases: [(&str, &[i64], &[i64]); 12] = [
            ("f r", &[2], &[2]),
            ("f f", &[2], &[2]),
            ("r r", &[1, 2], &[1, 2]),
            ("r f", &[1, 2], &[1, 2]),
            ("s f", &[1], &[1]),
            ("s r", &[1, 2], &[1]),
            ("r s", &[1, 2], &[2]),
            ("s s", &[1, 2], &[2]),
            ("ss s", &[1, 2], &[1]),
            ("ss sf", &[1], &[1]),
            ("s sf", &[1, 2], &[2]),
            ("f s f", &[2], &[2]),
        ];
        for (attempts, before, after) in cases {
            assert_eq!([survivors_of(attempts, false), survivors_of(attempts, true)], [before, after], "{attempts}");
        }
    }

    #[test]
    fn just_one_attempt_counts_once_all_have_ended() {
        let words = ["s", "f", "ss", "sf", "sss", "ssf"];
        for first in words {
            for second in words {
                for third in words {
                    let attempts = format!("{first} {second} {third}");
                    assert_eq!(survivors_of(&attempts, true).len(), 1, "{attempts}");
                }
            }
        }
    }
}
