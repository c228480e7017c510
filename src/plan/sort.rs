//! SORT, whose BY and GET patterns reach keys that only its input can tell.

use super::spread::Spread;
use crate::command::{Command, is_option};
use crate::error::Usage;
use crate::glob::Glob;
use crate::topology::Topology;

#[derive(Default)]
pub struct Options<'a> {
    pub by: Option<&'a [u8]>,
    pub keeps_order: bool,
    pub is_alpha: bool,
    pub is_descending: bool,
    pub limit: Option<[i64; 2]>,
    pub gets: Vec<&'a [u8]>,
    pub store: Option<&'a [u8]>,
}

/// Which keys a SORT looks up, besides those that it names.
#[derive(PartialEq, Eq)]
pub enum Lookups {
    None,
    /// Only keys with the token of its input.
    Token,
    Any,
}

impl<'a> Options<'a> {
    pub fn of(command: Command<'a>) -> Result<Self, Usage> {
        let (mut options, mut index, request) = (Self::default(), 2, command.request);
        while index < request.len() {
            let is = |word, values: usize| is_option(request, index, word) && index + values < request.len();
            let (value, mut values) = (command.arg(index + 1), 1);
            if is("ASC", 0) || is("DESC", 0) {
                (options.is_descending, values) = (is("DESC", 0), 0);
            } else if is("ALPHA", 0) {
                (options.is_alpha, values) = (true, 0);
            } else if is("LIMIT", 2) {
                let number = |offset| request.int(index + offset).ok_or(Usage::NotAnInteger);
                (options.limit, values) = (Some([number(1)?, number(2)?]), 2);
            } else if is("STORE", 1) && command.spec.name == "sort" {
                options.store = Some(value);
            } else if is("BY", 1) {
                options.by = Some(value);
                options.keeps_order |= substitute(value, b"").is_none();
            } else if is("GET", 1) {
                options.gets.push(value);
            } else {
                return Err(Usage::Syntax);
            }
            index += 1 + values;
        }
        Ok(options)
    }

    /// The patterns that look keys up.
    fn patterns(&self) -> impl Iterator<Item = &'a [u8]> {
        self.by.iter().chain(&self.gets).copied().filter(|pattern| star(pattern).is_some())
    }
}

/// One with a mistake in its options is refused before it looks anything up.
pub fn lookups(command: Command, topology: &Topology) -> Lookups {
    let (options, token) =
        (Options::of(command).unwrap_or_default(), topology.ring().token(command.db, command.arg(1)));
    options.patterns().fold(Lookups::None, |so_far, pattern| {
        let stays = so_far != Lookups::Any && token_of_pattern(command.db, pattern, topology) == Some(token);
        if stays { Lookups::Token } else { Lookups::Any }
    })
}

pub fn spread(command: Command, topology: &Topology) -> Spread {
    match lookups(command, topology) {
        Lookups::None | Lookups::Token => Spread::of_command(topology.ring(), command),
        Lookups::Any if topology.nodes().len() == 1 => Spread::Node(0),
        Lookups::Any => Spread::Nodes,
    }
}

/// The key that `pattern` names for an element, and its `->field` if it has one.
pub fn substitute<'a>(pattern: &'a [u8], element: &[u8]) -> Option<(Vec<u8>, Option<&'a [u8]>)> {
    let (head, tail) = pattern.split_at(star(pattern)?);
    let searched = tail.split(|&byte| byte == 0).next()?;
    let arrow = memchr::memmem::find(searched, b"->").filter(|arrow| arrow + 2 < searched.len());
    Some(([head, element, &tail[1..arrow.unwrap_or(tail.len())]].concat(), arrow.map(|arrow| &tail[arrow + 2..])))
}

/// Redis searches a pattern as a C string.
fn star(pattern: &[u8]) -> Option<usize> {
    pattern.iter().take_while(|&&byte| byte != 0).position(|&byte| byte == b'*')
}

/// The token of every key that `pattern` can name, if what comes before its `*` settles that.
fn token_of_pattern<'a>(db: u32, pattern: &'a [u8], topology: &'a Topology) -> Option<&'a [u8]> {
    let head = &pattern[..star(pattern)?];
    let token = topology.ring().token(db, head);
    let could_differ = |glob: &String| {
        let glob = Glob::new(glob.as_bytes());
        let literal = glob.literal_prefix();
        let decided = glob.as_bytes().strip_suffix(b"*") == Some(literal) && head.starts_with(literal);
        !decided && (head.starts_with(literal) || literal.starts_with(head))
    };
    let settled = token != head && !topology.settings().groups.values().flatten().any(could_differ);
    (settled || topology.ring().whole_database(db).is_some()).then_some(token)
}
