//! The task that serves one client: it reads requests, has them dispatched, and writes the replies.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::commands;
use super::dispatch::{Burst, Dispatched};
use super::session::{Activity, Ending, Session};
use super::stats::Event;
use super::worker::Worker;
use crate::buffer::Buffer;
use crate::net::{Incoming, ServerTls, Stream};
use crate::resp::{ProtocolError, RequestLimits, RequestScanner, Value};

/// Rounds of reading and dispatching in one turn, after which other clients get theirs.
const ROUNDS_PER_TURN: usize = 2;
const REQUESTS_PER_ROUND: usize = 2048;
/// How long a client gets to notice the end before its unread input makes the kernel reset the connection.
const LINGER: Duration = Duration::from_millis(500);

/// Enough to authenticate with, as in Redis.
const BEFORE_AUTH: RequestLimits = RequestLimits { arguments: 10, bulk: 16 * 1024, size: 64 * 1024, inline: 16 * 1024 };

const PROTECTED: &str = "DENIED ringway serves only local clients while the default user has no password. \
                         Set one under `users`, or set `protected_mode: false`";

pub fn spawn(worker: &Rc<Worker>, id: u64, incoming: Incoming, tls: Option<ServerTls>, over_limit: bool) {
    worker.set_time(Instant::now());
    let session = Session::new(worker, id, incoming.peer(), incoming.local());
    let config = worker.settings().config.clone();
    let exposed = config.protected_mode && !incoming.is_local() && session.account().is_some();
    if over_limit || exposed {
        worker.counters.count(Event::ClientRefused);
        session.push_value(&Value::error(if over_limit { "ERR max number of clients reached" } else { PROTECTED }));
        session.end(Ending::AfterReplies);
    }
    worker.sessions.borrow_mut().insert(id, session.clone());
    // The rare and large parts are boxed, so that an idle client's task stays small.
    let opening = Box::pin(async move { incoming.open(tls.as_ref(), config.keepalive).await });
    let registration = Registration(session);
    tokio::task::spawn_local(async move {
        let session = &registration.0;
        let served = async {
            let mut connection = Connection::new(session, opening.await?);
            session.set_waker(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
            poll_fn(|cx| connection.poll(cx)).await?;
            if session.ending() != Ending::Now {
                Box::pin(timeout(LINGER, connection.linger())).await??;
            }
            io::Result::Ok(())
        };
        if let Err(error) = served.await {
            tracing::debug!(client = %session.peer, %error, "a client's connection ended");
        }
    });
}

/// Takes the session off its worker however its task ends.
struct Registration(Rc<Session>);

impl Drop for Registration {
    fn drop(&mut self) {
        let (session, worker) = (&self.0, &self.0.worker);
        session.end(Ending::Now);
        worker.sessions.borrow_mut().remove(&session.id);
        worker.mailbox().clients.fetch_sub(1, Relaxed);
        if !worker.proxy.stop.is_cancelled() {
            commands::leave_modes(session);
        }
        if worker.draining.get() {
            worker.gate.notify();
        }
    }
}

/// Why no more requests were dispatched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    NeedsInput,
    NeedsRoom,
    Waits,
}

struct Connection<'a> {
    session: &'a Rc<Session>,
    stream: Stream,
    input: Buffer,
    scanner: RequestScanner,
    /// TLS may hold back part of what it was given.
    unflushed: bool,
}

impl<'a> Connection<'a> {
    fn new(session: &'a Rc<Session>, stream: Stream) -> Self {
        Self { session, stream, input: Buffer::default(), scanner: RequestScanner::default(), unflushed: false }
    }

    fn poll(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let session = self.session;
        session.set_awake(true);
        let mut rounds = 0;
        while session.ending() != Ending::Now {
            let stop = self.dispatch();
            let stalled = self.write(cx)?.is_pending();
            if !stalled && self.is_done(stop) {
                break;
            }
            let more = (stop == Stop::NeedsRoom && self.has_room())
                || (self.wants_input(stop, stalled) && self.read(cx)?.is_ready());
            rounds += 1;
            if more && rounds > ROUNDS_PER_TURN {
                // Polling this once has the task woken after the runtime has looked for other work.
                let _ = pin!(tokio::task::yield_now()).poll(cx);
                return Poll::Pending;
            }
            if !more {
                session.unread.set(self.input.len());
                session.set_awake(false);
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn dispatch(&mut self) -> Stop {
        let (session, worker) = (self.session, &self.session.worker);
        if self.input.is_empty() {
            return Stop::NeedsInput;
        }
        worker.set_time(Instant::now());
        session.active_at.set(worker.now());
        let (routes, settings) = (worker.routes(), worker.settings());
        let mut rest = self.input.bytes();
        let (mut burst, mut taken) = (Burst::new(session, &routes, &settings.knowledge.table), 0);
        let stop = loop {
            if session.activity.get() != Activity::Pipelining || session.paused.get() || session.ending() != Ending::No
            {
                break Stop::Waits;
            }
            if taken == REQUESTS_PER_ROUND || !self.has_room() {
                break Stop::NeedsRoom;
            }
            let authenticated = session.is_plain() || session.account.borrow().is_some();
            match self.scanner.scan(rest, if authenticated { &settings.request_limits } else { &BEFORE_AUTH }) {
                Ok(Some(len)) => {
                    let request = self.scanner.request(rest);
                    // Redis answers an empty request with silence.
                    if !request.is_empty() && burst.dispatch(request, rest) == Dispatched::Later {
                        break Stop::Waits;
                    }
                    self.scanner.reset();
                    rest = &rest[len..];
                    taken += 1;
                }
                Ok(None) => break Stop::NeedsInput,
                Err(error) => reject(session, error, authenticated),
            }
        };
        drop(burst);
        self.input.consume(self.input.len() - rest.len());
        session.unread.set(self.input.len());
        session.outbox.borrow_mut().end_burst();
        stop
    }

    #[inline]
    fn has_room(&self) -> bool {
        let outbox = self.session.outbox.borrow();
        outbox.has_room() && (outbox.size() < BEFORE_AUTH.size || self.session.account.borrow().is_some())
    }

    /// Pending while the client is not taking what is there for it.
    fn write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let mut outbox = self.session.outbox.borrow_mut();
        while !outbox.writable().is_empty() {
            let len = std::task::ready!(Pin::new(&mut self.stream).poll_write(cx, outbox.writable()))?;
            outbox.wrote(len);
            self.session.worker.counters.add(Event::BytesOut, len);
            self.session.stuck_since.set(None);
            self.unflushed = true;
        }
        if self.unflushed {
            std::task::ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    /// A client that waits on nodes is not read. One that is blocked is, to see it leave; and so is one that has not
    /// read its replies, since many libraries write a whole pipeline first.
    fn wants_input(&self, stop: Stop, stalled: bool) -> bool {
        let session = self.session;
        let blocked = session.activity.get() == Activity::Blocked;
        if session.hung_up.get() || (!blocked && (session.ending() != Ending::No || self.is_drained())) {
            return false;
        }
        if stop == Stop::NeedsInput {
            return true;
        }
        let limit = match *session.account.borrow() {
            Some(_) => session.worker.settings().config.limits.input_buffer,
            None => BEFORE_AUTH.size,
        };
        if self.input.len() >= limit && (stalled || blocked) && session.stuck_since.get().is_none() {
            session.stuck_since.set(Some(session.worker.now()));
        }
        (stalled || blocked) && self.input.len() < limit
    }

    fn read(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let len = std::task::ready!(self.input.poll_fill(&mut self.stream, cx))?;
        self.session.worker.counters.add(Event::BytesIn, len);
        if len == 0 {
            self.session.hung_up.set(true);
            self.session.notify();
        }
        Poll::Ready(Ok(()))
    }

    /// The proxy is stopping, and the client is not in the middle of a request or a transaction.
    fn is_drained(&self) -> bool {
        let session = self.session;
        session.worker.draining.get()
            && self.input.is_empty()
            && !session.state.in_transaction()
            && session.last_command.get().is_some()
    }

    fn is_done(&self, stop: Stop) -> bool {
        let session = self.session;
        let no_more = session.ending() != Ending::No
            || (stop == Stop::NeedsInput && (session.hung_up.get() || self.is_drained()));
        no_more && session.activity.get() == Activity::Pipelining && session.outbox.borrow().is_empty()
    }

    /// Closing a socket that has unread input resets it, which can destroy the replies that are still on their way.
    async fn linger(&mut self) -> io::Result<()> {
        self.stream.shutdown().await?;
        while poll_fn(|cx| self.input.poll_fill(&mut self.stream, cx)).await? > 0 {
            self.input.clear();
        }
        Ok(())
    }
}

#[cold]
fn reject(session: &Session, error: ProtocolError, authenticated: bool) {
    let text = match (error, authenticated) {
        (ProtocolError::ArgumentCount, false) => "unauthenticated multibulk length".into(),
        (ProtocolError::BulkLength | ProtocolError::TooLarge, false) => "unauthenticated bulk length".into(),
        (error, _) => error.to_string(),
    };
    tracing::debug!(client = %session.peer, %error, "closing a client that broke the protocol");
    session.worker.counters.count(Event::ProtocolError);
    session.push_value(&Value::error(format!("ERR Protocol error: {text}")));
    session.end(Ending::AfterReplies);
}
