//! The `KEYS` and `ARGV` of one call.

use crate::resp::Request;

/// The index of the first key in EVAL, EVALSHA, FCALL and their `_RO` forms.
const FIRST: usize = 3;

/// One of the two lists that a script is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    Keys,
    Argv,
}

/// A view of a request that runs a script or a function.
#[derive(Clone, Copy, Debug)]
pub struct Params<'a> {
    request: Request<'a>,
    keys: usize,
}

impl<'a> Params<'a> {
    /// `None` if the number of keys is wrong, in which case a node runs nothing.
    pub fn of(request: Request<'a>) -> Option<Self> {
        let keys = usize::try_from(request.int(FIRST - 1)?).ok()?;
        (keys <= request.len() - FIRST).then_some(Self { request, keys })
    }

    pub fn request(self) -> Request<'a> {
        self.request
    }

    pub fn list(self, list: List) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        self.range(list).map(move |index| self.request.arg(index))
    }

    /// Counting from 0.
    pub fn get(self, list: List, index: usize) -> Option<&'a [u8]> {
        self.request.get(self.range(list).nth(index)?)
    }

    fn range(self, list: List) -> std::ops::Range<usize> {
        match list {
            List::Keys => FIRST..FIRST + self.keys,
            List::Argv => FIRST + self.keys..self.request.len(),
        }
    }
}
