//! Knowing, without a lock, whether a key may have changed since some moment.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Keys share counters, so a write can drop another key's reply but can never be missed.
const COUNTERS: usize = 1 << 16;
/// A counter holds the writes in flight in its low half, and the changes so far in its high half.
const CHANGE: u64 = 1 << 32;

/// Something that a write can change: a key, the keys of a token, or everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject(u32);

impl Subject {
    pub const EVERYTHING: Subject = Subject(COUNTERS as u32);

    pub fn hashed(hash: u64) -> Subject {
        Subject((hash % COUNTERS as u64) as u32)
    }
}

pub struct Versions(Box<[AtomicU64]>);

/// The state of a reply's subjects, at a moment when none of them was being written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp([(Subject, u64); 3]);

impl Versions {
    pub fn new() -> Arc<Versions> {
        Arc::new(Versions((0..=COUNTERS).map(|_| AtomicU64::new(0)).collect()))
    }

    pub fn stamp(&self, key: Subject, token: Subject) -> Option<Stamp> {
        let values = [key, token, Subject::EVERYTHING].map(|subject| (subject, self.of(subject).load(SeqCst)));
        values.iter().all(|(_, value)| value % CHANGE == 0).then_some(Stamp(values))
    }

    pub fn is_current(&self, stamp: &Stamp) -> bool {
        stamp.0.iter().all(|&(subject, value)| self.of(subject).load(SeqCst) == value)
    }

    pub fn changed(&self, subject: Subject) {
        self.of(subject).fetch_add(CHANGE, SeqCst);
    }

    fn of(&self, subject: Subject) -> &AtomicU64 {
        &self.0[subject.0 as usize]
    }
}

/// A write in flight. From its making until it is dropped, what it covers is neither served nor filled. Make it
/// before the write is sent, and drop it when the write has ended.
#[derive(Default)]
pub struct Writing(Option<Box<Marks>>);

struct Marks {
    versions: Arc<Versions>,
    subjects: Vec<Subject>,
}

impl Writing {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn cover(&mut self, versions: &Arc<Versions>, subject: Subject) {
        let marks = self.0.get_or_insert_with(|| Box::new(Marks { versions: versions.clone(), subjects: Vec::new() }));
        marks.versions.of(subject).fetch_add(CHANGE + 1, SeqCst);
        marks.subjects.push(subject);
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        for &subject in &self.subjects {
            self.versions.of(subject).fetch_sub(1, SeqCst);
        }
    }
}
