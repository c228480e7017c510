//! The store of a single proxy: `NAME` holds the record, `NAME.clamps` the clamp rules, and `NAME.lock` keeps other
//! processes out. Members live in memory, since they end with the process.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, future};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Document, Lease, LeaseId, Member, Pending, Revision, Snapshot, Store, StoreError, Stored};

const OWNER_ONLY: u32 = 0o600;
const SUCCESSION_POLL: Duration = Duration::from_millis(50);

/// Stands for the process that has the lock, so that one which waits for it is not elected.
const PREDECESSOR: LeaseId = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Take the lock, or fail.
    Own,
    /// Take the lock as soon as it is free, and until then only read: for a process that starts beside the one it
    /// replaces.
    Succeed,
    /// Only read, and leave no trace.
    Inspect,
}

pub struct FileStore(Arc<Files>);

struct Files {
    path: PathBuf,
    identity: u64,
    /// That of the process whose lock this one waited for, once it has gone.
    predecessor: OnceLock<u64>,
    /// The mutex also puts writes in order.
    lock: Mutex<Lock>,
    snapshot: watch::Sender<Snapshot>,
}

enum Lock {
    /// Closing the file frees the lock.
    Held {
        _file: File,
    },
    Awaited(File),
    Unwanted,
}

impl FileStore {
    pub fn open(path: &Path, access: Access) -> Result<Self, StoreError> {
        // Two names for one file must meet at one lock, and a rename must replace the file rather than a link to it.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let failed = |error| unavailable(&path, error);
        let mut identity = fastrand::u64(..);
        let mut lock = Lock::Unwanted;
        if access != Access::Inspect {
            let mut options = OpenOptions::new();
            options.read(true).write(true).create(true).mode(OWNER_ONLY);
            let file = options.open(path.with_added_extension("lock")).map_err(failed)?;
            lock = if try_lock(&file).map_err(failed)? {
                // The lock file hands the identity down, so that a restarted proxy knows its predecessor's links
                // from those of a proxy that runs on a copy of the record.
                identity = signature(&file).unwrap_or(identity);
                sign(&file, identity).map_err(failed)?;
                Lock::Held { _file: file }
            } else if access == Access::Succeed {
                Lock::Awaited(file)
            } else {
                return Err(StoreError::Locked(path.display().to_string()));
            };
        }
        let mut snapshot = Snapshot::default();
        if matches!(lock, Lock::Awaited(_)) {
            snapshot.members.push(Member { lease: PREDECESSOR, note: Arc::default() });
        }
        let files = Files {
            path,
            identity,
            predecessor: OnceLock::new(),
            lock: Mutex::new(lock),
            snapshot: watch::Sender::new(snapshot),
        };
        files.load().map_err(|error| unavailable(&files.path, error))?;
        Ok(Self(Arc::new(files)))
    }

    /// Runs to its end even if the caller goes away, so that memory and disk never disagree.
    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let files = self.0.clone();
        let done = tokio::task::spawn_blocking(move || work(&files)).await;
        done.map_err(|error| unavailable(&self.0.path, error.into()))?
    }
}

impl Store for FileStore {
    fn identity(&self) -> u64 {
        self.0.identity
    }

    fn recognises(&self, identity: u64) -> bool {
        identity == self.0.identity || self.0.predecessor.get() == Some(&identity)
    }

    fn read(&self) -> Pending<'_, Snapshot> {
        Box::pin(async {
            if self.0.has_predecessor() {
                self.off_thread(|files| files.succeed().map_err(|error| unavailable(&files.path, error))).await?;
            }
            Ok(self.0.snapshot.borrow().clone())
        })
    }

    fn changed(&self, seen: Revision) -> Pending<'_, Snapshot> {
        Box::pin(async move {
            let mut snapshots = self.0.snapshot.subscribe();
            loop {
                let snapshot = snapshots.borrow_and_update().clone();
                if snapshot.revision > seen {
                    return Ok(snapshot);
                }
                tokio::select! {
                    _ = snapshots.changed() => {}
                    () = tokio::time::sleep(SUCCESSION_POLL), if self.0.has_predecessor() => drop(self.read().await?),
                }
            }
        })
    }

    fn swap(
        &self,
        document: Document,
        expected: Revision,
        content: Vec<u8>,
        lease: Option<LeaseId>,
    ) -> Pending<'_, bool> {
        Box::pin(self.off_thread(move |files| files.swap(document, expected, content, lease)))
    }

    fn grant(&self) -> Pending<'_, Lease> {
        Box::pin(future::ready(Ok(Lease { id: fastrand::u64(PREDECESSOR + 1..), term: None })))
    }

    fn renew(&self, _: LeaseId) -> Pending<'_, bool> {
        Box::pin(future::ready(Ok(true)))
    }

    fn announce(&self, lease: LeaseId, note: Vec<u8>) -> Pending<'_, ()> {
        self.0.edit(|snapshot| match snapshot.members.iter_mut().find(|member| member.lease == lease) {
            Some(member) => member.note = note.into(),
            None => snapshot.members.push(Member { lease, note: note.into() }),
        });
        Box::pin(future::ready(Ok(())))
    }

    /// The lock goes with the last member.
    fn revoke(&self, lease: LeaseId) -> Pending<'_, ()> {
        Box::pin(self.off_thread(move |files| {
            let mut lock = files.lock.lock();
            files.edit(|snapshot| snapshot.members.retain(|member| member.lease != lease));
            if files.snapshot.borrow().members.is_empty() {
                *lock = Lock::Unwanted;
            }
            Ok(())
        }))
    }
}

impl fmt::Display for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.path.display().fmt(f)
    }
}

impl Files {
    fn path_of(&self, document: Document) -> PathBuf {
        match document {
            Document::Record => self.path.clone(),
            Document::Clamps => self.path.with_added_extension("clamps"),
        }
    }

    fn has_predecessor(&self) -> bool {
        self.snapshot.borrow().members.first().is_some_and(|member| member.lease == PREDECESSOR)
    }

    fn edit(&self, edit: impl FnOnce(&mut Snapshot)) {
        self.snapshot.send_modify(|snapshot| {
            snapshot.revision += 1;
            edit(snapshot);
        });
    }

    fn stored(&self, document: Document) -> Stored {
        let snapshot = self.snapshot.borrow();
        match document {
            Document::Record => snapshot.record.clone(),
            Document::Clamps => snapshot.clamps.clone(),
        }
    }

    fn remember(&self, document: Document, content: Vec<u8>) {
        self.edit(|snapshot| {
            let stored = Stored { revision: snapshot.revision, content: content.into() };
            match document {
                Document::Record => snapshot.record = stored,
                Document::Clamps => snapshot.clamps = stored,
            }
        });
    }

    fn load(&self) -> io::Result<()> {
        for document in [Document::Record, Document::Clamps] {
            let known = self.stored(document);
            match fs::read(self.path_of(document)) {
                Ok(content) if known.revision == 0 || *known.content != *content => self.remember(document, content),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Catches up with what the predecessor wrote, and takes over if it has gone.
    fn succeed(&self) -> io::Result<()> {
        let mut lock = self.lock.lock();
        let Lock::Awaited(file) = &*lock else { return Ok(()) };
        let acquired = try_lock(file)?;
        self.load()?;
        if acquired {
            self.predecessor.get_or_init(|| signature(file).unwrap_or(self.identity));
            sign(file, self.identity)?;
            *lock = Lock::Held { _file: file.try_clone()? };
            self.edit(|snapshot| snapshot.members.retain(|member| member.lease != PREDECESSOR));
        }
        Ok(())
    }

    fn swap(
        &self,
        document: Document,
        expected: Revision,
        content: Vec<u8>,
        lease: Option<LeaseId>,
    ) -> Result<bool, StoreError> {
        let lock = self.lock.lock();
        let Lock::Held { .. } = *lock else { return Err(StoreError::Locked(self.path.display().to_string())) };
        let is_member = |lease| self.snapshot.borrow().members.iter().any(|member| member.lease == lease);
        if self.stored(document).revision != expected || !lease.is_none_or(is_member) {
            return Ok(false);
        }
        let path = self.path_of(document);
        let failed = |error| unavailable(&path, error);
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let directory = File::open(directory).map_err(failed)?;
        replace(&path, &content).map_err(failed)?;
        // Nobody may act on the new content before it would survive a power cut. If this fails it is still what a
        // restart would most likely read.
        let synced = directory.sync_all();
        self.remember(document, content);
        synced.map(|()| true).map_err(failed)
    }
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    // A draft left by a crash may have another mode, which opening it would keep.
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(OWNER_ONLY).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn signature(lock: &File) -> Option<u64> {
    u64::from_str_radix(&io::read_to_string(lock).ok()?, 16).ok()
}

fn sign(lock: &File, identity: u64) -> io::Result<()> {
    let text = format!("{identity:016x}");
    lock.write_all_at(text.as_bytes(), 0)?;
    lock.set_len(text.len() as u64)?;
    lock.sync_data()
}

fn unavailable(path: &Path, error: io::Error) -> StoreError {
    StoreError::Unavailable(format!("cannot use the state file {}: {error}", path.display()))
}
