//! Finds where a node's reply ends, in RESP2 or RESP3, by counting the values that are still owed.

use super::{Length, length_at};

/// The peer sent something that is not RESP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reply is not RESP")]
pub struct BadReply;

/// Scans one reply at a time. Until it finds the end, every call must be given input that starts at the same byte.
#[derive(Debug, Default)]
pub struct ReplyScanner {
    /// Where the next value starts.
    at: usize,
    /// Values owed after that one.
    owed: u64,
    /// How far a line with no end yet has been searched.
    searched: usize,
}

impl ReplyScanner {
    /// The length of the reply that starts `input`, or `None` until all of it is there.
    #[inline(always)]
    pub fn scan(&mut self, input: &[u8]) -> Result<Option<usize>, BadReply> {
        loop {
            let Some((next, children)) = self.value(input)? else { return Ok(None) };
            let owed = self.owed.checked_add(children).ok_or(BadReply)?;
            if owed == 0 {
                *self = Self::default();
                return Ok(Some(next));
            }
            (self.at, self.owed) = (next, owed - 1);
        }
    }

    /// Where the value at `self.at` ends, leaving out its children, and how many of those it has.
    #[inline(always)]
    fn value(&mut self, input: &[u8]) -> Result<Option<(usize, u64)>, BadReply> {
        let kind = match input.get(self.at..) {
            Some([b'+', b'O', b'K', b'\r', b'\n', ..]) => return Ok(Some((self.at + 5, 0))),
            Some([b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(', ..]) => {
                return Ok(self.line(input).map(|end| (end, 0)));
            }
            Some([kind @ (b'$' | b'=' | b'!' | b'*' | b'~' | b'>' | b'%' | b'|'), ..]) => *kind,
            Some([_, ..]) => return Err(BadReply),
            _ => return Ok(None),
        };
        let (len, next) = match length_at(input, self.at + 1) {
            Length::Known(-1, next) => return Ok(Some((next, 0))),
            Length::Known(len @ 0.., next) => (len as u64, next),
            Length::Incomplete => return Ok(None),
            _ => return Err(BadReply),
        };
        Ok(match kind {
            b'*' | b'~' | b'>' => Some((next, len)),
            b'%' => Some((next, len * 2)),
            // An attribute is a map in front of the value that it describes.
            b'|' => Some((next, len * 2 + 1)),
            _ => {
                let end = usize::try_from(next as u64 + len + 2).map_err(|_| BadReply)?;
                (end <= input.len()).then_some((end, 0))
            }
        })
    }

    #[inline]
    fn line(&mut self, input: &[u8]) -> Option<usize> {
        let from = self.at.max(self.searched);
        let found = memchr::memchr(b'\n', input.get(from..)?);
        if found.is_none() {
            self.searched = input.len();
        }
        Some(from + found? + 1)
    }
}
