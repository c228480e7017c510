//! The handshake that starts every connection to a node.

use crate::net::Endpoint;
use crate::resp::{Frame, Protocol, write};

/// The state that a connection is put in before it is used.
#[derive(Clone, Debug, Default)]
pub struct Handshake {
    pub protocol: Protocol,
    pub db: u32,
    /// What `CLIENT LIST` on the node shows; empty for no name.
    pub name: String,
}

/// What a node says of itself and of the connection.
#[derive(Clone, Debug, Default)]
pub struct HelloReply {
    /// The connection's `CLIENT ID` on the node.
    pub id: i64,
    pub is_primary: bool,
    pub is_cluster: bool,
}

impl Handshake {
    /// Writes `HELLO`, and `SELECT` if it is needed. Returns the number of replies to expect.
    pub(super) fn write(&self, endpoint: &Endpoint, out: &mut Vec<u8>) -> usize {
        let version = self.protocol.number().to_string();
        let mut hello = vec!["HELLO", &version];
        if endpoint.user.is_some() || endpoint.password.is_some() {
            let password = endpoint.password.as_ref().map_or("", |secret| secret.expose());
            hello.extend(["AUTH", endpoint.user.as_deref().unwrap_or("default"), password]);
        }
        if !self.name.is_empty() {
            hello.extend(["SETNAME", &self.name]);
        }
        write::request(out, hello);
        if self.db == 0 {
            return 1;
        }
        write::request(out, ["SELECT", &self.db.to_string()]);
        2
    }
}

impl HelloReply {
    pub(super) fn read(hello: Frame) -> Self {
        Self {
            id: hello.field("id").and_then(|id| id.int()).unwrap_or_default(),
            is_primary: hello.field("role").and_then(|role| role.text()) == Some("master"),
            is_cluster: hello.field("mode").and_then(|mode| mode.text()) == Some("cluster"),
        }
    }
}

/// Why the node refused the handshake, in words that are safe to log.
pub(super) fn refusal(error: &[u8]) -> String {
    // A server that does not know HELLO quotes its arguments, the password among them.
    if error.starts_with(b"ERR unknown command") {
        return "it does not know HELLO: ringway needs Redis 6.2 or later, or Valkey".into();
    }
    if error.starts_with(b"NOAUTH") {
        return "NOAUTH it needs a password: give its address as redis://user:password@host:port".into();
    }
    String::from_utf8_lossy(error).into_owned()
}
