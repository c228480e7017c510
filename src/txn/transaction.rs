//! A transaction in its owner's hands.
//!
//! A step that writes on several nodes takes two rounds. *Prepare* stores each node's part there, and is where a node
//! that cannot take it says so. *Apply* runs each part, and deletes its stored copy, in one `MULTI`. The first part that
//! is applied anywhere commits the transaction: from then on it is only ever finished.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::{join, join_all, try_join_all};

use super::claim::Claim;
use super::cluster::Cluster;
use super::part::{Part, Wire, accepted, is_out_of_memory};
use super::record::{self, Header, NOTE, PART, PROGRAM};
use super::target::NodeId;
use crate::error::{Error, LinkError, Result};
use crate::resp::Reply;
use crate::resp::requests::{DISCARD, PING};

/// A transaction that has waited this long pings its nodes, and lets go of its keys if one does not answer within the
/// patience. That doubles each time, so that a slow node is served in the end.
const CHECK_EVERY: Duration = Duration::from_millis(100);
const FIRST_PATIENCE: Duration = Duration::from_millis(150);

/// A field of a node's record, with its value.
type Field = (NodeId, Vec<u8>, Vec<u8>);

/// What a transaction is about, besides its marks.
pub trait Subject {
    /// The names of its keys, for an operator.
    fn keys(&self) -> impl Iterator<Item = impl AsRef<[u8]>>;
    /// The keys on a node that it may write, or `None` for any. Other proxies drop them from their caches.
    fn written(&self, node: NodeId) -> Option<Vec<Vec<u8>>>;
    /// Called when whatever its client sends next is sure to be seen after it. That may be more than once.
    fn is_placed(&self) {}
}

/// Commands that run at one instant, at most one part for each node.
#[derive(Default)]
pub struct Step {
    pub parts: Vec<Part>,
    /// It takes no memory in the end, so a full node must run it too.
    pub may_force: bool,
    /// The nodes are known to take its commands.
    pub skip_rehearsal: bool,
    /// For a program, how far it has come before and after the step.
    pub progress: [u64; 2],
    /// For a program, something that it must be given if it is resumed, under a name of its own.
    pub note: Option<(String, Vec<u8>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Nothing has been applied.
    Open,
    /// Parts are on their way, or nobody knows what became of one.
    Applying,
    Committed,
}

pub struct Transaction<'a, C> {
    pub cluster: &'a C,
    claim: &'a Claim,
    id: u64,
    header: RefCell<Header>,
    stage: Cell<Stage>,
    /// Other proxies use its nodes.
    is_shared: Cell<bool>,
    is_in_force: Cell<bool>,
    /// Until the first step has stored it.
    program: RefCell<Option<Vec<u8>>>,
    /// The nodes that may have a record, and their fields besides the header and the part.
    recorded: RefCell<Vec<NodeId>>,
    fields: RefCell<Vec<Field>>,
    /// What has made it impossible to go on, whatever its body makes of the error.
    failure: RefCell<Option<Error>>,
}

/// Runs `body` with the claim's keys to itself. It is run again from the start if it must let go before it has applied
/// anything.
pub async fn run<C: Cluster, T>(
    cluster: &C,
    claim: Claim,
    subject: &impl Subject,
    mut body: impl AsyncFnMut(&Transaction<C>) -> Result<T>,
) -> Result<T> {
    let mut patience = FIRST_PATIENCE;
    loop {
        let transaction = Transaction::begin(cluster, &claim, Header::sample(subject.keys())).await?;
        let attempt = async {
            transaction.is_shared.set(transaction.note(claim.acquire(|node| subject.written(node)).await)?);
            if transaction.is_shared.get() {
                transaction.seal().await?;
            }
            subject.is_placed();
            body(&transaction).await
        };
        let result = tokio::select! {
            biased;
            result = attempt => result,
            () = transaction.stall(patience) => transaction.note(Err(Error::MustLetGo)),
        };
        let Some(failure) = transaction.end().await else { return result };
        if transaction.stage.get() != Stage::Open {
            claim.abandon(&transaction.header.borrow());
            return Err(Error::Unfinished(failure.into()));
        }
        if failure != Error::MustLetGo {
            return Err(did_not_run(failure));
        }
        claim.step_aside();
        transaction.ping().await.map_err(did_not_run)?;
        patience *= 2;
    }
}

impl<'a, C: Cluster> Transaction<'a, C> {
    pub(super) async fn begin(cluster: &'a C, claim: &'a Claim, keys: Vec<Vec<u8>>) -> Result<Self> {
        let id = cluster.random();
        let owner = loop {
            claim.nodes.iter().try_for_each(|&node| cluster.check_up(node))?;
            let node = match claim.begin(id) {
                Ok(owner) => break owner,
                Err(node) => node,
            };
            let not_sent = |cause| LinkError::NotSent { node: cluster.name(node).unwrap_or_default(), cause };
            claim.marks.joined(node).await.map_err(not_sent)?;
        };
        let header = Header { owner, keys, ..Header::default() }.into();
        let (is_shared, is_in_force, program, recorded, fields, failure) = Default::default();
        Ok(Self {
            cluster,
            claim,
            id,
            header,
            stage: Stage::Open.into(),
            is_shared,
            is_in_force,
            program,
            recorded,
            fields,
            failure,
        })
    }

    /// Goes on, under this transaction's claim, with the one that has these records.
    pub(super) fn take_over(&mut self, id: u64, header: Header, fields: Vec<Field>) {
        (self.id, self.stage) = (id, Stage::Committed.into());
        self.recorded.replace(header.nodes.iter().copied().filter(|node| self.claim.nodes.contains(node)).collect());
        self.header.replace(header);
        self.fields.replace(fields);
    }

    /// Makes it a program: one that may take several steps. If it is cut short, recovery is given `program` to finish it.
    pub fn set_program(&self, program: Vec<u8>) {
        self.program.replace(Some(program));
        self.header.borrow_mut().progress = Some([0; 2]);
    }

    /// The name of a field that a part may add to its node's record, which is then handled as a note.
    pub fn note_field(&self, node: NodeId, name: &str) -> Vec<u8> {
        let field = record::field(self.id, &format!("{NOTE}{name}"));
        self.fields.borrow_mut().push((node, field.clone(), Vec::new()));
        field
    }

    /// Whether an error that the body got ends the transaction, and is not merely some command's reply.
    pub fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    /// Whether it can only be finished now.
    pub fn is_committed(&self) -> bool {
        self.stage.get() != Stage::Open
    }

    /// Whether anybody has had to wait for it.
    pub fn is_wanted(&self) -> bool {
        self.claim.is_wanted()
    }

    /// A node for a command that has no keys.
    pub fn first_node(&self) -> NodeId {
        self.claim.nodes.first().copied().unwrap_or(NodeId(0))
    }

    /// Waits until the marks are in force. Nothing that is read before then may be relied on.
    pub async fn seal(&self) -> Result<()> {
        if !self.is_in_force.get() {
            let drained = try_join_all(self.claim.nodes.iter().map(|&node| self.cluster.drain(node)));
            self.note(async { drained.await.and(self.claim.seal().await) }.await)?;
            self.is_in_force.set(true);
        }
        Ok(())
    }

    /// Runs one command that changes nothing. An error reply is a reply, unless the node is not ready.
    pub async fn read(&self, node: NodeId, db: u32, request: Vec<u8>) -> Result<Reply> {
        let reply = self.cluster.send(node, db, &Wire { requests: request, skip: 0 }).await;
        let is_unready = |reply: &Reply| ["BUSY ", "LOADING "].iter().any(|code| reply.frame().is_error(code));
        let reply = if reply.as_ref().is_ok_and(is_unready) { accepted(reply) } else { reply };
        self.note(reply.and_then(|reply| self.claim.check_fresh().map(|()| reply)))
    }

    /// Fails if a node would refuse its part. A full one can be made to take a part that only reads.
    pub async fn rehearse(&self, parts: &[Part]) -> Result<()> {
        let rehearse = async |part: &Part| match accepted(
            self.cluster.send(part.node, part.db, &part.in_multi(None, DISCARD)).await,
        ) {
            Err(error) if part.writes || !is_out_of_memory(&error) => Err(error),
            _ => Ok(()),
        };
        self.note(try_join_all(parts.iter().map(rehearse)).await.map(drop))
    }

    /// Runs a step, and returns each part's replies as an array.
    pub async fn write(&self, step: Step) -> Result<Vec<Reply>> {
        self.apply(self.prepare(step).await?).await
    }

    /// Runs the parts that only read, and gets the others ready. When it returns, the marks are in force.
    pub async fn prepare(&self, mut step: Step) -> Result<Prepared> {
        let records = self.plan_records(&mut step);
        let stored = try_join_all(records.iter().map(|(node, fields)| self.store(*node, fields, &step)));
        let read = async {
            self.seal().await?;
            let read = async |part: &Part| match part.writes {
                true => Ok(Reply::default()),
                false => self.send_part(part, None, step.may_force).await,
            };
            try_join_all(step.parts.iter().map(read)).await
        };
        let (stored, replies) = join(stored, read).await;
        let replies = self.note(stored.and(replies).and_then(|replies| self.claim.check_fresh().map(|()| replies)))?;
        Ok(Prepared { step, replies })
    }

    pub async fn apply(&self, Prepared { step, mut replies }: Prepared) -> Result<Vec<Reply>> {
        let writers = || step.parts.iter().enumerate().filter(|(_, part)| part.writes);
        if writers().next().is_none() {
            return Ok(replies);
        }
        self.note(self.claim.check_fresh())?;
        let (before, is_program) = (self.stage.replace(Stage::Applying), self.header.borrow().progress.is_some());
        if !is_program {
            self.claim.release(|node| writers().all(|(_, part)| part.node != node));
        }
        let done = (!self.recorded.borrow().is_empty()).then(|| self.done());
        let send = async |part: &Part, may_force: bool| {
            let reply = self.send_part(part, done.as_deref(), may_force).await;
            if reply.is_ok() && !is_program {
                self.claim.release(|node| node == part.node);
            }
            reply
        };
        let mut results =
            join_all(writers().map(|(_, part)| send(part, step.may_force || before != Stage::Open))).await;
        let is_committed = results.iter().any(Result::is_ok);
        for ((_, part), result) in writers().zip(&mut results) {
            if is_committed && result.as_ref().is_err_and(is_out_of_memory) && self.claim.check_fresh().is_ok() {
                *result = send(part, true).await;
            }
        }
        if !is_committed && !results.iter().any(|result| result.as_ref().is_err_and(Error::may_have_run)) {
            self.stage.set(before);
        }
        for ((index, _), result) in writers().zip(results) {
            replies[index] = self.note(result)?;
        }
        self.stage.set(Stage::Committed);
        Ok(replies)
    }

    /// The last command of a stored part.
    pub(super) fn done(&self) -> Vec<u8> {
        record::command(b"HDEL", [&record::field(self.id, PART)[..]])
    }

    pub(super) async fn send_part(&self, part: &Part, last: Option<&[u8]>, may_force: bool) -> Result<Reply> {
        let result = accepted(self.cluster.send(part.node, part.db, &part.to_run(last)).await);
        let must_force = may_force && result.as_ref().is_err_and(is_out_of_memory) && self.claim.check_fresh().is_ok();
        match must_force.then(|| part.to_force(last, self.cluster.speaks_resp3())).flatten() {
            Some(forced) => accepted(self.cluster.send(part.node, part.db, &forced).await),
            None => result,
        }
    }

    /// Deletes the records, unless recovery will need them. Returns what kept the transaction from its end.
    pub(super) async fn end(&self) -> Option<Error> {
        let failure = self.failure.take();
        if failure.is_some() && self.stage.get() != Stage::Open {
            return failure;
        }
        let recorded = self.recorded.take();
        if self.header.borrow().progress.is_none() || self.stage.get() == Stage::Open {
            recorded.iter().for_each(|&node| self.cluster.post(node, &self.forget(node)));
            return failure;
        }
        // Recovery resumes a program only while all its nodes have its record. That must not be so once its keys are
        // served again: what was left of it only read then, but might write if it ran on other data.
        let forget = async |&node: &NodeId| {
            accepted(self.cluster.send(node, 0, &Wire { requests: self.forget(node), skip: 0 }).await)
        };
        let results = join_all(recorded.iter().map(forget)).await;
        if results.iter().any(Result::is_ok) { None } else { results.into_iter().find_map(Result::err) }
    }

    pub(super) fn forget(&self, node: NodeId) -> Vec<u8> {
        let (own, others) = (["", PART].map(|suffix| record::field(self.id, suffix)), self.fields.borrow());
        let others = others.iter().filter(|(of, ..)| *of == node).map(|(_, field, _)| field);
        record::command(b"HDEL", own.iter().chain(others).map(Vec::as_slice))
    }

    /// Makes an error end the transaction, whatever its body does with it.
    pub fn note<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| _ = self.failure.borrow_mut().get_or_insert_with(|| error.clone()))
    }

    /// The fields and values to store on each node before the step is applied. A step with one writer is atomic as it
    /// is, so it needs none, and a program's then notes its progress in that part itself.
    fn plan_records(&self, step: &mut Step) -> Vec<(NodeId, Vec<Vec<u8>>)> {
        let writers = Vec::from_iter(step.parts.iter().filter(|part| part.writes).map(|part| part.node));
        let (mut header, mut fields) = (self.header.borrow_mut(), self.fields.borrow_mut());
        if writers.is_empty() {
            return Vec::new();
        }
        let program = self.program.take();
        header.step += 1;
        header.progress = header.progress.map(|_| step.progress);
        if header.step == 1 {
            header.nodes = if program.is_some() { self.claim.nodes.to_vec() } else { writers.clone() };
            (header.started, header.targets) = (self.cluster.unix_millis(), self.claim.targets.clone());
        }
        let is_stored_first = program.is_some() || writers.len() > 1;
        if !is_stored_first && header.progress.is_none() {
            return Vec::new();
        }
        self.recorded.replace(header.nodes.iter().copied().filter(|node| self.claim.nodes.contains(node)).collect());

        let program = program.map(|program| (record::field(self.id, PROGRAM), program));
        let note = step.note.take().map(|(name, note)| (record::field(self.id, &format!("{NOTE}{name}")), note));
        let mut records = Vec::new();
        for &node in if program.is_some() { &header.nodes } else { &writers } {
            let part = step.parts.iter_mut().find(|part| part.node == node && part.writes);
            let mut values = vec![record::field(self.id, ""), header.encode(node, part.is_some())];
            for (field, value) in program.iter().chain(&note) {
                values.extend([field.clone(), value.clone()]);
                fields.push((node, field.clone(), value.clone()));
            }
            if let Some(part) = part {
                if part.wipes || !is_stored_first {
                    let earlier = fields.iter().filter(|(of, _, value)| part.wipes && *of == node && !value.is_empty());
                    let again = values.iter().chain(earlier.flat_map(|(_, field, value)| [field, value]));
                    part.push(0, &record::command(b"HSET", again.map(Vec::as_slice)), true);
                }
                values.extend([record::field(self.id, PART), part.encode()]);
            }
            records.extend(is_stored_first.then_some((node, values)));
        }
        records
    }

    async fn store(&self, node: NodeId, values: &[Vec<u8>], step: &Step) -> Result<()> {
        let store = Wire { requests: record::command(b"HSET", values.iter().map(Vec::as_slice)), skip: 0 };
        let part = step.parts.iter().find(|part| part.node == node && part.writes && !step.skip_rehearsal);
        let rehearsal = async {
            let Some(part) = part else { return Ok(()) };
            accepted(self.cluster.send(node, part.db, &part.in_multi(None, DISCARD)).await).map(drop)
        };
        let (rehearsed, stored) = join(rehearsal, self.cluster.send(node, 0, &store)).await;
        let Err(error) = rehearsed.and(accepted(stored)) else { return Ok(()) };
        let mut alone = Part::new(node, 0);
        alone.push(0, &store.requests, true);
        let may_force = is_out_of_memory(&error) && (step.may_force || self.stage.get() != Stage::Open);
        match alone.to_force(None, false).filter(|_| may_force) {
            Some(forced) => accepted(self.cluster.send(node, 0, &forced).await).map(drop),
            None => Err(error),
        }
    }

    async fn ping(&self) -> Result<()> {
        let ping = Wire { requests: PING.to_vec(), skip: 0 };
        try_join_all(self.claim.nodes.iter().map(|&node| self.cluster.send(node, 0, &ping))).await.map(drop)
    }

    /// Resolves when a node that does not answer keeps others from this transaction's keys, and it can still let go.
    async fn stall(&self, patience: Duration) {
        loop {
            self.cluster.sleep(CHECK_EVERY).await;
            let mut ping = std::pin::pin!(self.ping());
            while tokio::select! { biased; _ = &mut ping => false, () = self.cluster.sleep(patience) => true } {
                if self.stage.get() == Stage::Open && (self.is_shared.get() || self.claim.is_wanted()) {
                    return;
                }
            }
        }
    }
}

/// A step whose parts can be applied.
pub struct Prepared {
    step: Step,
    /// Those of the parts that only read.
    replies: Vec<Reply>,
}

/// A request that may have run before anything was applied has left no trace.
fn did_not_run(error: Error) -> Error {
    match error {
        Error::Link(LinkError::MaybeRan { node, cause }) => LinkError::NotSent { node, cause }.into(),
        error => error,
    }
}
