//! A real server beside the engine.

use std::collections::BTreeSet;
use std::convert::Infallible;

use tokio::runtime::{Builder, Runtime};

use crate::command::Table;
use crate::command::tests::Server;
use crate::resp::{OwnedRequest, Protocol, Reply};
use crate::script::{Dialect, Digest, Engine, Invocation, Limits, ScriptFlags};

pub struct Node {
    server: Server,
    protocol: Protocol,
    pub dialect: Dialect,
}

pub struct Rig {
    pub node: Node,
    pub engine: Engine,
    pub table: Table,
    pub runtime: Runtime,
}

/// `EVAL script` with the words of `rest`, which start with the number of keys.
pub fn eval(script: &str, rest: &str) -> OwnedRequest {
    OwnedRequest::new(["EVAL", script].into_iter().chain(rest.split(' ')))
}

/// A Lua literal for any bytes.
pub fn quoted(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' if !b"'\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03}"),
    };
    format!("'{}'", String::from_iter(bytes.iter().map(escape)))
}

impl Node {
    pub fn start() -> Self {
        let mut server = Server::start();
        server.call("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 10000");
        let hello = server.call("HELLO");
        let field = |name| hello.frame().field(name).unwrap().text().unwrap();
        let dialect = Dialect::new(field("server"), field("version"));
        Self { server, protocol: Protocol::Resp2, dialect }
    }

    pub fn call(&mut self, line: &str) -> Reply {
        self.send(&OwnedRequest::new(line.split(' ')), Protocol::Resp2)
    }

    pub fn send(&mut self, request: &OwnedRequest, protocol: Protocol) -> Reply {
        if std::mem::replace(&mut self.protocol, protocol) != protocol {
            self.server.call(&format!("HELLO {}", protocol.number()));
        }
        self.server.exchange(request.view().bytes())
    }

    /// Runs a request on an empty node. Returns its reply, and the keys of the commands that its script called.
    pub fn observe(&mut self, request: &[u8], table: &Table) -> (Reply, BTreeSet<Vec<u8>>) {
        self.call("FLUSHALL");
        self.call("SLOWLOG RESET");
        let (reply, mut keys) = (self.server.exchange(request), BTreeSet::new());
        for entry in self.call("SLOWLOG GET 10000").frame().items().skip(1) {
            let command = OwnedRequest::new(entry.item(3).unwrap().items().map(|word| word.bytes().unwrap()));
            let command = command.view();
            keys.extend(table.find(command).unwrap().keys(command).map(|index| command.arg(index).to_vec()));
        }
        (reply, keys)
    }
}

impl Rig {
    pub fn start() -> Self {
        Self::with(Limits::default())
    }

    pub fn with(limits: Limits) -> Self {
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        Self { node: Node::start(), engine: Engine::new(limits), table: Table::default(), runtime }
    }

    pub fn invocation(&self, request: &OwnedRequest, protocol: Protocol) -> Invocation {
        let (body, dialect) = (request.view().arg(1), self.node.dialect);
        let (digest, request) = (Digest::of(body), request.clone());
        Invocation { body: body.into(), digest, request, is_function: false, protocol, dialect, seed: 7 }
    }

    pub fn run(&mut self, invocation: Invocation, flags: Option<ScriptFlags>) -> Reply {
        let call = async |_, request, protocol| Ok::<_, Infallible>(self.node.send(&request, protocol));
        self.runtime.block_on(self.engine.run(invocation, flags, &self.table, call)).unwrap()
    }

    /// The engine's reply to a script without keys, as text.
    pub fn answer(&mut self, script: &str) -> String {
        let invocation = self.invocation(&eval(script, "0"), Protocol::Resp2);
        String::from_utf8_lossy(self.run(invocation, None).frame().raw()).into_owned()
    }

    /// Checks that the engine answers as the node does, each starting from no keys.
    #[track_caller]
    pub fn agree_in(&mut self, request: &OwnedRequest, protocol: Protocol) -> Reply {
        self.node.call("FLUSHALL");
        let expected = self.node.send(request, protocol);
        self.node.call("FLUSHALL");
        let flags = ScriptFlags::of_script(request.view().arg(1)).unwrap();
        let actual = self.run(self.invocation(request, protocol), flags);
        assert_eq!(actual, expected, "in {protocol:?}: {:?}", request.view());
        actual
    }

    #[track_caller]
    pub fn agree(&mut self, script: &str) {
        for protocol in [Protocol::Resp2, Protocol::Resp3] {
            self.agree_in(&eval(script, "2 first second one 2"), protocol);
        }
    }
}
