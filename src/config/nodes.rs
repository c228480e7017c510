//! The `nodes` list, and the `--node` flag.

use super::document::Content;
use super::value::{Key, Result, Value, keys};
use crate::net::{AddressError, Endpoint, Host, NodeAddress, Secret, SentinelAddress};
use crate::topology::Node;

/// A node in its long form. `user`, `password` and `tls` save escaping them in a URL.
#[derive(Default)]
pub struct NodeEntry {
    name: Option<String>,
    address: Option<Node>,
    sentinel: Option<SentinelAddress>,
    weight: Option<u32>,
    login: Login,
}

#[derive(Default)]
pub struct SentinelEntry {
    master: Option<String>,
    addresses: Vec<Endpoint>,
    login: Login,
}

#[derive(Default)]
struct Login {
    user: Option<String>,
    password: Option<Secret>,
    tls: bool,
}

pub const NODE: &[Key<NodeEntry>] = keys!(|node, value| {
    "name" => node.name = Some(value.word()?.trim().to_owned()),
    "address" => node.address = Some(value.parse_with(unnamed)?),
    "sentinel" => node.sentinel = Some(sentinel(value)?),
    "weight" => node.weight = Some(value.integer_in(1..=1_000_000)?),
    "user" => node.login.user = Some(value.word()?),
    "password" => node.login.password = Some(value.secret()?),
    "tls" => node.login.tls = value.switch()?,
});

pub const SENTINEL: &[Key<SentinelEntry>] = keys!(|sentinel, value| {
    "master" => sentinel.master = Some(value.word()?),
    "addresses" => sentinel.addresses = value.list(Value::parse)?,
    "user" => sentinel.login.user = Some(value.word()?),
    "password" => sentinel.login.password = Some(value.secret()?),
    "tls" => sentinel.login.tls = value.switch()?,
});

/// Parses `[NAME=]ADDRESS`.
pub fn parse_node(text: &str) -> std::result::Result<Node, AddressError> {
    // A password or a path may contain `=` too, but only after a colon or a slash.
    let is_address = |text: &str| text.contains("://") || text.starts_with('/') || text.starts_with("unix:");
    match text.split_once('=') {
        Some((name, address)) if !is_address(name) => Ok(Node { name: name.trim().to_owned(), ..unnamed(address)? }),
        _ => unnamed(text),
    }
}

fn unnamed(typed: &str) -> std::result::Result<Node, AddressError> {
    let address: NodeAddress = typed.parse()?;
    Ok(Node { name: address.default_name(typed), address, weight: 1 })
}

pub fn read(list: &Value<'_>) -> Result<Vec<Node>> {
    let mut nodes: Vec<Node> = Vec::new();
    for value in list.items() {
        let node = match value.content() {
            Content::Map(_) => long_form(&value)?,
            _ => value.parse_with(parse_node)?,
        };
        if nodes.iter().any(|earlier| earlier.name == node.name) {
            return Err(value.error(format!("two nodes are named {:?}; remove or rename one", node.name)));
        }
        nodes.push(node);
    }
    Ok(nodes)
}

fn long_form(value: &Value<'_>) -> Result<Node> {
    let entry = value.section(NODE)?;
    let mut node = match (entry.address, entry.sentinel) {
        (Some(node), None) => node,
        (None, Some(sentinel)) => {
            Node { name: sentinel.master.clone(), address: NodeAddress::Sentinel(sentinel), weight: 1 }
        }
        _ => return Err(value.error("a node needs either `address` or `sentinel`")),
    };
    node.name = entry.name.unwrap_or(node.name);
    node.weight = entry.weight.unwrap_or(node.weight);
    match &mut node.address {
        NodeAddress::Direct(Endpoint { host: Host::Unix(_), .. }) if entry.login.tls => {
            return Err(value.at("tls").error("a Unix socket cannot use TLS; remove this key"));
        }
        NodeAddress::Direct(Endpoint { user, password, tls, .. })
        | NodeAddress::Sentinel(SentinelAddress { user, password, tls, .. }) => entry.login.apply(user, password, tls),
    }
    Ok(node)
}

fn sentinel(value: &Value<'_>) -> Result<SentinelAddress> {
    let SentinelEntry { master, addresses: mut sentinels, login } = value.section(SENTINEL)?;
    let Some(master) = master.filter(|_| !sentinels.is_empty()) else {
        return Err(value.error("it needs both `master` and `addresses`"));
    };
    for Endpoint { user, password, tls, .. } in &mut sentinels {
        login.apply(user, password, tls);
    }
    Ok(SentinelAddress { master, sentinels, user: None, password: None, tls: false })
}

impl Login {
    fn apply(&self, user: &mut Option<String>, password: &mut Option<Secret>, tls: &mut bool) {
        *user = self.user.clone().or(user.take());
        *password = self.password.clone().or(password.take());
        *tls |= self.tls;
    }
}
