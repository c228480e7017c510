//! The scripts that run in the proxy because no one node has all their keys, and what would send them to a node again.

use std::cmp::Reverse;

use serde::Serialize;

use crate::exec::{Advice, Finding};
use crate::frontend::Proxy;
use crate::text::{key_name, printable};

/// `ringway audit` has the rest.
const MAX_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct SlowScript {
    /// A script's digest or a function's name.
    name: String,
    db: u32,
    way: &'static str,
    /// The calls that ran in the proxy.
    calls: u64,
    advice: String,
}

/// Those with the most calls first.
pub async fn slowest(proxy: &Proxy) -> Vec<SlowScript> {
    let (mut findings, topology) = (proxy.audit().await, proxy.placement().topology.clone());
    findings.sort_by_key(|finding| Reverse(finding.split));
    let describe = |finding: &Finding| {
        let (name, way) = finding.script.as_ref().filter(|(_, way)| way.is_in_proxy() && finding.split > 0)?;
        let advice = match finding.advice(topology.ring(), topology.settings()) {
            Advice::None => "Give its keys one hash tag, so that they share a node.".to_owned(),
            Advice::WholeDatabase => format!("Keep its database on one node: PROXY WHOLEDB {} ON", finding.db),
            Advice::Group { globs, .. } => {
                let globs: Vec<_> = globs.iter().map(|glob| key_name(glob)).collect();
                format!("Put {} in one group: ringway audit --apply", globs.join(" and "))
            }
        };
        Some(SlowScript { name: printable(name), db: finding.db, way: way.name(), calls: finding.split, advice })
    };
    findings.iter().filter_map(describe).take(MAX_SHOWN).collect()
}
