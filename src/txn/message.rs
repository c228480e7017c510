//! What proxies tell each other through a node's pub/sub. Each message is about that node alone.

use std::sync::Arc;

use super::codec::{Reader, Writer};
use super::queue::Ticket;
use super::target::{ProxyId, Target};

const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// All the sender's marks. With `wants_reply` it has just come, and asks for everybody else's.
    Sync {
        marks: Vec<Mark>,
        wants_reply: bool,
    },
    /// A new mark, or a new state of a known one.
    Mark(Mark),
    /// The sender has this transaction's marks in force.
    Ack(u64),
    Release(u64),
    Beat,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub transaction: u64,
    pub ticket: Ticket,
    pub targets: Vec<Target>,
    /// It has all the acknowledgements that it needs.
    pub is_running: bool,
    pub doubt: Option<Arc<str>>,
    /// The keys that it may write, for the hot-key cache. `None` stands for any.
    pub written: Option<Vec<Vec<u8>>>,
}

impl Message {
    /// `link` counts the sender's peer links to the node.
    pub fn encode(&self, from: ProxyId, link: u64) -> Vec<u8> {
        let (kind, number, marks) = match self {
            Self::Sync { marks, wants_reply } => ("sync", u64::from(*wants_reply), marks.as_slice()),
            Self::Mark(mark) => ("mark", 0, std::slice::from_ref(mark)),
            Self::Ack(transaction) => ("ack", *transaction, &[][..]),
            Self::Release(transaction) => ("release", *transaction, &[][..]),
            Self::Beat => ("beat", 0, &[][..]),
        };
        let head = Writer::new(6).number(VERSION).number(from.0).number(link).bytes(kind.as_bytes()).number(number);
        head.list(marks.iter().map(Mark::encode)).0
    }

    pub fn decode(bytes: &[u8]) -> Option<(ProxyId, u64, Self)> {
        let mut fields = Reader::new(bytes);
        fields.number().filter(|version| *version == VERSION)?;
        let (from, link) = (ProxyId(fields.number()?), fields.number()?);
        let (kind, number) = (fields.bytes()?, fields.number()?);
        let mut marks = fields.list()?.into_iter().map(Mark::decode).collect::<Option<Vec<_>>>()?;
        let message = match kind {
            b"sync" => Self::Sync { marks, wants_reply: number != 0 },
            b"mark" => Self::Mark(marks.pop()?),
            b"ack" => Self::Ack(number),
            b"release" => Self::Release(number),
            b"beat" => Self::Beat,
            _ => return None,
        };
        Some((from, link, message))
    }
}

impl Mark {
    fn encode(&self) -> Vec<u8> {
        let head = Writer::new(8).number(self.transaction).number(self.ticket.time).number(self.ticket.process);
        let state = head.bytes(&Target::pack(self.targets.iter())).number(self.is_running.into());
        let state = state.optional(self.doubt.as_deref().map(str::as_bytes)).number(self.written.is_some().into());
        state.list(self.written.as_deref().unwrap_or_default().iter()).0
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Reader::new(bytes);
        Some(Self {
            transaction: fields.number()?,
            ticket: Ticket { time: fields.number().filter(|time| *time < u64::MAX / 2)?, process: fields.number()? },
            targets: Target::unpack(fields.bytes()?)?,
            is_running: fields.number()? != 0,
            doubt: fields.optional()?.map(|node| String::from_utf8_lossy(node).into()),
            written: (fields.number()? != 0).then_some(fields.list()?.into_iter().map(<[u8]>::to_vec).collect()),
        })
    }
}
