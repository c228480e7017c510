//! Requests that name no command, or name one wrongly.

use super::Spec;
use crate::resp::Request;

/// Redis quotes no more than this of a name, and of all the arguments together.
const MAX_QUOTED: usize = 128;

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

    /// Redis 7's error text, without the leading `-` and the line's end.
    pub fn message(self, request: Request<'_>) -> Vec<u8> {
        let mut text = match self {
            Self::Arity(spec) => format!("ERR wrong number of arguments for '{}' command", spec.name).into_bytes(),
            Self::UnknownSubcommand => {
                let (name, subcommand) = (request.arg(0).to_ascii_uppercase(), clip(request.arg(1), MAX_QUOTED));
                [b"ERR unknown subcommand '", subcommand, b"'. Try ", &name, b" HELP."].concat()
            }
            Self::UnknownCommand | Self::Http => {
                let mut quoted = Vec::new();
                for argument in request.args().skip(1) {
                    if quoted.len() >= MAX_QUOTED {
                        break;
                    }
                    quoted.extend([b"'", clip(argument, MAX_QUOTED - quoted.len()), b"' "].concat());
                }
                let name = clip(request.arg(0), MAX_QUOTED);
                [b"ERR unknown command '", name, b"', with args beginning with: ", &quoted].concat()
            }
        };
        for byte in &mut text {
            if matches!(byte, b'\r' | b'\n') {
                *byte = b' ';
            }
        }
        text
    }
}

/// What C's `%.*s` prints.
fn clip(text: &[u8], limit: usize) -> &[u8] {
    let length = text.iter().take(limit).take_while(|&&byte| byte != 0).count();
    &text[..length]
}
