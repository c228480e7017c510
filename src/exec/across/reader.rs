//! Reading under a transaction's marks, and what is left to do afterwards.

use futures_util::future::try_join_all;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::tape::Tape;
use crate::backend::success;
use crate::command::Command;
use crate::error::{Error, Result, Unsplittable};
use crate::exec::cluster::Txn;
use crate::exec::nodes::Nodes;
use crate::exec::send::{Send, Steps};
use crate::exec::settings::Bounds;
use crate::own_keys;
use crate::resp::requests::request;
use crate::resp::{Frame, Protocol, Reply, Value};

/// The writes that a command has come to.
pub struct Staged {
    pub sends: Vec<Send>,
    /// They take no memory in the end, so a full node must run them too.
    pub may_force: bool,
    /// Makes the client's reply from theirs.
    pub finish: Finish,
}

type Finish = Box<dyn FnOnce(&[Frame]) -> Result>;

impl Staged {
    pub fn done(reply: impl Into<Value>) -> Self {
        Self::answering(Vec::new(), reply)
    }

    /// The reply is known, unless one of the sends fails.
    pub fn answering(sends: Vec<Send>, reply: impl Into<Value>) -> Self {
        let reply = reply.into();
        Self::new(sends, |replies| first_error(replies).map_or(Ok(reply), Err))
    }

    /// The reply is that of one of the sends, unless one fails.
    pub fn replying_as(sends: Vec<Send>, index: usize) -> Self {
        Self::new(sends, move |replies| first_error(replies).map_or_else(|| Ok(replies[index].into()), Err))
    }

    pub fn new(sends: Vec<Send>, finish: impl FnOnce(&[Frame]) -> Result + 'static) -> Self {
        Self { sends, may_force: false, finish: Box::new(finish) }
    }
}

pub fn first_error(replies: &[Frame]) -> Option<Error> {
    replies.iter().find_map(|reply| Error::of_reply(*reply))
}

pub struct Reader<'a> {
    pub command: Command<'a>,
    pub nodes: &'a Nodes,
    pub limits: Bounds,
    txn: &'a Txn<'a>,
    /// Goes in front of a scratch key's name. It has no character that means something in a SORT pattern.
    scratch: Vec<u8>,
    tape: Option<&'a Tape>,
}

impl<'a> Reader<'a> {
    /// Waits until the marks are in force.
    pub async fn new(txn: &'a Txn<'a>, command: Command<'a>, limits: Bounds) -> Result<Self> {
        txn.seal().await?;

        Ok(Self {
            command,
            nodes: &txn.cluster.nodes,
            limits,
            txn,
            scratch: scratch_prefix(fastrand::u64(..)),
            tape: None,
        })
    }

    /// Has it take its replies from a tape, and put there those that the tape lacks.
    pub fn on_tape(self, tape: Option<&'a Tape>) -> Self {
        Self { scratch: tape.map_or(self.scratch, |tape| scratch_prefix(tape.seed)), tape, ..self }
    }

    /// That of the replies which it gets.
    pub fn protocol(&self) -> Protocol {
        self.txn.cluster.protocol.get()
    }

    /// The node of a key in the command's database.
    pub fn locate(&self, key: &[u8]) -> usize {
        self.nodes.routes.ring().locate(self.command.db, key)
    }

    /// Sends a command whose second word is a key to that key's node. An error reply is an `Err`.
    pub async fn ask(&self, args: &[&[u8]]) -> Result<Reply> {
        self.ask_on(self.locate(args[1]), self.command.db, request(args)).await
    }

    pub async fn ask_on(&self, node: usize, db: u32, request: Vec<u8>) -> Result<Reply> {
        let node = self.nodes.routes.nodes[node].id;
        let Some(tape) = self.tape else { return success(self.txn.read(node, db, request).await) };
        let question = xxh3_64_with_seed(&request, node.0 ^ u64::from(db));
        let replies = tape.play(question, async { Ok(vec![self.txn.read(node, db, request).await?]) }).await?;
        success(Ok(replies.into_iter().next().unwrap_or_default()))
    }

    /// Each key's type, in one round.
    pub async fn types(&self, keys: impl Iterator<Item = &[u8]>) -> Result<Vec<String>> {
        let type_of = async |key| Ok(self.ask(&[b"TYPE", key]).await?.frame().text().unwrap_or_default().to_owned());
        try_join_all(keys.map(type_of)).await
    }

    /// Runs commands at one instant that leave nothing behind, so a full node runs them too.
    pub async fn run_on_scratch(&self, sends: &[Send]) -> Result<Vec<Reply>> {
        let Some(tape) = self.tape else { return self.run(sends).await };
        let question = sends.iter().fold(0, |hash, send| xxh3_64_with_seed(&send.request, hash ^ send.node.0));
        tape.play(question, self.run(sends)).await
    }

    async fn run(&self, sends: &[Send]) -> Result<Vec<Reply>> {
        let mut steps = Steps::new(self.nodes.db);
        steps.add(sends);
        let (mut step, indexes) = steps.finish(self.limits).map_err(|_| self.too_large())?;
        step.may_force = true;
        let replies = self.txn.write(step).await?;
        let frames = indexes.frames(&replies)?;
        first_error(&frames).map_or_else(|| Ok(frames.iter().map(|frame| frame.to_reply()).collect()), Err)
    }

    /// A name for a copy of `key`. Copies are made, used and deleted between one `MULTI` and `EXEC`, so nobody sees them.
    pub fn scratch(&self, key: &[u8]) -> Vec<u8> {
        [&self.scratch, key].concat()
    }

    /// A command that changes a client's key.
    pub fn write(&self, node: usize, args: &[&[u8]]) -> Send {
        Send { writes: true, ..self.aside(node, args) }
    }

    /// A command that changes at most scratch keys.
    pub fn aside(&self, node: usize, args: &[&[u8]]) -> Send {
        Send {
            node: self.nodes.routes.nodes[node].id,
            db: self.command.db,
            request: request(args),
            writes: false,
            wipes: false,
        }
    }

    /// The client's command, with the arguments at `renamed` pointing at copies.
    pub fn on_copies(&self, node: usize, renamed: &[usize], writes: bool) -> Result<Send> {
        let mut args: Vec<_> = self.command.request.args().map(<[u8]>::to_vec).collect();
        renamed.iter().for_each(|&index| args[index] = self.scratch(self.command.arg(index)));
        if args.iter().any(|arg| arg.len() > self.limits.bulk) {
            return Err(self.too_large());
        }
        Ok(Send { writes, ..self.aside(node, &args.iter().map(Vec::as_slice).collect::<Vec<_>>()) })
    }

    pub fn too_large(&self) -> Error {
        Error::CrossNode { command: self.command.spec.name, why: Unsplittable::TooLarge }
    }
}

fn scratch_prefix(seed: u64) -> Vec<u8> {
    [own_keys::PREFIX, format!("scratch:{seed:016x}:").as_bytes()].concat()
}
