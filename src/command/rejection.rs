//! Requests that name no command, or name one wrongly.

use super::{Spec, is_option};
use crate::error::{Error, Usage};
use crate::resp::Request;

/// Why a request has no [`Spec`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    UnknownCommand,
    UnknownSubcommand,
    Arity(&'static Spec),
    /// `POST` or `Host:`. A web page can make a browser send these with commands in the body, so the connection
    /// must be closed before anything more is read from it, as Redis does.
    Http,
    /// A `SET` with `GET` and a malformed digest. Redis 8 sends the old value and then an error, so on a shared link
    /// every later reply would go to the wrong client.
    AnsweredTwice,
}

impl Rejection {
    pub(super) fn unknown(request: Request<'_>) -> Self {
        if request.is(0, "POST") || request.is(0, "HOST:") { Self::Http } else { Self::UnknownCommand }
    }

    /// What the client is told.
    pub fn error(self, request: Request<'_>) -> Error {
        match self {
            Self::Arity(spec) => Usage::Arity(spec.name).into(),
            Self::AnsweredTwice => Usage::Digest.into(),
            Self::UnknownSubcommand => Error::unknown_subcommand(request),
            Self::UnknownCommand | Self::Http => Error::unknown_command(request),
        }
    }
}

#[inline(never)]
pub(super) fn is_answered_twice(set: Request<'_>) -> bool {
    let (mut gets, mut is_malformed, mut index) = (false, false, 3);
    while index < set.len() {
        let is_any = |words: &[&str]| words.iter().any(|word| is_option(set, index, word));
        let has_digest = is_any(&["IFDEQ", "IFDNE"]);
        gets |= is_any(&["GET"]);
        if let Some(digest) = set.get(index + 1).filter(|_| has_digest) {
            is_malformed = digest.len() != 16;
        }
        index += 1 + usize::from(has_digest || is_any(&["IFEQ", "IFNE", "EX", "PX", "EXAT", "PXAT"]));
    }
    gets && is_malformed
}
