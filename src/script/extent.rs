//! How much of a database one call of a script needs.

use super::entry::Script;
use super::guard::{Scope, Scopes};
use super::params::{List, Params};
use crate::command::Table;
use crate::ring::Ring;

#[derive(Debug)]
pub enum Extent {
    /// At most these keys, in order and each once.
    Keys(Vec<Vec<u8>>),
    /// Unknown keys, which by all signs have the token of this one.
    Token {
        key: Vec<u8>,
        scope: Scope,
    },
    Database,
}

impl Extent {
    pub fn of(script: &Script, params: Params, db: u32, ring: &Ring, scopes: &Scopes, table: &Table) -> Self {
        let (footprint, mut keys) = (script.footprint(table), Vec::new());
        if footprint.keys(params, |key| keys.push(key.to_vec())) {
            keys.sort_unstable();
            keys.dedup();
            return Self::Keys(keys);
        }
        if !footprint.guardable || script.has_strayed_on(scopes.fingerprint) {
            return Self::Database;
        }
        let (mut shared, mut is_mixed) = (None::<Vec<u8>>, false);
        let is_gathered = |key: &[u8]| ring.token(db, key) != key;
        signs(script, params, table, is_gathered, |key| match &shared {
            Some(first) if ring.token(db, first) != ring.token(db, key) => is_mixed = true,
            Some(first) if is_gathered(first) => {}
            _ => shared = Some(key.into()),
        });
        let key = shared.filter(|key| !is_mixed && is_gathered(key));
        let scope = key.as_ref().and_then(|key| scopes.of(ring.token(db, key), key));
        match key.zip(scope.filter(|scope| scope.is_by_prefix || !footprint.lists)) {
            Some((key, scope)) => Self::Token { key, scope },
            None => Self::Database,
        }
    }
}

/// Visits the keys that show where a script with unknown keys works: those that it spells out, and those that it
/// declares. An empty one shows nothing, and nor does a mere namespace unless it has a hash tag or a group.
pub fn signs(
    script: &Script,
    params: Params,
    table: &Table,
    is_gathered: impl Fn(&[u8]) -> bool,
    mut visit: impl FnMut(&[u8]),
) {
    let footprint = script.footprint(table);
    let mut visit = |key: &[u8]| _ = (!key.is_empty()).then(|| visit(key));
    footprint.evident_keys(params, &mut visit);
    for (index, key) in params.list(List::Keys).enumerate() {
        if is_gathered(key) || !footprint.builds_on(index) {
            visit(key);
        }
    }
}
