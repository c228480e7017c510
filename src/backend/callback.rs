//! Waiting for a reply with a closure or a future, for work that is off the plain path.

use std::rc::Rc;

use tokio::sync::oneshot;

use super::link::{Link, Owner, Sponsor};
use crate::error::{Error, Result};
use crate::resp::{Frame, Reply};

pub type Callback = Box<dyn FnOnce(Result<Frame, &Error>)>;

/// A link that carries no client's pipeline: a dedicated one, or a feed's.
pub type SideLink = Link<Callbacks>;

#[derive(Default)]
pub struct Callbacks {
    pub on_push: Option<OnPush>,
    pub on_close: Option<Box<dyn Fn()>>,
    pub sponsor: Option<Rc<dyn Sponsor>>,
}

type OnPush = Box<dyn Fn(Frame)>;

impl Owner for Callbacks {
    type Waiter = Option<Callback>;

    fn deliver(&self, waiter: Self::Waiter, _: &[u8], reply: Result<Frame, &Error>) {
        if let Some(callback) = waiter {
            callback(reply);
        }
    }

    fn push(&self, push: Frame) {
        self.on_push.iter().for_each(|on_push| on_push(push));
    }

    fn sponsor(&self) -> Option<&dyn Sponsor> {
        self.sponsor.as_deref()
    }

    fn closed(&self) {
        self.on_close.iter().for_each(|on_close| on_close());
    }
}

impl SideLink {
    /// Sends at once, and resolves to the last reply, which may be an error reply.
    pub fn exchange(&self, requests: &[u8], skip: usize) -> impl Future<Output = Result<Reply>> + use<> {
        let (callback, reply) = reply_channel();
        self.send(requests, skip, Some(callback));
        reply
    }
}

/// A callback, and the future of what it is called with.
pub fn reply_channel() -> (Callback, impl Future<Output = Result<Reply>>) {
    let (sender, reply) = oneshot::channel();
    let callback: Callback = Box::new(move |reply| drop(sender.send(reply.map(Frame::to_reply).map_err(Error::clone))));
    (callback, async { reply.await.unwrap_or(Err(Error::Stopped)) })
}

/// Makes a node's error reply an `Err`. A transaction that the proxy made up gives the error that aborted it.
pub fn success(reply: Result<Reply>) -> Result<Reply> {
    let reply = reply.map_err(Error::into_cause)?;
    Error::of_reply(reply.frame()).map_or(Ok(reply), Err)
}
