//! Making one reply from those of several nodes.

use smallvec::SmallVec;

use super::PerNode;
use super::command_info::CommandInfo;
use super::view::View;
use crate::error::{Error, Result};
use crate::resp::{Frame, Value, write};
use crate::ring::Ring;

/// For each key in a command's order, which of the parts has it.
pub type KeyOrder = SmallVec<[u32; 32]>;

#[derive(Debug, PartialEq)]
pub enum Merge {
    First,
    Ok,
    Sum,
    Least,
    Interleave(KeyOrder),
    /// These two are given the replies of consecutive nodes, from `first` on.
    Keys {
        db: u32,
        first: usize,
    },
    /// Each node gives its size, a random key and the start of a scan.
    RandomKey {
        db: u32,
        first: usize,
    },
    /// Each node gives its size, and how many of those keys are the proxy's own.
    DbSize,
    Commands(CommandInfo),
}

impl Merge {
    /// `replies` are in the order of the parts. There is at least one, and none is an error.
    pub fn apply(self, replies: &[Frame], ring: &Ring) -> Result {
        let count = |reply: &Frame| reply.int().unwrap_or_default();
        Ok(match self {
            Self::First => replies[0].into(),
            Self::Ok => Value::OK,
            Self::Sum => replies.iter().map(count).fold(0, i64::saturating_add).into(),
            Self::Least => replies.iter().filter_map(Frame::int).min().into(),
            Self::Interleave(order) => interleave(&order, replies)?,
            Self::Keys { db, first } => {
                let view = View { ring, db };
                Value::array(replies.iter().zip(first..).flat_map(|(keys, node)| view.visible(node, *keys)))
            }
            Self::RandomKey { db, first } => View { ring, db }.pick(first, replies),
            Self::DbSize => replies.chunks(2).map(|of| (count(&of[0]) - count(&of[1])).max(0)).sum::<i64>().into(),
            Self::Commands(info) => info.add_to(replies[0]),
        })
    }
}

fn interleave(order: &[u32], replies: &[Frame]) -> Result {
    let mut merged = Vec::with_capacity(replies.iter().map(|reply| reply.raw().len()).sum::<usize>() + 16);
    let mut values: PerNode<_> = replies.iter().map(Frame::items).collect();
    write::array(&mut merged, order.len());
    for &place in order {
        let Some(value) = values[place as usize].next() else { return Err(Error::OddReply("MGET")) };
        merged.extend_from_slice(value.raw());
    }
    Ok(Value::Raw(merged))
}
