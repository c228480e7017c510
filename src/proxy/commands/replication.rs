//! WAIT and WAITAOF.
//!
//! On a node they concern one connection's writes and stall that connection. So the proxy borrows a link to each node
//! that the client has written to, makes a write of its own there, which comes after the client's, and waits for that.

use std::time::Duration;

use futures_util::future::join_all;

use super::blocking::Wait;
use super::streams::millis;
use crate::own_keys;
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::{Call, request, success, transaction};
use crate::proxy::waiter::exchange;
use crate::resp::{Frame, Protocol, Value};

/// The shortest timeout, since zero is for ever.
const AT_ONCE: Duration = Duration::from_millis(1);

pub fn serve(call: Call) -> Outcome<Action> {
    let timeout = millis(call, call.request.len() - 1)?;
    Ok(call.blocking(async move |call| {
        // Inside MULTI it reports what is so just now.
        if call.queued {
            return ask_nodes(call, AT_ONCE).await;
        }
        let wait = Wait::begin(call.session, Duration::ZERO);
        tokio::select! {
            counts = ask_nodes(call, timeout) => return counts,
            () = wait.interruption() => {}
        }
        // On Redis it would not have blocked at all if enough have the writes, so the client is then owed its reply.
        let counts = ask_nodes(call, AT_ONCE).await?;
        let reached = match &counts {
            Value::Array(counts) => counts.as_slice(),
            count => std::slice::from_ref(count),
        };
        let is_enough = |(index, count)| matches!(count, &Value::Int(count) if Some(count) >= call.request.int(index));
        if (1..).zip(reached).all(is_enough) { Ok(counts) } else { wait.give_up(counts) }
    }))
}

async fn ask_nodes(call: Call<'_>, timeout: Duration) -> Outcome {
    let (worker, written) = (call.worker(), call.session.wrote_to.get());
    let routes = worker.routes();
    let mut nodes: Vec<_> = routes.nodes.iter().filter(|node| node.bit & written != 0).collect();
    if nodes.is_empty() {
        nodes = routes.nodes.iter().collect();
    }
    let (mut args, millis): (Vec<_>, _) = (call.request.args().collect(), timeout.as_millis().to_string());
    args.pop();
    args.push(millis.as_bytes());
    let (mark, wait) =
        (transaction(&[request(&[b"SET", own_keys::WAIT, b""]), request(&[b"DEL", own_keys::WAIT])]), request(&args));
    let replies = join_all(nodes.into_iter().map(async |node| {
        let loan = node.borrow_link(worker, Protocol::Resp2, 0)?;
        success(exchange(worker, &loan.link, &mark, 3).await)?;
        loan.link.set_patience(Some(timeout).filter(|timeout| !timeout.is_zero()));
        let reply = exchange(worker, &loan.link, &wait, 0).await;
        loan.give_back();
        success(reply)
    }));
    let replies = replies.await.into_iter().collect::<Outcome<Vec<_>>>()?;
    let least =
        |count: fn(Frame) -> Option<i64>| Value::from(replies.iter().filter_map(|reply| count(reply.frame())).min());
    Ok(match call.spec.name {
        "wait" => least(|reply| reply.int()),
        _ => Value::Array(vec![least(|reply| reply.item(0)?.int()), least(|reply| reply.item(1)?.int())]),
    })
}
