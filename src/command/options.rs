//! The grammars of commands whose keys come among their options, and other quirks of arguments.
//!
//! Each follows the server's parser and not its `COMMAND GETKEYS`, which can mistake a value for a keyword. A word
//! that is not known here is passed over, since a newer server may know it.

use crate::resp::Request;

/// Whether a node takes the argument at `index` for the keyword `word`.
///
/// Redis compares options as C strings, so `STORE` followed by a NUL and anything at all is still `STORE`.
pub fn is_option(request: Request<'_>, index: usize, word: &str) -> bool {
    request
        .arg(index)
        .split_at_checked(word.len())
        .is_some_and(|(head, tail)| head.eq_ignore_ascii_case(word.as_bytes()) && matches!(tail, [] | [0, ..]))
}

/// The layout of an XREAD or an XREADGROUP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamRead {
    /// The index of the timeout of the last BLOCK, which is the one that counts.
    pub block: Option<usize>,
    /// The index of the first key.
    pub first_key: usize,
    /// The number of keys. As many IDs follow them.
    pub streams: usize,
}

impl StreamRead {
    /// `None` if there are no streams or they do not pair with IDs. A node rejects that without blocking.
    pub fn parse(request: Request<'_>) -> Option<Self> {
        let mut block = None;
        for index in keywords(request, 1, &[("GROUP", 2), ("BLOCK", 1), ("COUNT", 1), ("CLAIM", 1)]) {
            if is_option(request, index, "BLOCK") {
                block = Some(index + 1);
            } else if is_option(request, index, "STREAMS") {
                let rest = request.len() - index - 1;
                let read = Self { block, first_key: index + 1, streams: rest / 2 };
                return (rest > 0 && rest.is_multiple_of(2)).then_some(read);
            }
        }
        None
    }
}

/// The index of SORT's destination. Of several, only the last is written.
pub fn sort_store(request: Request<'_>) -> Option<usize> {
    keywords(request, 2, &[("LIMIT", 2), ("BY", 1), ("GET", 1), ("STORE", 1)])
        .filter(|&index| is_option(request, index, "STORE"))
        .last()
        .map(|index| index + 1)
}

/// The index of GEORADIUS's destination. Of several, only the last is written.
pub fn geo_store(request: Request<'_>, first_option: usize) -> Option<usize> {
    keywords(request, first_option, &[("COUNT", 1), ("STORE", 1), ("STOREDIST", 1)])
        .filter(|&index| is_option(request, index, "STORE") || is_option(request, index, "STOREDIST"))
        .last()
        .map(|index| index + 1)
}

/// The index of the first of STRALGO's two keys, unless it compares literal strings.
pub fn stralgo_keys(request: Request<'_>) -> Option<usize> {
    keywords(request, 2, &[("STRINGS", 2), ("MINMATCHLEN", 1)])
        .find(|&index| is_option(request, index, "KEYS"))
        .map(|index| index + 1)
}

/// The indexes from `first` on that hold a keyword, given how many values follow each keyword that has any.
fn keywords<'a>(request: Request<'a>, first: usize, values: &'a [(&str, usize)]) -> impl Iterator<Item = usize> + 'a {
    std::iter::successors(Some(first), move |&index| {
        let known = values.iter().find(|(word, _)| is_option(request, index, word));
        Some(index + 1 + known.map_or(0, |&(_, count)| count))
    })
    .take_while(move |&index| index < request.len())
}

/// RESTORE's TTL for a key with this PTTL, or `None` if the key is gone. To RESTORE zero means for ever, which would
/// make a lock in its last millisecond permanent.
pub fn restore_ttl(pttl: i64) -> Option<i64> {
    match pttl {
        -1 => Some(0),
        0.. => Some(pttl.max(1)),
        _ => None,
    }
}
