//! Counting a command's keys, charging them to their clamps, and telling the cache what the command may change.

use std::cell::RefCell;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::unanswered::Unanswered;
use crate::backend::Clock;
use crate::command::{Command, Flags, Recipe, Serve, Spec, Split};
use crate::error::{Error, Result, quote};
use crate::hotkeys::{Access, Cache, HotKeys, LocalCounter, LocalPolicy, Ticket, Writing};
use crate::resp::Frame;
use crate::ring::Ring;
use crate::session::Client;

/// The tickets that are kept room for between commands.
const KEPT_TICKETS: usize = 1024;

/// One worker's.
pub struct Admission(pub(super) RefCell<State>);

pub(super) struct State {
    pub counter: LocalCounter,
    pub policy: LocalPolicy,
    pub unanswered: Unanswered,
    /// One for each key of the command that is being admitted.
    tickets: Vec<Ticket>,
}

/// What a command carries from its admission to its reply.
pub struct Admitted {
    /// That of its first key.
    pub(super) ticket: Ticket,
    /// For a write, the policy's version when it was admitted.
    written_under: Option<NonZeroU32>,
    /// The place in [`Unanswered`] of a plain read of a key that the cache covers.
    pub(super) cacheable: Option<u16>,
    more: Option<Box<More>>,
}

/// The version of a policy that has no clamp and no cache.
#[derive(Clone, Copy)]
pub struct Freedom(NonZeroU32);

/// All that a command which was admitted freely needs of an [`Admitted`].
#[derive(Clone, Copy)]
pub struct Counted(pub Ticket, Option<NonZeroU32>);

impl From<Counted> for Admitted {
    #[inline(always)]
    fn from(Counted(ticket, written_under): Counted) -> Self {
        Self { ticket, written_under, cacheable: None, more: None }
    }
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
    /// Stands for its first key.
    #[inline]
    pub fn check(&self) -> u32 {
        self.ticket.check
    }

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

impl Admission {
    pub fn new(hot: &Arc<HotKeys>) -> Self {
        let (counter, policy) = (LocalCounter::new(hot, Instant::now()), LocalPolicy::new(hot));
        Self(RefCell::new(State { counter, policy, unanswered: Unanswered::default(), tickets: Vec::new() }))
    }

    /// Called once for every command that is about to be served; for a transaction, at its `EXEC`.
    pub fn admit(&self, client: &Client, command: Command, ring: &Ring, clock: &Clock) -> Result<Admitted> {
        self.admit_call(client, command, ring, clock, true)
    }

    /// The same for a call of a script in the proxy, which a clamp may refuse only until the script has written.
    pub fn admit_call(
        &self,
        client: &Client,
        command: Command,
        ring: &Ring,
        clock: &Clock,
        may_refuse: bool,
    ) -> Result<Admitted> {
        if let Some(freedom) = self.freedom().filter(|_| command.spec.sole_key) {
            let (db, key) = (command.db, command.arg(1));
            let [identity] = self.look_ahead(db, &[key]);
            return Ok(self.admit_freely(freedom, command.spec, (db, key, identity)).into());
        }
        self.0.borrow_mut().examine(client, command, ring, clock, may_refuse)
    }

    /// `None` while there is a clamp or a cache.
    #[inline]
    pub fn freedom(&self) -> Option<Freedom> {
        let policy = &mut self.0.borrow_mut().policy;
        (!policy.is_active()).then(|| Freedom(policy.version()))
    }

    /// The identities of up to `N` keys.
    #[inline(always)]
    pub fn look_ahead<const N: usize>(&self, db: u32, keys: &[&[u8]]) -> [u64; N] {
        let mut identities = [0; N];
        self.0.borrow().counter.look_ahead(db, keys, &mut identities);
        identities
    }

    /// For a command with one key.
    #[inline(always)]
    pub fn admit_freely(
        &self,
        Freedom(version): Freedom,
        spec: &Spec,
        (db, key, identity): (u32, &[u8], u64),
    ) -> Counted {
        let access = if spec.writes_sole_key() { Access::Write } else { Access::Read };
        let ticket = self.0.borrow_mut().counter.touch_identified(identity, db, key, access);
        Counted(ticket, (access == Access::Write).then_some(version))
    }

    /// Called for every command before the client can see its reply. `traffic` is that reply, unless it is the proxy's
    /// own error, with the size of a request that has one key.
    #[inline(always)]
    pub fn finished(&self, admitted: &mut Admitted, traffic: Option<(usize, Frame)>) {
        let state = &mut *self.0.borrow_mut();
        // A cache that was set up while this write was in flight has not heard of it.
        if let Some(version) = admitted.written_under
            && state.policy.is_active()
            && state.policy.version() != version
        {
            state.policy.cache().inspect(|cache| cache.invalidate_everything());
        }
        if let Some(place) = admitted.cacheable {
            state.unanswered.leave(place);
        }
        let (request_size, reply) = traffic.unwrap_or((0, Frame::new(&[])));
        match admitted.more {
            None => state.counter.moved(admitted.ticket, request_size + reply.raw().len()),
            Some(_) => state.finish(admitted, request_size, reply),
        }
    }
}

impl State {
    #[inline(never)]
    fn examine(
        &mut self,
        client: &Client,
        command: Command,
        ring: &Ring,
        clock: &Clock,
        may_refuse: bool,
    ) -> Result<Admitted> {
        let (session, mut admitted, mut more) = (client.session.borrow(), Admitted::default(), More::default());
        self.tickets.clear();
        self.tickets.shrink_to(KEPT_TICKETS);
        for each in session.expand(command) {
            let first = self.tickets.len();
            self.count(each);
            if each.spec.flags.has(Flags::WRITE) {
                admitted.written_under = Some(self.policy.version());
            }
            if command.is_exec() {
                more.elements.push(self.tickets.get(first).copied().unwrap_or(Ticket::NONE));
            }
        }
        if let Err(over) = self.policy.charge(|| clock.instant())
            && may_refuse
        {
            self.counter.clamped(self.tickets[over.position]);
            let key = session.keys_of(command).nth(over.position).map_or_else(String::new, |(_, key)| quote(key));
            return Err(Error::Throttled {
                key: key.into(),
                per_second: over.per_second,
                retry_after: over.retry_after,
            });
        }

        if !command.spec.sole_key {
            let sizes = session.expand(command).flat_map(request_shares);
            self.tickets.iter().zip(sizes).for_each(|(&ticket, size)| self.counter.moved(ticket, size));
        }
        admitted.ticket = self.tickets.first().copied().unwrap_or(Ticket::NONE);
        if command.spec.serve == Serve::Split(Split::Mget) {
            more.elements.extend_from_slice(&self.tickets);
        }
        if let Some(cache) = self.policy.cache() {
            let mut enter = |key: &[u8]| self.unanswered.enter(client.id, key);
            if command.spec.sole_key && command.spec.flags.has(Flags::CACHEABLE) {
                admitted.cacheable = cache.covers(command.arg(1)).then(|| enter(command.arg(1)));
            } else {
                session.expand(command).for_each(|each| more.announce(each, ring, cache, &mut enter));
            }
        }
        if !(more.elements.is_empty() && more.unanswered.is_empty() && more.writing.is_empty()) {
            admitted.more = Some(Box::new(more));
        }
        Ok(admitted)
    }

    fn count(&mut self, command: Command) {
        // Refusing these would keep a lock from those who wait for it, or take it from its holder.
        let exempt = matches!(command.spec.serve, Serve::Recipe(Recipe::LockRelease | Recipe::LockExtend));
        let mut count = |index| {
            let (key, access) = (command.arg(index), access(command, index));
            if !exempt {
                self.policy.claim(command.db, key, access, self.tickets.len());
            }
            self.tickets.push(self.counter.touch(command.db, key, access));
        };
        if command.spec.sole_key { count(1) } else { command.spec.keys(command.request).for_each(count) }
    }

    #[inline(never)]
    fn finish(&mut self, admitted: &mut Admitted, request_size: usize, reply: Frame) {
        let (first, Some(more)) = (admitted.ticket, admitted.more.take()) else { return };
        more.unanswered.iter().for_each(|&place| self.unanswered.leave(place));
        if more.elements.is_empty() {
            return self.counter.moved(first, request_size + reply.raw().len());
        }
        for (&ticket, element) in more.elements.iter().zip(reply.items()) {
            self.counter.moved(ticket, element.raw().len());
        }
    }
}

impl More {
    fn announce(&mut self, command: Command, ring: &Ring, cache: &Cache, enter: &mut impl FnMut(&[u8]) -> u16) {
        let (keys, writes) = (command.spec.keys(command.request), command.spec.flags.has(Flags::WRITE));
        if writes && keys.len() == 0 {
            cache.write_everything(&mut self.writing);
        }
        for index in keys {
            let key = command.arg(index);
            if writes && matches!(command.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall) {
                cache.write_token(&mut self.writing, ring.token(command.db, key));
            } else if access(command, index) == Access::Write {
                cache.write_key(&mut self.writing, key);
            } else if cache.covers(key) {
                self.unanswered.push(enter(key));
            }
        }
    }
}

/// For each key, the bytes of the request from it up to the next.
fn request_shares(command: Command<'_>) -> impl Iterator<Item = usize> {
    let (request, mut keys) = (command.request, command.spec.keys(command.request).peekable());
    std::iter::from_fn(move || {
        let index = keys.next()?;
        let end = keys.peek().copied().filter(|&next| next > index).unwrap_or(request.len());
        Some(request.wire(index, end - index).len())
    })
}

#[inline]
fn access(command: Command, index: usize) -> Access {
    if command.spec.writes_key(command.request, index) { Access::Write } else { Access::Read }
}
