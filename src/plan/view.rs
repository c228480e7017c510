//! Which of a node's keys a client sees.
//!
//! A node may hold keys that it does not own, during a resize, and keys of the proxy's own. Clients see neither.

use crate::own_keys;
use crate::resp::requests::request;
use crate::resp::{Frame, Value};
use crate::ring::Ring;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub ring: &'a Ring,
    pub db: u32,
}

impl<'a> View<'a> {
    /// Counts the keys of the proxy's own that can outlast a command.
    pub fn count_own_keys() -> Vec<u8> {
        request(&[&[&b"EXISTS"[..]][..], &own_keys::LASTING].concat())
    }

    pub fn visible(self, node: usize, keys: Frame<'a>) -> impl Iterator<Item = Value> {
        keys.items().filter(move |key| self.shows(node, key)).map(Value::from)
    }

    /// A random key, each node's chance going by its size. The start of a scan stands in for a pick that is hidden.
    pub(super) fn pick(self, first: usize, replies: &[Frame<'a>]) -> Value {
        let (mut chosen, mut total) = (Value::Null, 0);
        for (sample, node) in replies.chunks(3).zip(first..) {
            let fallback = || fastrand::choice(self.visible(node, sample[2].item(1)?).collect::<Vec<_>>());
            let Some(key) = self.shows(node, &sample[1]).then(|| sample[1].into()).or_else(fallback) else { continue };
            let size = sample[0].int().unwrap_or_default().max(1);
            total += size;
            if fastrand::i64(0..total) < size {
                chosen = key;
            }
        }
        chosen
    }

    fn shows(self, node: usize, key: &Frame) -> bool {
        key.bytes().is_some_and(|key| !own_keys::contains(key) && self.ring.locate(self.db, key) == node)
    }
}
