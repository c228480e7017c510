//! A sample of a node's keys, scaled up to say what a change would move.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::connection::Connection;
use super::copy::MAX_DUMP;
use super::error::Error;
use super::key::Key;
use super::leftovers::Leftovers;
use super::plan::{Fate, Plan};
use super::scan::{self, PAGE, Page, Scan};
use crate::backend::NodeInfo;

const MAX_BIG_KEYS: usize = 10;
const MAX_EXAMPLES: usize = 10_000;

#[derive(Debug, Default)]
pub struct Estimate {
    /// By the name of the node that they go to.
    pub leaving: BTreeMap<String, Volume>,
    /// Some of those keys with their sizes, likewise.
    pub examples: BTreeMap<String, Vec<(Key, u64)>>,
    pub big_keys: Vec<BigKey>,
    /// A stray in a range that the node takes over, one elsewhere, and a leftover in such a range.
    pub stray_in_the_way: Option<Key>,
    pub stray_aside: Option<Key>,
    pub leftover_in_the_way: Option<Key>,
    /// Whether some keys were not looked at.
    pub sampled: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Volume {
    pub keys: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct BigKey {
    pub key: Key,
    pub node: String,
    pub bytes: u64,
}

impl Estimate {
    /// Looks at about `limit` keys of each database. SCAN's order is that of a seeded hash, so they are a fair sample.
    pub async fn take(connection: &mut Connection, info: &NodeInfo, plan: &Plan, limit: u64) -> Result<Self, Error> {
        let (mut estimate, leftovers) = (Self::default(), Leftovers::of(connection, &plan.from, &plan.untidy).await?);
        for (&db, &total) in &info.databases {
            let (mut scan, mut seen, mut sample) = (Scan::over([db].into_iter()), 0, BTreeMap::new());
            while seen < limit
                && let Some(page) = scan.next(connection, PAGE).await?
            {
                seen += page.keys.len() as u64;
                estimate.count(connection, plan, &leftovers, page, &mut sample).await?;
            }
            estimate.sampled |= !scan.is_done();
            let scale = if scan.is_done() { 1.0 } else { total as f64 / seen as f64 };
            for (target, Volume { keys, bytes }) in sample {
                let volume = estimate.leaving.entry(target.into()).or_default();
                volume.keys += (keys as f64 * scale) as u64;
                volume.bytes += (bytes as f64 * scale) as u64;
            }
        }
        // One huge key in a sample is scaled up like the rest.
        estimate.leaving.values_mut().for_each(|volume| volume.bytes = volume.bytes.min(info.used_memory));
        Ok(estimate)
    }

    async fn count<'a>(
        &mut self,
        connection: &mut Connection,
        plan: &'a Plan,
        leftovers: &Leftovers,
        Page { db, keys }: Page,
        sample: &mut BTreeMap<&'a str, Volume>,
    ) -> Result<(), Error> {
        let mut leaving = Vec::new();
        for name in keys {
            let misplaced = match plan.fate(connection.name(), db, &name) {
                Fate::Leaves(target) => {
                    leaving.push((Key { name, db }, target));
                    continue;
                }
                Fate::Arrives if leftovers.contains(db, &name) => &mut self.leftover_in_the_way,
                Fate::Arrives => &mut self.stray_in_the_way,
                Fate::Stray if !leftovers.contains(db, &name) => &mut self.stray_aside,
                Fate::Stray | Fate::Stays => continue,
            };
            misplaced.get_or_insert(Key { name, db });
        }
        let sizes = match plan.copy {
            true => scan::sizes(connection, &Vec::from_iter(leaving.iter().map(|(key, _)| &*key.name))).await?,
            false => vec![0; leaving.len()],
        };
        for ((key, target), bytes) in leaving.into_iter().zip(sizes) {
            let volume = sample.entry(target).or_default();
            volume.keys += 1;
            volume.bytes += bytes;
            if bytes >= MAX_DUMP {
                self.big_keys.push(BigKey { key: key.clone(), node: connection.name().into(), bytes });
            }
            let examples = self.examples.entry(target.into()).or_default();
            if examples.len() < MAX_EXAMPLES {
                examples.push((key, bytes));
            }
        }
        keep_biggest(&mut self.big_keys);
        Ok(())
    }
}

pub fn keep_biggest(keys: &mut Vec<BigKey>) {
    keys.sort_by_key(|key| Reverse(key.bytes));
    keys.truncate(MAX_BIG_KEYS);
}
