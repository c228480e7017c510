//! Accepting connections.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs, io};

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::address::{split_host_port, unix_path};
use super::{AddressError, ServerTls, Stream, stream};

/// Room for a whole fleet of clients to reconnect at once. The kernel lowers it to `somaxconn`.
const BACKLOG: i32 = 65_535;

/// Where clients connect: `host:port`, `tls://host:port` or `unix:/path`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ListenAddress {
    /// Plain TCP. Port 0 asks for any free port.
    Tcp(SocketAddr),
    /// TLS over TCP.
    Tls(SocketAddr),
    /// A Unix socket.
    Unix(PathBuf),
}

impl ListenAddress {
    /// The IP address and port, unless this is a Unix socket.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        match self {
            ListenAddress::Tcp(address) | ListenAddress::Tls(address) => Some(*address),
            ListenAddress::Unix(_) => None,
        }
    }
}

impl FromStr for ListenAddress {
    type Err = AddressError;

    /// A bare port means loopback. A host name is resolved now, preferring IPv4.
    fn from_str(text: &str) -> Result<ListenAddress, AddressError> {
        let text = text.trim();
        if let Some(path) = unix_path(text) {
            return path.map(ListenAddress::Unix);
        }
        let (scheme, place) = text.split_once("://").unwrap_or(("tcp", text));
        match scheme.to_ascii_lowercase().as_str() {
            "tcp" | "redis" => resolve(place).map(ListenAddress::Tcp),
            "tls" | "rediss" => resolve(place).map(ListenAddress::Tls),
            _ => Err(AddressError::UnknownListenScheme),
        }
    }
}

fn resolve(place: &str) -> Result<SocketAddr, AddressError> {
    if let Ok(port) = place.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let addresses = split_host_port(place, None)?.to_socket_addrs().map_err(|_| AddressError::Unresolved)?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or(AddressError::Unresolved)
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ListenAddress::Tcp(address) => address.fmt(f),
            ListenAddress::Tls(address) => write!(f, "tls://{address}"),
            ListenAddress::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A bound socket. Dropping it removes its socket file, if it has one.
#[derive(Debug)]
pub struct Listener {
    address: ListenAddress,
    socket: Listening,
}

#[derive(Debug)]
enum Listening {
    Tcp(TcpListener),
    Unix { listener: UnixListener, path: PathBuf, inode: u64 },
}

impl Listener {
    /// Binds on the current runtime. With `reuse_port`, a new process can listen beside one that is draining: they
    /// share a TCP port, and the newer takes over a Unix socket's path.
    pub fn bind(address: &ListenAddress, reuse_port: bool) -> io::Result<Listener> {
        let tcp = |wanted: SocketAddr, kind: fn(SocketAddr) -> ListenAddress| {
            let listener = Listener::bind_tcp(wanted, reuse_port)?;
            Ok(Listener { address: kind(listener.local_addr()?), socket: Listening::Tcp(listener) })
        };
        match address {
            ListenAddress::Tcp(wanted) => tcp(*wanted, ListenAddress::Tcp),
            ListenAddress::Tls(wanted) => tcp(*wanted, ListenAddress::Tls),
            ListenAddress::Unix(path) => {
                Ok(Listener { address: address.clone(), socket: bind_unix(path, reuse_port)? })
            }
        }
    }

    /// A plain tokio listener with the same socket options, for serving something other than RESP.
    pub fn bind_tcp(address: SocketAddr, reuse_port: bool) -> io::Result<TcpListener> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(reuse_port)?;
        if address.is_ipv6() {
            // As in Redis, so that `0.0.0.0` and `[::]` can both be listed.
            socket.set_only_v6(true)?;
        }
        TcpListener::from_std(listen(socket, &address.into())?.into())
    }

    /// The address as bound, with the real port in place of 0.
    pub fn address(&self) -> &ListenAddress {
        &self.address
    }

    /// The next connection. Cancel-safe.
    pub async fn accept(&self) -> io::Result<Incoming> {
        Ok(Incoming(match &self.socket {
            Listening::Tcp(listener) => {
                let (tcp, peer) = listener.accept().await?;
                let tls = matches!(self.address, ListenAddress::Tls(_));
                Accepted::Tcp { local: tcp.local_addr()?, socket: tcp.into_std()?, peer, tls }
            }
            Listening::Unix { listener, path, .. } => {
                Accepted::Unix { socket: listener.accept().await?.0.into_std()?, path: path.clone() }
            }
        }))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A successor may have taken over the path. A file that cannot be removed is replaced at the next start.
        if let Listening::Unix { path, inode, .. } = &self.socket
            && fs::symlink_metadata(path).is_ok_and(|file| file.ino() == *inode)
        {
            let _ = fs::remove_file(path);
        }
    }
}

fn listen(socket: Socket, address: &SockAddr) -> io::Result<Socket> {
    socket.bind(address)?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn bind_unix(path: &Path, take_over: bool) -> io::Result<Listening> {
    let bind = |path: &Path| listen(Socket::new(Domain::UNIX, Type::STREAM, None)?, &SockAddr::unix(path)?);
    let is_stale = || {
        std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    let socket = match fs::symlink_metadata(path) {
        Err(_) => bind(path)?,
        Ok(file) if !file.file_type().is_socket() => {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, "a file that is not a socket is in the way"));
        }
        Ok(_) if is_stale() => fs::remove_file(path).and_then(|()| bind(path))?,
        Ok(_) if take_over => {
            // A rename leaves no instant at which the path is missing.
            let staging = path.with_added_extension(format!("{:04x}", fastrand::u16(..)));
            let socket = bind(&staging)?;
            fs::rename(&staging, path)?;
            socket
        }
        Ok(_) => return Err(io::ErrorKind::AddrInUse.into()),
    };
    let inode = fs::symlink_metadata(path)?.ino();
    Ok(Listening::Unix { listener: UnixListener::from_std(socket.into())?, path: path.to_owned(), inode })
}

/// An accepted connection that belongs to no runtime yet, so that it can be handed to a worker.
#[derive(Debug)]
pub struct Incoming(Accepted);

#[derive(Debug)]
enum Accepted {
    Tcp { socket: std::net::TcpStream, peer: SocketAddr, local: SocketAddr, tls: bool },
    Unix { socket: std::os::unix::net::UnixStream, path: PathBuf },
}

impl Incoming {
    /// The client's address as `CLIENT LIST` shows it: `ip:port`, or `path:0` on a Unix socket.
    pub fn peer(&self) -> String {
        match &self.0 {
            Accepted::Tcp { peer, .. } => peer.to_string(),
            Accepted::Unix { .. } => self.local(),
        }
    }

    /// The address that the client connected to, in the same form.
    pub fn local(&self) -> String {
        match &self.0 {
            Accepted::Tcp { local, .. } => local.to_string(),
            Accepted::Unix { path, .. } => format!("{}:0", path.display()),
        }
    }

    /// Whether the client came over loopback or a Unix socket.
    pub fn is_local(&self) -> bool {
        match &self.0 {
            Accepted::Tcp { peer, .. } => peer.ip().to_canonical().is_loopback(),
            Accepted::Unix { .. } => true,
        }
    }

    /// Joins the current runtime and, if the client came to a TLS address, shakes hands. A plain address ignores
    /// `server_tls`.
    pub async fn open(self, server_tls: Option<&ServerTls>, keepalive: Duration) -> io::Result<Stream> {
        let (tcp, tls) = match self.0 {
            Accepted::Unix { socket, .. } => return UnixStream::from_std(socket).map(Stream::Unix),
            Accepted::Tcp { socket, tls, .. } => (TcpStream::from_std(socket)?, tls),
        };
        stream::tune(&tcp, keepalive)?;
        match server_tls {
            _ if !tls => Ok(Stream::Tcp(tcp)),
            // Boxed, or every client's task would be as large as a handshake for as long as it lives.
            Some(server_tls) => Box::pin(server_tls.accept(tcp)).await,
            None => Err(io::Error::other("a TLS address has no certificate")),
        }
    }
}
