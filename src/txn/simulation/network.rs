//! Links from proxies to nodes, which keep their order, and may stall or break at any point.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc, oneshot};

use super::node::{Connection, Node, Output};
use super::world::{MILLISECOND, Process, SECOND, World};
use crate::error::{Error, LinkError, Result};
use crate::resp::{Reply, write};

const TIMEOUT: u64 = 2 * SECOND;
const MAX_QUEUED: usize = 4096;

type Hook = Box<dyn Fn(&Rc<Link>)>;

pub struct Network {
    pub world: World,
    pub nodes: [RefCell<Node>; 3],
    /// Called with the link before a node runs a request that changes a record.
    pub on_record: RefCell<Option<Hook>>,
    pub links: RefCell<Vec<Rc<Link>>>,
}

pub struct Link {
    pub id: u64,
    pub process: Process,
    pub node: usize,
    /// Nothing passes in either direction until then, and then all that was sent does.
    pub stalled_until: Cell<u64>,
    /// It was given up with requests in flight.
    pub is_abandoned: Cell<bool>,
    network: Rc<Network>,
    /// `None` once it is closed.
    requests: RefCell<Option<mpsc::Sender<Vec<u8>>>>,
    /// Each with the time at which it was sent.
    waiters: RefCell<VecDeque<(u64, oneshot::Sender<Reply>)>>,
    closed: Notify,
}

pub fn name_of(node: usize) -> Arc<str> {
    format!("n{node}").into()
}

impl Link {
    pub fn open(
        network: &Rc<Network>,
        process: Process,
        node: usize,
        name: String,
        hear: impl Fn(&[u8]) + 'static,
    ) -> Rc<Self> {
        let ((requests, mut arriving), (output, mut returning)) =
            (mpsc::channel::<Vec<u8>>(MAX_QUEUED), mpsc::channel(MAX_QUEUED));
        let (stalled_until, is_abandoned, waiters, closed) = Default::default();
        let (id, requests) = (network.links.borrow().len() as u64, Some(requests).into());
        let link = Rc::new(Self {
            id,
            process,
            node,
            stalled_until,
            is_abandoned,
            network: network.clone(),
            requests,
            waiters,
            closed,
        });
        network.links.borrow_mut().push(link.clone());
        let [up, down, watched] = [(); 3].map(|()| link.clone());
        network.world.spawn(0, async move {
            let node = &up.network.nodes[node];
            up.travel().await;
            node.borrow_mut().connections.insert(id, Connection { name, output, channels: Vec::new() });
            while let Some(requests) = arriving.recv().await {
                if [b"HSET", b"HDEL"].iter().any(|name| memchr::memmem::find(&requests, *name).is_some()) {
                    up.network.on_record.borrow().iter().for_each(|strike| strike(&up));
                }
                up.travel().await;
                node.borrow_mut().serve(id, &requests);
            }
            node.borrow_mut().close(id);
        });
        network.world.spawn(process, async move {
            while let Some(output) = returning.recv().await {
                down.travel().await;
                match output {
                    _ if down.is_closed() => return,
                    Output::Reply(reply) => {
                        drop(down.waiters.borrow_mut().pop_front().map(|(_, waiter)| waiter.send(reply)))
                    }
                    Output::Message(message) => hear(&message),
                    Output::Closed => down.close(),
                }
            }
        });
        network.world.spawn(process, async move {
            while !watched.is_closed() {
                watched.network.world.sleep(TIMEOUT / 4).await;
                if watched
                    .waiters
                    .borrow()
                    .front()
                    .is_some_and(|(sent, _)| watched.network.world.now() > sent + TIMEOUT)
                {
                    watched.close();
                }
            }
        });
        link
    }

    /// Sends `count` requests at once, and resolves to the last reply.
    pub fn send(&self, requests: &[u8], count: usize) -> impl Future<Output = Result<Reply>> + use<> {
        let ((waiter, reply), mut bytes, node) = (oneshot::channel(), Vec::new(), name_of(self.node));
        write::array(&mut bytes, count);
        bytes.extend_from_slice(requests);
        let is_sent = self.requests.borrow().as_ref().map(|requests| requests.try_send(bytes).unwrap()).is_some();
        self.waiters.borrow_mut().extend(is_sent.then_some((self.network.world.now(), waiter)));
        let cause = "the link was lost".into();
        let lost =
            Error::from(if is_sent { LinkError::MaybeRan { node, cause } } else { LinkError::NotSent { node, cause } });
        async { reply.await.map_err(|_| lost) }
    }

    /// What has been sent still arrives.
    pub fn close(&self) {
        self.requests.take();
        self.is_abandoned.update(|was| was || !self.waiters.take().is_empty());
        self.closed.notify_waiters();
    }

    pub fn is_closed(&self) -> bool {
        self.requests.borrow().is_none()
    }

    pub async fn until_closed(&self) {
        if !self.is_closed() {
            self.closed.notified().await;
        }
    }

    async fn travel(&self) {
        let world = &self.network.world;
        world.sleep(if world.pick(..50) == 0 { world.pick(..5 * MILLISECOND) } else { world.pick(10..200) }).await;
        world.sleep_until(&self.stalled_until).await;
    }
}
