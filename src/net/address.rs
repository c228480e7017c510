//! Where a node is, and how to log in to it.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize, Serializer};

use super::Secret;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// How a node is found.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum NodeAddress {
    Direct(Endpoint),
    Sentinel(SentinelAddress),
}

/// One server and its credentials: `host:port`, `redis[s]://[user:password@]host[:port]`, `unix:/path` or
/// `unix://[user:password@]/path`. `Display` leaves the credentials out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint {
    pub host: Host,
    pub tls: bool,
    pub user: Option<String>,
    pub password: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// A name or an IP address (without brackets), and a port.
    Tcp(String, u16),
    Unix(PathBuf),
}

/// A primary that Sentinel names: `redis[s]+sentinel://[user:password@]host:port[,host:port]/master`, optionally
/// followed by `?sentinel_user=..&sentinel_password=..`.
///
/// `user`, `password` and `tls` are for the primary. Each sentinel carries its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SentinelAddress {
    pub master: String,
    pub sentinels: Vec<Endpoint>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub tls: bool,
}

/// Why some text is not an address. It never quotes the text, where a mistyped password could be anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("the address has no port; write host:port, as in 127.0.0.1:6379")]
    NoPort,
    #[error("the address has a bad port; a port is a number from 1 to 65535")]
    BadPort,
    #[error("the address has a bad host; write a name, an IPv4 address, or an IPv6 address in brackets")]
    BadHost,
    #[error("the host name does not resolve; write an IP address of this machine, or 0.0.0.0 for all of them")]
    Unresolved,
    #[error("the address has an unknown scheme; use host:port, redis://, rediss://, unix: or redis+sentinel://")]
    UnknownScheme,
    #[error("the address has an unknown scheme; use host:port, tls://host:port or unix:/path")]
    UnknownListenScheme,
    #[error("the address has no socket path; write unix:/path/to.sock")]
    NoPath,
    #[error("the address ends in a database or options; drop them, since clients choose the database")]
    Suffix,
    #[error("the user or password is not UTF-8 once decoded; write a literal % as %25")]
    BadEscape,
    #[error("the address names no master; write redis+sentinel://host:port/master")]
    NoMaster,
    #[error("the address has an unknown option; the options are sentinel_user and sentinel_password")]
    UnknownOption,
}

impl NodeAddress {
    /// The name of a node that was given as `typed` with no name: the address as typed, less any credentials, so that
    /// names are safe to show and a new password moves no key. A Sentinel node is named after its master.
    pub fn default_name(&self, typed: &str) -> String {
        match (self, typed.trim().split_once("://")) {
            (NodeAddress::Sentinel(sentinel), _) => sentinel.master.clone(),
            (NodeAddress::Direct(_), Some((scheme, rest))) => format!("{scheme}://{}", split_login(scheme, rest).1),
            (NodeAddress::Direct(_), None) => typed.trim().to_owned(),
        }
    }
}

impl Endpoint {
    /// A plain TCP endpoint with no credentials.
    pub fn tcp(host: impl Into<String>, port: u16) -> Endpoint {
        Host::Tcp(host.into(), port).into()
    }

    /// The address with its credentials, in a form that parses back.
    pub fn to_url(&self) -> Secret {
        if self.user.is_none() && self.password.is_none() {
            return self.to_string().into();
        }
        let user = utf8_percent_encode(self.user.as_deref().unwrap_or(""), NON_ALPHANUMERIC);
        let password = utf8_percent_encode(self.password.as_ref().map_or("", Secret::expose), NON_ALPHANUMERIC);
        Secret::new(match &self.host {
            Host::Unix(path) => format!("unix://{user}:{password}@{}", path.display()),
            host if self.tls => format!("rediss://{user}:{password}@{host}"),
            host => format!("redis://{user}:{password}@{host}"),
        })
    }
}

impl SentinelAddress {
    /// The endpoint of the primary, once a sentinel has said where it is.
    pub fn primary(&self, host: impl Into<String>, port: u16) -> Endpoint {
        Endpoint {
            tls: self.tls,
            user: self.user.clone(),
            password: self.password.clone(),
            ..Endpoint::tcp(host, port)
        }
    }

    fn parse(text: &str, tls: bool) -> Result<SentinelAddress, AddressError> {
        let (text, options) =
            text.split_once("?sentinel_").map_or((text, ""), |(head, _)| (head, &text[head.len() + 1..]));
        let (mut sentinel_user, mut sentinel_password) = (None, None);
        for option in options.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sentinel_user", value)) => sentinel_user = decode(value)?,
                Some(("sentinel_password", value)) => sentinel_password = decode(value)?.map(Secret::from),
                _ => return Err(AddressError::UnknownOption),
            }
        }
        let (login, rest) = text.rsplit_once('@').unwrap_or(("", text));
        let (user, password) = parse_login(login)?;
        let (hosts, master) = rest.split_once('/').ok_or(AddressError::NoMaster)?;
        if master.contains('?') {
            return Err(AddressError::UnknownOption);
        }
        let sentinels = hosts.split(',').map(|host| {
            let host = Host::parse_tcp(host.trim(), Some(SENTINEL_PORT))?;
            Ok(Endpoint { host, tls, user: sentinel_user.clone(), password: sentinel_password.clone() })
        });
        let master = decode(master)?.ok_or(AddressError::NoMaster)?;
        Ok(SentinelAddress { master, sentinels: sentinels.collect::<Result<_, _>>()?, user, password, tls })
    }
}

impl Host {
    /// Parses `host:port` or `[ipv6]:port`. With a default port, the port may be left out.
    pub fn parse_tcp(text: &str, default_port: Option<u16>) -> Result<Host, AddressError> {
        match split_host_port(text, default_port)? {
            (_, 0) => Err(AddressError::BadPort),
            (host, port) => Ok(Host::Tcp(host.to_owned(), port)),
        }
    }
}

pub(super) fn split_host_port(text: &str, default_port: Option<u16>) -> Result<(&str, u16), AddressError> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().map_err(|_| AddressError::BadPort)?),
        _ => (text, default_port.ok_or(AddressError::NoPort)?),
    };
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => Ok((ip, port)),
        None if !host.is_empty() && host.bytes().all(in_name) => Ok((host, port)),
        _ => Err(AddressError::BadHost),
    }
}

/// The path of `unix:/path`, `unix:///path` or `/path`.
pub(super) fn unix_path(text: &str) -> Option<Result<PathBuf, AddressError>> {
    let path = match text.split_once(':') {
        _ if text.starts_with('/') => text,
        Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") => path.strip_prefix("//").unwrap_or(path),
        _ => return None,
    };
    Some(if path.is_empty() { Err(AddressError::NoPath) } else { Ok(path.into()) })
}

/// Splits at the last `@`, so that a password needs no escaping. A socket's path may contain `@` too.
fn split_login<'a>(scheme: &str, rest: &'a str) -> (&'a str, &'a str) {
    match rest {
        _ if !scheme.eq_ignore_ascii_case("unix") => rest.rsplit_once('@'),
        _ if rest.starts_with('/') => None,
        _ => rest.split_once('@'),
    }
    .unwrap_or(("", rest))
}

/// Parses the percent-encoded `user:password` of a URL. As in redis-cli, a login with no colon is a password.
pub fn parse_login(login: &str) -> Result<(Option<String>, Option<Secret>), AddressError> {
    let (user, password) = login.split_once(':').unwrap_or(("", login));
    Ok((decode(user)?, decode(password)?.map(Secret::from)))
}

fn decode(text: &str) -> Result<Option<String>, AddressError> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| AddressError::BadEscape)?;
    Ok((!decoded.is_empty()).then(|| decoded.into_owned()))
}

impl FromStr for Endpoint {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Endpoint, AddressError> {
        let text = text.trim();
        let Some((scheme, rest)) = text.split_once("://") else {
            return unix_path(text)
                .map_or_else(|| Host::parse_tcp(text, None), |path| path.map(Host::Unix))
                .map(Into::into);
        };
        let (login, place) = split_login(scheme, rest);
        let (user, password) = parse_login(login)?;
        let tcp = || match place.find(['/', '?']).map_or((place, ""), |end| place.split_at(end)) {
            (host, "" | "/" | "/0") => Host::parse_tcp(host, Some(REDIS_PORT)),
            _ => Err(AddressError::Suffix),
        };
        let (host, tls) = match scheme.to_ascii_lowercase().as_str() {
            "redis" | "valkey" => (tcp()?, false),
            "rediss" | "valkeys" | "tls" => (tcp()?, true),
            "unix" if place.is_empty() => return Err(AddressError::NoPath),
            "unix" if place.contains('?') => return Err(AddressError::Suffix),
            "unix" => (Host::Unix(place.into()), false),
            _ => return Err(AddressError::UnknownScheme),
        };
        Ok(Endpoint { host, tls, user, password })
    }
}

impl FromStr for NodeAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<NodeAddress, AddressError> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "redis+sentinel" => SentinelAddress::parse(rest, false).map(NodeAddress::Sentinel),
            "rediss+sentinel" => SentinelAddress::parse(rest, true).map(NodeAddress::Sentinel),
            _ => text.parse().map(NodeAddress::Direct),
        }
    }
}

impl From<Host> for Endpoint {
    fn from(host: Host) -> Endpoint {
        Endpoint { host, tls: false, user: None, password: None }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Endpoint {
        Endpoint::tcp(address.ip().to_string(), address.port())
    }
}

impl From<Endpoint> for NodeAddress {
    fn from(endpoint: Endpoint) -> NodeAddress {
        NodeAddress::Direct(endpoint)
    }
}

impl TryFrom<String> for Endpoint {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Endpoint, AddressError> {
        text.parse()
    }
}

impl Serialize for Endpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_url().serialize(serializer)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Host::Tcp(ip, port) if ip.contains(':') => write!(f, "[{ip}]:{port}"),
            Host::Tcp(host, port) => write!(f, "{host}:{port}"),
            Host::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.tls { "rediss://" } else { "" }, self.host)
    }
}

impl fmt::Display for SentinelAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "rediss" } else { "redis" };
        let hosts: Vec<_> = self.sentinels.iter().map(|sentinel| sentinel.host.to_string()).collect();
        write!(f, "{scheme}+sentinel://{}/{}", hosts.join(","), self.master)
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            NodeAddress::Direct(endpoint) => endpoint.fmt(f),
            NodeAddress::Sentinel(sentinel) => sentinel.fmt(f),
        }
    }
}
