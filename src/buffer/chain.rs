//! Bytes on their way out, in pieces that stay where they are until they are consumed.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;

use super::{Buffer, CHUNK, LARGE, LENT, SLIP, borrow_storage};

/// One write takes no more than this, and a task that has written so much lets the others run.
pub const WRITE_TURN: usize = 1 << 20;
const PIECES_PER_WRITE: usize = 16;
/// So little is copied rather than given a piece of its own.
const WORTH_A_PIECE: usize = CHUNK / 16;

/// What was appended at once lies in one piece, unless that was done loosely.
#[derive(Default)]
pub struct Chain {
    /// None is empty.
    closed: VecDeque<Piece>,
    closed_len: usize,
    /// The last piece.
    open: Buffer,
}

enum Piece {
    Own(Buffer),
    Shared(Rc<Buffer>, Range<usize>),
}

impl Piece {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(buffer) => buffer.bytes(),
            Self::Shared(buffer, range) => &buffer.data[range.clone()],
        }
    }

    /// `bytes` as a part of the buffer that is being served, if they are most of it. So the rest costs little to keep.
    fn lent(bytes: &[u8]) -> Option<Self> {
        let lent = LENT.with_borrow(Option::clone).filter(|lent| bytes.len() >= lent.data.len() / 2)?;
        let start = bytes.as_ptr().addr().checked_sub(lent.data.as_ptr().addr())?;
        (start + bytes.len() <= lent.data.len()).then(|| Self::Shared(lent, start..start + bytes.len()))
    }
}

impl Chain {
    #[inline]
    pub fn len(&self) -> usize {
        self.closed_len + self.open.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn append(&mut self, bytes: &[u8]) {
        let storage = &mut self.open.data;
        if bytes.len() <= storage.capacity() - storage.len() {
            storage.extend_from_slice(bytes);
        } else {
            self.append_anew(bytes);
        }
    }

    /// For bytes that need not lie in one piece. Storage of the usual size can be used again, and leaves no holes.
    #[inline(always)]
    pub fn append_loosely(&mut self, bytes: &[u8]) {
        if bytes.len() <= CHUNK { self.append(bytes) } else { self.spread(bytes) }
    }

    /// For bytes that may stay for long, and should take no more room than they need.
    pub fn append_exactly(&mut self, bytes: &[u8]) {
        let copy = || Piece::Shared(Rc::new(Buffer { data: bytes.to_vec(), start: 0 }), 0..bytes.len());
        self.add(Piece::lent(bytes).unwrap_or_else(copy));
    }

    /// Moves all of `other` to the end of this chain.
    pub fn take_from(&mut self, other: &mut Self) {
        if other.closed.is_empty() && other.open.len() < WORTH_A_PIECE && !self.open.is_empty() {
            self.append(other.open.bytes());
            return other.open.clear();
        }
        self.close();
        self.closed.append(&mut other.closed);
        self.closed_len += std::mem::take(&mut other.closed_len);
        std::mem::swap(&mut self.open, &mut other.open);
    }

    /// The first piece.
    #[inline]
    pub fn front(&self) -> &[u8] {
        self.closed.front().map_or_else(|| self.open.bytes(), Piece::bytes)
    }

    /// Drops `len` bytes from the front.
    #[inline]
    pub fn consume(&mut self, len: usize) {
        let len = if self.closed.is_empty() { len } else { self.consume_closed(len) };
        self.open.start += len;
        if self.open.is_empty() {
            self.open.clear();
        }
    }

    pub fn clear(&mut self) {
        self.consume(self.len());
    }

    /// Gives back what a long chain made it take.
    pub fn shrink(&mut self) {
        self.closed.shrink_to_fit();
    }

    /// Makes one write of the bytes from `offset` on, and returns its length.
    #[inline]
    pub fn poll_write(
        &self,
        offset: usize,
        stream: &mut (impl AsyncWrite + Unpin),
        cx: &mut Context,
    ) -> Poll<io::Result<usize>> {
        if let Some(rest) = offset.checked_sub(self.closed_len).map(|offset| &self.open.bytes()[offset..]) {
            return Pin::new(stream).poll_write(cx, &rest[..rest.len().min(WRITE_TURN)]);
        }
        let (mut slices, mut count) = ([IoSlice::new(&[]); PIECES_PER_WRITE], 0);
        let (mut skip, mut room) = (offset, WRITE_TURN);
        for piece in self.closed.iter().map(Piece::bytes).chain([self.open.bytes()]) {
            let rest = piece.get(skip..).unwrap_or_default();
            skip = skip.saturating_sub(piece.len());
            slices[count] = IoSlice::new(&rest[..rest.len().min(room)]);
            (room, count) = (room - slices[count].len(), count + usize::from(!rest.is_empty()));
            if room == 0 || count == PIECES_PER_WRITE {
                break;
            }
        }
        Pin::new(stream).poll_write_vectored(cx, &slices[..count])
    }

    #[inline(never)]
    fn append_anew(&mut self, bytes: &[u8]) {
        if let Some(piece) = (bytes.len() >= LARGE).then(|| Piece::lent(bytes)).flatten() {
            return self.add(piece);
        }
        if self.open.data.capacity() > SLIP {
            self.close();
        }
        let least = match self.len() {
            0 => SLIP,
            1..LARGE => CHUNK,
            _ => LARGE / 4,
        };
        let data = borrow_storage(least.max(self.open.len() + bytes.len()));
        let mut slip = std::mem::replace(&mut self.open, Buffer { data, start: 0 });
        if !slip.is_empty() {
            self.open.append(slip.bytes());
        }
        self.open.append(bytes);
        slip.clear();
    }

    #[inline(never)]
    fn spread(&mut self, bytes: &[u8]) {
        match Piece::lent(bytes) {
            Some(piece) => self.add(piece),
            None => bytes.chunks(CHUNK).for_each(|chunk| self.append(chunk)),
        }
    }

    fn add(&mut self, piece: Piece) {
        self.close();
        if let len @ 1.. = piece.bytes().len() {
            self.closed_len += len;
            self.closed.push_back(piece);
        }
    }

    fn close(&mut self) {
        if self.open.is_empty() {
            return self.open.clear();
        }
        self.closed_len += self.open.len();
        self.closed.push_back(Piece::Own(std::mem::take(&mut self.open)));
    }

    /// Returns how much is left for the open piece.
    fn consume_closed(&mut self, mut len: usize) -> usize {
        while let Some(piece) = self.closed.front_mut().filter(|_| len > 0) {
            let taken = len.min(piece.bytes().len());
            (len, self.closed_len) = (len - taken, self.closed_len - taken);
            match piece {
                Piece::Own(buffer) => buffer.start += taken,
                Piece::Shared(_, range) => range.start += taken,
            }
            if let Some(Piece::Own(mut buffer)) = self.closed.pop_front_if(|piece| piece.bytes().is_empty()) {
                buffer.clear();
            }
        }
        len
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn bytes_are_written_in_order_however_they_were_added() {
        let mut random = fastrand::Rng::with_seed(1);
        let source = Vec::from_iter((0..LARGE * 5 / 4).map(|index| (index % 251) as u8));
        let [mut chain, mut other] = <[Chain; 2]>::default();
        let (mut sent, mut written, mut offset) = (Vec::new(), Vec::new(), 0);
        for _ in 0..200 {
            let longest = [100, 100, 20_000, 200_000, source.len()][random.usize(..5)];
            let bytes = &source[..random.usize(..longest)];
            let mut input = Buffer::default();
            input.append(&[bytes, b"next"].concat());
            input.serve(|input| {
                let add = [Chain::append, Chain::append_exactly, Chain::append_loosely][random.usize(..3)];
                (bytes.len(), add(&mut other, &input[..bytes.len()]))
            });
            assert_eq!(input.bytes(), b"next");
            sent.extend_from_slice(bytes);
            chain.take_from(&mut other);
            while offset < chain.len() && random.bool() {
                let wrote = chain.poll_write(offset, &mut written, &mut Context::from_waker(Waker::noop()));
                let Poll::Ready(Ok(len @ 1..=WRITE_TURN)) = wrote else { panic!("{wrote:?}") };
                let consumed = random.usize(..=offset + len);
                chain.consume(consumed);
                offset = offset + len - consumed;
            }
        }
        assert!(sent.starts_with(&written) && written.len() + chain.len() - offset == sent.len());
    }

    #[test]
    fn a_large_value_is_not_copied() {
        let (mut input, mut chain) = (Buffer::default(), Chain::default());
        input.append(&vec![7; LARGE]);
        let place = input.serve(|bytes| (bytes.len(), (chain.append(bytes), bytes.as_ptr()).1));
        assert!(chain.front().as_ptr() == place && input.is_empty());
    }
}
