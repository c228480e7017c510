//! Walking over all the keys of a node.

use super::connection::Connection;
use super::error::Error;
use super::key::Key;

/// Keys to a SCAN, which keeps the node busy for about a millisecond.
pub const PAGE: usize = 1000;

/// A place in a SCAN of several databases.
pub struct Scan {
    /// Those still to finish, the present one last.
    databases: Vec<u32>,
    cursor: Vec<u8>,
}

pub struct Page {
    pub db: u32,
    pub keys: Vec<Vec<u8>>,
}

impl Scan {
    pub fn over(databases: impl DoubleEndedIterator<Item = u32>) -> Self {
        Self { databases: databases.rev().collect(), cursor: b"0".into() }
    }

    /// Over the databases that have keys now.
    pub async fn of(connection: &mut Connection) -> Result<Self, Error> {
        Ok(Self::over(connection.info().await?.databases.into_keys()))
    }

    pub fn is_done(&self) -> bool {
        self.databases.is_empty()
    }

    /// About `count` keys. It leaves their database selected.
    pub async fn next(&mut self, connection: &mut Connection, count: usize) -> Result<Option<Page>, Error> {
        let Some(&db) = self.databases.last() else { return Ok(None) };
        connection.select(db).await?;
        let reply = connection.call("SCAN", &[&self.cursor, b"COUNT", count.to_string().as_bytes()]).await?;
        let mut parts = reply.frame().items();
        let (Some(cursor), Some(keys)) = (parts.next().and_then(|cursor| cursor.bytes()), parts.next()) else {
            return Err(Error::BadReply { node: connection.name().into(), command: "SCAN" });
        };
        self.cursor = cursor.into();
        if cursor == b"0" {
            self.databases.pop();
        }
        Ok(Some(Page { db, keys: keys.items().filter_map(|key| key.bytes()).map(Vec::from).collect() }))
    }
}

/// The first key that `wanted` picks.
pub async fn find(connection: &mut Connection, wanted: impl Fn(u32, &[u8]) -> bool) -> Result<Option<Key>, Error> {
    let mut scan = Scan::of(connection).await?;
    while let Some(Page { db, keys }) = scan.next(connection, PAGE).await? {
        if let Some(name) = keys.into_iter().find(|key| wanted(db, key)) {
            return Ok(Some(Key { name, db }));
        }
    }
    Ok(None)
}

/// About how much memory each of these keys of the selected database takes; zero for one that is gone.
pub async fn sizes(connection: &mut Connection, keys: &[&[u8]]) -> Result<Vec<u64>, Error> {
    keys.iter().for_each(|key| connection.queue([&b"MEMORY"[..], b"USAGE", key]));
    connection.flush().await?;
    let mut sizes = Vec::with_capacity(keys.len());
    for _ in keys {
        sizes.push(connection.read("MEMORY USAGE").await?.frame().int().unwrap_or_default().unsigned_abs());
    }
    Ok(sizes)
}

impl Page {
    pub fn pick(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<&[u8]> {
        self.keys.iter().map(Vec::as_slice).filter(|key| wanted(key)).collect()
    }
}
