use super::{MINUTE, Node, SECOND};

const BILLION: i64 = 1_000_000_000;

#[test]
fn the_first_call_gets_redis_cells_answer() {
    let mut node = Node::start();
    assert_eq!(node.ints("CL.THROTTLE k 15 30 60 1"), [0, 16, 15, -1, 2]);
}

#[test]
fn the_key_holds_the_nanosecond_at_which_the_burst_is_back() {
    let mut node = Node::start();
    node.run("CL.THROTTLE k 5 7 600 2");
    assert_eq!(node.int("GET k"), node.now * 1000 + 2 * 85_714_285_714);
    assert!((1..=171_429).contains(&node.int("PTTL k")));
}

#[test]
fn random_calls_get_the_answers_of_exact_arithmetic() {
    let mut node = Node::start();
    let seconds = |nanoseconds: i64| (nanoseconds + BILLION - 1) / BILLION;
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, count, period) = (random.i64(1..6), random.i64(1..10), random.i64(600..100_000));
        let (interval, mut full_at) = (period * BILLION / count, 0);
        for step in 0..100 {
            let quantity = random.i64(0..=limit);
            let edge = (full_at - (limit - quantity) * interval) / 1000;
            node.now = match random.u8(..3) {
                0 => node.now.max(edge + random.i64(-1..=1)),
                1 => node.now + random.i64(0..interval / 1000),
                _ => node.now,
            };
            let now = node.now * 1000;
            let wanted = full_at.max(now) + quantity * interval;
            let early = wanted - limit * interval - now;
            if early <= 0 {
                full_at = wanted;
            }
            let debt = (full_at - now).max(0);
            let retry_after = if early > 0 { seconds(early) } else { -1 };
            let expected =
                [(early > 0).into(), limit, (limit * interval - debt) / interval, retry_after, seconds(debt)];
            let line = format!("CL.THROTTLE k{seed} {} {count} {period} {quantity}", limit - 1);
            assert_eq!(node.ints(&line), expected, "seed {seed}, step {step}: {line}");
        }
    }
}

#[test]
fn a_quantity_of_zero_only_looks() {
    let mut node = Node::start();
    assert_eq!(node.ints("CL.THROTTLE k 0 1 60 0"), [0, 1, 1, -1, 0]);
    assert_eq!(node.int("EXISTS k"), 0);
    assert_eq!(node.ints("CL.THROTTLE k 0 1 60"), [0, 1, 0, -1, 60]);
    node.now += MINUTE - SECOND / 2;
    assert_eq!(node.ints("CL.THROTTLE k 0 1 60 0"), [0, 1, 0, -1, 1]);
    assert_eq!(node.ints("CL.THROTTLE k 0 1 60"), [1, 1, 0, 1, 1]);
}

#[test]
fn a_burst_that_takes_decades_to_refill_is_counted_exactly() {
    let mut node = Node::start();
    for remaining in (0..97).rev() {
        assert_eq!(node.ints::<5>("CL.THROTTLE k 96 97 2000000011")[..3], [0, 97, remaining]);
    }
    assert_eq!(node.ints::<5>("CL.THROTTLE k 96 97 2000000011")[..3], [1, 97, 0]);
}
