//! YAML as a tree of text that knows its lines.
//!
//! Scalars stay as they were typed: a parser that gave them types would turn the password `0x10` into 16.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::{ConfigError, text};

const MAX_DEPTH: usize = 32;
/// The bytes that anchors and aliases may copy. A few lines of aliases of aliases can stand for gigabytes.
const MAX_COPIED: usize = 64 << 20;

const QUOTE: &str = "put the value in quotes, as one that starts with a symbol must be";
/// Text copied from a web page has these, and YAML takes them for letters.
const NO_BREAK_SPACE: char = '\u{a0}';
const USE_PLAIN_SPACE: &str = "there is a no-break space here; type a plain one, or put the value in quotes";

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
    let mut reader = Reader {
        source: &source,
        events: Parser::new_from_str(&source),
        last_line: source.lines().count().max(1),
        anchors: HashMap::new(),
        copied: 0,
    };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root.unwrap_or(Item { line: 1, content: Content::Null })),
            (Event::DocumentStart(_), _) if root.is_none() => root = reader.item(0)?,
            (Event::DocumentStart(_), line) => return refuse(line, "a second document starts here; remove the ---"),
            _ => {}
        }
    }
}

struct Reader<'a> {
    source: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// The parser puts the end of the text on the line after this one.
    last_line: usize,
    anchors: HashMap<usize, Item>,
    copied: usize,
}

impl<'a> Reader<'a> {
    /// The next event, and its line.
    fn next(&mut self) -> Result<(Event<'a>, usize), ConfigError> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line().min(self.last_line))),
            Some(Err(error)) => Err(self.explain(&error)),
            None => Ok((Event::StreamEnd, self.last_line)),
        }
    }

    /// `None` at the end of a list or a map.
    fn item(&mut self, depth: usize) -> Result<Option<Item>, ConfigError> {
        let (event, line) = self.next()?;
        check_depth(depth, line)?;
        let (content, anchor) = match event {
            Event::Alias(anchor) => {
                let Some(item) = self.anchors.get(&anchor) else { return refuse(line, "an alias cannot hold itself") };
                return Ok(Some(Item { line, ..copy(item, depth, &mut self.copied)? }));
            }
            Event::Scalar(text, style, anchor, tag)
                if tag.as_ref().is_none_or(|tag| tag.is_yaml_core_schema() && tag.suffix == "str") =>
            {
                let is_plain = style == ScalarStyle::Plain && tag.is_none();
                if is_plain && text.contains(NO_BREAK_SPACE) {
                    return refuse(line, USE_PLAIN_SPACE);
                }
                let is_null = is_plain && ["", "~", "null", "Null", "NULL"].contains(&&*text);
                (if is_null { Content::Null } else { Content::Scalar(text.into_owned()) }, anchor)
            }
            Event::SequenceStart(anchor, None) => {
                let items = std::iter::from_fn(|| self.item(depth + 1).transpose());
                (Content::List(items.collect::<Result<_, _>>()?), anchor)
            }
            Event::MappingStart(anchor, None) => {
                let entries = std::iter::from_fn(|| self.entry(depth + 1).transpose());
                (Content::Map(entries.collect::<Result<_, _>>()?), anchor)
            }
            Event::Scalar(..) | Event::SequenceStart(..) | Event::MappingStart(..) => {
                return refuse(line, &format!("YAML takes a ! for a tag; {QUOTE}"));
            }
            _ => return Ok(None),
        };
        let item = Item { line, content };
        // The parser numbers anchors from 1.
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&item, depth, &mut self.copied)?);
        }
        Ok(Some(item))
    }

    fn entry(&mut self, depth: usize) -> Result<Option<(String, Item)>, ConfigError> {
        match self.item(depth)? {
            Some(Item { line, content: Content::Scalar(key) }) => {
                Ok(self.item(depth)?.map(|value| (key, Item { line, ..value })))
            }
            Some(Item { line, .. }) => refuse(line, "a key must be text; put it in quotes"),
            None => Ok(None),
        }
    }

    /// Puts the parser's complaint in terms of what to change.
    fn explain(&self, error: &ScanError) -> ConfigError {
        let says = |words: &str| error.info().contains(words);
        let mut before = (1..error.marker().line()).zip(self.source.lines()).filter(|(_, line)| text::is_content(line));
        let culprit = match () {
            // A missing colon shows only on the next line, and a first line that is indented at one that is not.
            _ if says("simple key") => before.last(),
            _ if says("<document start>") => before.next(),
            _ => None,
        };
        let line = culprit.map_or(error.marker().line(), |(number, _)| number).clamp(1, self.last_line);
        let text = self.source.lines().nth(line - 1).unwrap_or("");
        let fix = match () {
            _ if text.starts_with("```") => "this opens or closes a Markdown code block; remove it, and its twin",
            _ if text.contains(NO_BREAK_SPACE) => USE_PLAIN_SPACE,
            _ if says("<document start>") => "start every top-level line in the same column, as `key: value`",
            _ if says("quoted scalar") && says("escape") => "write a backslash twice, or use single quotes",
            _ if says("quoted scalar") => "close the quote",
            _ if says("comment") => "put a space before each #, and start a setting's line with `key:`",
            _ if says("flow") && text.contains("${") => "put ${VAR} in quotes inside [ ] and { }",
            _ if says("flow") || says("bracket") => {
                "check the commas and the closing bracket, and indent what is inside brackets deeper than its key"
            }
            _ if ["anchor", "alias", "tag", "unexpected character"].into_iter().any(says) => QUOTE,
            _ if says("simple key") => "write each setting as `key: value`",
            _ => "check the indentation, and that a space follows each key's colon",
        };
        // After a colon, the parser quotes the text.
        let complaint = error.info().split(": ").next().unwrap_or_default();
        ConfigError::new(Some(line), format!("this is not valid YAML ({complaint}); {fix}"))
    }
}

fn copy(item: &Item, depth: usize, copied: &mut usize) -> Result<Item, ConfigError> {
    check_depth(depth, item.line)?;
    *copied += size_of::<(String, Item)>();
    if *copied > MAX_COPIED {
        return refuse(item.line, "aliases of this come to over 64 MB; use fewer");
    }
    let content = match &item.content {
        Content::Null => Content::Null,
        Content::Scalar(text) => {
            *copied += text.len();
            Content::Scalar(text.clone())
        }
        Content::List(items) => {
            Content::List(items.iter().map(|item| copy(item, depth + 1, copied)).collect::<Result<_, _>>()?)
        }
        Content::Map(entries) => {
            let entry = |(key, value): &(String, Item)| {
                *copied += key.len();
                Ok((key.clone(), copy(value, depth + 1, copied)?))
            };
            Content::Map(entries.iter().map(entry).collect::<Result<_, _>>()?)
        }
    };
    Ok(Item { line: item.line, content })
}

fn check_depth(depth: usize, line: usize) -> Result<(), ConfigError> {
    if depth > MAX_DEPTH { refuse(line, &format!("this is nested over {MAX_DEPTH} levels deep")) } else { Ok(()) }
}

fn refuse<T>(line: usize, problem: &str) -> Result<T, ConfigError> {
    Err(ConfigError::new(Some(line), problem))
}
