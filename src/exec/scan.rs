//! SCAN, which goes through the nodes one after another.

use super::nodes::Nodes;
use super::round::Round;
use super::routes::Routes;
use super::work::Work;
use crate::command::{Command, is_option};
use crate::error::{Error, Limit, Result};
use crate::plan::cursor::Position;
use crate::plan::{Part, View};
use crate::resp::requests::request;
use crate::resp::{Frame, Value};

/// A request for one page of one node.
#[derive(Clone, Copy)]
struct Page {
    at: Position,
    /// The node's incarnation before the request was sent.
    process: u64,
}

pub fn start(cursor: u64, command: Command, nodes: Nodes, queued: bool) -> Work {
    let (routes, db) = (&nodes.routes, command.db);
    let at = Position::decode(cursor, &routes.topology, db, |node| process(routes, node));
    let mut page = Page { at, process: process(routes, at.node) };
    if queued {
        let finish = move |replies: &[Frame], routes: &Routes| {
            let mut keys = Vec::new();
            reply(routes, page.read(replies[0], routes, db, &mut keys)?, keys)
        };
        return Round::checked(routes, vec![Part::new(at.node, page.request(command, None))], false, finish).into();
    }
    Work::steps(command, async move |command| {
        let count = (2..command.request.len()).step_by(2).rfind(|&index| is_option(command.request, index, "COUNT"));
        let count = count.and_then(|index| command.request.int(index + 1)).unwrap_or(10) as usize;
        let (mut keys, mut left) = (Vec::new(), None);
        loop {
            let answer = nodes.send(page.at.node, db, &page.request(command, left), 0).await?;
            match page.read(answer.frame(), &nodes.routes, db, &mut keys)? {
                Some(next) if next.at.cursor == 0 && keys.len() < count => {
                    (page, left) = (next, Some(count - keys.len()))
                }
                next => return reply(&nodes.routes, next, keys),
            }
        }
    })
}

impl Page {
    fn request(self, command: Command, count: Option<usize>) -> Vec<u8> {
        let (mut args, cursor): (Vec<_>, _) = (command.request.args().collect(), self.at.cursor.to_string());
        args[1] = cursor.as_bytes();
        let count = count.map(|count| count.to_string());
        args.extend(count.iter().flat_map(|count| [b"COUNT", count.as_bytes()]));
        request(&args)
    }

    /// Adds the keys in the node's reply to `keys`, and returns the next page.
    fn read(self, reply: Frame, routes: &Routes, db: u32, keys: &mut Vec<Value>) -> Result<Option<Self>> {
        let cursor = reply.item(0).and_then(|cursor| cursor.text()?.parse().ok());
        let (cursor, listed) = cursor.zip(reply.item(1)).ok_or(Error::OddReply("SCAN"))?;
        let next = if process(routes, self.at.node) == self.process {
            keys.extend(View { ring: routes.ring(), db }.visible(self.at.node, listed));
            self.at.next(cursor, &routes.topology, db)
        } else {
            // Nobody can tell which process answered.
            Some(Position { cursor: 0, ..self.at })
        };
        Ok(next.map(|at| Self { at, process: process(routes, at.node) }))
    }
}

fn process(routes: &Routes, node: usize) -> u64 {
    routes.nodes[node].upstream.incarnation()
}

fn reply(routes: &Routes, next: Option<Page>, keys: Vec<Value>) -> Result {
    let cursor = next.map_or(Some(0), |page| page.at.encode(&routes.topology, page.process)).ok_or(Limit::Cursor)?;
    Ok(Value::Array(vec![cursor.to_string().into(), Value::Array(keys)]))
}
