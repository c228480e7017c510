//! A request: its bytes as they go to a node, and where its arguments lie in them.

use std::fmt;

use super::{parse_int, write};

/// Where an argument lies in its request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

/// A whole, well-formed request in multibulk form. Argument 0 is the command's name.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) spans: &'a [Span],
}

impl<'a> Request<'a> {
    /// The number of arguments, the name included.
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        let span = self.spans.get(index)?;
        self.bytes.get(span.start as usize..span.end as usize)
    }

    /// The argument, or an empty one past the end.
    #[inline]
    pub fn arg(&self, index: usize) -> &'a [u8] {
        self.get(index).unwrap_or_default()
    }

    pub fn args(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + DoubleEndedIterator + Clone + use<'a> {
        let request = *self;
        (0..self.len()).map(move |index| request.arg(index))
    }

    /// Whether the argument is this word, in any letter case.
    pub fn is(&self, index: usize, word: &str) -> bool {
        self.get(index).is_some_and(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn int(&self, index: usize) -> Option<i64> {
        parse_int(self.get(index)?)
    }

    /// The request as it goes on the wire.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The wire form, with their lengths, of `count` arguments from `first` on. The name cannot be among them.
    #[inline]
    pub fn wire(&self, first: usize, count: usize) -> &'a [u8] {
        let after = |index: usize| self.spans.get(index).map_or(self.bytes.len(), |span| span.end as usize + 2);
        self.bytes.get(after(first.wrapping_sub(1))..after((first + count).wrapping_sub(1))).unwrap_or_default()
    }

    /// The request and one argument as parts of the input that it was scanned in. An inline command is no such part.
    #[inline]
    pub fn within<'i>(&self, input: &'i [u8], index: usize) -> Option<(&'i [u8], &'i [u8])> {
        let span = self.spans.get(index).filter(|_| input.as_ptr() == self.bytes.as_ptr())?;
        Some((input.get(..self.bytes.len())?, input.get(span.start as usize..span.end as usize)?))
    }

    pub fn to_owned(self) -> OwnedRequest {
        OwnedRequest { bytes: self.bytes.to_vec(), spans: self.spans.to_vec() }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.args().map(String::from_utf8_lossy)).finish()
    }
}

/// A request that outlives the buffer it came in, or one that the proxy makes.
#[derive(Clone, Debug, Default)]
pub struct OwnedRequest {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl OwnedRequest {
    pub fn new<A: AsRef<[u8]>>(args: impl IntoIterator<Item = A>) -> Self {
        let args: Vec<A> = args.into_iter().collect();
        let mut request = Self { bytes: Vec::new(), spans: Vec::with_capacity(args.len()) };
        write::array(&mut request.bytes, args.len());
        for arg in &args {
            write::bulk(&mut request.bytes, arg.as_ref());
            let end = request.bytes.len() - 2;
            request.spans.push(Span { start: (end - arg.as_ref().len()) as u32, end: end as u32 });
        }
        request
    }

    pub fn view(&self) -> Request<'_> {
        Request { bytes: &self.bytes, spans: &self.spans }
    }
}
