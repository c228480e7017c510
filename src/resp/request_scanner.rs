//! Finds where a client's request ends.
//!
//! It is at least as strict as Redis. A request that it accepts is forwarded as it is over a link that other clients
//! share, and Redis hangs up on one that it dislikes.

use super::request::{OwnedRequest, Request, Span};
use super::{Length, inline, length_at};

/// How large a request may be.
#[derive(Clone, Copy, Debug)]
pub struct RequestLimits {
    pub arguments: usize,
    /// Of one argument.
    pub bulk: usize,
    /// Of the whole request.
    pub size: usize,
    pub inline: usize,
}

/// Input that is not a request. The texts are Redis's own where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArgumentCount,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    #[error("expected CRLF after a bulk string")]
    Terminator,
    #[error("the request is larger than limits.request_size")]
    TooLarge,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
}

/// Scans one request at a time. Between [`Self::reset`]s, every call must be given input that starts at the same byte.
#[derive(Debug, Default)]
pub struct RequestScanner {
    /// How far the input has been understood.
    at: usize,
    /// Arguments still to come, once the header has been read.
    owed: Option<usize>,
    spans: Vec<Span>,
    /// An inline command, rewritten in multibulk form.
    inline: Option<Box<OwnedRequest>>,
}

impl RequestScanner {
    /// The length of the request that starts `input`, or `None` until all of it is there.
    #[inline]
    pub fn scan(&mut self, input: &[u8], limits: &RequestLimits) -> Result<Option<usize>, ProtocolError> {
        let (mut at, mut owed) = match (self.owed, input.first()) {
            (Some(owed), _) => (self.at, owed),
            (None, None) => return Ok(None),
            (None, Some(b'*')) => match length_at(input, 1) {
                // Redis reads a negative count as an empty request.
                Length::Known(count, next) if count <= limits.arguments as i64 => (next, count.max(0) as usize),
                Length::Incomplete => return Ok(None),
                _ => return Err(ProtocolError::ArgumentCount),
            },
            (None, Some(_)) => return self.scan_inline(input, limits),
        };
        while owed > 0 {
            match input.get(at) {
                Some(b'$') => {}
                Some(&other) => return Err(ProtocolError::ExpectedBulk(other)),
                None => break,
            }
            let (start, end) = match length_at(input, at + 1) {
                Length::Known(len, start) if len as u64 <= limits.bulk as u64 => (start, start + len as usize),
                Length::Incomplete => break,
                _ => return Err(ProtocolError::BulkLength),
            };
            if end > limits.size.min(u32::MAX as usize) {
                return Err(ProtocolError::TooLarge);
            }
            match input.get(end..end + 2) {
                Some(b"\r\n") => {}
                Some(_) => return Err(ProtocolError::Terminator),
                None => break,
            }
            self.spans.push(Span { start: start as u32, end: end as u32 });
            at = end + 2;
            owed -= 1;
        }
        (self.at, self.owed) = (at, Some(owed));
        Ok((owed == 0).then_some(at))
    }

    /// The request that [`Self::scan`] has found whole. It is empty for a blank line or `*0`.
    #[inline]
    pub fn request<'a>(&'a self, input: &'a [u8]) -> Request<'a> {
        match &self.inline {
            None => Request { bytes: input.get(..self.at).unwrap_or_default(), spans: &self.spans },
            Some(rewritten) => rewritten.view(),
        }
    }

    /// Gets ready for the next request.
    #[inline]
    pub fn reset(&mut self) {
        const KEPT_SPANS: usize = 64;
        (self.at, self.owed, self.inline) = (0, None, None);
        self.spans.clear();
        if self.spans.capacity() > KEPT_SPANS {
            self.spans = Vec::new();
        }
    }

    #[cold]
    fn scan_inline(&mut self, input: &[u8], limits: &RequestLimits) -> Result<Option<usize>, ProtocolError> {
        let window = &input[..input.len().min(limits.inline + 1)];
        let Some(newline) = memchr::memchr(b'\n', window.get(self.at..).unwrap_or_default()) else {
            self.at = window.len();
            return if window.len() > limits.inline { Err(ProtocolError::InlineTooLong) } else { Ok(None) };
        };
        let end = self.at + newline;
        let args = inline::split(&input[..end]).ok_or(ProtocolError::UnbalancedQuotes)?;
        if args.len() > limits.arguments {
            return Err(ProtocolError::ArgumentCount);
        }
        if args.iter().any(|arg| arg.len() > limits.bulk) {
            return Err(ProtocolError::BulkLength);
        }
        self.inline = Some(Box::new(OwnedRequest::new(args)));
        (self.at, self.owed) = (end + 1, Some(0));
        Ok(Some(self.at))
    }
}
