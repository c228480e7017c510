//! A proxy's workers and peer links around the real marks.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use tokio::sync::{mpsc, oneshot};

use super::network::{Link, Network, name_of};
use super::world::{MILLISECOND, Process, SECOND};
use crate::error::{Error, LinkError, Result};
use crate::resp::Reply;
use crate::resp::requests::{PING, request};
use crate::txn::{Cluster, DATA_LINK, Marks, NodeId, PEER_LINK, PeerLink, Wire, attend};

const WORKERS: usize = 2;

/// Requests, their number, and who waits for them. A barrier has none.
type Queued = (Vec<u8>, usize, oneshot::Sender<Result<Reply>>);

pub struct Proxy {
    pub process: Process,
    pub marks: Marks,
    pub network: Rc<Network>,
    /// For each worker and node.
    queues: Vec<[mpsc::Sender<Queued>; 3]>,
    data_links: RefCell<Vec<Rc<Link>>>,
}

#[derive(Clone)]
pub struct Worker(pub Rc<Proxy>, usize);

pub fn id_of(node: usize) -> NodeId {
    NodeId::named(&name_of(node))
}

fn index_of(node: NodeId) -> usize {
    (0..3).find(|&index| id_of(index) == node).unwrap()
}

impl Proxy {
    pub fn start(network: &Rc<Network>, process: Process) -> Rc<Self> {
        let mut inboxes = Vec::new();
        let mut queue = |node| {
            let (queue, inbox) = mpsc::channel(4096);
            inboxes.push((node, inbox));
            queue
        };
        let (queues, marks) =
            ((0..WORKERS).map(|_| [0, 1, 2].map(&mut queue)).collect(), Marks::new(network.world.pick(..)));
        let proxy = Rc::new(Self { process, marks, network: network.clone(), queues, data_links: RefCell::default() });
        inboxes.into_iter().for_each(|(node, inbox)| network.world.spawn(process, proxy.clone().carry(node, inbox)));
        (0..3).for_each(|node| network.world.spawn(process, proxy.clone().stay_on(node)));
        proxy
    }

    pub fn any_worker(self: &Rc<Self>) -> Worker {
        Worker(self.clone(), self.network.world.pick(..WORKERS as u64) as usize)
    }

    fn link_name(&self) -> String {
        format!("ringway-{}", self.process)
    }

    async fn stay_on(self: Rc<Self>, node: usize) {
        loop {
            let (marks, name, link_name) = (self.marks.clone(), name_of(node), self.link_name());
            let hear = move |payload: &[u8]| marks.hear(id_of(node), payload);
            let line =
                Line(self.clone(), Link::open(&self.network, self.process, node, link_name.clone() + PEER_LINK, hear));
            tokio::select! {
                biased;
                _ = attend(&line, &self.marks, &name, &link_name) => line.1.close(),
                () = line.1.until_closed() => {}
            }
            self.network.world.sleep(self.network.world.pick(..100 * MILLISECOND)).await;
        }
    }

    /// A worker's shared link to a node. What was never written waits for the next connection.
    async fn carry(self: Rc<Self>, node: usize, mut inbox: mpsc::Receiver<Queued>) {
        let mut open: Option<Rc<Link>> = None;
        while let Some((requests, count, waiter)) = inbox.recv().await {
            if open.as_ref().is_none_or(|link| link.is_closed()) {
                match self.connect(node).await {
                    Ok(link) => open = Some(link),
                    Err(error) => {
                        let waiters = std::iter::from_fn(|| inbox.try_recv().ok()).map(|(.., waiter)| waiter);
                        waiters.chain([waiter]).for_each(|waiter| drop(waiter.send(Err(error.clone()))));
                        continue;
                    }
                }
            }
            let reply = open.as_ref().unwrap().send(&requests, count);
            self.network.world.spawn(self.process, reply.map(|reply| drop(waiter.send(reply))));
        }
    }

    async fn connect(&self, node: usize) -> Result<Rc<Link>> {
        let stamp = self.marks.stamp(id_of(node));
        let link = Link::open(&self.network, self.process, node, self.link_name() + DATA_LINK, |_| {});
        let handshake = async {
            link.send(PING, 1).await.map_err(|error| error.to_string())?;
            for abandoned in self.abandoned(node) {
                let kill = request(&[b"CLIENT", b"KILL", b"ID", abandoned.id.to_string().as_bytes()]);
                link.send(&kill, 1).await.map_err(|error| error.to_string())?;
                abandoned.is_abandoned.set(false);
            }
            self.marks.vouch(id_of(node), stamp).await
        };
        let vouched = tokio::select! {
            biased;
            vouched = handshake => vouched,
            () = self.network.world.sleep(2 * SECOND) => Err("timed out".into()),
        };
        vouched.inspect_err(|_| link.close()).map_err(|cause| LinkError::NotSent { node: name_of(node), cause })?;
        self.data_links.borrow_mut().push(link.clone());
        Ok(link)
    }

    fn abandoned(&self, node: usize) -> Vec<Rc<Link>> {
        self.data_links.borrow().iter().filter(|link| link.node == node && link.is_abandoned.get()).cloned().collect()
    }

    fn send(
        &self,
        worker: usize,
        node: usize,
        requests: &[u8],
        count: usize,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        let (waiter, reply) = oneshot::channel();
        self.queues[worker][node].try_send((requests.to_vec(), count, waiter)).unwrap();
        async { reply.await.unwrap_or(Err(Error::Stopped)) }
    }

    async fn drain(&self, node: usize) -> Result<()> {
        join_all((0..WORKERS).map(|worker| self.send(worker, node, &[], 0))).await;
        if self.abandoned(node).is_empty() { Ok(()) } else { self.connect(node).await.map(|link| link.close()) }
    }
}

impl Worker {
    pub fn send_now(&self, node: usize, request: &[u8]) -> impl Future<Output = Result<Reply>> + use<> {
        self.0.send(self.1, node, request, 1)
    }
}

impl Cluster for Worker {
    async fn send(&self, node: NodeId, _: u32, wire: &Wire) -> Result<Reply> {
        self.0.send(self.1, index_of(node), &wire.requests, wire.skip + 1).await
    }

    fn post(&self, node: NodeId, request: &[u8]) {
        drop(self.send_now(index_of(node), request));
    }

    async fn drain(&self, node: NodeId) -> Result<()> {
        self.0.drain(index_of(node)).await
    }

    fn name(&self, node: NodeId) -> Option<Arc<str>> {
        Some(name_of(index_of(node)))
    }

    fn check_up(&self, _: NodeId) -> Result<()> {
        Ok(())
    }

    fn speaks_resp3(&self) -> bool {
        false
    }

    async fn sleep(&self, time: Duration) {
        self.0.network.world.sleep(time.as_micros() as u64).await;
    }

    fn unix_millis(&self) -> u64 {
        self.0.network.world.now() / MILLISECOND
    }

    fn random(&self) -> u64 {
        self.0.network.world.pick(1..)
    }
}

struct Line(Rc<Proxy>, Rc<Link>);

impl PeerLink for Line {
    fn send(&self, request: &[u8]) -> LocalBoxFuture<'static, Result<Reply>> {
        Box::pin(self.1.send(request, 1))
    }

    async fn drain(&self, _: Option<Vec<Vec<u8>>>) -> Result<()> {
        self.0.drain(self.1.node).await
    }

    async fn sleep(&self, time: Duration) {
        self.0.network.world.sleep(time.as_micros() as u64).await;
    }

    fn needs_beats(&self) -> bool {
        false
    }

    async fn beat(&self, request: &[u8]) -> Result<Reply> {
        self.send(request).await
    }

    fn warn(&self, _: &str) {}
}
