//! A client's replies, put back in the order of its requests. No I/O.

use std::collections::VecDeque;

use crate::buffer::Buffer;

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

/// A reply's place in the order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot(u32);

#[derive(Clone, Copy)]
struct Place {
    /// Where the reply lies in the stash, if it came before its turn.
    stashed: Option<(usize, usize)>,
    /// Its request was the last that one read brought.
    ends_burst: bool,
}

pub struct Outbox {
    /// Whole replies, in order.
    ready: Buffer,
    /// From the oldest reply that has not come.
    places: VecDeque<Place>,
    first: u32,
    stash: Buffer,
    /// The bytes of the stash that some place refers to.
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
            ready: Buffer::default(),
            places: VecDeque::new(),
            first: 0,
            stash: Buffer::default(),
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
    /// Whether another request may be taken.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.places.len() < self.window && self.requested < MAX_REQUESTED && self.size() < HIGH_WATER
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

    #[inline]
    pub fn reserve(&mut self, request_size: u32) -> Slot {
        let slot = Slot(self.first.wrapping_add(self.places.len() as u32));
        self.places.push_back(Place { stashed: None, ends_burst: false });
        self.in_flight += 1;
        self.requested += request_size as usize;
        slot
    }

    #[inline]
    pub fn fill(&mut self, slot: Slot, request_size: u32, reply: &[u8]) {
        self.in_flight -= 1;
        self.requested -= request_size as usize;
        let widest = if reply.len() <= SMALL_REPLY { WIDEST_WINDOW } else { WINDOW_BYTES / reply.len() + 1 };
        self.window = (self.window + 1).min(widest);
        match slot.0.wrapping_sub(self.first) as usize {
            0 => {
                self.ready.append(reply);
                self.advance();
            }
            index => {
                let stashed = self.stash(reply);
                if let Some(place) = self.places.get_mut(index) {
                    place.stashed = stashed;
                }
            }
        }
    }

    /// Adds something that no slot was reserved for, behind all that have been.
    pub fn push(&mut self, bytes: &[u8]) {
        if self.places.is_empty() {
            self.ready.append(bytes);
            self.due = true;
        } else {
            let stashed = self.stash(bytes);
            self.places.push_back(Place { stashed, ends_burst: true });
        }
    }

    /// Keeps a place ahead of the next reply, which waits until it is closed.
    pub fn open_gap(&mut self) {
        self.gap = Some(Box::new((self.reserve(0), Vec::new())));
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
    pub fn end_burst(&mut self) {
        if let Some(last) = self.places.back_mut() {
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

    pub fn writable(&self) -> &[u8] {
        if self.due { self.ready.bytes() } else { &[] }
    }

    pub fn wrote(&mut self, len: usize) {
        self.ready.consume(len);
        self.due &= !self.ready.is_empty();
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty() && self.ready.is_empty()
    }

    /// Drops the replies that have come. The slots stay, for those that are on their way.
    pub fn discard(&mut self) {
        self.ready.clear();
        self.stash.clear();
        self.stashed = 0;
        self.places.iter_mut().for_each(|place| place.stashed = place.stashed.map(|_| (0, 0)));
    }

    /// Gives back what a burst made it take.
    pub fn shrink(&mut self) {
        if self.places.is_empty() {
            self.places.shrink_to(4);
        }
    }

    #[inline]
    fn stash(&mut self, reply: &[u8]) -> Option<(usize, usize)> {
        let start = self.stash.len();
        self.stash.append(reply);
        self.stashed += reply.len();
        Some((start, start + reply.len()))
    }

    /// Drops the oldest place, whose reply is in `ready`, and moves up those that were waiting behind it.
    #[inline]
    fn advance(&mut self) {
        while let Some(done) = self.places.pop_front() {
            self.first = self.first.wrapping_add(1);
            self.due |= done.ends_burst;
            let Some((start, end)) = self.places.front().and_then(|next| next.stashed) else { break };
            self.ready.append(&self.stash.bytes()[start..end]);
            self.stashed -= end - start;
        }
        self.due |= self.ready.len() >= WORTH_WRITING;
        if self.places.is_empty() {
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
        for (start, end) in self.places.iter_mut().filter_map(|place| place.stashed.as_mut()) {
            let new_start = self.stash.len();
            self.stash.append(&old.bytes()[*start..*end]);
            (*start, *end) = (new_start, self.stash.len());
        }
        old.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_leave_in_the_order_of_their_requests_whatever_order_they_come_in() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut outbox = Outbox { first: u32::MAX - 100, ..Outbox::default() };
        let (mut waiting, mut expected, mut written) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..20_000 {
            let reply = format!("{number:0width$};", width = random.usize(..300));
            expected.extend_from_slice(reply.as_bytes());
            match random.u8(..10) {
                0 => outbox.push(reply.as_bytes()),
                _ => waiting.push((outbox.reserve(1), reply)),
            }
            while waiting.len() > if number == 19_999 { 0 } else { 20 } {
                let (slot, reply) = waiting.swap_remove(random.usize(..waiting.len()));
                outbox.fill(slot, 1, reply.as_bytes());
            }
            assert!(outbox.stash.len() < 4 * WORTH_WRITING);
            written.extend_from_slice(outbox.writable());
            outbox.wrote(outbox.writable().len());
        }
        assert!(written == expected && outbox.is_empty());
    }

    #[test]
    fn a_burst_goes_out_in_one_write_unless_it_is_hurried() {
        let mut outbox = Outbox::default();
        let slots = [outbox.reserve(1), outbox.reserve(1), outbox.reserve(1)];
        outbox.end_burst();
        outbox.reserve(1);
        outbox.fill(slots[0], 1, b"a");
        assert_eq!(outbox.writable(), b"");
        outbox.hurry();
        assert_eq!(outbox.writable(), b"a");
        outbox.wrote(1);
        outbox.fill(slots[2], 1, b"c");
        outbox.fill(slots[1], 1, b"b");
        assert_eq!(outbox.writable(), b"bc");
    }

    #[test]
    fn large_replies_narrow_the_window() {
        let mut outbox = Outbox::default();
        let slots: Vec<_> = (0..FIRST_WINDOW).map(|_| outbox.reserve(1)).collect();
        assert!(!outbox.has_room());
        outbox.fill(slots[0], 1, b"small");
        assert!(outbox.has_room());
        outbox.fill(slots[1], 1, &vec![0; 1 << 20]);
        assert!(!outbox.has_room());
    }
}
