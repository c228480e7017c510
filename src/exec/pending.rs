//! A client's command from the moment that it is taken to its reply.

use std::rc::Rc;

use super::counters::Counters;
use super::courier::Courier;
use super::gate::Gate;
use super::hot::{Admission, Admitted};
use super::slowlog::SlowlogWriter;
use crate::backend::Clock;
use crate::command::Spec;
use crate::error::{Error, Result, code_of};
use crate::resp::{Frame, Value};
use crate::session::{Client, Slot};

pub struct Pending {
    pub client: Rc<Client>,
    pub spec: &'static Spec,
    slot: Slot,
    /// The low bits of the worker's time.
    pub started: u32,
    size: u32,
    /// A blocking command has no slot: it neither keeps pushes waiting nor counts as in flight.
    blocks: bool,
    /// `CLIENT REPLY` has turned its reply off.
    pub muted: bool,
    pub admitted: Admitted,
}

/// All that has to hear of a command's start and end. Every [`Pending`] that it begins must be finished by it.
pub struct Books {
    pub clock: Rc<Clock>,
    pub gate: Rc<Gate>,
    pub counters: Rc<Counters>,
    pub courier: Courier,
    pub admission: Rc<Admission>,
    pub slowlog: SlowlogWriter,
}

/// A request's size as a [`Pending`] keeps it.
#[inline(always)]
pub fn counted_size(size: usize) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}

impl Books {
    /// `size` is the bytes that the command puts on the links, or `None` if it blocks.
    #[inline(always)]
    pub fn begin(&self, client: &Rc<Client>, spec: &'static Spec, admitted: Admitted, size: Option<usize>) -> Pending {
        let (blocks, size) = (size.is_none(), counted_size(size.unwrap_or(0)));
        let slot = if blocks { Slot::default() } else { self.begin_several(client, 1, size as usize) };
        let mut pending = self.one_of_several(client, spec, admitted, (slot, size));
        pending.blocks = blocks;
        pending
    }

    /// Begins several commands of that size in all. Each must then be given its slot by [`Self::one_of_several`].
    #[inline(always)]
    pub fn begin_several(&self, client: &Client, count: usize, size: usize) -> Slot {
        self.gate.begin(count);
        client.outbox.borrow_mut().reserve(count, size)
    }

    #[inline(always)]
    pub fn one_of_several(
        &self,
        client: &Rc<Client>,
        spec: &'static Spec,
        admitted: Admitted,
        (slot, size): (Slot, u32),
    ) -> Pending {
        let started = self.clock.now() as u32;
        Pending { client: client.clone(), spec, slot, started, size, blocks: false, muted: false, admitted }
    }

    /// Microseconds since a command was taken.
    #[inline]
    pub fn since(&self, started: u32) -> u64 {
        (self.clock.now() as u32).wrapping_sub(started).into()
    }

    pub fn answer(&self, pending: Pending, request: &[u8], answer: Result<Frame, &Error>) {
        match answer {
            Ok(reply) => self.finish(pending, request, reply),
            Err(error) => self.fail(pending, request, error),
        }
    }

    /// Passes on a node's reply. `request` is only for the slow log, and may be cut short.
    pub fn finish(&self, mut pending: Pending, request: &[u8], reply: Frame) {
        self.finish_in_place(&mut pending, request, reply);
    }

    /// The same without moving it. All that may be done with it afterwards is to drop it.
    #[inline(always)]
    pub fn finish_in_place(&self, pending: &mut Pending, request: &[u8], reply: Frame) {
        if reply.kind() == b'-' {
            self.counters.error(code_of(reply.error().unwrap_or_default()));
        }
        self.close(pending, request, reply, true);
    }

    #[cold]
    pub fn fail(&self, mut pending: Pending, request: &[u8], error: &Error) {
        self.counters.error(error.code());
        let reply = pending.client.encode(&Value::Error(error.text()));
        self.close(&mut pending, request, Frame::new(&reply), matches!(error, Error::Node(_)));
    }

    pub fn finish_with(&self, pending: Pending, request: &[u8], result: Result) {
        match result {
            Ok(value) => {
                let reply = value.into_reply(pending.client.session.borrow().protocol);
                self.finish(pending, request, reply.frame());
            }
            Err(error) => self.fail(pending, request, &error),
        }
    }

    #[inline(always)]
    fn close(&self, pending: &mut Pending, request: &[u8], reply: Frame, is_from_node: bool) {
        let micros = if pending.blocks { 0 } else { self.since(pending.started) };
        let Pending { ref client, spec, slot, size, blocks, muted, ref mut admitted, .. } = *pending;
        let request_size = if spec.sole_key { size as usize } else { 0 };
        self.admission.finished(admitted, is_from_node.then_some((request_size, reply)));
        let bytes = if muted { &[] } else { reply.raw() };
        if blocks {
            client.push(bytes);
        } else {
            if client.answer(slot, size, bytes) {
                self.courier.call_on(client);
            }
            self.gate.end();
        }
        self.counters.command(spec, micros, reply.kind() == b'-');
        self.slowlog.consider(client, spec, request, micros);
    }
}
