//! One node's share of a transaction's step, and the requests that run it.

use super::codec::{Reader, Writer};
use super::target::NodeId;
use crate::error::{Error, Result};
use crate::own_keys;
use crate::resp::requests::{EXEC, MULTI, request, select};
use crate::resp::{Frame, Protocol, Reply, write};

/// Runs commands on a node that is over its `maxmemory`, where `MULTI` is refused whatever it holds.
const FORCE: &[u8] = include_bytes!("force.lua");
const KEEP: &[u8] = include_bytes!("keep.lua");
/// Lua's `unpack` fails at about 8,000 values.
const MAX_FORCED_ARGUMENTS: usize = 7000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub node: NodeId,
    /// The database of the link that it is sent on.
    pub db: u32,
    pub writes: bool,
    pub keep: Option<Keep>,
    /// It removes the proxy's own keys, so they must be written again behind it.
    pub(super) wipes: bool,
    commands: Vec<u8>,
    count: usize,
    /// As its commands leave it.
    selected: u32,
}

/// Has a part keep its replies in a field of its node's record, for a program that needs them if it is resumed. Such a
/// part runs as a script, even on a full node, and its reply is one string that holds them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keep {
    pub field: Vec<u8>,
    pub protocol: Protocol,
}

/// Requests, and how many replies come before the one that counts.
pub struct Wire {
    pub requests: Vec<u8>,
    pub skip: usize,
}

impl Part {
    pub fn new(node: NodeId, db: u32) -> Self {
        Self { node, db, writes: false, keep: None, wipes: false, commands: Vec::new(), count: 0, selected: db }
    }

    /// Adds one command in wire form, and returns the index of its reply.
    pub fn push(&mut self, db: u32, command: &[u8], writes: bool) -> usize {
        self.select(db);
        self.commands.extend_from_slice(command);
        self.writes |= writes;
        self.count += 1;
        self.count - 1
    }

    /// The same for a flush or a `SWAPDB` that touches database 0, where the records are.
    pub fn push_wipe(&mut self, db: u32, command: &[u8]) -> usize {
        self.wipes = true;
        self.push(0, &request(&[b"DEL", own_keys::TRANSACTIONS]), true);
        self.push(db, command, true)
    }

    pub fn size(&self) -> usize {
        self.commands.len()
    }

    /// As a transaction that leaves its link in the database that it found. With `DISCARD` for `end`, it shows a
    /// command that the node lacks or forbids, and runs nothing.
    pub(super) fn in_multi(&self, last: Option<&[u8]>, end: &[u8]) -> Wire {
        let mut requests = Vec::with_capacity(self.commands.len() + last.map_or(0, <[u8]>::len) + 96);
        requests.extend_from_slice(MULTI);
        requests.extend_from_slice(&self.commands);
        let mut tail = Self { commands: requests, count: 0, keep: None, ..*self };
        if let Some(last) = last {
            tail.push(0, last, true);
        }
        tail.select(self.db);
        tail.commands.extend_from_slice(end);
        Wire { requests: tail.commands, skip: 1 + self.count + tail.count }
    }

    pub fn to_run(&self, last: Option<&[u8]>) -> Wire {
        match &self.keep {
            Some(Keep { field, protocol }) => {
                self.as_script(last, KEEP, &[own_keys::TRANSACTIONS, field, protocol.number().to_string().as_bytes()])
            }
            None => self.in_multi(last, EXEC),
        }
    }

    /// As one script, whose reply is like `EXEC`'s. `None` if a script cannot run one of the commands.
    pub(super) fn to_force(&self, last: Option<&[u8]>, resp3: bool) -> Option<Wire> {
        let is_barred = |command: Frame| {
            let name = command.item(0).and_then(|name| name.bytes()).unwrap_or_default().to_ascii_uppercase();
            let barred = ["EVAL", "FCALL", "SCRIPT", "FUNCTION", "CONFIG", "BL", "BR", "BZ", "BG", "MODULE"];
            let is_block = |argument: Frame| argument.bytes().is_some_and(|word| word.eq_ignore_ascii_case(b"BLOCK"));
            command.items().count() > MAX_FORCED_ARGUMENTS
                || (name.starts_with(b"XREAD") && command.items().any(is_block))
                || barred.iter().any(|start| name.starts_with(start.as_bytes()))
        };
        let can_be_forced = self.keep.is_none() && !Frame::new(&self.as_array()).items().any(is_barred);
        can_be_forced.then(|| self.as_script(last, FORCE, &[if resp3 { b"3" } else { b"2" }]))
    }

    /// `script` is given a key that never exists, `settings`, and then each command's length and arguments.
    fn as_script(&self, last: Option<&[u8]>, script: &[u8], settings: &[&[u8]]) -> Wire {
        let mut whole = self.clone();
        last.map(|last| whole.push(0, last, true));
        let head = [&[b"EVAL", script, b"0", own_keys::PREFIX], settings].concat();
        let (mut arguments, mut count) = (Vec::new(), head.len());
        head.iter().for_each(|argument| write::bulk(&mut arguments, argument));
        for command in Frame::new(&whole.as_array()).items() {
            let len = command.items().count();
            write::bulk(&mut arguments, len.to_string().as_bytes());
            command.items().for_each(|argument| arguments.extend_from_slice(argument.raw()));
            count += 1 + len;
        }
        let mut requests = Vec::with_capacity(arguments.len() + 16);
        write::array(&mut requests, count);
        requests.extend_from_slice(&arguments);
        Wire { requests, skip: 0 }
    }

    fn as_array(&self) -> Vec<u8> {
        let mut commands = Vec::with_capacity(self.commands.len() + 16);
        write::array(&mut commands, self.count);
        commands.extend_from_slice(&self.commands);
        commands
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        Writer::new(6)
            .number(self.db.into())
            .number(self.selected.into())
            .number(self.count as u64)
            .bytes(&self.commands)
            .optional(self.keep.as_ref().map(|keep| &keep.field[..]))
            .number(self.keep.as_ref().map_or(0, |keep| keep.protocol.number() as u64))
            .0
    }

    pub(super) fn decode(node: NodeId, bytes: &[u8]) -> Option<Self> {
        let mut fields = Reader::new(bytes);
        let (db, selected) = (fields.number()?.try_into().ok()?, fields.number()?.try_into().ok()?);
        let (count, commands) = (fields.number()?.try_into().ok()?, fields.bytes()?.to_vec());
        let (field, protocol) =
            (fields.optional()?, if fields.number()? == 3 { Protocol::Resp3 } else { Protocol::Resp2 });
        let keep = field.map(|field| Keep { field: field.into(), protocol });
        Some(Self { node, db, writes: true, keep, wipes: false, commands, count, selected })
    }

    fn select(&mut self, db: u32) {
        if std::mem::replace(&mut self.selected, db) != db {
            self.commands.extend(select(db));
            self.count += 1;
        }
    }
}

/// Makes the node's refusal of a whole part an `Err`. Errors of single commands stay in the reply.
pub(super) fn accepted(reply: Result<Reply>) -> Result<Reply> {
    let reply = reply?;
    Error::of_reply(reply.frame()).map_or(Ok(reply), Err)
}

pub(super) fn is_out_of_memory(error: &Error) -> bool {
    match error {
        Error::Aborted(cause) => is_out_of_memory(cause),
        // Redis gives this one itself when the node fills up between the queueing and EXEC.
        error => error.node_said("OOM") || error.node_said("EXECABORT Transaction discarded because of: OOM"),
    }
}
