//! A sample of a node's keys, scaled up to say what a change would move.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::plan::{Fate, Plan};
use super::sweep::{self, PAGE, Page, Sweep};
use super::vitals::Vitals;
use super::wire::{Fault, Wire};

/// From this size on, a key stalls its node noticeably while it is copied.
const BIG_KEY: u64 = 1 << 20;
const BIG_KEYS_NAMED: usize = 10;

#[derive(Debug, Default)]
pub struct Census {
    /// By the name of the node that they go to.
    pub leaving: BTreeMap<String, Volume>,
    pub big_keys: Vec<BigKey>,
    /// A key that the node holds and does not own, with its database.
    pub stray: Option<(u32, Vec<u8>)>,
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
    pub key: Vec<u8>,
    pub db: u32,
    pub node: String,
    pub bytes: u64,
}

impl Census {
    /// Looks at about `limit` keys of each database. SCAN's order is that of a seeded hash, so they are a fair sample.
    pub async fn take(wire: &mut Wire, vitals: &Vitals, plan: &Plan, limit: u64) -> Result<Self, Fault> {
        let mut census = Self::default();
        for (&db, &total) in &vitals.databases {
            let (mut sweep, mut seen, mut sample) = (Sweep::over([db].into_iter()), 0, BTreeMap::new());
            while seen < limit
                && let Some(page) = sweep.next(wire, PAGE).await?
            {
                seen += page.keys.len() as u64;
                census.count(wire, plan, page, &mut sample).await?;
            }
            census.sampled |= !sweep.is_done();
            let scale = if sweep.is_done() { 1.0 } else { total as f64 / seen as f64 };
            for (target, Volume { keys, bytes }) in sample {
                let volume = census.leaving.entry(target.into()).or_default();
                volume.keys += (keys as f64 * scale) as u64;
                volume.bytes += (bytes as f64 * scale) as u64;
            }
        }
        // One huge key in a sample is scaled up like the rest.
        census.leaving.values_mut().for_each(|volume| volume.bytes = volume.bytes.min(vitals.used_memory));
        Ok(census)
    }

    async fn count<'a>(
        &mut self,
        wire: &mut Wire,
        plan: &'a Plan,
        Page { db, keys }: Page,
        sample: &mut BTreeMap<&'a str, Volume>,
    ) -> Result<(), Fault> {
        let mut leaving = Vec::new();
        for key in keys {
            match plan.fate(wire.name(), db, &key) {
                Fate::Stays => {}
                Fate::Leaves(target) => leaving.push((key, target)),
                Fate::Arrives | Fate::Stray => _ = self.stray.get_or_insert((db, key)),
            }
        }
        let sizes = match plan.copy {
            true => sweep::sizes(wire, leaving.iter().map(|(key, _)| key.as_slice())).await?,
            false => vec![0; leaving.len()],
        };
        for ((key, target), bytes) in leaving.into_iter().zip(sizes) {
            let volume = sample.entry(target).or_default();
            volume.keys += 1;
            volume.bytes += bytes;
            if bytes >= BIG_KEY {
                self.big_keys.push(BigKey { key, db, node: wire.name().into(), bytes });
            }
        }
        keep_biggest(&mut self.big_keys);
        Ok(())
    }
}

pub fn keep_biggest(keys: &mut Vec<BigKey>) {
    keys.sort_by_key(|key| Reverse(key.bytes));
    keys.truncate(BIG_KEYS_NAMED);
}
