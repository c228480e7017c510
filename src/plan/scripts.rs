//! Where a script or a function runs, and the commands that manage them.

use std::sync::Arc;

use super::merge::Merge;
use super::rules::Rules;
use super::spread::Spread;
use super::{Audience, Plan, Planned};
use crate::command::{self, Command, OwnedCommand, Serve};
use crate::error::{Error, Result};
use crate::own_keys;
use crate::resp::OwnedRequest;
use crate::script::{Digest, Extent, Params, Script};
use crate::session::Session;

/// How a script runs, from the fastest way to the slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    /// On one node, unchanged.
    Direct,
    /// On one node, which stops it before it leaves its token.
    Guarded,
    /// In the proxy, with its keys to itself.
    Transaction,
    /// In the proxy, with its database to itself.
    Database,
}

/// One call of a script or a function.
#[derive(Debug)]
pub struct Call {
    pub script: Arc<Script>,
    pub way: Way,
    /// Where it runs, unless that is in the proxy.
    pub node: usize,
    /// `None` if it keeps to the one token that it declares, or to a database that is kept whole.
    pub extent: Option<Extent>,
    /// The command with the keys that the call can touch declared in place of its own, if they differ. It is what marks,
    /// clamps and the cache go by. For unknown keys it declares none, which means any.
    pub stand_in: Option<OwnedCommand>,
}

#[derive(Debug)]
pub enum Request {
    Call(Box<Call>),
    /// Neither the proxy nor a node's store has the script or the function.
    Missing,
    Load,
    Exists,
    Show,
    /// Whether the nodes will accept its arguments.
    Flush {
        is_valid: bool,
    },
    ChangeFunctions,
    /// `SCRIPT KILL` or `FUNCTION KILL`.
    Kill,
}

impl Way {
    pub const ALL: [Self; 4] = [Self::Direct, Self::Guarded, Self::Transaction, Self::Database];

    pub fn name(self) -> &'static str {
        ["direct", "guarded", "transaction", "database"][self as usize]
    }

    pub fn is_in_proxy(self) -> bool {
        self >= Self::Transaction
    }
}

impl Call {
    fn new(command: Command, script: Arc<Script>, way: Way, node: usize, extent: Option<Extent>) -> Self {
        let stand_in = match (&extent, way) {
            (Some(Extent::Keys(keys)), _) if !keys.is_empty() => Some(declaring(command, keys)),
            (Some(Extent::Token { key, .. }), _) if command.keys().all(|declared| declared != key) => {
                Some(declaring(command, std::slice::from_ref(key)))
            }
            (_, Way::Database) => Some(declaring(command, &[])),
            _ => None,
        };
        Self { script, way, node, extent, stand_in }
    }

    fn move_to_proxy(&mut self, command: Command) {
        (self.way, self.stand_in) = (Way::Database, Some(declaring(command, &[])));
    }

    /// What a resize goes by instead of the stand-in. On one node too, unknown keys may be among those that move.
    pub fn stand_in_for_resize(&self, command: Command) -> Option<OwnedCommand> {
        if matches!(self.extent, Some(Extent::Database)) {
            Some(declaring(command, &[]))
        } else {
            self.stand_in.clone()
        }
    }

    /// Whether release 0.1 would have let it store keys on a node that does not own them.
    pub fn may_have_strayed(&self, command: Command, rules: &Rules) -> bool {
        let declared_node = Spread::of_command(rules.ring(), command).node().unwrap_or(rules.holders(command.db).start);
        self.way.is_in_proxy() || (self.extent.is_some() && self.node != declared_node)
    }
}

impl Plan {
    /// The call of a script, or those of a transaction, each with its place in the queue.
    pub fn calls(&self) -> impl Iterator<Item = (usize, &Call)> {
        let queued = if let Self::Exec { plans, .. } = self { &plans[..] } else { &[] };
        let plans = [Some(self)]
            .into_iter()
            .filter(move |_| queued.is_empty())
            .chain(queued.iter().map(|plan| plan.as_ref().ok()));
        plans.enumerate().filter_map(|(index, plan)| match plan {
            Some(Self::Script(Request::Call(call))) => Some((index, &**call)),
            _ => None,
        })
    }
}

pub fn is_call(command: Command) -> bool {
    matches!(command.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall)
}

/// A script that the guard stops inside a transaction cannot start again. So its first few calls there run in the proxy,
/// which sees whether it strays, unless the queue has so many that this would hold up the database for long.
pub(super) fn put_on_probation<'a>(plans: &mut [Result<Plan>], commands: impl Iterator<Item = Command<'a>>) {
    const MAX_CALLS: usize = 16;
    let new = plans.iter_mut().zip(commands).filter_map(|(plan, command)| match plan {
        Ok(Plan::Script(Request::Call(call))) if call.way == Way::Guarded && call.script.is_new() => {
            Some((call, command))
        }
        _ => None,
    });
    let new = Vec::from_iter(new.take(MAX_CALLS + 1));
    if new.len() <= MAX_CALLS {
        new.into_iter().for_each(|(call, command)| call.move_to_proxy(command));
    }
}

/// The script or the function that a call names, if the proxy knows it.
fn find(command: Command, rules: &Rules) -> Option<Arc<Script>> {
    match command.spec.serve {
        Serve::Eval => Some(rules.scripts.learn(command.arg(1), rules.script_memory)),
        Serve::Evalsha => rules.scripts.script(&Digest::parse(command.arg(1))?),
        _ => rules.scripts.function(command.arg(1)),
    }
}

pub(super) fn plan_call(command: Command, session: &Session, rules: &Rules) -> Planned {
    let declared = Spread::of_command(rules.ring(), command);
    match declared.check_strict(command.spec.name, rules) {
        // The audit hears of a script that runs from whoever runs it.
        Ok(()) => {
            let mut plan = place(command, declared, rules);
            // Only in the proxy is it seen which keys such a script reads.
            if let Ok(Plan::Script(Request::Call(call))) = &mut plan
                && session.tracking.as_ref().is_some_and(|options| options.caches_next())
                && !matches!(call.extent, Some(Extent::Keys(_)))
                && let footprint = call.script.footprint(rules.table)
                && (footprint.reads && !footprint.keeps_to_declared() && call.script.flags.is_ok())
            {
                call.extent.get_or_insert(Extent::Database);
                call.move_to_proxy(command);
            }
            Planned { plan, spread: Spread::Keyless }
        }
        Err(refusal) => Planned { plan: Err(refusal), spread: declared },
    }
}

fn place(command: Command, declared: Spread, rules: &Rules) -> Result<Plan> {
    let (ring, db, holders) = (rules.ring(), command.db, rules.holders(command.db));
    let home = declared.node().unwrap_or(holders.start);
    // A node has the words for a wrong number of keys, and on one node an unknown script can do no harm.
    let (Some(script), Some(params)) = (find(command, rules), Params::of(command.request)) else {
        let is_harmless = holders.len() == 1 || Params::of(command.request).is_none();
        return Ok(if is_harmless { Plan::Forward(home) } else { Plan::Script(Request::Missing) });
    };
    let call = |script, way, node, extent| {
        Ok(Plan::Script(Request::Call(Call::new(command, script, way, node, extent).into())))
    };
    let footprint = script.footprint(rules.table);
    if footprint.leaves_database && rules.all_nodes().len() > 1 {
        return call(script, Way::Database, home, Some(Extent::Database));
    }
    let keeps_to_token = footprint.keeps_to_declared() && !declared.has_several_tokens();
    let counts_receivers = footprint.counts_receivers;
    if script.flags.is_err() || (!counts_receivers && (keeps_to_token || ring.whole_database(db).is_some())) {
        return call(script, Way::Direct, home, None);
    }
    let extent = Extent::of(&script, params, db, ring, &rules.scripts.scopes(rules.topology.settings()), rules.table);
    let (way, node) = match &extent {
        Extent::Keys(keys) if keys.iter().any(|key| own_keys::contains(key)) => return Err(Error::OwnName),
        Extent::Keys(_) if counts_receivers => (Way::Transaction, home),
        _ if counts_receivers => (Way::Database, home),
        _ if holders.len() == 1 => (Way::Direct, home),
        Extent::Keys(keys) => match Spread::of(ring, keys.iter().map(|key| (db, key.as_slice()))) {
            Spread::Nodes => (Way::Transaction, home),
            spread => (Way::Direct, spread.node().unwrap_or(home)),
        },
        Extent::Token { key, .. } => (Way::Guarded, ring.locate(db, key)),
        Extent::Database => (Way::Database, home),
    };
    call(script, way, node, Some(extent))
}

fn declaring(command: Command, keys: &[Vec<u8>]) -> OwnedCommand {
    let count = keys.len().to_string();
    let arguments = [command.arg(0), b"", count.as_bytes()].into_iter().chain(keys.iter().map(Vec::as_slice));
    OwnedCommand { spec: command.spec, request: OwnedRequest::new(arguments), db: command.db }
}

pub(super) fn plan_upkeep(command: Command, which: command::Script, queued: bool) -> Plan {
    let request = command.request;
    Plan::Script(match which {
        command::Script::Load => Request::Load,
        command::Script::Exists => Request::Exists,
        command::Script::Show => Request::Show,
        command::Script::Flush => {
            let has_mode = request.len() == 3 && (request.is(2, "SYNC") || request.is(2, "ASYNC"));
            Request::Flush { is_valid: request.len() == 2 || has_mode }
        }
        command::Script::FunctionChange => Request::ChangeFunctions,
        command::Script::Kill | command::Script::FunctionKill if queued => {
            return Plan::Broadcast { to: Audience::Live, merge: Merge::Ok };
        }
        command::Script::Kill | command::Script::FunctionKill => Request::Kill,
    })
}
