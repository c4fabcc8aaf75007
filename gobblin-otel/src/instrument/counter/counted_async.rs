//! The adapter's asynchronous traits.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::counted::Counted;
use super::counters::Counter;

fn count_bytes(counter: &Counter, poll: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
    if let Poll::Ready(Ok(bytes)) = poll {
        counter.add_bytes(bytes as u64);
    }
    poll
}

impl<T: futures_core::Stream> futures_core::Stream for Counted<T> {
    type Item = T::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T::Item>> {
        let (inner, counter) = self.parts();
        inner.poll_next(cx).map(|item| item.inspect(|_| counter.add_records(1)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.get_ref().size_hint()
    }
}

impl<T: futures_io::AsyncRead> futures_io::AsyncRead for Counted<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let (inner, counter) = self.parts();
        count_bytes(counter, inner.poll_read(cx, buffer))
    }
}

impl<T: tokio::io::AsyncRead> tokio::io::AsyncRead for Counted<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (inner, counter) = self.parts();
        let before = buffer.filled().len();
        let poll = inner.poll_read(cx, buffer);
        counter.add_bytes(buffer.filled().len().saturating_sub(before) as u64);
        poll
    }
}

/// `futures` and `tokio` have the same two traits, but for the name of one method.
macro_rules! buffered_read_and_write {
    ($($io:ident)::+, $close:ident) => {
        impl<T: $($io)::+::AsyncBufRead> $($io)::+::AsyncBufRead for Counted<T> {
            fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
                self.parts().0.poll_fill_buf(cx)
            }

            fn consume(self: Pin<&mut Self>, amount: usize) {
                let (inner, counter) = self.parts();
                inner.consume(amount);
                counter.add_bytes(amount as u64);
            }
        }

        impl<T: $($io)::+::AsyncWrite> $($io)::+::AsyncWrite for Counted<T> {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
                let (inner, counter) = self.parts();
                count_bytes(counter, inner.poll_write(cx, data))
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.parts().0.poll_flush(cx)
            }

            fn $close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.parts().0.$close(cx)
            }
        }
    };
}

buffered_read_and_write!(futures_io, poll_close);
buffered_read_and_write!(tokio::io, poll_shutdown);
