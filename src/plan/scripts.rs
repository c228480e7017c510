//! Scripts and functions.

use super::merge::Merge;
use super::rules::Rules;
use super::spread::Spread;
use super::{Audience, Plan, Planned};
use crate::command::{self, Command, Serve};
use crate::error::{Error, Unsplittable};

/// What needs the proxy's memory of scripts.
#[derive(Debug, PartialEq, Eq)]
pub enum Script {
    Eval(usize),
    Evalsha(usize),
    Load,
    Exists,
    Show,
    /// Whether the nodes will accept its arguments.
    Flush {
        is_valid: bool,
    },
    /// `SCRIPT KILL` or `FUNCTION KILL`.
    Kill,
}

pub(super) fn plan_call(command: Command, rules: &Rules) -> Planned {
    let spread = Spread::of_command(rules.ring(), command);
    let plan = spread.check_strict(command.spec.name, rules).and_then(|()| {
        let node = match spread {
            Spread::Keyless => rules.holders(command.db).start,
            Spread::Token(node) | Spread::Node(node) => node,
            Spread::Nodes => return Err(Error::CrossNode { command: command.spec.name, why: Unsplittable::Never }),
        };
        Ok(match command.spec.serve {
            Serve::Eval => Plan::Script(Script::Eval(node)),
            Serve::Evalsha => Plan::Script(Script::Evalsha(node)),
            _ => Plan::Forward(node),
        })
    });
    Planned { plan, spread }
}

pub(super) fn plan_upkeep(command: Command, which: command::Script, rules: &Rules, queued: bool) -> Plan {
    let request = command.request;
    Plan::Script(match which {
        command::Script::Load => Script::Load,
        command::Script::Exists => Script::Exists,
        command::Script::Show => Script::Show,
        command::Script::Flush => {
            let has_mode = request.len() == 3 && (request.is(2, "SYNC") || request.is(2, "ASYNC"));
            Script::Flush { is_valid: request.len() == 2 || has_mode }
        }
        command::Script::FunctionChange => {
            return Plan::Broadcast { to: Audience::Nodes(rules.all_nodes()), merge: Merge::First };
        }
        command::Script::Kill | command::Script::FunctionKill if queued => {
            return Plan::Broadcast { to: Audience::Live, merge: Merge::Ok };
        }
        command::Script::Kill | command::Script::FunctionKill => Script::Kill,
    })
}
