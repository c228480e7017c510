//! Streams and channels.

use super::*;

#[rustfmt::skip]
pub const STREAMS: &[Spec] = &[
    row("xack", -4, W, ONE, Keyed),
    row("xackdel", -6, W, ONE, Keyed),
    row("xadd", -5, W | WAKES, ONE, Keyed),
    row("xautoclaim", -6, W, ONE, Keyed),
    row("xcfgset", -2, W, ONE, Keyed),
    row("xclaim", -6, W, ONE, Keyed),
    row("xdel", -3, W, ONE, Keyed),
    row("xdelex", -5, W, ONE, Keyed),
    container("xgroup"),
    row("xgroup|create", -5, W, SECOND, Keyed),
    row("xgroup|createconsumer", 5, W, SECOND, Keyed),
    row("xgroup|delconsumer", 5, W, SECOND, Keyed),
    row("xgroup|destroy", 4, W, SECOND, Keyed),
    row("xgroup|help", 2, 0, NONE, AnyNode),
    row("xgroup|setid", -5, W, SECOND, Keyed),
    row("xidmprecord", 5, W, ONE, Keyed),
    container("xinfo"),
    row("xinfo|consumers", 4, R, SECOND, Keyed),
    row("xinfo|groups", 3, R, SECOND, Keyed),
    row("xinfo|help", 2, 0, NONE, AnyNode),
    row("xinfo|stream", -3, R, SECOND, Keyed),
    row("xlen", 2, R | CACHE, ONE, Keyed),
    row("xnack", -7, W, ONE, Keyed),
    row("xpending", -3, R, ONE, Keyed),
    row("xrange", -4, R | CACHE, ONE, Keyed),
    row("xread", -4, R, AFTER_STREAMS, Xread),
    row("xreadgroup", -7, W, AFTER_STREAMS, Xread),
    row("xrevrange", -4, R | CACHE, ONE, Keyed),
    row("xsetid", -3, W, ONE, Keyed),
    row("xtrim", -4, W, ONE, Keyed),
];

#[rustfmt::skip]
pub const PUBSUB: &[Spec] = &[
    row("psubscribe", -2, SUBSCRIBED, NONE, PubSub(PubSub::Psubscribe)),
    row("publish", 3, WAKES, NONE, PubSub(PubSub::Publish)),
    container("pubsub"),
    row("pubsub|channels", -2, 0, NONE, PubSub(PubSub::Channels)),
    row("pubsub|help", 2, 0, NONE, AnyNode),
    row("pubsub|numpat", 2, 0, NONE, PubSub(PubSub::Numpat)),
    row("pubsub|numsub", -2, 0, NONE, PubSub(PubSub::Numsub)),
    row("pubsub|shardchannels", -2, 0, NONE, PubSub(PubSub::Shardchannels)),
    row("pubsub|shardnumsub", -2, 0, NONE, PubSub(PubSub::Shardnumsub)),
    row("punsubscribe", -1, SUBSCRIBED, NONE, PubSub(PubSub::Punsubscribe)),
    row("spublish", 3, WAKES, NONE, PubSub(PubSub::Spublish)),
    row("ssubscribe", -2, SUBSCRIBED, NONE, PubSub(PubSub::Ssubscribe)),
    row("subscribe", -2, SUBSCRIBED, NONE, PubSub(PubSub::Subscribe)),
    row("sunsubscribe", -1, SUBSCRIBED, NONE, PubSub(PubSub::Sunsubscribe)),
    row("unsubscribe", -1, SUBSCRIBED, NONE, PubSub(PubSub::Unsubscribe)),
];
