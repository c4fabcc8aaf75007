//! Sums that each thread adds to without waiting for another.

use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use thread_local::ThreadLocal;

/// Most counters have one writer or a few. Those find their cell by one comparison each, at about
/// half the cost of a look-up in a `ThreadLocal`.
const NEAR: usize = 4;
const UNCLAIMED: usize = 0;

/// The gap keeps the sums 128 bytes from whatever lies before them. Alignment would do that too,
/// but would send each task down the allocator's slow path.
#[repr(C, align(16))]
struct Cell<const N: usize> {
    gap: MaybeUninit<[u8; 112]>,
    sums: [AtomicU64; N],
}

fn new_cell<const N: usize>() -> Cell<N> {
    Cell { gap: MaybeUninit::uninit(), sums: [const { AtomicU64::new(0) }; N] }
}

/// A number that no other living thread has. One that takes it over from an ended thread starts
/// after that end, so a cell still has one writer at a time.
#[inline]
fn thread_mark() -> Option<usize> {
    thread_local! {
        static MARK: std::cell::Cell<u8> = const { std::cell::Cell::new(0) };
    }
    // Unlike `with`, `try_with` is inlined in other crates.
    MARK.try_with(|mark| mark.as_ptr().addr()).ok()
}

#[repr(C)]
pub(crate) struct Cells<const N: usize> {
    /// The mark of the thread that writes each near cell.
    writers: [AtomicUsize; NEAR],
    far: OnceLock<Box<ThreadLocal<Cell<N>>>>,
    near: [Cell<N>; NEAR],
    /// The gap after the last cell.
    end: MaybeUninit<[u8; 112]>,
}

impl<const N: usize> Default for Cells<N> {
    fn default() -> Self {
        Self {
            writers: [const { AtomicUsize::new(UNCLAIMED) }; NEAR],
            near: std::array::from_fn(|_| new_cell()),
            far: OnceLock::new(),
            end: MaybeUninit::uninit(),
        }
    }
}

impl<const N: usize> Cells<N> {
    #[inline]
    pub fn add(&self, amounts: [u64; N]) {
        let mark = thread_mark();
        let near = self.writers.iter().position(|writer| Some(writer.load(Relaxed)) == mark);
        let cell = near.map_or_else(|| self.claim_or_far(mark), |at| &self.near[at]);
        for (sum, amount) in cell.sums.iter().zip(amounts) {
            // With one writer, a load and a store do what `fetch_add` would, without its cost.
            match sum.load(Relaxed).checked_add(amount) {
                Some(total) => sum.store(total, Relaxed),
                None => saturate(sum),
            }
        }
    }

    #[inline(never)]
    fn claim_or_far(&self, mark: Option<usize>) -> &Cell<N> {
        if let (None, Some(mark)) = (self.far.get(), mark) {
            let claim = |writer: &AtomicUsize| writer.compare_exchange(UNCLAIMED, mark, Relaxed, Relaxed).is_ok();
            if let Some(at) = self.writers.iter().position(claim) {
                return &self.near[at];
            }
        }
        self.far.get_or_init(Box::default).get_or(new_cell)
    }

    pub fn sums(&self) -> [u64; N] {
        let cells = self.near.iter().chain(self.far.get().into_iter().flat_map(|far| far.iter()));
        cells.fold([0; N], |sums, cell| std::array::from_fn(|at| sums[at].saturating_add(cell.sums[at].load(Relaxed))))
    }
}

/// Out of line, so that the next add does not wait for a conditional move.
#[cold]
#[inline(never)]
fn saturate(sum: &AtomicU64) {
    sum.store(u64::MAX, Relaxed);
}
