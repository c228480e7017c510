//! The contract of a store, against one real etcd. Clusters, logins and TLS are tested through the binary.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::*;

const PATIENCE: Duration = Duration::from_secs(30);

struct Etcd {
    process: Child,
    port: u16,
    _directory: TempDir,
}

impl Etcd {
    fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|it| it.local_addr().unwrap());
        let [clients, peers] = ports.map(|address| format!("http://{address}"));
        let mut etcd = Command::new("etcd");
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        etcd.args(["--listen-peer-urls", &peers, "--heartbeat-interval", "20", "--election-timeout", "200"]);
        etcd.current_dir(directory.path()).stdout(Stdio::null()).stderr(Stdio::null());
        Self {
            process: etcd.spawn().expect("scripts/test installs etcd"),
            port: ports[0].port(),
            _directory: directory,
        }
    }

    async fn open(&self, prefix: &str, access: Access) -> EtcdStore {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (members, prefix) = (vec![Endpoint::tcp("127.0.0.1", self.port)], prefix.into());
            let settings = EtcdSettings { members, prefix, lease: Duration::from_secs(60), tls: Default::default() };
            match EtcdStore::open(settings, access).await {
                Ok(store) => return store,
                Err(error) => assert!(Instant::now() < deadline, "{error}"),
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        // Either fails only if it has already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

async fn until(store: &EtcdStore, condition: impl Fn(&Snapshot) -> bool) -> Snapshot {
    let mut snapshot = Snapshot::default();
    while !condition(&snapshot) {
        snapshot = timeout(PATIENCE, store.changed(snapshot.revision)).await.unwrap().unwrap();
    }
    snapshot
}

/// Replaces the record, and returns its new revision.
async fn write(store: &EtcdStore, expected: Revision, content: &str) -> Revision {
    assert!(store.swap(Document::Record, expected, content.into(), None).await.unwrap());
    store.read().await.unwrap().record.revision
}

async fn join(store: &EtcdStore) -> LeaseId {
    let lease = store.grant().await.unwrap().id;
    store.announce(lease, b"note".into()).await.unwrap();
    lease
}

#[tokio::test]
async fn of_two_writes_from_one_revision_one_happens_and_the_other_side_sees_it() {
    let etcd = Etcd::start();
    let (a, b) = (etcd.open("/fleet", Access::Own).await, etcd.open("/fleet", Access::Own).await);
    let first = write(&a, 0, "first").await;
    assert!(!b.swap(Document::Record, 0, b"rival".into(), None).await.unwrap());
    let seen = until(&b, |snapshot| snapshot.record.revision == first).await;
    assert_eq!((&*seen.record.content, seen.clamps.revision), (&b"first"[..], 0));
}

#[tokio::test]
async fn members_keep_their_order_and_one_without_a_lease_cannot_write() {
    let etcd = Etcd::start();
    let store = etcd.open("/fleet", Access::Own).await;
    let younger = store.grant().await.unwrap().id;
    let elder = join(&store).await;
    for lease in [younger, elder] {
        store.announce(lease, b"news".into()).await.unwrap();
    }
    let leases = |snapshot: &Snapshot| Vec::from_iter(snapshot.members.iter().map(|member| member.lease));
    assert_eq!(leases(&store.read().await.unwrap()), [elder, younger]);

    store.revoke(elder).await.unwrap();
    store.revoke(elder).await.unwrap();
    until(&store, |snapshot| leases(snapshot) == [younger]).await;
    assert!(!store.renew(elder).await.unwrap() && store.renew(younger).await.unwrap());
    assert!(store.announce(elder, Vec::new()).await.is_err());
    assert!(!store.swap(Document::Record, 0, b"late".into(), Some(elder)).await.unwrap());
    assert!(store.swap(Document::Record, 0, b"in time".into(), Some(younger)).await.unwrap());
}

#[tokio::test]
async fn fleets_with_different_prefixes_share_nothing_even_when_one_is_inside_the_other() {
    let etcd = Etcd::start();
    let (outer, inner) = (etcd.open("/fleet", Access::Own).await, etcd.open("/fleet/proxies", Access::Own).await);
    write(&inner, 0, "inner").await;
    join(&inner).await;
    let snapshot = outer.read().await.unwrap();
    assert_eq!((snapshot.record.revision, snapshot.members.len()), (0, 0));
    assert_ne!(outer.identity(), inner.identity());
    assert_eq!(outer.identity(), etcd.open("/fleet", Access::Own).await.identity());
}

#[tokio::test]
async fn inspecting_writes_nothing() {
    let etcd = Etcd::start();
    assert_eq!(etcd.open("/fleet", Access::Inspect).await.read().await.unwrap().revision, 1);
}

#[tokio::test]
async fn a_write_whose_answer_was_lost_is_found_under_later_ones() {
    let etcd = Etcd::start();
    let store = etcd.open("/fleet", Access::Own).await;
    let first = write(&store, 0, "first").await;
    let last = write(&store, write(&store, first, "second").await, "third").await;
    let key = encode("/fleet/record");
    let was_written =
        async |from, content: &str| store.shared.was_written(&key, from, content.as_bytes()).await.unwrap();
    assert!(was_written(0, "first").await && was_written(first, "second").await);
    assert!(!was_written(first, "third").await && !was_written(last, "third").await);
}

#[tokio::test]
async fn a_store_that_was_emptied_is_never_trusted_again() {
    let etcd = Etcd::start();
    let store = etcd.open("/fleet", Access::Own).await;
    store.shared.call::<IgnoredAny>("kv/deleterange", store.shared.keys.range()).await.unwrap();
    etcd.open("/fleet", Access::Own).await;
    assert!(store.read().await.unwrap_err().to_string().contains("restart this proxy"));
    assert!(store.grant().await.is_err());
}
