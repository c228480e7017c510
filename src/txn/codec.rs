//! Records and messages are RESP arrays of strings, so that `redis-cli` shows them and `Frame` reads them.

use crate::resp::{Frame, write};

pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn new(fields: usize) -> Self {
        let mut bytes = Vec::with_capacity(256);
        write::array(&mut bytes, fields);
        Self(bytes)
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        write::bulk(&mut self.0, bytes);
        self
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(itoa::Buffer::new().format(number).as_bytes())
    }

    pub fn optional(mut self, bytes: Option<&[u8]>) -> Self {
        match bytes {
            Some(bytes) => write::bulk(&mut self.0, bytes),
            None => self.0.extend_from_slice(b"$-1\r\n"),
        }
        self
    }

    pub fn list<T: AsRef<[u8]>>(mut self, items: impl ExactSizeIterator<Item = T>) -> Self {
        write::array(&mut self.0, items.len());
        items.for_each(|item| write::bulk(&mut self.0, item.as_ref()));
        self
    }
}

/// Each method gives `None` for input that is not what it expects.
pub struct Reader<'a>(std::vec::IntoIter<Frame<'a>>);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Frame::new(bytes).items().collect::<Vec<_>>().into_iter())
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        self.0.next()?.bytes()
    }

    pub fn number(&mut self) -> Option<u64> {
        self.0.next()?.text()?.parse().ok()
    }

    pub fn optional(&mut self) -> Option<Option<&'a [u8]>> {
        Some(self.0.next()?.bytes())
    }

    pub fn list(&mut self) -> Option<Vec<&'a [u8]>> {
        self.0.next()?.items().map(|item| item.bytes()).collect()
    }
}
