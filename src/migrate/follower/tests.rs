use std::future::{pending, ready};

use futures_util::future::BoxFuture;
use tempfile::TempDir;
use tokio::sync::watch;

use super::*;
use crate::migrate::Edit;
use crate::topology::{Access, Change, Document, FileStore, Job, Node, State, Store};

/// Writes down what it is told.
#[derive(Default)]
struct Recorder {
    calls: watch::Sender<Vec<String>>,
    never_drains: bool,
}

impl Recorder {
    fn note(&self, call: String) -> BoxFuture<'_, ()> {
        self.calls.send_modify(|calls| calls.push(call));
        Box::pin(ready(()))
    }
}

impl DataPath for Recorder {
    fn prepare(&self, next: Arc<Topology>) -> BoxFuture<'_, ()> {
        self.note(format!("prepare {}", next.epoch()))
    }

    fn forget_prepared(&self) -> BoxFuture<'_, ()> {
        self.note("forget".into())
    }

    fn brake(&self, brake: Option<(Arc<Topology>, Duration)>) -> BoxFuture<'_, ()> {
        self.note(format!("brake {}", brake.map_or(0, |(_, delay)| delay.as_millis())))
    }

    fn pause_writes(&self, paused: Option<Arc<PausedKeys>>) -> BoxFuture<'_, ()> {
        self.note(if paused.is_some() { "pause" } else { "resume" }.into())
    }

    fn hold(&self) -> BoxFuture<'_, ()> {
        let drained = self.note("hold".into());
        if self.never_drains { Box::pin(pending()) } else { drained }
    }

    fn leave_undecided(&self, next: Arc<Topology>) -> BoxFuture<'_, ()> {
        self.note(format!("undecided {}", next.epoch()))
    }

    fn release(&self, topology: Arc<Topology>) -> BoxFuture<'_, ()> {
        self.note(format!("release {}", topology.epoch()))
    }

    fn set_link_name(&self, name: String, _: Option<crate::net::Moment>) -> BoxFuture<'_, ()> {
        self.note(name)
    }
}

/// A follower of a record in which `b` is about to join `a`. The test plays the coordinator.
struct Scene {
    follower: Follower,
    membership: Arc<Membership>,
    recorder: Arc<Recorder>,
    _directory: TempDir,
}

impl Scene {
    async fn new(recorder: Recorder) -> Self {
        let node = |name: &str| Node { name: name.into(), address: format!("{name}:1").parse().unwrap(), weight: 1 };
        let serving = Arc::new(Topology::new(1, vec![node("a")], ring::Settings::default()).unwrap());
        let from = serving.layout().clone();
        let to = Edit::Add(node("b")).apply(&from).unwrap().layout().clone();
        let mut record = Record::new(from.clone());
        let (description, phase, progress) = ("add b".into(), Phase::Preparing, Default::default());
        let (job, paused) = (Job::Resize, PausedKeys::default());
        record.change =
            Some(Change { id: 1, description, from, to, copy: true, force: false, phase, progress, job, paused });

        let directory = TempDir::new().unwrap();
        let store = Arc::new(FileStore::open(&directory.path().join("state"), Access::Own).unwrap());
        store.swap(Document::Record, 0, record.encode(), None).await.unwrap();
        let (state, recorder) = (State::load(store).await.unwrap().unwrap(), Arc::new(recorder));
        let membership = Arc::new(Membership::join(state).await.unwrap());
        let follower = Follower::new(membership.clone(), recorder.clone(), serving);
        Self { follower, membership, recorder, _directory: directory }
    }

    async fn store(&self, transition: impl Fn(&Record) -> Option<Record>) -> u64 {
        self.membership.state().update(None, transition).await.unwrap().unwrap().step
    }

    async fn enter(&self, phase: Phase) -> u64 {
        self.store(|record| transitions::enter(record, &phase)).await
    }

    /// What the data path is told when the follower next looks at the record.
    async fn follow(&mut self) -> Vec<String> {
        self.follower.catch_up().await;
        self.recorder.calls.send_replace(Vec::new())
    }

    fn acknowledged(&self) -> u64 {
        self.membership.note().step
    }
}

#[tokio::test]
async fn each_step_is_carried_out_and_then_acknowledged() {
    let mut scene = Scene::new(Recorder::default()).await;
    assert_eq!(scene.follow().await, ["prepare 2"]);
    scene.enter(Phase::Copying { brake_ms: 4 }).await;
    assert_eq!(scene.follow().await, ["brake 4"]);
    let hold = scene.enter(Phase::Holding { budget_ms: 60_000 }).await;
    assert_eq!((scene.follow().await, scene.acknowledged()), (vec!["hold".into()], hold));
    scene.store(|record| transitions::commit(record, hold, "")).await;
    assert_eq!(scene.follow().await, ["release 2", "brake 0"]);
    assert_eq!(scene.membership.note().epoch, 2);
}

#[tokio::test]
async fn a_change_given_up_in_the_hold_is_forgotten() {
    let mut scene = Scene::new(Recorder::default()).await;
    scene.enter(Phase::Holding { budget_ms: 60_000 }).await;
    assert_eq!(scene.follow().await, ["prepare 2", "hold"], "a proxy that joins in a hold obeys it");
    scene.store(|record| transitions::give_up(record, "aborted", 0)).await;
    assert_eq!(scene.follow().await, ["release 1", "forget"]);
}

#[tokio::test]
async fn a_proxy_that_missed_a_whole_change_catches_up() {
    let mut scene = Scene::new(Recorder::default()).await;
    let hold = scene.enter(Phase::Holding { budget_ms: 1 }).await;
    scene.store(|record| transitions::commit(record, hold, "")).await;
    scene.store(|record| transitions::finish(record, &Default::default(), 0)).await;
    assert_eq!(scene.follow().await, ["prepare 2", "hold", "release 2"]);
}

#[tokio::test]
async fn a_hold_that_does_not_drain_is_never_acknowledged_and_is_cancelled_without_the_coordinator() {
    let mut scene = Scene::new(Recorder { never_drains: true, ..Recorder::default() }).await;
    let hold = scene.enter(Phase::Holding { budget_ms: 1 }).await;
    assert_eq!(scene.follow().await, ["prepare 2", "hold"]);
    assert!(scene.acknowledged() < hold);
    scene.follower.await_verdict(scene.follower.hold.unwrap()).await;
    assert_eq!(scene.membership.state().view().record.phase(), Some(&Phase::Copying { brake_ms: 0 }));
    assert_eq!(scene.follow().await.last().unwrap(), "release 1");
}

#[tokio::test]
async fn writers_that_were_made_to_wait_go_on_only_once_the_new_topology_is_served() {
    let (mut scene, mut paused) = (Scene::new(Recorder::default()).await, PausedKeys::default());
    paused.add(b"key", b"key");
    scene.store(|record| transitions::pause(record, &paused)).await;
    let hold = scene.enter(Phase::Holding { budget_ms: 60_000 }).await;
    assert_eq!(scene.follow().await, ["pause", "prepare 2", "hold"]);
    scene.store(|record| transitions::commit(record, hold, "")).await;
    assert_eq!(scene.follow().await, ["release 2", "resume"]);
}

#[tokio::test]
async fn writers_do_not_wait_for_a_copy_that_is_no_longer_heard_of() {
    let (mut scene, mut paused) = (Scene::new(Recorder::default()).await, PausedKeys::default());
    paused.add(b"key", b"key");
    scene.store(|record| transitions::pause(record, &paused)).await;
    assert_eq!(scene.follow().await, ["pause", "prepare 2"]);
    let mut calls = scene.recorder.calls.subscribe();
    tokio::select! {
        () = scene.follower.await_step(Duration::from_millis(1)) => panic!("there was no step"),
        calls = calls.wait_for(|calls| !calls.is_empty()) => assert_eq!(*calls.unwrap(), ["resume"]),
    }
}
