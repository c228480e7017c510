//! What the nodes keep for the proxies about scripts: their bodies, and which of them have left their token.
//!
//! It is a cache. Whatever is lost from it, a client sends again after `NOSCRIPT`.

use futures_util::FutureExt;
use futures_util::future::select_ok;

use crate::exec::nodes::Nodes;
use crate::own_keys;
use crate::plan::Audience;
use crate::resp::requests::request;
use crate::script::{Digest, Script};

const STORE: &[u8] = include_bytes!("store.lua");
/// On each node. It counts towards `maxmemory`, so it must not crowd out data.
const MAX_STORED: usize = 4 << 20;

/// Sends a body to these nodes, ahead of whatever the client sends them next.
pub fn put(nodes: &Nodes, script: &Script, to: impl IntoIterator<Item = usize>) {
    if script.source.body.len() < MAX_STORED / 2 {
        post(nodes, &[b"script", script.name(), &script.source.body], to);
    }
}

/// The body from the first node that has it.
pub async fn get(nodes: &Nodes, digest: Digest) -> Option<Vec<u8>> {
    let from = async |node| {
        let body = read(nodes, node, digest.as_bytes()).await;
        body.filter(|body| Digest::of(body) == digest).ok_or(())
    };
    let asked = nodes.routes.resolve(Audience::Live).into_iter().map(|node| Box::pin(from(node)));
    select_ok(asked).await.ok().map(|(body, _)| body)
}

/// Tells the other proxies that the script left its token on a ring with this fingerprint. Resolves when `node` knows.
pub fn put_straying(nodes: &Nodes, script: &Script, ring: Digest, node: usize) -> impl Future<Output = ()> + use<> {
    post(nodes, &[b"note", &straying_field(script), ring.as_bytes()], nodes.routes.resolve(Audience::Live));
    nodes.ask(node, &[b"PING"]).map(drop)
}

pub async fn has_strayed(nodes: &Nodes, script: &Script, ring: Digest, node: usize) -> bool {
    read(nodes, node, &straying_field(script)).await.is_some_and(|noted| noted == ring.as_bytes())
}

/// The request that asks a node which of these digests it has.
pub fn exists<'a>(digests: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    command(&Vec::from_iter([&b"exists"[..]].into_iter().chain(digests)))
}

pub fn clear(nodes: &Nodes) {
    for node in 0..nodes.routes.nodes.len() {
        drop(nodes.send(node, nodes.db, &command(&[b"clear"]), 0));
    }
}

fn straying_field(script: &Script) -> Vec<u8> {
    [b"strayed:", script.source.digest.as_bytes(), script.function.as_deref().unwrap_or_default()].concat()
}

async fn read(nodes: &Nodes, node: usize, field: &[u8]) -> Option<Vec<u8>> {
    let reply = nodes.send(node, nodes.db, &command(&[b"get", field]), 0).await.ok()?;
    reply.frame().bytes().map(Vec::from)
}

fn post(nodes: &Nodes, arguments: &[&[u8]], to: impl IntoIterator<Item = usize>) {
    let request = command(&[arguments, &[MAX_STORED.to_string().as_bytes()]].concat());
    to.into_iter().for_each(|node| drop(nodes.send(node, nodes.db, &request, 0)));
}

fn command(arguments: &[&[u8]]) -> Vec<u8> {
    request(&[&[b"EVAL", STORE, b"0", own_keys::SCRIPTS], arguments].concat())
}
