//! Writing replies to their clients.
//!
//! A client that only listens is written to at the end of the link's turn that brought its replies. That spares its task
//! a poll, which is half of what a command without a pipeline costs the runtime.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::AsyncWrite;

use super::counters::{Counters, Event};
use crate::buffer::WRITE_TURN;
use crate::net::give_way;
use crate::session::{Client, Rest};

pub struct Courier {
    counters: Rc<Counters>,
    /// A call of [`Self::deliver`] is sure to come.
    is_collecting: Cell<bool>,
    round: RefCell<Vec<Rc<Client>>>,
}

impl Courier {
    pub fn new(counters: Rc<Counters>) -> Self {
        Self { counters, is_collecting: Cell::new(false), round: RefCell::default() }
    }

    /// The caller must call [`Self::deliver`] before the worker sleeps.
    pub fn collect(&self) {
        self.is_collecting.set(true);
    }

    /// Sees to it that the replies which are due are written.
    #[inline(always)]
    pub fn call_on(&self, client: &Rc<Client>) {
        match client.rest.get() {
            Rest::Listening if self.is_collecting.get() => {
                client.rest.set(Rest::Served);
                self.round.borrow_mut().push(client.clone());
            }
            Rest::Served => {}
            _ => client.wake(),
        }
    }

    /// Whatever does not go at once, or fails, is left to the client's connection.
    pub fn deliver(&self) {
        self.is_collecting.set(false);
        for client in self.round.borrow_mut().drain(..).filter(|client| client.rest.get() == Rest::Served) {
            match self.write(&client, &mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(())) => client.rest.set(Rest::Listening),
                _ => client.wake(),
            }
        }
    }

    /// Pending while the client is not taking what is there for it.
    #[inline]
    pub fn write(&self, client: &Client, cx: &mut Context) -> Poll<io::Result<()>> {
        let (mut outbox, mut written) = (client.outbox.borrow_mut(), 0);
        let Some(stream) = &mut *client.stream.borrow_mut() else { return Poll::Ready(Ok(())) };
        while let Some(replies) = outbox.writable() {
            if written >= WRITE_TURN {
                give_way(cx);
                return Poll::Pending;
            }
            let len = ready!(replies.poll_write(0, stream, cx))?;
            written += len;
            outbox.wrote(len);
            self.counters.add(Event::BytesOut, len);
            client.stuck_since.set(None);
            client.unflushed.set(true);
        }
        if client.unflushed.get() {
            ready!(Pin::new(stream).poll_flush(cx))?;
            client.unflushed.set(false);
        }
        Poll::Ready(Ok(()))
    }
}
