//! MULTI, EXEC and WATCH, and what may be queued between the first two.

use super::rules::{CrossNode, Rules};
use super::spread::Spread;
use super::{Plan, Planned, plan_one, scripts};
use crate::command::{Command, Connection, Flags, OwnedCommand, Recipe, Script, Serve, Transaction, subcommands};
use crate::error::{Error, Limit, RecipeError, Result, Usage};
use crate::session::{Queue, Session};

pub fn plan(command: Command, which: Transaction, session: &Session, rules: &Rules) -> Planned {
    let plan = match (which, &session.queue) {
        (Transaction::Exec, Some(queue)) => return exec(command, queue, session, rules),
        (Transaction::Watch, None) => return watch(command, session, rules),
        (Transaction::Multi, None) => Ok(Plan::Multi),
        (Transaction::Discard, Some(_)) => Ok(Plan::Discard),
        (Transaction::Unwatch, _) => Ok(Plan::Unwatch),
        (Transaction::Multi, Some(_)) => Err(Usage::NestedMulti),
        (Transaction::Exec, None) => Err(Usage::WithoutMulti("EXEC")),
        (Transaction::Discard, None) => Err(Usage::WithoutMulti("DISCARD")),
        (Transaction::Watch, Some(_)) => Err(Usage::WatchInMulti),
    };
    Planned { plan: plan.map_err(Error::from), spread: Spread::Keyless }
}

fn exec(command: Command, queue: &Queue, session: &Session, rules: &Rules) -> Planned {
    if queue.is_aborted {
        return Planned { plan: Err(Error::AbortedEarlier), spread: Spread::Keyless };
    }
    let home = Spread::of(rules.ring(), session.keys_of(command));
    let commands = || queue.commands.iter().map(OwnedCommand::view);
    // A function is planned by its code, which is not known until the change has been made.
    let mut after_change = commands().skip_while(|command| command.spec.serve != Serve::Script(Script::FunctionChange));
    if after_change.any(|command| command.spec.serve == Serve::Fcall && rules.holders(command.db).len() > 1) {
        return Planned { plan: Err(Error::Aborted(Box::new(Error::FunctionAfterChange))), spread: Spread::Keyless };
    }
    let mut plans: Vec<_> = commands().map(|command| plan_one(command, session, rules, true).plan).collect();
    scripts::put_on_probation(&mut plans, commands());
    // The ring may have changed since the commands were queued.
    let refusal =
        plans.iter().filter_map(|plan| plan.as_ref().err()).find(|error| error.code() == "CROSSSLOT").cloned();
    Planned { plan: refusal.map_or(Ok(Plan::Exec { plans, home }), Err), spread: home }
}

fn watch(command: Command, session: &Session, rules: &Rules) -> Planned {
    let earlier = session.watched_keys().take(1);
    let spread = Spread::of(rules.ring(), earlier.chain(command.keys().map(|key| (command.db, key))));
    let size = session.watched.as_ref().map_or(0, |watched| watched.size) + command.request.bytes().len();
    let fits = (size <= rules.max_transaction).then_some(Plan::Watch).ok_or(Limit::WatchedKeys.into());
    let plan = spread.check_strict(command.spec.name, rules).and(fits);
    Planned { plan, spread }
}

/// Whether the command joins the session's open transaction, and is not one that acts on it. Fails if it cannot.
pub fn check_queueable(command: Command, session: &Session, rules: &Rules) -> Result<bool> {
    let acts_at_once = match command.spec.serve {
        Serve::Transaction(which) => which != Transaction::Unwatch,
        Serve::Connection(which) => matches!(which, Connection::Quit | Connection::Reset),
        _ => false,
    };
    let Some(queue) = session.queue.as_ref().filter(|_| !acts_at_once) else { return Ok(false) };
    check_command(command, session, rules)?;
    if queue.is_aborted {
        return Ok(true);
    }
    if queue.size_with(command) > rules.max_transaction {
        return Err(Limit::Transaction.into());
    }
    if rules.cross_node == CrossNode::Strict && command.keys().len() > 0 {
        let latest = queue.commands.iter().rev().find_map(|queued| Some((queued.db, queued.view().keys().next()?)));
        let keys = latest.or(session.watched_keys().next()).into_iter();
        Spread::of(rules.ring(), keys.chain(command.keys().map(|key| (command.db, key))))
            .check_strict("multi", rules)?;
    }
    Ok(true)
}

/// The database that a queued command chooses for those behind it.
pub fn selected_by(command: Command, rules: &Rules) -> Option<u32> {
    matches!(command.spec.serve, Serve::Connection(Connection::Select))
        .then(|| rules.database(command, 1).ok())
        .flatten()
}

fn check_command(command: Command, session: &Session, rules: &Rules) -> Result<()> {
    let planned = || plan_one(command, session, rules, true).plan;
    let mistake = match command.spec.serve {
        _ if command.spec.flags.has(Flags::NO_MULTI) => Usage::NotInMulti,
        Serve::Refused(reason) => return Err(Error::NotServed { command: command.spec.name, reason }),
        Serve::Proxy if subcommands::find(command.arg(1)).is_some_and(|it| it.changes_ring) => Usage::RingChangeInMulti,
        Serve::Recipe(Recipe::LockAcquire) if matches!(planned(), Ok(Plan::Recipe { call, .. }) if call.wait.is_some()) => {
            Usage::LockWaitInMulti
        }
        Serve::Recipe(_) if matches!(planned(), Ok(Plan::Quorum { .. })) => {
            return Err(RecipeError::QuorumInMulti.into());
        }
        Serve::Split(_) | Serve::Recipe(_) => return Ok(()),
        _ if command.spec.sole_key || command.keys().len() == 0 => return Ok(()),
        _ => return planned().err().filter(|error| error.code() == "CROSSSLOT").map_or(Ok(()), Err),
    };
    Err(mistake.into())
}
