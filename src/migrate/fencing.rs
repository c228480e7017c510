//! Link names, and how they keep a proxy that has lost its lease from writing by a topology that is out of date.
//!
//! A link is named `ringway-IDENTITY-LEASE`, and is used only if its lease is still good once the node has the name.
//! So after a lease has lapsed, one `CLIENT LIST` shows every link that its holder can ever use on that node.

use super::wire::{Fault, Wire};
use crate::topology::{LeaseId, State};

/// Ends the names of the links that do the work of a change.
pub const WORK_SUFFIX: &str = "-resize";

pub fn link_name(identity: u64, lease: LeaseId) -> String {
    format!("ringway-{identity:016x}-{lease:016x}")
}

/// Some ringway's connection, as a node lists it.
#[derive(Debug, PartialEq, Eq)]
pub struct Listed {
    id: i64,
    address: String,
    identity: u64,
    lease: LeaseId,
    does_work: bool,
}

impl Listed {
    fn parse(line: &str) -> Option<Self> {
        let field = |name: &str| line.split(' ').find_map(|field| field.strip_prefix(name));
        let name = field("name=ringway-")?;
        let mut numbers = name.split('-').map(|part| u64::from_str_radix(part, 16).ok().filter(|_| part.len() == 16));
        Some(Self {
            identity: numbers.next()??,
            lease: numbers.next()??,
            id: field("id=")?.parse().ok()?,
            address: field("addr=")?.into(),
            does_work: name.ends_with(WORK_SUFFIX),
        })
    }
}

/// The links of the proxies that share this state. Fails if the node has any other ringway's, since that one would
/// know nothing of a change.
pub async fn own_links(wire: &mut Wire, state: &State) -> Result<Vec<Listed>, Fault> {
    let links = links(wire).await?;
    match links.iter().find(|link| !state.store().recognises(link.identity)) {
        None => Ok(links),
        Some(Listed { address, .. }) => Err(Fault::Fatal(format!(
            "node {} is also used by another ringway, from {address}, that does not share this state; stop it for \
             the change, or keep the state of both in etcd",
            wire.name()
        ))),
    }
}

/// Kills the links of proxies without a lease. For a hold, so it also fails as [`own_links`] does.
pub async fn evict(wire: &mut Wire, state: &State) -> Result<(), Fault> {
    let links = own_links(wire, state).await?;
    kill_lapsed(wire, state, links).await
}

/// Kills the links of proxies without a lease, and those of earlier work under this one. A node still runs the
/// commands that it has buffered from a link that was merely closed, and a late RESTORE could outlive a purge.
pub async fn evict_predecessors(wire: &mut Wire, state: &State, lease: LeaseId) -> Result<(), Fault> {
    let mut links = links(wire).await?;
    links.retain(|link| state.store().recognises(link.identity) && link.id != wire.id());
    for link in links.iter().filter(|link| link.lease == lease && link.does_work) {
        kill(wire, link.id).await?;
    }
    kill_lapsed(wire, state, links).await
}

/// Fails if the node forbids killing links.
pub async fn rehearse(wire: &mut Wire) -> Result<(), Fault> {
    kill(wire, i64::MAX).await
}

async fn kill_lapsed(wire: &mut Wire, state: &State, mut links: Vec<Listed>) -> Result<(), Fault> {
    let view = state.view();
    links.retain(|link| !view.has_peer(link.lease));
    if links.is_empty() {
        return Ok(());
    }
    // A proxy joins before it names a link, so a view that is newer than the list has every one that is alive.
    let unfenced = |error| Fault::Unreachable { node: wire.name().into(), cause: format!("to fence it: {error}") };
    let view = state.refresh().await.map_err(unfenced)?;
    links.retain(|link| !view.has_peer(link.lease));
    for link in &links {
        kill(wire, link.id).await?;
    }
    if let Some(Listed { address, .. }) = links.first() {
        tracing::info!(node = wire.name(), links = links.len(), %address, "closed the links of a proxy without a lease");
    }
    Ok(())
}

async fn links(wire: &mut Wire) -> Result<Vec<Listed>, Fault> {
    let list = wire.call("CLIENT LIST", &[]).await?;
    Ok(String::from_utf8_lossy(list.frame().bytes().unwrap_or_default()).lines().filter_map(Listed::parse).collect())
}

async fn kill(wire: &mut Wire, id: i64) -> Result<(), Fault> {
    wire.call("CLIENT KILL", &[b"ID", id.to_string().as_bytes()]).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(name: &str) -> Option<Listed> {
        Listed::parse(&format!("id=7 addr=10.0.0.1:5000 laddr=10.0.0.2:6379 fd=8 name={name} age=1 lib-name=x"))
    }

    #[test]
    fn a_link_is_known_by_its_name() {
        let link = |does_work| Listed { id: 7, address: "10.0.0.1:5000".into(), identity: 1, lease: 2, does_work };
        assert_eq!(listed(&link_name(1, 2)), Some(link(false)));
        assert_eq!(listed(&(link_name(1, 2) + WORK_SUFFIX)), Some(link(true)));
    }

    #[test]
    fn other_clients_are_never_taken_for_a_proxy() {
        for name in ["", "worker", "ringway-check", "ringway-cafe-beef"] {
            assert_eq!(listed(name), None);
        }
    }
}
