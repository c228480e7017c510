//! What a command read before it wrote, kept so that it can be made to come to the same writes again.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::error::Result;
use crate::resp::{Frame, Reply, write};

#[derive(Clone)]
pub struct Tape {
    /// For the names of scratch keys.
    pub seed: u64,
    /// By a hash of what was asked.
    replies: RefCell<HashMap<u64, Vec<Reply>>>,
}

impl Default for Tape {
    fn default() -> Self {
        Self { seed: fastrand::u64(..), replies: RefCell::default() }
    }
}

impl Tape {
    /// The replies to `question` that it has, or else those that `ask` gets.
    pub async fn play(&self, question: u64, ask: impl Future<Output = Result<Vec<Reply>>>) -> Result<Vec<Reply>> {
        if let Some(replies) = self.replies.borrow().get(&question) {
            return Ok(replies.clone());
        }
        ask.await.inspect(|replies| drop(self.replies.borrow_mut().insert(question, replies.clone())))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        write::array(out, 1 + self.replies.borrow().len());
        write::int(out, self.seed as i64);
        for (&question, replies) in &*self.replies.borrow() {
            write::array(out, 1 + replies.len());
            write::int(out, question as i64);
            replies.iter().for_each(|reply| out.extend_from_slice(reply.frame().raw()));
        }
    }

    pub fn decode(tape: Frame) -> Option<Self> {
        let entry =
            |entry: Frame| Some((entry.item(0)?.int()? as u64, entry.items().skip(1).map(Frame::to_reply).collect()));
        let replies = tape.items().skip(1).map(entry).collect::<Option<HashMap<_, _>>>()?;
        Some(Self { seed: tape.item(0)?.int()? as u64, replies: replies.into() })
    }
}
