//! The checks that the commands share.

use std::ops::RangeInclusive;

use crate::error::RecipeError;
use crate::resp::Request;

/// The largest count. Lua's numbers are doubles, which are exact up to about nine times this.
pub const MAX_COUNT: u64 = 1_000_000_000_000_000;

/// The longest span of time: a century. Added to the time now, it is still exact in Lua as microseconds.
pub const MAX_SECONDS: u64 = 100 * 365 * 24 * 60 * 60;
pub const MAX_MS: u64 = MAX_SECONDS * 1000;

/// The integer at `index`, which the error calls `name`.
pub fn number(
    request: Request<'_>,
    index: usize,
    name: &'static str,
    range: RangeInclusive<u64>,
) -> Result<u64, RecipeError> {
    request
        .int(index)
        .and_then(|number| u64::try_from(number).ok())
        .filter(|number| range.contains(number))
        .ok_or(RecipeError::Number { name, range })
}
