//! The way of a backup's records from the copiers to the client that reads them.

use std::time::Duration;

use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use crate::migrate::error::Error;
use crate::resp::{OwnedRequest, write};

const CHUNK_BYTES: usize = 256 << 10;

/// Room for all that a hold adds, so that clients never wait for the reader.
const MAX_CHUNKS: usize = 64;

pub enum Chunk {
    /// Whole records, of which the first says which database they are in.
    Records(Vec<u8>),
    /// All before is void.
    Restart,
}

/// Of one backup.
pub struct Channel {
    /// The change's.
    pub id: u64,
    sender: mpsc::Sender<Chunk>,
    receiver: Mutex<mpsc::Receiver<Chunk>>,
}

/// Takes the records of one copier.
pub struct Recorder {
    sender: mpsc::Sender<Chunk>,
    /// How long the reader may keep it waiting.
    patience: Duration,
    /// With the database of its last record. It stays locked while it is sent, which keeps the chunks in order.
    chunk: Mutex<(Vec<u8>, u32)>,
}

impl Channel {
    pub fn new(id: u64) -> Self {
        let (sender, receiver) = mpsc::channel(MAX_CHUNKS);
        Self { id, sender, receiver: Mutex::new(receiver) }
    }

    pub fn recorder(&self, patience: Duration) -> Recorder {
        Recorder { sender: self.sender.clone(), patience, chunk: Mutex::default() }
    }

    /// Waits for a chunk. Cancelling it loses none.
    pub async fn next(&self) -> Option<Chunk> {
        self.receiver.lock().await.recv().await
    }

    pub async fn next_now(&self) -> Option<Chunk> {
        self.receiver.lock().await.try_recv().ok()
    }
}

impl Recorder {
    /// One more for the same backup.
    pub fn another(&self) -> Self {
        Self { sender: self.sender.clone(), patience: self.patience, chunk: Mutex::default() }
    }

    pub async fn record(&self, db: u32, requests: &[OwnedRequest]) -> Result<(), Error> {
        let (chunk, selected) = &mut *self.chunk.lock().await;
        if chunk.is_empty() || *selected != db {
            write::request(chunk, ["SELECT", &db.to_string()]);
            *selected = db;
        }
        requests.iter().for_each(|request| chunk.extend_from_slice(request.view().bytes()));
        if chunk.len() >= CHUNK_BYTES { self.send(Chunk::Records(std::mem::take(chunk))).await } else { Ok(()) }
    }

    pub async fn flush(&self) -> Result<(), Error> {
        let (chunk, _) = &mut *self.chunk.lock().await;
        if chunk.is_empty() { Ok(()) } else { self.send(Chunk::Records(std::mem::take(chunk))).await }
    }

    pub async fn restart(&self) -> Result<(), Error> {
        self.send(Chunk::Restart).await
    }

    /// Waits until the reader has taken all that was sent.
    pub async fn await_reader(&self) -> Result<(), Error> {
        let room = timeout(self.patience, self.sender.reserve_many(MAX_CHUNKS)).await;
        room.ok().and_then(Result::ok).map(drop).ok_or(Error::BackupNotRead)
    }

    async fn send(&self, chunk: Chunk) -> Result<(), Error> {
        self.sender.send_timeout(chunk, self.patience).await.map_err(|_| Error::BackupNotRead)
    }
}
