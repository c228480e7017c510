//! Plain commands that have been taken, and wait a moment for their node: keys are cheaper to hash several at a time.

use crate::exec::{Pending, Routes};
use crate::resp::Protocol;
use crate::ring::LANES;

/// It must be flushed before its client does anything else, and before the requests' buffer is given up.
pub struct HashBatch<'a> {
    routes: &'a Routes,
    keys: [&'a [u8]; LANES],
    commands: [Option<(&'a [u8], Pending)>; LANES],
    len: usize,
}

impl<'a> HashBatch<'a> {
    #[inline]
    pub fn new(routes: &'a Routes) -> Self {
        Self { routes, keys: [&[]; LANES], commands: [const { None }; LANES], len: 0 }
    }

    /// Returns whether it is now full.
    #[inline(always)]
    pub fn add(&mut self, request: &'a [u8], key: &'a [u8], pending: Pending) -> bool {
        self.keys[self.len] = key;
        self.commands[self.len] = Some((request, pending));
        self.len += 1;
        self.len == LANES
    }

    /// Sends each command to its node.
    pub fn flush(&mut self, protocol: Protocol, db: u32) {
        if self.len == 0 {
            return;
        }
        let nodes = self.routes.ring().locate_several(db, &self.keys[..self.len]);
        for (command, node) in self.commands[..self.len].iter_mut().zip(nodes) {
            if let Some((request, pending)) = command.take() {
                self.routes.nodes[node].forward(pending, request, protocol, db);
            }
        }
        self.len = 0;
    }
}
