//! One script or function, and what has been worked out about it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::analysis::{Analysis, Footprint};
use super::digest::Digest;
use super::guard::Guard;
use super::shebang::{self, BadShebang, ScriptFlags};
use crate::command::Table;

/// A script is closely watched for this many calls, and after that for one call in each `WATCH_EVERY`.
const WATCHED_CALLS: u32 = 16;
const WATCH_EVERY: Duration = Duration::from_secs(1);
const NEW_CALLS: u32 = 4;

/// The text of a script, or of a library.
#[derive(Debug)]
pub struct Source {
    pub body: Arc<[u8]>,
    pub digest: Digest,
    /// A script that can answer NOSCRIPT itself must not be taken for one that did not run.
    pub says_noscript: bool,
    is_library: bool,
    analysis: OnceLock<Analysis>,
}

#[derive(Debug)]
pub struct Script {
    pub source: Arc<Source>,
    /// Its name, if it is a function of the source.
    pub function: Option<Box<[u8]>>,
    /// `None` for a script with no shebang.
    pub flags: Result<Option<ScriptFlags>, BadShebang>,
    guard: OnceLock<Guard>,
    is_stored: AtomicBool,
    history: Mutex<History>,
}

#[derive(Debug, Default)]
struct History {
    /// The [fingerprint](super::guard::Scopes::fingerprint) of the ring on which it left its token.
    strayed_on: Option<Digest>,
    watched_calls: u32,
    last_watched: Option<Instant>,
}

impl Source {
    pub fn new(body: &[u8], digest: Digest, is_library: bool) -> Arc<Self> {
        let says_noscript = memchr::memmem::find(body, b"NOSCRIPT").is_some();
        Arc::new(Self { body: body.into(), digest, says_noscript, is_library, analysis: OnceLock::new() })
    }

    fn analysis(&self, table: &Table) -> &Analysis {
        self.analysis.get_or_init(|| Analysis::new(shebang::split(&self.body).1, self.is_library, table))
    }
}

impl Script {
    pub fn of_body(source: Arc<Source>) -> Self {
        let (flags, (guard, is_stored, history)) = (ScriptFlags::of_script(&source.body), Default::default());
        Self { source, function: None, flags, guard, is_stored, history }
    }

    /// The nodes keep a library themselves.
    pub fn of_function(library: Arc<Source>, name: &[u8], flags: ScriptFlags) -> Self {
        Self { function: Some(name.into()), flags: Ok(Some(flags)), is_stored: true.into(), ..Self::of_body(library) }
    }

    /// Its digest, or the name of a function.
    pub fn name(&self) -> &[u8] {
        self.function.as_deref().unwrap_or(self.source.digest.as_bytes())
    }

    pub fn footprint(&self, table: &Table) -> &Footprint {
        self.source.analysis(table).footprint(self.function.as_deref())
    }

    pub fn guard(&self, table: &Table) -> &Guard {
        let function = self.function.as_deref().zip(self.flags.clone().ok().flatten());
        self.guard.get_or_init(|| Guard::new(&self.source.body, function, self.source.analysis(table), table))
    }

    /// A function has none, since it would not see the variables that its library has on the node.
    pub fn observer(&self, table: &Table) -> Option<Guard> {
        let analysis = self.source.analysis(table);
        (self.function.is_none() && analysis.is_readable).then(|| Guard::observer(&self.source.body, analysis, table))
    }

    /// True for the one caller that is to store its body on a node.
    pub fn begin_storing(&self) -> bool {
        !self.is_stored.load(Relaxed) && !self.is_stored.swap(true, Relaxed)
    }

    pub fn has_strayed_on(&self, ring: Digest) -> bool {
        self.history.lock().strayed_on == Some(ring)
    }

    pub fn note_straying_on(&self, ring: Digest) {
        self.history.lock().strayed_on = Some(ring);
    }

    /// Whether it has had few calls so far.
    pub fn is_new(&self) -> bool {
        self.history.lock().watched_calls < NEW_CALLS
    }

    /// Whether this call is one of the few that are worth a closer look, which costs more.
    pub fn is_due_for_watching(&self, now: Instant) -> bool {
        let history = &mut *self.history.lock();
        let is_due = history.watched_calls < WATCHED_CALLS
            || history.last_watched.is_none_or(|last| now.saturating_duration_since(last) >= WATCH_EVERY);
        if is_due {
            (history.watched_calls, history.last_watched) = (history.watched_calls.saturating_add(1), Some(now));
        }
        is_due
    }
}
