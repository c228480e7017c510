//! Replies to hot reads, shared by all workers.
//!
//! Nothing is looked up to invalidate it. A reply carries the [`Stamp`] taken before its node was asked, and is served
//! only while that stamp is current, which also disposes of a fill that overlapped a write.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;

use super::versions::{Stamp, Subject, Versions};
use super::{Settings, Writing};
use crate::glob::Glob;
use crate::hotring::{HotRing, KeyHasher, Window};
use crate::resp::Protocol;

const SHARDS: usize = 16;
const MAX_REQUEST_SIZE: usize = 4096;
/// An entry's share of its map, which can be half empty, and of the allocator's headers.
const ENTRY_OVERHEAD: usize = 2 * size_of::<(u64, Entry)>() + 64;
/// How long a reply that could not be kept is not asked for again.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// An entry that nobody has read for this long is no longer hot.
const IDLE_LIFE: Duration = Duration::from_secs(2);

pub struct Cache {
    settings: Settings,
    globs: Vec<Glob>,
    hasher: KeyHasher,
    /// Reads in the last second.
    heat: HotRing,
    versions: Arc<Versions>,
    shards: Box<[Mutex<Shard>]>,
    bytes: AtomicUsize,
    next_to_sweep: AtomicUsize,
}

/// A deterministic read of one key.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub db: u32,
    pub protocol: Protocol,
    pub key: &'a [u8],
    pub token: &'a [u8],
    /// The whole request, as it is sent.
    pub request: &'a [u8],
}

pub enum Lookup {
    Hit(Bytes),
    /// The caller is to ask the node, on behalf of all who miss meanwhile.
    Miss(Fill),
    /// Another caller is asking the node.
    Wait(Flight),
    /// The read is to be forwarded like any other.
    Bypass,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CacheStats {
    pub entries: usize,
    pub bytes: usize,
    /// Reads answered from the cache, or by another read's request.
    pub hits: u64,
    /// Requests made to fill it.
    pub fills: u64,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    entries: HashMap<u64, Entry, foldhash::fast::FixedState>,
    hits: u64,
    fills: u64,
}

struct Entry {
    db: u32,
    protocol: Protocol,
    request: Box<[u8]>,
    stamp: Stamp,
    state: State,
    expires: Instant,
    last_read: Instant,
}

enum State {
    Filling(watch::Receiver<Option<Answer>>),
    Ready(Bytes),
    Unfit,
}

#[derive(Clone)]
struct Answer {
    /// The `Err` is the error reply of a link that failed.
    reply: Result<Bytes, Bytes>,
    expires: Instant,
}

impl Cache {
    pub(super) fn new(settings: &Settings, now: Instant) -> Cache {
        Cache {
            settings: settings.clone(),
            globs: settings.cache.iter().map(|glob| Glob::new(glob.as_bytes())).collect(),
            hasher: KeyHasher::random(),
            heat: HotRing::builder().key_bytes(0).window(Window::new(5, Duration::from_millis(200))).build(now),
            versions: Versions::new(),
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
            bytes: AtomicUsize::new(0),
            next_to_sweep: AtomicUsize::new(0),
        }
    }

    pub(super) fn follows(&self, settings: &Settings) -> bool {
        let limits = |of: &Settings| (of.cache_threshold, of.cache_size, of.cache_max_age);
        self.settings.cache == settings.cache && limits(&self.settings) == limits(settings)
    }

    pub fn covers(&self, key: &[u8]) -> bool {
        self.globs.iter().any(|glob| glob.matches(key))
    }

    /// What every covered key starts with one of. None starts with another, as `CLIENT TRACKING` demands.
    pub fn prefixes(&self) -> Vec<&[u8]> {
        let mut prefixes: Vec<_> = self.globs.iter().map(Glob::literal_prefix).collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|longer, shorter| longer.starts_with(shorter));
        prefixes
    }

    /// Counts a read of a covered key, and returns whether the key is hot now.
    pub fn warm(&self, key: &[u8], now: Instant) -> bool {
        self.heat.touch(key, now) >= self.settings.cache_threshold
    }

    /// The reply, if it is at hand.
    pub fn get(&self, read: Read<'_>, now: Instant) -> Option<Bytes> {
        let id = self.identify(read);
        let mut shard = self.shard(id).lock();
        let State::Ready(reply) = &self.live(&mut shard, id, read, now)?.state else { return None };
        let reply = reply.clone();
        shard.hits += 1;
        Some(reply)
    }

    /// Whether [`lookup`](Self::lookup) would send this read past the cache.
    pub fn bypasses(&self, read: Read<'_>, now: Instant) -> bool {
        let id = self.identify(read);
        match self.live(&mut self.shard(id).lock(), id, read, now) {
            Some(entry) => matches!(entry.state, State::Unfit),
            None => {
                self.stamp(read).is_none() || self.bytes.load(Relaxed) + weight(read.request) > self.settings.cache_size
            }
        }
    }

    /// Decides how a read of a hot key is answered. Changes to the key must be reported from before this call.
    pub fn lookup(self: &Arc<Self>, read: Read<'_>, now: Instant) -> Lookup {
        let id = self.identify(read);
        let mut shard = self.shard(id).lock();
        if let Some(entry) = self.live(&mut shard, id, read, now) {
            let found = match &entry.state {
                State::Ready(reply) => Lookup::Hit(reply.clone()),
                State::Filling(answer) => Lookup::Wait(Flight { answer: answer.clone(), joined: now }),
                State::Unfit => return Lookup::Bypass,
            };
            shard.hits += 1;
            return found;
        }

        if let Some(stale) = shard.entries.remove(&id) {
            self.bytes.fetch_sub(stale.weight(), Relaxed);
        }
        let Some(stamp) = self.stamp(read).filter(|_| self.reserve(weight(read.request))) else {
            return Lookup::Bypass;
        };
        let (sender, receiver) = watch::channel(None);
        let Read { db, protocol, request, .. } = read;
        let expires = now.checked_add(self.settings.cache_max_age).unwrap_or(now);
        let state = State::Filling(receiver);
        shard
            .entries
            .insert(id, Entry { db, protocol, request: request.into(), stamp, state, expires, last_read: now });
        shard.fills += 1;
        Lookup::Miss(Fill { cache: self.clone(), id, sender, started: now, expires })
    }

    /// Adds a key to what a write covers, in every database.
    pub fn write_key(&self, writing: &mut Writing, key: &[u8]) {
        if self.covers(key) {
            writing.cover(&self.versions, self.key_subject(key));
        }
    }

    /// Adds every key with this token: a script may write them without declaring them.
    pub fn write_token(&self, writing: &mut Writing, token: &[u8]) {
        writing.cover(&self.versions, self.token_subject(token));
    }

    pub fn write_everything(&self, writing: &mut Writing) {
        writing.cover(&self.versions, Subject::EVERYTHING);
    }

    /// Drops a key that changed elsewhere. A node does not say in which database.
    pub fn invalidate(&self, key: &[u8]) {
        if self.covers(key) {
            self.versions.changed(self.key_subject(key));
        }
    }

    pub fn invalidate_everything(&self) {
        self.versions.changed(Subject::EVERYTHING);
    }

    /// Frees what can no longer be served, in one shard at each call.
    pub(super) fn sweep(&self, now: Instant) {
        let shard = &self.shards[self.next_to_sweep.fetch_add(1, Relaxed) % SHARDS];
        let entries = &mut shard.lock().entries;
        entries.retain(|_, entry| {
            let keep = now < entry.expires.min(entry.last_read + IDLE_LIFE) && self.versions.is_current(&entry.stamp);
            if !keep {
                self.bytes.fetch_sub(entry.weight(), Relaxed);
            }
            keep
        });
        entries.shrink_to(2 * entries.len());
    }

    pub fn stats(&self) -> CacheStats {
        let mut stats = CacheStats { bytes: self.bytes.load(Relaxed), ..CacheStats::default() };
        for shard in self.shards.iter().map(Mutex::lock) {
            stats.entries += shard.entries.len();
            stats.hits += shard.hits;
            stats.fills += shard.fills;
        }
        stats
    }

    fn live<'s>(&self, shard: &'s mut Shard, id: u64, read: Read<'_>, now: Instant) -> Option<&'s Entry> {
        let entry = shard.entries.get_mut(&id)?;
        entry.last_read = now;
        let same = (entry.db, entry.protocol, &*entry.request) == (read.db, read.protocol, read.request);
        let current = matches!(entry.state, State::Unfit) || self.versions.is_current(&entry.stamp);
        (same && current && now < entry.expires).then_some(entry)
    }

    fn stamp(&self, read: Read<'_>) -> Option<Stamp> {
        let stamp = self.versions.stamp(self.key_subject(read.key), self.token_subject(read.token));
        stamp.filter(|_| read.request.len() <= MAX_REQUEST_SIZE)
    }

    fn reserve(&self, more: usize) -> bool {
        let fit = |bytes: usize| Some(bytes + more).filter(|&bytes| bytes <= self.settings.cache_size);
        self.bytes.fetch_update(Relaxed, Relaxed, fit).is_ok()
    }

    fn identify(&self, read: Read<'_>) -> u64 {
        self.hasher.hash(read.request) ^ (u64::from(read.db) << 1 | u64::from(read.protocol == Protocol::Resp3))
    }

    fn shard(&self, id: u64) -> &Mutex<Shard> {
        &self.shards[(id >> 40) as usize % SHARDS]
    }

    fn key_subject(&self, key: &[u8]) -> Subject {
        Subject::hashed(self.hasher.hash(key))
    }

    fn token_subject(&self, token: &[u8]) -> Subject {
        Subject::hashed(self.hasher.hash(token) >> 32)
    }
}

impl Entry {
    fn weight(&self) -> usize {
        weight(&self.request) + if let State::Ready(reply) = &self.state { reply.len() } else { 0 }
    }
}

fn weight(request: &[u8]) -> usize {
    ENTRY_OVERHEAD + request.len()
}

/// The duty to ask the node. If it is dropped unfinished, those who wait ask for themselves.
pub struct Fill {
    cache: Arc<Cache>,
    id: u64,
    sender: watch::Sender<Option<Answer>>,
    started: Instant,
    expires: Instant,
}

impl Fill {
    /// Stores the reply and gives it to those who wait. `ttl` is how long it stays true, by the node's clock.
    pub fn finish(mut self, reply: &[u8], ttl: Option<Duration>) {
        // Counted from before the node was asked, less the millisecond that the node rounds off.
        let ends = ttl.and_then(|ttl| self.started.checked_add(ttl.saturating_sub(Duration::from_millis(1))));
        self.expires = ends.map_or(self.expires, |ends| ends.min(self.expires));
        let reply = Bytes::copy_from_slice(reply);
        self.settle(Some(&reply));
        self.sender.send_replace(Some(Answer { reply: Ok(reply), expires: self.expires }));
    }

    /// Gives those who wait the error of a link that failed, so that they do not each wait out another timeout.
    pub fn fail(self, error: &[u8]) {
        self.settle(None);
        self.sender.send_replace(Some(Answer { reply: Err(Bytes::copy_from_slice(error)), expires: self.expires }));
    }

    fn settle(&self, reply: Option<&Bytes>) {
        let mut shard = self.cache.shard(self.id).lock();
        let Some(entry) = shard.entries.get_mut(&self.id) else { return };
        if matches!(&entry.state, State::Filling(answer) if answer.same_channel(&self.sender.subscribe())) {
            (entry.state, entry.expires) = match reply {
                Some(reply) if self.cache.reserve(reply.len()) => (State::Ready(reply.clone()), self.expires),
                _ => (State::Unfit, self.started + RETRY_AFTER),
            };
        }
    }
}

impl Drop for Fill {
    fn drop(&mut self) {
        self.settle(None);
    }
}

/// A share in another caller's request.
///
/// Its reply is right even if a write has begun since, because none had when the share was taken.
pub struct Flight {
    answer: watch::Receiver<Option<Answer>>,
    joined: Instant,
}

impl Flight {
    /// `None` if the caller must ask for itself, as when the key had expired by the time this share was taken.
    pub async fn reply(mut self) -> Option<Result<Bytes, Bytes>> {
        let answer = self.answer.wait_for(Option::is_some).await.ok()?.clone()?;
        (self.joined < answer.expires).then_some(answer.reply)
    }
}
