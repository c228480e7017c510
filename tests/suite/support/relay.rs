//! A TCP relay that fails on cue, to stand between the proxy and a node, a Sentinel or etcd.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use memchr::memmem;
use parking_lot::{Condvar, Mutex};

use super::Port;
use super::wait::{eventually, eventually_some};

/// The longest pattern that is found when it straddles two reads.
const LONGEST_PATTERN: usize = 256;

/// What happens when a pattern is seen. Each but `Count` happens once.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// Nothing but counting.
    Count,
    /// That connection is cut, and the bytes are not delivered.
    Cut,
    /// The bytes are delivered, and that connection is cut before any answer gets back.
    CutAfter,
    /// That direction of that connection stalls, with the bytes undelivered, until [`Relay::resume`].
    Stall,
}

/// A pattern that a relay looks for.
pub struct Trigger {
    pattern: Vec<u8>,
    in_requests: bool,
    action: Action,
    hits: AtomicUsize,
}

impl Trigger {
    /// How often the pattern has been seen.
    pub fn hits(&self) -> usize {
        self.hits.load(SeqCst)
    }

    /// Waits until the pattern has been seen.
    #[track_caller]
    pub fn wait(&self) {
        eventually(&format!("the relay sees \"{}\"", self.pattern.escape_ascii()), || self.hits() > 0);
    }
}

/// Forwards connections from a port of its own to a target.
pub struct Relay {
    shared: Arc<Shared>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
    port: Port,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    target: String,
    refusing: bool,
    stalled: bool,
    /// Counts calls of `resume`, each of which ends the stalls that triggers began before it.
    resumes: u64,
    delay: Duration,
    triggers: Vec<Arc<Trigger>>,
    connections: Vec<Weak<Connection>>,
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
    /// Set once nothing more may reach either side.
    doomed: AtomicBool,
}

impl Relay {
    pub fn to(target: &str) -> Self {
        let relay = Self { shared: Arc::default(), acceptor: Mutex::new(None), port: Port::reserve() };
        relay.retarget(target);
        relay.admit();
        relay
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// Sends new connections elsewhere.
    pub fn retarget(&self, target: &str) {
        self.shared.state.lock().target = target.to_owned();
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.shared.state.lock().connections.drain(..).filter_map(|open| open.upgrade()).for_each(|open| open.cut());
    }

    /// Stops listening, so that new connections are refused. Open ones go on.
    pub fn refuse(&self) {
        if let Some(acceptor) = self.acceptor.lock().take() {
            self.shared.state.lock().refusing = true;
            // Wakes the acceptor.
            let _ = TcpStream::connect(self.address());
            let _ = acceptor.join();
        }
    }

    /// Listens again.
    pub fn admit(&self) {
        self.acceptor.lock().get_or_insert_with(|| {
            let listener = eventually_some("the relay's port is free", || TcpListener::bind(self.address()).ok());
            let shared = self.shared.clone();
            shared.state.lock().refusing = false;
            thread::spawn(move || accept(&listener, &shared))
        });
    }

    /// Holds all bytes, in both directions and on new connections too, until `resume`.
    pub fn stall(&self) {
        self.shared.state.lock().stalled = true;
    }

    /// Ends every stall.
    pub fn resume(&self) {
        let mut state = self.shared.state.lock();
        state.stalled = false;
        state.resumes += 1;
        self.shared.resumed.notify_all();
    }

    /// Delays bytes by this much in each direction.
    pub fn delay(&self, delay: Duration) {
        self.shared.state.lock().delay = delay;
    }

    /// Acts when `pattern` is on its way to the target.
    pub fn on_request(&self, pattern: impl AsRef<[u8]>, action: Action) -> Arc<Trigger> {
        self.watch(pattern.as_ref(), true, action)
    }

    /// Acts when `pattern` is on its way back from the target.
    pub fn on_reply(&self, pattern: impl AsRef<[u8]>, action: Action) -> Arc<Trigger> {
        self.watch(pattern.as_ref(), false, action)
    }

    fn watch(&self, pattern: &[u8], in_requests: bool, action: Action) -> Arc<Trigger> {
        assert!((1..=LONGEST_PATTERN).contains(&pattern.len()));
        let trigger = Arc::new(Trigger { pattern: pattern.to_vec(), in_requests, action, hits: AtomicUsize::new(0) });
        self.shared.state.lock().triggers.push(trigger.clone());
        trigger
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.refuse();
        self.cut();
        self.resume();
    }
}

impl Connection {
    fn cut(&self) {
        self.doomed.store(true, SeqCst);
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }

    /// The source and the destination of requests, or of replies.
    fn ends(&self, requests: bool) -> (&TcpStream, &TcpStream) {
        if requests { (&self.client, &self.server) } else { (&self.server, &self.client) }
    }
}

impl Shared {
    /// Counts the patterns that end in `window[fresh..]`, sits out any stall, and returns the action that is due.
    fn inspect(&self, window: &[u8], fresh: usize, requests: bool) -> Action {
        let mut state = self.state.lock();
        let mut due = Action::Count;
        for trigger in state.triggers.iter().filter(|trigger| trigger.in_requests == requests) {
            let unseen = &window[fresh.saturating_sub(trigger.pattern.len() - 1)..];
            let hits = memmem::find_iter(unseen, &trigger.pattern).count();
            if trigger.hits.fetch_add(hits, SeqCst) == 0 && hits > 0 && due == Action::Count {
                due = trigger.action;
            }
        }
        let resumes = state.resumes;
        self.resumed
            .wait_while(&mut state, |state| state.stalled || (due == Action::Stall && state.resumes == resumes));
        due
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    for client in listener.incoming().flatten() {
        let mut state = shared.state.lock();
        if state.refusing {
            return;
        }
        let Ok(server) = TcpStream::connect(&state.target) else { continue };
        let _ = client.set_nodelay(true).and(server.set_nodelay(true));
        let connection = Arc::new(Connection { client, server, doomed: AtomicBool::new(false) });
        state.connections.retain(|open| open.strong_count() > 0);
        state.connections.push(Arc::downgrade(&connection));
        for requests in [true, false] {
            let (shared, connection) = (shared.clone(), connection.clone());
            thread::spawn(move || forward(&shared, &connection, requests));
        }
    }
}

/// Reads and delivers on separate threads, so that a delay adds latency without limiting throughput.
fn forward(shared: &Shared, connection: &Connection, requests: bool) {
    let (mut source, _) = connection.ends(requests);
    let (chunks, queue) = mpsc::sync_channel(256);
    thread::scope(|scope| {
        scope.spawn(move || deliver(shared, connection, requests, queue));
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            let due = Instant::now() + shared.state.lock().delay;
            if chunks.send((due, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
        drop(chunks);
    });
}

fn deliver(shared: &Shared, connection: &Connection, requests: bool, queue: mpsc::Receiver<(Instant, Vec<u8>)>) {
    let (_, mut destination) = connection.ends(requests);
    let mut window = Vec::new();
    for (due, chunk) in queue {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        window.drain(..window.len().saturating_sub(LONGEST_PATTERN));
        window.extend(&chunk);
        let action = shared.inspect(&window, window.len() - chunk.len(), requests);
        let doomed = connection.doomed.fetch_or(action == Action::CutAfter, SeqCst);
        if doomed || action == Action::Cut || destination.write_all(&chunk).is_err() {
            return connection.cut();
        }
        if action == Action::CutAfter {
            // The other direction cuts the connection at the answer or the hang-up, so the bytes are read first.
            let _ = destination.shutdown(Shutdown::Write);
            return;
        }
    }
    shared.inspect(&[], 0, requests);
    let _ = destination.shutdown(Shutdown::Write);
}
