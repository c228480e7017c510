//! The writes that a node runs, as `MONITOR` shows them.
//!
//! Unlike any one proxy, the node sees them all: those of scripts, of other proxies and of clients that go around the
//! proxy. It costs the node a good part of its throughput, so a copy asks for it only once it needs it.

use std::sync::LazyLock;

use crate::command::{Flags, Table};
use crate::migrate::connection::{Connection, ConnectionFactory};
use crate::migrate::error::Error;
use crate::resp::{OwnedRequest, Request};
use crate::topology::Node;

/// The commands that they run are shown too.
const SCRIPTS: [&str; 3] = ["eval", "evalsha", "fcall"];

static COMMANDS: LazyLock<Table> = LazyLock::new(Table::default);

pub struct Monitor(Connection);

/// A command, and one of its arguments that names a key which it may have changed.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub db: u32,
    pub request: Request<'a>,
    pub key: &'a [u8],
}

impl Monitor {
    /// `None` if the node forbids it.
    pub async fn start(connections: &ConnectionFactory, node: &Node) -> Result<Option<Self>, Error> {
        let mut connection = connections.open(node).await?;
        match connection.call("MONITOR", &[]).await {
            Ok(_) => Ok(Some(Self(connection))),
            Err(Error::Forbidden { .. } | Error::Refused { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Tells `written` of every write that was acknowledged before the call.
    pub async fn poll(&mut self, mut written: impl FnMut(Write)) -> Result<(), Error> {
        self.0.queue(["PING"]);
        self.0.flush().await?;
        loop {
            let reply = self.0.read("PING").await?;
            let line = reply.frame().bytes().unwrap_or_default();
            if line == b"PONG" {
                return Ok(());
            }
            let unreadable = || Error::BadReply { node: self.0.name().into(), command: "MONITOR" };
            let (db, request) = parse(line).ok_or_else(unreadable)?;
            let request = request.view();
            written_keys(request).into_iter().for_each(|index| written(Write { db, request, key: request.arg(index) }));
        }
    }
}

/// Any argument of a command that is not known, such as a module's, may be a key that it writes.
fn written_keys(request: Request) -> Vec<usize> {
    match COMMANDS.find(request) {
        Ok(spec) if !spec.flags.has(Flags::WRITE) || SCRIPTS.contains(&spec.name) => Vec::new(),
        Ok(spec) => spec.keys(request).filter(|&index| spec.writes_key(request, index)).collect(),
        Err(_) => (1..request.len()).collect(),
    }
}

/// Reads a line such as `1339518083.107412 [0 127.0.0.1:60866] "set" "a\x00" "b"`.
fn parse(line: &[u8]) -> Option<(u32, OwnedRequest)> {
    let db = line.splitn(2, |&byte| byte == b'[').nth(1)?.split(|&byte| byte == b' ').next()?;
    let mut bytes = line[memchr::memmem::find(line, b"] \"")? + 1..].iter().copied();
    let mut arguments = Vec::new();
    while bytes.find(|&byte| byte == b'"').is_some() {
        let mut argument = Vec::new();
        loop {
            argument.push(match bytes.next()? {
                b'"' => break,
                b'\\' => unescape(&mut bytes)?,
                byte => byte,
            });
        }
        arguments.push(argument);
    }
    Some((str::from_utf8(db).ok()?.parse().ok()?, OwnedRequest::new(arguments)))
}

fn unescape(bytes: &mut impl Iterator<Item = u8>) -> Option<u8> {
    Some(match bytes.next()? {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'a' => 0x07,
        b'b' => 0x08,
        b'x' => u8::from_str_radix(str::from_utf8(&[bytes.next()?, bytes.next()?]).ok()?, 16).ok()?,
        byte => byte,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_back_the_very_bytes_of_its_command() {
        let (db, request) = parse(br#"1.5 [12 [::1]:60866] "set" "a\x00\xff\"] \\\n\a" """#).unwrap();
        assert_eq!((db, Vec::from_iter(request.view().args())), (12, vec![&b"set"[..], b"a\0\xff\"] \\\n\x07", b""]));
        for line in [&b""[..], b"1.5 [x lua] \"a\"", b"1.5 [0 lua] \"a", b"1.5 [0 lua] \"\\x0"] {
            assert!(parse(line).is_none());
        }
    }

    #[test]
    fn only_the_keys_that_a_command_may_change_count() {
        let written = |line: &str| written_keys(OwnedRequest::new(line.split(' ')).view());
        assert_eq!(written("ZUNIONSTORE to 2 a b"), [1]);
        assert_eq!(written("XREADGROUP GROUP g c STREAMS a b > >"), [5, 6]);
        assert_eq!(written("XGROUP SETID a g 0"), [2]);
        assert_eq!(written("NOVEL.COMMAND a b"), [1, 2]);
        assert!(written("HGET a f").is_empty() && written("EVAL script 1 a").is_empty());
    }
}
