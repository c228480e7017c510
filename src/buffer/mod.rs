//! Byte queues whose storage is borrowed from their thread's pool only while they hold something.
//!
//! An idle connection therefore costs no buffer, and a busy one no allocation. A [`Buffer`] is in one piece, for
//! scanning what was read. A [`Chain`] holds what is to be written, and never moves it.

mod chain;

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

pub use chain::{Chain, WRITE_TURN};
use tokio::io::AsyncRead;

/// What a chain starts with. Thousands of clients may each have one short reply waiting.
const SLIP: usize = 2 * 1024;
/// What a buffer starts with. Pages that are never written cost no memory.
const CHUNK: usize = 120 * 1024;
const LARGEST_POOLED: usize = 64 * CHUNK;
/// There is a pool for each. Storage that grew in place would leave holes in the heap, which is then never given back.
const SIZES: [usize; 5] = [SLIP, CHUNK, 4 * CHUNK, 16 * CHUNK, LARGEST_POOLED];
/// An allocator takes so much straight from the system, which resizes it without a copy and takes it back afterwards.
/// All storage over a chunk is made from such a block.
const MAPPED: usize = 64 << 20;
/// So many bytes are not copied, and not kept in chunks.
const LARGE: usize = 4 << 20;
const MAX_POOLED: usize = 2048;
/// The least room that a read is given.
const READ_ROOM: usize = 32 * 1024;

struct Pool {
    free: Vec<Vec<u8>>,
    /// The fewest that were free at any time since the last trim: so many were never needed.
    unused: usize,
}

thread_local! {
    static POOLS: RefCell<[Pool; SIZES.len()]> =
        const { RefCell::new([const { Pool { free: Vec::new(), unused: 0 } }; SIZES.len()]) };
    /// The large buffer that is being served. A chain may keep a part of it instead of a copy.
    static LENT: RefCell<Option<Rc<Buffer>>> = const { RefCell::new(None) };
}

/// Frees the pooled storage that nobody has needed since the last call.
pub fn trim_pool() {
    POOLS.with_borrow_mut(|pools| {
        for pool in pools {
            pool.free.drain(..pool.unused);
            pool.unused = pool.free.len();
        }
    });
}

/// Storage for at least so many bytes.
#[inline]
fn borrow_storage(room: usize) -> Vec<u8> {
    let class = SIZES.iter().position(|&size| size >= room);
    let pooled = POOLS.with_borrow_mut(|pools| {
        let pool = &mut pools[class?];
        let storage = pool.free.pop();
        pool.unused = pool.unused.min(pool.free.len());
        storage
    });
    pooled.unwrap_or_else(|| new_storage(class.map_or(room, |class| SIZES[class])))
}

#[cold]
fn new_storage(size: usize) -> Vec<u8> {
    let mut storage = Vec::with_capacity(if size > CHUNK { size.max(MAPPED) } else { size });
    storage.shrink_to(size);
    storage
}

#[inline(never)]
fn return_storage(mut storage: Vec<u8>) {
    if let Some(class) = SIZES.iter().position(|&size| size == storage.capacity()) {
        storage.clear();
        POOLS.with_borrow_mut(|pools| {
            if pools[class].free.len() < MAX_POOLED {
                pools[class].free.push(storage);
            }
        });
    }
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

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.data.extend_from_slice(bytes);
    }

    /// Shows the bytes to `take`, and consumes as many as it says.
    #[inline(always)]
    pub fn serve<T>(&mut self, take: impl FnOnce(&[u8]) -> (usize, T)) -> T {
        let lent = (self.len() >= LARGE).then(|| self.lend());
        let (used, result) = take(lent.as_deref().unwrap_or(self).bytes());
        match lent {
            Some(lent) => self.take_back(lent, used),
            None => self.consume(used),
        }
        result
    }

    /// Drops `len` bytes from the front.
    #[inline]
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
    #[inline]
    pub fn clear(&mut self) {
        self.start = 0;
        if self.data.capacity() > 0 {
            return_storage(std::mem::take(&mut self.data));
        }
    }

    /// Appends what one read brings, and returns its length: 0 at the end of the stream.
    pub fn poll_fill(&mut self, stream: &mut (impl AsyncRead + Unpin), cx: &mut Context) -> Poll<io::Result<usize>> {
        self.reserve(READ_ROOM);
        let read = tokio_util::io::poll_read_buf(Pin::new(stream), cx, &mut self.data);
        if self.is_empty() {
            self.clear();
        }
        read
    }

    #[inline]
    fn reserve(&mut self, room: usize) {
        if self.data.capacity() - self.data.len() < room {
            self.grow(room);
        }
    }

    #[inline]
    fn grow(&mut self, room: usize) {
        if self.data.capacity() == 0 {
            self.data = borrow_storage(CHUNK.max(room));
        } else {
            self.move_up(room);
        }
    }

    #[inline(never)]
    fn move_up(&mut self, room: usize) {
        if self.data.capacity() >= LARGEST_POOLED {
            return self.data.reserve(room);
        }
        let mut data = borrow_storage(CHUNK.max(2 * self.len() + room));
        data.extend_from_slice(self.bytes());
        self.clear();
        self.data = data;
    }

    #[cold]
    fn lend(&mut self) -> Rc<Self> {
        let lent = Rc::new(std::mem::take(self));
        LENT.set(Some(lent.clone()));
        lent
    }

    #[cold]
    fn take_back(&mut self, lent: Rc<Self>, used: usize) {
        LENT.take();
        match Rc::try_unwrap(lent) {
            Ok(whole) => {
                *self = whole;
                self.consume(used);
            }
            Err(kept) if used < kept.len() => self.append(&kept.bytes()[used..]),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_in_order_while_the_storage_shrinks() {
        let sent: Vec<u8> = (0..3 * LARGEST_POOLED).map(|index| (index % 251) as u8).collect();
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
        assert_eq!(POOLS.with_borrow(|pools| pools[1].free.len()), 1);
        trim_pool();
        assert_eq!(POOLS.with_borrow(|pools| pools[1].free.len()), 0);
    }
}
