//! Which arguments are keys, and which of those are written.

use super::{marked_keys, request, words};
use crate::command::{StreamRead, Table};
use crate::resp::OwnedRequest;

fn check(cases: &[(&str, &str)]) {
    let table = Table::default();
    for (line, keys) in cases {
        assert_eq!(marked_keys(&table, line), *keys, "{line}");
    }
}

#[test]
fn only_the_keys_that_change_are_written() {
    check(&[
        ("GET a", "a"),
        ("SET a 1", "a!"),
        ("MSET a 1 b 2", "a! b!"),
        ("LCS a b LEN", "a b"),
        ("COPY a b DB 1", "a b!"),
        ("LMOVE a b LEFT LEFT", "a! b!"),
        ("BLPOP a b 0", "a! b!"),
        ("BITOP AND a b c", "a! b c"),
        ("PFCOUNT a b", "a b"),
        ("PFMERGE a", "a!"),
        ("SUNIONSTORE a a b", "a! a b"),
        ("ZRANGESTORE a b 0 -1", "a! b"),
        ("ZUNIONSTORE a 2 b c WEIGHTS 1 2", "a! b c"),
        ("SORT a", "a"),
        ("EVAL s 2 a b c", "a! b!"),
        ("EVAL_RO s 2 a b c", "a b"),
        ("XREADGROUP GROUP g c STREAMS a >", "a!"),
        ("XGROUP CREATE a g $", "a!"),
        ("LIMIT.PEEK a 1 1", "a"),
        ("LOCK.RELEASE a t", "a!"),
    ]);
}

#[test]
fn a_value_spelt_like_a_keyword_is_a_value() {
    check(&[
        ("XREADGROUP COUNT 1 GROUP streams streams STREAMS a 1", "a!"),
        ("XREADGROUP GROUP g block CLAIM 5 STREAMS streams count > >", "streams! count!"),
        ("SORT store BY store GET store", "store"),
        ("SORT_RO a STORE b", "a"),
        ("GEORADIUSBYMEMBER a store 1 m ASC", "a"),
        ("STRALGO LCS STRINGS keys b LEN", ""),
    ]);
}

#[test]
fn channels_are_not_keys() {
    check(&[("SPUBLISH a m", ""), ("SSUBSCRIBE a b", ""), ("SUNSUBSCRIBE a", ""), ("PUBLISH a m", "")]);
}

#[test]
fn a_count_that_does_not_fit_yields_none_of_its_keys() {
    check(&[
        ("EVAL s 0 a", ""),
        ("EVAL s 3 a b", ""),
        ("EVAL s -1 a", ""),
        ("ZUNION 9223372036854775807 a", ""),
        ("MSETEX 9223372036854775807 a 1", ""),
        ("ZUNIONSTORE a two b c", "a!"),
        ("XREAD STREAMS a b 0", ""),
        ("SORT a STORE", "a"),
    ]);
}

#[test]
fn a_stream_read_blocks_exactly_when_a_node_would() {
    let block = |line| StreamRead::parse(request(line).view()).unwrap().block;
    assert_eq!(block("XREAD COUNT 1 STREAMS block 0"), None);
    assert_eq!(block("XREADGROUP GROUP block block STREAMS a >"), None);
    assert_eq!(block("XREAD BLOCK 1 block 2 STREAMS a 0"), Some(4));
    assert_eq!(block("XREAD BLOCK\0? 0 STREAMS a 0"), Some(2));
}

#[test]
fn keys_are_in_range_whatever_the_arguments() {
    const WORDS: [&str; 14] = [
        "0",
        "1",
        "2",
        "3",
        "-1",
        "9223372036854775807",
        "",
        "streams",
        "store",
        "group",
        "block",
        "keys",
        "limit",
        "a",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for spec in Table::default().specs().filter(|spec| !spec.sole_key && !spec.key_specs.is_empty()) {
        for _ in 0..200 {
            let mut arguments = words(spec);
            arguments.extend((0..random.usize(..10)).map(|_| WORDS[random.usize(..WORDS.len())].to_owned()));
            let request = OwnedRequest::new(&arguments);
            let keys: Vec<_> = spec.keys(request.view()).collect();
            assert_eq!(spec.keys(request.view()).len(), keys.len());
            assert!(keys.is_sorted_by(|a, b| a < b), "{arguments:?}");
            assert!(keys.iter().all(|index| (1..arguments.len()).contains(index)), "{arguments:?}");
        }
    }
}
