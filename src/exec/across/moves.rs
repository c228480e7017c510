//! Moving a value between keys on different nodes: RENAME, LMOVE, SMOVE, MOVE, COPY and their like.

use futures_util::future::{try_join, try_join3};

use super::reader::{Reader, Staged, first_error};
use super::rebuild::Rebuild;
use crate::command::{Move, is_option, restore_ttl};
use crate::error::{Error, Result, Usage};
use crate::exec::send::Send;
use crate::net::unix_time;
use crate::resp::requests::request;
use crate::resp::{Reply, Value};

/// The first bytes of a `DUMP` of a module's value.
const MODULE_TYPES: [u8; 2] = [6, 7];
/// A node adds its time to a relative TTL, so one above this could overflow there.
const MAX_RELATIVE_TTL: i64 = i64::MAX / 2;

/// A key as it is carried to another node.
struct Carried {
    dump: Reply,
    /// Takes the place of a dump that the target cannot read.
    rebuild: Option<Rebuild>,
    ttl: i64,
    /// In milliseconds since 1970, where both nodes have the commands for it.
    deadline: Option<i64>,
}

pub async fn stage(reader: &Reader<'_>, kind: Move) -> Result<Staged> {
    match kind {
        Move::Rename | Move::Renamenx => rename(reader, kind == Move::Rename).await,
        Move::Lmove => move_element(reader, is_left(reader, 3)?, is_left(reader, 4)?).await,
        Move::Rpoplpush => move_element(reader, false, true).await,
        Move::Smove => move_member(reader).await,
    }
}

/// `MOVE key db`
pub async fn to_database(reader: &Reader<'_>, to_db: u32) -> Result<Staged> {
    let key = reader.command.arg(1);
    let target = reader.nodes.routes.ring().locate(to_db, key);
    let (carried, taken) =
        try_join(carry(reader, key, target), reader.ask_on(target, to_db, request(&[b"EXISTS", key]))).await?;
    let Some(carried) = carried.filter(|_| taken.frame().int() == Some(0)) else { return Ok(Staged::done(0)) };
    let arrivals = carried.restore(reader, target, key).into_iter().map(|send| Send { db: to_db, ..send });
    Ok(Staged::answering(arrivals.chain([reader.write(reader.locate(key), &[b"UNLINK", key])]).collect(), 1))
}

pub async fn copy(reader: &Reader<'_>, to_db: u32) -> Result<Staged> {
    let (source, target) = (reader.command.arg(1), reader.nodes.routes.ring().locate(to_db, reader.command.arg(2)));
    let Some(carried) = carry(reader, source, target).await? else { return Ok(Staged::done(0)) };
    let scratch = reader.scratch(source);
    let mut sends = carried.restore(reader, target, &scratch);
    sends.extend([reader.on_copies(target, &[1], true)?, reader.write(target, &[b"UNLINK", &scratch])]);
    let real = sends.len() - 2;
    Ok(Staged::replying_as(sends, real))
}

/// The `RESTORE` of a key that had this `PTTL` just now.
pub fn restore(reader: &Reader, node: usize, key: &[u8], dump: &[u8], pttl: i64) -> Send {
    match restore_ttl(pttl).unwrap_or(1) {
        ttl @ ..=MAX_RELATIVE_TTL => {
            reader.write(node, &[b"RESTORE", key, ttl.to_string().as_bytes(), dump, b"REPLACE"])
        }
        ttl => {
            let deadline = ttl.saturating_add(unix_time().as_millis() as i64).to_string();
            reader.write(node, &[b"RESTORE", key, deadline.as_bytes(), dump, b"REPLACE", b"ABSTTL"])
        }
    }
}

/// Fails if the node cannot read the dump.
pub async fn try_restoring(reader: &Reader<'_>, node: usize, dump: &[u8]) -> Result<()> {
    let scratch = reader.scratch(b"trial");
    let trial = [reader.aside(node, &[b"RESTORE", &scratch, b"0", dump]), reader.aside(node, &[b"UNLINK", &scratch])];
    reader.run_on_scratch(&trial).await.map(drop)
}

/// Each node renames the key from or to a scratch name, which raises the events that one Redis would.
async fn rename(reader: &Reader<'_>, replaces: bool) -> Result<Staged> {
    let (from, to) = (reader.command.arg(1), reader.command.arg(2));
    let (source, target, scratch) = (reader.locate(from), reader.locate(to), reader.scratch(b""));
    let (carried, taken) = try_join(carry(reader, from, target), reader.ask(&[b"EXISTS", to])).await?;
    let carried = carried.ok_or(Usage::NoSuchKey)?;
    if !replaces && taken.frame().int() != Some(0) {
        return Ok(Staged::done(0));
    }
    let mut sends = carried.restore(reader, target, &scratch);
    sends.push(reader.write(target, &[b"RENAME", &scratch, to]));
    let arrivals = sends.len();
    sends.extend([reader.write(source, &[b"RENAME", from, &scratch]), reader.write(source, &[b"UNLINK", &scratch])]);
    // The source may have expired since it was read.
    let reply = if replaces { Value::OK } else { 1.into() };
    Ok(Staged::new(sends, move |replies| first_error(&replies[..arrivals]).map_or(Ok(reply), Err)))
}

async fn move_element(reader: &Reader<'_>, from_left: bool, to_left: bool) -> Result<Staged> {
    let (from, to) = (reader.command.arg(1), reader.command.arg(2));
    let peek: [&[u8]; 3] = [b"LINDEX", from, if from_left { b"0" } else { b"-1" }];
    let (element, kind) = try_join(reader.ask(&peek), reader.types([to].into_iter())).await?;
    let Some(element) = element.frame().bytes() else { return Ok(Staged::done(Value::Null)) };
    check_type(&kind[0], "list")?;
    let pop = reader.write(reader.locate(from), &[if from_left { b"LPOP" } else { b"RPOP" }, from]);
    let push = reader.write(reader.locate(to), &[if to_left { b"LPUSH" } else { b"RPUSH" }, to, element]);
    Ok(Staged::answering(vec![pop, push], element))
}

async fn move_member(reader: &Reader<'_>) -> Result<Staged> {
    let [from, to, member] = [1, 2, 3].map(|index| reader.command.arg(index));
    let (has, kinds) =
        try_join(reader.ask(&[b"SISMEMBER", from, member]), reader.types([from, to].into_iter())).await?;
    if kinds[0] != "none" {
        check_type(&kinds[1], "set")?;
    }
    if has.frame().int() != Some(1) {
        return Ok(Staged::done(0));
    }
    let sends =
        [(b"SREM", from), (b"SADD", to)].map(|(name, key)| reader.write(reader.locate(key), &[name, key, member]));
    Ok(Staged::answering(sends.into(), 1))
}

fn check_type(kind: &str, wanted: &str) -> Result<()> {
    if kind == "none" || kind == wanted { Ok(()) } else { Err(Error::WrongType) }
}

fn is_left(reader: &Reader, index: usize) -> Result<bool, Usage> {
    let is = |word| is_option(reader.command.request, index, word);
    (is("LEFT") || is("RIGHT")).then(|| is("LEFT")).ok_or(Usage::Syntax)
}

/// Reads a key for `target`, and makes sure that it can be restored there: a transaction goes on after a command that
/// fails, and would delete the only copy.
async fn carry(reader: &Reader<'_>, key: &[u8], target: usize) -> Result<Option<Carried>> {
    let [from, to] =
        [reader.locate(key), target].map(|node| reader.nodes.routes.nodes[node].upstream.facts().unwrap_or_default());
    let has_deadlines = from.version_numbers().min(to.version_numbers()) >= vec![7];
    let deadline = async {
        if has_deadlines { reader.ask(&[b"PEXPIRETIME", key]).await.map(|it| it.frame().int()) } else { Ok(None) }
    };
    // The expiry is read first: after the value, one that had just run out would read as no expiry at all.
    let (ttl, deadline, dump) = try_join3(reader.ask(&[b"PTTL", key]), deadline, reader.ask(&[b"DUMP", key])).await?;
    let Some(payload) = dump.frame().bytes() else { return Ok(None) };
    if payload.len() > reader.limits.bulk {
        return Err(reader.too_large());
    }
    let (is_alike, mut rebuild) = ((&from.server, &from.version) == (&to.server, &to.version), None);
    if (!is_alike || payload.first().is_some_and(|it| MODULE_TYPES.contains(it)))
        && let Err(refusal) = try_restoring(reader, target, payload).await
    {
        let is_unreadable = refusal.node_said("ERR DUMP") || refusal.node_said("ERR Bad data");
        let commands = if is_unreadable { Rebuild::of(reader, key, target).await? } else { None };
        let (commands, scratch) = (commands.ok_or(refusal)?, reader.scratch(b"trial"));
        let mut trial = commands.sends(&scratch, |args| reader.aside(target, args));
        trial.push(reader.aside(target, &[b"UNLINK", &scratch]));
        reader.run_on_scratch(&trial).await?;
        rebuild = Some(commands);
    }
    Ok(Some(Carried {
        rebuild,
        ttl: ttl.frame().int().unwrap_or(-1),
        deadline: deadline.filter(|deadline| *deadline > 0),
        dump,
    }))
}

impl Carried {
    /// A key that is restored after its deadline must still replace the destination, so it gets a millisecond at least.
    fn restore(&self, reader: &Reader, node: usize, key: &[u8]) -> Vec<Send> {
        let (dump, ttl) = (self.dump.frame().bytes().unwrap_or_default(), self.deadline.map_or(self.ttl, |_| 1));
        let mut sends = match &self.rebuild {
            None => vec![restore(reader, node, key, dump, ttl)],
            Some(rebuild) => {
                let mut sends = rebuild.sends(key, |args| reader.write(node, args));
                let ttl = Some(restore_ttl(ttl).unwrap_or(1).min(MAX_RELATIVE_TTL)).filter(|ttl| *ttl > 0);
                sends.extend(ttl.map(|ttl| reader.write(node, &[b"PEXPIRE", key, ttl.to_string().as_bytes()])));
                sends
            }
        };
        let deadline = self.deadline.map(|deadline| deadline.to_string());
        sends.extend(deadline.map(|deadline| reader.write(node, &[b"PEXPIREAT", key, deadline.as_bytes(), b"GT"])));
        sends
    }
}
