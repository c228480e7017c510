//! The commands that wait in one lane, in order. No I/O.

use std::collections::VecDeque;
use std::collections::vec_deque::Drain;
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::HashMap;

use crate::buffer::Buffer;
use crate::command::Flags;
use crate::exec::pending::Pending;
use crate::exec::shared_links::SharedLinks;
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

impl Outbound<'_> {
    pub fn send(self, links: &Rc<SharedLinks>) {
        links.send(self.waiter, self.requests, self.skip, (self.protocol, self.db));
    }
}

pub struct Entry {
    pub waiter: Waiter,
    pub skip: usize,
    pub mode: (Protocol, u32),
    /// It is for the lane's key, and not merely behind one of its client's that is.
    pub is_own: bool,
    /// The reads that get its reply too.
    pub joined: Vec<Pending>,
    /// How many of its client's commands go with it.
    followers: usize,
    /// Among all the bytes that the queue has ever held.
    start: u64,
    len: usize,
}

/// The rest of a client's run of commands for the lane's key. A cheap key has too many to give each an entry.
pub struct Followers<'a> {
    commands: Drain<'a, (Pending, usize)>,
    requests: &'a [u8],
}

impl Followers<'_> {
    pub fn len(&self) -> usize {
        self.commands.len()
    }

    pub fn size(&self) -> usize {
        self.requests.len()
    }

    #[inline]
    pub fn for_each(self, mut each: impl FnMut(Pending, &[u8])) {
        let mut rest = self.requests;
        for (pending, len) in self.commands {
            each(pending, &rest[..len]);
            rest = &rest[len..];
        }
    }
}

/// An entry's number is its place among all that the queue has ever held.
#[derive(Default)]
pub struct Queue {
    entries: VecDeque<Entry>,
    /// Each with the length of its request.
    followers: VecDeque<(Pending, usize)>,
    /// The client and the mode of the last entry, with how many more followers it takes.
    run: (u64, (Protocol, u32), usize),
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

    /// Lets so many commands follow the entry that was pushed last, which must be no read that others can join.
    pub fn open_run(&mut self, client: u64, mode: (Protocol, u32), room: usize) {
        self.run = (client, mode, room);
    }

    #[inline(always)]
    pub fn has_run_for(&self, client: u64, mode: (Protocol, u32)) -> bool {
        self.run.2 > 0 && (self.run.0, self.run.1) == (client, mode) && !self.is_empty()
    }

    #[inline(always)]
    pub fn extend_run(&mut self, request: &[u8], pending: impl FnOnce() -> Pending) {
        self.entries.back_mut().into_iter().for_each(|entry| entry.followers += 1);
        self.run.2 -= 1;
        self.bytes.append(request);
        self.followers.push_back((pending(), request.len()));
    }

    /// Returns whether it is a read that has joined another, of which at most `max_joined` do so.
    pub fn push(&mut self, outbound: Outbound, is_own: bool, max_joined: impl FnOnce() -> usize) -> bool {
        self.run.2 = 0;
        let Outbound { waiter, requests, skip, protocol, db } = outbound;
        let (number, mode) = (self.span().1, (protocol, db));
        let waiter = match waiter {
            Waiter::Client(pending) if is_own && pending.spec.flags.has(Flags::CACHEABLE) => {
                let hash = self.leaders.hasher().hash_one((requests, mode));
                if let Some(leader) = self.leader(hash, requests, mode, pending.client.id, max_joined()) {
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
        self.entries.push_back(Entry { waiter, skip, mode, is_own, joined: Vec::new(), followers: 0, start, len });
        self.bytes.append(requests);
        false
    }

    /// Hands the oldest entry over with its requests and its followers.
    pub fn pop<T>(&mut self, take: impl FnOnce(Entry, &[u8], Followers) -> T) -> Option<T> {
        let entry = self.entries.pop_front()?;
        for client in entry.waiter.pending().into_iter().chain(&entry.joined).map(|pending| &pending.client) {
            client.shielded.update(|count| count - 1);
            if self.latest.get(&client.id) == Some(&self.first) {
                self.latest.remove(&client.id);
            }
        }
        let len = entry.len + self.followers.range(..entry.followers).map(|(_, len)| len).sum::<usize>();
        let (requests, rest) = self.bytes.bytes()[..len].split_at(entry.len);
        let followers = Followers { commands: self.followers.drain(..entry.followers), requests: rest };
        let taken = take(entry, requests, followers);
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
