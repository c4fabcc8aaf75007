//! A socket from which only so much is read. The driver would buffer a message of any length, and any number of them.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::db::address::Host;

/// How many more bytes a socket may read.
#[derive(Clone, Default)]
pub(crate) struct ReadLimit(Arc<AtomicUsize>);

impl ReadLimit {
    pub fn set(&self, bytes: usize) {
        self.0.store(bytes, Relaxed);
    }

    pub fn is_reached(&self) -> bool {
        self.0.load(Relaxed) == 0
    }
}

trait Stream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

pub(super) struct Socket {
    stream: Pin<Box<dyn Stream>>,
    limit: ReadLimit,
}

impl Socket {
    pub async fn connect(host: &Host, limit: ReadLimit) -> io::Result<Self> {
        #[cfg(unix)]
        if host.is_socket() {
            let stream = tokio::net::UnixStream::connect(format!("{}/.s.PGSQL.{}", host.name, host.port)).await?;
            return Ok(Self { stream: Box::pin(stream), limit });
        }
        let stream = match host.address {
            Some(address) => TcpStream::connect((address, host.port)).await?,
            None => TcpStream::connect((&*host.name, host.port)).await?,
        };
        stream.set_nodelay(true)?;
        Ok(Self { stream: Box::pin(stream), limit })
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.limit.is_reached() {
            return Poll::Ready(Err(io::Error::other("the reply is too long")));
        }
        let before = buffer.filled().len();
        ready!(self.stream.as_mut().poll_read(context, buffer))?;
        let size = buffer.filled().len() - before;
        self.limit.set(self.limit.0.load(Relaxed).saturating_sub(size));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(context)
    }
}
