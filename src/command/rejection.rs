//! Requests that name no command, or name one wrongly.

use super::Spec;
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
}

impl Rejection {
    pub(super) fn unknown(request: Request<'_>) -> Self {
        if request.is(0, "POST") || request.is(0, "HOST:") { Self::Http } else { Self::UnknownCommand }
    }

    /// What the client is told.
    pub fn error(self, request: Request<'_>) -> Error {
        match self {
            Self::Arity(spec) => Usage::Arity(spec.name).into(),
            Self::UnknownSubcommand => Error::unknown_subcommand(request),
            Self::UnknownCommand | Self::Http => Error::unknown_command(request),
        }
    }
}
