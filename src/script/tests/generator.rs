//! Random scripts that build their keys in every way that the analysis follows, and in many that it must not trust.

use fastrand::Rng;

const PRELUDE: &str = "local a, b, c = KEYS[1], ARGV[1], 'k' local t, r, K = {}, redis.pcall, KEYS
local function f(x, y) return x end\n";

/// In these, `$` is a string, `@` a variable, `%` a list, `?` a condition, `!` a way to call Redis, and `;` statements.
#[rustfmt::skip]
const STRINGS: &[&str] = &[
    "@", "@", "@", "KEYS[1]", "KEYS[2]", "K[2]", "ARGV[1]", "ARGV[2]", "ARGV[9]", "'{t}x'", "\"y\\49\"", "[[\nz]]", "7",
    "%[1]", "%[#KEYS]", "$ .. $", "$ .. ':' .. $", "($ or $)", "(? and $ or $)", "f($)", "f($, $)", "tostring($)",
    "(unpack(%))", "(unpack(%, 2))",
];
#[rustfmt::skip]
const ODD_STRINGS: &[&str] = &[
    "t.x", "t[1]", "string.upper($)", "($):sub(2)", "select(2, $, $)", "table.concat(%, '-')", "(1 + 1)", "1e1", "0x10",
    "(function(...) return arg[1] end)($)", "select(2, pcall(f, $))", "select(2, next(%))", "tostring(? )",
];
const LISTS: &[&str] = &["KEYS", "ARGV", "K"];
const CONDITIONS: &[&str] = &["true", "false", "@ == $", "#ARGV > 2", "not @"];
const CALLS: &[&str] = &["redis.pcall(", "r(", "pcall(redis.call, ", "redis['pcall']("];
#[rustfmt::skip]
const STATEMENTS: &[&str] = &[
    "!'set', $, $)", "!'GET', $)", "!'mset', $, 1, $, 2)", "!'del', unpack(%))", "!'exists', $, unpack(%, 2))",
    "!'rename', $, $)", "!'zunionstore', $, 2, $, $, 'weights', 1, 2)", "!'sintercard', #KEYS, unpack(%))",
    "!'xread', 'count', 1, 'streams', $, '0')", "!'object', 'encoding', $)", "!? and 'get' or 'incr', $)",
    "!'blmpop', 1, 1, $, 'left')", "!'georadius', $, 0, 0, 1, 'km', 'store', $)", "!'copy', $, $, 'replace')",
    "!'hset', unpack(%))", "!'get', f($))", "@ = $", "@, @ = $, $", "local @ = $", "local @, @ = unpack(%)", "K = %",
    "if ? then ; else ; end", "do ; end", "for i = 1, 2 do ; end", "for i = 1, #% do @ = %[i] ; end",
    "for _, @ in ipairs(%) do ; end", "repeat local @ = $ until !'get', @) or true",
    "local function f(@, @) ; return $ end", "f = function(@) ; return $ end", "f($, $)", "pcall(f, $, $)",
    "-- a = 'x'\r ;", "--[==[ ]] !'get', $) ]==] ;",
];
#[rustfmt::skip]
const ODD_STATEMENTS: &[&str] = &[
    "t.x = $", "t = {$, x = $}", "%[1] = $", "table.insert(%, 1, $)", "table.remove(%, 1)", "table.sort(%)", "K = {$, $}",
    "t.f = f t.f($, $)", "t.r = r t.r('get', $)", "t.l = % t.l[2] = $", "!unpack({'get', $}))", "!'g' .. 'et', $)",
    "!('GET'):lower(), $)", "string.gsub('ab', '.', f)", "for _, @ in next, % do ; end", "for @ in pairs(%) do ; end",
    "local _, l = ipairs(%) l[1] = $", "local function g() return 1, % end local _, l = g() l[1] = $",
    "setmetatable(%, {__index = function() return 'meta' end})", "rawset(%, 2, $)", "function t:m(@) ; end t:m($)",
    "local KEYS = {$, $}", "local redis = {pcall = function(x) return r(x, 'other') end}", "xpcall(function() ; end, f)",
    "coroutine.wrap(function(@) ; end)($)", "local arg = $ local function g(...) !'get', arg[1]) end g($)",
    "local _ = setmetatable({}, {__concat = function(_, l) l[1] = 'joined' end}) .. %",
];

/// One script in three has odd parts.
pub fn script(seed: u64) -> String {
    let mut generator = Generator { rng: Rng::with_seed(seed), is_odd: seed.is_multiple_of(3) };
    let statements = Vec::from_iter((0..generator.rng.usize(1..6)).map(|_| generator.expand(";", 0)));
    format!("{PRELUDE}{}\nreturn {{a, b, #ARGV}}", statements.join("\n"))
}

struct Generator {
    rng: Rng,
    is_odd: bool,
}

impl Generator {
    fn expand(&mut self, form: &str, depth: usize) -> String {
        let expand = |symbol| {
            let is_odd = self.is_odd && self.rng.u8(..4) == 0;
            let forms = match symbol {
                '$' if depth > 3 => &STRINGS[..13],
                ';' if depth > 2 => &STATEMENTS[..4],
                '$' if is_odd => ODD_STRINGS,
                ';' if is_odd => ODD_STATEMENTS,
                '$' => STRINGS,
                ';' => STATEMENTS,
                '@' => &["a", "b", "c"],
                '%' => LISTS,
                '?' => CONDITIONS,
                '!' => CALLS,
                _ => return symbol.to_string(),
            };
            let form = forms[self.rng.usize(..forms.len())];
            // A function that called itself would never end.
            let expanded = self.expand(form, depth + 1);
            if form.contains("function") { without_calls_of_f(&expanded) } else { format!(" {expanded} ") }
        };
        form.chars().map(expand).collect()
    }
}

fn without_calls_of_f(code: &str) -> String {
    let code = code.replace("function f(", "function F(").replace(" f(", " assert(").replace("(f, ", "(assert, ");
    format!(" {} ", code.replace("t.f(", "assert(").replace(", f)", ", assert)").replace("function F(", "function f("))
}
