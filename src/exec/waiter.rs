//! The way back: from a reply on a shared link to whoever waits for it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use futures_util::future::LocalBoxFuture;
use smallvec::smallvec;

use super::pending::{Books, Pending};
use super::slow_keys::SlowKeys;
use super::slowlog::loggable;
use crate::backend::{Callback, Link, Owner, Sponsor, Tally, reply_channel};
use crate::error::{Error, Result};
use crate::plan::PerNode;
use crate::resp::{Frame, Reply};
use crate::session::Pause;

pub type SharedLink = Link<ReplyRouter>;

/// What a node said, which may be an error reply, or why it said nothing.
pub type Answer<'a> = Result<Frame<'a>, &'a Error>;

/// Makes the client's reply from the answers to a command's parts, in their order.
pub type Finish = Box<dyn FnOnce(&[Answer]) -> Result>;

/// The tag has a word of its own. Hidden in a `Pending`, it makes each move a patchwork that stalls the processor.
#[repr(u64)]
pub enum Waiter {
    Nobody,
    /// The reply goes to the client as it is.
    Client(Pending),
    /// The reply is that to this part of a command.
    Part(Rc<Gathering>, usize),
    /// With the time at which the request was sent.
    Callback(Callback, u64),
    /// The reply may not be the end of the command.
    Attempt(Box<Attempt>),
    /// It stands in for other waiters, or for none.
    Tap(Tap),
}

type Tap = Box<dyn FnOnce(&ReplyRouter, &[u8], Answer)>;

/// A command whose client's later ones wait, in case the reply calls for more.
pub struct Attempt {
    pub pending: Pending,
    pub pause: Pause,
    pub then: Box<dyn FnOnce(Answer) -> Next>,
}

pub enum Next {
    Reply(Result),
    Steps(LocalBoxFuture<'static, Result>),
}

impl Waiter {
    /// The client's command that it is for.
    #[inline]
    pub fn pending(&self) -> Option<&Pending> {
        match self {
            Self::Client(pending) => Some(pending),
            Self::Part(gathering, _) => Some(&gathering.pending),
            Self::Attempt(attempt) => Some(&attempt.pending),
            Self::Nobody | Self::Callback(..) | Self::Tap(_) => None,
        }
    }
}

impl Attempt {
    fn take(self, request: &[u8], answer: Answer, books: &Rc<Books>) {
        let Self { pending, pause, then } = self;
        match then(answer) {
            Next::Reply(result) => books.finish_with(pending, request, result),
            Next::Steps(steps) => {
                let (books, request) = (books.clone(), loggable(request));
                tokio::task::spawn_local(async move {
                    let result = steps.await;
                    books.clock.set(Instant::now());
                    books.finish_with(pending, &request, result);
                    drop(pause);
                });
            }
        }
    }
}

/// Each part's waiter holds one reference, so the last to be answered finds itself the only owner.
pub struct Gathering {
    answers: RefCell<PerNode<Result<Reply, Box<Error>>>>,
    request: Vec<u8>,
    finish: Finish,
    pending: Pending,
}

impl Gathering {
    /// The waiters of a command's parts. `request` is for the slow log.
    pub fn waiters(parts: usize, request: Vec<u8>, finish: Finish, pending: Pending) -> impl Iterator<Item = Waiter> {
        let gathering =
            Rc::new(Self { answers: RefCell::new(smallvec![Ok(Reply::default()); parts]), request, finish, pending });
        std::iter::repeat_n(gathering, parts).enumerate().map(|(index, gathering)| Waiter::Part(gathering, index))
    }

    fn take(self: Rc<Self>, index: usize, answer: Answer, books: &Books) {
        match Rc::try_unwrap(self) {
            Err(shared) => {
                shared.answers.borrow_mut()[index] = answer.map(Frame::to_reply).map_err(|error| error.clone().into());
            }
            Ok(Self { answers, request, finish, pending }) => {
                let kept = answers.into_inner();
                let mut answers: PerNode<Answer> =
                    kept.iter().map(|kept| kept.as_ref().map(Reply::frame).map_err(|error| &**error)).collect();
                answers[index] = answer;
                books.finish_with(pending, &request, finish(&answers));
            }
        }
    }
}

/// The owner of a worker's shared links to one node.
#[derive(Clone)]
pub struct ReplyRouter {
    pub books: Rc<Books>,
    pub tally: Rc<RefCell<Tally>>,
    pub slow_keys: Rc<SlowKeys>,
    pub sponsor: Rc<dyn Sponsor>,
}

impl ReplyRouter {
    #[inline(never)]
    pub fn pass_on(&self, waiter: Waiter, request: &[u8], answer: Answer) {
        waiter.pending().into_iter().for_each(|pending| self.count(pending, answer));
        match waiter {
            Waiter::Client(pending) => self.books.answer(pending, request, answer),
            Waiter::Part(gathering, index) => gathering.take(index, answer, &self.books),
            Waiter::Attempt(attempt) => attempt.take(request, answer, &self.books),
            Waiter::Callback(callback, sent) => {
                self.tally.borrow_mut().add(self.books.clock.now().saturating_sub(sent), has_failed(answer));
                callback(answer);
            }
            Waiter::Tap(tap) => tap(self, request, answer),
            Waiter::Nobody => {}
        }
    }

    #[inline(always)]
    fn count(&self, pending: &Pending, answer: Answer) {
        let micros = self.books.since(pending.started);
        self.tally.borrow_mut().add(micros, has_failed(answer));
        self.slow_keys.consider(pending.admitted.check(), micros);
    }
}

#[inline(always)]
fn has_failed(answer: Answer) -> bool {
    !answer.is_ok_and(|reply| reply.kind() != b'-')
}

impl Owner for ReplyRouter {
    type Waiter = Waiter;

    fn deliveries_begin(&self, now: Instant) {
        self.books.clock.set(now);
        self.books.courier.collect();
    }

    fn deliveries_end(&self) {
        self.books.courier.deliver();
    }

    fn deliver(&self, waiter: Waiter, request: &[u8], answer: Answer) {
        self.pass_on(waiter, request, answer);
    }

    #[inline(always)]
    fn deliver_in_place(&self, waiter: &mut Option<Waiter>, request: &[u8], answer: Answer) {
        if let (Some(Waiter::Client(pending)), Ok(reply)) = (&mut *waiter, answer) {
            self.count(pending, answer);
            self.books.finish_in_place(pending, request, reply);
        } else if let Some(waiter) = waiter.take() {
            self.pass_on(waiter, request, answer);
        }
    }

    fn push(&self, _: Frame) {}

    fn sponsor(&self) -> Option<&dyn Sponsor> {
        Some(&*self.sponsor)
    }

    fn closed(&self) {}
}

/// Sends at once, and resolves to the last reply, which may be an error reply.
pub fn exchange(link: &SharedLink, requests: &[u8], skip: usize) -> impl Future<Output = Result<Reply>> + use<> {
    let (callback, reply) = reply_channel();
    link.send(requests, skip, Waiter::Callback(callback, link.owner().books.clock.now()));
    reply
}
