//! The ways in which the servers' Lua differs from one version to the next.

use super::number;

/// The server that a script in the proxy should take itself to be running on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// What the server gives as `redis_version`.
    pub version: [u8; 3],
    pub is_valkey: bool,
}

impl Dialect {
    /// From a server's name and version, as `HELLO` gives them.
    pub fn new(server: &str, version: &str) -> Self {
        let mut parts = version.split('.').map(|part| part.parse().unwrap_or(0));
        match server {
            "valkey" => Self { version: [7, 2, 4], is_valkey: true },
            _ => Self { version: std::array::from_fn(|_| parts.next().unwrap_or(0)), is_valkey: false },
        }
    }

    /// What [`Dialect::new`] would make it from.
    pub fn names(self) -> (&'static str, String) {
        (if self.is_valkey { "valkey" } else { "redis" }, self.version.map(|part| part.to_string()).join("."))
    }

    /// A number as a command's argument, or as a double in a reply.
    pub(super) fn number(self, number: f64) -> String {
        if self.version < [7, 2, 0] { number::general(number, 17) } else { number::shortest(number) }
    }

    /// An error of Redis's, as this server words it.
    pub(super) fn words(self, error: &'static str) -> String {
        if !self.is_valkey {
            return error.into();
        }
        let error = error.replace("This Redis", "This Valkey").replace("Redis command", "command");
        error.replace("Lua redis lib command", "Command").replace("redis lib call", "call")
    }
}
