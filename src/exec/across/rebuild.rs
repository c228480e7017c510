//! The commands that make a key anew, for a node that cannot read its `DUMP`.

use std::collections::BTreeMap;

use super::inputs::{CHUNK, scores_first, strings};
use super::reader::Reader;
use crate::command::stream_writes::{self as writes, Write};
use crate::error::{Result, Usage};
use crate::exec::send::Send;
use crate::resp::Frame;
use crate::resp::requests::request;

#[derive(Default)]
pub struct Rebuild(Vec<Write>);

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
        self.0.iter().map(|write| send(&Vec::from_iter(write.words(key)))).collect()
    }

    fn add(&mut self, name: &'static str, rest: &[&[u8]]) {
        self.0.push(Write::new(name, rest));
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

    async fn add_stream(&mut self, reader: &Reader<'_>, key: &[u8], target: usize) -> Result<()> {
        let info = reader.ask_on(reader.locate(key), reader.command.db, full_info(key)).await?;
        let (info, facts) = (info.frame(), reader.nodes.routes.nodes[target].upstream.facts().unwrap_or_default());
        if writes::has_producers(info) {
            return Err(Usage::CannotHold("the ids of a stream's idempotent producers").into());
        }
        let pending = list(info, "groups").flat_map(|group| list(group, "pending"));
        let mut entries = BTreeMap::from_iter(pending.map(|entry| (order(word(entry, 0)), (word(entry, 0), None))));
        entries.extend(list(info, "entries").map(|it| (order(word(it, 0)), (word(it, 0), it.item(1).map(strings)))));

        self.0.extend(writes::empty_stream());
        self.0.extend(entries.values().map(|(id, fields)| writes::entry(id, fields.as_deref())));
        for group in list(info, "groups") {
            self.add_group(reader, group, target).await?;
        }
        let mut kept = entries.values().skip_while(|(_, fields)| fields.is_none());
        self.0.push(writes::trim(kept.next().map(|(first, _)| *first)));
        kept.filter(|(_, fields)| fields.is_none()).for_each(|(id, _)| self.add("XDEL", &[id]));
        self.0.extend(writes::last_ids(info, list(info, "groups"), facts.version_numbers() >= vec![7]));
        if let Some(settings) = writes::idmp_settings(info).filter(|it| !writes::is_usual_idmp(it.on(key).view())) {
            require(reader, target, "XCFGSET", "a stream's settings for idempotent producers").await?;
            self.0.push(settings);
        }
        Ok(())
    }

    async fn add_group(&mut self, reader: &Reader<'_>, group: Frame<'_>, target: usize) -> Result<()> {
        let (name, source) = (writes::text(group, "name"), reader.locate(reader.command.arg(1)));
        self.0.extend(writes::group(name, list(group, "consumers")));
        for entry in list(group, "pending") {
            let [time, count] = [2, 3].map(|index| entry.item(index).and_then(|it| it.int()).unwrap_or_default());
            let (id, consumer) = (word(entry, 0), word(entry, 1));
            let is_released = time == 0 && consumer.is_empty() && knows(reader, source, "XNACK").await?;
            if is_released {
                require(reader, target, "XNACK", "entries that XNACK released").await?;
            }
            self.0.push(writes::pending(name, id, (!is_released).then_some((consumer, time)), count));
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

fn word(array: Frame<'_>, index: usize) -> &[u8] {
    array.item(index).and_then(|item| item.bytes()).unwrap_or_default()
}

/// Of two numbers without leading zeros, the longer is the greater.
fn order(id: &[u8]) -> Vec<(usize, &[u8])> {
    id.split(|&byte| byte == b'-').map(|number| (number.len(), number)).collect()
}
