//! Typed readers of a document's values. Each failure names the line, the key and what belongs there.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::document::{Content, Item};
use super::{ConfigError, units};
use crate::net::Secret;

pub type Result<T> = std::result::Result<T, ConfigError>;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A key of the section that fills a `T`.
pub struct Key<T> {
    pub name: &'static str,
    pub read: fn(&mut T, &Value<'_>) -> Result<()>,
}

/// A table of [`Key`]s: `keys!(|target, value| { "name" => statement, ... })`.
macro_rules! keys {
    (|$target:ident, $value:ident| { $($name:literal => $action:expr,)* }) => {
        &[$(Key { name: $name, read: |$target, $value| { $action; Ok(()) } },)*]
    };
}
pub(super) use keys;

/// An item of a document, with the keys that lead to it.
#[derive(Clone)]
pub struct Value<'a> {
    item: &'a Item,
    path: String,
    /// With none, `${VAR}` is ordinary text.
    environment: Option<Environment<'a>>,
}

impl<'a> Value<'a> {
    pub fn root(item: &'a Item, environment: Option<Environment<'a>>) -> Value<'a> {
        Value { item, path: String::new(), environment }
    }

    pub fn line(&self) -> usize {
        self.item.line
    }

    pub fn content(&self) -> &'a Content {
        &self.item.content
    }

    pub fn error(&self, problem: impl Display) -> ConfigError {
        self.error_on(self.item, problem)
    }

    fn error_on(&self, item: &Item, problem: impl Display) -> ConfigError {
        let separator = if self.path.is_empty() { "" } else { ": " };
        ConfigError::new(Some(item.line), format!("{}{separator}{problem}", self.path))
    }

    /// Reads a map whose keys must be among `keys`.
    pub fn fill<T>(&self, target: &mut T, keys: &[Key<T>]) -> Result<()> {
        for (name, value) in self.entries()? {
            match keys.iter().find(|key| key.name == name) {
                Some(key) => (key.read)(target, &value)?,
                None => return Err(self.unknown_key(name, value.item, keys.iter().map(|key| key.name).collect())),
            }
        }
        Ok(())
    }

    /// [`fill`](Value::fill), starting from the defaults.
    pub fn section<T: Default>(&self, keys: &[Key<T>]) -> Result<T> {
        let mut section = T::default();
        self.fill(&mut section, keys).map(|()| section)
    }

    fn unknown_key(&self, name: &str, item: &Item, known: Vec<&str>) -> ConfigError {
        // `{password:a}` and `{password: a,b}` both turn a piece of a password into a key, which has no value.
        let stem = name.split([':', '=', ' ']).next().unwrap_or(name);
        let distance = |key: &str| strsim::osa_distance(&stem.to_ascii_lowercase(), key);
        let nearest = known.iter().filter(|key| distance(key) <= key.len().div_ceil(4)).min_by_key(|key| distance(key));
        let all = known.join(", ");
        let problem = match (nearest, &item.content) {
            (Some(&key), _) if key == stem => format!("write `{key}: value`, with a colon and then a space"),
            (Some(key), _) => format!("unknown key {stem:?}; did you mean `{key}`?"),
            (None, Content::Null) => format!("a stray word or an unknown key; the keys here are {all}"),
            (None, _) => format!("unknown key {stem:?}; check its indentation: the keys here are {all}"),
        };
        self.error_on(item, problem)
    }

    /// The entries of a map. A key with nothing under it is an empty map.
    pub fn entries(&self) -> Result<Vec<(&'a str, Value<'a>)>> {
        let entries = match self.content() {
            Content::Map(entries) => entries.as_slice(),
            Content::Null => &[],
            _ => return Err(self.error("expected `key: value` settings, with a space after each colon")),
        };
        let mut lines = HashMap::new();
        let separator = if self.path.is_empty() { "" } else { "." };
        let entry = |(name, item): &'a (String, Item)| {
            if let Some(problem) = damage(name) {
                return Err(self.error_on(item, problem));
            }
            if let Some(first) = lines.insert(name, item.line) {
                return Err(
                    self.error_on(item, format!("this key is already set on line {first}; keep one of the two"))
                );
            }
            Ok((
                name.as_str(),
                Value { item, path: format!("{}{separator}{}", self.path, name.escape_debug()), ..*self },
            ))
        };
        entries.iter().map(entry).collect()
    }

    /// The value under `name` in a map, or else the map itself: the nearest place to blame.
    pub fn at(&self, name: &str) -> Value<'a> {
        let mut entries = self.entries().unwrap_or_default().into_iter();
        entries.find(|&(key, _)| key == name).map_or_else(|| self.clone(), |(_, value)| value)
    }

    /// The items of a list. A single item needs no brackets, and a key with nothing under it is an empty list.
    pub fn items(&self) -> Vec<Value<'a>> {
        match self.content() {
            Content::List(items) => items.iter().map(|item| Value { item, ..self.clone() }).collect(),
            Content::Null => Vec::new(),
            Content::Scalar(_) | Content::Map(_) => vec![self.clone()],
        }
    }

    pub fn list<T, C: FromIterator<T>>(&self, read: impl Fn(&Value<'a>) -> Result<T>) -> Result<C> {
        self.items().iter().map(read).collect()
    }

    /// A scalar exactly as typed, with `${VAR}` replaced.
    pub fn text(&self) -> Result<String> {
        match self.content() {
            Content::Scalar(text) => match (damage(text), self.environment) {
                (Some(problem), _) => Err(self.error(problem)),
                (None, Some(environment)) => substitute(text, environment).map_err(|problem| self.error(problem)),
                (None, None) => Ok(text.clone()),
            },
            Content::Null => Err(self.error("it has no value; give one, in quotes if it starts with a symbol")),
            Content::List(_) => Err(self.error("expected one value, not a list; quote it if it starts with [")),
            Content::Map(_) => Err(self.error("expected one value, not a map; quote it if it has { or a colon")),
        }
    }

    /// Text that is not empty.
    pub fn word(&self) -> Result<String> {
        Some(self.text()?).filter(|text| !text.trim().is_empty()).ok_or_else(|| self.error("it is empty; give a value"))
    }

    pub fn secret(&self) -> Result<Secret> {
        self.word().map(Secret::from)
    }

    pub fn path(&self) -> Result<PathBuf> {
        self.word().map(|path| path.trim().into())
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.parse_with(str::parse)
    }

    pub fn parse_with<T, E: Display>(&self, parse: impl FnOnce(&str) -> std::result::Result<T, E>) -> Result<T> {
        parse(self.text()?.trim()).map_err(|problem| self.error(problem))
    }

    fn expect<T>(&self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        self.parse_with(|text| parse(text).ok_or_else(|| format!("expected {expected}")))
    }

    pub fn switch(&self) -> Result<bool> {
        self.expect("true or false", units::parse_switch)
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        self.expect(&format!("one of {}", words.join(", ")), |text| {
            choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, choice)| choice)
        })
    }

    /// A whole number whose range is checked elsewhere.
    pub fn integer<T: TryFrom<u64>>(&self) -> Result<T> {
        let number = self.expect("a whole number, in digits alone", units::parse_integer)?;
        number.try_into().map_err(|_| self.error("the number is too large"))
    }

    pub fn integer_in<T: TryFrom<u64> + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Result<T> {
        self.expect(&format!("a whole number from {} to {}", range.start(), range.end()), |text| {
            units::parse_integer(text)?.try_into().ok().filter(|number| range.contains(number))
        })
    }

    pub fn duration(&self) -> Result<Duration> {
        self.expect("a duration with a unit (us, ms, s, m, h or d), as in 250ms or 5s", units::parse_duration)
    }

    pub fn duration_from(&self, least: Duration) -> Result<Duration> {
        let too_short = || self.error(format!("expected at least {least:?}"));
        Some(self.duration()?).filter(|&duration| duration >= least).ok_or_else(too_short)
    }

    /// A size of at least 1kb, below which no request would fit.
    pub fn size(&self) -> Result<usize> {
        let size = self.expect("a size with a unit (kb, mb or gb), as in 64mb", units::parse_size)?;
        if size >= 1024 { Ok(size) } else { Err(self.error("expected at least 1kb")) }
    }

    /// `None` for `off`.
    pub fn unless_off<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        if units::is_off(&self.text()?) { Ok(None) } else { read(self).map(Some) }
    }
}

/// What an editor did to this text that would silently change its meaning.
fn damage(text: &str) -> Option<&'static str> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        Some("this is not UTF-8; save the file as UTF-8")
    } else if text.starts_with(['“', '„', '‘', '”']) && text.ends_with(['”', '“', '’']) {
        Some("this is in curly quotes; use straight ones")
    } else {
        None
    }
}

/// Replaces `${VAR}` and `${VAR:-default}`; `$${` is a literal `${`. It runs after parsing, so a variable's value is
/// never read as YAML.
fn substitute(mut text: &str, environment: Environment<'_>) -> std::result::Result<String, String> {
    const MALFORMED: &str = "write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${";
    let mut result = String::new();
    while let Some((before, after)) = text.split_once("${") {
        result.push_str(before);
        if before.ends_with('$') {
            result.push('{');
            text = after;
            continue;
        }
        let (reference, rest) = after.split_once('}').ok_or(MALFORMED)?;
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, or)| (name, Some(or)));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(MALFORMED.to_owned());
        }
        let value = environment(name).filter(|value| !value.is_empty() || default.is_none());
        let unset = || format!("the environment variable {name} is not set; set it, or write ${{{name}:-default}}");
        result.push_str(value.as_deref().or(default).ok_or_else(unset)?);
        text = rest;
    }
    Ok(result + text)
}
