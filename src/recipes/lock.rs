//! LOCK.ACQUIRE, LOCK.EXTEND and LOCK.RELEASE.

use std::time::Duration;

use super::Call;
use super::arguments::{LONGEST_MS, number, syntax_error};
use super::script::{ACQUIRE, EXTEND, RELEASE};
use crate::own_keys;
use crate::resp::Request;

pub fn acquire(request: Request<'_>) -> Result<Call, String> {
    number(request, 2, "ttl_ms", 1..=LONGEST_MS)?;
    let (mut token, mut wait) = (None, None);
    for index in (3..request.len()).step_by(2) {
        match request.get(index + 1) {
            Some(value) if request.is(index, "TOKEN") && token.is_none() => token = Some(value),
            Some(_) if request.is(index, "WAIT") && wait.is_none() => {
                wait = Some(number(request, index + 1, "WAIT", 0..=LONGEST_MS)?);
            }
            _ => return Err(syntax_error("LOCK.ACQUIRE key ttl_ms [TOKEN token] [WAIT ms]")),
        }
    }
    let token = match token {
        // An unset variable would otherwise make every client the same holder.
        Some([]) => return Err("ERR TOKEN must not be empty".into()),
        Some(token) => token,
        None => &random_token()?.into_bytes(),
    };

    let key = request.arg(1);
    let mut call = Call::new(&ACQUIRE, &[key, own_keys::FENCE.as_bytes()], &[token, request.arg(2)]);
    call.wait = wait.filter(|&ms| ms > 0).map(Duration::from_millis);
    call.undo = Some(Box::new(Call::new(&RELEASE, &[key], &[token])));
    Ok(call)
}

pub fn extend(request: Request<'_>) -> Result<Call, String> {
    number(request, 3, "ttl_ms", 1..=LONGEST_MS)?;
    Ok(Call::new(&EXTEND, &[request.arg(1)], &[request.arg(2), request.arg(3)]))
}

pub fn release(request: Request<'_>) -> Call {
    Call::new(&RELEASE, &[request.arg(1)], &[request.arg(2)])
}

/// 128 bits from the operating system, so that no token says anything about another.
fn random_token() -> Result<String, String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| format!("ERR no randomness for a token ({error}); pass TOKEN"))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
