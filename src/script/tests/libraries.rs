//! The libraries that are written in Rust, against a real server's, on seeded random input.

use fastrand::Rng;

use super::rig::{Rig, eval, quoted};
use crate::resp::Protocol;

/// Spells out values exactly, since a reply would round numbers and end at a nil.
const SHOW: &str = "local function show(value)
    if type(value) == 'number' then return value ~= value and 'nan' or string.format('%.17g', value) end
    if type(value) ~= 'table' then return type(value) .. ' ' .. tostring(value) end
    local parts = {}
    for key, item in pairs(value) do parts[#parts + 1] = show(key) .. '=' .. show(item) end
    table.sort(parts)
    return '{' .. table.concat(parts, ',') .. '}'
end
local function all(...) return select('#', ...) .. show({...}) end";

/// Checks that each expression has the same results or the same error, and that a fair share have results.
#[track_caller]
fn agree_on(mut expression: impl FnMut(&mut Rng) -> String) {
    let (mut rig, mut rng, mut errors) = (Rig::start(), Rng::with_seed(1), 0);
    for _ in 0..800 {
        let script = format!("{SHOW} return all({})", expression(&mut rng));
        let reply = rig.agree_in(&eval(&script, "0"), Protocol::Resp2);
        assert!(!reply.frame().is_error("ERR Error compiling"), "{script}");
        errors += usize::from(reply.frame().error().is_some());
    }
    assert!(errors < 600, "{errors} of 800 failed");
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Up to `most` of the pieces, which are given between `|`.
fn pieces(rng: &mut Rng, most: usize, choices: &str) -> String {
    let choices = Vec::from_iter(choices.split('|'));
    (0..rng.usize(..=most)).map(|_| pick(rng, &choices)).collect()
}

fn number(rng: &mut Rng) -> String {
    match rng.u8(..6) {
        0 => rng.i32(-40..300).to_string(),
        1 => format!("({}2^{} + {})", pick(rng, &["", "-"]), rng.u8(..64), rng.i8(-1..=1)),
        2 => format!("{}e{}", rng.i32(-9999..9999), rng.i32(-25..15)),
        3 => format!("{}/{}", rng.i32(..), rng.u16(1..)),
        4 => format!("{}.5", rng.i16(..)),
        _ => pick(rng, &["1/0", "-1/0", "1e308", "5e-324", "0.1", "1e15", "123456789012345", "0.0001"]).into(),
    }
}

fn value(rng: &mut Rng, depth: u8) -> String {
    let list = |rng: &mut Rng, item: &dyn Fn(&mut Rng) -> String| {
        let size = if rng.u8(..12) == 0 { 17 } else { rng.usize(..4) };
        format!("{{{}}}", Vec::from_iter((0..size).map(|_| item(rng))).join(", "))
    };
    match rng.u8(..if depth == 2 { 5 } else { 8 }) {
        0 | 1 => number(rng),
        2 => quoted(&Vec::from_iter((0..rng.usize(..6)).map(|_| rng.u8(..) >> rng.u8(..3)))),
        3 => format!("('x'):rep({})", pick(rng, &["31", "32", "255", "256"])),
        4 => pick(rng, &["true", "false", "true", "false", "nil", "cjson.null", "cjson.null", "type"]).into(),
        5 => list(rng, &|rng| value(rng, depth + 1)),
        // Valkey hashes strings in its own way, so only with one name is a table's order the same everywhere.
        6 => list(rng, &|rng| format!("name = {}", value(rng, depth + 1))),
        _ => list(rng, &|rng| format!("[{}] = 1", pick(rng, &["1", "2", "3", "9", "12", "0", "1.5", "true"]))),
    }
}

#[test]
fn numbers_reach_a_node_in_the_same_digits() {
    agree_on(|rng| format!("redis.call('echo', {})", number(rng)));
}

#[test]
fn generated_values_become_the_same_replies() {
    let (mut rig, mut rng) = (Rig::start(), Rng::with_seed(1));
    for _ in 0..300 {
        let form =
            pick(&mut rng, &["$", "$", "{map = $}", "{set = $}", "{double = $}", "{ok = $}", "{big_number = $}"]);
        rig.agree(&format!("redis.setresp({}) return {}", rng.u8(2..=3), form.replace('$', &value(&mut rng, 0))));
    }
}

#[test]
fn cjson_encodes_the_same() {
    let settings = [
        "",
        "",
        "json.encode_sparse_array(true)",
        "json.encode_number_precision(3)",
        "json.encode_invalid_numbers('null')",
        "json.encode_invalid_numbers(true)",
        "json.encode_max_depth(2)",
    ];
    agree_on(|rng| {
        let (setting, value) = (pick(rng, &settings), value(rng, 0));
        format!("(function(json) {setting} return json.encode({value}) end)(cjson.new())")
    });
}

#[test]
fn cjson_decodes_the_same() {
    fn json(rng: &mut Rng, depth: u8) -> String {
        let escapes = r#"a|é|\n|\"|\/|\\|\u00e9|\u0000|\ud83d\ude00|b|c|d|e|f|g|h|i|\ud83d|\x"#;
        let list = |rng: &mut Rng, item: &dyn Fn(&mut Rng) -> String| {
            Vec::from_iter((0..rng.usize(..3)).map(|_| item(rng))).join(", ")
        };
        match rng.u8(..if depth == 2 { 9 } else { 15 }) {
            0 => pieces(rng, 4, "[|]|{|}|,|:|\"|1|0|-|+|.|e|x|inf|nan|true| |\0"),
            1..4 => format!("\"{}\"", pieces(rng, 3, escapes)),
            4..7 => pick(rng, &["1", "-0", "1.5e3", "0x1F", "0x1.8p1", "012", "1e999", "-Infinity", "+1", "1."]).into(),
            7..9 => pick(rng, &["true", "false", "null"]).into(),
            9..12 => format!("[{}]", list(rng, &|rng| json(rng, depth + 1))),
            _ => format!("{{{}}}", list(rng, &|rng| format!("\"k{}\":{}", rng.u8(..3), json(rng, depth + 1)))),
        }
    }
    agree_on(|rng| {
        let (lenient, text) = (rng.u8(..4) > 0, quoted(json(rng, 0).as_bytes()));
        format!("(function(json) json.decode_invalid_numbers({lenient}) return json.decode({text}) end)(cjson.new())")
    });
}

#[test]
fn cmsgpack_packs_the_same() {
    agree_on(|rng| format!("cmsgpack.pack({}, {})", value(rng, 0), value(rng, 1)));
    Rig::start().agree("local t = {} t[1] = t return {cmsgpack.pack(t), #cmsgpack.pack(('x'):rep(70000))}");
}

#[test]
fn cmsgpack_unpacks_the_same() {
    agree_on(|rng| {
        let byte = |rng: &mut Rng| if rng.bool() { rng.u8(..3) } else { rng.u8(0x80..0xe2) };
        let input = match rng.bool() {
            true => format!("cmsgpack.pack({}, {})", value(rng, 0), number(rng)),
            false => quoted(&Vec::from_iter((0..rng.usize(..8)).map(|_| byte(rng)))),
        };
        match rng.u8(..4) {
            0 => format!("cmsgpack.unpack_one({input}, {})", rng.i8(-1..2)),
            1 => format!("cmsgpack.unpack_limit({input}, {})", rng.i8(-1..3)),
            _ => format!("cmsgpack.unpack({input})"),
        }
    });
}

#[test]
fn struct_packs_and_unpacks_the_same() {
    agree_on(|rng| {
        let format = pieces(rng, 4, "b|B|h|H|l|L|T|i|I|i3|I7|i8|f|d|x|c2|Bc0|s|<|>|>| |!|!4|!4|!3|z|i33");
        let data = quoted(&Vec::from_iter((0..rng.usize(..40)).map(|_| rng.u8(..) >> rng.u8(..8))));
        match rng.u8(..5) {
            0 => format!("struct.size('{format}')"),
            1 | 2 => format!("struct.unpack('{format}', {data}, {})", rng.u8(..5)),
            _ => format!("struct.pack('{format}', {}, {}, {}, {data})", rng.i16(..), rng.i64(..) >> 9, rng.f32()),
        }
    });
}

#[test]
fn bit_computes_the_same() {
    let names = ["tobit", "bnot", "bswap", "band", "bor", "bxor", "lshift", "rshift", "arshift", "rol", "ror", "tohex"];
    agree_on(|rng| {
        let second = if rng.u8(..9) == 0 { pick(rng, &["'3'", "'x'", "nil"]).into() } else { rng.i8(..).to_string() };
        format!("bit.{}({}, {second})", pick(rng, &names), number(rng))
    });
}

#[test]
fn patterns_match_the_same() {
    let classes =
        "a|a|b|.|%a|%d|%S|%p|%z|[ab]|[^a]|[a-c1]|[%d-]|[]]|%.|*|*|+|-|?|(|)|(.)|(a*)|()|^|$|%1|%b()|%f[%a]|%|[";
    agree_on(|rng| {
        let subject = quoted(pieces(rng, 7, "a|a|b|ab|1|(|)|.| |]|-|\0").as_bytes());
        let (pattern, start) = (quoted(pieces(rng, 4, classes).as_bytes()), rng.i8(-3..5));
        let replacements = ["'x'", "'%0%1'", "'%2'", "'%%%'", "{a = 1, b = false, ab = {}}", "all", "true"];
        match rng.u8(..5) {
            0 => format!("string.find({subject}, {pattern}, {start}, {})", rng.u8(..4) == 0),
            1 => format!("({subject}):match({pattern}, {start})"),
            2 => format!("string.gsub({subject}, {pattern}, {})", pick(rng, &replacements)),
            3 => format!("string.gsub({subject}, {pattern}, '<%0>', {start})"),
            _ => format!(
                "(function(t) return pcall(function() for a, b in ({subject}):gmatch({pattern}) do t[#t + 1] = {{a, b}} \
                 end end), t end)({{}})"
            ),
        }
    });
}
