//! A byte queue whose storage is borrowed from its thread's pool only while it holds something.
//!
//! An idle connection therefore costs no buffer, and a busy one no allocation.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncRead;

/// The size of new storage. Pages that are never written cost no memory.
const CHUNK: usize = 64 * 1024;
/// Storage that grew past this goes back to the system.
const LARGEST_POOLED: usize = 1024 * 1024;
const MAX_POOLED: usize = 2048;
/// The least room that a read is given.
const READ_ROOM: usize = 32 * 1024;

#[derive(Default)]
struct Pool {
    free: Vec<Vec<u8>>,
    /// The fewest that were free at any time since the last trim: so many were never needed.
    unused: usize,
}

thread_local!(static POOL: RefCell<Pool> = RefCell::default());

/// Frees the pooled storage that nobody has needed since the last call.
pub fn trim_pool() {
    POOL.with_borrow_mut(|pool| {
        pool.free.drain(..pool.unused);
        pool.unused = pool.free.len();
    });
}

#[derive(Default)]
pub struct Buffer {
    data: Vec<u8>,
    /// How much of `data` has been consumed.
    start: usize,
}

impl Buffer {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.data.get(self.start..).unwrap_or_default()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.data.len() - self.start
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.data.len() == self.start
    }

    /// The storage, for appending only.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        if self.data.capacity() == 0 {
            self.borrow_storage();
        }
        &mut self.data
    }

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        self.tail().extend_from_slice(bytes);
    }

    /// Moves all of `other` to the end of this buffer.
    pub fn take_from(&mut self, other: &mut Buffer) {
        if self.is_empty() {
            std::mem::swap(self, other);
        } else {
            self.append(other.bytes());
        }
        other.clear();
    }

    /// Drops `len` bytes from the front.
    pub fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start >= self.data.len() {
            self.clear();
        } else if self.start >= self.len().max(READ_ROOM) {
            // Moving no more than was consumed keeps the total cost linear.
            self.data.drain(..self.start);
            self.start = 0;
            self.data.shrink_to(LARGEST_POOLED.max(2 * self.data.len()));
        }
    }

    /// Empties the buffer and gives its storage back.
    pub fn clear(&mut self) {
        self.start = 0;
        let mut storage = std::mem::take(&mut self.data);
        if (1..=LARGEST_POOLED).contains(&storage.capacity()) {
            storage.clear();
            POOL.with_borrow_mut(|pool| {
                if pool.free.len() < MAX_POOLED {
                    pool.free.push(storage);
                }
            });
        }
    }

    /// Appends what one read brings, and returns its length: 0 at the end of the stream.
    pub fn poll_fill(&mut self, stream: &mut (impl AsyncRead + Unpin), cx: &mut Context) -> Poll<io::Result<usize>> {
        self.tail().reserve(READ_ROOM);
        let read = tokio_util::io::poll_read_buf(Pin::new(stream), cx, &mut self.data);
        if self.is_empty() {
            self.clear();
        }
        read
    }

    fn borrow_storage(&mut self) {
        let pooled = POOL.with_borrow_mut(|pool| {
            let storage = pool.free.pop();
            pool.unused = pool.unused.min(pool.free.len());
            storage
        });
        self.data = pooled.unwrap_or_else(|| Vec::with_capacity(CHUNK));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_in_order_while_the_storage_shrinks() {
        let sent: Vec<u8> = (0..8 * LARGEST_POOLED).map(|index| (index % 251) as u8).collect();
        let mut buffer = Buffer::default();
        buffer.append(&sent);
        for (index, piece) in sent.chunks(100_000).enumerate() {
            assert_eq!(buffer.len(), sent.len() - index * 100_000);
            assert!(buffer.bytes().starts_with(piece));
            assert!(buffer.data.capacity() <= LARGEST_POOLED.max(4 * buffer.len()));
            buffer.consume(piece.len());
        }
        assert_eq!(buffer.data.capacity(), 0);
    }

    #[test]
    fn storage_that_nobody_needs_is_freed() {
        let mut buffer = Buffer::default();
        buffer.append(b"x");
        buffer.clear();
        trim_pool();
        assert_eq!(POOL.with_borrow(|pool| pool.free.len()), 1);
        trim_pool();
        assert_eq!(POOL.with_borrow(|pool| pool.free.len()), 0);
    }
}
