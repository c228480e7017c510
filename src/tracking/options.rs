//! A client's tracking options: which go together, and how they are shown.

use crate::error::{Limit, Result, Usage};
use crate::resp::Value;
use crate::session::TrackingOptions;

const MAX_PREFIXES: usize = 1024;
const MAX_PREFIX_BYTES: usize = 256 * 1024;

/// Checks new options against each other and against those in force, whose prefixes they keep.
pub fn reconcile(mut new: TrackingOptions, old: Option<&TrackingOptions>) -> Result<TrackingOptions> {
    let mistakes = [
        (!new.broadcast && !new.prefixes.is_empty(), Usage::PrefixWithoutBcast),
        (old.is_some_and(|old| old.broadcast != new.broadcast), Usage::TrackingModeSwitch("BCAST mode on/off")),
        (new.broadcast && (new.opt_in || new.opt_out), Usage::OptWithBcast),
        (new.opt_in && new.opt_out, Usage::OptInAndOut),
        (
            old.is_some_and(|old| (old.opt_in && new.opt_out) || (old.opt_out && new.opt_in)),
            Usage::TrackingModeSwitch("OPTIN/OPTOUT mode"),
        ),
    ];
    if let Some((_, mistake)) = mistakes.into_iter().find(|(is_made, _)| *is_made) {
        return Err(mistake.into());
    }
    let mut prefixes = old.map(|old| old.prefixes.clone()).unwrap_or_default();
    let bytes: usize = prefixes.iter().chain(&new.prefixes).map(Vec::len).sum();
    if prefixes.len() + new.prefixes.len() > MAX_PREFIXES || bytes > MAX_PREFIX_BYTES {
        return Err(Limit::TrackedPrefixes { count: MAX_PREFIXES, bytes: MAX_PREFIX_BYTES }.into());
    }
    let kept = prefixes.len();
    for prefix in new.prefixes.drain(..) {
        if let Some(index) = prefixes.iter().position(|other| other.starts_with(&prefix) || prefix.starts_with(other)) {
            let (this, other) = (Usage::quoted(&prefix), Usage::quoted(&prefixes[index]));
            return Err(match index < kept {
                true => Usage::PrefixOverlapsOld { new: this, old: other }.into(),
                false => Usage::PrefixesOverlap { first: other, second: this }.into(),
            });
        }
        prefixes.push(prefix);
    }
    if new.broadcast && prefixes.is_empty() {
        prefixes.push(Vec::new());
    }
    prefixes.sort();
    Ok(TrackingOptions { prefixes, ..new })
}

/// `CLIENT CACHING`, whose answer is `None` if it is neither `YES` nor `NO`.
pub fn set_caching(options: Option<&mut TrackingOptions>, answer: Option<bool>) -> Result {
    let options = options.ok_or(Usage::CachingWithoutTracking)?;
    match answer.ok_or(Usage::Syntax)? {
        true if !options.opt_in => Err(Usage::CachingMode { answer: "YES", mode: "OPTIN" }.into()),
        false if !options.opt_out => Err(Usage::CachingMode { answer: "NO", mode: "OPTOUT" }.into()),
        _ => {
            options.exception = true;
            Ok(Value::OK)
        }
    }
}

/// The id that invalidations go to: 0 for the client itself, -1 with tracking off.
pub fn redirection(options: Option<&TrackingOptions>) -> i64 {
    options.map_or(-1, |options| options.redirect.unwrap_or(0) as i64)
}

/// `CLIENT TRACKINGINFO`
pub fn describe(options: Option<&TrackingOptions>) -> Value {
    let (redirect, on, options) = (redirection(options), options.is_some(), options.cloned().unwrap_or_default());
    let flags = [
        (if on { "on" } else { "off" }, true),
        ("bcast", options.broadcast),
        ("optin", options.opt_in),
        ("caching-yes", options.opt_in && options.exception),
        ("optout", options.opt_out),
        ("caching-no", options.opt_out && options.exception),
        ("noloop", options.no_loop),
        ("broken_redirect", options.redirect_broken),
    ];
    Value::map([
        ("flags", Value::Set(flags.into_iter().filter(|(_, set)| *set).map(|(flag, _)| flag.into()).collect())),
        ("redirect", redirect.into()),
        ("prefixes", Value::array(options.prefixes)),
    ])
}
