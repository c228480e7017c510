//! The proxy's own commands as `COMMAND INFO` and `COMMAND DOCS` list them, which is where redis-cli gets its hints.

use std::sync::LazyLock;

use super::{Flags, Recipe, Serve, Spec, Table};
use crate::resp::Value;

/// The commands that no node knows.
pub fn own_specs() -> impl Iterator<Item = &'static Spec> {
    static OWN: LazyLock<Vec<&Spec>> = LazyLock::new(|| {
        Table::default().specs().filter(|spec| matches!(spec.serve, Serve::Recipe(_) | Serve::Proxy)).collect()
    });
    OWN.iter().copied()
}

/// The entry in `COMMAND INFO` for one of [`own_specs`], in Redis 7's form.
pub fn own_info(spec: &Spec) -> Value {
    let (flags, category, access): (&[_], _, &[_]) = match spec.serve {
        Serve::Proxy => (&["noscript", "loading", "stale"], "@slow", &[]),
        _ if spec.flags.has(Flags::WRITE) => (&["write", "noscript"], "@write", &["RW", "access", "update"]),
        _ => (&["readonly", "noscript"], "@read", &["RO", "access"]),
    };
    let statuses = |words: &[&'static str]| Value::Set(words.iter().copied().map(Value::status).collect());
    let step = |kind: &str, spec: &[(&str, i64)]| {
        let spec = Value::map(spec.iter().map(|&(name, number)| (name, number.into())));
        Value::map([("type", kind.into()), ("spec", spec)])
    };
    let key_spec = (!access.is_empty()).then(|| {
        Value::map([
            ("flags", statuses(access)),
            ("begin_search", step("index", &[("index", 1)])),
            ("find_keys", step("range", &[("lastkey", 0), ("keystep", 1), ("limit", 0)])),
        ])
    });
    let key = Value::from(key_spec.is_some());
    Value::Array(vec![
        spec.name.into(),
        spec.arity.into(),
        statuses(flags),
        key.clone(),
        key.clone(),
        key,
        statuses(&[category]),
        statuses(&[]),
        Value::Set(key_spec.into_iter().collect()),
        statuses(&[]),
    ])
}

/// The map that follows the name in `COMMAND DOCS` for one of [`own_specs`].
pub fn own_docs(spec: &Spec) -> Value {
    let Manual { summary, complexity, arguments } = Manual::of(spec);
    Value::map([
        ("summary", summary.into()),
        ("since", "0.1.0".into()),
        ("group", "ringway".into()),
        ("complexity", complexity.into()),
        ("arguments", Value::array(arguments.iter().map(Argument::docs))),
    ])
}

struct Manual {
    summary: &'static str,
    complexity: &'static str,
    arguments: &'static [Argument],
}

struct Argument {
    name: &'static str,
    kind: &'static str,
    token: Option<&'static str>,
    flags: &'static [&'static str],
}

impl Manual {
    fn of(spec: &Spec) -> Self {
        const KEY: Argument = Argument::new("key", "key");
        const MAX: Argument = Argument::new("max", "integer");
        const WINDOW: Argument = Argument::new("window_ms", "integer");
        const TTL: Argument = Argument::new("ttl_ms", "integer");
        const TOKEN: Argument = Argument::new("token", "string");
        const COST: Argument = Argument::new("n", "integer").after("COST");
        const PENALIZE: Argument = Argument::new("penalize", "pure-token").after("PENALIZE");
        const BURST: Argument = Argument::new("max_burst", "integer");
        const COUNT: Argument = Argument::new("count", "integer");
        const PERIOD: Argument = Argument::new("period_s", "integer");
        const QUANTITY: Argument = Argument { flags: &["optional"], ..Argument::new("quantity", "integer") };
        const OWN_TOKEN: Argument = TOKEN.after("TOKEN");
        const WAIT: Argument = Argument::new("ms", "integer").after("WAIT");
        const QUORUM: Argument = Argument::new("quorum", "pure-token").after("QUORUM");
        const SUBCOMMAND: Argument = Argument::new("subcommand", "string");
        const REST: Argument = Argument { flags: &["optional", "multiple"], ..Argument::new("argument", "string") };

        let (summary, complexity, arguments): (_, _, &[_]) = match spec.serve {
            Serve::Recipe(Recipe::LimitHit) => (
                "Counts a hit against a sliding window, and says whether it is allowed.",
                "O(log(max)) for each unit of cost and each hit that has left the window",
                &[KEY, MAX, WINDOW, COST, PENALIZE],
            ),
            Serve::Recipe(Recipe::LimitPeek) => {
                ("Says whether a hit would be allowed, and records nothing.", "O(log(max))", &[KEY, MAX, WINDOW])
            }
            Serve::Recipe(Recipe::Throttle) => (
                "Limits a rate in constant memory, as redis-cell does.",
                "O(1)",
                &[KEY, BURST, COUNT, PERIOD, QUANTITY],
            ),
            Serve::Recipe(Recipe::LockAcquire) => {
                ("Takes a lock, and returns its token and a fence.", "O(1)", &[KEY, TTL, OWN_TOKEN, WAIT, QUORUM])
            }
            Serve::Recipe(Recipe::LockExtend) => {
                ("Gives a lock a new time to live, if the token holds it.", "O(1)", &[KEY, TOKEN, TTL, QUORUM])
            }
            Serve::Recipe(Recipe::LockRelease) => {
                ("Frees a lock, if the token holds it.", "O(1)", &[KEY, TOKEN, QUORUM])
            }
            _ => (
                "Inspects and administers the proxy. PROXY HELP lists the subcommands.",
                "Depends on the subcommand",
                &[SUBCOMMAND, REST],
            ),
        };
        Self { summary, complexity, arguments }
    }
}

impl Argument {
    const fn new(name: &'static str, kind: &'static str) -> Self {
        Self { name, kind, token: None, flags: &[] }
    }

    /// The same argument as an option that `token` brings in.
    const fn after(self, token: &'static str) -> Self {
        Self { token: Some(token), flags: &["optional"], ..self }
    }

    fn docs(&self) -> Value {
        let flags = Value::Set(self.flags.iter().copied().map(Value::status).collect());
        let fields = [
            Some(("name", self.name.into())),
            Some(("type", self.kind.into())),
            (self.kind == "key").then_some(("key_spec_index", Value::Int(0))),
            self.token.map(|token| ("token", token.into())),
            (!self.flags.is_empty()).then_some(("flags", flags)),
        ];
        Value::map(fields.into_iter().flatten())
    }
}
