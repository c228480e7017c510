//! The text of `INFO`, as sections of fields in the order that the server wrote them.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    pub sections: Vec<InfoSection>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InfoSection {
    /// Such as `Keyspace`.
    pub title: String,
    pub fields: Vec<(String, String)>,
}

impl Info {
    pub fn parse(text: &[u8]) -> Self {
        let mut info = Self::default();
        info.append(text);
        info
    }

    /// Adds the sections of one more reply.
    pub fn append(&mut self, text: &[u8]) {
        for line in String::from_utf8_lossy(text).lines() {
            if let Some(title) = line.strip_prefix("# ") {
                self.sections.push(InfoSection { title: title.into(), fields: Vec::new() });
            } else if let (Some((name, value)), Some(section)) = (line.split_once(':'), self.sections.last_mut()) {
                section.fields.push((name.into(), value.into()));
            }
        }
    }

    /// The names and values of every section.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.sections.iter().flat_map(|section| &section.fields).map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields().find_map(|(known, value)| (known == name).then_some(value))
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    /// Each database that has keys, and how many.
    pub fn databases(&self) -> impl Iterator<Item = (u32, u64)> {
        self.fields()
            .filter_map(|(name, value)| Some((name.strip_prefix("db")?.parse().ok()?, Self::entry(value, "keys")?)))
    }

    /// One entry of a value such as `keys=3,expires=1`.
    pub fn entry<T: FromStr>(value: &str, name: &str) -> Option<T> {
        value.split(',').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))?.parse().ok()
    }
}

/// The text as a server writes it.
impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, InfoSection { title, fields }) in self.sections.iter().enumerate() {
            write!(f, "{}# {title}\r\n", if index == 0 { "" } else { "\r\n" })?;
            fields.iter().try_for_each(|(name, value)| write!(f, "{name}:{value}\r\n"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# Server\r\nhz:10\r\nexecutable:/opt/a:b\r\n\r\n# Modules\r\n\r\n\
        # Keyspace\r\ndb10:keys=2,expires=1\r\n";

    #[test]
    fn what_is_parsed_is_written_back_unchanged() {
        assert_eq!(Info::parse(TEXT.as_bytes()).to_string(), TEXT);
    }

    #[test]
    fn fields_are_found_by_name_in_any_section() {
        let info = Info::parse(TEXT.as_bytes());
        assert_eq!((info.number("hz"), info.get("executable"), info.get("h")), (Some(10), Some("/opt/a:b"), None));
        assert_eq!(Vec::from_iter(info.databases()), [(10, 2)]);
    }
}
