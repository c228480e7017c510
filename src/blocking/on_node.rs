//! Blocking on a node, in a way that can be taken back without losing an element.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::wait::Wait;
use crate::backend::{Loan, success};
use crate::error::Result;
use crate::resp::Reply;

/// How long a recalled command gets to answer before it is recalled again.
const RECALL_PAUSE: Duration = Duration::from_millis(1);
const RETRY_PAUSE: Duration = Duration::from_millis(32);

/// Returns `None` if the command timed out or was taken back.
///
/// `command` is given the timeout in milliseconds, 0 for none. It is taken back when `recall` resolves or the wait is
/// interrupted, by `unblock`, which sends `CLIENT UNBLOCK` for an id on another link. Where that is forbidden, the link of
/// a command that `is_in_the_way` of a transaction is closed: the push that would end it may be waiting behind that.
pub async fn block_on_node(
    wait: &Wait<'_>,
    loan: Loan,
    command: impl FnOnce(u128) -> Vec<u8>,
    recall: impl Future<Output = ()>,
    is_in_the_way: impl Fn() -> bool,
    unblock: impl AsyncFn(i64) -> Result<Reply>,
) -> Result<Option<Reply>> {
    let remaining = wait.remaining();
    loan.link.set_patience(remaining);
    wait.has_waited.set(true);
    let mut reply = pin!(loan.link.exchange(&command(remaining.map_or(0, |left| left.as_millis() + 1)), 0));
    let mut answer = tokio::select! {
        biased;
        reply = &mut reply => Some(reply),
        () = wait.interruption() => None,
        () = recall => None,
    };
    // Closing the link could lose an element that is already on its way. The command may not have blocked yet, so it
    // is recalled until the link replies.
    let reply = loop {
        if let Some(reply) = answer {
            break reply;
        }
        // Nothing is written before the link has an id, and a client that has left is owed nothing.
        let Some(id) = loan.link.id().filter(|_| !loan.link.is_closed()) else { return Ok(None) };
        if let Err(error) = unblock(id).await {
            if wait.is_interrupted() {
                return Ok(None);
            }
            if (error.node_said("NOPERM") || error.node_said("ERR unknown")) && is_in_the_way() {
                loan.link.close("a transaction needs its key, and the node's user lacks +client|unblock");
            }
            sleep(RETRY_PAUSE).await;
        }
        answer = timeout(RECALL_PAUSE, &mut reply).await.ok();
        if loan.link.is_closed() && answer.is_none() {
            answer = Some(reply.as_mut().await);
        }
    };
    loan.give_back();
    success(reply).map(|reply| Some(reply).filter(|reply| !reply.frame().is_null()))
}
