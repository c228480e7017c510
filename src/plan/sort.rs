//! SORT, whose BY and GET patterns reach keys that only its input can tell.

use super::spread::Spread;
use crate::command::{Command, is_option};
use crate::glob::Glob;
use crate::topology::Topology;

/// The indexes of the patterns that look keys up.
pub fn patterns(command: Command) -> Vec<usize> {
    let (mut found, mut index) = (Vec::new(), 2);
    while index < command.request.len() {
        let is = |word| is_option(command.request, index, word);
        let looks_up = is("BY") || is("GET");
        let values = if is("LIMIT") { 2 } else { usize::from(looks_up || is("STORE")) };
        if looks_up && star(command.arg(index + 1)).is_some() {
            found.push(index + 1);
        }
        index += 1 + values;
    }
    found
}

pub fn spread(command: Command, topology: &Topology) -> Spread {
    let token = topology.ring().token(command.db, command.arg(1));
    if patterns(command).iter().all(|&index| token_of_pattern(command.db, command.arg(index), topology) == Some(token))
    {
        Spread::of_command(topology.ring(), command)
    } else if topology.nodes().len() == 1 {
        Spread::Node(0)
    } else {
        Spread::Nodes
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
