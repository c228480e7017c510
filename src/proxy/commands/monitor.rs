//! MONITOR: the commands that this proxy's clients send, as they send them.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::sync::broadcast;
use tokio::task::AbortHandle;

use super::slowlog::shown_arguments;
use crate::command::{Flags, Serve};
use crate::proxy::Proxy;
use crate::proxy::call::Call;
use crate::proxy::session::Session;
use crate::resp::Value;

/// The lines that a viewer's worker may be behind, and the length at which one is cut short.
const BACKLOG: usize = 16 * 1024;
const LONGEST_LINE: usize = 8 * 1024;

pub struct Monitors {
    viewers: AtomicUsize,
    lines: broadcast::Sender<Arc<[u8]>>,
}

impl Default for Monitors {
    fn default() -> Self {
        Self { viewers: AtomicUsize::new(0), lines: broadcast::Sender::new(BACKLOG) }
    }
}

impl Monitors {
    #[inline]
    pub fn any(&self) -> bool {
        self.viewers.load(Relaxed) > 0
    }
}

/// The task that passes lines to one client.
pub struct Viewer(AbortHandle, Arc<Proxy>);

impl Drop for Viewer {
    fn drop(&mut self) {
        self.0.abort();
        self.1.registries.monitors.viewers.fetch_sub(1, Relaxed);
    }
}

pub fn start(session: &Rc<Session>) -> Value {
    // A client that has already been taken off the worker would never stop viewing.
    if session.worker.session(session.id).is_none() {
        return Value::OK;
    }
    let (proxy, viewer) = (session.worker.proxy.clone(), session.clone());
    let mut lines = proxy.registries.monitors.lines.subscribe();
    proxy.registries.monitors.viewers.fetch_add(1, Relaxed);
    let task = tokio::task::spawn_local(async move {
        while let Ok(line) = lines.recv().await {
            viewer.broadcast(&line);
        }
        viewer.shed("the backlog of MONITOR");
    });
    session.state.monitor.replace(Some(Viewer(task.abort_handle(), proxy)));
    session.reconsider();
    Value::OK
}

pub fn stop(session: &Session) {
    session.state.monitor.take();
}

pub fn show(call: Call) {
    let monitors = &call.worker().proxy.registries.monitors;
    if !monitors.any() || call.spec.flags.has(Flags::ADMIN) || matches!(call.spec.serve, Serve::Refused(_)) {
        return;
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut line =
        format!("+{}.{:06} [{} {}]", now.as_secs(), now.subsec_micros(), call.db(), call.session.peer).into_bytes();
    for arg in shown_arguments(call.spec, call.request.args()) {
        if line.len() >= LONGEST_LINE {
            line.extend_from_slice(b" ...");
            break;
        }
        quote(&arg[..arg.len().min(LONGEST_LINE)], &mut line);
    }
    line.extend_from_slice(b"\r\n");
    // It fails only if the last viewer has just left.
    drop(monitors.lines.send(line.into()));
}

/// Appends a space and the argument, quoted as Redis does it.
fn quote(arg: &[u8], line: &mut Vec<u8>) {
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
