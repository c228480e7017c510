//! The commands that make a key anew, for a node that cannot read its `DUMP`.

use std::collections::BTreeMap;

use super::inputs::{CHUNK, scores_first, strings};
use super::reader::Reader;
use crate::error::{Result, Usage};
use crate::exec::send::Send;
use crate::resp::Frame;
use crate::resp::requests::request;

/// Each command's name, and its arguments after the key.
#[derive(Default)]
pub struct Rebuild(Vec<(&'static str, Vec<Vec<u8>>)>);

impl Rebuild {
    /// `None` for a type that only a dump can carry.
    pub async fn of(reader: &Reader<'_>, key: &[u8], target: usize) -> Result<Option<Self>> {
        let (kind, mut rebuild) = (reader.types([key].into_iter()).await?.remove(0), Self::default());
        let (read, add): (&[&[u8]], _) = match kind.as_str() {
            "string" => (&[b"GET", key], "SET"),
            "list" => (&[b"LRANGE", key, b"0", b"-1"], "RPUSH"),
            "set" => (&[b"SMEMBERS", key], "SADD"),
            "zset" => (&[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"], "ZADD"),
            "hash" => (&[b"HGETALL", key], "HSET"),
            "stream" => return rebuild.add_stream(reader, key, target).await.map(|()| Some(rebuild)),
            _ => return Ok(None),
        };
        let content = reader.ask(read).await?;
        let values = if add == "ZADD" { scores_first(content.frame()) } else { strings(content.frame()) };
        values.chunks(CHUNK).for_each(|chunk| rebuild.add(add, chunk));
        if add == "HSET" && knows(reader, reader.locate(key), "HPEXPIRETIME").await? {
            let fields = Vec::from_iter(values.into_iter().step_by(2));
            rebuild.add_field_ttls(reader, key, &fields, target).await?;
        }
        Ok(Some(rebuild))
    }

    pub fn sends(&self, key: &[u8], send: impl Fn(&[&[u8]]) -> Send) -> Vec<Send> {
        let one = |(name, rest): &(&str, Vec<Vec<u8>>)| {
            let words = name.split(' ').map(str::as_bytes).chain([key]).chain(rest.iter().map(Vec::as_slice));
            send(&Vec::from_iter(words))
        };
        self.0.iter().map(one).collect()
    }

    fn add(&mut self, name: &'static str, rest: &[&[u8]]) {
        self.0.push((name, rest.iter().map(|word| word.to_vec()).collect()));
    }

    async fn add_field_ttls(&mut self, reader: &Reader<'_>, key: &[u8], fields: &[&[u8]], target: usize) -> Result<()> {
        let before = self.0.len();
        for fields in fields.chunks(CHUNK) {
            let count = fields.len().to_string();
            let times = reader.ask(&[&[b"HPEXPIRETIME", key, b"FIELDS", count.as_bytes()], fields].concat()).await?;
            // A field that has expired since it was read is given a time long past.
            for (field, time) in fields.iter().zip(times.frame().items()).filter(|(_, time)| time.int() != Some(-1)) {
                let time = time.int().unwrap_or_default().max(1).to_string();
                self.add("HPEXPIREAT", &[time.as_bytes(), b"FIELDS", b"1", field]);
            }
        }
        if self.0.len() > before { require(reader, target, "HPEXPIREAT", "field TTLs").await } else { Ok(()) }
    }

    /// `XCLAIM` needs the entry, so one that is pending but gone is added, and removed in the end.
    async fn add_stream(&mut self, reader: &Reader<'_>, key: &[u8], target: usize) -> Result<()> {
        let info = reader.ask_on(reader.locate(key), reader.command.db, full_info(key)).await?;
        let (info, facts) = (info.frame(), reader.nodes.routes.nodes[target].upstream.facts().unwrap_or_default());
        if info.field("pids-tracked").and_then(|count| count.int()).is_some_and(|count| count > 0) {
            return Err(Usage::CannotHold("the ids of a stream's idempotent producers").into());
        }
        let counter = |of: Frame, name| of.field(name)?.int().filter(|_| facts.version_numbers() >= vec![7]);
        let pending = list(info, "groups").flat_map(|group| list(group, "pending"));
        let mut entries = BTreeMap::from_iter(pending.map(|entry| (order(word(entry, 0)), (word(entry, 0), None))));
        entries.extend(list(info, "entries").map(|it| (order(word(it, 0)), (word(it, 0), it.item(1).map(strings)))));

        self.add("XGROUP CREATE", &[b"", b"0", b"MKSTREAM"]);
        self.add("XGROUP DESTROY", &[b""]);
        for (id, fields) in entries.values() {
            self.add("XADD", &[&[*id], fields.as_deref().unwrap_or(&[b"", b""])].concat());
        }
        for group in list(info, "groups") {
            self.add_group(reader, group, target).await?;
        }
        let mut kept = entries.values().skip_while(|(_, fields)| fields.is_none());
        match kept.next() {
            Some((first, _)) => self.add("XTRIM", &[b"MINID", first]),
            None => self.add("XTRIM", &[b"MAXLEN", b"0"]),
        }
        kept.filter(|(_, fields)| fields.is_none()).for_each(|(id, _)| self.add("XDEL", &[id]));

        let (last, deleted) = (text(info, "last-generated-id"), text(info, "max-deleted-entry-id"));
        match counter(info, "entries-added").map(|added| added.to_string()) {
            Some(added) => self.add("XSETID", &[last, b"ENTRIESADDED", added.as_bytes(), b"MAXDELETEDID", deleted]),
            None => self.add("XSETID", &[last]),
        }
        for group in list(info, "groups") {
            let read = counter(group, "entries-read").map(|read| read.to_string());
            let mut rest = vec![text(group, "name"), text(group, "last-delivered-id")];
            rest.extend(read.iter().flat_map(|read| [b"ENTRIESREAD", read.as_bytes()]));
            self.add("XGROUP SETID", &rest);
        }
        Ok(())
    }

    async fn add_group(&mut self, reader: &Reader<'_>, group: Frame<'_>, target: usize) -> Result<()> {
        let name = text(group, "name");
        self.add("XGROUP CREATE", &[name, b"0"]);
        list(group, "consumers").for_each(|it| self.add("XGROUP CREATECONSUMER", &[name, text(it, "name")]));
        for entry in list(group, "pending") {
            let [time, count] = [2, 3].map(|index| entry.item(index).and_then(|it| it.int()).unwrap_or_default());
            let (id, consumer, count) = (word(entry, 0), word(entry, 1), count.to_string());
            let (count, delivered) = (count.as_bytes(), time.to_string());
            if time == 0 && consumer.is_empty() && knows(reader, reader.locate(reader.command.arg(1)), "XNACK").await? {
                require(reader, target, "XNACK", "entries that XNACK released").await?;
                self.add("XNACK", &[name, b"FAIL", b"IDS", b"1", id, b"RETRYCOUNT", count, b"FORCE"]);
            } else {
                let options: [&[u8]; 6] = [b"TIME", delivered.as_bytes(), b"RETRYCOUNT", count, b"FORCE", b"JUSTID"];
                self.add("XCLAIM", &[&[name, consumer, b"0", id], &options[..]].concat());
            }
        }
        Ok(())
    }
}

fn full_info(key: &[u8]) -> Vec<u8> {
    request(&[b"XINFO", b"STREAM", key, b"FULL", b"COUNT", b"0"])
}

async fn knows(reader: &Reader<'_>, node: usize, command: &str) -> Result<bool> {
    let info = reader.ask_on(node, reader.command.db, request(&[b"COMMAND", b"INFO", command.as_bytes()])).await?;
    Ok(info.frame().item(0).is_some_and(|entry| !entry.is_null()))
}

async fn require(reader: &Reader<'_>, node: usize, command: &str, what: &'static str) -> Result<()> {
    if knows(reader, node, command).await? { Ok(()) } else { Err(Usage::CannotHold(what).into()) }
}

fn list<'a>(map: Frame<'a>, field: &str) -> impl Iterator<Item = Frame<'a>> + use<'a> {
    map.field(field).into_iter().flat_map(|list| list.items())
}

fn text<'a>(map: Frame<'a>, field: &str) -> &'a [u8] {
    map.field(field).and_then(|value| value.bytes()).unwrap_or_default()
}

fn word(array: Frame<'_>, index: usize) -> &[u8] {
    array.item(index).and_then(|item| item.bytes()).unwrap_or_default()
}

/// Of two numbers without leading zeros, the longer is the greater.
fn order(id: &[u8]) -> Vec<(usize, &[u8])> {
    id.split(|&byte| byte == b'-').map(|number| (number.len(), number)).collect()
}
