//! The commands of Redis's and Valkey's common modules, which are served once a node lists them.
//!
//! What a module declares cannot be trusted: most name argument 1 as the only key of every command, even of `JSON.MGET`
//! and `CMS.MERGE`, and Search names its index there. The arities here are the least, and a node's own take their place.

use super::*;

/// The rows, under the names that the modules have in `docs/commands.md`.
pub const MODULES: &[(&str, &[Spec])] = &[
    ("JSON", JSON),
    ("Bloom and cuckoo filters", FILTERS),
    ("Count-min sketches, top-k and t-digests", SKETCHES),
    ("Time series", TIME_SERIES),
    ("Search", SEARCH),
];

/// A command of Search that has no row is about an index, whatever keys it declares.
pub const SEARCH_PREFIX: &str = "ft.";

/// The spec for the requests of this command that may block.
pub const BLOCKING_READ: Spec =
    refused("ts.read", -6, "with BLOCK it would stall a link that other clients share; poll without BLOCK");

const TRIPLES: &[KeySpec] = &[target(range(1, -1, 3))];

#[rustfmt::skip]
const JSON: &[Spec] = &[
    write("json.arrappend"), read("json.arrindex"), write("json.arrinsert"), read("json.arrlen"), write("json.arrpop"),
    write("json.arrtrim"), write("json.clear"), write("json.del"), write("json.forget"), read("json.get"),
    write("json.merge"), write("json.numincrby"), write("json.nummultby"), write("json.numpowby"), read("json.objkeys"),
    read("json.objlen"), read("json.resp"), write("json.set"), write("json.strappend"), read("json.strlen"),
    write("json.toggle"), read("json.type"),
    row("json.mget", -3, R, ALL_BUT_LAST, Keyed),
    row("json.mset", -4, W, TRIPLES, Keyed),
    container("json.debug"),
    row("json.debug|depth", -3, R, SECOND, Keyed),
    row("json.debug|fields", -3, R, SECOND, Keyed),
    row("json.debug|memory", -3, R, SECOND, Keyed),
    row("json.debug|help", -2, 0, NONE, AnyNode),
];

#[rustfmt::skip]
const FILTERS: &[Spec] = &[
    write("bf.add"), read("bf.card"), read("bf.debug"), read("bf.exists"), read("bf.info"), write("bf.insert"),
    write("bf.load"), write("bf.loadchunk"), write("bf.madd"), read("bf.mexists"), write("bf.reserve"),
    read("bf.scandump"),
    write("cf.add"), write("cf.addnx"), read("cf.count"), read("cf.debug"), write("cf.del"), read("cf.exists"),
    read("cf.info"), write("cf.insert"), write("cf.insertnx"), write("cf.loadchunk"), read("cf.mexists"),
    write("cf.reserve"), read("cf.scandump"),
    // It is declared read-only, and rewrites the filter.
    write("cf.compact"),
];

#[rustfmt::skip]
const SKETCHES: &[Spec] = &[
    write("cms.incrby"), read("cms.info"), write("cms.initbydim"), write("cms.initbyprob"), read("cms.query"),
    row("cms.merge", -4, W, STORE_COUNTED, Keyed),
    write("topk.add"), read("topk.count"), write("topk.incrby"), read("topk.info"), read("topk.list"),
    read("topk.query"), write("topk.reserve"),
    write("tdigest.add"), read("tdigest.byrank"), read("tdigest.byrevrank"), read("tdigest.cdf"),
    write("tdigest.create"), read("tdigest.info"), read("tdigest.max"), read("tdigest.min"), read("tdigest.quantile"),
    read("tdigest.rank"), write("tdigest.reset"), read("tdigest.revrank"), read("tdigest.trimmed_mean"),
    row("tdigest.merge", -4, W, STORE_COUNTED, Keyed),
];

#[rustfmt::skip]
const TIME_SERIES: &[Spec] = &[
    write("ts.add"), write("ts.alter"), write("ts.create"), write("ts.decrby"), write("ts.del"), read("ts.get"),
    write("ts.incrby"), read("ts.info"), read("ts.range"), read("ts.read"), read("ts.revrange"),
    // A rule is recorded in both series.
    row("ts.createrule", -6, W, TWO, Keyed),
    row("ts.deleterule", 3, W, TWO, Keyed),
    row("ts.madd", -4, W, TRIPLES, Keyed),
    row("ts.nrange", -5, R, COUNTED, Keyed),
    row("ts.nrevrange", -5, R, COUNTED, Keyed),
    node_wide("ts.mget", R), node_wide("ts.mrange", R), node_wide("ts.mrevrange", R), node_wide("ts.queryindex", R),
    node_wide("ts.querylabels", R),
];

#[rustfmt::skip]
const SEARCH: &[Spec] = &[
    // A dictionary of suggestions is an ordinary key.
    write("ft.sugadd"), write("ft.sugdel"), read("ft.sugget"), read("ft.suglen"),
    node_wide("ft._list", R), node_wide("ft.aggregate", R), node_wide("ft.aliasadd", W), node_wide("ft.aliasdel", W),
    node_wide("ft.aliasupdate", W), node_wide("ft.alter", W), node_wide("ft.create", W), node_wide("ft.cursor", R),
    node_wide("ft.dictadd", W), node_wide("ft.dictdel", W), node_wide("ft.dictdump", R), node_wide("ft.dropindex", W),
    node_wide("ft.explain", R), node_wide("ft.explaincli", R), node_wide("ft.hybrid", R), node_wide("ft.info", R),
    node_wide("ft.profile", R), node_wide("ft.search", R), node_wide("ft.spellcheck", R), node_wide("ft.syndump", R),
    node_wide("ft.synupdate", W), node_wide("ft.tagvals", R),
    refused("ft.config", -1, CHANGES_NODE),
    refused("ft.internal_update", -1, CHANGES_NODE),
    refused("ft._debug", -1, DEBUGGING),
    refused("ft.debug", -1, DEBUGGING),
];

const fn read(name: &'static str) -> Spec {
    row(name, -2, R, ONE, Keyed)
}

const fn write(name: &'static str) -> Spec {
    row(name, -2, W, ONE, Keyed)
}

const fn node_wide(name: &'static str, access: u16) -> Spec {
    row(name, -1, access | UNCHECKED, NONE, NodeWide)
}
