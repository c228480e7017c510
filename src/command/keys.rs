//! Where the keys are among a request's arguments.

use super::options::{self, StreamRead, is_option};
use crate::resp::Request;

/// The most key specs that a command may have. Redis's own have up to three.
pub const MAX_KEY_SPECS: usize = 4;

/// The indexes of a request's keys, in the order of its command's key specs.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    runs: [Run; MAX_KEY_SPECS],
    current: usize,
}

/// Some of a command's keys, and what it does to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeySpec {
    pub place: Place,
    /// Whether these are the keys that the command writes, if it writes at all.
    pub written: bool,
}

/// A rule that finds keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    At(usize),
    /// The two steps of a Redis key spec.
    Search(Begin, Find),
    /// The rest need the command's own grammar, since a value may be spelt like the keyword that precedes the keys.
    Streams,
    SortStore,
    GeoStore {
        first_option: usize,
    },
    Stralgo,
}

/// Where the search for keys begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Begin {
    Index(usize),
    /// After `word`, sought forwards from index `from`, or backwards if that is negative and so counts from the end.
    After {
        word: &'static str,
        from: isize,
    },
}

/// Which arguments are keys, counting from where the search begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Find {
    /// Up to `last`, which counts from the end if negative. The end is then that of the first `1 / share` of the
    /// remaining arguments.
    Range { last: isize, step: usize, share: usize },
    /// As many as the argument at `count` says, from `first` on.
    Counted { count: usize, first: usize, step: usize },
}

/// Evenly spaced indexes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    first: usize,
    count: usize,
    step: usize,
}

impl Keys {
    pub(super) fn new(specs: &[KeySpec], request: Request<'_>) -> Self {
        let mut keys = Self::default();
        for (run, spec) in keys.runs.iter_mut().zip(specs) {
            *run = spec.place.locate(request);
        }
        keys
    }
}

impl Iterator for Keys {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        loop {
            let run = self.runs.get_mut(self.current)?;
            if run.count > 0 {
                let index = run.first;
                run.first += run.step;
                run.count -= 1;
                return Some(index);
            }
            self.current += 1;
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.runs.iter().map(|run| run.count).sum();
        (left, Some(left))
    }
}

impl ExactSizeIterator for Keys {}

impl Place {
    pub fn locate(self, request: Request<'_>) -> Run {
        let adjacent = |first, count| Run { first, count, step: 1 };
        let run = match self {
            Self::At(index) => Some(adjacent(index, 1)),
            Self::Search(begin, find) => begin.index(request).and_then(|start| find.run(request, start)),
            Self::Streams => StreamRead::parse(request).map(|read| adjacent(read.first_key, read.streams)),
            Self::SortStore => options::sort_store(request).map(|index| adjacent(index, 1)),
            Self::GeoStore { first_option } => {
                options::geo_store(request, first_option).map(|index| adjacent(index, 1))
            }
            Self::Stralgo => options::stralgo_keys(request).map(|index| adjacent(index, 2)),
        };
        run.filter(|run| run.last().is_some_and(|last| last < request.len())).unwrap_or_default()
    }
}

impl Begin {
    fn index(self, request: Request<'_>) -> Option<usize> {
        match self {
            Self::Index(index) => Some(index),
            Self::After { word, from } => {
                let is_word = |&index: &usize| is_option(request, index, word);
                let found = match usize::try_from(from) {
                    Ok(from) => (from..request.len()).find(is_word),
                    Err(_) => (1..=request.len().checked_add_signed(from)?).rfind(is_word),
                };
                found.map(|index| index + 1)
            }
        }
    }
}

impl Find {
    fn run(self, request: Request<'_>, start: usize) -> Option<Run> {
        match self {
            Self::Range { last, step, share } => {
                let span = match usize::try_from(last) {
                    Ok(span) => span,
                    Err(_) => (request.len().checked_sub(start)? / share.max(1)).checked_add_signed(last)?,
                };
                Some(Run { first: start, count: span.checked_div(step)? + 1, step })
            }
            Self::Counted { count, first, step } => {
                let count = usize::try_from(request.int(start + count)?).ok()?;
                Some(Run { first: start + first, count, step })
            }
        }
    }
}

impl Run {
    pub fn contains(self, index: usize) -> bool {
        self.last().is_some_and(|last| (self.first..=last).contains(&index))
            && (index - self.first).is_multiple_of(self.step)
    }

    fn last(self) -> Option<usize> {
        self.count.checked_sub(1)?.checked_mul(self.step)?.checked_add(self.first)
    }
}
