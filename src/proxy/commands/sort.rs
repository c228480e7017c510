//! SORT, whose BY and GET patterns reach keys that only its input can tell.

use super::gather::{Scratch, too_large};
use super::placing::{self, Spread};
use crate::command::is_option;
use crate::glob::Glob;
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::{Call, request};

/// What a key that is looked up costs: so many copies of its name in the commands that fetch it, and so many bytes more.
const LOOKUP_COPIES: usize = 4;
const LOOKUP_OVERHEAD: usize = 256;

pub fn serve(call: Call) -> Outcome<Action> {
    let patterns = patterns(call);
    let token = call.token(call.arg(1));
    let spread = if patterns.iter().all(|&index| token_of_pattern(call, call.arg(index)) == Some(token)) {
        Spread::of_keys(call)
    } else if call.routes.nodes.len() == 1 {
        Spread::Node(0)
    } else {
        Spread::Nodes
    };
    Ok(match placing::judge(call, spread, true)? {
        Some(node) => Action::Forward(node),
        None => call.in_steps(async move |call| across_nodes(call, patterns).await),
    })
}

async fn across_nodes(call: Call<'_>, mut renamed: Vec<usize>) -> Outcome {
    let (key, source) = (call.arg(1), call.locate(call.arg(1)));
    let mut scratch = Scratch::new(call.keys().last().map_or(source, |stored| call.locate(stored)), false);
    let mut reads = Scratch::reads(key).to_vec();
    if !renamed.is_empty() {
        reads.push(request(&[call.arg(0), key, b"BY", b"nosort"]));
    }
    let reply = call.ask_atomically(source, &reads).await?;
    let mut replies = reply.frame().items();
    if let (Some(dump), Some(ttl)) = (replies.next(), replies.next()) {
        scratch.add(call, source, key, dump, ttl)?;
    }
    let elements = replies.flat_map(|elements| elements.items()).filter_map(|element| element.bytes());
    let looked_up = |element| renamed.iter().filter_map(move |&index| substitute(call.arg(index), element));
    let (mut keys, mut size, limits) = (Vec::new(), 0, call.worker().settings().request_limits);
    for key in elements.flat_map(looked_up) {
        size += LOOKUP_COPIES * key.len() + LOOKUP_OVERHEAD;
        // The UNLINK of the copies has three arguments more.
        if size > limits.size || keys.len() + 3 >= limits.arguments {
            return Err(too_large(call));
        }
        keys.push(key);
    }
    scratch.fetch(call, keys.iter().map(Vec::as_slice).filter(|other| *other != key)).await?;
    renamed.push(1);
    scratch.run(call, &renamed).await
}

/// The indexes of the patterns that look keys up.
fn patterns(call: Call) -> Vec<usize> {
    let (mut found, mut index) = (Vec::new(), 2);
    while index < call.request.len() {
        let is = |word| is_option(call.request, index, word);
        let looks_up = is("BY") || is("GET");
        let values = if is("LIMIT") { 2 } else { usize::from(looks_up || is("STORE")) };
        if looks_up && star(call.arg(index + 1)).is_some() {
            found.push(index + 1);
        }
        index += 1 + values;
    }
    found
}

/// Redis searches a pattern as a C string.
fn star(pattern: &[u8]) -> Option<usize> {
    pattern.iter().take_while(|&&byte| byte != 0).position(|&byte| byte == b'*')
}

/// The key that `pattern` names for an element, without any `->field`.
fn substitute(pattern: &[u8], element: &[u8]) -> Option<Vec<u8>> {
    let (head, tail) = pattern.split_at(star(pattern)?);
    let searched = tail.split(|&byte| byte == 0).next()?;
    let arrow = memchr::memmem::find(searched, b"->").filter(|arrow| arrow + 2 < searched.len());
    Some([head, element, &tail[1..arrow.unwrap_or(tail.len())]].concat())
}

/// The token of every key that `pattern` can name, if what comes before its `*` settles that.
fn token_of_pattern<'a>(call: Call<'a>, pattern: &'a [u8]) -> Option<&'a [u8]> {
    let head = &pattern[..star(pattern)?];
    let token = call.token(head);
    let could_differ = |glob: &String| {
        let glob = Glob::new(glob.as_bytes());
        let literal = glob.literal_prefix();
        let decided = glob.as_bytes().strip_suffix(b"*") == Some(literal) && head.starts_with(literal);
        !decided && (head.starts_with(literal) || literal.starts_with(head))
    };
    let settled = token != head && !call.routes.topology.settings().groups.values().flatten().any(could_differ);
    (settled || call.routes.ring().whole_database(call.db()).is_some()).then_some(token)
}
