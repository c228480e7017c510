//! MONITOR: the commands that this proxy's clients send, as they send them, and those that scripts call.
//!
//! What a script calls on a node is heard from that node's own MONITOR, by the first worker.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::broadcast;
use tokio::task::AbortHandle;

use super::slowlog::shown_arguments;
use crate::backend::{Feed, Listener, Roster, Upstream};
use crate::command::{Command, Flags, Serve};
use crate::mailbox::Mailboxes;
use crate::net::unix_time;
use crate::resp::{Frame, OwnedRequest};
use crate::session::{Client, Ending};

/// The lines that a viewer's worker may be behind, and the length at which one is cut short.
const MAX_BACKLOG: usize = 16 * 1024;
const MAX_LINE_LEN: usize = 8 * 1024;

/// The whole process's.
pub struct MonitorLines {
    viewers: AtomicUsize,
    lines: broadcast::Sender<Arc<[u8]>>,
    first_worker: Mailboxes<Monitors>,
}

impl Default for MonitorLines {
    fn default() -> Self {
        Self {
            viewers: AtomicUsize::new(0),
            lines: broadcast::Sender::new(MAX_BACKLOG),
            first_worker: Mailboxes::new(1),
        }
    }
}

/// One worker's.
pub struct Monitors {
    pub feed: Rc<Feed>,
    shared: Arc<MonitorLines>,
    is_first: bool,
    /// The nodes whose latest script is one of the proxy's own.
    muted: RefCell<HashSet<Arc<str>>>,
    /// The task that passes lines to each client, by its id.
    viewers: RefCell<HashMap<u64, AbortHandle>>,
}

impl Monitors {
    pub fn new(shared: Arc<MonitorLines>, roster: Rc<Roster>, is_first: bool) -> Rc<Self> {
        let (muted, viewers) = Default::default();
        let monitors = Rc::new_cyclic(|me: &Weak<Self>| Self {
            feed: Feed::new(roster, me.clone()),
            shared,
            is_first,
            muted,
            viewers,
        });
        if is_first {
            monitors.shared.first_worker.serve(0, monitors.clone());
        }
        monitors
    }

    /// Waits until the nodes are listened to, and what they have said so far has been passed on.
    pub async fn hear_out(&self) {
        let settle = |first: &Rc<Self>| {
            let feed = first.feed.clone();
            // A node that forbids MONITOR only keeps its scripts' calls to itself.
            async move { drop(feed.settle().await) }
        };
        self.shared.first_worker.await_each(settle).await;
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.shared.viewers.load(Relaxed) > 0
    }

    pub fn start(&self, client: &Rc<Client>) {
        // A client that is gone would never stop viewing.
        if client.ending() == Ending::Now || std::mem::replace(&mut client.session.borrow_mut().is_monitoring, true) {
            return;
        }
        let (mut lines, viewer) = (self.shared.lines.subscribe(), client.clone());
        self.shared.viewers.fetch_add(1, Relaxed);
        let task = tokio::task::spawn_local(async move {
            while let Ok(line) = lines.recv().await {
                viewer.broadcast(&line);
            }
            viewer.shed("the backlog of MONITOR");
        });
        self.viewers.borrow_mut().insert(client.id, task.abort_handle());
    }

    pub fn stop(&self, client: &Client) {
        if let Some(task) = self.viewers.borrow_mut().remove(&client.id) {
            task.abort();
            self.shared.viewers.fetch_sub(1, Relaxed);
            client.session.borrow_mut().is_monitoring = false;
        }
    }

    pub fn show(&self, client: &Client, command: Command) {
        if self.any() && command.is_exec() {
            let session = client.session.borrow();
            session.queue.iter().flat_map(|it| &it.commands).for_each(|it| self.show_from(&client.peer, it.view()));
        }
        self.show_from(&client.peer, command);
    }

    /// A command that a script calls.
    pub fn show_call(&self, command: Command) {
        self.show_from(&"lua", command);
    }

    fn show_from(&self, origin: &dyn Display, command: Command) {
        if !self.any() || command.spec.flags.has(Flags::ADMIN) || matches!(command.spec.serve, Serve::Refused(_)) {
            return;
        }
        let now = unix_time();
        let mut line = format!("+{}.{:06} [{} {origin}]", now.as_secs(), now.subsec_micros(), command.db).into_bytes();
        for arg in shown_arguments(command.spec, command.request.args()) {
            if line.len() >= MAX_LINE_LEN {
                line.extend_from_slice(b" ...");
                break;
            }
            append_argument(&arg[..arg.len().min(MAX_LINE_LEN)], &mut line);
        }
        line.extend_from_slice(b"\r\n");
        // It fails only if the last viewer has just left.
        drop(self.shared.lines.send(line.into()));
    }
}

impl Listener for Monitors {
    fn is_wanted(&self) -> bool {
        self.is_first && self.any()
    }

    fn opening(&self) -> Vec<OwnedRequest> {
        vec![OwnedRequest::new(["MONITOR"])]
    }

    fn push(&self, node: &Arc<Upstream>, push: Frame) {
        let (line, mut muted) = (push.raw(), self.muted.borrow_mut());
        let names_own_key = memchr::memmem::find(line, b" \"__ringway:").is_some();
        let is_call = line.split(|&byte| byte == b'"').next().is_some_and(|origin| origin.ends_with(b" lua] "));
        match (is_call, names_own_key) {
            (false, true) => drop(muted.insert(node.name().clone())),
            (false, false) => drop(muted.remove(node.name())),
            (true, false) if !muted.contains(node.name()) => {
                let cut = (line.len() > 2 * MAX_LINE_LEN).then(|| [&line[..MAX_LINE_LEN], b" ...\r\n"].concat());
                drop(self.shared.lines.send(cut.as_deref().unwrap_or(line).into()));
            }
            (true, _) => {}
        }
    }
}

/// Appends a space and the argument, quoted as Redis does it.
fn append_argument(arg: &[u8], line: &mut Vec<u8>) {
    line.extend_from_slice(b" \"");
    for &byte in arg {
        match byte {
            b'\'' => line.push(byte),
            0x07 => line.extend_from_slice(b"\\a"),
            0x08 => line.extend_from_slice(b"\\b"),
            _ => line.extend(byte.escape_ascii()),
        }
    }
    line.push(b'"');
}
