//! Commands about all the keys of a database.

use super::merge::Merge;
use super::rules::Rules;
use super::view::View;
use super::{Audience, Part, Plan};
use crate::command::{Command, Keyspace};
use crate::error::{Error, Result, Usage};
use crate::resp::requests::request;

pub fn plan(command: Command, which: Keyspace, rules: &Rules) -> Result<Plan> {
    let (db, holders) = (command.db, rules.holders(command.db));
    let first = holders.start;
    let to_each = |requests: &[Vec<u8>], merge| {
        let of_node = |node| requests.iter().map(move |request| Part::new(node, request.clone()));
        Plan::Scatter { parts: holders.clone().flat_map(of_node).collect(), merge }
    };
    let broadcast = |nodes, merge| Plan::Broadcast { to: Audience::Nodes(nodes), merge };
    Ok(match which {
        Keyspace::Scan => {
            Plan::Scan(str::from_utf8(command.arg(1)).ok().and_then(|text| text.parse().ok()).ok_or(Usage::Cursor)?)
        }
        Keyspace::Keys => broadcast(holders, Merge::Keys { db, first }),
        Keyspace::Dbsize => to_each(&[request(&[b"DBSIZE"]), View::count_own_keys()], Merge::DbSize),
        Keyspace::Randomkey => {
            let samples = [request(&[b"DBSIZE"]), request(&[b"RANDOMKEY"]), request(&[b"SCAN", b"0", b"COUNT", b"32"])];
            to_each(&samples, Merge::RandomKey { db, first })
        }
        Keyspace::Flush if command.spec.name == "flushdb" => broadcast(holders, Merge::Ok),
        Keyspace::Flush => broadcast(rules.all_nodes(), Merge::Ok),
        Keyspace::Swapdb => match [1, 2].map(|index| rules.database(command, index).map(|db| rules.holders(db))) {
            [Ok(one), Ok(other)] if one != other => return Err(Error::SwapAcrossNodes),
            _ => broadcast(rules.all_nodes(), Merge::Ok),
        },
    })
}

pub fn plan_node_wide(command: Command, rules: &Rules) -> Result<Plan> {
    const REASON: &str = "it reaches keys that it does not name, and this database is spread over several nodes; \
                          keep the database on one with PROXY WHOLEDB";
    match rules.holders(command.db) {
        holders if holders.len() == 1 => Ok(Plan::Forward(holders.start)),
        _ => Err(Error::NotServed { command: command.spec.name, reason: REASON }),
    }
}
