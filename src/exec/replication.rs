//! WAIT and WAITAOF.
//!
//! On a node they concern one connection's writes and stall that connection. So the proxy borrows a link to each node
//! that the client has written to, makes a write of its own there, which comes after the client's, and waits for that.

use std::time::Duration;

use futures_util::future::join_all;

use super::routes::Router;
use crate::backend::success;
use crate::blocking::Wait;
use crate::command::Command;
use crate::error::Result;
use crate::own_keys;
use crate::resp::requests::{request, transaction};
use crate::resp::{Frame, Protocol, Value};
use crate::session::Client;

/// The shortest timeout, since zero is for ever.
const AT_ONCE: Duration = Duration::from_millis(1);

pub async fn wait(command: Command<'_>, timeout: Duration, client: &Client, router: &Router, queued: bool) -> Result {
    // Inside MULTI it reports what is so just now.
    if queued {
        return ask_nodes(command, AT_ONCE, client, router).await;
    }
    let wait = Wait::begin(client, Duration::ZERO);
    tokio::select! {
        counts = ask_nodes(command, timeout, client, router) => return counts,
        () = wait.interruption() => {}
    }
    // On Redis it would not have blocked at all if enough have the writes, so the client is then owed its reply.
    let counts = ask_nodes(command, AT_ONCE, client, router).await?;
    let reached = match &counts {
        Value::Array(counts) => counts.as_slice(),
        count => std::slice::from_ref(count),
    };
    let is_enough = |(index, count)| matches!(count, &Value::Int(count) if Some(count) >= command.request.int(index));
    if (1..).zip(reached).all(is_enough) { Ok(counts) } else { wait.give_up(counts) }
}

async fn ask_nodes(command: Command<'_>, timeout: Duration, client: &Client, router: &Router) -> Result {
    let routes = router.routes();
    let mut nodes: Vec<_> = routes.nodes.iter().filter(|node| node.bit & client.wrote_to.get() != 0).collect();
    if nodes.is_empty() {
        nodes = routes.nodes.iter().collect();
    }
    let (mut args, millis): (Vec<_>, _) = (command.request.args().collect(), timeout.as_millis().to_string());
    args.pop();
    args.push(millis.as_bytes());
    let write = transaction(&[request(&[b"SET", own_keys::WAIT, b""]), request(&[b"DEL", own_keys::WAIT])]);
    let wait = request(&args);
    let replies = join_all(nodes.into_iter().map(async |node| {
        let loan = node.pool.lend(Protocol::Resp2, 0)?;
        success(loan.link.exchange(&write, 3).await)?;
        loan.link.set_patience(Some(timeout).filter(|timeout| !timeout.is_zero()));
        let reply = loan.link.exchange(&wait, 0).await;
        loan.give_back();
        success(reply)
    }));
    let replies = replies.await.into_iter().collect::<Result<Vec<_>>>()?;
    let least =
        |count: fn(Frame) -> Option<i64>| Value::from(replies.iter().filter_map(|reply| count(reply.frame())).min());
    Ok(match command.spec.name {
        "wait" => least(|reply| reply.int()),
        _ => Value::Array(vec![least(|reply| reply.item(0)?.int()), least(|reply| reply.item(1)?.int())]),
    })
}
