//! Strings, and the types that are stored as strings.

use super::*;

#[rustfmt::skip]
pub const STRINGS: &[Spec] = &[
    row("append", 3, W, ONE, Keyed),
    row("decr", 2, W, ONE, Keyed),
    row("decrby", 3, W, ONE, Keyed),
    row("delex", -2, W, ONE, Keyed),
    row("delifeq", 3, W, ONE, Keyed),
    row("digest", 2, R | CACHE, ONE, Keyed),
    row("get", 2, R | CACHE, ONE, Keyed),
    row("getdel", 2, W, ONE, Keyed),
    row("getex", -2, W, ONE, Keyed),
    row("getrange", 4, R | CACHE, ONE, Keyed),
    row("getset", 3, W, ONE, Keyed),
    row("incr", 2, W, ONE, Keyed),
    row("incrby", 3, W, ONE, Keyed),
    row("incrbyfloat", 3, W, ONE, Keyed),
    row("increx", -2, W, ONE, Keyed),
    row("lcs", -3, R, TWO, Gather),
    row("mget", -2, R, ALL, Split(Split::Mget)),
    row("mset", -3, W, PAIRS, Split(Split::Mset)),
    row("msetex", -4, W, COUNTED_PAIRS, Msetex),
    row("msetnx", -3, W, PAIRS, Msetnx),
    row("psetex", 4, W, ONE, Keyed),
    row("set", -3, W, ONE, Keyed),
    row("setex", 4, W, ONE, Keyed),
    row("setnx", 3, W, ONE, Keyed),
    row("setrange", 4, W, ONE, Keyed),
    row("stralgo", -2, R, STRALGO, Gather),
    row("strlen", 2, R | CACHE, ONE, Keyed),
    row("substr", 4, R | CACHE, ONE, Keyed),
];

#[rustfmt::skip]
pub const BITMAPS: &[Spec] = &[
    row("bitcount", -2, R | CACHE, ONE, Keyed),
    row("bitfield", -2, W, ONE, Keyed),
    row("bitfield_ro", -2, R | CACHE, ONE, Keyed),
    row("bitop", -4, W, BITOP, Gather),
    row("bitpos", -3, R | CACHE, ONE, Keyed),
    row("getbit", 3, R | CACHE, ONE, Keyed),
    row("setbit", 4, W, ONE, Keyed),
];

#[rustfmt::skip]
pub const HYPERLOGLOGS: &[Spec] = &[
    row("pfadd", -2, W, ONE, Keyed),
    row("pfcount", -2, R, ALL, Gather),
    refused("pfdebug", -3, DEBUGGING),
    row("pfmerge", -2, W, STORE_ALL, Gather),
    refused("pfselftest", 1, DEBUGGING),
];
