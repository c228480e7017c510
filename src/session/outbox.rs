//! A client's replies, put back in the order of its requests. No I/O.

use std::collections::{BTreeMap, VecDeque};

use crate::buffer::{Buffer, Chain};

/// How many requests may be in flight when a client starts a burst, and once its replies have proved small.
///
/// A shared link cannot wait for a slow client, so this is what bounds the replies that pile up for one.
const FIRST_WINDOW: usize = 128;
const WIDEST_WINDOW: usize = 1024;
/// The bytes of replies that the window narrows to when they are large.
const WINDOW_BYTES: usize = 16 << 20;
const SMALL_REPLY: usize = WINDOW_BYTES / WIDEST_WINDOW;
/// No request is taken while so many bytes of requests are in flight, or of replies are waiting.
const MAX_REQUESTED: usize = 8 << 20;
const HIGH_WATER: usize = 4 << 20;
/// So much is worth a write even though its burst has not been answered in full.
const WORTH_WRITING: usize = 64 * 1024;
const LARGEST_STASHED: usize = 12 * 1024;

/// A reply's place in the order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot(u32);

impl Slot {
    /// The one that is so many behind it.
    #[inline]
    pub fn plus(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count as u32))
    }
}

#[derive(Clone, Copy)]
struct Place {
    /// Where the reply lies in the stash.
    start: usize,
    len: u16,
    state: State,
    /// Its request was the last that one read brought.
    ends_burst: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Awaited,
    /// The reply came before its turn.
    Stashed,
    /// The same, and it is too large to be copied twice.
    Apart,
}

const AWAITED: Place = Place { start: 0, len: 0, state: State::Awaited, ends_burst: false };

pub struct Outbox {
    /// Whole replies, in order.
    ready: Chain,
    /// The oldest reply that has not come. It lies here, so that a client without a pipeline needs no more memory.
    oldest: Option<Place>,
    later: VecDeque<Place>,
    first: u32,
    stash: Buffer,
    /// By their slots.
    apart: BTreeMap<u32, Chain>,
    /// The bytes of the replies that have come before their turn.
    stashed: usize,
    in_flight: usize,
    requested: usize,
    window: usize,
    due: bool,
    /// A place that is kept ahead of a reply, with what has been put there.
    gap: Option<Box<(Slot, Vec<u8>)>>,
}

impl Default for Outbox {
    fn default() -> Self {
        Self {
            ready: Chain::default(),
            oldest: None,
            later: VecDeque::new(),
            first: 0,
            stash: Buffer::default(),
            apart: BTreeMap::new(),
            stashed: 0,
            in_flight: 0,
            requested: 0,
            window: FIRST_WINDOW,
            due: false,
            gap: None,
        }
    }
}

impl Outbox {
    /// How many more requests may be taken.
    #[inline]
    pub fn room(&self) -> usize {
        let is_light = self.requested < MAX_REQUESTED && self.size() < HIGH_WATER;
        if is_light { self.window.saturating_sub(self.places()) } else { 0 }
    }

    /// The requests that have no reply yet.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The bytes of those requests.
    pub fn requested(&self) -> usize {
        self.requested
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.ready.len() + self.stashed
    }

    /// Returns the first of one or more slots, for requests of that size in all.
    #[inline]
    pub fn reserve(&mut self, count: usize, size: usize) -> Slot {
        let (slot, later) = (Slot(self.first).plus(self.places()), count - usize::from(self.oldest.is_none()));
        self.oldest.get_or_insert(AWAITED);
        if later > 0 {
            self.later.extend(std::iter::repeat_n(AWAITED, later));
        }
        self.in_flight += count;
        self.requested += size;
        slot
    }

    #[inline(always)]
    pub fn fill(&mut self, slot: Slot, request_size: u32, reply: &[u8]) {
        self.in_flight -= 1;
        self.requested -= request_size as usize;
        let widest = if reply.len() <= SMALL_REPLY { WIDEST_WINDOW } else { WINDOW_BYTES / reply.len() + 1 };
        self.window = (self.window + 1).min(widest);
        match slot.0.wrapping_sub(self.first) as usize {
            0 => {
                self.ready.append_loosely(reply);
                self.advance();
            }
            index => self.stash(index, reply),
        }
    }

    /// Adds something that no slot was reserved for, behind all that have been.
    pub fn push(&mut self, bytes: &[u8]) {
        if self.oldest.is_none() {
            self.ready.append_loosely(bytes);
            self.due = true;
        } else {
            self.later.push_back(Place { ends_burst: true, ..AWAITED });
            self.stash(self.later.len(), bytes);
        }
    }

    /// Keeps a place ahead of the next reply, which waits until it is closed.
    pub fn open_gap(&mut self) {
        self.gap = Some(Box::new((self.reserve(1, 0), Vec::new())));
        self.in_flight -= 1;
    }

    pub fn gap(&mut self) -> Option<&mut Vec<u8>> {
        self.gap.as_mut().map(|gap| &mut gap.1)
    }

    pub fn close_gap(&mut self) {
        if let Some(gap) = self.gap.take() {
            self.in_flight += 1;
            self.fill(gap.0, 0, &gap.1);
        }
    }

    /// Notes that no more requests are at hand. The replies to a burst go out in one write, whichever nodes they are from.
    #[inline]
    pub fn end_burst(&mut self) {
        if let Some(last) = self.later.back_mut().or(self.oldest.as_mut()) {
            last.ends_burst = true;
        }
    }

    /// Gives up waiting for the rest of a burst.
    pub fn hurry(&mut self) {
        self.due |= !self.ready.is_empty();
    }

    /// Whether the connection has something to do: replies to write, or room that it may have been waiting for.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.due
    }

    #[inline]
    pub fn writable(&self) -> Option<&Chain> {
        (self.due && !self.ready.is_empty()).then_some(&self.ready)
    }

    #[inline]
    pub fn wrote(&mut self, len: usize) {
        self.ready.consume(len);
        self.due &= !self.ready.is_empty();
    }

    pub fn is_empty(&self) -> bool {
        self.oldest.is_none() && self.ready.is_empty()
    }

    /// Drops the replies that have come. The slots stay, for those that are on their way.
    pub fn discard(&mut self) {
        self.ready.clear();
        self.stash.clear();
        self.stashed = 0;
        self.apart.clear();
        self.later.iter_mut().for_each(|place| (place.start, place.len) = (0, 0));
    }

    /// Gives back what a burst made it take.
    pub fn shrink(&mut self) {
        if self.oldest.is_none() {
            self.later.shrink_to_fit();
            self.ready.shrink();
            self.apart.clear();
        }
    }

    #[inline]
    fn places(&self) -> usize {
        usize::from(self.oldest.is_some()) + self.later.len()
    }

    /// `index` counts from the oldest place, which this is not.
    #[inline(always)]
    fn stash(&mut self, index: usize, reply: &[u8]) {
        let Some(place) = self.later.get_mut(index - 1) else { return };
        self.stashed += reply.len();
        if reply.len() > LARGEST_STASHED {
            place.state = State::Apart;
            return self.set_apart(index, reply);
        }
        (place.start, place.len, place.state) = (self.stash.len(), reply.len() as u16, State::Stashed);
        self.stash.append(reply);
    }

    #[inline(never)]
    fn set_apart(&mut self, index: usize, reply: &[u8]) {
        self.apart.entry(Slot(self.first).plus(index).0).or_default().append_loosely(reply);
    }

    #[inline(never)]
    fn bring_back(&mut self) {
        if let Some(mut reply) = self.apart.remove(&self.first) {
            self.stashed -= reply.len();
            self.ready.take_from(&mut reply);
        }
    }

    /// Drops the oldest place, whose reply is in `ready`, and moves up those that were waiting behind it.
    #[inline(always)]
    fn advance(&mut self) {
        let mut oldest = self.oldest;
        while let Some(done) = oldest {
            self.first = self.first.wrapping_add(1);
            self.due |= done.ends_burst;
            oldest = self.later.pop_front();
            match oldest {
                Some(Place { state: State::Stashed, start, len, .. }) => {
                    self.ready.append(&self.stash.bytes()[start..][..len.into()]);
                    self.stashed -= usize::from(len);
                }
                Some(Place { state: State::Apart, .. }) => self.bring_back(),
                _ => break,
            }
        }
        self.oldest = oldest;
        self.due |= self.ready.len() >= WORTH_WRITING;
        if oldest.is_none() {
            self.due = true;
            self.window = self.window.min(FIRST_WINDOW);
            self.stash.clear();
        } else if self.stash.len() > 2 * self.stashed + WORTH_WRITING {
            self.compact();
        }
    }

    #[cold]
    fn compact(&mut self) {
        let mut old = std::mem::take(&mut self.stash);
        for place in self.later.iter_mut().filter(|place| place.state == State::Stashed) {
            let start = std::mem::replace(&mut place.start, self.stash.len());
            self.stash.append(&old.bytes()[start..][..place.len.into()]);
        }
        old.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(outbox: &mut Outbox) -> Vec<u8> {
        let mut written = Vec::new();
        while let Some(piece) = outbox.writable().map(Chain::front) {
            written.extend_from_slice(piece);
            outbox.wrote(piece.len());
        }
        written
    }

    #[test]
    fn replies_leave_in_the_order_of_their_requests_whatever_order_they_come_in() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut outbox = Outbox { first: u32::MAX - 100, ..Outbox::default() };
        let (mut waiting, mut expected, mut written) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..20_000 {
            let widest = if number % 50 == 0 { 4 * LARGEST_STASHED } else { 300 };
            let reply = format!("{number:0width$};", width = random.usize(..widest));
            expected.extend_from_slice(reply.as_bytes());
            match random.u8(..10) {
                0 => outbox.push(reply.as_bytes()),
                _ => waiting.push((outbox.reserve(1, 1), reply)),
            }
            while waiting.len() > if number == 19_999 { 0 } else { 20 } {
                let (slot, reply) = waiting.swap_remove(random.usize(..waiting.len()));
                outbox.fill(slot, 1, reply.as_bytes());
            }
            assert!(outbox.stash.len() <= 2 * outbox.stashed + 2 * WORTH_WRITING);
            written.extend(write(&mut outbox));
        }
        assert!(written == expected && outbox.is_empty());
    }

    #[test]
    fn a_burst_goes_out_in_one_write_unless_it_is_hurried() {
        let mut outbox = Outbox::default();
        let slots = [outbox.reserve(1, 1), outbox.reserve(1, 1), outbox.reserve(1, 1)];
        outbox.end_burst();
        outbox.reserve(1, 1);
        outbox.fill(slots[0], 1, b"a");
        assert_eq!(write(&mut outbox), b"");
        outbox.hurry();
        assert_eq!(write(&mut outbox), b"a");
        outbox.fill(slots[2], 1, b"c");
        outbox.fill(slots[1], 1, b"b");
        assert_eq!(write(&mut outbox), b"bc");
    }

    #[test]
    fn large_replies_narrow_the_window() {
        let mut outbox = Outbox::default();
        let slots: Vec<_> = (0..FIRST_WINDOW).map(|_| outbox.reserve(1, 1)).collect();
        assert_eq!(outbox.room(), 0);
        outbox.fill(slots[0], 1, b"small");
        assert!(outbox.room() > 0);
        outbox.fill(slots[1], 1, &vec![0; 1 << 20]);
        assert_eq!(outbox.room(), 0);
    }
}
