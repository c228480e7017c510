//! A key with its database.

use std::fmt;

/// Ordered by name first, since client tracking names a key without its database.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub name: Vec<u8>,
    pub db: u32,
}

impl Key {
    pub fn new(db: u32, name: &[u8]) -> Self {
        Self { name: name.into(), db }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quote(&self.name))?;
        if self.db == 0 { Ok(()) } else { write!(f, " in database {}", self.db) }
    }
}

/// A client's name for something, as it goes into a message: escaped, and cut short if it is long.
pub fn quote(name: &[u8]) -> String {
    const MAX_SHOWN: usize = 200;
    let ellipsis = if name.len() > MAX_SHOWN { "..." } else { "" };
    format!("\"{}{ellipsis}\"", name[..name.len().min(MAX_SHOWN)].escape_ascii())
}
