//! What a script in the proxy has been told, kept so that recovery can run it again to where it was.
//!
//! Each call that writes is one step of a program. Its note holds the replies since the write before it, and leads to
//! that write's note. Its own replies are kept by its nodes, in the same instant as they run it. This is a stored format.

use std::collections::{BTreeMap, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use crate::exec::across::Tape;
use crate::resp::{Frame, Reply, Request, write};
use crate::txn::NodeId;

/// A program's progress has the index of its item in these bits, and in the others a script's latest write.
pub const ITEM_BITS: u32 = 32;

pub struct Journal {
    /// As of the latest write.
    progress: u64,
    /// Tells the next write's note from every other, those of a step that was given up included.
    next_tag: u32,
    /// The digests and replies that no note has yet.
    unnoted: Vec<u8>,
    unnoted_calls: usize,
}

/// The calls that a script made before it was cut short.
#[derive(Clone, Default)]
pub struct Past {
    calls: VecDeque<(u64, Reply)>,
    last_write: Option<LastWrite>,
    progress: u64,
}

/// The last call that was applied. Its reply has to be made again from its nodes' own.
#[derive(Clone)]
pub struct LastWrite {
    digest: u64,
    pub tape: Tape,
    pub kept: BTreeMap<String, Reply>,
}

pub enum Recalled {
    Reply(Reply),
    LastWrite(LastWrite),
    /// The script has not made the call that it made before.
    Different,
}

pub fn digest(request: Request) -> u64 {
    xxh3_64(request.bytes())
}

/// The name of the note in which a node keeps the replies to its latest part.
pub fn kept_by(node: NodeId) -> String {
    format!("kept:{:x}", node.0)
}

impl Journal {
    pub fn new(item: usize, past: &Past) -> Self {
        let progress = past.progress.max(item as u64);
        Self { progress, next_tag: fastrand::u32(..), unnoted: Vec::new(), unnoted_calls: 0 }
    }

    pub fn add(&mut self, digest: u64, reply: &Reply) {
        write::int(&mut self.unnoted, digest as i64);
        write::bulk(&mut self.unnoted, reply.frame().raw());
        self.unnoted_calls += 1;
    }

    pub fn size(&self) -> usize {
        self.unnoted.len()
    }

    /// The progress before and after a write, and its note with the note's name.
    pub fn note(&mut self, digest: u64, tape: &Tape) -> ([u64; 2], (String, Vec<u8>)) {
        self.next_tag = self.next_tag.wrapping_add(1).max(1);
        let (before, mut note) = (self.progress, Vec::with_capacity(64 + self.unnoted.len()));
        self.progress = u64::from(before as u32) | u64::from(self.next_tag) << ITEM_BITS;
        write::array(&mut note, 4);
        write::int(&mut note, before as i64);
        write::int(&mut note, digest as i64);
        tape.encode(&mut note);
        write::array(&mut note, 2 * std::mem::take(&mut self.unnoted_calls));
        note.append(&mut self.unnoted);
        ([before, self.progress], (format!("{:x}", self.progress), note))
    }
}

impl Past {
    /// `None` if a note is missing.
    pub fn read(progress: u64, notes: &BTreeMap<&str, &[u8]>) -> Option<Self> {
        let (mut past, mut step) = (Self { progress, ..Self::default() }, progress);
        for _ in 0..=notes.len() {
            if step >> ITEM_BITS == 0 {
                return Some(past);
            }
            let note = Frame::new(notes.get(format!("{step:x}").as_str())?);
            if past.last_write.is_none() {
                let kept = notes.iter().filter(|(name, _)| name.starts_with("kept:"));
                let kept = kept.map(|(name, replies)| (name.to_string(), Reply::new(replies.to_vec()))).collect();
                past.last_write =
                    Some(LastWrite { digest: note.item(1)?.int()? as u64, tape: Tape::decode(note.item(2)?)?, kept });
            }
            for (digest, reply) in Vec::from_iter(note.item(3)?.pairs()).into_iter().rev() {
                past.calls.push_front((digest.int()? as u64, Reply::new(reply.bytes()?.to_vec())));
            }
            step = note.item(0)?.int()? as u64;
        }
        None
    }

    /// What became of the script's next call, unless it did not get that far.
    pub fn recall(&mut self, digest: u64) -> Option<Recalled> {
        let (then, recalled) = match self.calls.pop_front() {
            Some((then, reply)) => (then, Recalled::Reply(reply)),
            None => self.last_write.take().map(|write| (write.digest, Recalled::LastWrite(write)))?,
        };
        Some(if then == digest { recalled } else { Recalled::Different })
    }

    pub fn is_over(&self) -> bool {
        self.last_write.is_none()
    }
}
