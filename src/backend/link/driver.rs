//! The task behind a link: it connects, writes batches, and hands out replies.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use tokio::io::AsyncWrite;
use tokio::time::Sleep;

use super::pace::Stopwatch;
use super::pipeline::Pipeline;
use super::{Link, Owner, Purpose};
use crate::backend::upstream::Connected;
use crate::buffer::{Buffer, WRITE_TURN};
use crate::error::{Error, LinkError};
use crate::net::{Stream, give_way};
use crate::resp::{Frame, ReplyScanner};

/// Reads in one turn, after which the sessions get theirs.
const READS_PER_TURN: usize = 4;

type Cause = Arc<str>;

pub async fn run<O: Owner>(link: Rc<Link<O>>) {
    let cause = loop {
        let Connected { stream, id, generation } = match connect(&link).await {
            Ok(connected) => connected,
            Err(cause) => break cause,
        };
        link.id.set(Some(id.client));
        let watcher = tokio::task::spawn_local(close_when_superseded(link.clone(), generation));
        let (cause, pipeline) = {
            let mut driver = Driver::new(&link, stream);
            let cause = poll_fn(|cx| driver.poll(cx)).await;
            (cause, driver.pipeline)
        };
        watcher.abort();
        link.id.set(None);
        link.asleep.set(false);
        if !link.is_closed() {
            tracing::debug!(node = %link.upstream.name(), %cause, "a link was lost");
            link.upstream.suspect();
        }
        if !pipeline.is_empty() && link.purpose != Purpose::Feed {
            link.upstream.abandon(id, link.carries_commands() && !link.is_disowned.get());
        }
        if link.purpose != Purpose::Shared {
            link.close(&cause);
        }
        fail_in_flight(&link, pipeline, &cause);
        if link.is_closed() || link.queued.borrow().is_empty() {
            break cause;
        }
    };
    link.close(&cause);
    link.owner.deliveries_begin(Instant::now());
    let error = link.upstream.not_sent(cause).into();
    link.queued.take().drain(|waiter, request, _| link.owner.deliver(waiter, request, Err(&error)));
    link.owner.deliveries_end();
    link.barriers.take();
    link.owner.closed();
}

async fn connect<O: Owner>(link: &Link<O>) -> Result<Connected, Cause> {
    // Boxed, because the handshake's state is large and the task outlives it by far.
    let mut connecting = Box::pin(async {
        let Some(sponsor) = link.owner.sponsor() else {
            return link.upstream.connect_link(link.protocol, link.db, "").await;
        };
        let vouching = sponsor.vouch();
        let connected = link.upstream.connect_link(link.protocol, link.db, sponsor.name_ending()).await?;
        let vouched = tokio::time::timeout(link.upstream.timeout(), vouching).await;
        vouched.unwrap_or_else(|_| Err("the other proxies there could not be met in time".into())).map(|()| connected)
    });
    poll_fn(|cx| {
        link.driver.borrow_mut().clone_from(cx.waker());
        let closed = link.closed.borrow().clone();
        closed.map_or_else(|| connecting.as_mut().poll(cx), |cause| Poll::Ready(Err(cause)))
    })
    .await
}

async fn close_when_superseded<O: Owner>(link: Rc<Link<O>>, generation: u64) {
    link.upstream.superseded(generation).await;
    link.close("its server has been replaced, or is no longer a primary");
}

fn fail_in_flight<O: Owner>(link: &Link<O>, pipeline: Pipeline<O::Waiter>, cause: &Cause) {
    let not_sent = Error::from(link.upstream.not_sent(cause.clone()));
    let maybe_ran = LinkError::MaybeRan { node: link.upstream.name().clone(), cause: cause.clone() }.into();
    link.in_flight_size.set(0);
    link.owner.deliveries_begin(Instant::now());
    pipeline.abandon(|waiter, request, may_have_run| {
        link.owner.deliver(waiter, request, Err(if may_have_run { &maybe_ran } else { &not_sent }));
    });
    link.owner.deliveries_end();
    link.settle(0);
}

struct Driver<'a, O: Owner> {
    link: &'a Link<O>,
    stream: Stream,
    pipeline: Pipeline<O::Waiter>,
    input: Buffer,
    scanner: ReplyScanner,
    /// TLS may hold back part of what it was given.
    unflushed: bool,
    /// The killing of another link to the node, which this one's requests wait for.
    clearing: Option<LocalBoxFuture<'a, Result<(), Cause>>>,
    /// It has put its write off once.
    has_waited: bool,
    /// When the oldest request last got anywhere.
    progress: Instant,
    /// Only a shared link has one.
    stopwatch: Option<Stopwatch>,
    /// One timer serves every request: it is set again only when it has fired.
    timer: Pin<Box<Sleep>>,
    /// The patience with which the timer was set, if it is running.
    armed: Option<Duration>,
}

impl<'a, O: Owner> Driver<'a, O> {
    fn new(link: &'a Link<O>, stream: Stream) -> Self {
        Self {
            link,
            stream,
            pipeline: Pipeline::default(),
            input: Buffer::default(),
            scanner: ReplyScanner::default(),
            unflushed: false,
            clearing: None,
            has_waited: false,
            progress: Instant::now(),
            stopwatch: (link.purpose == Purpose::Shared).then(Stopwatch::default),
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
            armed: None,
        }
    }

    /// Ready with the reason once the connection is of no more use.
    fn poll(&mut self, cx: &mut Context) -> Poll<Cause> {
        self.link.asleep.set(false);
        // Reading comes first, so that nothing is written to a node that is already known to have hung up.
        let had_requests = !self.link.queued.borrow().is_empty();
        let read = self.check_open().and_then(|()| self.read(cx));
        // Replies come in among the clients' requests. One write for all of those beats one now and one behind them.
        self.has_waited = had_requests && read == Ok(true) && !self.has_waited;
        if self.has_waited {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let turn = read.and_then(|_| self.write(cx));
        self.link.owner.deliveries_end();
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.set_in_flight(self.pipeline.len());
        }
        match turn.and_then(|()| self.check_timeout(cx)) {
            Ok(()) => Poll::Pending,
            Err(cause) => Poll::Ready(cause),
        }
    }

    fn check_open(&self) -> Result<(), Cause> {
        self.link.closed.borrow().clone().map_or(Ok(()), Err)
    }

    /// Returns whether anything has come.
    fn read(&mut self, cx: &mut Context) -> Result<bool, Cause> {
        for reads in 0..READS_PER_TURN {
            match self.stream.poll_fill(&mut self.input, cx) {
                Poll::Pending => return Ok(reads > 0),
                Poll::Ready(Ok(0)) => return Err("it closed the connection".into()),
                Poll::Ready(Ok(_)) => self.deliver()?,
                Poll::Ready(Err(error)) => return Err(error.to_string().into()),
            }
        }
        give_way(cx);
        Ok(true)
    }

    fn deliver(&mut self) -> Result<(), Cause> {
        let (link, now) = (self.link, Instant::now());
        self.progress = now;
        link.owner.deliveries_begin(now);
        let (scanner, pipeline) = (&mut self.scanner, &mut self.pipeline);
        let delivered = self.input.serve(|input| {
            let mut rest = input;
            let delivered = hand_out(link, scanner, pipeline, &mut rest);
            (input.len() - rest.len(), delivered)
        });
        self.pipeline.forget_answered();
        link.settle(self.pipeline.len());
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.answered(link.settled.get(), now);
        }
        delivered
    }

    /// Pending while the node may still run commands that were given up on another link.
    fn poll_clearance(&mut self, cx: &mut Context) -> Poll<Result<(), Cause>> {
        let link = self.link;
        if self.clearing.is_none() && link.upstream.may_run_late() && link.carries_commands() {
            self.clearing = Some(Box::pin(link.upstream.clear_the_way()));
        }
        let Some(clearing) = &mut self.clearing else { return Poll::Ready(Ok(())) };
        let cleared = std::task::ready!(clearing.as_mut().poll(cx));
        self.clearing = None;
        // The replies that are on their way are still good, and the next of them brings another try.
        if cleared.is_err() && !self.pipeline.is_empty() { Poll::Pending } else { Poll::Ready(cleared) }
    }

    fn admit(&mut self) {
        let mut queued = self.link.queued.borrow_mut();
        if self.pipeline.is_empty() {
            self.progress = Instant::now();
        }
        self.link.admitted.update(|count| count + queued.len() as u64);
        if let Some(stopwatch) = &mut self.stopwatch {
            let now = || if self.pipeline.is_empty() { self.progress } else { Instant::now() };
            stopwatch.sent(self.link.admitted.get(), now);
        }
        self.pipeline.admit(&mut queued);
    }

    fn write(&mut self, cx: &mut Context) -> Result<(), Cause> {
        if !self.link.queued.borrow().is_empty() && self.poll_clearance(cx)?.is_ready() {
            self.admit();
        }
        self.link.asleep.set(true);
        self.link.in_flight_size.set(self.pipeline.size());
        let at_first = self.pipeline.unwritten();
        while self.pipeline.unwritten() > 0 {
            if at_first - self.pipeline.unwritten() >= WRITE_TURN {
                give_way(cx);
                return Ok(());
            }
            let (bytes, written) = self.pipeline.bytes();
            let Poll::Ready(wrote) = bytes.poll_write(written, &mut self.stream, cx) else { return Ok(()) };
            let len = wrote.map_err(|error| error.to_string())?;
            self.unflushed = true;
            if self.pipeline.wrote(len) && len < at_first {
                self.progress = Instant::now();
            }
        }
        if self.unflushed
            && let Poll::Ready(flushed) = Pin::new(&mut self.stream).poll_flush(cx)
        {
            self.unflushed = false;
            flushed.map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    fn check_timeout(&mut self, cx: &mut Context) -> Result<(), Cause> {
        let Some(patience) = self.link.patience.get().filter(|_| !self.pipeline.is_empty()) else { return Ok(()) };
        while self.armed != Some(patience) || self.timer.as_mut().poll(cx).is_ready() {
            let timeout = self.link.upstream.timeout();
            let Some(deadline) = self.progress.checked_add(timeout.saturating_add(patience)) else { return Ok(()) };
            if Instant::now() >= deadline {
                return Err(format!("timed out after {timeout:?}").into());
            }
            self.timer.as_mut().reset(deadline.into());
            self.armed = Some(patience);
        }
        Ok(())
    }
}

/// Takes the whole replies off the front of `input`.
#[inline(never)]
fn hand_out<O: Owner>(
    link: &Link<O>,
    scanner: &mut ReplyScanner,
    pipeline: &mut Pipeline<O::Waiter>,
    input: &mut &[u8],
) -> Result<(), Cause> {
    while let Some(len) = scanner.scan(input).map_err(|error| error.to_string())? {
        let reply = Frame::new(&input[..len]);
        *input = &input[len..];
        if if link.purpose == Purpose::Feed { is_news(reply) } else { reply.is_push() } {
            link.owner.push(reply);
            continue;
        }
        pipeline
            .answer(reply, |waiter, request, answer| link.owner.deliver_in_place(waiter, request, answer))
            .map_err(|_| "it sent a reply that no request accounts for")?;
    }
    Ok(())
}

/// On a feed, a confirmation is a reply, and a line of `MONITOR` is not.
fn is_news(frame: Frame) -> bool {
    let is_confirmation = || frame.item(0).and_then(|kind| kind.bytes()).is_some_and(|it| it.ends_with(b"subscribe"));
    matches!(frame.raw(), [b'+', b'0'..=b'9', ..]) || (frame.is_push() && !is_confirmation())
}
