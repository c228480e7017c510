//! A string that is made of constants and of a call's `KEYS` and `ARGV`.

use std::sync::Arc;

use crate::script::params::{List, Params};

const MAX_PIECES: usize = 12;
const MAX_LITERAL: usize = 512;
/// A key that would be built longer than this counts as unknown.
const MAX_BUILT_KEY: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Template(Arc<[Piece]>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Piece {
    Literal(Box<[u8]>),
    /// Counting from 0.
    Element(List, usize),
    /// Any element from this one on. A template has at most one such piece.
    AnyFrom(List, usize),
}

impl Template {
    pub fn new(piece: Piece) -> Self {
        Self(Arc::new([piece]))
    }

    /// `None` if it is too long to be worth following.
    pub fn literal(text: &[u8]) -> Option<Self> {
        (text.len() <= MAX_LITERAL).then(|| Self::new(Piece::Literal(text.into())))
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn as_literal(&self) -> Option<&[u8]> {
        if let [Piece::Literal(text)] = self.pieces() { Some(text) } else { None }
    }

    /// The elements that it ranges over, if it stands for more than one string.
    pub fn range(&self) -> Option<(List, usize)> {
        self.0.iter().find_map(|piece| if let Piece::AnyFrom(list, from) = *piece { Some((list, from)) } else { None })
    }

    /// `None` if the result is too involved to be followed.
    pub fn concat(&self, other: &Self) -> Option<Self> {
        if let (Some(left), Some(right)) = (self.as_literal(), other.as_literal()) {
            return Self::literal(&[left, right].concat());
        }
        let fits = self.0.len() + other.0.len() <= MAX_PIECES && self.range().and(other.range()).is_none();
        fits.then(|| Self(self.0.iter().chain(other.pieces()).cloned().collect()))
    }

    /// Visits the strings that it stands for in one call, and tells whether those were all. A missing element is nil,
    /// which no script can concatenate or pass to a command, so it gives no string.
    pub fn expand(&self, params: Params, visit: &mut impl FnMut(&[u8])) -> bool {
        match self.range() {
            None => self.fill(params, &[], visit),
            Some((list, from)) => params.list(list).skip(from).all(|element| self.fill(params, element, visit)),
        }
    }

    fn fill(&self, params: Params, any: &[u8], visit: &mut impl FnMut(&[u8])) -> bool {
        let mut key = smallvec::SmallVec::<[u8; 128]>::new();
        for piece in self.pieces() {
            let text = match *piece {
                Piece::Literal(ref text) => Some(&**text),
                Piece::Element(list, index) => params.get(list, index),
                Piece::AnyFrom(..) => Some(any),
            };
            match text {
                None => return true,
                Some(text) if self.0.len() == 1 => {
                    visit(text);
                    return true;
                }
                Some(text) if key.len() + text.len() > MAX_BUILT_KEY => return false,
                Some(text) => key.extend_from_slice(text),
            }
        }
        visit(&key);
        true
    }
}
