//! Heap metrics, from a wrapper around the global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

/// Threads take turns at these, so that few share a cache line.
static SHARDS: [CachePadded<(AtomicI64, AtomicU64)>; 32] =
    [const { CachePadded::new((AtomicI64::new(0), AtomicU64::new(0))) }; 32];
static NEXT_SHARD: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    // Constant and without a destructor, so that using it neither allocates nor fails.
    static SHARD: Cell<Option<usize>> = const { Cell::new(None) };
}

#[inline]
fn count(bytes: i64, allocations: u64) {
    let shard = SHARD.get().unwrap_or_else(|| NEXT_SHARD.fetch_add(1, Relaxed) % SHARDS.len());
    SHARD.set(Some(shard));
    SHARDS[shard].0.fetch_add(bytes, Relaxed);
    if allocations > 0 {
        SHARDS[shard].1.fetch_add(allocations, Relaxed);
    }
}

/// Bytes in use and allocations so far, if the wrapper is installed.
pub(super) fn totals() -> Option<(i64, u64)> {
    let sums = SHARDS.iter().fold((0, 0), |(bytes, count), shard| {
        (shard.0.load(Relaxed).wrapping_add(bytes), shard.1.load(Relaxed) + count)
    });
    (sums.1 > 0).then_some((sums.0.max(0), sums.1))
}

/// Wraps an allocator, to add `gobblin.process.heap.usage` and `gobblin.process.heap.allocations`
/// to the process metrics.
///
/// ```
/// use gobblin_otel::CountingAllocator;
///
/// #[global_allocator]
/// static ALLOCATOR: CountingAllocator = CountingAllocator::new(std::alloc::System);
/// # fn main() {}
/// ```
#[derive(Debug, Default)]
pub struct CountingAllocator<A = System>(A);

impl<A> CountingAllocator<A> {
    /// Wraps `allocator`.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }
}

fn counted(block: *mut u8, bytes: i64) -> *mut u8 {
    if !block.is_null() {
        count(bytes, 1);
    }
    block
}

#[allow(unsafe_code, reason = "`GlobalAlloc` is an unsafe trait")]
// SAFETY: each call goes unchanged to the wrapped allocator, and counting neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingAllocator<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        counted(unsafe { self.0.alloc(layout) }, layout.size() as i64)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        counted(unsafe { self.0.alloc_zeroed(layout) }, layout.size() as i64)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        counted(unsafe { self.0.realloc(block, layout, size) }, size as i64 - layout.size() as i64)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is passed on.
        unsafe { self.0.dealloc(block, layout) };
        count(-(layout.size() as i64), 0);
    }
}
