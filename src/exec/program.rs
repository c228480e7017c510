//! Running a list of commands as one transaction across nodes.
//!
//! Commands that need no reply first are gathered into one step. One that reads first starts a new step, since it must
//! see what came before it. If that makes more than one step that writes, the list is stored as a program, so that
//! recovery can go on from wherever it was cut short.

use std::rc::Rc;
use std::sync::Arc;

use super::across;
use super::cluster::Txn;
use super::scripts::{ITEM_BITS, InProxy, Past};
use super::send::{Send, Steps};
use super::settings::{Bounds, Policy};
use crate::command::{Command, OwnedCommand};
use crate::error::{Error, Result};
use crate::plan::{self, Across, Plan};
use crate::resp::requests::request;
use crate::resp::{Frame, OwnedRequest, Reply, Value, write};
use crate::script::Engine;
use crate::session::Session;
use crate::txn::{NodeId, Resumption};

/// One command of the list.
pub enum Item {
    /// It needs no reply before it can go out. With nothing to send, the proxy answers it.
    Blind(Vec<Send>),
    Across(Across, OwnedCommand),
    /// It takes a step for each call that writes.
    Script(Box<InProxy>),
}

/// What came of an item.
pub enum Output {
    /// One for each of its sends.
    Replies(Vec<Reply>),
    Done(Result),
}

/// Runs the items from `first` on. `before_commit` is asked once, last before anything is applied, whether to go on.
pub async fn run(
    txn: &Txn<'_>,
    items: &[Item],
    first: usize,
    limits: Bounds,
    before_commit: impl AsyncFnOnce() -> Result<bool>,
) -> Result<Option<Vec<Output>>> {
    let last_read = items.iter().rposition(Item::reads_first).unwrap_or(0);
    let takes_steps =
        |(index, item): (usize, &Item)| item.writes() && (index < last_read || matches!(item, Item::Script(_)));
    if !txn.is_committed() && items.iter().enumerate().any(takes_steps) {
        txn.set_program(encode(items));
    }
    let (mut outputs, mut before_commit, mut start) = (Vec::new(), Some(before_commit), first);
    while start < items.len() || before_commit.is_some() {
        if let Some(Item::Script(script)) = items.get(start) {
            txn.seal().await?;
            if let Some(may_commit) = before_commit.take()
                && !may_commit().await?
            {
                return Ok(None);
            }
            outputs.push(Output::Done(Ok(script.run(txn, start).await?.into())));
            start += 1;
            continue;
        }
        let end = (start + 1..items.len()).find(|&index| items[index].reads_first()).unwrap_or(items.len());
        let (mut steps, mut staged) = (Steps::new(txn.cluster.nodes.db), None);
        if let Some(Item::Across(how, command)) = items.get(start) {
            let result = across::stage(how, command.view(), txn, limits, None).await;
            if let (Err(error), true) = (&result, txn.has_failed()) {
                return Err(error.clone());
            }
            staged = Some(result.map(|staged| (steps.add(&staged.sends), staged.finish)));
        }
        let blind =
            items[start..end].iter().filter_map(|item| if let Item::Blind(sends) = item { Some(sends) } else { None });
        let places: Vec<_> = blind.map(|sends| steps.add(sends)).collect();
        let (mut step, indexes) = txn.note(steps.finish(limits))?;
        step.progress = [start as u64, end as u64];
        let prepared = txn.prepare(step).await?;
        if let Some(may_commit) = before_commit.take()
            && !may_commit().await?
        {
            return Ok(None);
        }
        let replies = txn.apply(prepared).await?;
        let frames = indexes.frames(&replies)?;
        outputs.extend(staged.map(|staged| Output::Done(staged.and_then(|(place, finish)| finish(&frames[place])))));
        outputs.extend(
            places
                .into_iter()
                .map(|place| Output::Replies(frames[place].iter().map(|frame| frame.to_reply()).collect())),
        );
        start = end;
    }
    Ok(Some(outputs))
}

/// Runs what is left of a program whose owner could not.
pub async fn resume(
    txn: &Txn<'_>,
    Resumption { program, progress, notes }: Resumption<'_>,
    policy: &Rc<Policy>,
    engine: &Arc<Engine>,
) -> Result<()> {
    let items = Frame::new(program).items().map(|item| decode(item, txn, policy, engine));
    let mut items = items.collect::<Option<Vec<_>>>().ok_or(Error::OddReply("HMGET"))?;
    let rest = (progress % (1 << ITEM_BITS)) as usize;
    if let Some(Item::Script(script)) = items.get_mut(rest) {
        script.past = Past::read(progress, &notes).ok_or(Error::ScriptDiverged)?;
    }
    run(txn, &items, rest.min(items.len()), policy.bounds, async || Ok(true)).await.map(drop)
}

impl Item {
    pub fn reads_first(&self) -> bool {
        !matches!(self, Self::Blind(_))
    }

    pub fn writes(&self) -> bool {
        match self {
            Self::Blind(sends) => sends.iter().any(|send| send.writes),
            Self::Script(script) => script.writes,
            Self::Across(_, command) => command.spec.flags.has(crate::command::Flags::WRITE),
        }
    }
}

/// An array with, for each item, `across`, its database and its request, `blind` and its sends, or
/// `script` and all that it takes to run it.
fn encode(items: &[Item]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write::array(&mut bytes, items.len());
    for item in items {
        match item {
            Item::Script(script) => bytes.extend(script.encode()),
            Item::Across(_, command) => {
                bytes.extend(request(&[b"across", command.db.to_string().as_bytes(), command.request.view().bytes()]));
            }
            Item::Blind(sends) => {
                write::array(&mut bytes, 1 + sends.len());
                write::bulk(&mut bytes, b"blind");
                for send in sends {
                    let [node, db, writes, wipes] =
                        [send.node.0, send.db.into(), send.writes.into(), send.wipes.into()].map(|it| it.to_string());
                    bytes.extend(request(&[
                        node.as_bytes(),
                        db.as_bytes(),
                        writes.as_bytes(),
                        wipes.as_bytes(),
                        &send.request,
                    ]));
                }
            }
        }
    }
    bytes
}

fn decode(item: Frame, txn: &Txn, policy: &Rc<Policy>, engine: &Arc<Engine>) -> Option<Item> {
    if item.item(0)?.bytes()? == b"script" {
        return InProxy::decode(item, engine.clone(), policy.clone()).map(|script| Item::Script(script.into()));
    }
    let number = |frame: Option<Frame>| frame?.text()?.parse::<u64>().ok();
    let routes = &txn.cluster.nodes.routes;
    if item.item(0)?.bytes()? == b"blind" {
        let send = |send: Frame| {
            let [node, db, writes, wipes] = [0, 1, 2, 3].map(|index| number(send.item(index)));
            let (node, db, request) = (NodeId(node?), db?.try_into().ok()?, send.item(4)?.bytes()?.to_vec());
            Some(Send { node, db, request, writes: writes? != 0, wipes: wipes? != 0 })
        };
        let mut sends = item.items().skip(1).map(send).collect::<Option<Vec<_>>>()?;
        // A node that has left the ring has lost its share with its data.
        sends.retain(|send| routes.nodes.iter().any(|node| node.id == send.node));
        return Some(Item::Blind(sends));
    }
    let request = OwnedRequest::new(Frame::new(item.item(2)?.bytes()?).items().filter_map(|argument| argument.bytes()));
    let command = Command {
        spec: policy.knowledge.table.find(request.view()).ok()?,
        request: request.view(),
        db: number(item.item(1))?.try_into().ok()?,
    };
    Some(match plan::plan_queued(command, &Session::default(), &policy.atomic_rules(&routes.topology)) {
        Ok(Plan::Across(how)) => Item::Across(how, command.to_owned()),
        Ok(Plan::Forward(node)) => {
            Item::Blind(vec![Send::of(command, routes.nodes[node].id, request.view().bytes().to_vec())])
        }
        _ => Item::Blind(Vec::new()),
    })
}

impl Output {
    /// For an item with one send or none, whose reply goes to the client as it is.
    pub fn into_value(self) -> Value {
        match self {
            Self::Replies(replies) => replies.into_iter().next().into(),
            Self::Done(result) => result.unwrap_or_else(Value::from),
        }
    }
}
