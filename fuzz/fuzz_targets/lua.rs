//! The analysis reads whatever Lua compiles, and no source makes it panic.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use mlua::Lua;
use mlua::chunk::ChunkMode;
use ringway_fuzz::command::Table;
use ringway_fuzz::resp::OwnedRequest;
use ringway_fuzz::script::analysis::Analysis;
use ringway_fuzz::script::params::Params;
use ringway_fuzz::script::syntax;

static TABLE: LazyLock<Table> = LazyLock::new(Table::default);

thread_local! {
    static LUA: Lua = Lua::new();
}

fuzz_target!(|source: &[u8]| {
    let request = OwnedRequest::new(["EVAL", "", "1", "key", "argument"]);
    for is_library in [false, true] {
        let analysis = Analysis::new(source, is_library, &TABLE);
        analysis.footprint(Some(b"get")).keys(Params::of(request.view()).unwrap(), |_| {});
    }
    // A longer source can nest more deeply than the reader follows, and Lua takes a NUL for part of some tokens.
    if source.len() < 100
        && !source.contains(&0)
        && LUA.with(|lua| lua.load(source).set_mode(ChunkMode::Text).into_function().is_ok())
    {
        assert!(syntax::parse(source).is_ok());
    }
});
