//! Sorted sets, and the indexes of places and of vectors.

use super::*;

#[rustfmt::skip]
pub const SORTED_SETS: &[Spec] = &[
    row("bzmpop", -5, W, COUNTED_SECOND, Block(Block::Bzmpop)),
    row("bzpopmax", -3, W, ALL_BUT_LAST, Block(Block::Bzpopmax)),
    row("bzpopmin", -3, W, ALL_BUT_LAST, Block(Block::Bzpopmin)),
    row("zadd", -4, W | WAKES, ONE, Keyed),
    row("zcard", 2, R | CACHE, ONE, Keyed),
    row("zcount", 4, R | CACHE, ONE, Keyed),
    row("zdiff", -3, R, COUNTED, Gather),
    row("zdiffstore", -4, W | WAKES, STORE_COUNTED, Gather),
    row("zincrby", 4, W | WAKES, ONE, Keyed),
    row("zinter", -3, R, COUNTED, Gather),
    row("zintercard", -3, R, COUNTED, Gather),
    row("zinterstore", -4, W | WAKES, STORE_COUNTED, Gather),
    row("zlexcount", 4, R | CACHE, ONE, Keyed),
    row("zmpop", -4, W, COUNTED, Pop),
    row("zmscore", -3, R | CACHE, ONE, Keyed),
    row("zpopmax", -2, W, ONE, Keyed),
    row("zpopmin", -2, W, ONE, Keyed),
    row("zrandmember", -2, R, ONE, Keyed),
    row("zrange", -4, R | CACHE, ONE, Keyed),
    row("zrangebylex", -4, R | CACHE, ONE, Keyed),
    row("zrangebyscore", -4, R | CACHE, ONE, Keyed),
    row("zrangestore", -5, W | WAKES, STORE_ONE, Gather),
    row("zrank", -3, R | CACHE, ONE, Keyed),
    row("zrem", -3, W, ONE, Keyed),
    row("zremrangebylex", 4, W, ONE, Keyed),
    row("zremrangebyrank", 4, W, ONE, Keyed),
    row("zremrangebyscore", 4, W, ONE, Keyed),
    row("zrevrange", -4, R | CACHE, ONE, Keyed),
    row("zrevrangebylex", -4, R | CACHE, ONE, Keyed),
    row("zrevrangebyscore", -4, R | CACHE, ONE, Keyed),
    row("zrevrank", -3, R | CACHE, ONE, Keyed),
    row("zscan", -3, R, ONE, Keyed),
    row("zscore", 3, R | CACHE, ONE, Keyed),
    row("zunion", -3, R, COUNTED, Gather),
    row("zunionstore", -4, W | WAKES, STORE_COUNTED, Gather),
];

#[rustfmt::skip]
pub const GEO: &[Spec] = &[
    row("geoadd", -5, W | WAKES, ONE, Keyed),
    row("geodist", -4, R | CACHE, ONE, Keyed),
    row("geohash", -2, R | CACHE, ONE, Keyed),
    row("geopos", -2, R | CACHE, ONE, Keyed),
    row("georadius", -6, W | WAKES, GEORADIUS, Gather),
    row("georadius_ro", -6, R | CACHE, ONE, Keyed),
    row("georadiusbymember", -5, W | WAKES, GEORADIUSBYMEMBER, Gather),
    row("georadiusbymember_ro", -5, R | CACHE, ONE, Keyed),
    row("geosearch", -7, R | CACHE, ONE, Keyed),
    row("geosearchstore", -8, W | WAKES, STORE_ONE, Gather),
];

#[rustfmt::skip]
pub const VECTOR_SETS: &[Spec] = &[
    row("vadd", -5, W, ONE, Keyed),
    row("vcard", 2, R, ONE, Keyed),
    row("vdim", 2, R, ONE, Keyed),
    row("vemb", -3, R, ONE, Keyed),
    row("vgetattr", 3, R, ONE, Keyed),
    row("vinfo", 2, R, ONE, Keyed),
    row("vismember", 3, R, ONE, Keyed),
    row("vlinks", -3, R, ONE, Keyed),
    row("vrandmember", -2, R, ONE, Keyed),
    row("vrange", -4, R, ONE, Keyed),
    row("vrem", 3, W, ONE, Keyed),
    row("vsetattr", 4, W, ONE, Keyed),
    row("vsim", -4, R, ONE, Keyed),
];
