//! CLIENT.

use std::rc::Rc;
use std::sync::Arc;

use super::client_list::{Selection, describe};
use super::work::Work;
use crate::error::Result;
use crate::mailbox::Mailboxes;
use crate::plan::client::{Filter, Request};
use crate::resp::Value;
use crate::session::{Accounts, Client, Clients, ReplyMode};
use crate::tracking::{Tracker, options};

pub fn start(
    request: Request,
    client: &Rc<Client>,
    tracker: &Rc<Tracker>,
    workers: &Arc<Mailboxes<Clients>>,
    accounts: &Accounts,
    now: u64,
) -> Result<Work> {
    let select = |filters| Selection::new(workers, filters, accounts, client.id, now);
    let session = || client.session.borrow_mut();
    match request {
        Request::List(filters) => return Ok(Work::Steps(Box::pin(select(filters)?.list()))),
        Request::Kill { filters, by_address } => return Ok(Work::Steps(Box::pin(select(filters)?.kill(by_address)))),
        Request::Unblock { id, how } => {
            return Ok(Work::Steps(Box::pin(select(vec![Filter::Ids(vec![id])])?.unblock(how))));
        }
        Request::Tracking { switch, options } => {
            let (tracker, client) = (tracker.clone(), client.clone());
            return Ok(Work::Steps(Box::pin(async move { tracker.configure(&client, switch, options).await })));
        }
        Request::Id => return Ok(Work::Done(client.id.into())),
        Request::Info => return Ok(Value::Text(describe(client, now).into()).into()),
        Request::GetName => {
            return Ok(Work::Done(Some(&*session().labels.name).filter(|name| !name.is_empty()).into()));
        }
        Request::GetRedir => return Ok(Work::Done(options::redirection(session().tracking.as_deref()).into())),
        Request::TrackingInfo => return Ok(options::describe(session().tracking.as_deref()).into()),
        Request::Caching(answer) => {
            return options::set_caching(session().tracking.as_deref_mut(), answer).map(Work::Done);
        }
        Request::SetName(name) => session().labels.name = name,
        Request::SetLibrary(name) => session().labels.library = name,
        Request::SetLibraryVersion(version) => session().labels.library_version = version,
        Request::NoEvict(is_on) => session().labels.no_evict = is_on,
        Request::Reply(ReplyMode::Skip) if session().replies == ReplyMode::Off => {}
        Request::Reply(mode) => session().replies = mode,
    }
    Ok(Value::OK.into())
}
