//! Refusing a queue of several steps before its first has committed it.

use super::cluster::Txn;
use super::footprint;
use super::program::Item;
use super::send::{Send, Steps};
use super::settings::Bounds;
use crate::error::Result;

/// What a stored program has for each command besides its bytes.
const SEND_OVERHEAD: usize = 96;

/// Fails if a node would refuse one of the commands, or if they are too large to be stored.
pub async fn vet(txn: &Txn<'_>, items: &[Item], bounds: Bounds) -> Result<()> {
    let (nodes, mut size) = (&txn.cluster.nodes, 0);
    let mut steps = Steps::new(nodes.db);
    for item in items {
        if let Item::Blind(sends) = item {
            size += sends.iter().map(|send| send.request.len() + SEND_OVERHEAD).sum::<usize>();
            steps.add(sends);
        } else if let Item::Across(_, command) = item {
            let (command, bytes) = (command.view(), command.request.view().bytes());
            let mut holders =
                Vec::from_iter(footprint::of_command(&nodes.routes, command).iter().map(|target| target.node));
            holders.sort_unstable();
            holders.dedup();
            size += bytes.len();
            steps.add(&Vec::from_iter(holders.into_iter().map(|node| Send::of(command, node, bytes.to_vec()))));
        }
    }
    bounds.check_storable(size)?;
    txn.rehearse(&steps.into_parts().0).await
}
