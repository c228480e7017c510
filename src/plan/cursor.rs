//! SCAN's cursor, which says how far a scan has come on which node.
//!
//! It is `((the node's cursor × nodes + node) × PROCESSES + process) × EPOCHS + epoch`, in few enough bits for clients
//! that keep it in a double. Duplicates are legal and gaps are not, so whatever it no longer fits starts again: the
//! whole scan after a cut-over, and a node's part if another process serves that node, since each process orders its
//! keys in a way of its own.

use super::rules::holders;
use crate::topology::Topology;

const EPOCHS: u64 = 64;
const PROCESSES: u64 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub node: usize,
    /// The node's own cursor.
    pub cursor: u64,
}

impl Position {
    /// `process` gives a node's incarnation.
    pub fn decode(cursor: u64, topology: &Topology, db: u32, process: impl Fn(usize) -> u64) -> Self {
        let (nodes, holders, rest) =
            (topology.nodes().len() as u64, holders(topology, db), cursor / EPOCHS / PROCESSES);
        let node = (rest % nodes) as usize;
        if cursor % EPOCHS != epoch(topology) || !holders.contains(&node) {
            Self { node: holders.start, cursor: 0 }
        } else if cursor / EPOCHS % PROCESSES != process(node) % PROCESSES {
            Self { node, cursor: 0 }
        } else {
            Self { node, cursor: rest / nodes }
        }
    }

    /// `None` if it does not fit.
    pub fn encode(self, topology: &Topology, process: u64) -> Option<u64> {
        let digits = [
            (topology.nodes().len() as u64, self.node as u64),
            (PROCESSES, process % PROCESSES),
            (EPOCHS, epoch(topology)),
        ];
        digits.into_iter().try_fold(self.cursor, |number, (base, digit)| number.checked_mul(base)?.checked_add(digit))
    }

    /// Where the scan goes on once this node has answered with `cursor`, if anywhere.
    pub fn next(self, cursor: u64, topology: &Topology, db: u32) -> Option<Self> {
        let node = self.node + usize::from(cursor == 0);
        holders(topology, db).contains(&node).then_some(Self { node, cursor })
    }
}

/// Never 0, so that no cursor is.
fn epoch(topology: &Topology) -> u64 {
    topology.epoch() % (EPOCHS - 1) + 1
}
