//! From each request about the server as a whole to its work.

use super::{Executor, Turn};
use crate::command::Command;
use crate::error::Result;
use crate::exec::config::Configuration;
use crate::exec::nodes::Nodes;
use crate::exec::work::Work;
use crate::exec::{acl, replication, reports};
use crate::plan::server::Request;
use crate::resp::Value;

impl Executor {
    pub(super) fn ask_server(&self, request: Request, command: Command, nodes: &Nodes, turn: Turn) -> Result<Work> {
        let (client, nodes, policy) = (nodes.client.clone(), nodes.clone(), self.policy());
        let (slowlog, reporter) = (self.shared.slowlog.clone(), self.shared.reporter.clone());
        let max_clients = policy.settings.limits.clients;
        let configuration =
            || Configuration { slowlog: slowlog.clone(), max_clients, turn: self.shared.configuring.clone() };
        Ok(match request {
            Request::Info => {
                Work::steps(command, async move |command| reporter.info(command, &nodes, max_clients).await)
            }
            Request::ConfigGet => configuration().get(command, &nodes.routes).into(),
            Request::ConfigSet => {
                let configuration = configuration();
                Work::steps(command, async move |command| configuration.set(command, &nodes).await)
            }
            Request::ResetStats => Work::steps(command, async move |command| reporter.reset(command, &nodes).await),
            Request::Histogram => Work::steps(command, async move |command| reporter.histogram(command).await),
            Request::Report(report) => {
                Work::steps(command, async move |command| reports::gather(report, command, &nodes, &slowlog).await)
            }
            Request::Acl(question) => acl::answer(question, command, &client, &policy, &self.shared.denials)?.into(),
            Request::Pause(stop) => {
                let gates = self.shared.gates.clone();
                // It is not in flight as a hold counts it, and takes effect behind the client's earlier commands.
                Work::block(command, async move |_| {
                    gates.on_each(move |gate| gate.set_stop(stop)).await;
                    Ok(Value::OK)
                })
            }
            Request::Wait(timeout) => {
                let (router, queued) = (self.router.clone(), turn == Turn::InTransaction);
                Work::block(command, async move |command| {
                    replication::wait(command, timeout, &client, &router, queued).await
                })
            }
            Request::Monitor => {
                let monitors = self.monitors.clone();
                Work::steps(command, async move |_| {
                    monitors.start(&client);
                    monitors.hear_out().await;
                    Ok(Value::OK)
                })
            }
            Request::SlowlogGet(count) => Work::in_order(&client, command, move |_| Ok(slowlog.get(count)))?,
            Request::SlowlogLen => Work::in_order(&client, command, move |_| Ok(slowlog.len().into()))?,
            Request::SlowlogReset => Work::in_order(&client, command, move |_| {
                slowlog.reset();
                Ok(Value::OK)
            })?,
        })
    }
}
