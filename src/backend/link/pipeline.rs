//! Which reply belongs to which request on one link. No I/O: it is told what was written and what was read.

use crate::buffer::Chain;
use crate::error::Error;
use crate::resp::Frame;
use crate::resp::requests::{DISCARD, MULTI};

/// One or more requests whose last reply somebody waits for.
struct Entry<W> {
    /// `None` once it has been taken.
    waiter: Option<W>,
    len: usize,
    /// Replies before the last, such as a transaction's `QUEUED`s.
    skip: usize,
}

/// Requests in the order in which they go out.
pub struct Batch<W> {
    bytes: Chain,
    entries: Vec<Entry<W>>,
}

impl<W> Default for Batch<W> {
    fn default() -> Self {
        Self { bytes: Chain::default(), entries: Vec::new() }
    }
}

impl<W> Batch<W> {
    /// The waiter is made where it will stay. Made elsewhere and moved, it would stall the processor, which cannot read
    /// in wide words what it has just written in narrow ones.
    #[inline(always)]
    pub fn push(&mut self, requests: &[u8], skip: usize, may_linger: bool, waiter: impl FnOnce() -> W) {
        if may_linger {
            self.bytes.append_exactly(requests)
        } else {
            self.bytes.append(requests)
        }
        let entry = self.entries.push_mut(Entry { waiter: None, len: requests.len(), skip });
        std::mem::forget(entry.waiter.replace(waiter()));
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Hands each waiter over with its request and the offset at which that ends.
    pub fn drain(mut self, mut each: impl FnMut(W, &[u8], usize)) {
        let mut end = 0;
        for Entry { waiter, len, .. } in self.entries {
            end += len;
            waiter.into_iter().for_each(|waiter| each(waiter, &self.bytes.front()[..len], end));
            self.bytes.consume(len);
        }
    }
}

/// A reply came that no request accounts for.
#[derive(Debug, PartialEq, Eq)]
pub struct Unsolicited;

/// The requests that are being written or await their replies.
///
/// A request's bytes stay until it is answered, so that its waiter can see them without having copied them.
pub struct Pipeline<W> {
    batch: Batch<W>,
    /// How many of the batch's entries have been answered. Their waiters and their bytes are gone.
    answered: usize,
    /// How many of its bytes have been written.
    written: usize,
    /// The first error among the replies skipped for the oldest entry.
    cause: Option<Box<Error>>,
}

impl<W> Default for Pipeline<W> {
    fn default() -> Self {
        Self { batch: Batch::default(), answered: 0, written: 0, cause: None }
    }
}

impl<W> Pipeline<W> {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn len(&self) -> usize {
        self.batch.len() - self.answered
    }

    pub fn size(&self) -> usize {
        self.batch.size()
    }

    pub fn admit(&mut self, queued: &mut Batch<W>) {
        const KEPT_ENTRIES: usize = 16 * 1024;
        self.batch.bytes.take_from(&mut queued.bytes);
        if self.batch.is_empty() {
            std::mem::swap(&mut self.batch.entries, &mut queued.entries);
        } else {
            self.batch.entries.append(&mut queued.entries);
        }
        queued.entries.shrink_to(KEPT_ENTRIES);
    }

    /// Its bytes, and how many of them have been written.
    pub fn bytes(&self) -> (&Chain, usize) {
        (&self.batch.bytes, self.written)
    }

    pub fn unwritten(&self) -> usize {
        self.size() - self.written
    }

    /// Notes a write, and returns whether it carried part of the oldest request.
    pub fn wrote(&mut self, len: usize) -> bool {
        let oldest = self.batch.entries.get(self.answered).is_some_and(|entry| self.written < entry.len);
        self.written += len;
        oldest
    }

    /// Takes the next reply. If it is an entry's last, `deliver` is shown the waiter, its request and the reply.
    #[inline(always)]
    pub fn answer(
        &mut self,
        reply: Frame,
        deliver: impl FnOnce(&mut Option<W>, &[u8], Result<Frame, &Error>),
    ) -> Result<(), Unsolicited> {
        let oldest = self.batch.entries.get_mut(self.answered).ok_or(Unsolicited)?;
        if oldest.skip > 0 {
            oldest.skip -= 1;
            self.cause = self.cause.take().or_else(|| Error::of_reply(reply).map(Box::new));
            return Ok(());
        }
        let (len, request) = (oldest.len, &self.batch.bytes.front()[..oldest.len]);
        // After a DISCARD that is refused, whatever follows would only be queued.
        if len > self.written || (reply.kind() == b'-' && is_refused_discard(request, reply)) {
            return Err(Unsolicited);
        }
        // The client was told QUEUED long ago, so this is its only chance to learn what the node refused.
        let cause = self.cause.take().filter(|_| reply.is_error("EXECABORT") || request.ends_with(DISCARD));
        let refusal = cause.map(|cause| Box::new(Error::Aborted(cause)));
        deliver(&mut oldest.waiter, request, refusal.as_deref().map_or(Ok(reply), Err));
        oldest.waiter = None;
        self.batch.bytes.consume(len);
        (self.answered, self.written) = (self.answered + 1, self.written - len);
        Ok(())
    }

    /// Gives up the places of the requests that have been answered, once that moves no more than it frees.
    pub fn forget_answered(&mut self) {
        if self.answered >= self.len() {
            self.batch.entries.drain(..std::mem::take(&mut self.answered));
        }
    }

    /// Hands each waiter over with its request and whether that may have run: Redis runs no part of a request, or
    /// of a transaction, whose end it has not seen.
    pub fn abandon(mut self, mut each: impl FnMut(W, &[u8], bool)) {
        self.batch.entries.drain(..self.answered);
        self.batch.drain(|waiter, request, end| each(waiter, request, end <= self.written));
    }
}

#[cold]
fn is_refused_discard(request: &[u8], reply: Frame) -> bool {
    reply.is_error("NOPERM") && request.starts_with(MULTI) && request.ends_with(DISCARD)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pipeline(entries: &[(&str, usize)], written: usize) -> Pipeline<usize> {
        let (mut pipeline, mut queued) = (Pipeline::default(), Batch::default());
        for (waiter, (requests, skip)) in entries.iter().enumerate() {
            queued.push(requests.as_bytes(), *skip, waiter % 2 == 1, || waiter);
            pipeline.admit(&mut queued);
        }
        pipeline.wrote(written);
        pipeline
    }

    fn answer(pipeline: &mut Pipeline<usize>, reply: &str) -> Result<Option<String>, Unsolicited> {
        let mut seen = None;
        pipeline.answer(Frame::new(reply.as_bytes()), |waiter, request, answer| {
            let reply = answer.map_or_else(|error| [b"-", &error.text()[..]].concat(), |reply| reply.raw().to_vec());
            let waiter = waiter.unwrap();
            seen = Some(format!("{waiter} {} {}", request.escape_ascii(), reply.trim_ascii().escape_ascii()));
        })?;
        Ok(seen)
    }

    #[test]
    fn each_waiter_gets_its_own_request_and_reply() {
        let mut pipeline = pipeline(&[("aa", 0), ("bbb", 1), ("c", 0)], 6);
        assert_eq!(answer(&mut pipeline, ":1\r\n"), Ok(Some("0 aa :1".into())));
        pipeline.forget_answered();
        assert_eq!(answer(&mut pipeline, "+QUEUED\r\n"), Ok(None));
        assert_eq!(answer(&mut pipeline, ":2\r\n"), Ok(Some("1 bbb :2".into())));
        assert_eq!(answer(&mut pipeline, ":3\r\n"), Ok(Some("2 c :3".into())));
        assert_eq!(answer(&mut pipeline, ":4\r\n"), Err(Unsolicited));
    }

    #[test]
    fn only_a_request_that_was_written_whole_may_have_run() {
        let mut pipeline = pipeline(&[("aa", 0), ("bb", 0), ("cc", 0), ("dd", 0)], 5);
        answer(&mut pipeline, ":1\r\n").unwrap();
        let mut verdicts = Vec::new();
        pipeline.abandon(|waiter, _, may_have_run| verdicts.push((waiter, may_have_run)));
        assert_eq!(verdicts, [(1, true), (2, false), (3, false)]);
    }

    #[test]
    fn an_aborted_transaction_names_its_cause() {
        let mut pipeline = pipeline(&[("t", 2)], 1);
        answer(&mut pipeline, "+OK\r\n").unwrap();
        answer(&mut pipeline, "-OOM full\r\n").unwrap();
        let exec = answer(&mut pipeline, "-EXECABORT previous errors\r\n");
        assert_eq!(exec, Ok(Some("0 t -EXECABORT Transaction discarded because of: OOM full".into())));
    }
}
