//! Plain commands that have been taken, and wait a moment for their node: keys are cheaper to hash several at a time.

use std::rc::Rc;

use super::routes::Routes;
use super::waiter::Pending;
use crate::ring::LANES;

/// It must be flushed before its session does anything else, and before the requests' buffer is given up.
pub struct Lineup<'a> {
    routes: &'a Rc<Routes>,
    keys: [&'a [u8]; LANES],
    commands: [Option<(&'a [u8], Pending)>; LANES],
    len: usize,
}

impl<'a> Lineup<'a> {
    #[inline]
    pub fn new(routes: &'a Rc<Routes>) -> Self {
        Self { routes, keys: [&[]; LANES], commands: [const { None }; LANES], len: 0 }
    }

    #[inline(always)]
    pub fn add(&mut self, request: &'a [u8], key: &'a [u8], pending: Pending) {
        self.keys[self.len] = key;
        self.commands[self.len] = Some((request, pending));
        self.len += 1;
        if self.len == LANES {
            self.flush();
        }
    }

    /// Sends each command to its node.
    pub fn flush(&mut self) {
        let Some((_, first)) = &self.commands[0] else { return };
        let nodes = self.routes.ring().locate_several(first.session.db.get(), &self.keys[..self.len]);
        for (command, node) in self.commands[..self.len].iter_mut().zip(nodes) {
            if let Some((request, pending)) = command.take() {
                pending.forward(&self.routes.nodes[node], request);
            }
        }
        self.len = 0;
    }
}
