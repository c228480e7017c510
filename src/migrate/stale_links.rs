//! Link names, and how they keep a proxy that has lost its lease from writing by a topology that is out of date.
//!
//! A link is named `ringway-IDENTITY-LEASE`, and is used only if its lease is still good once the node has the name.
//! So after a lease has lapsed, one `CLIENT LIST` shows every link that its holder can ever use on that node.

use super::connection::Connection;
use super::error::Error;
use crate::topology::{LeaseId, State};

/// Ends the names of the links that do the work of a change.
pub const WORK_SUFFIX: &str = "-resize";

/// Some ringway's connection, as a node lists it.
#[derive(Debug, PartialEq, Eq)]
pub struct ListedLink {
    id: i64,
    address: String,
    identity: u64,
    lease: LeaseId,
    does_work: bool,
}

impl ListedLink {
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
pub async fn own_links(connection: &mut Connection, state: &State) -> Result<Vec<ListedLink>, Error> {
    let links = links(connection).await?;
    match links.iter().find(|link| !state.store().recognises(link.identity)) {
        None => Ok(links),
        Some(ListedLink { address, .. }) => {
            Err(Error::OtherProxy { node: connection.name().into(), address: address.clone() })
        }
    }
}

/// Kills the links of proxies without a lease. For a hold, so it also fails as [`own_links`] does.
pub async fn close(connection: &mut Connection, state: &State) -> Result<(), Error> {
    let links = own_links(connection, state).await?;
    kill_lapsed(connection, state, links).await
}

/// Kills the links of proxies without a lease, and those of earlier work under this one. A node still runs the
/// commands that it has buffered from a link that was merely closed, and a late RESTORE could outlive a purge.
pub async fn close_predecessors(connection: &mut Connection, state: &State, lease: LeaseId) -> Result<(), Error> {
    let mut links = links(connection).await?;
    links.retain(|link| state.store().recognises(link.identity) && link.id != connection.id());
    for link in links.iter().filter(|link| link.lease == lease && link.does_work) {
        kill(connection, link.id).await?;
    }
    kill_lapsed(connection, state, links).await
}

/// Fails if the node forbids killing links.
pub async fn rehearse(connection: &mut Connection) -> Result<(), Error> {
    kill(connection, i64::MAX).await
}

async fn kill_lapsed(connection: &mut Connection, state: &State, mut links: Vec<ListedLink>) -> Result<(), Error> {
    let view = state.view();
    links.retain(|link| !view.has_peer(link.lease));
    if links.is_empty() {
        return Ok(());
    }
    // A proxy joins before it names a link, so a view that is newer than the list has every one that is alive.
    let unsure = |error| Error::Unreachable {
        node: connection.name().into(),
        cause: format!("to close stale links there: {error}"),
    };
    let view = state.refresh().await.map_err(unsure)?;
    links.retain(|link| !view.has_peer(link.lease));
    for link in &links {
        kill(connection, link.id).await?;
    }
    if let Some(ListedLink { address, .. }) = links.first() {
        tracing::info!(node = connection.name(), links = links.len(), %address, "closed the links of a proxy without a lease");
    }
    Ok(())
}

async fn links(connection: &mut Connection) -> Result<Vec<ListedLink>, Error> {
    let list = connection.call("CLIENT LIST", &[]).await?;
    Ok(String::from_utf8_lossy(list.frame().bytes().unwrap_or_default())
        .lines()
        .filter_map(ListedLink::parse)
        .collect())
}

async fn kill(connection: &mut Connection, id: i64) -> Result<(), Error> {
    connection.call("CLIENT KILL", &[b"ID", id.to_string().as_bytes()]).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(name: &str) -> Option<ListedLink> {
        ListedLink::parse(&format!("id=7 addr=10.0.0.1:5000 laddr=10.0.0.2:6379 fd=8 name={name} age=1 lib-name=x"))
    }

    #[test]
    fn a_link_is_known_by_its_name() {
        let link = |does_work| ListedLink { id: 7, address: "10.0.0.1:5000".into(), identity: 1, lease: 2, does_work };
        let name = "ringway-0000000000000001-0000000000000002";
        assert_eq!((listed(name), listed(&format!("{name}{WORK_SUFFIX}"))), (Some(link(false)), Some(link(true))));
    }

    #[test]
    fn other_clients_are_never_taken_for_a_proxy() {
        for name in ["", "worker", "ringway-check", "ringway-cafe-beef"] {
            assert_eq!(listed(name), None);
        }
    }
}
