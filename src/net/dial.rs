//! Opening connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::timeout;

use super::tls::ClientTls;
use super::{ClientTlsSettings, Endpoint, Host, Stream, TlsError, stream};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DialSettings {
    /// For resolving, connecting and the TLS handshake together.
    pub connect_timeout: Duration,
    /// Idle time before TCP probes the peer; zero for never.
    pub keepalive: Duration,
    pub tls: ClientTlsSettings,
}

impl Default for DialSettings {
    fn default() -> DialSettings {
        DialSettings {
            connect_timeout: Duration::from_secs(1),
            keepalive: Duration::from_secs(60),
            tls: ClientTlsSettings::default(),
        }
    }
}

/// Opens connections to endpoints. Clones share their settings.
#[derive(Clone, Debug)]
pub struct Dialer(Arc<ArcSwap<Shared>>);

#[derive(Debug)]
struct Shared {
    connect_timeout: Duration,
    keepalive: Duration,
    tls: ClientTls,
}

impl Dialer {
    /// Fails if a certificate or key that the settings name cannot be used.
    pub fn new(settings: &DialSettings) -> Result<Dialer, TlsError> {
        Ok(Dialer::with_tls(settings, ClientTls::load(&settings.tls)?))
    }

    fn with_tls(&DialSettings { connect_timeout, keepalive, .. }: &DialSettings, tls: ClientTls) -> Dialer {
        Dialer(Arc::new(ArcSwap::from_pointee(Shared { connect_timeout, keepalive, tls })))
    }

    /// Gives this dialer and its clones the settings and certificates of `newer`.
    pub fn replace(&self, newer: &Dialer) {
        self.0.store(newer.0.load_full());
    }

    /// Connects, without logging in. A name is resolved each time, on another thread.
    pub async fn connect(&self, endpoint: &Endpoint) -> io::Result<Stream> {
        let shared = self.0.load_full();
        let limit = shared.connect_timeout;
        // Boxed, or every future that may dial would be as large as a TLS handshake.
        timeout(limit, Box::pin(shared.connect(endpoint))).await.unwrap_or_else(|_| Err(timed_out(limit)))
    }
}

impl Default for Dialer {
    fn default() -> Dialer {
        Dialer::with_tls(&DialSettings::default(), ClientTls::default())
    }
}

impl Shared {
    async fn connect(&self, endpoint: &Endpoint) -> io::Result<Stream> {
        let (host, port) = match &endpoint.host {
            Host::Unix(path) => return UnixStream::connect(path).await.map(Stream::Unix),
            Host::Tcp(host, port) => (host.as_str(), *port),
        };
        let addresses: Vec<_> = lookup_host((host, port)).await?.collect();
        let tcp = connect_to_any(&addresses, self.connect_timeout).await?;
        stream::tune(&tcp, self.keepalive)?;
        if endpoint.tls { self.tls.connect(host, tcp).await } else { Ok(Stream::Tcp(tcp)) }
    }
}

/// Each address gets its share of the time, so that one that drops packets does not hide the others.
async fn connect_to_any(addresses: &[SocketAddr], limit: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the host name has no address");
    for &address in addresses {
        match timeout(limit / addresses.len() as u32, TcpStream::connect(address)).await {
            // Dialling a dead local port in the ephemeral range can connect the socket to itself.
            Ok(Ok(tcp)) if tcp.local_addr().ok() == Some(address) => failure = io::ErrorKind::ConnectionRefused.into(),
            Ok(Ok(tcp)) => return Ok(tcp),
            Ok(Err(error)) => failure = error,
            Err(_) => failure = timed_out(limit),
        }
    }
    Err(failure)
}

fn timed_out(limit: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("no connection within {limit:?}"))
}
