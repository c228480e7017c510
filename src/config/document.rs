//! YAML as a tree of text that knows its lines.
//!
//! serde offers neither positions nor a scalar as it was typed: it would turn the password `0x10` into 16. So the text
//! is read twice. The first pass learns the tree's shape. The second asks for each scalar as a string, which comes back
//! as a slice of the source, and a slice's offset gives its line.

use std::cell::Cell;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{ConfigError, text};

#[derive(Debug)]
pub struct Item {
    /// For a value in a map, the line of its key.
    pub line: usize,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Null,
    Scalar(String),
    List(Vec<Item>),
    Map(Vec<(String, Item)>),
}

pub fn parse(yaml: &str) -> Result<Item, ConfigError> {
    let source = text::normalise(yaml)?;
    let shape: Shape = yaml_serde::from_str(&source).map_err(|error| explain(&error, &source))?;
    if let Shape::Null = shape {
        return Ok(Item { line: 1, content: Content::Null });
    }
    let lines = Lines::of(&source);
    let reader = Reader { shape: &shape, lines: &lines };
    reader.deserialize(yaml_serde::Deserializer::from_str(&source)).map_err(|error| explain(&error, &source))
}

/// Puts a parser's complaint in terms of what to change.
fn explain(error: &yaml_serde::Error, source: &str) -> ConfigError {
    const QUOTE: &str = "put the value in quotes, as one that starts with a symbol must be";
    let line = error.location().map(|location| location.line().min(source.lines().count()));
    let text = line.and_then(|line| source.lines().nth(line.checked_sub(1)?)).unwrap_or("");
    let complaint = error.to_string();
    let says = |words: &str| complaint.contains(words);

    // These come from serde, which quotes the value and the keys above it.
    if says("invalid value") || says("invalid type") {
        return ConfigError::new(line, format!("this is not valid here; {QUOTE}"));
    }
    if says("more than one document") {
        let mut content = (1..).zip(source.lines()).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let first = content.next().map(|(number, _)| number);
        return match content.find(|(_, line)| line.starts_with("---")) {
            Some((number, _)) => ConfigError::new(Some(number), "a second document starts here; remove the ---"),
            None => ConfigError::new(first, "start every top-level line in the same column, as `key: value`"),
        };
    }
    let fix = match () {
        _ if says("quoted scalar") && says("escape") => "write a backslash twice, or use single quotes",
        _ if says("quoted scalar") => "close the quote",
        _ if says("flow") && text.contains("${") => "put ${VAR} in quotes inside [ ] and { }",
        _ if says("flow") => "check the commas and the closing bracket",
        _ if ["anchor", "alias", "tag", "cannot start any token"].into_iter().any(says) => QUOTE,
        _ if says("expected ':'") => "write each setting as `key: value`",
        _ => "check the indentation, and that a space follows each key's colon",
    };
    ConfigError::new(line, format!("this is not valid YAML ({complaint}); {fix}"))
}

enum Shape {
    Null,
    Scalar,
    List(Vec<Shape>),
    Map(Vec<Shape>),
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Shape, D::Error> {
        deserializer.deserialize_any(ShapeVisitor)
    }
}

struct ShapeVisitor;

macro_rules! visit_scalars {
    ($($method:ident($kind:ty)),*) => {
        $(fn $method<E>(self, _: $kind) -> Result<Shape, E> {
            Ok(Shape::Scalar)
        })*
    };
}

impl<'de> Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    visit_scalars!(visit_str(&str), visit_bool(bool), visit_f64(f64));
    visit_scalars!(visit_u64(u64), visit_i64(i64), visit_u128(u128), visit_i128(i128));

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_none<E>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Shape, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Shape, A::Error> {
        let mut values = Vec::new();
        while let Some((IgnoredAny, value)) = map.next_entry()? {
            values.push(value);
        }
        Ok(Shape::Map(values))
    }
}

/// Finds the lines of slices of the source.
struct Lines {
    /// The address at which each line starts.
    starts: Vec<usize>,
    /// A scalar with escapes is not a slice of the source. It is taken to be on the line of the one before.
    latest: Cell<usize>,
}

impl Lines {
    fn of(source: &str) -> Lines {
        Lines { starts: source.lines().map(|line| line.as_ptr().addr()).collect(), latest: Cell::new(1) }
    }
}

impl<'de> DeserializeSeed<'de> for &Lines {
    type Value = (String, usize);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for &Lines {
    type Value = (String, usize);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_borrowed_str<E: de::Error>(self, slice: &'de str) -> Result<Self::Value, E> {
        self.latest.set(self.starts.partition_point(|&start| start <= slice.as_ptr().addr()));
        self.visit_str(slice)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok((text.to_owned(), self.latest.get()))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    shape: &'a Shape,
    lines: &'a Lines,
}

impl<'a> Reader<'a> {
    fn children(self) -> impl Iterator<Item = Reader<'a>> {
        let shapes = match self.shape {
            Shape::List(shapes) | Shape::Map(shapes) => shapes.as_slice(),
            Shape::Null | Shape::Scalar => &[],
        };
        shapes.iter().map(move |shape| Reader { shape, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Item;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Item, D::Error> {
        match self.shape {
            Shape::Null => self.lines.deserialize(deserializer).map(|(_, line)| Item { line, content: Content::Null }),
            Shape::Scalar => {
                self.lines.deserialize(deserializer).map(|(text, line)| Item { line, content: Content::Scalar(text) })
            }
            Shape::List(_) | Shape::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Item;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Item, A::Error> {
        let mut items = Vec::new();
        for child in self.children() {
            items.extend(list.next_element_seed(child)?);
        }
        let line = items.first().map_or(self.lines.latest.get(), |first| first.line);
        Ok(Item { line, content: Content::List(items) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Item, A::Error> {
        let mut entries = Vec::new();
        for child in self.children() {
            if let Some(((key, line), value)) = map.next_entry_seed(self.lines, child)? {
                entries.push((key, Item { line, ..value }));
            }
        }
        let line = entries.first().map_or(self.lines.latest.get(), |(_, first)| first.line);
        Ok(Item { line, content: Content::Map(entries) })
    }
}
