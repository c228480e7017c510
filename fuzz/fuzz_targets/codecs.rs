//! No input makes `cjson`, `cmsgpack`, `struct` or a pattern panic, and what a codec writes it reads back the same.
//!
//! The input is a byte that chooses the script, a first argument, a line break and a second.

#![no_main]

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use ringway_fuzz::command::Table;
use ringway_fuzz::resp::{OwnedRequest, Protocol, ReplyScanner};
use ringway_fuzz::script::digest::Digest;
use ringway_fuzz::script::engine::{Dialect, Engine, Invocation, Limits};
use tokio::runtime::{Builder, Runtime};

const SAME: &str = "local function same(a, b)
    if type(a) ~= 'table' or type(b) ~= 'table' then return a == b or (a ~= a and b ~= b) end
    for key in pairs(b) do if type(key) ~= 'table' and a[key] == nil then return false end end
    for key, value in pairs(a) do if type(key) ~= 'table' and not same(value, b[key]) then return false end end
    return true
end
local function again(encode, decode, text)
    local ok, value = pcall(function() return decode(encode((decode(text)))) end)
    return ok and not same(value, decode(encode(value))) and {err = 'DIFFERS'} or value
end ";
const SCRIPTS: [&str; 5] = [
    "return again(cjson.encode, cjson.decode, ARGV[1])",
    "return again(cmsgpack.pack, cmsgpack.unpack, ARGV[1] .. ARGV[2])",
    "pcall(struct.size, ARGV[1]) return struct.pack(ARGV[1], struct.unpack(ARGV[1], ARGV[2]))",
    "for _ in ARGV[2]:gmatch(ARGV[1]) do end return {ARGV[2]:find(ARGV[1], -3)}",
    "return (ARGV[2]:gsub(ARGV[1], ARGV[2]))",
];

static TABLE: LazyLock<Table> = LazyLock::new(Table::default);
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::new(Limits { time: Duration::from_millis(200), ..Limits::default() }));

fuzz_target!(|data: &[u8]| {
    let Some((&choice, data)) = data.split_first() else { return };
    let mut arguments = data.splitn(2, |&byte| byte == b'\n').chain([&b""[..]]);
    let body = [SAME, SCRIPTS[usize::from(choice) % SCRIPTS.len()]].concat().into_bytes();
    let invocation = Invocation {
        digest: Digest::of(&body),
        body: body.into(),
        request: OwnedRequest::new([b"EVAL", &b""[..], b"0", arguments.next().unwrap(), arguments.next().unwrap()]),
        is_function: false,
        protocol: Protocol::Resp3,
        dialect: Dialect { version: [7, 0, 0], is_valkey: false },
        seed: 0,
    };
    let call = async |_, _, _| -> Result<_, Infallible> { panic!("no script calls Redis") };

    let reply = RUNTIME.block_on(ENGINE.run(invocation, None, &TABLE, call)).unwrap().into_raw();

    assert_eq!(ReplyScanner::default().scan(&reply), Ok(Some(reply.len())));
    assert_ne!(reply, b"-DIFFERS\r\n");
});
