//! The scripts that clients have sent, by their digests.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::RwLock;

type Sha = [u8; 40];

/// What a remembered script costs besides its body.
const OVERHEAD: usize = 160;

/// When it is full, the oldest go.
#[derive(Default)]
pub struct ScriptMemory(RwLock<Bodies>);

#[derive(Default)]
struct Bodies {
    by_sha: HashMap<Sha, Arc<[u8]>>,
    order: VecDeque<Sha>,
    size: usize,
}

impl ScriptMemory {
    pub fn get(&self, sha: &[u8]) -> Option<Arc<[u8]>> {
        let mut sha = Sha::try_from(sha).ok()?;
        sha.make_ascii_lowercase();
        self.0.read().by_sha.get(&sha).cloned()
    }

    /// Returns the digest if the script is new.
    pub fn remember(&self, body: &[u8], limit: usize) -> Option<Sha> {
        let sha = Sha::try_from(sha1_smol::Sha1::from(body).digest().to_string().as_bytes()).ok()?;
        if body.len() + OVERHEAD > limit || self.0.read().by_sha.contains_key(&sha) {
            return None;
        }
        let mut bodies = self.0.write();
        if bodies.by_sha.insert(sha, body.into()).is_none() {
            bodies.order.push_back(sha);
            bodies.size += body.len() + OVERHEAD;
        }
        while bodies.size > limit {
            let oldest = bodies.order.pop_front()?;
            bodies.size -= bodies.by_sha.remove(&oldest).map_or(0, |body| body.len() + OVERHEAD);
        }
        Some(sha)
    }

    pub fn forget(&self, sha: &Sha) {
        let mut bodies = self.0.write();
        if let Some(body) = bodies.by_sha.remove(sha) {
            bodies.size -= body.len() + OVERHEAD;
            if let Some(index) = bodies.order.iter().rposition(|known| known == sha) {
                bodies.order.remove(index);
            }
        }
    }

    pub fn clear(&self) {
        *self.0.write() = Bodies::default();
    }

    pub fn bodies(&self) -> Vec<Arc<[u8]>> {
        self.0.read().by_sha.values().cloned().collect()
    }

    pub fn len(&self) -> usize {
        self.0.read().by_sha.len()
    }
}
