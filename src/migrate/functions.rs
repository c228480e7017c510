//! Giving a node that joins the function libraries that the fleet has.

use std::collections::BTreeMap;

use super::connection::Connection;
use super::error::Error;

/// Code by library name. Code loads on any version, which `FUNCTION DUMP`'s payload does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Libraries(BTreeMap<Vec<u8>, Vec<u8>>);

impl Libraries {
    /// Asks only a node that has some, so FUNCTION may be unknown or forbidden where it is not used.
    pub async fn read(connection: &mut Connection) -> Result<Self, Error> {
        if connection.info().await?.libraries == 0 {
            return Ok(Self::default());
        }
        let list = connection.call("FUNCTION LIST", &[b"WITHCODE"]).await?;
        let libraries = list.frame().items().filter_map(|library| {
            Some((library.field("library_name")?.bytes()?.into(), library.field("library_code")?.bytes()?.into()))
        });
        Ok(Self(libraries.collect()))
    }

    /// Makes the node's libraries these, and no others: a function that only one node has would work by luck.
    pub async fn install(&self, connection: &mut Connection) -> Result<(), Error> {
        let Self(present) = Self::read(connection).await?;
        // First, since a function may have passed from one library to another.
        for (name, _) in present.iter().filter(|&(name, code)| self.0.get(name) != Some(code)) {
            connection.call("FUNCTION DELETE", &[name]).await?;
        }
        for (_, code) in self.0.iter().filter(|&(name, code)| present.get(name) != Some(code)) {
            connection.call("FUNCTION LOAD", &[code]).await?;
        }
        Ok(())
    }

    pub fn code(&self) -> impl Iterator<Item = &[u8]> {
        self.0.values().map(Vec::as_slice)
    }

    /// The names of the libraries that `other` lacks, or has other code for.
    pub fn beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(|&(name, code)| other.0.get(name) != Some(code)).map(|(name, _)| name.as_slice())
    }
}
