//! Turns a pool of twemproxy's configuration into one that places every key on the same node.

use std::path::Path;

use super::schema::{self, MAX_DATABASE};
use super::value::{Result, Value};
use super::{ConfigError, document, text};
use crate::net::{Endpoint, Host, ListenAddress};
use crate::ring::{Hash, KeyHash};

/// libmemcached leaves this port out of a server's name on the ring, and twemproxy follows it.
const MEMCACHED_PORT: &str = "11211";
/// twemproxy hashes no more than this of `"{name}-{number}"`.
const MAX_POINT_NAME: usize = 272;
/// `random` places no key anywhere in particular.
const DISTRIBUTIONS: &[(&str, Option<Hash>)] =
    &[("ketama", Some(Hash::Ketama)), ("modula", Some(Hash::Modula)), ("random", None)];

/// A converted pool.
#[derive(Debug)]
pub struct Import {
    pub yaml: String,
    /// What was dropped, or will behave differently.
    pub warnings: Vec<String>,
}

/// Converts the pool named `pool`, or the file's only one.
pub fn import(path: &Path, pool: Option<&str>) -> Result<Import> {
    text::read(path).and_then(|yaml| convert(&yaml, pool)).map_err(|error| error.in_file(Some(path)))
}

pub(super) fn convert(yaml: &str, wanted: Option<&str>) -> Result<Import> {
    let document = document::parse(yaml)?;
    let pools = Value::root(&document, None).entries()?;
    let mut candidates = pools.iter().filter(|&&(name, _)| wanted.is_none_or(|wanted| wanted == name));
    let (Some((name, value)), None) = (candidates.next(), candidates.next()) else {
        let names: Vec<_> = pools.iter().map(|(name, _)| name.escape_debug().to_string()).collect();
        let problem = match names.as_slice() {
            [] => "it has no pools".to_owned(),
            names => format!("choose one of its pools with --pool: {}", names.join(", ")),
        };
        return Err(ConfigError::new(None, problem));
    };
    let pool = Pool::read(value)?;
    Ok(Import { yaml: pool.to_yaml(name), warnings: pool.warnings })
}

#[derive(Default)]
struct Pool {
    listen: Option<ListenAddress>,
    servers: Vec<Server>,
    distribution: Option<Hash>,
    key_hash: KeyHash,
    hash_tag: String,
    password: Option<String>,
    database: u32,
    timeout_ms: Option<u32>,
    warnings: Vec<String>,
}

struct Server {
    name: String,
    address: Endpoint,
    weight: u32,
}

impl Pool {
    fn read(settings: &Value<'_>) -> Result<Pool> {
        let mut pool = Pool { distribution: Some(Hash::Ketama), ..Pool::default() };
        let mut is_redis = false;
        for (key, value) in settings.entries()? {
            match key {
                "redis" => is_redis = value.switch()?,
                "listen" => pool.read_listen(&value)?,
                "servers" => pool.servers = value.list(|server| server.parse_with(Server::parse))?,
                "hash" => pool.key_hash = value.choice(KeyHash::NAMES)?,
                "distribution" => pool.distribution = value.choice(DISTRIBUTIONS)?,
                "hash_tag" => pool.hash_tag = schema::hash_tag(&value)?,
                "redis_auth" => pool.password = Some(value.word()?),
                "redis_db" => pool.database = value.integer_in(0..=MAX_DATABASE)?,
                "timeout" => pool.timeout_ms = Some(value.integer()?).filter(|&ms| ms > 0),
                _ => pool.warnings.push(format!("dropped {}: {}", key.escape_debug(), why_dropped(key))),
            }
        }
        if !is_redis {
            let problem = "without `redis: true` this is a memcached pool, and ringway speaks only to Redis";
            return Err(settings.at("redis").error(problem));
        }
        if pool.servers.is_empty() {
            return Err(settings.at("servers").error("the pool lists no servers"));
        }
        pool.check_placement(settings)?;
        if pool.password.is_some() && pool.database != 0 {
            let database = std::mem::take(&mut pool.database);
            pool.warnings.push(format!(
                "dropped redis_db: twemproxy sends SELECT before AUTH, so nodes that need a password refuse it and keep \
                 the keys in database 0; if INFO keyspace shows them in db{database}, add `database: {database}`"
            ));
        }
        if pool.timeout_ms.is_none() {
            pool.warnings.push("the pool has no timeout; ringway waits 5s for a node unless `timeout` is set".into());
        }
        let address = pool.listen.as_ref().and_then(ListenAddress::socket_addr);
        if pool.password.is_none() && address.is_some_and(|address| !address.ip().is_loopback()) {
            let fix = "add `users`, or set `protected_mode: false`";
            pool.warnings.push(format!("with no password, ringway serves only local clients; {fix}"));
        }
        Ok(pool)
    }

    fn check_placement(&mut self, settings: &Value<'_>) -> Result<()> {
        // A server has at most 40 digests for each server in the pool.
        let longest_number = (40 * self.servers.len()).to_string().len();
        let is_cut = |server: &Server| server.name.len() + 1 + longest_number > MAX_POINT_NAME;
        match (self.distribution, self.key_hash) {
            // Every key is on the one server, so the fleet can have a placement that grows well.
            (None | Some(Hash::Modula), _) | (_, KeyHash::Crc32) if self.servers.len() == 1 => {
                (self.distribution, self.key_hash) = (Some(Hash::Ketama), KeyHash::Md5);
            }
            (None, _) => {
                let problem = "with \"random\", any key may be on any server, so no proxy can find it again";
                return Err(settings.at("distribution").error(problem));
            }
            (Some(Hash::Ketama), _) if self.servers.iter().any(is_cut) => {
                let problem = "twemproxy hashes only the start of so long a name, and ringway would hash all of it";
                return Err(settings.at("servers").error(problem));
            }
            (Some(Hash::Ketama), KeyHash::Crc32) => self.warnings.push(
                "crc32 has only 15 bits, so ketama puts nearly every key on one server, and a resize will not \
                 spread them"
                    .into(),
            ),
            (Some(Hash::Modula), _) => self.warnings.push(
                "with modula, adding, removing or reweighting a node copies most keys; leave every node room for that"
                    .into(),
            ),
            _ => {}
        }
        Ok(())
    }

    fn read_listen(&mut self, value: &Value<'_>) -> Result<()> {
        self.listen = Some(value.parse_with(|text| match text.rsplit_once(' ') {
            Some((path, _mode)) if path.starts_with('/') => {
                self.warnings.push("dropped the socket's mode: it follows the umask of the process".into());
                path.parse()
            }
            _ => bracket_ipv6(text).parse(),
        })?);
        Ok(())
    }

    fn to_yaml(&self, name: &str) -> String {
        let mut lines = vec![format!("# The twemproxy pool {name:?}. Names and weights decide where keys live.")];
        lines.extend(self.listen.iter().map(|address| format!("listen: {}", quote(&address.to_string()))));
        lines.push("nodes:".to_owned());
        let password = self.password.as_deref().map(|text| format!(", password: {}", quote(text))).unwrap_or_default();
        lines.extend(self.servers.iter().map(|Server { name, address, weight }| {
            format!(
                "  - {{name: {}, address: {}, weight: {weight}{password}}}",
                quote(name),
                quote(&address.to_string())
            )
        }));
        lines.push(format!(
            "ring:\n  hash: {}\n  key_hash: {}\n  hash_tag: {}",
            self.distribution.unwrap_or_default(),
            self.key_hash,
            quote(&self.hash_tag)
        ));
        lines.extend((self.database != 0).then(|| format!("database: {}", self.database)));
        lines.extend(self.timeout_ms.map(|ms| format!("timeout: {ms}ms")));
        lines.extend(self.password.is_some().then(|| format!("users:\n  - {{name: default{password}}}")));
        lines.join("\n") + "\n"
    }
}

impl Server {
    fn parse(text: &str) -> std::result::Result<Server, String> {
        const FORM: &str = "expected host:port:weight or /path:weight, and then an optional name";
        let (place, name) = text.rsplit_once(' ').map_or((text, None), |(place, name)| (place.trim_end(), Some(name)));
        let (place, weight) = place.rsplit_once(':').ok_or(FORM)?;
        let weight = weight.parse().ok().filter(|&weight| weight > 0).ok_or(FORM)?;
        let (host, default_name) = if place.starts_with('/') {
            // twemproxy takes the path and the colon that would come before a port.
            (Host::Unix(place.into()), format!("{place}:"))
        } else {
            let (host, port) = place.rsplit_once(':').ok_or(FORM)?;
            let name = if port == MEMCACHED_PORT { host } else { place };
            (Host::parse_tcp(&bracket_ipv6(place), None).map_err(|error| error.to_string())?, name.to_owned())
        };
        Ok(Server { name: name.map_or(default_name, str::to_owned), address: host.into(), weight })
    }
}

fn why_dropped(key: &str) -> &'static str {
    match key {
        "auto_eject_hosts" | "server_failure_limit" => {
            "a node that is down keeps its keys, which fail until it is back"
        }
        "server_retry_timeout" => "ringway reconnects with a back-off of its own",
        "server_connections" | "preconnect" => "each worker keeps its own links to the nodes",
        "client_connections" => "see limits.clients",
        "tcpkeepalive" => "keep-alive is on by default; see keepalive",
        "backlog" => "ringway takes the largest backlog that the system allows",
        _ => "ringway has no such setting",
    }
}

/// twemproxy writes an IPv6 address and its port with no brackets.
fn bracket_ipv6(place: &str) -> String {
    match place.rsplit_once(':') {
        Some((ip, port)) if ip.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{ip}]:{port}"),
        _ => place.to_owned(),
    }
}

/// A JSON string is also a YAML one.
fn quote(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string()
}
