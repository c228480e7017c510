//! Walking over all the keys of a node.

use std::time::Duration;

use super::vitals::Vitals;
use super::wire::{Fault, Wire};

/// Keys to a SCAN, which keeps the node busy for about a millisecond.
pub const PAGE: usize = 1000;

/// A place in a SCAN of several databases.
pub struct Sweep {
    /// Those still to finish, the present one last.
    databases: Vec<u32>,
    cursor: Vec<u8>,
}

pub struct Page {
    pub db: u32,
    pub keys: Vec<Vec<u8>>,
}

impl Sweep {
    pub fn over(databases: impl DoubleEndedIterator<Item = u32>) -> Self {
        Self { databases: databases.rev().collect(), cursor: b"0".into() }
    }

    /// Over the databases that have keys now.
    pub async fn of(wire: &mut Wire) -> Result<Self, Fault> {
        Ok(Self::over(Vitals::read(wire).await?.databases.into_keys()))
    }

    pub fn is_done(&self) -> bool {
        self.databases.is_empty()
    }

    /// About `count` keys. It leaves their database selected.
    pub async fn next(&mut self, wire: &mut Wire, count: usize) -> Result<Option<Page>, Fault> {
        let Some(&db) = self.databases.last() else { return Ok(None) };
        wire.select(db).await?;
        let reply = wire.call("SCAN", &[&self.cursor, b"COUNT", count.to_string().as_bytes()]).await?;
        let mut parts = reply.frame().items();
        let (Some(cursor), Some(keys)) = (parts.next().and_then(|cursor| cursor.bytes()), parts.next()) else {
            return Err(Fault::Fatal(format!("node {} gave SCAN a reply of an unknown shape", wire.name())));
        };
        self.cursor = cursor.into();
        if cursor == b"0" {
            self.databases.pop();
        }
        Ok(Some(Page { db, keys: keys.items().filter_map(|key| key.bytes()).map(Vec::from).collect() }))
    }
}

/// The first key that `wanted` picks, with its database.
pub async fn find(wire: &mut Wire, wanted: impl Fn(u32, &[u8]) -> bool) -> Result<Option<(u32, Vec<u8>)>, Fault> {
    let mut sweep = Sweep::of(wire).await?;
    while let Some(Page { db, keys }) = sweep.next(wire, PAGE).await? {
        if let Some(key) = keys.into_iter().find(|key| wanted(db, key)) {
            return Ok(Some((db, key)));
        }
    }
    Ok(None)
}

/// Deletes the keys that `doomed` picks, and tells `deleted` how many as it goes. That says how long to rest.
pub async fn unlink(
    wire: &mut Wire,
    doomed: impl Fn(u32, &[u8]) -> bool,
    deleted: impl Fn(u64) -> Duration,
) -> Result<(), Fault> {
    let mut sweep = Sweep::of(wire).await?;
    while let Some(page) = sweep.next(wire, PAGE).await? {
        let keys: Vec<&[u8]> = page.keys.iter().map(Vec::as_slice).filter(|key| doomed(page.db, key)).collect();
        if !keys.is_empty() {
            let rest = deleted(wire.call("UNLINK", &keys).await?.frame().int().unwrap_or_default().unsigned_abs());
            if !rest.is_zero() {
                tokio::time::sleep(rest).await;
            }
        }
    }
    Ok(())
}

/// About how much memory each of these keys of the selected database takes; zero for one that is gone.
pub async fn sizes(wire: &mut Wire, keys: impl Iterator<Item = &[u8]>) -> Result<Vec<u64>, Fault> {
    let mut count = 0;
    for key in keys {
        wire.queue([&b"MEMORY"[..], b"USAGE", key]);
        count += 1;
    }
    wire.flush().await?;
    let mut sizes = Vec::with_capacity(count);
    for _ in 0..count {
        sizes.push(wire.read("MEMORY USAGE").await?.frame().int().unwrap_or_default().unsigned_abs());
    }
    Ok(sizes)
}
