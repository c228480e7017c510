//! The task that serves one client: it reads requests, has them dispatched, and writes the replies.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::dispatch::{Burst, Dispatched};
use super::worker::Worker;
use crate::backend::pace;
use crate::buffer::Buffer;
use crate::error::{Error, Limit, Usage};
use crate::exec::{Counters, Event, Executor};
use crate::net::{Incoming, ServerTls, Stream, give_way};
use crate::resp::{ProtocolError, RequestLimits, RequestScanner};
use crate::session::{Activity, Client, Ending, Rest, Session};

/// Rounds of reading and dispatching in one turn, after which other clients get theirs.
const ROUNDS_PER_TURN: usize = 2;
const REQUESTS_PER_ROUND: usize = 2048;
/// How long a client gets to notice the end before its unread input makes the kernel reset the connection.
const LINGER: Duration = Duration::from_millis(500);

/// Enough to authenticate with, as in Redis.
const BEFORE_AUTH: RequestLimits = RequestLimits { arguments: 10, bulk: 16 * 1024, size: 64 * 1024, inline: 16 * 1024 };

pub fn spawn(worker: &Rc<Worker>, id: u64, incoming: Incoming, tls: Option<ServerTls>, over_limit: bool) {
    let (books, policy) = (&worker.executor.books, worker.executor.policy());
    books.clock.set(Instant::now());
    let session = Session { db: policy.settings.database, account: policy.accounts.anonymous(), ..Session::default() };
    let is_exposed = session.account.as_ref().is_some_and(|user| !policy.accounts.is_open(user, incoming.is_local()));
    let client = Rc::new(Client::new(id, incoming.peer(), incoming.local(), session, books.clock.now()));
    client.set_limits(&policy.settings.limits);
    client.draining.set(worker.is_draining.get());
    if over_limit || is_exposed {
        books.counters.count(Event::ClientRefused);
        turn_away(&client, if over_limit { Limit::Clients.into() } else { Error::ProtectedMode });
    }
    worker.executor.clients.add(client.clone());
    let keepalive = policy.settings.keepalive;
    // The rare and large parts are boxed, so that an idle client's task stays small.
    let opening = Box::pin(async move { incoming.open(tls.as_ref(), keepalive).await });
    let registration = Registration(worker.clone(), client);
    tokio::task::spawn_local(async move {
        let Registration(worker, client) = &registration;
        let served = async {
            let stream = opening.await?;
            client.stream.replace(Some(stream));
            let mut connection = Connection { worker, client, input: Buffer::default(), scanner: None };
            client.waker.replace(Some(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await));
            poll_fn(|cx| connection.poll(cx)).await?;
            if client.ending() != Ending::Now {
                Box::pin(timeout(LINGER, connection.linger())).await??;
            }
            io::Result::Ok(())
        };
        if let Err(error) = served.await {
            tracing::debug!(client = %client.peer, %error, "a client's connection ended");
        }
    });
}

/// Takes the client off its worker however its task ends.
struct Registration(Rc<Worker>, Rc<Client>);

impl Drop for Registration {
    fn drop(&mut self) {
        let (Self(worker, client), executor) = (&*self, &self.0.executor);
        if let Some((limit, bytes)) = client.shed_for.get() {
            tracing::warn!(client = %client.peer, bytes, "closing a client that has passed {limit}");
            executor.books.counters.count(Event::ClientShed);
        }
        client.end(Ending::Now);
        client.stream.take();
        executor.clients.remove(client.id);
        worker.load().clients.fetch_sub(1, Relaxed);
        if !worker.stop.is_cancelled() {
            executor.leave_modes(client);
        }
        if worker.is_draining.get() {
            executor.books.gate.notify();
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
    worker: &'a Worker,
    client: &'a Rc<Client>,
    input: Buffer,
    scanner: Option<Box<RequestScanner>>,
}

impl Connection<'_> {
    fn poll(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let client = self.client;
        client.rest.set(Rest::Awake);
        let mut rounds = 0;
        while client.ending() != Ending::Now {
            let stop = self.dispatch();
            let stalled = self.worker.executor.books.courier.write(client, cx)?.is_pending();
            if !stalled && self.is_done(stop) {
                break;
            }
            let more = (stop == Stop::NeedsRoom && room(client) > 0)
                || (self.wants_input(stop, stalled) && self.read(cx)?.is_ready());
            rounds += 1;
            if more && rounds > ROUNDS_PER_TURN {
                give_way(cx);
                return Poll::Pending;
            }
            if !more {
                let goes_on = client.ending() == Ending::No && !client.hung_up.get() && !client.draining.get();
                let only_listens = stop == Stop::NeedsInput && !stalled && goes_on;
                client.unread.set(self.input.len());
                client.rest.set(if only_listens { Rest::Listening } else { Rest::Asleep });
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn dispatch(&mut self) -> Stop {
        let (client, executor) = (self.client, &self.worker.executor);
        if self.input.is_empty() {
            return Stop::NeedsInput;
        }
        executor.books.clock.set(Instant::now());
        let (now, bustle) = (executor.books.clock.now(), &self.worker.bustle);
        bustle.note(client.active_at.replace(now), now);
        pace::set_clients(bustle.clients());
        let mut scanner = self.scanner.take().or_else(|| self.worker.spare_scanner.take()).unwrap_or_default();
        let stop = self.input.serve(|input| take_requests(executor, client, &mut scanner, input));
        if self.input.is_empty() {
            self.worker.spare_scanner.set(Some(scanner));
        } else {
            self.scanner = Some(scanner);
        }
        client.unread.set(self.input.len());
        client.outbox.borrow_mut().end_burst();
        stop
    }

    /// A client that waits on nodes is not read. One that is blocked is, to see it leave; and so is one that has not
    /// read its replies, since many libraries write a whole pipeline first.
    fn wants_input(&self, stop: Stop, stalled: bool) -> bool {
        let client = self.client;
        let blocked = client.activity.get() == Activity::Blocked;
        if client.hung_up.get() || (!blocked && (client.ending() != Ending::No || self.is_drained())) {
            return false;
        }
        if stop == Stop::NeedsInput {
            return true;
        }
        let limit = match client.session.borrow().account {
            Some(_) => self.worker.executor.policy().settings.limits.input_buffer,
            None => BEFORE_AUTH.size,
        };
        if self.input.len() >= limit && (stalled || blocked) && client.stuck_since.get().is_none() {
            client.stuck_since.set(Some(self.worker.executor.books.clock.now()));
        }
        (stalled || blocked) && self.input.len() < limit
    }

    fn read(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let fill = |stream: &mut Stream| stream.poll_fill(&mut self.input, cx);
        let len = std::task::ready!(self.client.stream.borrow_mut().as_mut().map_or(Poll::Ready(Ok(0)), fill))?;
        self.worker.executor.books.counters.add(Event::BytesIn, len);
        let (executor, limit) = (&self.worker.executor, self.worker.executor.policy().settings.limits.memory);
        if self.worker.memory.is_due_after(len, limit) {
            self.client.unread.set(self.input.len());
            self.worker.memory.enforce(&executor.clients, &executor.router.all_links(), limit);
        }
        if len == 0 {
            self.client.hung_up.set(true);
            self.client.notify();
        }
        Poll::Ready(Ok(()))
    }

    /// The proxy is stopping, and the client is not in the middle of a request or a transaction.
    fn is_drained(&self) -> bool {
        let client = self.client;
        client.draining.get()
            && self.input.is_empty()
            && client.session.borrow().queue.is_none()
            && client.last_command.get().is_some()
    }

    fn is_done(&self, stop: Stop) -> bool {
        let client = self.client;
        let no_more =
            client.ending() != Ending::No || (stop == Stop::NeedsInput && (client.hung_up.get() || self.is_drained()));
        no_more && client.activity.get() == Activity::Pipelining && client.outbox.borrow().is_empty()
    }

    /// Closing a socket that has unread input resets it, which can destroy the replies that are still on their way.
    async fn linger(&mut self) -> io::Result<()> {
        let Some(mut stream) = self.client.stream.take() else { return Ok(()) };
        stream.shutdown().await?;
        while poll_fn(|cx| stream.poll_fill(&mut self.input, cx)).await? > 0 {
            self.input.clear();
        }
        Ok(())
    }
}

/// Returns how much of `input` it has dispatched.
#[inline(never)]
fn take_requests(
    executor: &Rc<Executor>,
    client: &Rc<Client>,
    scanner: &mut RequestScanner,
    input: &[u8],
) -> (usize, Stop) {
    let (routes, policy) = (executor.router.routes(), executor.policy());
    let (mut burst, mut rest, mut taken, mut room_left) = (Burst::new(executor, client, &routes, &policy), input, 0, 0);
    let stop = loop {
        // Nothing about the client changes while its commands only join a run.
        if burst.unsent() == 0 {
            if client.activity.get() != Activity::Pipelining || client.is_paused() || client.ending() != Ending::No {
                break Stop::Waits;
            }
            room_left = room(client).min(REQUESTS_PER_ROUND - taken);
        }
        if room_left == 0 {
            break Stop::NeedsRoom;
        }
        let authenticated = burst.is_logged_in();
        match scanner.scan(rest, if authenticated { &policy.request_limits } else { &BEFORE_AUTH }) {
            Ok(Some(len)) => {
                let request = scanner.request(rest);
                // Redis answers an empty request with silence.
                if !request.is_empty() && burst.dispatch(request, rest) == Dispatched::Later {
                    break Stop::Waits;
                }
                scanner.reset();
                (rest, taken, room_left) = (&rest[len..], taken + 1, room_left - 1);
            }
            Ok(None) => break Stop::NeedsInput,
            Err(error) => {
                burst.flush();
                reject(client, &executor.books.counters, error, authenticated);
            }
        }
    };
    (input.len() - rest.len(), stop)
}

/// How many more requests may be taken from a client.
#[inline]
fn room(client: &Client) -> usize {
    let outbox = client.outbox.borrow();
    if outbox.size() < BEFORE_AUTH.size || client.session.borrow().account.is_some() { outbox.room() } else { 0 }
}

#[cold]
fn reject(client: &Client, counters: &Counters, error: ProtocolError, authenticated: bool) {
    tracing::debug!(client = %client.peer, %error, "closing a client that broke the protocol");
    counters.count(Event::ProtocolError);
    let mistake = match (error, authenticated) {
        (ProtocolError::ArgumentCount, false) => Usage::TooLongBeforeLogin("multibulk"),
        (ProtocolError::BulkLength | ProtocolError::TooLarge, false) => Usage::TooLongBeforeLogin("bulk"),
        (error, _) => Usage::Protocol(error),
    };
    turn_away(client, mistake.into());
}

fn turn_away(client: &Client, error: Error) {
    client.push(&client.encode(&error.into()));
    client.end(Ending::AfterReplies);
}
