//! Gives each thread that counts a small number that no other living thread has.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// How many threads can have an index at once.
pub(super) const MAX_THREADS: usize = 128;
/// The thread has not asked for an index.
const UNASSIGNED: usize = usize::MAX;
/// None was free, or the thread has given its index back.
const UNAVAILABLE: usize = usize::MAX - 1;

/// A bit for each index that is in use.
static TAKEN: [AtomicU64; MAX_THREADS / 64] = [const { AtomicU64::new(0) }; MAX_THREADS / 64];

thread_local! {
    /// It has no destructor, so reading it is one instruction.
    static INDEX: Cell<usize> = const { Cell::new(UNASSIGNED) };
    static GIVE_BACK: GiveBack = const { GiveBack };
}

/// Frees the thread's index when the thread ends.
struct GiveBack;

impl Drop for GiveBack {
    fn drop(&mut self) {
        let index = INDEX.replace(UNAVAILABLE);
        if let Some(word) = TAKEN.get(index / 64) {
            // The next thread with this index must see all that this one has counted.
            word.fetch_and(!(1 << (index % 64)), Release);
        }
    }
}

/// This thread's index, or [`MAX_THREADS`] or more if it has none.
#[inline]
pub(super) fn current() -> usize {
    // Unlike `get` and `with`, `try_with` is inlined in other crates.
    INDEX.try_with(Cell::get).unwrap_or(UNAVAILABLE)
}

/// As [`current`], after taking the lowest free index if the thread has not asked for one yet.
pub(super) fn assign() -> usize {
    if INDEX.get() == UNASSIGNED {
        // A thread that is already ending could not give an index back.
        let can_give_back = GIVE_BACK.try_with(|_| ()).is_ok();
        INDEX.set(if can_give_back { take_lowest() } else { UNAVAILABLE });
    }
    INDEX.get()
}

fn take_lowest() -> usize {
    for (at, word) in TAKEN.iter().enumerate() {
        let set_lowest_clear_bit = |bits: u64| Some(bits | bits.checked_add(1)?);
        if let Ok(earlier) = word.fetch_update(Acquire, Relaxed, set_lowest_clear_bit) {
            return at * 64 + earlier.trailing_ones() as usize;
        }
    }
    UNAVAILABLE
}

/// Sends the next count of a forked child down the slow path, which notices the fork.
pub(super) extern "C" fn forget_after_fork() {
    INDEX.set(UNASSIGNED);
}
