//! The scripts, run on a real server whose clock the test sets.

mod arguments;
mod limit;
mod lock;
mod throttle;

use std::sync::LazyLock;

use super::{Call, Prepared, prepare};
use crate::command::tests::{Server, request};
use crate::command::{Serve, Table};
use crate::error::Error;
use crate::resp::{Reply, write};

const MS: i64 = 1000;
const SECOND: i64 = 1000 * MS;
const MINUTE: i64 = 60 * SECOND;

/// A server on which scripts are told the time. Keys still expire by the real clock, so the tests use spans of a
/// minute or more.
struct Node {
    server: Server,
    /// Unix time in microseconds.
    now: i64,
}

fn call(line: &str) -> Result<Call, String> {
    static TABLE: LazyLock<Table> = LazyLock::new(Table::default);
    let request = request(line);
    match TABLE.find(request.view()).map(|spec| spec.serve) {
        Ok(Serve::Recipe(recipe)) => match prepare(recipe, request.view()) {
            Ok(Prepared::Script(call)) => Ok(call),
            Ok(quorum) => panic!("{line}: {quorum:?}"),
            Err(error) => Err(String::from_utf8(Error::from(error).text()).unwrap()),
        },
        other => panic!("{line}: {other:?}"),
    }
}

impl Node {
    fn start() -> Self {
        Self { server: Server::start(), now: 1_800_000_000 * SECOND + 999_001 }
    }

    fn run(&mut self, line: &str) -> Reply {
        if !["LIMIT.", "LOCK.", "CL."].iter().any(|family| line.starts_with(family)) {
            return self.server.call(line);
        }
        let mut wire = Vec::new();
        call(line).unwrap().write(&mut wire, false);
        let mut arguments: Vec<_> =
            Reply::new(wire).frame().items().map(|item| item.text().unwrap().to_owned()).collect();
        let fixed = "{ARGV[#ARGV - 1], ARGV[#ARGV]}";
        arguments[1] = arguments[1].replace("redis.call('TIME')", fixed).replace("call('TIME')", fixed);
        arguments.extend([self.now / SECOND, self.now % SECOND].map(|part| part.to_string()));
        let mut wire = Vec::new();
        write::request(&mut wire, arguments);
        self.server.exchange(&wire)
    }

    #[track_caller]
    fn ints<const N: usize>(&mut self, line: &str) -> [i64; N] {
        let reply = self.run(line);
        let ints: Vec<_> = reply.frame().items().filter_map(|item| item.int()).collect();
        ints.try_into().unwrap_or_else(|_| panic!("{line}: {reply:?}"))
    }

    #[track_caller]
    fn int(&mut self, line: &str) -> i64 {
        let reply = self.run(line);
        reply.frame().int().unwrap_or_else(|| panic!("{line}: {reply:?}"))
    }
}
