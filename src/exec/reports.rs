//! MEMORY, LATENCY, COMMANDLOG and HOTKEYS: each node's answer, merged into one of the same shape.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::info;
use super::nodes::Nodes;
use super::slowlog::Slowlog;
use crate::command::{Command, Report};
use crate::error::{Error, Result};
use crate::plan::Audience;
use crate::resp::requests::request;
use crate::resp::{Frame, Value};

/// As many as Redis keeps of an event.
const MAX_SAMPLES: usize = 160;

/// A node that refuses is left out, unless all do: it may be older than the others, or have no samples.
pub async fn gather(report: Report, command: Command<'_>, nodes: &Nodes, slowlog: &Slowlog) -> Result {
    let live = nodes.routes.resolve(Audience::Live);
    let answers = join_all(live.iter().map(|&node| nodes.send(node, nodes.db, command.request.bytes(), 0))).await;
    let (names, replies): (Vec<_>, Vec<_>) = live
        .iter()
        .zip(&answers)
        .filter_map(|(&node, it)| Some((nodes.routes.name(node), it.as_ref().ok()?.frame())))
        .unzip();
    if replies.is_empty() {
        return Err(answers.into_iter().find_map(Result::err).unwrap_or(Error::OddReply("a report")));
    }
    let is_slowlog = command.request.is(command.request.len() - 1, "SLOW");
    let count = usize::try_from(command.request.int(2).unwrap_or(-1)).unwrap_or(usize::MAX);
    let (entries, numbers) = (replies.iter().flat_map(Frame::items), replies.iter().filter_map(Frame::int));
    Ok(match report {
        Report::Prose => {
            let part = |(name, text): (_, &Frame)| {
                [format!("Node {name}:\n").as_bytes(), text.bytes().unwrap_or_default().trim_ascii_end(), b"\n"]
                    .concat()
            };
            Value::Text(Vec::from_iter(names.iter().zip(&replies).map(part)).join(&b'\n'))
        }
        Report::MemoryStats => {
            let keyspace = request(&[b"INFO", b"keyspace"]);
            let counted = join_all(live.iter().map(|&node| info::read(&keyspace, nodes, node))).await;
            let keys: u64 = counted.iter().flatten().flat_map(|info| info.databases()).map(|(_, keys)| keys).sum();
            let entry = |(name, figure): (Vec<u8>, Value)| {
                let is_count = name == b"keys.count" && counted.iter().all(Result::is_ok);
                (name, if is_count { keys.into() } else { figure })
            };
            Value::map(figures(&replies).map(entry))
        }
        Report::LatencyLatest => Value::array(grouped(entries, |event| event.item(0)?.bytes()).map(latest)),
        Report::LatencyHistory => {
            let by_time = grouped(entries, |sample| sample.item(0)?.int());
            let worst =
                Vec::from_iter(by_time.filter_map(|samples| samples.into_iter().max_by_key(|it| number(it, 1))));
            Value::array(worst[worst.len().saturating_sub(MAX_SAMPLES)..].iter().copied())
        }
        Report::LatencyReset => numbers.max().into(),
        Report::CommandlogGet if is_slowlog => slowlog.get(count),
        Report::CommandlogLen if is_slowlog => slowlog.len().into(),
        Report::CommandlogGet => {
            let mut entries = Vec::from_iter(entries);
            entries.sort_by_key(|entry| Reverse(number(entry, 1)));
            Value::array(entries.into_iter().take(count))
        }
        Report::CommandlogLen => numbers.fold(0, i64::saturating_add).into(),
        Report::CommandlogReset => {
            if is_slowlog {
                slowlog.reset();
            }
            Value::OK
        }
        Report::Hotkeys => match Vec::from_iter(entries) {
            samplings if samplings.is_empty() => replies[0].into(),
            samplings => Value::array([Value::map(figures(&samplings))]),
        },
    })
}

fn number(entry: &Frame, index: usize) -> i64 {
    entry.item(index).and_then(|number| number.int()).unwrap_or_default()
}

/// In the order of their keys.
fn grouped<'a, K: Ord>(
    entries: impl Iterator<Item = Frame<'a>>,
    key: impl Fn(&Frame<'a>) -> K,
) -> impl Iterator<Item = Vec<Frame<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    entries.for_each(|entry| groups.entry(key(&entry)).or_default().push(entry));
    groups.into_values()
}

/// An event's name, its last time and latency, its worst latency, and on some servers sums.
fn latest(reports: Vec<Frame>) -> Value {
    let last = reports.iter().max_by_key(|report| number(report, 1)).into_iter().flat_map(Frame::items);
    Value::array(last.enumerate().map(|(index, field)| match (index, reports.iter().map(|it| number(it, index))) {
        (..3, _) => Value::from(field),
        (3, worst) => worst.max().into(),
        (_, sums) => sums.fold(0, i64::saturating_add).into(),
    }))
}

/// Maps of figures as one, in the order in which the names first appear.
fn figures(maps: &[Frame]) -> impl Iterator<Item = (Vec<u8>, Value)> + use<> {
    let mut all: Vec<(&[u8], Vec<Frame>)> = Vec::new();
    for (name, value) in maps.iter().flat_map(Frame::pairs).filter_map(|(name, value)| Some((name.bytes()?, value))) {
        match all.iter_mut().find(|(known, _)| *known == name) {
            Some((_, values)) => values.push(value),
            None => all.push((name, vec![value])),
        }
    }
    Vec::from_iter(all.into_iter().map(|(name, values)| (name.to_vec(), figure(name, &values)))).into_iter()
}

fn figure(name: &[u8], values: &[Frame]) -> Value {
    let name = String::from_utf8_lossy(name);
    let (numbers, count) = (values.iter().filter_map(Frame::int), values.len());
    match values[0].kind() {
        b':' if name.contains("-per-") => (numbers.fold(0, i64::saturating_add) / count as i64).into(),
        b':' if ["tracking-", "sample-", "collection-"].iter().any(|it| name.starts_with(it)) => numbers.max().into(),
        b':' => numbers.fold(0, i64::saturating_add).into(),
        // Every node's keys with their figures, the hottest first. No reply says how many were asked for.
        b'*' | b'%' if name.starts_with("by-") => {
            let mut keys = Vec::from_iter(values.iter().flat_map(Frame::pairs));
            keys.sort_by_key(|(_, figure)| Reverse(figure.int()));
            Value::array(keys.into_iter().flat_map(<[Frame; 2]>::from))
        }
        b'*' | b'%' if name.starts_with("db.") => Value::map(figures(values)),
        _ => {
            let ratios: Option<Vec<f64>> = values.iter().map(|ratio| ratio.text()?.parse().ok()).collect();
            ratios.map_or_else(|| values[0].into(), |ratios| (ratios.iter().sum::<f64>() / count as f64).into())
        }
    }
}
