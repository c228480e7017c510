//! What a transaction stores on its nodes, so that any proxy can finish it. This is a stored format.
//!
//! All records of a node are fields of one hash in database 0:
//!
//! | Field | Holds |
//! |---|---|
//! | `ID` | the [`Header`], written anew for each step that the node has a part in |
//! | `ID:part` | that part, until it is applied: applying it deletes the field, which even a full node allows |
//! | `ID:program` | for a transaction of several steps, what to run to finish it |
//! | `ID:note:NAME` | what such a program has to remember |

use std::collections::BTreeMap;

use super::codec::{Reader, Writer};
use super::target::{NodeId, ProxyId, Target};
use crate::own_keys;
use crate::resp::requests::request;

const VERSION: u64 = 1;
/// So many names of keys are kept, each cut to this length, to tell an operator what is in doubt.
const MAX_NAMES: usize = 4;
const MAX_NAME_LEN: usize = 128;

pub const PART: &str = ":part";
pub const PROGRAM: &str = ":program";
pub const NOTE: &str = ":note:";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub owner: ProxyId,
    /// In milliseconds since 1970.
    pub started: u64,
    /// All that have a record.
    pub nodes: Vec<NodeId>,
    /// This node's marks.
    pub targets: Vec<Target>,
    pub keys: Vec<Vec<u8>>,
    pub step: u64,
    /// Whether the node has a part in that step. If the part's field is gone, it has been applied.
    pub has_part: bool,
    /// For a program, how far it has come before and after the step.
    pub progress: Option<[u64; 2]>,
}

/// All the fields of one transaction on one node.
#[derive(Debug, Default)]
pub struct Record {
    /// `None` if there is none, or it cannot be read.
    pub header: Option<Header>,
    /// By what follows the id in their names.
    pub others: BTreeMap<String, Vec<u8>>,
}

impl Header {
    pub fn sample(keys: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
        keys.take(MAX_NAMES).map(|key| key.as_ref()[..key.as_ref().len().min(MAX_NAME_LEN)].to_vec()).collect()
    }

    /// With only the targets of `node`.
    pub fn encode(&self, node: NodeId, has_part: bool) -> Vec<u8> {
        let nodes: Vec<u8> = self.nodes.iter().flat_map(|node| node.0.to_le_bytes()).collect();
        let targets = Target::pack(self.targets.iter().filter(|target| target.node == node));
        let fields =
            Writer::new(9).number(VERSION).number(self.owner.0).number(self.started).bytes(&nodes).bytes(&targets);
        let fields = fields.list(self.keys.iter()).number(self.step).number(has_part.into());
        fields.list(self.progress.iter().flatten().map(u64::to_string).collect::<Vec<_>>().into_iter()).0
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Reader::new(bytes);
        fields.number().filter(|version| *version == VERSION)?;
        let number = |bytes: &[u8]| str::from_utf8(bytes).ok()?.parse().ok();
        Some(Self {
            owner: ProxyId(fields.number()?),
            started: fields.number()?,
            nodes: fields.bytes()?.as_chunks().0.iter().map(|id| NodeId(u64::from_le_bytes(*id))).collect(),
            targets: Target::unpack(fields.bytes()?)?,
            keys: fields.list()?.into_iter().map(<[u8]>::to_vec).collect(),
            step: fields.number()?,
            has_part: fields.number()? != 0,
            progress: match fields.list()?[..] {
                [before, after] => Some([number(before)?, number(after)?]),
                _ => None,
            },
        })
    }
}

impl Record {
    pub fn is_applied(&self) -> bool {
        self.header.as_ref().is_some_and(|header| header.has_part) && !self.others.contains_key(PART)
    }
}

pub fn field(transaction: u64, suffix: &str) -> Vec<u8> {
    format!("{transaction:016x}{suffix}").into()
}

/// The transaction that a field belongs to, and the rest of its name.
pub fn parse_field(field: &[u8]) -> Option<(u64, &str)> {
    let (id, suffix) = str::from_utf8(field).ok()?.split_at_checked(16)?;
    Some((u64::from_str_radix(id, 16).ok()?, suffix))
}

/// A command on the hash of records.
pub fn command<'a>(name: &'a [u8], arguments: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    request(&[name, own_keys::TRANSACTIONS].into_iter().chain(arguments).collect::<smallvec::SmallVec<[_; 8]>>())
}
