//! `limits.memory`: counting every byte that a worker holds, and closing whatever holds the most.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::exec::{Meter, NodeLinks};
use crate::session::Clients;

/// It counts on every tick, and in between whenever this share of the limit has come in.
const RECOUNT_SHARE: usize = 8;

pub struct MemoryGuard {
    worker: usize,
    meter: Arc<Meter>,
    read_since_count: Cell<usize>,
}

/// The bytes that count against something, and how to get them back.
type Holder = (usize, Box<dyn FnOnce()>);

impl MemoryGuard {
    pub fn new(worker: usize, meter: Arc<Meter>) -> Self {
        Self { worker, meter, read_since_count: Cell::new(0) }
    }

    /// Notes bytes read from a client, and returns whether it is time to count.
    #[inline]
    pub fn is_due_after(&self, bytes: usize, limit: usize) -> bool {
        self.read_since_count.update(|read| read + bytes);
        self.read_since_count.get() > limit / RECOUNT_SHARE
    }

    pub fn enforce(&self, clients: &Clients, nodes: &[Rc<NodeLinks>], limit: usize) {
        self.read_since_count.set(0);
        let (mut holders, mut requested): (Vec<Holder>, _) = (Vec::new(), 0);
        clients.for_each(|client| {
            if let size @ 1.. = client.buffered() {
                requested += client.outbox.borrow().requested();
                let client = client.clone();
                holders.push((size, Box::new(move || client.shed("limits.memory, of which it has the largest share"))));
            }
        });
        // What a client has sent stays on its link when it leaves, or is closed here. That is then the link's share.
        let links: Vec<_> = nodes.iter().flat_map(|node| node.shared.all()).collect();
        let left_behind = links.iter().map(|link| link.backlog()).sum::<usize>().saturating_sub(requested);
        if let Some(link) = links.into_iter().max_by_key(|link| link.backlog()).filter(|_| left_behind > 0) {
            holders.push((left_behind, Box::new(move || link.close("its queue has passed limits.memory"))));
        }
        holders.sort_unstable_by_key(|(size, _)| *size);

        let (load, all) = (&self.meter.loads[self.worker], &self.meter.loads);
        load.buffered.store(holders.iter().map(|(size, _)| size).sum(), Relaxed);
        loop {
            load.largest.store(holders.last().map_or(0, |(size, _)| *size), Relaxed);
            let is_worst =
                |size| self.meter.buffered() > limit && all.iter().all(|it| it.largest.load(Relaxed) <= size);
            let Some((size, close)) = holders.pop_if(|(size, _)| is_worst(*size)) else { break };
            close();
            load.buffered.fetch_sub(size, Relaxed);
        }
    }
}
