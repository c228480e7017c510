//! A checked command, ready to be written to a node.

use std::time::Duration;

use super::quorum::Proposal;
use super::script::Script;
use crate::resp::write;

#[derive(Clone, Debug)]
pub enum Prepared {
    Script(Call),
    Quorum(QuorumCall),
}

#[derive(Clone, Debug)]
pub struct QuorumCall {
    pub proposal: Proposal,
    /// As [`Call::wait`].
    pub wait: Option<Duration>,
}

/// A script with its keys and arguments.
#[derive(Clone, Debug)]
pub struct Call {
    script: &'static Script,
    /// For how long LOCK.ACQUIRE is to be sent again while it answers nil. Never zero.
    pub wait: Option<Duration>,
    /// All that follows the script in the request, in wire form, and how many arguments that is.
    tail: Vec<u8>,
    tail_len: usize,
    pub(super) undo: Option<Box<Call>>,
}

impl Call {
    pub(super) fn new(script: &'static Script, keys: &[&[u8]], arguments: &[&[u8]]) -> Self {
        const FRAMING: usize = 16;
        let mut key_count = itoa::Buffer::new();
        let key_count = [key_count.format(keys.len()).as_bytes()];
        let pieces = key_count.iter().chain(keys).chain(arguments);
        let mut tail = Vec::with_capacity(pieces.clone().map(|piece| piece.len() + FRAMING).sum());
        pieces.for_each(|piece| write::bulk(&mut tail, piece));
        Self { script, wait: None, tail, tail_len: 1 + keys.len() + arguments.len(), undo: None }
    }

    /// Appends the request: an EVALSHA if `by_sha`, or else an EVAL, which leaves the script on the node.
    pub fn write(&self, out: &mut Vec<u8>, by_sha: bool) {
        let (command, script) = if by_sha { ("EVALSHA", &self.script.sha) } else { ("EVAL", &self.script.body) };
        write::array(out, 2 + self.tail_len);
        write::bulk(out, command.as_bytes());
        write::bulk(out, script.as_bytes());
        out.extend_from_slice(&self.tail);
    }

    /// Appends the EVAL that gives back the lock that this call took, for a client that is gone. Only LOCK.ACQUIRE
    /// has one: any other call appends nothing.
    pub fn write_release(&self, out: &mut Vec<u8>) {
        if let Some(undo) = &self.undo {
            undo.write(out, false);
        }
    }
}
