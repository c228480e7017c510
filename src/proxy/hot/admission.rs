//! Counting a command's keys, charging them to their clamps, and telling the cache what the command may change.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::reads::Unanswered;
use super::{batch_time, quoted};
use crate::command::{Flags, Recipe, Serve, Split, Transaction};
use crate::hotkeys::{Access, Cache, HotKeys, LocalCounter, LocalPolicy, Throttled, Ticket, Writing};
use crate::proxy::action::Outcome;
use crate::proxy::call::Call;
use crate::proxy::worker::Worker;
use crate::resp::{Frame, Value};

/// The tickets that a desk keeps room for between commands.
const KEPT_TICKETS: usize = 1024;

/// A worker's means of admitting commands.
pub struct Desk {
    pub tap: LocalCounter,
    pub checkpoint: LocalPolicy,
    pub unanswered: Unanswered,
    /// One for each key of the command that is being admitted.
    tickets: Vec<Ticket>,
}

impl Desk {
    pub fn new(hot: &Arc<HotKeys>) -> Self {
        let (tap, checkpoint) = (LocalCounter::new(hot, Instant::now()), LocalPolicy::new(hot));
        Self { tap, checkpoint, unanswered: Unanswered::default(), tickets: Vec::new() }
    }
}

/// What a command carries from its admission to its reply.
pub struct Admitted {
    /// That of its first key.
    pub(super) ticket: Ticket,
    /// For a write, the checkpoint's version when it was admitted.
    written_under: Option<NonZeroU32>,
    /// The place in [`Unanswered`] of a plain read of a key that the cache covers.
    pub(super) cacheable: Option<u16>,
    more: Option<Box<More>>,
}

/// What only some commands carry.
#[derive(Default)]
struct More {
    /// A ticket for each element of the reply.
    elements: SmallVec<[Ticket; 32]>,
    unanswered: Vec<u16>,
    writing: Writing,
}

impl Admitted {
    /// Whether the cache may want to answer it.
    #[inline]
    pub fn is_cacheable(&self) -> bool {
        self.cacheable.is_some()
    }
}

impl Default for Admitted {
    #[inline]
    fn default() -> Self {
        Self { ticket: Ticket::NONE, written_under: None, cacheable: None, more: None }
    }
}

/// Called once for every command that is about to be served; for a transaction, at its `EXEC`.
pub fn admit(call: Call) -> Outcome<Admitted> {
    admit_freely(call).map_or_else(|| call.worker().hot.desk.borrow_mut().examine(call), Ok)
}

/// Does the same for a command with one key while there is no clamp or cache, and otherwise nothing.
#[inline(always)]
pub fn admit_freely(call: Call) -> Option<Admitted> {
    let desk = &mut *call.worker().hot.desk.borrow_mut();
    if desk.checkpoint.is_active() || !call.spec.sole_key {
        return None;
    }
    let access = access(call, 1);
    let written_under = (access == Access::Write).then(|| desk.checkpoint.version());
    Some(Admitted { ticket: desk.tap.touch(call.db(), call.arg(1), access), written_under, ..Admitted::default() })
}

/// Called with every command's reply, before the client can see it.
#[inline]
pub fn finished(worker: &Worker, admitted: Admitted, reply: Frame) {
    let desk = &mut *worker.hot.desk.borrow_mut();
    // A cache that was set up while this write was in flight has not heard of it.
    if let Some(version) = admitted.written_under
        && desk.checkpoint.is_active()
        && desk.checkpoint.version() != version
    {
        desk.checkpoint.cache().inspect(|cache| cache.invalidate_everything());
    }
    if let Some(place) = admitted.cacheable {
        desk.unanswered.leave(place);
    }
    match admitted.more {
        None => desk.tap.replied(admitted.ticket, reply.raw().len()),
        Some(more) => desk.finish(admitted.ticket, &more, reply),
    }
}

impl Desk {
    #[inline(never)]
    fn examine(&mut self, call: Call) -> Outcome<Admitted> {
        let (mut admitted, mut more) = (Admitted::default(), More::default());
        self.tickets.clear();
        self.tickets.shrink_to(KEPT_TICKETS);
        call.any_command(|command| {
            let first = self.tickets.len();
            self.count(command);
            if command.spec.flags.has(Flags::WRITE) {
                admitted.written_under = Some(self.checkpoint.version());
            }
            if call.spec.serve == Serve::Transaction(Transaction::Exec) {
                more.elements.push(self.tickets.get(first).copied().unwrap_or(Ticket::NONE));
            }
            false
        });
        if let Err(throttled) = self.checkpoint.charge(|| batch_time(call.worker())) {
            self.tap.clamped(self.tickets[throttled.position]);
            return Err(refusal(call, &throttled));
        }

        admitted.ticket = self.tickets.first().copied().unwrap_or(Ticket::NONE);
        if call.spec.serve == Serve::Split(Split::Mget) {
            more.elements.extend_from_slice(&self.tickets);
        }
        if let Some(cache) = self.checkpoint.cache() {
            if call.spec.sole_key && call.spec.flags.has(Flags::CACHEABLE) {
                admitted.cacheable = cache.covers(call.arg(1)).then(|| self.unanswered.enter(call, call.arg(1)));
            } else {
                call.any_command(|command| {
                    more.announce(command, cache, &mut self.unanswered);
                    false
                });
            }
        }
        if !(more.elements.is_empty() && more.unanswered.is_empty() && more.writing.is_empty()) {
            admitted.more = Some(Box::new(more));
        }
        Ok(admitted)
    }

    fn count(&mut self, call: Call) {
        // Refusing these would keep a lock from those who wait for it, or take it from its holder.
        let exempt = matches!(call.spec.serve, Serve::Recipe(Recipe::LockRelease | Recipe::LockExtend));
        let mut count = |index| {
            let (key, access) = (call.arg(index), access(call, index));
            if !exempt {
                self.checkpoint.claim(call.db(), key, access, self.tickets.len());
            }
            self.tickets.push(self.tap.touch(call.db(), key, access));
        };
        if call.spec.sole_key { count(1) } else { call.spec.keys(call.request).for_each(count) }
    }

    fn finish(&mut self, first: Ticket, more: &More, reply: Frame) {
        more.unanswered.iter().for_each(|&place| self.unanswered.leave(place));
        if more.elements.is_empty() {
            return self.tap.replied(first, reply.raw().len());
        }
        for (&ticket, element) in more.elements.iter().zip(reply.items()) {
            self.tap.replied(ticket, element.raw().len());
        }
    }
}

impl More {
    fn announce(&mut self, call: Call, cache: &Cache, unanswered: &mut Unanswered) {
        let (keys, writes) = (call.spec.keys(call.request), call.spec.flags.has(Flags::WRITE));
        if writes && keys.len() == 0 {
            cache.write_everything(&mut self.writing);
        }
        for index in keys {
            let key = call.arg(index);
            if writes && matches!(call.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall) {
                cache.write_token(&mut self.writing, call.token(key));
            } else if access(call, index) == Access::Write {
                cache.write_key(&mut self.writing, key);
            } else if cache.covers(key) {
                self.unanswered.push(unanswered.enter(call, key));
            }
        }
    }
}

#[inline]
fn access(call: Call, index: usize) -> Access {
    if call.spec.writes_key(call.request, index) { Access::Write } else { Access::Read }
}

fn refusal(call: Call, throttled: &Throttled) -> Value {
    let (mut position, mut key) = (throttled.position, String::new());
    call.any_command(|command| match command.keys().nth(position) {
        Some(found) => {
            key = quoted(found);
            true
        }
        None => {
            position -= command.keys().len();
            false
        }
    });
    let advice = match throttled.retry_after {
        Some(wait) => format!("retry in {} ms", wait.as_millis()),
        None => "this command cannot pass until PROXY CLAMP raises that".to_owned(),
    };
    Value::error(format!("THROTTLED key {key} is clamped to {} a second; {advice}", throttled.per_second))
}
