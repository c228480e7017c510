//! What a command can touch when a script calls it, in a form that both the analysis and the guard can follow.

use crate::command::{Begin, CONTAINER, Connection, Find, Flags, Keyspace, Place, PubSub, Serve, Spec};

/// A rule that finds keys among a command's arguments. Argument 0 is the command's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// `last` counts from the end if it is negative.
    Range { first: usize, last: isize, step: usize },
    /// As many as the argument at `count` says.
    Counted { count: usize, first: usize, step: usize },
    /// The first half of what follows `STREAMS`.
    Streams,
    /// Whatever follows `STORE` or `STOREDIST`, from this index on.
    Store { from: usize },
    /// No key, but `DB` from this index on leads to another database.
    Database { from: usize },
    /// Every key that matches the first argument.
    Pattern,
}

/// The rules that find all of a command's keys, or `None` if it can touch keys that it does not name.
pub fn rules(spec: &Spec) -> Option<Vec<Rule>> {
    let mut rules = match spec.serve {
        Serve::Keyspace(Keyspace::Keys) => vec![Rule::Pattern],
        Serve::Sort | Serve::Keyspace(_) | Serve::MoveDb | Serve::NodeWide | Serve::Refused(_) => return None,
        Serve::Connection(Connection::Select) => return None,
        Serve::Copy => vec![Rule::Database { from: 3 }],
        _ => Vec::new(),
    };
    for keys in spec.key_specs {
        rules.push(match keys.place {
            Place::At(first) => Rule::Range { first, last: first as isize, step: 1 },
            Place::Search(Begin::Index(first), Find::Range { last, step: step @ 1.., share: ..=1 }) => {
                Rule::Range { first, last: if last < 0 { last } else { first as isize + last }, step }
            }
            Place::Search(Begin::Index(start), Find::Counted { count, first, step: step @ 1.. }) => {
                Rule::Counted { count: start + count, first: start + first, step }
            }
            Place::Streams => Rule::Streams,
            Place::GeoStore { first_option } => Rule::Store { from: first_option },
            _ => return None,
        });
    }
    Some(rules)
}

/// Whether running the command twice differs from running it once: it writes, or it publishes.
pub fn has_effect(spec: &Spec) -> bool {
    spec.flags.has(Flags::WRITE) || publishes(spec)
}

pub fn publishes(spec: &Spec) -> bool {
    matches!(spec.serve, Serve::PubSub(PubSub::Publish | PubSub::Spublish))
}

/// Whether the command only holds subcommands.
pub fn is_container(spec: &Spec) -> bool {
    spec.serve == CONTAINER
}

pub fn leaves_database(spec: &Spec) -> bool {
    use Keyspace::{Flush, Swapdb};
    matches!(spec.serve, Serve::Connection(Connection::Select) | Serve::MoveDb | Serve::Keyspace(Flush | Swapdb))
}

/// Whether it is a write that a node runs even when it is over its `maxmemory`.
pub fn takes_no_memory(spec: &Spec) -> bool {
    const WORDS: [&str; 10] = ["pop", "rem", "del", "trim", "expire", "persist", "flush", "publish", "claim", "rename"];
    const OTHERS: [&str; 7] = ["unlink", "getex", "move", "smove", "swapdb", "xack", "xreadgroup"];
    OTHERS.contains(&spec.name) || (WORDS.iter().any(|word| spec.name.contains(word)) && !spec.name.ends_with("push"))
}
