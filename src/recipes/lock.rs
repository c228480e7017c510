//! LOCK.ACQUIRE, LOCK.EXTEND and LOCK.RELEASE.

use std::time::Duration;

use super::arguments::{MAX_MS, number};
use super::quorum::{Operation, Proposal};
use super::script::{ACQUIRE, EXTEND, RELEASE};
use super::{Call, Prepared, QuorumCall};
use crate::error::RecipeError;
use crate::own_keys;
use crate::resp::Request;

pub fn acquire(request: Request<'_>) -> Result<Prepared, RecipeError> {
    let ttl_ms = number(request, 2, "ttl_ms", 1..=MAX_MS)?.cast_signed();
    let (mut token, mut wait, mut quorum, mut index) = (None, None, false, 3);
    while index < request.len() {
        match request.get(index + 1) {
            _ if request.is(index, "QUORUM") && !quorum => (quorum, index) = (true, index - 1),
            Some(value) if request.is(index, "TOKEN") && token.is_none() => token = Some(value),
            Some(_) if request.is(index, "WAIT") && wait.is_none() => {
                wait = Some(number(request, index + 1, "WAIT", 0..=MAX_MS)?);
            }
            _ => return Err(RecipeError::Syntax("LOCK.ACQUIRE key ttl_ms [TOKEN token] [WAIT ms] [QUORUM]")),
        }
        index += 2;
    }
    let token = match token {
        // An unset variable would otherwise make every client the same holder.
        Some([]) => return Err(RecipeError::EmptyToken),
        Some(token) => token,
        None => &random_token()?.into_bytes(),
    };
    let wait = wait.filter(|&ms| ms > 0).map(Duration::from_millis);
    if quorum {
        return Ok(by_quorum(Operation::Acquire { ttl_ms }, token, wait));
    }

    let key = request.arg(1);
    let mut call = Call::new(&ACQUIRE, &[key, own_keys::FENCE.as_bytes()], &[token, request.arg(2)]);
    call.wait = wait;
    call.undo = Some(Box::new(Call::new(&RELEASE, &[key], &[token])));
    Ok(Prepared::Script(call))
}

pub fn extend(request: Request<'_>) -> Result<Prepared, RecipeError> {
    let ttl_ms = number(request, 3, "ttl_ms", 1..=MAX_MS)?.cast_signed();
    Ok(match ends_in_quorum(request, 4, "LOCK.EXTEND key token ttl_ms [QUORUM]")? {
        true => by_quorum(Operation::Extend { ttl_ms }, request.arg(2), None),
        false => Prepared::Script(Call::new(&EXTEND, &[request.arg(1)], &[request.arg(2), request.arg(3)])),
    })
}

pub fn release(request: Request<'_>) -> Result<Prepared, RecipeError> {
    Ok(match ends_in_quorum(request, 3, "LOCK.RELEASE key token [QUORUM]")? {
        true => by_quorum(Operation::Release, request.arg(2), None),
        false => Prepared::Script(Call::new(&RELEASE, &[request.arg(1)], &[request.arg(2)])),
    })
}

fn ends_in_quorum(request: Request<'_>, index: usize, form: &'static str) -> Result<bool, RecipeError> {
    match request.len() - index {
        0 => Ok(false),
        1 if request.is(index, "QUORUM") => Ok(true),
        _ => Err(RecipeError::Syntax(form)),
    }
}

fn by_quorum(operation: Operation, token: &[u8], wait: Option<Duration>) -> Prepared {
    Prepared::Quorum(QuorumCall { proposal: Proposal { operation, token: token.into() }, wait })
}

/// 128 bits from the operating system, so that no token says anything about another.
fn random_token() -> Result<String, RecipeError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(RecipeError::NoRandomness)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
