//! Every key of the file, and how its value is read.

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::document::{self, Content};
use super::value::{Environment, Key, Result, Value, keys};
use super::{Config, ConfigError, Etcd, Log, LogFormat, MAX_WORKERS, nodes, parse_http};
use crate::exec::SlowlogSettings;
use crate::hotkeys::{self, ClampRule, Scope};
use crate::limits::Limits;
use crate::migrate;
use crate::net::{ClientTlsSettings, ListenAddress, ServerTlsSettings};
use crate::plan::CrossNode;
use crate::ring::{self, Hash, KeyHash};
use crate::session::User;

const MILLISECOND: Duration = Duration::from_millis(1);
const MAX_COUNT: usize = i32::MAX as usize;
/// Redis numbers its databases with a C `int`.
pub const MAX_DATABASE: u32 = i32::MAX as u32;

pub fn read(yaml: &str, environment: Environment<'_>) -> Result<Config> {
    let document = document::parse(yaml)?;
    let root = Value::root(&document, Some(environment));
    let entries = root.entries()?;
    if entries.iter().any(|(_, pool)| pool.entries().is_ok_and(|keys| keys.iter().any(|&(key, _)| key == "servers"))) {
        return Err(root.error("this looks like a file for twemproxy; convert it with `ringway import twemproxy`"));
    }
    let mut config = root.section(TOP)?;
    config.origin.lines = entries.iter().map(|(key, value)| (key.to_string(), value.line())).collect();
    Ok(config)
}

pub const TOP: &[Key<Config>] = keys!(|config, value| {
    "listen" => config.listen = listen(value)?,
    "reuse_port" => config.reuse_port = value.switch()?,
    "http" => config.http = value.parse_with(parse_http)?,
    "workers" => config.workers = value.integer_in(1..=MAX_WORKERS)?,
    "state" => config.state = value.parse()?,
    "etcd" => config.etcd = value.section(ETCD)?,
    "nodes" => config.nodes = nodes::read(value)?,
    "ring" => config.ring = ring(value)?,
    "database" => config.database = value.integer_in(0..=MAX_DATABASE)?,
    "cross_node" => config.cross_node = value.choice(&[("atomic", CrossNode::Atomic), ("split", CrossNode::Split), ("strict", CrossNode::Strict)])?,
    "timeout" => config.timeout = value.duration_from(MILLISECOND)?,
    "connect_timeout" => config.connect_timeout = value.duration_from(MILLISECOND)?,
    "keepalive" => config.keepalive = value.unless_off(Value::duration)?.unwrap_or_default(),
    "shutdown_timeout" => config.shutdown_timeout = value.duration()?,
    "protected_mode" => config.protected_mode = value.switch()?,
    "allow_misplaced" => config.allow_misplaced = value.switch()?,
    "replica_reads" => config.replica_reads = value.switch()?,
    "users" => config.users = users(value)?,
    "tls" => config.tls = server_tls(value)?,
    "node_tls" => config.node_tls = client_tls(value)?,
    "log" => config.log = value.section(LOG)?,
    "slowlog" => config.slowlog = value.section(SLOWLOG)?,
    "hotkeys" => config.hotkeys = hotkeys(value)?,
    "resize" => config.resize = value.section(RESIZE)?,
    "limits" => config.limits = value.section(LIMITS)?,
});

fn listen(value: &Value<'_>) -> Result<Vec<ListenAddress>> {
    let addresses: Vec<_> = value.list(Value::parse)?;
    if addresses.is_empty() { Err(value.error("give an address, as in 127.0.0.1:6380")) } else { Ok(addresses) }
}

pub const ETCD: &[Key<Etcd>] = keys!(|etcd, value| {
    "lease" => etcd.lease = value.duration_from(Duration::from_secs(1))?,
    "user" => etcd.user = Some(value.word()?),
    "password" => etcd.password = Some(value.secret()?),
    "tls" => etcd.tls = match value.content() {
        Content::Scalar(_) => value.switch()?.then(ClientTlsSettings::default),
        _ => Some(client_tls(value)?),
    },
});

pub const RING: &[Key<ring::Settings>] = keys!(|ring, value| {
    "hash" => ring.hash = value.choice(Hash::NAMES)?,
    "key_hash" => ring.key_hash = value.choice(KeyHash::NAMES)?,
    "vnodes" => ring.vnodes = value.integer_in(1..=100_000)?,
    "hash_tag" => ring.hash_tag = hash_tag(value)?,
    "groups" => groups(value, ring)?,
    "whole_databases" => ring.whole_databases = value.list(|db| db.integer_in(0..=MAX_DATABASE))?,
});

fn ring(value: &Value<'_>) -> Result<ring::Settings> {
    // The hash decides the defaults of the other keys, wherever it stands among them.
    let defaults = ring::Settings::for_hash(value.section(RING)?.hash);
    let mut settings = defaults.clone();
    value.fill(&mut settings, RING)?;
    match settings.hash {
        hash if hash.is_twemproxys() && settings.vnodes != defaults.vnodes => {
            Err(value.at("vnodes").error(format!("{hash} sets its own number of points; remove this key")))
        }
        hash if !hash.is_twemproxys() && settings.key_hash != defaults.key_hash => Err(value
            .at("key_hash")
            .error("this applies only to ketama and modula; remove it, or set `hash` to one of them")),
        _ => Ok(settings),
    }
}

pub fn hash_tag(value: &Value<'_>) -> Result<String> {
    let tag = match value.content() {
        // Without quotes, YAML reads these two tags as an empty map and an empty list.
        Content::Map(entries) if entries.is_empty() => "{}".to_owned(),
        Content::List(items) if items.is_empty() => "[]".to_owned(),
        _ => value.text()?,
    };
    if tag.is_empty() || (tag.len() == 2 && tag.is_ascii()) {
        Ok(tag)
    } else {
        Err(value.error(ring::Error::BadHashTag))
    }
}

fn groups(value: &Value<'_>, ring: &mut ring::Settings) -> Result<()> {
    for (name, globs) in value.entries()? {
        if let Content::Null = globs.content() {
            return Err(globs.error("list the group's globs, or write [] to drop it"));
        }
        ring.groups.insert(name.to_owned(), globs.list(Value::word)?);
    }
    ring.groups.retain(|_, globs| !globs.is_empty());
    Ok(())
}

pub const USER: &[Key<User>] = keys!(|user, value| {
    "name" => user.name = value.word()?,
    "password" => user.password = Some(value.secret()?),
    "admin" => user.admin = value.switch()?,
    "read_only" => user.read_only = value.switch()?,
    "replica_reads" => user.replica_reads = value.switch()?,
    "keys" => user.keys = user_keys(value)?,
    "channels" => user.channels = Some(value.list(Value::word)?),
});

fn users(list: &Value<'_>) -> Result<Vec<User>> {
    let mut users: Vec<User> = Vec::new();
    for value in list.items() {
        let user = value.section(USER)?;
        if user.name.is_empty() {
            return Err(value.error("a user needs a `name`; a client that sends only a password is `default`"));
        }
        if users.iter().any(|earlier| earlier.name == user.name) {
            return Err(value.error(format!("two users are named {:?}; remove or rename one", user.name)));
        }
        users.push(user);
    }
    Ok(users)
}

/// An empty list reads as "no keys" but would mean every key.
fn user_keys(value: &Value<'_>) -> Result<Vec<String>> {
    let globs: Vec<_> = value.list(Value::word)?;
    if globs.is_empty() {
        Err(value.error("list some globs, or remove this key to allow every key"))
    } else {
        Ok(globs)
    }
}

pub const SERVER_TLS: &[Key<ServerTlsSettings>] = keys!(|tls, value| {
    "cert" => tls.cert = value.path()?,
    "key" => tls.key = value.path()?,
    "client_ca" => tls.client_ca = Some(value.path()?),
});

fn server_tls(value: &Value<'_>) -> Result<Option<ServerTlsSettings>> {
    let tls = value.section(SERVER_TLS)?;
    if tls == ServerTlsSettings::default() {
        Ok(None)
    } else if tls.cert.as_os_str().is_empty() || tls.key.as_os_str().is_empty() {
        Err(value.error("it needs both `cert` and `key`"))
    } else {
        Ok(Some(tls))
    }
}

pub const CLIENT_TLS: &[Key<ClientTlsSettings>] = keys!(|tls, value| {
    "ca" => tls.ca = Some(value.path()?),
    "cert" => tls.cert = Some(value.path()?),
    "key" => tls.key = Some(value.path()?),
    "verify" => tls.verify = value.switch()?,
});

fn client_tls(value: &Value<'_>) -> Result<ClientTlsSettings> {
    let tls = value.section(CLIENT_TLS)?;
    if tls.cert.is_some() == tls.key.is_some() { Ok(tls) } else { Err(value.error("set `cert` and `key` together")) }
}

pub const LOG: &[Key<Log>] = keys!(|log, value| {
    "level" => log.level = value.choice(&[
        ("off", LevelFilter::OFF),
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
        ("trace", LevelFilter::TRACE),
    ])?,
    "format" => log.format = value.choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)])?,
});

pub const SLOWLOG: &[Key<SlowlogSettings>] = keys!(|slowlog, value| {
    "slower_than" => slowlog.slower_than = value.duration()?,
    "entries" => slowlog.entries = value.integer_in(0..=100_000)?,
});

pub const HOTKEYS: &[Key<hotkeys::Settings>] = keys!(|hot, value| {
    "track" => hot.track = value.switch()?,
    "shield" => hot.shield = value.switch()?,
    "window" => hot.window = value.duration()?,
    "slots" => hot.slots = value.integer()?,
    "decay" => hot.decay = value.unless_off(Value::duration)?,
    "decay_shift" => hot.decay_shift = value.integer()?,
    "rotation" => hot.rotation = value.unless_off(Value::duration)?,
    "size" => hot.size = value.integer()?,
    "threshold" => hot.threshold = value.integer()?,
    "clamp" => hot.clamp = clamps(value)?,
    "clamp_keys" => hot.clamp_keys = value.integer()?,
    "cache" => hot.cache = value.list(Value::word)?,
    "cache_threshold" => hot.cache_threshold = value.integer()?,
    "cache_size" => hot.cache_size = value.size()?,
    "cache_max_age" => hot.cache_max_age = value.duration()?,
});

fn hotkeys(value: &Value<'_>) -> Result<hotkeys::Settings> {
    let settings = value.section(HOTKEYS)?;
    let out_of_range =
        |error: hotkeys::InvalidSetting| ConfigError::new(Some(value.at(error.key).line()), error.to_string());
    settings.validate().map_err(out_of_range).map(|()| settings)
}

const CLAMP_SCOPES: &[Key<Vec<(Scope, u32)>>] = keys!(|limits, value| {
    "all" => limits.push((Scope::All, value.integer()?)),
    "reads" => limits.push((Scope::Reads, value.integer()?)),
    "writes" => limits.push((Scope::Writes, value.integer()?)),
});

fn clamps(value: &Value<'_>) -> Result<Vec<ClampRule>> {
    let mut rules = Vec::new();
    for (glob, limit) in value.entries()? {
        let limits = match limit.content() {
            Content::Map(_) => limit.section(CLAMP_SCOPES)?,
            _ => vec![(Scope::All, limit.integer()?)],
        };
        rules.extend(limits.into_iter().map(|(scope, per_second)| ClampRule {
            glob: glob.to_owned(),
            per_second,
            scope,
        }));
    }
    Ok(rules)
}

pub const RESIZE: &[Key<migrate::Settings>] = keys!(|resize, value| {
    "copy_rate" => resize.copy_rate = value.unless_off(Value::integer)?.unwrap_or(0),
    "hold_budget" => resize.hold_budget = value.duration_from(MILLISECOND)?,
    "patience" => resize.patience = value.duration_from(MILLISECOND)?,
});

pub const LIMITS: &[Key<Limits>] = keys!(|limits, value| {
    "clients" => limits.clients = value.integer_in(1..=MAX_COUNT)?,
    "login_timeout" => limits.login_timeout = value.duration_from(MILLISECOND)?,
    "request_size" => limits.request_size = value.size()?,
    "arguments" => limits.arguments = value.integer_in(1..=MAX_COUNT)?,
    "inline_length" => limits.inline_length = value.size()?,
    "transaction_size" => limits.transaction_size = value.size()?,
    "input_buffer" => limits.input_buffer = value.size()?,
    "output_buffer" => limits.output_buffer = value.size()?,
    "subscriber_backlog" => limits.subscriber_backlog = value.size()?,
    "dedicated_links" => limits.dedicated_links = value.integer_in(1..=MAX_COUNT)?,
    "script_memory" => limits.script_memory = value.size()?,
    "tracked_keys" => limits.tracked_keys = value.integer_in(1..=MAX_COUNT)?,
    "memory" => limits.memory = value.size()?,
});
