//! Plain commands that have been taken, and wait a moment for their node: keys are cheaper to hash several at a time.

use std::rc::Rc;

use crate::command::Flags;
use crate::exec::{Pending, Routes, Sequencer};
use crate::resp::Protocol;
use crate::ring::LANES;

/// It must be flushed before its client does anything else, and before the requests' buffer is given up.
pub struct HashBatch<'a> {
    routes: &'a Rc<Routes>,
    sequencer: &'a Rc<Sequencer>,
    keys: [&'a [u8]; LANES],
    commands: [Option<(&'a [u8], Pending)>; LANES],
    len: usize,
}

impl<'a> HashBatch<'a> {
    #[inline]
    pub fn new(routes: &'a Rc<Routes>, sequencer: &'a Rc<Sequencer>) -> Self {
        Self { routes, sequencer, keys: [&[]; LANES], commands: [const { None }; LANES], len: 0 }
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
        let is_any_marked = self.sequencer.marks.any();
        for ((command, node), key) in self.commands[..self.len].iter_mut().zip(nodes).zip(self.keys) {
            let Some((request, pending)) = command.take() else { continue };
            if is_any_marked || pending.spec.flags.has(Flags::WAKES) || pending.client.held_back.get() > 0 {
                self.sequencer.forward(pending, request, key, (self.routes, node), (protocol, db));
            } else {
                self.routes.nodes[node].forward(pending, request, protocol, db);
            }
        }
        self.len = 0;
    }
}
