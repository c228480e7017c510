//! Commands about the server as a whole.

use std::time::Duration;

use super::command_info::CommandInfo;
use super::merge::Merge;
use super::rules::{Rules, surplus_arguments, timeout_in_millis};
use super::{Audience, Plan};
use crate::command::{Acl, Command, Report, Server};
use crate::error::{Result, Usage};
use crate::resp::Value;

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Info,
    /// `WAIT` or `WAITAOF`, with its timeout.
    Wait(Duration),
    Monitor,
    SlowlogGet(usize),
    SlowlogLen,
    SlowlogReset,
    ConfigGet,
    ConfigSet,
    ResetStats,
    Histogram,
    Report(Report),
    Acl(Acl),
    /// `None` ends a pause.
    Pause(Option<Stop>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    pub duration: Duration,
    /// Otherwise it is for writes.
    pub is_for_all: bool,
}

pub(super) fn plan(command: Command, which: Server, rules: &Rules) -> Result<Plan> {
    let to_all = |merge| Plan::Broadcast { to: Audience::Nodes(rules.all_nodes()), merge };
    Ok(match which {
        Server::Command => {
            let info = CommandInfo::of(command);
            match info.own_keys(command) {
                Some(keys) => Plan::Reply(keys?),
                None => Plan::Broadcast { to: Audience::Any, merge: Merge::Commands(info) },
            }
        }
        Server::ConfigGet => Plan::Server(Request::ConfigGet),
        Server::ConfigSet => Plan::Server(Request::ConfigSet),
        Server::ConfigResetstat => Plan::Server(Request::ResetStats),
        Server::LatencyHistogram => Plan::Server(Request::Histogram),
        Server::Report(report) => Plan::Server(Request::Report(report)),
        Server::Pause => Plan::Server(Request::Pause(Some(stop(command)?))),
        Server::Unpause => Plan::Server(Request::Pause(None)),
        Server::Lastsave => to_all(Merge::Least),
        Server::EveryNode => to_all(Merge::First),
        Server::Cluster => return Err(Usage::NoCluster.into()),
        Server::Role => Plan::Reply(Value::Array(vec!["master".into(), 0.into(), Value::Array(Vec::new())])),
        Server::Info => Plan::Server(Request::Info),
        Server::Wait | Server::Waitaof => {
            Plan::Server(Request::Wait(timeout_in_millis(command, command.request.len() - 1)?))
        }
        Server::Monitor => Plan::Server(Request::Monitor),
        Server::SlowlogGet => Plan::Server(Request::SlowlogGet(slowlog_count(command)?)),
        Server::SlowlogLen => Plan::Server(Request::SlowlogLen),
        Server::SlowlogReset => Plan::Server(Request::SlowlogReset),
        Server::Acl(question) => Plan::Server(Request::Acl(question)),
    })
}

fn stop(command: Command) -> Result<Stop, Usage> {
    let is_for_all = match command.request.len() {
        3 => true,
        4 if command.request.is(3, "ALL") || command.request.is(3, "WRITE") => command.request.is(3, "ALL"),
        4 => return Err(Usage::PauseMode),
        _ => return Err(surplus_arguments(command)),
    };
    Ok(Stop { duration: timeout_in_millis(command, 2)?, is_for_all })
}

fn slowlog_count(command: Command) -> Result<usize, Usage> {
    match (command.request.len(), command.request.int(2)) {
        (2, _) => Ok(10),
        (3, Some(count @ -1..)) => Ok(count as usize),
        (3, _) => Err(Usage::SlowlogCount),
        _ => Err(surplus_arguments(command)),
    }
}
