//! Commands on their way into a transaction's step, and finding each one's reply afterwards.

use std::ops::Range;

use super::footprint::wipes_records;
use super::settings::Bounds;
use crate::command::{Command, Flags};
use crate::error::{Error, Limit, Result};
use crate::plan::PerNode;
use crate::resp::{Frame, Reply};
use crate::txn::{NodeId, Part, Step};

/// One command for one node.
pub struct Send {
    pub node: NodeId,
    pub db: u32,
    pub request: Vec<u8>,
    pub writes: bool,
    pub wipes: bool,
}

impl Send {
    /// A request that stands for `command`, or for its share on one node. A message counts as a write: it must go out
    /// once, and only if the rest does.
    pub fn of(command: Command, node: NodeId, request: Vec<u8>) -> Self {
        let writes = [Flags::WRITE, Flags::WAKES, Flags::ADMIN].iter().any(|&flag| command.spec.flags.has(flag));
        let is_read_only_script = command.spec.flags.has(Flags::READ);
        Self { node, db: command.db, request, writes: writes && !is_read_only_script, wipes: wipes_records(command) }
    }
}

/// Gathers sends into a part for each node.
pub struct Steps {
    /// That of the client's links.
    db: u32,
    parts: Vec<Part>,
    indexes: Indexes,
}

/// For each send, its part and the index of its reply there.
#[derive(Default)]
pub struct Indexes(Vec<(usize, usize)>);

impl Steps {
    pub fn new(db: u32) -> Self {
        Self { db, parts: Vec::new(), indexes: Indexes::default() }
    }

    /// Returns where their replies will be among [`Indexes::frames`].
    pub fn add(&mut self, sends: &[Send]) -> Range<usize> {
        for send in sends {
            let index = self.parts.iter().position(|part| part.node == send.node).unwrap_or_else(|| {
                self.parts.push(Part::new(send.node, self.db));
                self.parts.len() - 1
            });
            let part = &mut self.parts[index];
            let reply = if send.wipes {
                part.push_wipe(send.db, &send.request)
            } else {
                part.push(send.db, &send.request, send.writes)
            };
            self.indexes.0.push((index, reply));
        }
        self.indexes.0.len() - sends.len()..self.indexes.0.len()
    }

    pub fn into_parts(self) -> (Vec<Part>, Indexes) {
        (self.parts, self.indexes)
    }

    /// A part is stored as one argument, and a node hangs up on one that is too large for it.
    pub fn finish(self, limits: Bounds) -> Result<(Step, Indexes)> {
        let is_stored = self.parts.iter().filter(|part| part.writes).count() > 1;
        if self.parts.iter().any(|part| {
            part.size() + RECORD_MARGIN > limits.node_request.min(if is_stored { limits.bulk } else { usize::MAX })
        }) {
            return Err(Limit::NodeRequest.into());
        }
        Ok((Step { parts: self.parts, ..Step::default() }, self.indexes))
    }
}

/// Room for a record's header.
const RECORD_MARGIN: usize = 192 * 1024;

impl Bounds {
    /// Whether so many bytes fit in one field of a record.
    pub fn check_storable(&self, size: usize) -> Result<()> {
        if size + RECORD_MARGIN > self.node_request.min(self.bulk) { Err(Limit::NodeRequest.into()) } else { Ok(()) }
    }
}

impl Indexes {
    /// Each send's reply, given each part's.
    pub fn frames<'a>(&self, replies: &'a [Reply]) -> Result<Vec<Frame<'a>>> {
        self.frames_of(replies.iter().map(Reply::frame))
    }

    pub fn frames_of<'a>(&self, replies: impl Iterator<Item = Frame<'a>>) -> Result<Vec<Frame<'a>>> {
        let mut parts: PerNode<_> = replies.map(|reply| reply.items().enumerate()).collect();
        let frame = |&(part, index): &(usize, usize)| parts[part].find(|(at, _)| *at == index).map(|(_, frame)| frame);
        self.0.iter().map(frame).collect::<Option<_>>().ok_or(Error::OddReply("EXEC"))
    }
}
