//! The keys of one source that are too big to be copied again after every write.
//!
//! ```text
//! Queued ─► Copying ─► Copied ─── a write ──► Queued, and this time its writes are followed
//!              └─────► Following ─► Copied, in the hold
//! ```
//!
//! A key whose writes cannot be followed is `Stuck` until everything else has been copied. Its writers then wait, from
//! its last copy until the cut-over.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::monitor::Write;
use super::pipeline::run_all;
use super::route::Route;
use super::source::{Source, Stop};
use super::stream_digest;
use super::target::Target;
use super::touched::Touched;
use super::value::{KeyCopy, Kind};
use super::work::Work;
use crate::migrate::error::Error;
use crate::migrate::failpoint;
use crate::migrate::key::Key;

/// How many are copied at a time, and how many are looked at for one slice of work.
const MAX_COPYING: usize = 4;
const MAX_IN_SLICE: usize = 512;
/// How many have their touched parts copied at a time.
const MAX_SYNCING: usize = 64;
/// Each takes a few commands in the hold.
const MAX_FOLLOWED: usize = 2000;
/// How often a key's writes are followed in vain before its writers have to wait.
const MAX_FAILURES: u32 = 3;
/// How often a key is copied with neither help, so that one that is seldom written needs none.
const MAX_PLAIN_COPIES: u32 = 2;
/// A stream that takes more commands to finish is finished before the hold, while its writers wait.
const MAX_WORK_IN_HOLD: u64 = 5000;
/// A few writes that were under way may still arrive after a key's writers were told to wait.
const MAX_PAUSED_FAILURES: u32 = 5;

/// Whether the source's writes can be seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    NotYet,
    Monitored,
    Forbidden,
}

/// What all the keys' copies share.
#[derive(Clone, Copy)]
pub struct Ends<'a> {
    pub source: &'a Source,
    pub targets: &'a [Target],
}

/// What one slice of work goes by.
#[derive(Clone, Copy)]
pub struct Slice {
    pub until: Instant,
    pub sight: Sight,
    /// A key that has shrunk to this size is given back.
    pub small: u64,
    /// How long a key may go on changing while its writers wait.
    pub patience: Duration,
}

#[derive(Default)]
pub struct BigKeys(BTreeMap<Key, BigKey>);

struct BigKey {
    target: usize,
    state: State,
    /// As last seen.
    kind: Option<Kind>,
    /// While its writes are followed: what they have touched since that was last copied.
    touched: Option<Touched>,
    /// Of a stream that is not followed, from when its copy began.
    digest: Option<u64>,
    /// A group may have changed it since.
    is_suspect: bool,
    /// The copies in a row that a write has spoiled.
    failures: u32,
    plain_copies: u32,
    /// Since when its writers wait, and how many copies have been spoiled all the same.
    paused: Option<(Instant, u32)>,
    is_counted: bool,
}

enum State {
    Queued,
    Stuck,
    Copying(Box<KeyCopy>),
    Following(Box<KeyCopy>),
    Copied,
    /// It is gone or no longer big.
    Small,
}

impl BigKeys {
    /// With `busy`, the key is known to change, and is of that kind. `is_counted` says that it was copied before.
    pub fn add(&mut self, key: Key, target: usize, busy: Option<Kind>, is_counted: bool) {
        let (state, failures) = (State::Queued, u32::from(busy.is_some()));
        self.0.entry(key).or_insert(BigKey {
            target,
            state,
            kind: busy,
            touched: None,
            digest: None,
            is_suspect: false,
            failures,
            plain_copies: 0,
            paused: None,
            is_counted,
        });
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn streams(&self) -> usize {
        self.0.values().filter(|big| big.kind == Some(Kind::Stream)).count()
    }

    /// Whether [`Self::advance`] has anything to do.
    pub fn has_work(&self) -> bool {
        self.0.values().any(BigKey::has_work)
    }

    pub fn wants_monitor(&self) -> bool {
        self.0.values().any(|big| matches!(big.state, State::Queued) && big.wants_following())
    }

    /// How many parts are waiting to be copied again.
    pub fn backlog(&self) -> usize {
        self.0.values().filter_map(|big| big.touched.as_ref()).map(|it| it.members.len().max(it.any.into())).sum()
    }

    /// The keys that cannot be copied unless their writers wait.
    pub fn stuck(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().filter(|(_, big)| big.is_stuck()).map(|(key, _)| key)
    }

    /// A key that a hold could not finish.
    pub fn unsettled(&self) -> Option<&Key> {
        self.0.iter().find(|(_, big)| big.has_work() || big.is_stuck()).map(|(key, _)| key)
    }

    /// The writers of `key` wait from now on.
    pub fn pause(&mut self, key: &Key) {
        if let Some(big) = self.0.get_mut(key) {
            big.paused = Some((Instant::now(), 0));
            if matches!(big.state, State::Stuck) {
                big.state = State::Queued;
            }
        }
    }

    pub fn resume_all(&mut self) {
        self.0.values_mut().for_each(|big| big.paused = None);
    }

    /// A key of this name has changed, in any database.
    pub fn changed(&mut self, name: &[u8]) {
        self.named(name).filter(|(_, big)| big.touched.is_none()).for_each(|(_, big)| big.spoil());
    }

    /// Any string may have changed.
    pub fn spoil_strings(&mut self) {
        self.0.values_mut().filter(|big| big.kind == Some(Kind::String)).for_each(BigKey::spoil);
    }

    /// Any stream's groups may have changed.
    pub fn suspect_streams(&mut self) {
        self.0.values_mut().for_each(|big| big.is_suspect = true);
    }

    /// A write that the source has run. If it changed a key that is not followed, client tracking says so, unless it is
    /// a group's.
    pub fn written(&mut self, write: Write, is_bookkeeping: bool) {
        let crosses_databases = write.request.is(0, "move") || write.request.is(0, "copy");
        for (_, big) in self.named(write.key).filter(|(key, _)| key.db == write.db || crosses_databases) {
            big.is_suspect |= is_bookkeeping;
            if big.touched.as_mut().is_some_and(|touched| !touched.note(write.request)) {
                big.spoil();
            }
        }
    }

    /// Copies pieces for a while. Returns also the keys that are no longer big, and so no longer kept here.
    pub async fn advance(&mut self, ends: Ends<'_>, slice: Slice) -> Result<(Work, Vec<Key>), Error> {
        let followed = self.0.values().filter(|big| big.touched.is_some()).count();
        let slice = Slice { sight: if followed < MAX_FOLLOWED { slice.sight } else { Sight::Forbidden }, ..slice };
        let busy = self.0.iter_mut().filter(|(_, big)| big.has_work()).take(MAX_IN_SLICE);
        let jobs = Vec::from_iter(busy.map(|(key, big)| big.advance(ends.route(key, big.target), slice)));
        let work = run_all(jobs, MAX_COPYING).await?.into_iter().sum();
        let small = self.0.extract_if(.., |_, big| matches!(big.state, State::Small));
        Ok((work, small.map(|(key, _)| key).collect()))
    }

    /// Copies the touched parts of the keys that are followed. With `finish`, their copies are then complete.
    pub async fn follow(&mut self, ends: Ends<'_>, finish: bool) -> Result<Work, Error> {
        let suspects = self.0.iter_mut().filter(|(_, big)| big.is_suspect && big.digest.is_some());
        run_all(Vec::from_iter(suspects.map(|(key, big)| big.compare(ends.source, key))), MAX_SYNCING).await?;
        let followed = self.0.iter_mut().filter(|(_, big)| matches!(big.state, State::Following(_)));
        let jobs = Vec::from_iter(followed.map(|(key, big)| big.follow(ends.route(key, big.target), finish)));
        Ok(run_all(jobs, MAX_SYNCING).await?.into_iter().sum())
    }

    fn named(&mut self, name: &[u8]) -> impl Iterator<Item = (&Key, &mut BigKey)> {
        self.0.range_mut(Key::new(0, name)..=Key::new(u32::MAX, name))
    }
}

impl<'a> Ends<'a> {
    pub fn route(&self, key: &'a Key, target: usize) -> Route<'a> {
        Route { source: self.source, target: &self.targets[target], key, name: &key.name }
    }
}

impl BigKey {
    fn has_work(&self) -> bool {
        matches!(self.state, State::Queued | State::Copying(_))
    }

    fn wants_following(&self) -> bool {
        let is_worth_it = self.paused.is_some() || (1..=MAX_FAILURES).contains(&self.failures);
        is_worth_it && self.kind.as_ref().is_some_and(Kind::can_be_followed)
    }

    fn is_slow_to_finish(&self) -> bool {
        matches!(&self.state, State::Following(copy) if copy.work_to_finish() > MAX_WORK_IN_HOLD)
    }

    fn is_stuck(&self) -> bool {
        matches!(self.state, State::Stuck) || (self.is_slow_to_finish() && self.paused.is_none())
    }

    /// What has been copied is out of date, in a way that is not known.
    fn spoil(&mut self) {
        if !matches!(self.state, State::Queued | State::Stuck) {
            (self.state, self.touched, self.digest) = (State::Queued, None, None);
            self.failures += 1;
            self.paused.iter_mut().for_each(|(_, failures)| *failures += 1);
        }
    }

    async fn advance(&mut self, route: Route<'_>, slice: Slice) -> Result<Work, Error> {
        let mut work = Work::default();
        let outcome = self.copy_pieces(route, slice, &mut work).await;
        self.absorb(outcome).map(|()| work)
    }

    async fn copy_pieces(&mut self, route: Route<'_>, slice: Slice, work: &mut Work) -> Result<(), Stop> {
        if matches!(self.state, State::Queued) && Instant::now() < slice.until {
            self.begin(route, slice).await?;
        }
        while let State::Copying(copy) = &mut self.state
            && Instant::now() < slice.until
        {
            let before = copy.bytes;
            let is_last = copy.step(route).await?;
            work.bytes += copy.bytes - before;
            failpoint::reach("piece").await;
            if !is_last {
                continue;
            }
            if self.touched.is_none() {
                copy.finish(route).await?;
                self.failures = 0;
            }
            work.count(route.key, 0, std::mem::replace(&mut self.is_counted, true));
            self.state = match std::mem::replace(&mut self.state, State::Copied) {
                State::Copying(copy) if self.touched.is_some() => State::Following(copy),
                _ => State::Copied,
            };
        }
        Ok(())
    }

    async fn begin(&mut self, route: Route<'_>, slice: Slice) -> Result<(), Stop> {
        if self
            .paused
            .is_some_and(|(since, failures)| failures > MAX_PAUSED_FAILURES && since.elapsed() > slice.patience)
        {
            return Err(Error::NeverSettles(route.key.clone()).into());
        }
        let size = route.read("MEMORY USAGE", &[]).await?.frame().int().unwrap_or_default().unsigned_abs();
        let Some(copy) = KeyCopy::begin(route, size, false).await?.filter(|_| size > slice.small) else {
            self.state = State::Small;
            return Ok(());
        };
        self.kind = Some(copy.kind.clone());
        let follows = self.wants_following() && copy.can_be_followed();
        self.state = match slice.sight {
            Sight::NotYet if follows => State::Queued,
            Sight::Monitored if follows => {
                self.touched = Some(Touched::default());
                State::Copying(Box::new(copy))
            }
            _ if self.plain_copies >= MAX_PLAIN_COPIES && self.paused.is_none() => State::Stuck,
            _ => {
                self.plain_copies += 1;
                if copy.kind == Kind::Stream {
                    self.digest = Some(stream_digest::read(route.source, route.key).await?);
                }
                State::Copying(Box::new(copy))
            }
        };
        Ok(())
    }

    async fn follow(&mut self, route: Route<'_>, finish: bool) -> Result<Work, Error> {
        let finish = finish || (self.paused.is_some() && self.is_slow_to_finish());
        let (State::Following(copy), Some(touched)) = (&mut self.state, &mut self.touched) else {
            return Ok(Work::default());
        };
        let (touched, before) = (std::mem::take(touched), copy.bytes);
        let mut outcome = if touched.any { copy.follow(route, touched).await } else { Ok(()) };
        let work = Work { bytes: copy.bytes - before, ..Work::default() };
        if finish && outcome.is_ok() {
            outcome = copy.finish(route).await;
            if outcome.is_ok() {
                // Reading a stream's digest now could take too long. Any command of a group is taken to change it.
                self.digest = (copy.kind == Kind::Stream).then_some(0);
                (self.state, self.touched, self.failures, self.is_suspect) = (State::Copied, None, 0, false);
            }
        }
        self.absorb(outcome).map(|()| work)
    }

    async fn compare(&mut self, source: &Source, key: &Key) -> Result<(), Error> {
        self.is_suspect = false;
        let now = stream_digest::read(source, key).await;
        self.absorb(now.and_then(|now| if Some(now) == self.digest { Ok(()) } else { Err(Stop::Changed) }))
    }

    fn absorb(&mut self, outcome: Result<(), Stop>) -> Result<(), Error> {
        match outcome {
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Changed) => self.spoil(),
            Ok(()) => {}
        }
        Ok(())
    }
}
