//! Whether a session may run a command: by its user's rights, and by the modes that it is in.

use super::account::Account;
use super::state::Session;
use crate::command::{Command, Flags, PubSub, Serve};
use crate::error::{Denial, Error, Result, Usage};
use crate::own_keys;
use crate::resp::Protocol;

pub fn authorize(session: &Session, command: Command) -> Result<()> {
    if command.spec.flags.has(Flags::NO_AUTH) {
        return Ok(());
    }
    let account = session.account.as_ref().ok_or(Error::NotLoggedIn)?;
    // EXEC is judged by its queue, since a reload may have come after the commands did.
    session.expand(command).try_for_each(|command| {
        check_command(account, command)?;
        check_keys(account, command)?;
        check_channels(account, command)
    })
}

pub fn check_mode(session: &Session, command: Command) -> Result<(), Usage> {
    let flags = command.spec.flags;
    if session.is_subscribed() && session.protocol == Protocol::Resp2 && !flags.has(Flags::PUBSUB_OK) {
        Err(Usage::WhileSubscribed(command.spec.name))
    } else if session.is_monitoring && (flags.has(Flags::READ) || flags.has(Flags::WRITE)) {
        Err(Usage::WhileMonitoring)
    } else {
        Ok(())
    }
}

fn check_command(account: &Account, command: Command) -> Result<()> {
    let flags = command.spec.flags;
    let why = if flags.has(Flags::ADMIN) && !account.admin {
        Denial::NotAdmin
    } else if flags.has(Flags::WRITE) && account.read_only {
        Denial::ReadOnly
    } else if flags.has(Flags::DENY_CONFINED) && account.is_confined() {
        Denial::OtherKeys
    } else if matches!(command.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall) && !account.has_all_channels() {
        Denial::OtherChannels
    } else {
        return Ok(());
    };
    Err(Error::CommandDenied { user: account.name.as_str().into(), command: command.spec.name, why })
}

fn check_keys(account: &Account, command: Command) -> Result<()> {
    // The manual has an operator read this one key.
    let is_public = |key: &[u8]| command.spec.name == "get" && key == own_keys::TOPOLOGY.as_bytes();
    command.keys().try_for_each(|key| match own_keys::contains(key) {
        false if account.reaches_key(key) => Ok(()),
        _ if account.is_confined() => Err(Error::KeyDenied),
        _ if is_public(key) => Ok(()),
        _ => Err(Error::OwnName),
    })
}

fn check_channels(account: &Account, command: Command) -> Result<()> {
    let (count, reaches): (_, fn(&Account, &[u8]) -> bool) = match command.spec.serve {
        Serve::PubSub(PubSub::Publish | PubSub::Spublish) => (1, Account::reaches_channel),
        Serve::PubSub(PubSub::Subscribe | PubSub::Ssubscribe) => (usize::MAX, Account::reaches_channel),
        Serve::PubSub(PubSub::Psubscribe) => (usize::MAX, Account::reaches_pattern),
        _ => return Ok(()),
    };
    command.request.args().skip(1).take(count).try_for_each(|channel| match own_keys::contains(channel) {
        true => Err(Error::OwnName),
        false => reaches(account, channel).then_some(()).ok_or(Error::ChannelDenied),
    })
}
