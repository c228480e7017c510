use super::{MINUTE, MS, Node};

/// The limiter as its manual tells it, with a log that is never trimmed.
struct Model {
    max: i64,
    window: i64,
    hits: Vec<i64>,
}

impl Model {
    fn used(&self, at: i64) -> i64 {
        self.hits.iter().rev().take_while(|&&hit| hit + self.window > at).count() as i64
    }

    /// The least whole number of milliseconds after which no more than `used` hits are in the window.
    fn wait(&self, now: i64, used: i64) -> i64 {
        let departures = self.hits.iter().map(|hit| hit + self.window).filter(|&at| at > now);
        let then = [now].into_iter().chain(departures).find(|&at| self.used(at) <= used).unwrap();
        (then - now + MS - 1) / MS
    }

    fn decide(&mut self, now: i64, cost: i64, record_if: impl Fn(bool) -> bool) -> [i64; 4] {
        let allowed = self.used(now) + cost <= self.max;
        if record_if(allowed) {
            self.hits.extend((0..cost).map(|_| now));
        }
        let retry_after = if allowed { 0 } else { self.wait(now, self.max - cost) };
        [allowed.into(), (self.max - self.used(now)).max(0), retry_after, self.wait(now, 0)]
    }
}

#[test]
fn random_hits_at_the_windows_edges_get_the_models_answers() {
    let mut node = Node::start();
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (max, window_ms) = (random.i64(1..=8), random.i64(60_000..90_000));
        let mut model = Model { max, window: window_ms * MS, hits: Vec::new() };
        for step in 0..150 {
            let next_edge = model.hits.iter().map(|hit| hit + model.window).find(|&at| at > node.now);
            node.now = match (random.u8(..8), next_edge) {
                (0..3, Some(edge)) => edge + random.i64(-1..=1),
                (3, _) => node.now + random.i64(0..model.window),
                (4, _) => node.now + random.i64(0..2000),
                _ => node.now,
            };
            let (cost, common) = (random.i64(1..=max.min(3)), format!("k{seed} {max} {window_ms}"));
            let (line, expected) = match random.u8(..5) {
                0 => (format!("LIMIT.PEEK {common}"), model.decide(node.now, 1, |_| false)),
                1 => (format!("LIMIT.HIT {common} PENALIZE COST {cost}"), model.decide(node.now, cost, |_| true)),
                _ => (format!("LIMIT.HIT {common} COST {cost}"), model.decide(node.now, cost, |allowed| allowed)),
            };
            assert_eq!(node.ints(&line), expected, "seed {seed}, step {step}: {line}");
            assert!(node.int(&format!("ZCARD k{seed}")) <= max);
        }
    }
}

#[test]
fn hits_in_one_microsecond_count_separately() {
    let mut node = Node::start();
    for remaining in (0..200).rev() {
        assert_eq!(node.ints("LIMIT.HIT k 200 60000"), [1, remaining, 0, 60_000]);
    }
    assert_eq!(node.ints("LIMIT.HIT k 200 60000"), [0, 0, 60_000, 60_000]);
}

#[test]
fn the_log_is_scored_in_seconds_and_expires_with_the_window() {
    let mut node = Node::start();
    node.run("LIMIT.HIT k 5 60000 COST 3");
    assert_eq!(node.int("ZCOUNT k 1800000000.999001 1800000000.999001"), 3);
    assert!((1..=60_000).contains(&node.int("PTTL k")));
}

#[test]
fn a_refusal_and_a_peek_change_nothing() {
    let mut node = Node::start();
    assert_eq!(node.ints("LIMIT.PEEK k 2 60000"), [1, 2, 0, 0]);
    assert_eq!(node.int("EXISTS k"), 0);
    node.run("LIMIT.HIT k 2 60000 COST 2");
    node.run("PERSIST k");
    let before = node.run("DUMP k");
    assert_eq!(node.ints("LIMIT.HIT k 2 60000"), [0, 0, 60_000, 60_000]);
    node.now += MINUTE;
    assert_eq!(node.ints("LIMIT.PEEK k 2 60000"), [1, 2, 0, 0]);
    assert_eq!((node.run("DUMP k"), node.int("PTTL k")), (before, -1));
}

#[test]
fn the_dearest_hit_counts_in_full_and_its_penalty_is_bounded() {
    let mut node = Node::start();
    assert_eq!(node.ints("LIMIT.HIT k 100001 600000 COST 100000"), [1, 1, 0, 600_000]);
    assert_eq!(node.int("ZCARD k"), 100_000);
    assert_eq!(node.ints("LIMIT.HIT k 100001 600000 COST 1002 PENALIZE"), [0, 0, 600_000, 600_000]);
    assert_eq!(node.int("ZCARD k"), 100_001);
}

#[test]
fn the_largest_arguments_are_not_rounded() {
    let mut node = Node::start();
    let century = 3_153_600_000_000;
    assert_eq!(node.ints(&format!("LIMIT.HIT k 1000000000000000 {century}")), [1, 999_999_999_999_999, 0, century]);
    node.now += MS;
    assert_eq!(node.ints(&format!("LIMIT.HIT k 1 {century}")), [0, 0, century - 1, century - 1]);
}

#[test]
fn retry_after_is_true_for_hits_that_others_recorded() {
    let mut node = Node::start();
    // More than max of them, and the one that matters lies just past a whole microsecond.
    node.run("ZADD k 1799999990 a 1799999995 b 1800000000.9990013 c");
    let [allowed, remaining, retry_after, _] = node.ints("LIMIT.HIT k 1 60000");
    assert_eq!((allowed, remaining, retry_after), (0, 0, 60_001));
    node.now += (retry_after - 1) * MS;
    assert_eq!(node.ints("LIMIT.HIT k 1 60000"), [0, 0, 1, 1]);
    node.now += MS;
    assert_eq!(node.ints("LIMIT.HIT k 1 60000"), [1, 0, 0, 60_000]);

    node.run("ZADD never +inf a");
    assert_eq!(node.ints("LIMIT.PEEK never 1 60000"), [0, 0, 1 << 53, 1 << 53]);
}

#[test]
fn a_full_node_starts_no_new_log() {
    let mut node = Node::start();
    node.run("CONFIG SET maxmemory 1");
    let reply = node.run("LIMIT.HIT k 1 60000");
    assert!(String::from_utf8_lossy(reply.frame().error().unwrap()).contains("OOM"), "{reply:?}");
    assert_eq!(node.int("EXISTS k"), 0);
}
