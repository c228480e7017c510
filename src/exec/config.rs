//! CONFIG GET and CONFIG SET, for the fleet as one server.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use futures_util::future::{join_all, try_join_all};

use super::nodes::Nodes;
use super::round::{Round, copies};
use super::routes::Routes;
use super::slowlog::Slowlog;
use crate::backend::tuning;
use crate::command::Command;
use crate::error::{Error, Result, Usage};
use crate::plan::Audience;
use crate::resp::{Frame, Value, parse_int};

pub struct Configuration {
    pub slowlog: Arc<Slowlog>,
    pub max_clients: usize,
    /// Two changes at once could leave the nodes unlike.
    pub turn: Arc<tokio::sync::Mutex<()>>,
}

impl Configuration {
    pub fn get(self, command: Command, routes: &Routes) -> Round {
        Round::new(copies(command.request, routes.resolve(Audience::Live)), move |answers| {
            let replies = Vec::from_iter(answers.iter().flatten().filter(|reply| reply.error().is_none()));
            let Some(first) = replies.first() else { return answers[0].map(Value::from).map_err(Error::clone) };
            let entry = |(name, value): (Frame, Frame)| {
                let text = name.text().unwrap_or_default();
                let values = replies.iter().filter_map(|reply| reply.field(text)?.text());
                let value = match text.to_ascii_lowercase().as_str() {
                    name if name == "requirepass" || name.ends_with("auth") || name.ends_with("-pass") => "".into(),
                    "maxclients" => self.max_clients.to_string().into(),
                    name if let Some(own) = self.own_setting(name) => own.load(Relaxed).to_string().into(),
                    name => tuning::of_fleet(name, values).map_or_else(|| value.into(), Value::from),
                };
                (name.into(), value)
            };
            Ok(Value::Map(first.pairs().map(entry).collect()))
        })
    }

    pub async fn set(&self, command: Command<'_>, nodes: &Nodes) -> Result {
        let args = Vec::from_iter(command.request.args());
        let names = Vec::from_iter(args[2..].chunks(2).map(|pair| Usage::quoted(pair[0]).to_ascii_lowercase()));
        if let Some(name) = names.iter().find(|name| !tuning::may_be_set(name)) {
            return Err(Usage::Setting(name.as_str().into()).into());
        }
        let (_turn, all) = (self.turn.lock().await, 0..nodes.routes.nodes.len());
        let read =
            |node| try_join_all(names.iter().map(move |name| nodes.ask(node, &[b"CONFIG", b"GET", name.as_bytes()])));
        let before = try_join_all(all.clone().map(read)).await?;
        // A mistake in the request shows on the first node, before any other is touched.
        let mut results = vec![nodes.ask(0, &args).await];
        if results[0].is_ok() {
            results.extend(join_all(all.skip(1).map(|node| nodes.ask(node, &args))).await);
        }
        nodes.routes.nodes.iter().for_each(|node| node.upstream.suspect());
        let Some(error) = results.iter().find_map(|result| result.as_ref().err()) else {
            for (name, value) in names.iter().zip(args[3..].iter().step_by(2)) {
                self.own_setting(name).zip(parse_int(value)).inspect(|(own, value)| own.store(*value, Relaxed));
            }
            return Ok(Value::OK);
        };
        let restore = async |node: usize| {
            let old = before[node].iter().filter_map(|reply| reply.frame().pairs().next());
            let old = old.flat_map(|(name, value)| [name, value]).filter_map(|word| word.bytes());
            let restored = nodes.ask(node, &Vec::from_iter(args[..2].iter().copied().chain(old))).await;
            restored.err().map(|cause| Error::PartlyDone { node: nodes.routes.name(node), cause: cause.into() })
        };
        let touched = (0..results.len()).filter(|&node| results[node].as_ref().err().is_none_or(Error::may_have_run));
        let unrestored = join_all(touched.map(restore)).await.into_iter().flatten().next();
        Err(unrestored.unwrap_or_else(|| error.clone()))
    }

    /// `SLOWLOG` shows the proxy's log, so its settings are the proxy's too.
    fn own_setting(&self, name: &str) -> Option<&AtomicI64> {
        match name {
            "slowlog-log-slower-than" => Some(&self.slowlog.slower_than),
            "slowlog-max-len" => Some(&self.slowlog.max_entries),
            _ => None,
        }
    }
}
