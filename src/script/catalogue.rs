//! The scripts and functions that the proxy knows.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use super::digest::Digest;
use super::entry::{Script, Source};
use super::guard::Scopes;
use super::shebang::ScriptFlags;
use crate::resp::Frame;
use crate::ring::Settings;

/// How long it may take to notice that a function was changed through another proxy.
const MAX_FUNCTION_AGE: Duration = Duration::from_secs(1);

/// One for the whole process.
#[derive(Default)]
pub struct Catalogue {
    scripts: RwLock<Scripts>,
    functions: RwLock<Functions>,
    scopes: RwLock<Option<(Settings, Arc<Scopes>)>>,
}

/// When it is full, the oldest go.
#[derive(Default)]
struct Scripts {
    by_digest: foldhash::HashMap<Digest, Arc<Script>>,
    order: VecDeque<Digest>,
    size: usize,
}

#[derive(Default)]
struct Functions {
    /// Redis takes their names in any letter case, so these are in lower case.
    by_name: HashMap<Vec<u8>, Arc<Script>>,
    /// When the nodes were last asked, unless a change has made this list useless.
    asked: Option<Instant>,
    changes: u64,
}

/// Permission to replace the list of functions, which lapses if they change first.
pub struct Listing(u64);

impl Catalogue {
    pub fn script(&self, digest: &Digest) -> Option<Arc<Script>> {
        self.scripts.read().by_digest.get(digest).cloned()
    }

    /// The script with this body. It is remembered unless it alone would take more than `limit` bytes.
    pub fn learn(&self, body: &[u8], limit: usize) -> Arc<Script> {
        let digest = Digest::of(body);
        if let Some(known) = self.script(&digest) {
            return known;
        }
        let script = Arc::new(Script::of_body(Source::new(body, digest, false)));
        if weight(&script) > limit {
            return script;
        }
        let scripts = &mut *self.scripts.write();
        if scripts.by_digest.insert(digest, script.clone()).is_none() {
            scripts.order.push_back(digest);
            scripts.size += weight(&script);
        }
        while scripts.size > limit
            && let Some(oldest) = scripts.order.pop_front()
        {
            scripts.size -= scripts.by_digest.remove(&oldest).map_or(0, |script| weight(&script));
        }
        script
    }

    pub fn forget(&self, digest: &Digest) {
        let scripts = &mut *self.scripts.write();
        if let Some(script) = scripts.by_digest.remove(digest) {
            scripts.size -= weight(&script);
            scripts.order.iter().rposition(|known| known == digest).map(|index| scripts.order.remove(index));
        }
    }

    pub fn forget_scripts(&self) {
        *self.scripts.write() = Scripts::default();
    }

    pub fn script_count(&self) -> usize {
        self.scripts.read().by_digest.len()
    }

    pub fn function(&self, name: &[u8]) -> Option<Arc<Script>> {
        self.functions.read().by_name.get(&name.to_ascii_lowercase()).cloned()
    }

    pub fn functions_are_fresh(&self, now: Instant) -> bool {
        self.functions.read().asked.is_some_and(|asked| now.saturating_duration_since(asked) < MAX_FUNCTION_AGE)
    }

    pub fn functions_changed(&self) {
        let functions = &mut *self.functions.write();
        (functions.asked, functions.changes) = (None, functions.changes + 1);
    }

    /// Called before a node is asked for its functions. A list that is merely old serves other clients meanwhile.
    pub fn begin_listing(&self, now: Instant) -> Listing {
        let functions = &mut *self.functions.write();
        functions.asked = functions.asked.and(Some(now));
        Listing(functions.changes)
    }

    /// Takes a node's reply to `FUNCTION LIST WITHCODE`, and tells whether it was still of use.
    pub fn end_listing(&self, listing: Listing, libraries: Frame, now: Instant) -> bool {
        let mut by_name = HashMap::new();
        for library in libraries.items() {
            let Some(code) = library.field("library_code").and_then(|code| code.bytes()) else { continue };
            let source = Source::new(code, Digest::of(code), true);
            for function in library.field("functions").iter().flat_map(Frame::items) {
                let Some(name) = function.field("name").and_then(|name| name.bytes()) else { continue };
                let flags = function.field("flags").into_iter().flat_map(|flags| flags.items());
                let flags = flags.fold(ScriptFlags::default(), |all, flag| {
                    flag.bytes().and_then(|flag| all.with(flag)).unwrap_or(all)
                });
                let known = self.function(name).filter(|known| known.source.digest == source.digest);
                let script = known.unwrap_or_else(|| Arc::new(Script::of_function(source.clone(), name, flags)));
                by_name.insert(name.to_ascii_lowercase(), script);
            }
        }
        let functions = &mut *self.functions.write();
        let is_current = functions.changes == listing.0;
        if is_current {
            (functions.by_name, functions.asked) = (by_name, Some(now));
        }
        is_current
    }

    /// The scopes of a ring with these settings.
    pub fn scopes(&self, settings: &Settings) -> Arc<Scopes> {
        let known = self.scopes.read().as_ref().filter(|known| known.0 == *settings).map(|known| known.1.clone());
        known.unwrap_or_else(|| {
            self.scopes.write().insert((settings.clone(), Arc::new(Scopes::new(settings)))).1.clone()
        })
    }
}

/// About what a script takes with its analysis and its guard.
fn weight(script: &Script) -> usize {
    2 * script.source.body.len() + 1024
}
