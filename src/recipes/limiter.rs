//! LIMIT.HIT, LIMIT.PEEK and CL.THROTTLE.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use super::Call;
use super::arguments::{LARGEST, LONGEST_MS, LONGEST_S, number, syntax_error};
use super::script::{LIMIT, THROTTLE};
use crate::resp::Request;

/// Each unit of cost is a member of the log, and the node serves no one else while it adds them.
const DEAREST_HIT: u64 = 100_000;
const NANOSECONDS: u128 = 1_000_000_000;

pub fn hit(request: Request<'_>) -> Result<Call, String> {
    let max = check_window(request)?;
    let (mut cost, mut penalize) = (None, false);
    let mut index = 4;
    while index < request.len() {
        if request.is(index, "COST") && cost.is_none() && index + 1 < request.len() {
            index += 1;
            let units = number(request, index, "COST", 1..=DEAREST_HIT)?;
            if units > max {
                return Err(format!("ERR a COST of {units} can never pass a max of {max}"));
            }
            cost = Some(request.arg(index));
        } else if request.is(index, "PENALIZE") && !penalize {
            penalize = true;
        } else {
            return Err(syntax_error("LIMIT.HIT key max window_ms [COST n] [PENALIZE]"));
        }
        index += 1;
    }
    let mode: &[u8] = if penalize { b"penalize" } else { b"hit" };
    let arguments = [request.arg(2), request.arg(3), cost.unwrap_or(b"1"), mode, &member()];
    Ok(Call::new(&LIMIT, &[request.arg(1)], &arguments))
}

pub fn peek(request: Request<'_>) -> Result<Call, String> {
    check_window(request)?;
    Ok(Call::new(&LIMIT, &[request.arg(1)], &[request.arg(2), request.arg(3), b"1", b"peek"]))
}

pub fn throttle(request: Request<'_>) -> Result<Call, String> {
    if request.len() > 6 {
        return Err(syntax_error("CL.THROTTLE key max_burst count period_s [quantity]"));
    }
    let limit = number(request, 2, "max_burst", 0..=LARGEST)? + 1;
    let count = number(request, 3, "count", 1..=LARGEST)?;
    let period = number(request, 4, "period_s", 1..=LONGEST_S)?;
    let quantity = if request.len() == 6 { number(request, 5, "quantity", 0..=LARGEST)? } else { 1 };
    if quantity > limit {
        return Err(format!("ERR a quantity of {quantity} can never pass a limit of {limit}, which is max_burst + 1"));
    }

    let interval = u128::from(period) * NANOSECONDS / u128::from(count);
    let capacity = interval * u128::from(limit);
    if capacity > u128::from(LONGEST_S) * NANOSECONDS {
        return Err("ERR max_burst would take over 100 years to refill at this rate".into());
    }
    // The script counts in multiples of the interval, up to the capacity. Past 104 days a double holds those exactly
    // only if their lowest bits are zero.
    let inexact_bits = (u128::BITS - capacity.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
    let interval = interval >> inexact_bits << inexact_bits;
    if interval == 0 {
        return Err("ERR the rate is too high to measure in nanoseconds; count in larger units".into());
    }

    let [mut first, mut second, mut third] = [itoa::Buffer::new(); 3];
    let arguments = [first.format(limit), second.format(interval), third.format(quantity)];
    Ok(Call::new(&THROTTLE, &[request.arg(1)], &arguments.map(str::as_bytes)))
}

/// Checks `max` and `window_ms`, and returns `max`.
fn check_window(request: Request<'_>) -> Result<u64, String> {
    let max = number(request, 2, "max", 1..=LARGEST)?;
    number(request, 3, "window_ms", 1..=LONGEST_MS)?;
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
