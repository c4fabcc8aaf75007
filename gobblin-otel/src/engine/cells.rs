//! Sums that each thread adds to without waiting for another.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use gobblin_core::support::fork::Generation;
use thread_local::ThreadLocal;

use super::thread_index::{self, MAX_THREADS};

/// Cells are allocated for so many threads at a time, when the first of them counts.
const BLOCK: usize = 8;

/// One thread's sums. The gaps keep them off the cache lines of all else. Alignment would do that
/// too, but would send each task down the allocator's slow path.
#[repr(C, align(16))]
struct Cell<const N: usize> {
    gap_before: MaybeUninit<[u8; 64]>,
    sums: [AtomicU64; N],
    gap_after: MaybeUninit<[u8; 48]>,
}

impl<const N: usize> Cell<N> {
    const fn new() -> Self {
        Self {
            gap_before: MaybeUninit::uninit(),
            sums: [const { AtomicU64::new(0) }; N],
            gap_after: MaybeUninit::uninit(),
        }
    }

    #[inline]
    fn add(&self, amounts: [u64; N]) {
        for (sum, amount) in self.sums.iter().zip(amounts) {
            // With one writer, a load and a store do what `fetch_add` would, without its cost.
            match sum.load(Relaxed).checked_add(amount) {
                Some(total) => sum.store(total, Relaxed),
                None => saturate(sum),
            }
        }
    }
}

/// This is out of line, so that the next add does not wait for a conditional move.
#[cold]
#[inline(never)]
fn saturate(sum: &AtomicU64) {
    sum.store(u64::MAX, Relaxed);
}

/// `N` sums, with a cell for each thread.
#[derive(Default)]
pub(crate) struct Cells<const N: usize> {
    /// The cells of the threads that have an index, by that index.
    blocks: [OnceLock<Arc<[Cell<N>; BLOCK]>>; MAX_THREADS / BLOCK],
    /// The cells of any other threads, which take a few nanoseconds longer to find.
    overflow: OnceLock<Box<ThreadLocal<Cell<N>>>>,
    pub(super) generation: Generation,
}

/// The cells of the first threads, held beside their [`Cells`]. That spares a hot loop two loads in a row.
#[derive(Clone, Default)]
pub(crate) struct FirstCells<const N: usize>(Arc<[Cell<N>]>);

impl<const N: usize> FirstCells<N> {
    /// Returns whether this thread is one of the first, and has added.
    #[inline]
    pub fn try_add(&self, amounts: [u64; N]) -> bool {
        let Some(cell) = self.0.get(thread_index::current()) else { return false };
        cell.add(amounts);
        true
    }
}

impl<const N: usize> Cells<N> {
    fn new_block() -> Arc<[Cell<N>; BLOCK]> {
        Arc::new([const { Cell::new() }; BLOCK])
    }

    pub fn first(&self) -> FirstCells<N> {
        // In a forked child, the thread that was making the block may be gone.
        if self.generation.is_forked() {
            return FirstCells::default();
        }
        FirstCells(self.blocks[0].get_or_init(Self::new_block).clone())
    }

    #[inline]
    pub fn add(&self, amounts: [u64; N]) {
        let index = thread_index::current();
        match self.blocks.get(index / BLOCK).and_then(OnceLock::get) {
            Some(block) => block[index % BLOCK].add(amounts),
            None => self.make_cell_and_add(amounts),
        }
    }

    #[cold]
    #[inline(never)]
    fn make_cell_and_add(&self, amounts: [u64; N]) {
        if self.generation.warn_if_forked() {
            return;
        }
        let index = thread_index::assign();
        let cell = match self.blocks.get(index / BLOCK) {
            Some(block) => &block.get_or_init(Self::new_block)[index % BLOCK],
            None => self.overflow.get_or_init(Box::default).get_or(Cell::new),
        };
        cell.add(amounts);
    }

    pub fn sums(&self) -> [u64; N] {
        let mut totals = [0_u64; N];
        let mut add = |cell: &Cell<N>| {
            for (total, sum) in totals.iter_mut().zip(&cell.sums) {
                *total = total.saturating_add(sum.load(Relaxed));
            }
        };
        for block in self.blocks.iter().filter_map(OnceLock::get) {
            block.iter().for_each(&mut add);
        }
        if let Some(overflow) = self.overflow.get() {
            overflow.iter().for_each(&mut add);
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn more_threads_than_indexes_count_exactly_and_leave_their_indexes_to_later_ones() {
        const THREADS: usize = MAX_THREADS + 20;
        let cells = Cells::<2>::default();
        let all_have_counted = Barrier::new(THREADS);
        for _ in 0..2 {
            std::thread::scope(|scope| {
                let count = || {
                    cells.add([1, 2]);
                    all_have_counted.wait();
                    (1..1000).for_each(|_| cells.add([1, 2]));
                };
                let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(count)).collect();
                // Unlike the end of the scope, a join waits for the thread's destructors.
                threads.into_iter().for_each(|thread| thread.join().unwrap());
            });
            assert!(std::thread::spawn(thread_index::assign).join().unwrap() < MAX_THREADS);
        }
        assert_eq!(cells.sums(), [2000 * THREADS as u64, 4000 * THREADS as u64]);
    }
}
