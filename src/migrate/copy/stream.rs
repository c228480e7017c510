//! Copying a stream by its own commands.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::pipeline::request;
use super::route::Route;
use super::source::{Stop, strings};
use crate::command::stream_writes::{self as writes, has_producers, text};
use crate::resp::{Frame, OwnedRequest, Reply};

/// Pending entries, or ids, to a request.
const PAGE: usize = 1000;
/// The idle time of a pending entry that XNACK has released, and that has no consumer.
const RELEASED: i64 = -1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Id(u64, u64);

/// How far the entries have been copied.
#[derive(Default)]
pub struct StreamCopy {
    copied: Id,
    /// The original's last id when it was last looked at. The entries up to it are the present goal.
    goal: Id,
    /// The original's first entry at that time. A trim takes care of all before it, and of all if it had none.
    first: Option<Id>,
    /// Entries of the copy that the original may not have.
    doubtful: BTreeSet<Id>,
    pending: u64,
}

impl StreamCopy {
    /// The commands that make an empty stream.
    pub fn create(route: Route) -> [OwnedRequest; 2] {
        writes::empty_stream().map(|write| write.on(route.name))
    }

    /// Makes the entries that the original has now the goal.
    pub async fn aim(&mut self, route: Route<'_>) -> Result<(), Stop> {
        let [info, groups] = describe(route).await?;
        self.goal = last_id(route, info.frame())?;
        self.first = first_id(info.frame());
        self.pending = groups.frame().items().map(|group| number(group, "pending") + number(group, "consumers")).sum();
        Ok(())
    }

    pub fn has_reached_goal(&self) -> bool {
        self.copied >= self.goal
    }

    /// About how many commands [`Self::finish`] takes.
    pub fn work_to_finish(&self) -> u64 {
        self.pending + self.doubtful.len() as u64
    }

    pub fn note_deleted<'a>(&mut self, ids: impl Iterator<Item = &'a Vec<u8>>) {
        self.doubtful.extend(ids.filter_map(|id| Id::parse(id)));
    }

    /// The commands for up to `count` more entries.
    ///
    /// The pending entries are read after the entries. One that was gone by then can never be delivered, so it is
    /// either pending already or needs no placeholder.
    pub async fn next_entries(&mut self, route: Route<'_>, count: usize) -> Result<Vec<OwnedRequest>, Stop> {
        if self.has_reached_goal() {
            return Ok(Vec::new());
        }
        let (after, name) = (format!("({}", self.copied), &route.key.name);
        let range = [after.clone(), self.goal.to_string(), "COUNT".into(), count.to_string()];
        let requests =
            [request("XRANGE", name, &range.each_ref().map(String::as_bytes)), request("XINFO GROUPS", name, &[])];
        let [page, groups] = route.source.read(route.key, requests).await?;
        let mut entries = BTreeMap::new();
        for entry in page.frame().items() {
            entries.insert(route.source.expect("XRANGE", id_at(entry, 0))?, entry.item(1).map(strings));
        }
        let mut end = entries.keys().next_back().copied().filter(|_| entries.len() == count).unwrap_or(self.goal);

        let waiting = groups.frame().items().filter(|group| number(*group, "pending") > 0);
        let requests = waiting.map(|group| pending_request(name, text(group, "name"), &after, &end.to_string()));
        for pending in route.source.read_all(route.key, Vec::from_iter(requests), 0).await? {
            let ids = Vec::from_iter(pending.frame().items().filter_map(|entry| id_at(entry, 0)));
            end = ids.get(PAGE - 1).map_or(end, |last| end.min(*last));
            ids.into_iter().for_each(|id| _ = entries.entry(id).or_default());
        }
        self.copied = end;
        let adds = entries.into_iter().take_while(|(id, _)| *id <= end).map(|(id, fields)| {
            if fields.is_none() && self.first.is_some_and(|first| id >= first) {
                self.doubtful.insert(id);
            }
            writes::entry(id.to_string().as_bytes(), fields.as_deref()).on(route.name)
        });
        Ok(adds.collect())
    }

    /// Writes the groups, deletes what the original has lost, and sets the counters. No entry may be added afterwards.
    pub async fn finish(&mut self, route: Route<'_>) -> Result<(), Stop> {
        let [info, groups] = describe(route).await?;
        let (info, groups) = (info.frame(), Vec::from_iter(groups.frame().items()));
        let (last, first) = (last_id(route, info)?, first_id(info));
        if has_producers(info) || last != self.copied {
            return Err(Stop::Changed);
        }
        for group in &groups {
            copy_group(route, text(*group, "name")).await?;
        }

        let doubtful = first.map(|first| self.doubtful.split_off(&first)).unwrap_or_default();
        for ids in Vec::from_iter(doubtful.iter().map(Id::to_string)).chunks(PAGE) {
            let lookups = Vec::from_iter(ids.iter().map(|id| request("XRANGE", &route.key.name, &[id.as_bytes(); 2])));
            let found = route.source.read_all(route.key, lookups, 0).await?;
            let gone = ids.iter().zip(found).filter(|(_, found)| found.frame().item(0).is_none());
            let deletions = Vec::from_iter(gone.map(|(id, _)| route.request("XDEL", &[id.as_bytes()])));
            route.write(deletions).await?;
        }

        let mut writes = vec![writes::trim(first.map(|first| first.to_string()).as_deref().map(str::as_bytes))];
        writes.extend(writes::last_ids(info, groups.into_iter(), true).into_iter().chain(writes::idmp_settings(info)));
        route.write(writes.iter().map(|write| write.on(route.name)).collect()).await
    }
}

async fn copy_group(route: Route<'_>, group: &[u8]) -> Result<(), Stop> {
    let consumers = route.read("XINFO CONSUMERS", &[group]).await?;
    let mut writes = writes::group(group, consumers.frame().items());
    let mut after = "-".to_owned();
    loop {
        let reads = [OwnedRequest::new(["TIME"]), pending_request(&route.key.name, group, &after, "+")];
        let [time, pending] = route.source.read(route.key, reads).await?;
        let (now, pending) = (millis(time.frame()), Vec::from_iter(pending.frame().items()));
        for entry in &pending {
            let part = |index| route.source.expect("XPENDING", entry.item(index));
            let (id, consumer) = (part(0)?.bytes().unwrap_or_default(), part(1)?.bytes().unwrap_or_default());
            let (idle, count) = (part(2)?.int().unwrap_or_default(), part(3)?.int().unwrap_or_default());
            let claim = (idle != RELEASED).then(|| (consumer, now.saturating_sub(idle)));
            writes.push(writes::pending(group, id, claim, count));
        }
        route.write(writes.drain(..).map(|write| write.on(route.name)).collect()).await?;
        match pending.get(PAGE - 1).and_then(|entry| id_at(*entry, 0)) {
            Some(last) if last < Id(u64::MAX, u64::MAX) => after = format!("({last}"),
            _ => return Ok(()),
        }
    }
}

/// The reply to TIME, in milliseconds.
pub fn millis(time: Frame) -> i64 {
    let part = |index| time.item(index).and_then(|part| part.int()).unwrap_or_default();
    part(0).saturating_mul(1000).saturating_add(part(1) / 1000)
}

async fn describe(route: Route<'_>) -> Result<[Reply; 2], Stop> {
    route.source.read(route.key, ["XINFO STREAM", "XINFO GROUPS"].map(|it| request(it, &route.key.name, &[]))).await
}

fn pending_request(key: &[u8], group: &[u8], start: &str, end: &str) -> OwnedRequest {
    request("XPENDING", key, &[group, start.as_bytes(), end.as_bytes(), PAGE.to_string().as_bytes()])
}

fn last_id(route: Route, info: Frame) -> Result<Id, Stop> {
    Ok(route.source.expect("XINFO", Id::parse(text(info, "last-generated-id")))?)
}

fn first_id(info: Frame) -> Option<Id> {
    id_at(info.field("first-entry")?, 0)
}

fn id_at(array: Frame, index: usize) -> Option<Id> {
    Id::parse(array.item(index)?.bytes()?)
}

fn number(map: Frame, field: &str) -> u64 {
    map.field(field).and_then(|value| value.int()).unwrap_or_default().unsigned_abs()
}

impl Id {
    fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let (millis, sequence) = text.split_once('-').unwrap_or((text, "0"));
        Some(Self(millis.trim_start().parse().ok()?, sequence.trim_start().parse().ok()?))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}
