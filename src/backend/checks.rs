//! Whether a server is the node that the topology takes it for.
//!
//! `ringway check`, a start and a node's monitor all gather the same [`Evidence`], and come to the same verdict.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use super::{Control, ControlError};
use crate::own_keys;
use crate::resp::Reply;
use crate::ring;
use crate::topology::{Layout, Record, Topology};

/// Keys to look at in each database. The wrong data shows in a good part of them, so one page is sample enough.
const SAMPLE: &str = "1000";
/// Databases to look at.
const MAX_DATABASES: usize = 256;
/// Fewer keys in the wrong place are strays, even on a node that has nothing else.
const MIN_FOREIGN_KEYS: usize = 8;

/// Why a server is not served. Clients read this, so it names no key of theirs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    #[error("is in cluster mode; a node is a standalone server")]
    Cluster,
    #[error("is a replica; a node must be a primary")]
    Replica,
    #[error("is the same server as {0}")]
    Twin(String),
    #[error(
        "was last part of another ring, at epoch {0}; if it belongs to this fleet now, `DEL {key}` there",
        key = own_keys::TOPOLOGY
    )]
    OtherRing(u64),
    #[error("holds misplaced keys: the data of node {0}. Give each node its own data back; {ADVICE}")]
    DataOf(String),
    #[error("holds misplaced keys: its data is from before the ring last changed. Restore newer data; {ADVICE}")]
    Outdated,
}

const ADVICE: &str = "or pass --allow-misplaced, and PROXY REPAIR moves the keys to their owners";

impl Unfit {
    /// What `HELLO` gives away, which no ACL can forbid.
    pub(super) fn from_hello(control: &Control) -> Option<Self> {
        control.is_cluster().then_some(Self::Cluster).or_else(|| (!control.is_primary()).then_some(Self::Replica))
    }
}

/// Worth a line in the log, but no reason to refuse a node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    #[error("forbids {command}, so {consequence}; grant its user {right}")]
    Forbidden { command: &'static str, right: &'static str, consequence: &'static str },
    #[error(
        "holds misplaced keys, which are not served: {} of the {sampled} looked at, such as {}. PROXY REPAIR moves \
         them to their owners",
        strays.count,
        strays.example
    )]
    Strays { strays: Strays, sampled: usize },
    #[error("was last part of epoch {0}, so it lacks any keys that it has taken over since")]
    Behind(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strays {
    count: usize,
    pub example: SampledKey,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SampledKey {
    db: u32,
    name: Vec<u8>,
}

impl fmt::Display for SampledKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN: usize = 200;
        let (shown, rest) = self.name.split_at(self.name.len().min(MAX_SHOWN));
        write!(f, "\"{}{}\" in database {}", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." }, self.db)
    }
}

/// The ring that a node was last part of, as the last change noted it there.
#[derive(Clone, Debug, Deserialize)]
pub struct LastRing {
    pub epoch: u64,
    pub digest: String,
    pub weights: BTreeMap<String, u32>,
}

impl LastRing {
    /// Whether a proxy that serves by `layout` would have missed a change.
    pub fn contradicts(&self, layout: &Layout) -> bool {
        self.epoch > layout.epoch || (self.epoch == layout.epoch && self.digest != layout.digest)
    }
}

/// Where keys may lie, by a record.
pub struct Expectation {
    /// The one that is served comes first. While a change runs or has tidying left, keys lie by two by design.
    topologies: Vec<Topology>,
    allow_misplaced: bool,
}

impl Expectation {
    pub fn new(record: &Record, allow_misplaced: bool) -> Result<Self, ring::Error> {
        let untidy = record.untidy_layouts();
        let changing = record.change.iter().flat_map(|change| [&change.from, &change.to]).chain(&untidy);
        let layouts = [&record.topology].into_iter().chain(changing.filter(|it| **it != record.topology));
        Ok(Self { topologies: layouts.map(Layout::build).collect::<Result<_, _>>()?, allow_misplaced })
    }

    pub fn topology(&self) -> &Topology {
        &self.topologies[0]
    }

    fn is_stray(&self, node: &str, key: &SampledKey) -> bool {
        self.topologies.iter().all(|topology| topology.owner(key.db, &key.name).name != node)
    }
}

/// What a server showed of itself and of its data.
#[derive(Debug, Default)]
pub struct Evidence {
    unfit: Option<Unfit>,
    pub last_ring: Option<LastRing>,
    /// `None` if the server does not tell.
    pub keys: Option<u64>,
    sample: Vec<SampledKey>,
    forbidden: Vec<Warning>,
}

impl Evidence {
    /// Writes nothing. `control` must be on database 0, and is left on any. Fails while the server is loading or busy.
    pub async fn gather(control: &mut Control) -> Result<Self, ControlError> {
        let mut evidence = Self { unfit: Unfit::from_hello(control), ..Self::default() };
        if evidence.unfit.is_some() {
            return Ok(evidence);
        }
        match attempt(control, &["GET", own_keys::TOPOLOGY]).await? {
            Some(note) => evidence.last_ring = note.frame().bytes().and_then(|text| serde_json::from_slice(text).ok()),
            None => evidence.forbids("GET __ringway:topology", "+get ~__ringway:*", "a lost state goes unnoticed"),
        }
        if attempt(control, &["CLIENT", "KILL", "ID", &i64::MAX.to_string()]).await?.is_none() {
            // With this command, the proxy can at least see when such a link has ended.
            let consequence = match attempt(control, &["CLIENT", "TRACKING", "OFF"]).await? {
                Some(_) => "after a timeout it is served again only once it has dropped the old link",
                None => "a write that timed out may land after a later one",
            };
            evidence.forbids("CLIENT KILL", "+client|kill", consequence);
        }
        if attempt(control, &["CLIENT", "LIST", "ID", &i64::MAX.to_string()]).await?.is_none() {
            evidence.forbids("CLIENT LIST", "+client|list", "other proxies that use it go unnoticed");
        }
        if attempt(control, &["HKEYS", "__ringway:check"]).await?.is_none() {
            let right = "+hset +hdel +hkeys +hmget ~__ringway:*";
            evidence.forbids("hashes under __ringway:", right, "work across nodes cannot keep its records");
        }
        let databases: Vec<u32> = match control.info("keyspace").await? {
            Some(keyspace) => {
                evidence.keys = Some(keyspace.databases().map(|(_, keys)| keys).fold(0, u64::saturating_add));
                keyspace.databases().map(|(db, _)| db).take(MAX_DATABASES).collect()
            }
            None => {
                evidence.forbids("INFO", "+info", "its limits and its replicas go unnoticed");
                (0..).take(MAX_DATABASES).collect()
            }
        };
        evidence.take_sample(control, databases).await?;
        Ok(evidence)
    }

    async fn take_sample(&mut self, control: &mut Control, databases: Vec<u32>) -> Result<(), ControlError> {
        for db in databases {
            // Clients cannot reach such a database either.
            if db > 0 && attempt(control, &["SELECT", &db.to_string()]).await?.is_none() {
                break;
            }
            let Some(page) = attempt(control, &["SCAN", "0", "COUNT", SAMPLE]).await? else {
                self.forbids("SCAN", "+scan", "it cannot be checked for misplaced keys");
                return Ok(());
            };
            let names = page.frame().item(1).into_iter().flat_map(|keys| keys.items()).filter_map(|key| key.bytes());
            let names = names.filter(|name| !own_keys::contains(name));
            self.sample.extend(names.map(|name| SampledKey { db, name: name.into() }));
        }
        if self.sample.is_empty() {
            self.keys.get_or_insert(0);
        }
        Ok(())
    }

    fn forbids(&mut self, command: &'static str, right: &'static str, consequence: &'static str) {
        self.forbidden.push(Warning::Forbidden { command, right, consequence });
    }

    /// The sampled keys that the ring would not find on `node`.
    pub fn strays(&self, node: &str, expected: &Expectation) -> Option<Strays> {
        let mut strays = self.sample.iter().filter(|key| expected.is_stray(node, key));
        Some(Strays { example: strays.next()?.clone(), count: 1 + strays.count() })
    }

    /// Whether the server may be served as `node`.
    pub fn judge(&self, node: &str, expected: &Expectation) -> Result<Vec<Warning>, Unfit> {
        let layout = expected.topology().layout();
        if let Some(unfit) = &self.unfit {
            return Err(unfit.clone());
        }
        if let Some(last) = self.last_ring.as_ref().filter(|last| last.contradicts(layout)) {
            return Err(Unfit::OtherRing(last.epoch));
        }
        let is_behind = |last: &&LastRing| expected.topologies.iter().all(|it| it.layout().digest != last.digest);
        let behind = self.last_ring.as_ref().filter(is_behind);
        let mut warnings = self.forbidden.clone();
        warnings.extend(behind.map(|last| Warning::Behind(last.epoch)));
        let Some(strays) = self.strays(node, expected) else { return Ok(warnings) };

        let sampled = self.sample.len();
        if !expected.allow_misplaced {
            if let Some(owner) = self.sole_owner(node, expected) {
                return Err(Unfit::DataOf(owner.into()));
            }
            // Data from before the first change has no note, but neither has a node that was flushed since. Only the
            // former holds about the share of a node that has joined.
            let has_a_share = strays.count >= MIN_FOREIGN_KEYS.max(sampled / (2 * layout.nodes.len()));
            if behind.is_some() || (self.last_ring.is_none() && layout.epoch > 1 && has_a_share) {
                return Err(Unfit::Outdated);
            }
        }
        warnings.push(Warning::Strays { strays, sampled });
        Ok(warnings)
    }

    /// The other node that nine in ten of the keys belong to. Strays, such as a script's undeclared keys, are spread
    /// over all owners, this node among them.
    fn sole_owner<'a>(&self, node: &str, expected: &'a Expectation) -> Option<&'a str> {
        let mut owners = BTreeMap::<&str, usize>::new();
        for key in self.sample.iter().filter(|key| expected.is_stray(node, key)) {
            *owners.entry(&expected.topology().owner(key.db, &key.name).name).or_default() += 1;
        }
        let enough = MIN_FOREIGN_KEYS.max((self.sample.len() * 9).div_ceil(10));
        owners.into_iter().find_map(|(owner, keys)| (keys >= enough).then_some(owner))
    }
}

/// The reply, or `None` if the command is forbidden. A server that will answer later is an error.
async fn attempt(control: &mut Control, command: &[&str]) -> Result<Option<Reply>, ControlError> {
    let reply = control.exchange(command).await?;
    match reply.frame().error() {
        None => Ok(Some(reply)),
        Some(error) if reply.frame().is_error("LOADING") || reply.frame().is_error("BUSY") => {
            Err(ControlError::Refused(String::from_utf8_lossy(error).into_owned()))
        }
        Some(_) => Ok(None),
    }
}
