//! One type for every kind of connection.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SendFlags;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;

use crate::buffer::Buffer;

/// An open connection. TLS buffers what it is given, so a writer must flush before it waits.
#[derive(Debug)]
pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    /// Boxed, since a TLS session is over a kilobyte and every idle plain connection would pay for it.
    Tls(Box<TlsStream<Plain>>),
}

/// The socket under TLS, which hands each record over as a list of one. A plain write of that costs the kernel less.
#[derive(Debug)]
pub struct Plain(pub(super) TcpStream);

impl Stream {
    /// This end's address, unless it is a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        match self {
            Stream::Tcp(tcp) => tcp.local_addr().ok(),
            Stream::Unix(_) => None,
            Stream::Tls(tls) => tls.get_ref().0.0.local_addr().ok(),
        }
    }

    /// Appends what one read brings, and returns its length: 0 at the end of the stream.
    #[inline]
    pub fn poll_fill(&mut self, input: &mut Buffer, cx: &mut Context) -> Poll<io::Result<usize>> {
        ready!(self.poll_readable(cx))?;
        input.poll_fill(self, cx)
    }

    /// Pending only if a read would be. Most are, and that is cheaper to learn without taking a buffer.
    #[inline]
    fn poll_readable(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Stream::Tcp(tcp) => tcp.poll_read_ready(cx),
            Stream::Unix(unix) => unix.poll_read_ready(cx),
            Stream::Tls(tls) if tls.get_ref().1.wants_read() => tls.get_ref().0.0.poll_read_ready(cx),
            Stream::Tls(_) => Poll::Ready(Ok(())),
        }
    }
}

/// A socket nearly always has room, so the runtime is asked only once the kernel has said that it has none.
#[inline]
fn send(tcp: &mut TcpStream, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
    // Apple's sockets have that as an option.
    const FLAGS: SendFlags = cfg_select! { target_vendor = "apple" => SendFlags::empty(), _ => SendFlags::NOSIGNAL };
    match rustix::net::send(&*tcp, bytes, FLAGS) {
        Err(Errno::AGAIN | Errno::INTR) => Pin::new(tcp).poll_write(cx, bytes),
        sent => Poll::Ready(sent.map_err(io::Error::from)),
    }
}

/// Has the task woken after the runtime has looked for other work.
pub fn give_way(cx: &mut Context) {
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}

/// Turns Nagle's algorithm off and, unless `keepalive` is zero, probes an idle peer as Redis does: after `keepalive`,
/// then three times within as long again.
pub(super) fn tune(tcp: &TcpStream, keepalive: Duration) -> io::Result<()> {
    const PROBES: u32 = 3;
    // The kernel counts whole seconds, and refuses more than 2^15 - 1 of them.
    let bounded = |time: Duration| time.clamp(Duration::from_secs(1), Duration::from_secs(32_767));

    tcp.set_nodelay(true)?;
    if keepalive.is_zero() {
        return Ok(());
    }
    let probes = TcpKeepalive::new().with_time(bounded(keepalive)).with_interval(bounded(keepalive / PROBES));
    SockRef::from(tcp).set_tcp_keepalive(&probes.with_retries(PROBES))
}

macro_rules! forward {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Tcp(tcp) => Pin::new(tcp).$method($($argument),*),
            Stream::Unix(unix) => Pin::new(unix).$method($($argument),*),
            Stream::Tls(tls) => Pin::new(&mut **tls).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match forward!(self.poll_read(cx, buf)) {
            // Most clients close TLS without a close_notify. RESP marks its own ends, so no truncation goes unseen.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Stream::Tcp(tcp) => send(tcp, cx, buf),
            Stream::Unix(unix) => Pin::new(unix).poll_write(cx, buf),
            Stream::Tls(tls) => Pin::new(&mut **tls).poll_write(cx, buf),
        }
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(cx))
    }
}

impl AsyncRead for Plain {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for Plain {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        send(&mut self.0, cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match bufs {
            [only] => self.poll_write(cx, only),
            _ => Pin::new(&mut self.0).poll_write_vectored(cx, bufs),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
