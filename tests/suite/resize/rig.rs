//! A fleet whose changes can be stopped at a chosen step, and whose contents are known.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use tempfile::TempDir;

use crate::support::proxy::Setup;
use crate::support::wait::eventually_some;
use crate::support::{Client, Fleet, Proxy, Redis, Reply, eventually};

/// The fail points of a change that succeeds, in order.
pub const STEPS: [&str; 10] =
    ["prepare", "scan", "scanned", "caught-up", "held", "drained", "sealed", "committed", "released", "cleaned"];

/// A hold that a busy machine cannot outlast, and little waiting for a node that the test has killed.
pub const UNHURRIED: &str = "resize: {hold_budget: 60s, patience: 300ms}";

/// The databases that [`Rig::fill`] writes to.
pub const DATABASES: [u32; 2] = [0, 3];

/// The steps from `first` to `last`.
pub fn steps(first: &str, last: &str) -> &'static [&'static str] {
    let index = |step| STEPS.iter().position(|it| *it == step).expect("a step");
    &STEPS[index(first)..=index(last)]
}

/// Stops the changes of the proxies that it is installed in.
pub struct Failpoints(TempDir);

impl Failpoints {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn install(&self, setup: Setup) -> Setup {
        setup.env("RINGWAY_FAILPOINTS", self.0.path().to_str().unwrap())
    }

    pub fn arm(&self, point: &str) {
        let _ = fs::remove_file(self.0.path().join(point).with_extension("reached"));
        fs::write(self.0.path().join(point), "").unwrap();
    }

    pub fn has_reached(&self, point: &str) -> bool {
        self.0.path().join(point).with_extension("reached").exists()
    }

    #[track_caller]
    pub fn wait(&self, point: &str) {
        eventually(&format!("the change reaches {point}"), || self.has_reached(point));
    }

    /// Lets the change go on until it comes to `point` again.
    pub fn step(&self, point: &str) {
        fs::remove_file(self.0.path().join(point).with_extension("reached")).unwrap();
    }

    pub fn clear(&self, point: &str) {
        fs::remove_file(self.0.path().join(point)).unwrap();
    }
}

/// Waits until no change runs, and returns the status.
#[track_caller]
pub fn settle(client: &mut Client) -> Reply {
    eventually_some("the change ends", || Some(client.call("PROXY STATUS")).filter(|it| *it.field("state") == "idle"))
}

/// Runs a change that must succeed, and returns its status.
#[track_caller]
pub fn change(client: &mut Client, command: &str) -> Reply {
    client.ok(command);
    let status = settle(client);
    assert!(status.field("error").is_null() && *status.field("outcome") == "committed", "{command}: {status:?}");
    status
}

/// Asserts that each key of these nodes, where `nodes[i]` is named `n{i}`, is on its owner.
#[track_caller]
pub fn assert_placed(proxy: &Proxy, nodes: &[Redis], databases: &[u32]) {
    let mut client = proxy.client();
    for &db in databases {
        client.ok(format!("SELECT {db}"));
        for (index, keys) in nodes.iter().map(|node| node.keys(db)).enumerate() {
            for (key, found) in keys.iter().zip(client.pipeline(keys.iter().map(|key| ["PROXY", "LOCATE", key]))) {
                assert_eq!(*found.field("node"), format!("n{index}"), "{key} in database {db}");
            }
        }
    }
}

/// A proxy over some nodes, and one spare that it does not know yet.
pub struct Rig {
    pub proxy: Proxy,
    /// The spare comes last.
    pub nodes: Vec<Redis>,
    pub points: Failpoints,
    /// What each key must hold; `None` for one that was deleted.
    pub expected: BTreeMap<(u32, String), Option<String>>,
}

impl Rig {
    #[track_caller]
    pub fn start(nodes: usize) -> Self {
        Self::with(nodes, UNHURRIED)
    }

    #[track_caller]
    pub fn with(nodes: usize, yaml: &str) -> Self {
        Self::over((0..nodes).map(|_| Redis::start()).collect(), Redis::start(), yaml)
    }

    #[track_caller]
    pub fn over(nodes: Vec<Redis>, spare: Redis, yaml: &str) -> Self {
        let points = Failpoints::new();
        let Fleet { proxy, mut nodes } = Fleet::over(nodes, |setup| points.install(setup.yaml(yaml)));
        nodes.push(spare);
        Self { proxy, nodes, points, expected: BTreeMap::new() }
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.proxy.client()
    }

    pub fn spare(&self) -> &Redis {
        self.nodes.last().unwrap()
    }

    /// The command that adds the spare.
    pub fn add(&self) -> String {
        format!("PROXY ADD {} NAME n{}", self.spare().address(), self.nodes.len() - 1)
    }

    /// Adds the spare, and returns the status.
    #[track_caller]
    pub fn grow(&self) -> Reply {
        change(&mut self.client(), &self.add())
    }

    /// Starts to add the spare, and stops at `step`.
    #[track_caller]
    pub fn grow_until(&self, step: &str) {
        self.run_until(&self.add(), step);
    }

    #[track_caller]
    pub fn run_until(&self, command: &str, step: &str) {
        self.points.arm(step);
        self.client().ok(command);
        self.points.wait(step);
    }

    /// Lets the change go on from `step` to its end, and returns the status.
    #[track_caller]
    pub fn resume(&self, step: &str) -> Reply {
        self.points.clear(step);
        settle(&mut self.client())
    }

    /// Like `resume`, for a change that must succeed.
    #[track_caller]
    pub fn complete(&self, step: &str) -> Reply {
        let status = self.resume(step);
        assert!(status.field("error").is_null() && *status.field("outcome") == "committed", "at {step}: {status:?}");
        status
    }

    /// Writes `count` strings to each of [`DATABASES`].
    #[track_caller]
    pub fn fill(mut self, count: usize) -> Self {
        let mut client = self.client();
        for db in DATABASES {
            client.ok(format!("SELECT {db}"));
            let pairs = Vec::from_iter((0..count).map(|i| (format!("key:{i}"), format!("{db}.{i}"))));
            assert!(client.pipeline(pairs.iter().map(|(key, value)| ["SET", key, value])).iter().all(|it| *it == "OK"));
            self.expected.extend(pairs.into_iter().map(|(key, value)| ((db, key), Some(value))));
        }
        self
    }

    /// Deletes a third of the keys and rewrites another, through `client`.
    #[track_caller]
    pub fn churn(&mut self, mut client: Client) {
        let mut commands = Vec::new();
        for (index, ((db, key), value)) in self.expected.iter_mut().enumerate().filter(|(index, _)| index % 3 > 0) {
            *value = (index % 3 == 1).then(|| format!("new.{index}"));
            commands.push(format!("SELECT {db}"));
            commands.push(value.as_ref().map_or(format!("DEL {key}"), |value| format!("SET {key} {value}")));
        }
        assert!(client.pipeline(commands).iter().all(|reply| reply.error().is_none()));
    }

    /// Asserts that `client` finds every key as it should be.
    #[track_caller]
    pub fn assert_readable(&self, mut client: Client) {
        for db in DATABASES {
            client.ok(format!("SELECT {db}"));
            let expected = Vec::from_iter(self.expected.iter().filter(|((of, _), _)| *of == db));
            // A node that has just come back may take a moment to be seen.
            let found = eventually_some("every node answers", || {
                let found = client.pipeline(expected.iter().map(|((_, key), _)| ["GET", key]));
                found.iter().all(|reply| reply.error().is_none()).then_some(found)
            });
            for (((_, key), value), found) in expected.into_iter().zip(found) {
                assert_eq!((!found.is_null()).then(|| found.text()), *value, "{key} in database {db}");
            }
        }
    }

    /// Asserts that every key is as it should be, on its owner and nowhere else.
    #[track_caller]
    pub fn assert_intact(&self) {
        self.assert_readable(self.client());
        assert_placed(&self.proxy, &self.nodes, &DATABASES);
    }
}

/// A key of the form `{prefix}:{number}` that moves from `n0` to `n1` when the second joins the first.
pub fn moving_key(prefix: &str) -> String {
    key_for(1, prefix)
}

/// One that stays on `n0`.
pub fn staying_key(prefix: &str) -> String {
    key_for(0, prefix)
}

fn key_for(node: usize, prefix: &str) -> String {
    let ring = ringway::ring::Ring::new(&Default::default(), [("n0", 1), ("n1", 1)]).unwrap();
    (0..).map(|number| format!("{prefix}:{number}")).find(|key| ring.locate(0, key.as_bytes()) == node).unwrap()
}

/// Asserts that the change ended this way, with an error that mentions `cause`.
#[track_caller]
pub fn assert_failed(status: &Reply, outcome: &str, cause: &str) {
    let error = status.field("error");
    assert!(*status.field("outcome") == outcome && !error.is_null() && error.text().contains(cause), "{status:?}");
}

/// Makes a key of each type with about `count` elements, named `{prefix}:{type}`, and returns their names. They have all
/// that is easy to lose: binary and empty members, odd scores, TTLs, and groups that wait for entries which are gone.
pub fn every_kind(client: &mut Client, prefix: &str, count: usize) -> Vec<String> {
    const FILL: &str = "local n, pad = tonumber(ARGV[1]), string.rep('.', 100) \
        for i = 1, n do local name = i .. '\\0\\255' .. pad \
          redis.call('APPEND', KEYS[1], name) redis.call('RPUSH', KEYS[2], name) redis.call('SADD', KEYS[3], name) \
          redis.call('ZADD', KEYS[4], i / 7, name) redis.call('HSET', KEYS[5], name, i) \
        end \
        for i = 1, n + 8 do redis.call('XADD', KEYS[6], i .. '-1', 'f', i .. pad, 'f', '') end";
    let keys = ["string", "list", "set", "zset", "hash", "stream", "empty"].map(|kind| format!("{prefix}:{kind}"));
    let [string, list, set, zset, hash, stream, empty] = &keys;
    assert!(client.call(["EVAL", FILL, "6", string, list, set, zset, hash, stream, &count.to_string()]).is_null());
    let last = count + 8;
    let odd = [
        format!("PEXPIRE {list} 100000000"),
        format!("PEXPIREAT {set} {}", i64::MAX),
        format!("SADD {set} ''"),
        format!("ZADD {zset} inf top -inf '' 1e-300 tiny"),
        format!("HSET {hash} '' ''"),
        format!("XGROUP CREATE {stream} busy 0"),
        format!("XGROUP CREATE {stream} '' $"),
        format!("XGROUP CREATECONSUMER {stream} busy idle"),
        format!("XREADGROUP GROUP busy alice COUNT {} STREAMS {stream} >", 5 + count / 8),
        format!("XREADGROUP GROUP busy bob STREAMS {stream} >"),
        format!("XCLAIM {stream} busy bob 0 4-1 RETRYCOUNT 7 IDLE 5000000"),
        format!("XACK {stream} busy 6-1 7-1"),
        format!("XTRIM {stream} MINID 3"),
        format!("XDEL {stream} 5-1 6-1 {last}-1"),
        format!("XGROUP CREATE {empty} g 0 MKSTREAM"),
    ];
    for (command, reply) in odd.iter().zip(client.pipeline(&odd)) {
        assert_eq!(reply.error(), None, "{command}");
    }
    keys.into()
}

/// All that a client can learn of a key, in a form that does not depend on the server's encodings or on the time.
pub fn contents(client: &mut Client, key: &str) -> Vec<String> {
    let (kind, ttl) = (client.call(["TYPE", key]).text(), client.call(["PTTL", key]).int());
    let mut found = vec![kind.clone(), format!("a TTL of about {} digits", ttl.to_string().len() / 4)];
    let mut read = |command: &str| client.call(command.replace("{}", key));
    let sorted = |reply: Reply, width: usize| {
        let show = |element: &[Reply]| match width {
            2 if kind == "zset" => format!("{:?} {}", element[0], element[1].float()),
            _ => format!("{element:?}"),
        };
        BTreeSet::from_iter(reply.items().chunks(width).map(show))
    };
    match kind.as_str() {
        "none" => {}
        "string" => found.push(format!("{:x}", xxhash_rust::xxh3::xxh3_64(read("GET {}").bytes()))),
        "list" => found.extend(read("LRANGE {} 0 -1").items().iter().map(|item| format!("{item:?}"))),
        "set" => found.extend(sorted(read("SMEMBERS {}"), 1)),
        "zset" => found.extend(sorted(read("ZRANGE {} 0 -1 WITHSCORES"), 2)),
        "hash" => found.extend(sorted(read("HGETALL {}"), 2)),
        _ => {
            let stream = read("XINFO STREAM {} FULL COUNT 0");
            let fields = |map: &Reply, names: &[&str]| {
                let pairs = map.items().chunks(2).filter(|pair| names.contains(&pair[0].text().as_str()));
                Vec::from_iter(pairs.map(|pair| format!("{}: {:?}", pair[0].text(), pair[1])))
            };
            found.extend(stream.field("entries").items().iter().map(|entry| format!("{entry:?}")));
            found.extend(fields(&stream, &["length", "last-generated-id", "max-deleted-entry-id", "entries-added"]));
            found.extend(fields(&stream, &["idmp-duration", "idmp-maxsize", "iids-tracked"]));
            for group in stream.field("groups").items() {
                found.extend(fields(group, &["name", "last-delivered-id", "entries-read"]));
                found.extend(group.field("consumers").items().iter().flat_map(|it| fields(it, &["name", "pel-count"])));
                let is_old = |time: &Reply| time.int() < now_ms() - 4_000_000;
                let pending = group.field("pending").items().iter();
                found.extend(pending.map(|it| format!("{:?} {:?} {} {:?}", it[0], it[1], is_old(&it[2]), it[3])));
            }
        }
    }
    found
}

fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
