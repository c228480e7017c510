//! A proxy beside one plain Redis, which is the oracle.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use super::command::Command;
use super::{Client, Fleet, Redis, Reply};

/// A fleet and a plain Redis, with one connection to each. The `agree` methods come from [`Twin`].
pub struct Pair {
    twin: Twin,
    pub fleet: Fleet,
    pub oracle: Redis,
    resp3: bool,
}

impl Pair {
    #[track_caller]
    pub fn start(nodes: usize) -> Self {
        Self::beside(Fleet::start(nodes), Redis::start())
    }

    #[track_caller]
    pub fn beside(fleet: Fleet, oracle: Redis) -> Self {
        Self { twin: Twin { proxied: fleet.client(), plain: oracle.client() }, fleet, oracle, resp3: false }
    }

    /// Runs `test` over three nodes in RESP2, then on fresh servers in RESP3, and compares the data after each run.
    #[track_caller]
    pub fn in_both_protocols(test: impl Fn(&mut Self)) {
        for mut pair in [false, true].into_iter().map(|resp3| Self::start(3).speaking(resp3)) {
            test(&mut pair);
            pair.assert_same_data();
        }
    }

    /// Chooses the protocol of its connections, and of later ones.
    #[track_caller]
    pub fn speaking(mut self, resp3: bool) -> Self {
        self.resp3 = resp3;
        self.twin = self.connect();
        self
    }

    /// One more connection to each side.
    #[track_caller]
    pub fn connect(&self) -> Twin {
        let greet = |client: Client| if self.resp3 { client.resp3() } else { client };
        Twin { proxied: greet(self.fleet.client()), plain: greet(self.oracle.client()) }
    }

    /// Checks that the nodes together hold what the oracle holds, in every database, with no key on two of them.
    #[track_caller]
    pub fn assert_same_data(&self) {
        let mut sharded = BTreeMap::new();
        for (key, value) in self.fleet.nodes.iter().flat_map(contents) {
            assert!(sharded.insert(key.clone(), value).is_none(), "{key:?} is on two nodes");
        }
        let plain = contents(&self.oracle);
        for key in sharded.keys().chain(plain.keys()) {
            assert_eq!(sharded.get(key), plain.get(key), "{key:?} on the nodes (left) and on plain Redis (right)");
        }
    }
}

impl Deref for Pair {
    type Target = Twin;

    fn deref(&self) -> &Twin {
        &self.twin
    }
}

impl DerefMut for Pair {
    fn deref_mut(&mut self) -> &mut Twin {
        &mut self.twin
    }
}

/// A connection to the proxy and one to the oracle, which are sent the same bytes.
pub struct Twin {
    pub proxied: Client,
    pub plain: Client,
}

impl Twin {
    /// Runs a command on both sides, checks that the replies are the same bytes, and returns the reply.
    #[track_caller]
    pub fn agree(&mut self, command: impl Command) -> Reply {
        self.send(&command);
        self.agree_on_next(&command.describe())
    }

    /// Agrees on each command in turn.
    #[track_caller]
    pub fn agree_each(&mut self, commands: impl IntoIterator<Item = impl Command>) {
        for command in commands {
            self.agree(command);
        }
    }

    /// Agrees on commands that are written all at once.
    #[track_caller]
    pub fn agree_pipelined(&mut self, commands: impl IntoIterator<Item = impl Command>) -> Vec<Reply> {
        let commands: Vec<_> = commands.into_iter().collect();
        self.write(commands.iter().flat_map(Command::wire).collect::<Vec<u8>>());
        let mut replies = Vec::new();
        for command in commands {
            replies.push(self.agree_on_next(&command.describe()));
        }
        replies
    }

    /// Agrees on a command whose reply lists its elements in any order.
    #[track_caller]
    pub fn agree_unordered(&mut self, command: impl Command) -> Reply {
        let (proxied, plain) = (sorted(self.proxied.call(&command)), sorted(self.plain.call(&command)));
        assert_eq!(proxied, plain, "{}: the proxy (left) and plain Redis (right)", command.describe());
        proxied
    }

    /// Sends a command to both sides without waiting.
    #[track_caller]
    pub fn send(&mut self, command: impl Command) {
        self.write(command.wire());
    }

    /// Sends bytes to both sides.
    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.proxied.write(&bytes);
        self.plain.write(&bytes);
    }

    /// Checks that the next reply or push is the same bytes on both sides. `what` names it in a failure.
    #[track_caller]
    pub fn agree_on_next(&mut self, what: &str) -> Reply {
        let (plain, proxied) = (self.plain.read_wire(), self.proxied.read_wire());
        let show = |wire: &[u8]| wire[..wire.len().min(2000)].escape_ascii().to_string();
        assert!(proxied == plain, "{what}\n  proxy: {}\n  Redis: {}", show(&proxied), show(&plain));
        Reply::read(&mut proxied.as_slice(), &mut Vec::new()).expect("it was parsed once already")
    }
}

/// An array or a set with its elements in order; any other reply as it is.
pub fn sorted(mut reply: Reply) -> Reply {
    if let Reply::Array(items) | Reply::Set(items) = &mut reply {
        items.sort();
    }
    reply
}

/// Every key of a server but the proxy's own, by database and name: its type, whether it expires, and its value.
fn contents(redis: &Redis) -> BTreeMap<(u32, Reply), (String, bool, Reply)> {
    let mut client = redis.client();
    let mut contents = BTreeMap::new();
    let keyspace = client.call("INFO keyspace").text();
    for database in keyspace.lines().filter_map(|line| line.strip_prefix("db")?.split(':').next()?.parse().ok()) {
        client.ok(format!("SELECT {database}"));
        for key in client.call("KEYS *").items().iter().filter(|key| !key.bytes().starts_with(b"__ringway:")) {
            let mut ask = |command: &str| {
                let mut arguments = command.arguments();
                arguments.insert(1, key.bytes().to_vec());
                client.call(arguments)
            };
            let kind = ask("TYPE").text();
            let value = match kind.as_str() {
                // HyperLogLogs with the same members differ in their encoding and their cached count.
                "string" => match ask("GET") {
                    Reply::Bulk(bytes) if bytes.starts_with(b"HYLL") => ask("PFCOUNT"),
                    value => value,
                },
                "list" => ask("LRANGE 0 -1"),
                "set" => sorted(ask("SMEMBERS")),
                "zset" => ask("ZRANGE 0 -1 WITHSCORES"),
                "stream" => ask("XRANGE - +"),
                "hash" => {
                    let fields = ask("HGETALL").items().chunks(2).map(|field| Reply::Array(field.to_vec())).collect();
                    sorted(Reply::Set(fields))
                }
                _ => ask("DUMP"),
            };
            contents.insert((database, key.clone()), (kind, ask("PTTL").int() >= 0, value));
        }
    }
    contents
}
