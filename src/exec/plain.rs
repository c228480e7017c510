//! A run of one client's plain commands, which are counted, placed and sent together.

use std::rc::Rc;

use super::executor::Executor;
use super::hot::{Admitted, Freedom};
use super::pending::{Pending, counted_size};
use super::routes::Routes;
use super::waiter::Waiter;
use crate::command::{Flags, Spec};
use crate::resp::Protocol;
use crate::ring::LANES;
use crate::session::Client;

/// A run of so many bytes is not kept waiting.
const FULL: usize = 64 * 1024;

/// It must be flushed before its client does anything else, and before the requests' buffer is given up.
pub struct PlainRun<'a> {
    executor: &'a Executor,
    client: &'a Rc<Client>,
    routes: &'a Rc<Routes>,
    len: usize,
    size: usize,
    commands: [Option<(&'static Spec, &'a [u8])>; LANES],
    keys: [&'a [u8]; LANES],
    /// As the run's first command found it.
    freedom: Option<Freedom>,
    /// Without that, one for each command.
    admitted: Vec<Admitted>,
}

impl<'a> PlainRun<'a> {
    #[inline(always)]
    pub fn new(executor: &'a Executor, client: &'a Rc<Client>, routes: &'a Rc<Routes>) -> Self {
        let (commands, keys, admitted) = ([None; LANES], [&[][..]; LANES], Vec::new());
        Self { executor, client, routes, len: 0, size: 0, freedom: None, commands, keys, admitted }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether its next command needs [`Self::admit`].
    #[inline(always)]
    pub fn is_watched(&mut self) -> bool {
        if self.len == 0 {
            self.freedom = self.executor.books.admission.freedom();
        }
        self.freedom.is_none()
    }

    /// Returns whether it is now full.
    #[inline(always)]
    pub fn add(&mut self, spec: &'static Spec, request: &'a [u8], key: &'a [u8]) -> bool {
        (self.commands[self.len], self.keys[self.len]) = (Some((spec, request)), key);
        (self.len, self.size) = (self.len + 1, self.size + counted_size(request.len()) as usize);
        self.len == LANES || self.size >= FULL
    }

    /// Goes with the next command that is added.
    pub fn admit(&mut self, admitted: Admitted) {
        self.admitted.push(admitted);
    }

    /// Sends each command to its node.
    #[inline]
    pub fn flush(&mut self, mode: (Protocol, u32)) {
        if self.len > 0 {
            self.send_all(mode);
        }
    }

    #[inline(never)]
    fn send_all(&mut self, mode: (Protocol, u32)) {
        let (books, client, count) = (&*self.executor.books, self.client, std::mem::take(&mut self.len));
        let first = books.begin_several(client, count, std::mem::take(&mut self.size));
        let identities: [_; LANES] = books.admission.look_ahead(mode.1, &self.keys[..count]);
        let nodes = self.routes.ring().locate_several(mode.1, &self.keys[..count]);
        let mut list = std::mem::take(&mut self.admitted);
        let mut admitted = list.drain(..);
        for (index, (spec, request)) in self.commands[..count].iter().copied().flatten().enumerate() {
            let (key, place) = (self.keys[index], (first.plus(index), counted_size(request.len())));
            let command = (spec, request, key, nodes[index]);
            if let Some(freedom) = self.freedom {
                let counted = books.admission.admit_freely(freedom, spec, (mode.1, key, identities[index]));
                self.send(command, counted.0.check, mode, || books.one_of_several(client, spec, counted.into(), place));
            } else {
                let admitted = admitted.next().unwrap_or_default();
                self.send(command, admitted.check(), mode, || books.one_of_several(client, spec, admitted, place));
            }
        }
        drop(admitted);
        self.admitted = list;
    }

    #[inline(always)]
    fn send(
        &self,
        (spec, request, key, node): (&Spec, &[u8], &[u8], usize),
        check: u32,
        mode: (Protocol, u32),
        pending: impl FnOnce() -> Pending,
    ) {
        let (client, sequencer, links) = (self.client, &self.executor.sequencer, &self.routes.nodes[node]);
        let may_wait = sequencer.marks.any() || spec.flags.has(Flags::WAKES) || client.held_back.get() > 0;
        if !may_wait {
            if spec.flags.has(Flags::WRITE) {
                links.note_write(client);
            }
            if links.lanes.may_want(client, check) {
                if let Some(lane) = links.lanes.with_run_for(client, spec, mode, key) {
                    return lane.extend_run(request, pending);
                }
            } else if let Some(link) = links.shared.common(request.len(), mode) {
                return link.send_making(request, 0, || Waiter::Client(pending()));
            }
        }
        sequencer.forward(pending(), request, key, (self.routes, node), mode);
    }
}
