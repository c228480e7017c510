//! Clients that know what each reply must be, because each is the only writer of its keys.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::{Client, Reply, eventually};

const CLIENTS: usize = 6;
const CELLS: usize = 48;

/// Leaves some of a small machine to the tests that run alongside.
const THINKING_TIME: Duration = Duration::from_millis(1);

/// The databases that the clients use.
pub const DATABASES: [u32; 2] = [0, 5];

/// The second key is not declared, and shares the first one's tag.
const SCRIPT: &str = "redis.call('INCR', KEYS[1]) return redis.call('INCR', KEYS[1] .. ':shadow')";

/// Clients at work. A wrong reply fails the test at the next `advance` or `finish`.
pub struct History {
    stop: Arc<AtomicBool>,
    actors: Vec<(Arc<AtomicU64>, JoinHandle<Actor>)>,
}

impl History {
    /// Any error is a failure. Each client takes turns among these proxies, so they must agree at every moment.
    pub fn start(proxies: &[String]) -> Self {
        Self::launch(proxies, false)
    }

    /// Errors, timeouts and lost connections are allowed, and wrong replies are not. The keys of a command that failed
    /// are left alone from then on, since it may yet take effect.
    pub fn start_tolerant(proxies: &[String]) -> Self {
        Self::launch(proxies, true)
    }

    fn launch(proxies: &[String], tolerant: bool) -> Self {
        static ACTORS: AtomicU64 = AtomicU64::new(0);
        let stop = Arc::new(AtomicBool::new(false));
        let spawn = |index: usize| {
            let mut actor = Actor::new(ACTORS.fetch_add(1, SeqCst), DATABASES[index % 2], proxies, tolerant);
            let (stop, done) = (stop.clone(), Arc::new(AtomicU64::new(0)));
            let count = done.clone();
            let work = thread::spawn(move || {
                while !stop.load(SeqCst) {
                    count.fetch_add(actor.act().into(), SeqCst);
                    thread::sleep(THINKING_TIME);
                }
                actor
            });
            (done, work)
        };
        let history = Self { actors: (0..CLIENTS).map(spawn).collect(), stop };
        history.advance();
        history
    }

    /// Waits until every client has had a good many more right replies.
    #[track_caller]
    pub fn advance(&self) {
        let goals = Vec::from_iter(self.actors.iter().map(|(done, _)| done.load(SeqCst) + 2 * CELLS as u64));
        for ((done, work), goal) in self.actors.iter().zip(goals) {
            eventually("the clients make progress", || work.is_finished() || done.load(SeqCst) >= goal);
            assert!(!work.is_finished(), "a client got an error or a wrong reply");
        }
    }

    /// Stops the clients, and reads all that they wrote through `proxy`.
    #[track_caller]
    pub fn finish(mut self, proxy: &str) {
        self.stop.store(true, SeqCst);
        for (_, work) in self.actors.drain(..) {
            let actor = work.join().expect("a client got an error or a wrong reply");
            let mut client = Client::connect(proxy);
            client.ok(format!("SELECT {}", actor.db));
            for cell in &actor.cells {
                cell.read(&mut client).unwrap();
            }
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
    }
}

struct Actor {
    id: u64,
    db: u32,
    tolerant: bool,
    connections: Vec<(String, Option<Client>)>,
    cells: Vec<Cell>,
    cells_made: usize,
    random: fastrand::Rng,
}

impl Actor {
    fn new(id: u64, db: u32, proxies: &[String], tolerant: bool) -> Self {
        let connections = proxies.iter().map(|address| (address.clone(), None)).collect();
        let cells = (0..CELLS).map(|number| Cell::new(id, number)).collect();
        Self { id, db, tolerant, connections, cells, cells_made: CELLS, random: fastrand::Rng::with_seed(id) }
    }

    /// Whether it got through.
    fn act(&mut self) -> bool {
        let (proxy, cell) = (self.random.usize(..self.connections.len()), self.random.usize(..CELLS));
        let Err(error) = self.try_act(proxy, cell) else { return true };
        assert!(self.tolerant, "{error}");
        self.connections[proxy].1 = None;
        false
    }

    fn try_act(&mut self, proxy: usize, cell: usize) -> Result<(), String> {
        let (address, connection) = &mut self.connections[proxy];
        let client = match connection {
            Some(client) => client,
            None => {
                let mut client = Client::try_connect(address).map_err(|error| error.to_string())?;
                if self.tolerant {
                    client.set_timeout(Duration::from_secs(1));
                }
                call(&mut client, &["SELECT", &self.db.to_string()])?;
                connection.insert(client)
            }
        };
        if self.random.u8(..4) == 0 {
            return self.cells[cell].read(client);
        }
        self.cells[cell].write(client, self.random.u8(..3) == 0).inspect_err(|_| {
            self.cells[cell] = Cell::new(self.id, self.cells_made);
            self.cells_made += 1;
        })
    }
}

/// A few keys, and what they must hold.
struct Cell {
    key: String,
    kind: Kind,
    count: i64,
}

enum Kind {
    Counter,
    List(VecDeque<i64>),
    Transaction,
    Script,
    /// Two keys without a common tag.
    Spread,
    Lock {
        held: bool,
        fence: i64,
    },
}

impl Cell {
    fn new(actor: u64, number: usize) -> Self {
        let kind = match number % 6 {
            0 => Kind::Counter,
            1 => Kind::List(VecDeque::new()),
            2 => Kind::Transaction,
            3 => Kind::Script,
            4 => Kind::Spread,
            _ => Kind::Lock { held: false, fence: 0 },
        };
        let key = format!("history:{actor}:{number}");
        let key = if matches!(kind, Kind::Transaction | Kind::Script) { format!("{{{key}}}") } else { key };
        Self { key, kind, count: 0 }
    }

    fn write(&mut self, client: &mut Client, take_away: bool) -> Result<(), String> {
        let (key, shadow) = (self.key.as_str(), &format!("{}:shadow", self.key));
        let (old, new) = (self.count, self.count + 1);
        self.count = new;
        match &mut self.kind {
            Kind::Counter if take_away => {
                self.count = 0;
                expect(client, &["DEL", key], Reply::Int(old.min(1)))
            }
            Kind::Counter => expect(client, &["INCR", key], Reply::Int(new)),
            Kind::List(items) if take_away => expect(client, &["LPOP", key], stored(items.pop_front().unwrap_or(0))),
            Kind::List(items) => {
                items.push_back(new);
                expect(client, &["RPUSH", key, &new.to_string()], Reply::Int(items.len() as i64))
            }
            Kind::Transaction => {
                for command in [&["MULTI"][..], &["INCR", key], &["INCR", shadow]] {
                    call(client, command)?;
                }
                expect(client, &["EXEC"], Reply::Array(vec![Reply::Int(new); 2]))
            }
            Kind::Script => expect(client, &["EVAL", SCRIPT, "1", key], Reply::Int(new)),
            Kind::Spread => call(client, &["MSET", key, &new.to_string(), shadow, &new.to_string()]).map(drop),
            Kind::Lock { held: held @ true, .. } => {
                *held = false;
                expect(client, &["LOCK.ACQUIRE", key, "600000", "TOKEN", "rival"], Reply::Null)?;
                expect(client, &["LOCK.RELEASE", key, "1"], Reply::Int(1))
            }
            Kind::Lock { held, fence } => {
                let lock = call(client, &["LOCK.ACQUIRE", key, "600000", "TOKEN", "1"])?;
                assert!(!lock.is_null() && lock[1].int() > *fence, "{key} gave {lock:?} after the fence {fence}");
                (*held, *fence) = (true, lock[1].int());
                Ok(())
            }
        }
    }

    fn read(&self, client: &mut Client) -> Result<(), String> {
        let (key, shadow) = (self.key.as_str(), &format!("{}:shadow", self.key));
        match &self.kind {
            Kind::Counter => expect(client, &["GET", key], stored(self.count)),
            Kind::List(items) => {
                expect(client, &["LRANGE", key, "0", "-1"], Reply::Array(items.iter().copied().map(stored).collect()))
            }
            Kind::Lock { held, .. } => expect(client, &["GET", key], stored((*held).into())),
            _ => expect(client, &["MGET", key, shadow], Reply::Array(vec![stored(self.count); 2])),
        }
    }
}

/// Zero stands for nothing.
fn stored(number: i64) -> Reply {
    if number == 0 { Reply::Null } else { Reply::Bulk(number.to_string().into()) }
}

fn call(client: &mut Client, command: &[&str]) -> Result<Reply, String> {
    match client.try_call(command) {
        Ok(Reply::Error(error)) => Err(format!("{command:?}: {error}")),
        Ok(Reply::Array(items)) if items.iter().any(|it| it.error().is_some()) => {
            Err(format!("{command:?}: {items:?}"))
        }
        reply => reply.map_err(|error| format!("{command:?}: {error}")),
    }
}

fn expect(client: &mut Client, command: &[&str], expected: Reply) -> Result<(), String> {
    call(client, command).map(|reply| assert_eq!(reply, expected, "{command:?}"))
}
