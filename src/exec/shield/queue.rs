//! The commands that wait in one lane, in order. No I/O.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::HashMap;

use crate::buffer::Buffer;
use crate::command::Flags;
use crate::exec::pending::Pending;
use crate::exec::waiter::Waiter;
use crate::resp::Protocol;

/// The reads that are looked at for one to join.
const MAX_LEADERS: usize = 4096;

/// A client's command, or its part for one node, on its way to a link.
pub struct Outbound<'a> {
    pub waiter: Waiter,
    pub requests: &'a [u8],
    /// The replies before the one that counts.
    pub skip: usize,
    pub protocol: Protocol,
    pub db: u32,
}

pub struct Entry {
    pub waiter: Waiter,
    pub skip: usize,
    pub mode: (Protocol, u32),
    /// It is for the lane's key, and not merely behind one of its client's that is.
    pub is_own: bool,
    /// The reads that get its reply too.
    pub joined: Vec<Pending>,
    /// Among all the bytes that the queue has ever held.
    start: u64,
    len: usize,
}

/// An entry's number is its place among all that the queue has ever held.
#[derive(Default)]
pub struct Queue {
    entries: VecDeque<Entry>,
    bytes: Buffer,
    first: u64,
    first_byte: u64,
    /// The number of each client's last entry.
    latest: HashMap<u64, u64>,
    /// The number of the last read with each hash.
    leaders: HashMap<u64, u64>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The numbers of the next entry to leave, and of the next to come.
    pub fn span(&self) -> (u64, u64) {
        (self.first, self.first + self.entries.len() as u64)
    }

    pub fn holds(&self, client: u64) -> bool {
        self.latest.contains_key(&client)
    }

    /// Returns whether it is a read that has joined another, of which at most `max_joined` do so.
    pub fn push(&mut self, outbound: Outbound, is_own: bool, max_joined: usize) -> bool {
        let Outbound { waiter, requests, skip, protocol, db } = outbound;
        let (number, mode) = (self.span().1, (protocol, db));
        let waiter = match waiter {
            Waiter::Client(pending) if is_own && pending.spec.flags.has(Flags::CACHEABLE) => {
                let hash = self.leaders.hasher().hash_one((requests, mode));
                if let Some(leader) = self.leader(hash, requests, mode, pending.client.id, max_joined) {
                    self.enter(&pending, leader);
                    self.entries[(leader - self.first) as usize].joined.push(pending);
                    return true;
                }
                if self.leaders.len() >= MAX_LEADERS {
                    self.leaders.clear();
                }
                self.leaders.insert(hash, number);
                Waiter::Client(pending)
            }
            waiter => waiter,
        };
        waiter.pending().into_iter().for_each(|pending| self.enter(pending, number));
        let (start, len) = (self.first_byte + self.bytes.len() as u64, requests.len());
        self.entries.push_back(Entry { waiter, skip, mode, is_own, joined: Vec::new(), start, len });
        self.bytes.append(requests);
        false
    }

    /// Hands the oldest entry over with its requests.
    pub fn pop<T>(&mut self, take: impl FnOnce(Entry, &[u8]) -> T) -> Option<T> {
        let entry = self.entries.pop_front()?;
        for client in entry.waiter.pending().into_iter().chain(&entry.joined).map(|pending| &pending.client) {
            client.shielded.update(|count| count - 1);
            if self.latest.get(&client.id) == Some(&self.first) {
                self.latest.remove(&client.id);
            }
        }
        let len = entry.len;
        let taken = take(entry, &self.bytes.bytes()[..len]);
        self.bytes.consume(len);
        (self.first, self.first_byte) = (self.first + 1, self.first_byte + len as u64);
        Some(taken)
    }

    fn enter(&mut self, pending: &Pending, number: u64) {
        pending.client.shielded.update(|count| count + 1);
        self.latest.insert(pending.client.id, number);
    }

    /// The same read, if one waits that is not ahead of anything else of this client's.
    fn leader(&self, hash: u64, read: &[u8], mode: (Protocol, u32), client: u64, max_joined: usize) -> Option<u64> {
        let number = *self.leaders.get(&hash)?;
        let entry = self.entries.get(number.checked_sub(self.first)? as usize)?;
        let is_same =
            entry.mode == mode && self.bytes.bytes()[(entry.start - self.first_byte) as usize..][..entry.len] == *read;
        let keeps_order = self.latest.get(&client).is_none_or(|&latest| latest <= number);
        (is_same && keeps_order && entry.joined.len() < max_joined).then_some(number)
    }
}
