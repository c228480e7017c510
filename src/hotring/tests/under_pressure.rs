use std::collections::HashMap;
use std::thread;

use super::*;

fn hot_keys_found(ring: &HotRing, cold_keys: u64, now: Instant) -> usize {
    for key in 0..cold_keys {
        ring.touch(key.to_le_bytes(), now);
    }
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..100_000 {
        match random.u16(..1000) {
            hot @ ..100 => ring.touch([hot as u8], now),
            _ => ring.touch(random.u64(..).to_le_bytes(), now),
        };
    }
    ring.top_n(100, now).iter().filter(|item| item.key.len() == 1).count()
}

#[test]
fn keys_that_turn_hot_after_a_million_cold_ones_are_all_found() {
    let now = Instant::now();
    assert_eq!(hot_keys_found(&HotRing::new(now), 1_000_000, now), 100);
}

#[test]
fn keys_that_turn_hot_are_all_found_under_a_full_cap() {
    let now = Instant::now();
    let ring = HotRing::builder().cap(Cap::Evicting { nodes: 3000 }).build(now);
    assert_eq!(hot_keys_found(&ring, 20_000, now), 100);
    assert_eq!(ring.stats(now).nodes, 3000);
}

#[test]
fn keys_that_were_hot_give_way_to_those_that_are() {
    let now = Instant::now();
    let ring = HotRing::builder().bits(0).build(now);
    for old in 0..16u8 {
        ring.add([old], 1 << 30, now);
    }
    for _ in 0..300 {
        ring.touch("a", now);
        ring.touch("b", now);
    }
    assert!(ring.frequency("a", now) > 100 && ring.frequency("b", now) > 100);
}

#[test]
fn a_count_never_overstates_and_is_exact_while_its_key_stays() {
    let now = Instant::now();
    let ring = HotRing::builder().bits(2).build(now);
    let mut random = fastrand::Rng::with_seed(4);
    let mut last = HashMap::new();
    for _ in 0..50_000 {
        let key = (5000f64.powf(random.f64()) as u32).to_le_bytes();
        let before = ring.frequency(key, now);
        assert!(before == 0 || before == last[&key]);
        assert_eq!(ring.touch(key, now), before + 1);
        last.insert(key, before + 1);
    }
    assert!(ring.stats(now).evictions > 10_000);
}

#[test]
fn a_clamp_is_exact_in_a_table_that_churns() {
    let now = Instant::now();
    let ring = HotRing::builder().bits(2).build(now);
    let mut cold = 0..u64::MAX;
    let mut through = 0;
    for _ in 0..5000 {
        cold.by_ref().take(8).for_each(|key| _ = ring.touch(key.to_le_bytes(), now));
        through += passed(&ring, 1, 100, now);
    }
    assert_eq!(through, 100);
}

#[test]
fn sampling_admits_a_stable_share_and_stays_within_the_table() {
    let now = Instant::now();
    let ring = HotRing::builder().bits(6).cap(Cap::Sampling { nodes: 0, bits: 4 }).build(now);
    let admitted = || (0..32_000u32).filter(|key| ring.touch(key.to_le_bytes(), now) > 0).collect::<Vec<_>>();
    let first = admitted();
    assert!((1700..2300).contains(&first.len()), "{}", first.len());
    assert_eq!(first, admitted());
    assert!(ring.stats(now).nodes <= 1024);
}

#[test]
fn a_lower_cap_keeps_the_hottest_keys_with_their_windows() {
    let start = Instant::now();
    let ring = HotRing::builder().window(Window::new(2, SECOND)).build(start);
    for key in 1..=100u8 {
        ring.add([key], key.into(), start);
        ring.touch([key], start);
    }
    ring.touch("d", start + SECOND);
    ring.set_cap(Some(Cap::Evicting { nodes: 2 }));
    assert_eq!(listed(&ring.top_n(9, start + SECOND)), [("d", 102), ("c", 100)]);

    ring.set_cap(None);
    ring.touch("e", start + 2 * SECOND);
    assert_eq!(listed(&ring.top_n(9, start + 2 * SECOND)), [("d", 1), ("e", 1)]);
}

#[test]
fn long_keys_are_cut_in_reports_and_counted_apart() {
    let now = Instant::now();
    let ring = HotRing::builder().key_bytes(4).build(now);
    ring.add("same-start-1", 2, now);
    ring.touch("same-start-22", now);
    let top = ring.top_n(9, now);
    assert_eq!(listed(&top), [("same", 2), ("same", 1)]);
    assert_eq!((top[0].key_len, top[1].key_len), (12, 13));
}

#[test]
fn memory_is_fixed_whatever_the_number_or_length_of_keys() {
    let start = Instant::now();
    let mut key = vec![0; 4096];
    let mut promised = 0;
    let used = allocation_counter::measure(|| {
        let window = Window::new(3, SECOND);
        let ring = RotatingHotRing::builder().bits(4).window(window).rotation(4 * SECOND).build(start);
        for index in 0..20_000u32 {
            key[4000..4004].copy_from_slice(&index.to_le_bytes());
            ring.touch(&key, start + SECOND * (index / 1000));
        }
        promised = ring.stats(start).memory;
    });
    assert!(used.bytes_max <= promised as u64 + 1024, "{} of {promised}", used.bytes_max);
}

#[test]
fn two_rings_disagree_on_which_keys_collide() {
    let now = Instant::now();
    let survivors = || {
        let ring = HotRing::builder().bits(3).build(now);
        (0..1000u32).for_each(|key| _ = ring.touch(key.to_le_bytes(), now));
        ring.keys_above(1, now)
    };
    assert_ne!(survivors(), survivors());
}

#[test]
fn threads_pass_exactly_the_limit_while_the_ring_rotates_and_is_rearranged() {
    let now = Instant::now();
    let ring = RotatingHotRing::builder().bits(3).window(Window::new(10, SECOND)).build(now);
    let through: usize = thread::scope(|scope| {
        let callers: Vec<_> = (0..4).map(|_| scope.spawn(|| passed(&ring, 10_000, 25_000, now))).collect();
        for nodes in (16..128).cycle().take_while(|_| !callers.iter().all(|caller| caller.is_finished())) {
            ring.rotate(now);
            ring.set_cap(Some(Cap::Evicting { nodes }));
        }
        callers.into_iter().map(|caller| caller.join().unwrap()).sum()
    });
    assert_eq!(through, 25_000);
}
