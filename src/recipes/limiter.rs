//! LIMIT.HIT, LIMIT.PEEK and CL.THROTTLE.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use super::Call;
use super::arguments::{MAX_COUNT, MAX_MS, MAX_SECONDS, number};
use super::script::{LIMIT, THROTTLE};
use crate::error::RecipeError;
use crate::resp::Request;

/// Each unit of cost is a member of the log, and the node serves no one else while it adds them.
const MAX_COST: u64 = 100_000;
const NANOSECONDS: u128 = 1_000_000_000;

pub fn hit(request: Request<'_>) -> Result<Call, RecipeError> {
    let max = check_window(request)?;
    let (mut cost, mut penalize) = (None, false);
    let mut index = 4;
    while index < request.len() {
        if request.is(index, "COST") && cost.is_none() && index + 1 < request.len() {
            index += 1;
            let units = number(request, index, "COST", 1..=MAX_COST)?;
            if units > max {
                return Err(RecipeError::Cost { cost: units, max });
            }
            cost = Some(request.arg(index));
        } else if request.is(index, "PENALIZE") && !penalize {
            penalize = true;
        } else {
            return Err(RecipeError::Syntax("LIMIT.HIT key max window_ms [COST n] [PENALIZE]"));
        }
        index += 1;
    }
    let mode: &[u8] = if penalize { b"penalize" } else { b"hit" };
    let arguments = [request.arg(2), request.arg(3), cost.unwrap_or(b"1"), mode, &member()];
    Ok(Call::new(&LIMIT, &[request.arg(1)], &arguments))
}

pub fn peek(request: Request<'_>) -> Result<Call, RecipeError> {
    check_window(request)?;
    Ok(Call::new(&LIMIT, &[request.arg(1)], &[request.arg(2), request.arg(3), b"1", b"peek"]))
}

pub fn throttle(request: Request<'_>) -> Result<Call, RecipeError> {
    if request.len() > 6 {
        return Err(RecipeError::Syntax("CL.THROTTLE key max_burst count period_s [quantity]"));
    }
    let limit = number(request, 2, "max_burst", 0..=MAX_COUNT)? + 1;
    let count = number(request, 3, "count", 1..=MAX_COUNT)?;
    let period = number(request, 4, "period_s", 1..=MAX_SECONDS)?;
    let quantity = if request.len() == 6 { number(request, 5, "quantity", 0..=MAX_COUNT)? } else { 1 };
    if quantity > limit {
        return Err(RecipeError::Quantity { quantity, limit });
    }

    let interval = u128::from(period) * NANOSECONDS / u128::from(count);
    let capacity = interval * u128::from(limit);
    if capacity > u128::from(MAX_SECONDS) * NANOSECONDS {
        return Err(RecipeError::RateTooLow);
    }
    // The script counts in multiples of the interval, up to the capacity. Past 104 days a double holds those exactly
    // only if their lowest bits are zero.
    let inexact_bits = (u128::BITS - capacity.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
    let interval = interval >> inexact_bits << inexact_bits;
    if interval == 0 {
        return Err(RecipeError::RateTooHigh);
    }

    let [mut first, mut second, mut third] = [itoa::Buffer::new(); 3];
    let arguments = [first.format(limit), second.format(interval), third.format(quantity)];
    Ok(Call::new(&THROTTLE, &[request.arg(1)], &arguments.map(str::as_bytes)))
}

/// Checks `max` and `window_ms`, and returns `max`.
fn check_window(request: Request<'_>) -> Result<u64, RecipeError> {
    let max = number(request, 2, "max", 1..=MAX_COUNT)?;
    number(request, 3, "window_ms", 1..=MAX_MS)?;
    Ok(max)
}

/// A name for a hit. The time will not do, since a node's clock can stand still for a whole transaction.
///
/// Each thread counts up from its own random place among 2^64, so proxies need not agree on anything.
fn member() -> [u8; 16] {
    thread_local! {
        static NEXT: Cell<u64> = Cell::new(RandomState::new().hash_one(()));
    }
    let number = NEXT.replace(NEXT.get().wrapping_add(1));
    std::array::from_fn(|digit| b"0123456789abcdef"[(number >> (60 - 4 * digit)) as usize % 16])
}
