//! The wire protocol: where requests and replies end, views of them, and the small replies that the proxy writes.
//!
//! Nothing here does I/O. Both scanners resume where they stopped, so a message that arrives a byte at a time costs
//! no more than one that arrives whole, and neither recurses.

mod frame;
mod inline;
mod reply_scanner;
mod request;
mod request_scanner;
pub mod requests;
#[cfg(test)]
mod tests;
mod value;
pub mod write;

pub use frame::{Frame, Reply};
pub use inline::split as split_words;
pub use reply_scanner::{BadReply, ReplyScanner};
pub use request::{OwnedRequest, Request};
pub use request_scanner::{ProtocolError, RequestLimits, RequestScanner};
pub use value::Value;

/// The version of the protocol that a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    /// The number that `HELLO` takes and reports.
    pub fn number(self) -> i64 {
        match self {
            Self::Resp2 => 2,
            Self::Resp3 => 3,
        }
    }
}

/// Reads an integer as strictly as Redis does: no `+`, no leading zero, no `-0`, no space.
pub fn parse_int(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if !matches!(digits.first(), Some(b'1'..=b'9')) {
        return None;
    }
    // Counting downwards reaches i64::MIN, which has no positive twin.
    let below_zero = digits.iter().try_fold(0i64, |sum, &digit| {
        digit.is_ascii_digit().then_some(())?;
        sum.checked_mul(10)?.checked_sub(i64::from(digit - b'0'))
    })?;
    if negative { Some(below_zero) } else { below_zero.checked_neg() }
}

/// What follows the type byte of an aggregate or a bulk string.
#[derive(Clone, Copy)]
enum Length {
    /// The number, and where the next line starts.
    Known(i64, usize),
    Incomplete,
    Invalid,
}

/// Reads the number that starts at `at` and ends with CRLF.
#[inline(always)]
fn length_at(input: &[u8], at: usize) -> Length {
    let digit = |byte: u8| i64::from(byte - b'0');
    match input.get(at..) {
        Some([a @ b'0'..=b'9', b'\r', b'\n', ..]) => Length::Known(digit(*a), at + 3),
        Some([a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', b'\n', ..]) => Length::Known(digit(*a) * 10 + digit(*b), at + 4),
        Some(rest) => long_length(rest, at),
        None => Length::Incomplete,
    }
}

fn long_length(rest: &[u8], at: usize) -> Length {
    const LONGEST: usize = "-9223372036854775808".len();
    match rest.iter().take(LONGEST + 1).position(|&byte| byte == b'\r') {
        None if rest.len() <= LONGEST => Length::Incomplete,
        None => Length::Invalid,
        Some(end) => match (parse_int(&rest[..end]), rest.get(end + 1)) {
            (Some(number), Some(b'\n')) => Length::Known(number, at + end + 2),
            (_, None) => Length::Incomplete,
            _ => Length::Invalid,
        },
    }
}
