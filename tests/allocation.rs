//! Counting allocates nothing after a thread's first use.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Watching;

// SAFETY: each call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watching = Watching;

#[test]
fn counting_does_not_allocate() {
    let capture = gobblin_otel::testing::capture();
    tracing::info_span!("job", gobblin.job = "orders").in_scope(|| {
        let counter = gobblin_otel::counter();
        let rejected = counter.named("rejected");
        let allocations_of = |rounds| {
            let before = ALLOCATIONS.get();
            for _ in 0..rounds {
                counter.add_record(10);
                counter.add_records(1);
                counter.add_bytes(1);
                rejected.add(1);
                tracing::info!(gobblin.records = 1, gobblin.bytes = 1);
            }
            ALLOCATIONS.get() - before
        };
        assert!(ALLOCATIONS.get() > 0, "starting the job allocates, so the watch works");
        allocations_of(1);
        assert_eq!(allocations_of(9_999), 0);
    });
    let report = &capture.reports()[0];
    assert_eq!((report.records(), report.bytes(), report.counter("rejected")), (30_000, 120_000, 10_000));
}
