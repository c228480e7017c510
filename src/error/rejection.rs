//! Redis 7's words for a request that names no command. They quote its bytes, which need not be UTF-8.

use super::Error;
use crate::resp::Request;

/// Redis quotes no more than this of a name, and of all the arguments together.
const MAX_QUOTED: usize = 128;

impl Error {
    pub fn unknown_command(request: Request<'_>) -> Self {
        let mut quoted = Vec::new();
        for argument in request.args().skip(1) {
            if quoted.len() >= MAX_QUOTED {
                break;
            }
            quoted.extend([b"'", clip(argument, MAX_QUOTED - quoted.len()), b"' "].concat());
        }
        let name = clip(request.arg(0), MAX_QUOTED);
        one_line(&[b"ERR unknown command '", name, b"', with args beginning with: ", &quoted])
    }

    pub fn unknown_subcommand(request: Request<'_>) -> Self {
        let (name, subcommand) = (request.arg(0).to_ascii_uppercase(), clip(request.arg(1), MAX_QUOTED));
        one_line(&[b"ERR unknown subcommand '", subcommand, b"'. Try ", &name, b" HELP."])
    }
}

fn one_line(pieces: &[&[u8]]) -> Error {
    let bytes = pieces.iter().copied().flatten();
    Error::Rejected(bytes.map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }).collect())
}

/// What C's `%.*s` prints.
fn clip(text: &[u8], limit: usize) -> &[u8] {
    let length = text.iter().take(limit).take_while(|&&byte| byte != 0).count();
    &text[..length]
}
