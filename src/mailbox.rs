//! Reaching one part of every worker from another thread.

use std::future::ready;
use std::rc::Rc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

const MAX_JOBS: usize = 64 * 1024;

type Job<T> = Box<dyn FnOnce(&Rc<T>) + Send>;

/// A mailbox on each worker, whose jobs are given that worker's `T` and nothing else.
pub struct Mailboxes<T>(Vec<Mailbox<T>>);

struct Mailbox<T> {
    jobs: mpsc::Sender<Job<T>>,
    /// Until its worker takes it.
    inbox: Mutex<Option<mpsc::Receiver<Job<T>>>>,
}

impl<T: 'static> Mailboxes<T> {
    pub fn new(workers: usize) -> Self {
        let mailbox = |(jobs, inbox)| Mailbox { jobs, inbox: Mutex::new(Some(inbox)) };
        Self((0..workers).map(|_| mailbox(mpsc::channel(MAX_JOBS))).collect())
    }

    pub fn workers(&self) -> usize {
        self.0.len()
    }

    /// Runs a worker's jobs, in the order in which they were posted. Called once, on that worker's thread.
    pub fn serve(&self, worker: usize, part: Rc<T>) {
        let Some(mut inbox) = self.0[worker].inbox.lock().take() else { return };
        tokio::task::spawn_local(async move {
            while let Some(job) = inbox.recv().await {
                job(&part);
            }
        });
    }

    /// Returns false if the worker is too far behind to take the job.
    pub fn try_post(&self, worker: usize, job: impl FnOnce(&Rc<T>) + Send + 'static) -> bool {
        self.0[worker].jobs.try_send(Box::new(job)).is_ok()
    }

    /// Returns false if the worker has stopped.
    pub async fn post(&self, worker: usize, job: impl FnOnce(&Rc<T>) + Send + 'static) -> bool {
        self.0[worker].jobs.send(Box::new(job)).await.is_ok()
    }

    /// Calls `work` on every worker, and waits for the futures that it returns.
    pub async fn await_each<R, F>(&self, work: impl Fn(&Rc<T>) -> F + Clone + Send + 'static) -> Vec<R>
    where
        R: Send + 'static,
        F: Future<Output = R> + 'static,
    {
        self.await_some(|_| true, work).await
    }

    /// The same on the workers whose numbers are chosen.
    pub async fn await_some<R, F>(
        &self,
        is_chosen: impl Fn(usize) -> bool,
        work: impl Fn(&Rc<T>) -> F + Clone + Send + 'static,
    ) -> Vec<R>
    where
        R: Send + 'static,
        F: Future<Output = R> + 'static,
    {
        let mut results = Vec::new();
        for worker in (0..self.workers()).filter(|&worker| is_chosen(worker)) {
            let (work, (sender, result)) = (work.clone(), oneshot::channel());
            let job = move |part: &Rc<T>| {
                let working = work(part);
                tokio::task::spawn_local(async move { sender.send(working.await).is_ok() });
            };
            if self.post(worker, job).await {
                results.push(result);
            }
        }
        join_all(results).await.into_iter().flatten().collect()
    }

    pub async fn on_each<R: Send + 'static>(&self, work: impl Fn(&Rc<T>) -> R + Clone + Send + 'static) -> Vec<R> {
        self.await_each(move |part| ready(work(part))).await
    }
}
