//! COMMAND: a node's account of its commands, with the proxy's own added.

use crate::command::{Command, Spec, describe};
use crate::error::{Result, Usage};
use crate::resp::{Frame, OwnedRequest, Value};

#[derive(Debug, PartialEq)]
pub struct CommandInfo {
    subcommand: &'static str,
    /// For each name that was asked about, the proxy's own command of that name.
    named: Vec<Option<&'static Spec>>,
}

impl CommandInfo {
    pub fn of(command: Command) -> Self {
        let own = |name: &[u8]| describe::own_specs().find(|spec| name.eq_ignore_ascii_case(spec.name.as_bytes()));
        let subcommand = command.spec.name.strip_prefix("command|").unwrap_or("info");
        Self { subcommand, named: command.request.args().skip(2).map(own).collect() }
    }

    /// The reply to `COMMAND GETKEYS` for a command that no node knows.
    pub fn own_keys(&self, command: Command) -> Option<Result> {
        let spec = self.named.first().copied().flatten().filter(|_| self.subcommand.starts_with("getkeys"))?;
        let request = OwnedRequest::new(command.request.args().skip(2));
        let request = request.view();
        let key = |index| {
            let flags = if spec.writes_key(request, index) { ["RW", "update"] } else { ["RO", "access"] };
            match (self.subcommand, Value::from(request.arg(index))) {
                ("getkeys", key) => key,
                (_, key) => Value::Array(vec![key, Value::Set(flags.map(Value::status).into())]),
            }
        };
        let keys = spec.keys(request);
        Some(if keys.len() == 0 { Err(Usage::NoKeys.into()) } else { Ok(Value::array(keys.map(key))) })
    }

    pub fn add_to(self, reply: Frame) -> Value {
        let Self { subcommand, named } = self;
        let added: Vec<_> =
            if named.is_empty() { describe::own_specs().collect() } else { named.iter().copied().flatten().collect() };
        let (listed, added) = (reply.items().map(Value::from), added.into_iter());
        match subcommand {
            "count" => (reply.int().unwrap_or_default() + added.len() as i64).into(),
            "list" if named.is_empty() => Value::array(listed.chain(added.map(|spec| spec.name.into()))),
            "info" if named.is_empty() => Value::array(listed.chain(added.map(describe::own_info))),
            "info" => Value::array(listed.zip(named).map(|(theirs, own)| own.map_or(theirs, describe::own_info))),
            "docs" => {
                let theirs = reply.pairs().map(|(name, docs)| (name.into(), docs.into()));
                Value::Map(theirs.chain(added.map(|spec| (spec.name.into(), describe::own_docs(spec)))).collect())
            }
            _ => reply.into(),
        }
    }
}
