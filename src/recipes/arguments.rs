//! The checks that the commands share.

use std::ops::RangeInclusive;

use crate::resp::Request;

/// The largest count. Lua's numbers are doubles, which are exact up to about nine times this.
pub const LARGEST: u64 = 1_000_000_000_000_000;

/// The longest span of time: a century. Added to the time now, it is still exact in Lua as microseconds.
pub const LONGEST_S: u64 = 100 * 365 * 24 * 60 * 60;
pub const LONGEST_MS: u64 = LONGEST_S * 1000;

/// The integer at `index`, which the error calls `name`.
pub fn number(request: Request<'_>, index: usize, name: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    request
        .int(index)
        .and_then(|number| u64::try_from(number).ok())
        .filter(|number| range.contains(number))
        .ok_or_else(|| format!("ERR {name} must be an integer from {} to {}", range.start(), range.end()))
}

pub fn syntax_error(usage: &str) -> String {
    format!("ERR syntax error; the form is {usage}")
}
