//! Getting an invalidation to a client, or to the one that it redirects to, which may be on another worker.

use std::rc::Rc;
use std::sync::Arc;

use crate::command::{Keyspace, Serve};
use crate::mailbox::Mailboxes;
use crate::resp::{Protocol, Value};
use crate::session::{Client, Clients, Ending};

type Workers = Arc<Mailboxes<Clients>>;

/// `keys` is an array, or null for all of them.
pub fn invalidate(workers: &Workers, client: &Client, keys: Value) {
    let Some(target) = client.session.borrow().tracking.as_ref().and_then(|options| options.redirect) else {
        return deliver(client, keys, false);
    };
    let (origin, way_back) = (client.id, workers.clone());
    let job = move |clients: &Rc<Clients>| match clients.get(target) {
        Some(client) => deliver(&client, keys, true),
        None => drop(post(&way_back, origin, move |clients| report_broken(clients, origin, target))),
    };
    // A client that would miss an invalidation must drop its cache, as it does when it loses its connection.
    if !post(workers, target, job) {
        client.end(Ending::Now);
    }
}

fn post(workers: &Workers, client: u64, job: impl FnOnce(&Rc<Clients>) + Send + 'static) -> bool {
    workers.try_post((client % workers.workers() as u64) as usize, job)
}

fn deliver(client: &Client, keys: Value, redirected: bool) {
    let session = client.session.borrow();
    let is_flushing = client.last_command.get().is_some_and(|it| it.serve == Serve::Keyspace(Keyspace::Flush));
    let send = if is_flushing && keys == Value::Null { Client::announce } else { Client::broadcast };
    let push = match session.protocol {
        Protocol::Resp3 => vec!["invalidate".into(), keys],
        Protocol::Resp2 if redirected && session.is_subscribed() => {
            vec!["message".into(), "__redis__:invalidate".into(), keys]
        }
        Protocol::Resp2 => return,
    };
    send(client, &client.encode(&Value::Push(push)));
}

fn report_broken(clients: &Clients, origin: u64, target: u64) {
    let Some(client) = clients.get(origin) else { return };
    client.session.borrow_mut().tracking.iter_mut().for_each(|options| options.redirect_broken = true);
    if client.session.borrow().protocol == Protocol::Resp3 {
        client.broadcast(&client.encode(&Value::Push(vec!["tracking-redir-broken".into(), target.into()])));
    }
}
