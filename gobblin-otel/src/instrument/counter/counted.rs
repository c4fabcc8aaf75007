//! The adapter for iterators, readers and writers.

use std::io::{self, BufRead, Read, Seek, Write};
use std::iter::FusedIterator;

use super::counters::Counter;

pin_project_lite::pin_project! {
    /// An iterator, reader or writer that counts what passes through it. See [`Counter::wrap`].
    ///
    /// Every item is a record, an `Err` too. With the feature `futures` it is also a `Stream`, and
    /// an `AsyncRead`, `AsyncBufRead` or `AsyncWrite` of `futures` or of `tokio`.
    #[derive(Debug)]
    #[must_use = "only what passes through the adapter is counted"]
    pub struct Counted<T> {
        #[pin]
        inner: T,
        counter: Counter,
    }
}

impl Counter {
    /// Counts what passes through `inner`: an iterator's or a stream's items as records, and a
    /// reader's or a writer's data as bytes.
    ///
    /// ```
    /// # let capture = gobblin_otel::testing::capture();
    /// use std::io::BufRead;
    ///
    /// # tracing::info_span!("ingest", gobblin.job = "orders").in_scope(|| {
    /// let counter = gobblin_otel::counter();
    /// let input = counter.wrap("one\ntwo\n".as_bytes());
    /// for line in counter.wrap(input.lines()) {
    ///     println!("{line:?}");
    /// }
    /// # });
    /// # assert_eq!((capture.reports()[0].records(), capture.reports()[0].bytes()), (2, 8));
    /// ```
    pub fn wrap<T>(&self, inner: T) -> Counted<T> {
        Counted { inner, counter: self.clone() }
    }
}

impl<T> Counted<T> {
    #[cfg(feature = "futures")]
    pub(super) fn parts(self: std::pin::Pin<&mut Self>) -> (std::pin::Pin<&mut T>, &Counter) {
        let this = self.project();
        (this.inner, this.counter)
    }

    /// What was wrapped.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// What was wrapped. What is done through this is not counted.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// Stops counting, and returns what was wrapped.
    pub fn into_inner(self) -> T {
        self.inner
    }
}

impl<T: Iterator> Iterator for Counted<T> {
    type Item = T::Item;

    #[inline]
    fn next(&mut self) -> Option<T::Item> {
        self.inner.next().inspect(|_| self.counter.add_records(1))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.inner.size_hint()
    }
}

impl<T: ExactSizeIterator> ExactSizeIterator for Counted<T> {}

impl<T: FusedIterator> FusedIterator for Counted<T> {}

impl<T: Read> Read for Counted<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&read| self.counter.add_bytes(read as u64))
    }
}

impl<T: BufRead> BufRead for Counted<T> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.inner.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.inner.consume(amount);
        self.counter.add_bytes(amount as u64);
    }
}

impl<T: Write> Write for Counted<T> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.inner.write(data).inspect(|&written| self.counter.add_bytes(written as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Seek> Seek for Counted<T> {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.inner.seek(position)
    }
}
