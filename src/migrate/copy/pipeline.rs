//! Lets the copies of many keys share a connection. Each is written as if it were alone, and the requests of all that
//! are waiting go out in one round trip.

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, oneshot};

use crate::migrate::connection::Connection;
use crate::migrate::error::Error;
use crate::resp::requests::keyed;
use crate::resp::{OwnedRequest, Reply};

pub struct Pipeline {
    node: String,
    connection: Mutex<Connection>,
    /// At most one for each copy that is running.
    waiting: parking_lot::Mutex<Vec<Waiting>>,
}

struct Waiting {
    db: u32,
    requests: Vec<OwnedRequest>,
    /// The size of the values that the node has to work on.
    bytes: u64,
    replies: oneshot::Sender<Vec<Reply>>,
}

impl Pipeline {
    pub fn new(connection: Connection) -> Self {
        Self { node: connection.name().into(), connection: Mutex::new(connection), waiting: Default::default() }
    }

    pub fn name(&self) -> &str {
        &self.node
    }

    pub fn connection(&mut self) -> &mut Connection {
        self.connection.get_mut()
    }

    /// A reply for each request, error replies included. After an error the pipeline is of no more use.
    pub async fn send(&self, db: u32, requests: Vec<OwnedRequest>, bytes: u64) -> Result<Vec<Reply>, Error> {
        let (sender, mut replies) = oneshot::channel();
        self.waiting.lock().push(Waiting { db, requests, bytes, replies: sender });
        tokio::task::yield_now().await;
        // The lock is fair, so whoever sent the last batch comes after all the others have queued their next requests.
        let mut connection = self.connection.lock().await;
        if let Ok(replies) = replies.try_recv() {
            return Ok(replies);
        }
        let batch = std::mem::take(&mut *self.waiting.lock());
        exchange(&mut connection, batch).await?;
        replies.try_recv().map_err(|_| Error::Unreachable { node: self.node.clone(), cause: "its link broke".into() })
    }
}

async fn exchange(connection: &mut Connection, batch: Vec<Waiting>) -> Result<(), Error> {
    connection.allow_for(batch.iter().map(|waiting| waiting.bytes).sum());
    let mut expected = Vec::with_capacity(batch.len());
    for Waiting { db, requests, replies, .. } in batch {
        expected.push((connection.queue_select(db).then_some(db), requests.len(), replies));
        requests.into_iter().for_each(|request| connection.queue(request.view().args()));
    }
    connection.flush().await?;
    for (selected, count, sender) in expected {
        if let Some(db) = selected {
            connection.read(&format!("SELECT {db}")).await?;
        }
        let mut replies = Vec::with_capacity(count);
        for _ in 0..count {
            replies.push(connection.read_any().await?);
        }
        // Its copy is only dropped along with all the others.
        let _ = sender.send(replies);
    }
    Ok(())
}

/// The request that is spelled by the words of `command`, then `key`, then `rest`.
pub fn request(command: &str, key: &[u8], rest: &[&[u8]]) -> OwnedRequest {
    OwnedRequest::new(keyed(command, key, rest.iter().copied()))
}

/// Runs up to `limit` of the jobs at a time. The results come in any order.
pub async fn run_all<T, F: Future<Output = Result<T, Error>>>(jobs: Vec<F>, limit: usize) -> Result<Vec<T>, Error> {
    stream::iter(jobs).buffer_unordered(limit).try_collect().await
}
