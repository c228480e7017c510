//! Numbers, durations, sizes and switches as people type them.

use std::net::SocketAddr;
use std::time::Duration;

use crate::net::ListenAddress;

/// Longer than any setting needs, and short enough to add to any instant.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

pub fn is_off(text: &str) -> bool {
    parse_switch(text) == Some(false)
}

/// Digits, which `_` may group. A comma or a point means different things in different countries, so neither is taken.
pub fn parse_integer(text: &str) -> Option<u64> {
    text.trim().replace('_', "").parse().ok()
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    const SECOND: u64 = 1_000_000_000;
    let nanoseconds = parse_quantity(text, |unit| match unit {
        "us" | "µs" => Some(1_000),
        "ms" => Some(1_000_000),
        "s" | "sec" => Some(SECOND),
        "m" | "min" => Some(60 * SECOND),
        "h" => Some(3600 * SECOND),
        "d" => Some(24 * 3600 * SECOND),
        _ => None,
    });
    nanoseconds.map(Duration::from_nanos).filter(|&duration| duration <= MAX_DURATION)
}

/// The units are those of redis.conf: `kb` is 1024 bytes and `k` is 1000.
pub fn parse_size(text: &str) -> Option<usize> {
    let bytes = parse_quantity(text, |unit| match unit {
        "b" => Some(1),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        "kb" | "kib" => Some(1 << 10),
        "mb" | "mib" => Some(1 << 20),
        "gb" | "gib" => Some(1 << 30),
        _ => None,
    });
    bytes?.try_into().ok()
}

/// A decimal number and a unit, as a count of the smallest unit. Only zero needs no unit.
fn parse_quantity(text: &str, scale_of: fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let Some(unit_start) = text.find(char::is_alphabetic) else { return (text == "0").then_some(0) };
    let (number, unit) = text.split_at(unit_start);
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number, ""));
    let digits = parse_integer(&format!("{whole}{fraction}"))?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (u128::from(digits) * u128::from(scale_of(unit)?) / divisor).try_into().ok()
}

/// The dashboard's `host:port`, or `off`.
pub fn parse_http(text: &str) -> Result<Option<SocketAddr>, String> {
    let text = text.trim();
    match text.strip_prefix("http://").map_or(text, |place| place.trim_end_matches('/')).parse() {
        _ if is_off(text) => Ok(None),
        Ok(ListenAddress::Tcp(address)) => Ok(Some(address)),
        _ => Err("expected host:port, as in 127.0.0.1:6390, or off".to_owned()),
    }
}
