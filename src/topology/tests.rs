use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::*;

fn node(name: &str, address: &str, weight: u32) -> Node {
    Node { name: name.into(), address: address.parse().unwrap(), weight }
}

fn topology(nodes: Vec<Node>) -> Topology {
    Topology::new(1, nodes, ring::Settings::default()).unwrap()
}

fn record() -> Record {
    Record::new(topology(vec![node("a", "redis://:hunter2@127.0.0.1:7001", 1)]).layout().clone())
}

fn place() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("ringway.state");
    (directory, path)
}

async fn create(path: &Path) -> State {
    let store = Arc::new(FileStore::open(path, Access::Own).unwrap());
    assert!(store.swap(Document::Record, 0, record().encode(), None).await.unwrap());
    State::load(store).await.unwrap().unwrap()
}

async fn load(path: &Path, access: Access) -> Result<Option<State>, StoreError> {
    State::load(Arc::new(FileStore::open(path, access)?)).await
}

fn stepped(record: &Record) -> Option<Record> {
    let mut record = record.clone();
    record.step += 1;
    Some(record)
}

#[test]
fn the_digest_follows_placement_and_not_addresses_or_order() {
    let digest = |nodes| topology(nodes).layout().digest.clone();
    let first = digest(vec![node("a", "h:1", 1), node("b", "h:2", 1)]);
    assert_eq!(first, digest(vec![node("b", "h:3", 1), node("a", "h:4", 1)]));
    assert_ne!(first, digest(vec![node("a", "h:1", 2), node("b", "h:2", 1)]));
    assert_ne!(first, digest(vec![node("a", "h:1", 1), node("c", "h:2", 1)]));
}

#[tokio::test]
async fn a_record_survives_a_restart_with_its_passwords_and_only_its_owner_can_read_it() {
    let (_directory, path) = place();
    drop(create(&path).await);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(*load(&path, Access::Own).await.unwrap().unwrap().view().record, record());
}

#[tokio::test]
async fn of_two_swaps_from_one_revision_only_the_first_wins() {
    let (_directory, path) = place();
    let state = create(&path).await;
    let revision = state.store().read().await.unwrap().record.revision;
    let swap = || state.store().swap(Document::Record, revision, stepped(&record()).unwrap().encode(), None);
    assert!(swap().await.unwrap());
    assert!(!swap().await.unwrap());
    assert_eq!(state.update(None, stepped).await.unwrap().unwrap().step, 3, "an update starts over from the winner");
}

#[tokio::test]
async fn a_proxy_that_is_no_longer_a_member_cannot_write() {
    let (_directory, path) = place();
    let state = create(&path).await;
    for lease in [1, 2] {
        state.store().announce(lease, Vec::new()).await.unwrap();
    }
    assert_eq!(state.refresh().await.unwrap().elected(), Some(1));
    state.store().revoke(1).await.unwrap();
    assert_eq!(state.update(Some(1), stepped).await.unwrap(), None);
    assert_eq!(state.view().elected(), Some(2));
}

#[tokio::test]
async fn a_file_in_use_can_be_inspected_but_not_opened_or_written() {
    let (_directory, path) = place();
    let _owner = create(&path).await;
    assert!(matches!(load(&path, Access::Own).await, Err(StoreError::Locked(_))));
    let inspected = load(&path, Access::Inspect).await.unwrap().unwrap();
    assert!(matches!(inspected.update(None, stepped).await, Err(StoreError::Locked(_))));
}

#[tokio::test]
async fn a_successor_is_elected_once_the_lock_is_free_and_sees_the_last_write() {
    let (_directory, path) = place();
    let owner = create(&path).await;
    let successor = load(&path, Access::Succeed).await.unwrap().unwrap();
    successor.store().announce(7, Vec::new()).await.unwrap();
    assert_ne!(successor.refresh().await.unwrap().elected(), Some(7));
    owner.update(None, stepped).await.unwrap();
    assert_eq!(successor.refresh().await.unwrap().record.step, 2);
    owner.update(None, stepped).await.unwrap();
    drop(owner);
    tokio::select! {
        () = successor.follow() => unreachable!(),
        view = successor.until(|view| view.elected() == Some(7)) => assert_eq!(view.record.step, 3),
    }
    assert!(matches!(load(&path, Access::Own).await, Err(StoreError::Locked(_))));
}

#[tokio::test]
async fn a_restart_keeps_the_identity_and_a_copy_of_the_file_does_not() {
    let (directory, path) = place();
    let identity = create(&path).await.store().identity();
    assert_eq!(FileStore::open(&path, Access::Own).unwrap().identity(), identity);
    let copy = directory.path().join("copy.state");
    fs::copy(&path, &copy).unwrap();
    assert_ne!(FileStore::open(&copy, Access::Own).unwrap().identity(), identity);
}

#[tokio::test]
async fn clamp_rules_are_kept_apart_from_the_record() {
    let (_directory, path) = place();
    let state = create(&path).await;
    for rule in [b"a", b"b"] {
        state.update_clamps(|rules| [rules, rule].concat()).await.unwrap();
    }
    drop(state);
    let view = load(&path, Access::Own).await.unwrap().unwrap().view();
    assert_eq!((&*view.clamps.content, &*view.record), (&b"ab"[..], &record()));
}

#[tokio::test]
async fn a_damaged_file_is_refused_without_quoting_it() {
    let (_directory, path) = place();
    let whole = String::from_utf8(record().encode()).unwrap();
    let reweighted = whole.replace("\"weight\": 1", "\"weight\": 2");
    let mistyped = whole.replace("\"weight\": 1", "\"weight\": \"hunter2\"");
    for content in ["", "{}", &whole[..whole.len() / 2], &reweighted, &mistyped] {
        fs::write(&path, content).unwrap();
        let error = load(&path, Access::Own).await.err().unwrap();
        assert!(matches!(error, StoreError::Damaged { .. }) && !error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn a_newer_format_is_refused_as_such() {
    let error = Record::decode(br#"{"format": 2, "shards": []}"#, "here").unwrap_err();
    assert!(matches!(error, StoreError::Newer { format: 2, .. }), "{error}");
}

#[test]
fn a_file_of_format_1_means_what_it_always_did() {
    let frozen = include_bytes!("../../tests/vectors/state-v1.json");
    let record = Record::decode(frozen, "here").unwrap();
    let change = record.change.as_ref().unwrap();
    let (before, after) = (record.topology.build().unwrap(), change.to.build().unwrap());
    assert_eq!(
        before.nodes(),
        [node("a", "10.0.0.1:6379", 1), node("b", "rediss://user:secret@cache.internal:6380", 2)]
    );
    assert_eq!(after.nodes()[2], node("c", "redis+sentinel://:secret@10.0.0.8:26379,10.0.0.9:26379/shard-c", 1));
    assert_eq!((before.epoch(), &change.phase), (4, &Phase::Holding { budget_ms: 250 }));
    assert_eq!((before.layout(), after.layout()), (&record.topology, &change.to), "digests are computed as they were");
    assert_eq!(record.encode(), frozen);
}
