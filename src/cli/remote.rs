//! Talking to a running proxy.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};
use serde_json::{Number, Value};

use super::Result;
use super::flags::Confidential;
use crate::backend::{Control, ControlError, Handshake};
use crate::net::{ClientTlsSettings, DialSettings, Dialer, Endpoint};
use crate::resp::{Frame, Protocol};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// `PROXY ADD` answers only after it has checked the nodes.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// Deeper than any reply of a proxy, and a bound on the recursion if something else answers.
const MAX_DEPTH: usize = 16;

/// The flags that say which proxy to talk to.
#[derive(Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// The proxy: redis://host:port, redis://user:password@host:port, rediss://... or unix:/path
    #[arg(long, global = true, env = "RINGWAY_URL", hide_env_values = true, default_value = "redis://127.0.0.1:6380")]
    #[arg(value_parser = Confidential(str::parse::<Endpoint>))]
    url: Endpoint,

    /// The authority that signed the proxy's certificate [default: the system's]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    cacert: Option<PathBuf>,

    /// A client certificate to show to the proxy
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "key")]
    cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "cert")]
    key: Option<PathBuf>,

    /// Accept any certificate from the proxy
    #[arg(long, global = true)]
    insecure: bool,
}

impl Target {
    /// The proxy's address, without credentials when displayed.
    pub fn endpoint(&self) -> &Endpoint {
        &self.url
    }

    pub async fn connect(&self) -> Result<Remote> {
        let Target { url, cacert, cert, key, insecure } = self.clone();
        let tls = ClientTlsSettings { ca: cacert, cert, key, verify: !insecure };
        let dialer = Dialer::new(&DialSettings { connect_timeout: CONNECT_TIMEOUT, tls, ..DialSettings::default() })?;
        let handshake = Handshake { protocol: Protocol::Resp3, name: "ringway-cli".to_owned(), ..Handshake::default() };
        match Control::connect_to(&dialer, &url, &handshake, CONNECT_TIMEOUT).await {
            Ok(mut control) => {
                control.set_timeout(REPLY_TIMEOUT);
                Ok(Remote(control))
            }
            Err(ControlError::Refused(cause)) => {
                Err(format!("the proxy at {url} refused the connection: {cause}").into())
            }
            Err(cause) => Err(format!("cannot reach a proxy at {url}: {cause}; start one, or pass --url").into()),
        }
    }
}

/// A connection to a proxy.
pub struct Remote(Control);

impl Remote {
    /// For replies that are not text.
    pub fn control(&mut self) -> &mut Control {
        &mut self.0
    }

    /// Runs `PROXY arguments...`. After any error but [`ControlError::Refused`], connect again.
    ///
    /// Maps become objects. In a string, each byte that is not UTF-8 becomes `\xNN`; control characters are left as
    /// they are, so escape a string before it reaches a terminal.
    pub async fn proxy<A: AsRef<[u8]>>(&mut self, arguments: &[A]) -> Result<Value, ControlError> {
        let command: Vec<_> = [&b"PROXY"[..]].into_iter().chain(arguments.iter().map(AsRef::as_ref)).collect();
        match self.0.call(command).await {
            Ok(reply) => Ok(to_json(reply.frame(), MAX_DEPTH)),
            // Redis quotes an unknown command's arguments, and a node's address may hold a password.
            Err(ControlError::Refused(error)) if error.starts_with("ERR unknown command") => {
                Err(ControlError::Refused("this server is not a ringway proxy; check --url".to_owned()))
            }
            Err(error) => Err(error),
        }
    }
}

fn to_json(frame: Frame<'_>, depth: usize) -> Value {
    let text = |frame: Frame<'_>| frame.bytes().or_else(|| frame.error()).map(escape_invalid);
    match frame.kind() {
        _ if frame.is_null() || depth == 0 => Value::Null,
        b':' => frame.int().into(),
        b',' => frame.text().and_then(|digits| Number::from_f64(digits.parse().ok()?)).into(),
        b'#' => (frame.raw() == b"#t\r\n").into(),
        b'*' | b'~' => frame.items().map(|item| to_json(item, depth - 1)).collect(),
        b'%' => frame.pairs().filter_map(|(name, value)| Some((text(name)?, to_json(value, depth - 1)))).collect(),
        _ => text(frame).into(),
    }
}

fn escape_invalid(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reply_becomes_json_of_the_same_shape() {
        let reply = b"*1\r\n%5\r\n+key\r\n$4\r\n\xc3\xa9\xff\n\r\n+n\r\n:-3\r\n+share\r\n,0.25\r\n+hot\r\n#t\r\n+error\r\n_\r\n";
        let expected = json!([{"key": "é\\xff\n", "n": -3, "share": 0.25, "hot": true, "error": null}]);
        assert_eq!(to_json(Frame::new(reply), MAX_DEPTH), expected);
    }

    #[test]
    fn nesting_is_cut_off_at_the_bound() {
        assert_eq!(to_json(Frame::new(b"*1\r\n*1\r\n*1\r\n:1\r\n"), 2), json!([[null]]));
    }
}
