//! The copy of one key, made a piece at a time by its type's own commands, which every server knows.
//!
//! The pieces add up to the original only if that did not change meanwhile, or if every change was followed. Finding
//! out is the caller's job.

use super::pipeline::request;
use super::route::Route;
use super::source::{Stop, strings};
use super::stream::{self, StreamCopy};
use super::touched::Touched;
use crate::command::stream_writes::has_producers;
use crate::migrate::error::{Error, Unsupported};
use crate::migrate::features::{EXPIRE_TIME, FIELD_TTLS};
use crate::resp::{OwnedRequest, Reply};

/// A key up to this size keeps its node busy for a few milliseconds at most when it is dumped or restored.
pub const MAX_DUMP: u64 = 1 << 20;

/// A key that takes more memory than this is not dumped even if there is no other way, since the proxy would have to
/// hold the payload.
const MAX_FORCED_DUMP: u64 = 8 << 30;

const PIECE_BYTES: usize = 512 << 10;
const MAX_PIECE_ELEMENTS: usize = 1000;
/// Until it is known how big the elements are.
const FIRST_PIECE_ELEMENTS: usize = 4;

/// How far from its ends a sorted set is searched for removed members, at least.
const END_MARGIN: u64 = 32;

/// A longer TTL is set as a point in time. Added to the target's clock it could overflow, and delete the key.
pub const MAX_RELATIVE_TTL: i64 = i64::MAX / 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
    /// A module's type, or one without commands that read and write all of it.
    Other(String),
}

pub struct KeyCopy {
    pub kind: Kind,
    /// About how much has been written.
    pub bytes: u64,
    size: u64,
    way: Way,
    /// Of a SCAN.
    cursor: Vec<u8>,
    /// Into a string or a list.
    offset: usize,
    stream: StreamCopy,
    /// How many elements the next piece has.
    page: usize,
    pieces: u64,
    field_ttls: u64,
    /// At least as many as the elements that were added to the original since the copy began.
    added: u64,
    /// Members were removed unnamed. The copy has all that the original has, so equal lengths show that it has no more.
    may_have_surplus: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Pieces,
    /// In pieces after all, if the target cannot read the payload.
    Dump,
    OnlyDump,
}

impl Kind {
    /// `None` if the key does not exist.
    pub fn of(type_reply: &Reply) -> Option<Self> {
        Some(match type_reply.frame().text().unwrap_or_default() {
            "none" => return None,
            "string" => Self::String,
            "list" => Self::List,
            "set" => Self::Set,
            "zset" => Self::SortedSet,
            "hash" => Self::Hash,
            "stream" => Self::Stream,
            other => Self::Other(other.into()),
        })
    }

    /// Whether its writes name the parts that they change.
    pub fn can_be_followed(&self) -> bool {
        matches!(self, Self::Set | Self::SortedSet | Self::Hash | Self::Stream)
    }

    fn length_command(&self) -> &'static str {
        match self {
            Self::String => "STRLEN",
            Self::List => "LLEN",
            Self::Set => "SCARD",
            Self::SortedSet => "ZCARD",
            Self::Hash => "HLEN",
            Self::Stream => "XLEN",
            Self::Other(_) => "EXISTS",
        }
    }
}

impl KeyCopy {
    /// `None` if the key does not exist. `size` is about how much memory it takes.
    pub async fn begin(route: Route<'_>, size: u64, may_dump: bool) -> Result<Option<Self>, Stop> {
        let Some(kind) = Kind::of(&route.read("TYPE", &[]).await?) else { return Ok(None) };
        let way = match &kind {
            Kind::Other(name) if name == "TSDB-TYPE" && has_compaction_rule(route).await? => {
                return Err(Error::CompactionRule(route.key.clone()).into());
            }
            Kind::Other(_) => Way::OnlyDump,
            Kind::Stream if has_producers(route.read("XINFO STREAM", &[]).await?.frame()) => Way::OnlyDump,
            _ if may_dump && size <= MAX_DUMP && route.target.reads_dumps() => Way::Dump,
            _ => Way::Pieces,
        };
        let page = if size <= PIECE_BYTES as u64 { MAX_PIECE_ELEMENTS } else { FIRST_PIECE_ELEMENTS };
        let (cursor, stream) = (b"0".into(), StreamCopy::default());
        Ok(Some(Self {
            kind,
            bytes: 0,
            size,
            way,
            cursor,
            offset: 0,
            stream,
            page,
            pieces: 0,
            field_ttls: 0,
            added: 0,
            may_have_surplus: false,
        }))
    }

    pub fn can_be_followed(&self) -> bool {
        self.way == Way::Pieces && self.kind.can_be_followed()
    }

    /// About how many commands [`Self::finish`] takes.
    pub fn work_to_finish(&self) -> u64 {
        self.stream.work_to_finish()
    }

    /// Copies one more piece, and says whether it was the last.
    pub async fn step(&mut self, route: Route<'_>) -> Result<bool, Stop> {
        if self.way != Way::Pieces && self.dump(route).await? {
            return Ok(true);
        }
        let is_first = self.pieces == 0;
        let mut requests =
            Vec::from_iter((is_first && self.kind != Kind::String).then(|| route.request("UNLINK", &[])));
        let (elements, is_last) = match self.kind {
            Kind::String => {
                let reply = self.read_range(route, "GETRANGE", PIECE_BYTES).await?;
                let piece = reply.frame().bytes().unwrap_or_default();
                requests.push(route.request(if is_first { "SET" } else { "APPEND" }, &[piece]));
                (1, piece.len() < PIECE_BYTES)
            }
            Kind::List => {
                let reply = self.read_range(route, "LRANGE", self.page).await?;
                let items = strings(reply.frame());
                requests.extend(unless_empty(route, "RPUSH", &items));
                (items.len(), items.len() < self.page)
            }
            Kind::Stream => {
                if is_first {
                    self.stream.aim(route).await?;
                    requests.extend(StreamCopy::create(route));
                }
                let entries = self.stream.next_entries(route, self.page).await?;
                let count = entries.len();
                requests.extend(entries);
                (count, self.stream.has_reached_goal())
            }
            _ => (self.scan(route, &mut requests).await?, self.cursor == b"0"),
        };
        self.send(route, requests, elements).await?;
        Ok(is_last)
    }

    /// After the last piece: copies again the parts that were touched.
    pub async fn follow(&mut self, route: Route<'_>, touched: Touched) -> Result<(), Stop> {
        // No command shows that a key expired or was evicted. But if it was made anew, all of it was added since.
        self.added += touched.added;
        if self.added > 0 && self.length(route).await? <= self.added {
            return Err(Stop::Changed);
        }
        if self.kind == Kind::Stream {
            self.stream.note_deleted(touched.members.iter());
            self.stream.aim(route).await?;
            while !self.stream.has_reached_goal() {
                self.step(route).await?;
            }
            return Ok(());
        }
        // First, since whatever was added to such a range afterwards is among the members.
        let removals = touched.removed_scores.iter().map(|[min, max]| route.request("ZREMRANGEBYSCORE", &[min, max]));
        route.write(Vec::from_iter(removals)).await?;
        let members = Vec::from_iter(touched.members.iter().map(Vec::as_slice));
        let mut members = members.as_slice();
        while !members.is_empty() {
            let piece;
            (piece, members) = members.split_at(self.page.min(members.len()));
            self.copy_members(route, piece).await?;
        }
        if touched.removed_by_rank { self.trim_ends(route, touched.added).await } else { Ok(()) }
    }

    /// Gives the copy its TTL, and a stream its groups. Nothing can be followed afterwards.
    pub async fn finish(&mut self, route: Route<'_>) -> Result<(), Stop> {
        if self.way == Way::Pieces && self.kind == Kind::Stream {
            self.stream.finish(route).await?;
        }
        if self.may_have_surplus && self.length_difference(route).await? > 0 {
            return Err(Stop::Changed);
        }
        let last = match route.read("PTTL", &[]).await?.frame().int() {
            _ if self.was_evicted(route).await? => route.request("UNLINK", &[]),
            Some(-1) => return Ok(()),
            // To PEXPIRE, zero means now, and the target would delete the key without an `expired` event.
            Some(ttl @ 0..=MAX_RELATIVE_TTL) if route.target.node().is_some() => {
                route.request("PEXPIRE", &[ttl.max(1).to_string().as_bytes()])
            }
            Some(0..) => route.request("PEXPIREAT", &[expire_time(route).await?.to_string().as_bytes()]),
            _ => route.request("UNLINK", &[]),
        };
        route.write(vec![last]).await
    }

    /// Says whether the key is copied. If not, it has to go in pieces.
    async fn dump(&mut self, route: Route<'_>) -> Result<bool, Stop> {
        if self.size > MAX_FORCED_DUMP {
            return Err(Error::TooBigToDump { key: route.key.clone(), bytes: self.size }.into());
        }
        let dump = route.source.read_all(route.key, vec![request("DUMP", &route.key.name, &[])], self.size).await?;
        let payload = dump.first().and_then(|reply| reply.frame().bytes()).ok_or(Stop::Changed)?;
        if route.target.restore(route.key, route.name, payload).await? {
            self.bytes = payload.len() as u64;
            return Ok(true);
        }
        let what = match &self.kind {
            Kind::Other(name) => Unsupported::DumpOf(name.clone()),
            _ if self.way == Way::OnlyDump => Unsupported::IdempotentProducers,
            _ => {
                self.way = Way::Pieces;
                return Ok(false);
            }
        };
        Err(route.target.unsupported(route.key, what).into())
    }

    async fn read_range(&mut self, route: Route<'_>, command: &str, count: usize) -> Result<Reply, Stop> {
        let (first, last) = (self.offset.to_string(), (self.offset + count - 1).to_string());
        self.offset += count;
        route.read(command, &[first.as_bytes(), last.as_bytes()]).await
    }

    /// Adds the commands for the next page of a set, a sorted set or a hash, and returns how many elements it has.
    async fn scan(&mut self, route: Route<'_>, requests: &mut Vec<OwnedRequest>) -> Result<usize, Stop> {
        let command = match self.kind {
            Kind::Set => "SSCAN",
            Kind::SortedSet => "ZSCAN",
            _ => "HSCAN",
        };
        let reply = route.read(command, &[&self.cursor, b"COUNT", self.page.to_string().as_bytes()]).await?;
        self.cursor = route.source.expect(command, reply.frame().item(0).and_then(|cursor| cursor.bytes()))?.into();
        let items = strings(route.source.expect(command, reply.frame().item(1))?);
        let elements = match self.kind {
            Kind::Set => Vec::from_iter(items.iter().map(|member| [*member, b""])),
            _ => items.as_chunks().0.to_vec(),
        };
        self.put(route, &elements, requests).await?;
        Ok(elements.len())
    }

    async fn copy_members(&mut self, route: Route<'_>, members: &[&[u8]]) -> Result<(), Stop> {
        let (read, remove) = match self.kind {
            Kind::Set => ("SMISMEMBER", "SREM"),
            Kind::SortedSet => ("ZMSCORE", "ZREM"),
            _ => ("HMGET", "HDEL"),
        };
        let (reply, mut present, mut gone) = (route.read(read, members).await?, Vec::new(), Vec::new());
        for (&member, value) in members.iter().zip(reply.frame().items()) {
            match value.bytes() {
                Some(value) => present.push([member, value]),
                None if value.int() == Some(1) => present.push([member, b""]),
                None => gone.push(member),
            }
        }
        let mut requests = Vec::from_iter(unless_empty(route, remove, &gone));
        self.put(route, &present, &mut requests).await?;
        self.send(route, requests, members.len()).await
    }

    /// Adds the commands that write these members with their scores, or fields with their values and TTLs.
    async fn put(
        &mut self,
        route: Route<'_>,
        elements: &[[&[u8]; 2]],
        requests: &mut Vec<OwnedRequest>,
    ) -> Result<(), Stop> {
        let members = Vec::from_iter(elements.iter().map(|[member, _]| *member));
        requests.extend(match self.kind {
            Kind::Set => unless_empty(route, "SADD", &members),
            Kind::SortedSet => unless_empty(
                route,
                "ZADD",
                &Vec::from_iter(elements.iter().flat_map(|&[member, score]| [score, member])),
            ),
            _ => unless_empty(route, "HSET", elements.as_flattened()),
        });
        if self.kind != Kind::Hash || members.is_empty() || !route.source.features.has(FIELD_TTLS) {
            return Ok(());
        }
        let count = members.len().to_string();
        let times = route.read("HPEXPIRETIME", &[&[b"FIELDS", count.as_bytes()], members.as_slice()].concat()).await?;
        for (field, time) in members.into_iter().zip(times.frame().items()) {
            requests.push(match time.int() {
                Some(-1) => continue,
                Some(time @ 0..) => route.request("HPEXPIREAT", &[time.to_string().as_bytes(), b"FIELDS", b"1", field]),
                _ => route.request("HDEL", &[field]),
            });
            self.field_ttls += 1;
        }
        Ok(())
    }

    /// Writes a piece, and sizes the next by it.
    async fn send(&mut self, route: Route<'_>, requests: Vec<OwnedRequest>, elements: usize) -> Result<(), Stop> {
        let bytes: usize = requests.iter().map(|request| request.view().bytes().len()).sum();
        if let Some(each) = bytes.checked_div(elements) {
            self.page = (PIECE_BYTES / each.max(1)).min(self.page * 8).clamp(1, MAX_PIECE_ELEMENTS);
        }
        (self.pieces, self.bytes) = (self.pieces + 1, self.bytes + bytes as u64);
        route.write(requests).await
    }

    async fn length(&self, route: Route<'_>) -> Result<u64, Stop> {
        Ok(route.read(self.kind.length_command(), &[]).await?.frame().int().unwrap_or_default().unsigned_abs())
    }

    /// The commands that came after an eviction have made a part of the key, which must not pass for all of it. A
    /// write to the original looks the same, but then the key is copied again anyway.
    async fn was_evicted(&self, route: Route<'_>) -> Result<bool, Stop> {
        let one_command = self.way != Way::Pieces || (self.pieces == 1 && self.kind != Kind::Stream);
        if one_command || !route.target.node().is_some_and(|node| node.evicts_any_key) {
            return Ok(false);
        }
        // Each server drops expired fields in its own time.
        Ok(self.length_difference(route).await? > self.field_ttls)
    }

    async fn length_difference(&self, route: Route<'_>) -> Result<u64, Stop> {
        let copied = read_copy(route, self.kind.length_command(), &[]).await?.frame().int().unwrap_or_default();
        Ok(self.length(route).await?.abs_diff(copied.unsigned_abs()))
    }

    /// Removes from each end of a sorted set's copy the members that the original no longer has. Up to `added` others
    /// may have come to lie before them.
    async fn trim_ends(&mut self, route: Route<'_>, added: u64) -> Result<(), Stop> {
        self.may_have_surplus = true;
        for command in ["ZRANGE", "ZREVRANGE"] {
            for doublings in 0.. {
                let last = ((added + END_MARGIN) << doublings.min(10)).min(self.page as u64).to_string();
                let end = read_copy(route, command, &[b"0", last.as_bytes()]).await?;
                let members = strings(end.frame());
                if members.is_empty() {
                    return Ok(());
                }
                let scores = route.read("ZMSCORE", &members).await?;
                let gone = members.into_iter().zip(scores.frame().items()).filter(|(_, score)| score.is_null());
                let Some(removal) = unless_empty(route, "ZREM", &Vec::from_iter(gone.map(|(member, _)| member))) else {
                    break;
                };
                route.write(vec![removal]).await?;
            }
        }
        Ok(())
    }
}

/// A backup cannot be read back, so what needs this has its key copied again.
async fn read_copy(route: Route<'_>, command: &str, rest: &[&[u8]]) -> Result<Reply, Stop> {
    Ok(route.target.node().ok_or(Stop::Changed)?.read(route.key, route.request(command, rest)).await?)
}

/// DUMP leaves a time series' rules out, at both their ends.
async fn has_compaction_rule(route: Route<'_>) -> Result<bool, Stop> {
    let info = route.read("TS.INFO", &[]).await?;
    let (source, rules) = (info.frame().field("sourceKey"), info.frame().field("rules"));
    Ok(source.is_some_and(|key| !key.is_null()) || rules.is_some_and(|rules| rules.item(0).is_some()))
}

/// When the key expires, in milliseconds since 1970.
async fn expire_time(route: Route<'_>) -> Result<i64, Stop> {
    let (base, left) = if route.source.features.has(EXPIRE_TIME) {
        (0, route.read(EXPIRE_TIME, &[]).await?)
    } else {
        let requests = [OwnedRequest::new(["TIME"]), request("PTTL", &route.key.name, &[])];
        let [time, ttl] = route.source.read(route.key, requests).await?;
        (stream::millis(time.frame()), ttl)
    };
    Ok(left.frame().int().filter(|left| *left >= 0).ok_or(Stop::Changed)?.saturating_add(base))
}

fn unless_empty(route: Route, command: &str, arguments: &[&[u8]]) -> Option<OwnedRequest> {
    (!arguments.is_empty()).then(|| route.request(command, arguments))
}
