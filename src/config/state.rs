//! Where the topology is kept.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::Etcd;
use crate::net::{Endpoint, Host, parse_login};

const ETCD_PORT: u16 = 2379;
const DEFAULT_PREFIX: &str = "/ringway";

/// A file's path, or `etcd[s]://[user:password@]host[:port][,host[:port]][/prefix]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateLocation {
    File(PathBuf),
    Etcd(EtcdAddress),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdAddress {
    members: Vec<Endpoint>,
    /// Starts with a slash and does not end with one.
    pub prefix: String,
}

impl EtcdAddress {
    /// The cluster's members, with TLS and credentials from the URL or else from the `etcd` section.
    pub fn endpoints(&self, etcd: &Etcd) -> Vec<Endpoint> {
        let complete = |member: Endpoint| Endpoint {
            host: member.host,
            tls: member.tls || etcd.tls.is_some(),
            user: member.user.or_else(|| etcd.user.clone()),
            password: member.password.or_else(|| etcd.password.clone()),
        };
        self.members.iter().cloned().map(complete).collect()
    }

    fn parse(text: &str, tls: bool) -> Result<EtcdAddress, String> {
        let (login, place) = text.rsplit_once('@').unwrap_or(("", text));
        let (user, password) = parse_login(login).map_err(|error| error.to_string())?;
        let (hosts, prefix) = place.split_once('/').unwrap_or((place, ""));
        let members = hosts.split(',').map(|host| match Host::parse_tcp(host.trim(), Some(ETCD_PORT)) {
            Ok(host) => Ok(Endpoint { host, tls, user: user.clone(), password: password.clone() }),
            Err(error) => Err(error.to_string()),
        });
        let prefix = match prefix.trim_matches('/') {
            "" => DEFAULT_PREFIX.to_owned(),
            prefix => format!("/{prefix}"),
        };
        Ok(EtcdAddress { members: members.collect::<Result<_, _>>()?, prefix })
    }
}

impl FromStr for StateLocation {
    type Err = String;

    fn from_str(text: &str) -> Result<StateLocation, String> {
        match text.trim().split_once("://") {
            None if !text.trim().is_empty() => Ok(StateLocation::File(text.trim().into())),
            Some((scheme, rest)) if ["etcd", "etcds"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) => {
                EtcdAddress::parse(rest, scheme.eq_ignore_ascii_case("etcds")).map(StateLocation::Etcd)
            }
            _ => Err("expected a file's path, or etcd://host:2379/prefix".to_owned()),
        }
    }
}

impl fmt::Display for StateLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            StateLocation::File(path) => path.display().fmt(f),
            StateLocation::Etcd(EtcdAddress { members, prefix }) => {
                let scheme = if members.iter().any(|member| member.tls) { "etcds" } else { "etcd" };
                let hosts: Vec<_> = members.iter().map(|member| member.host.to_string()).collect();
                write!(f, "{scheme}://{}{prefix}", hosts.join(","))
            }
        }
    }
}
