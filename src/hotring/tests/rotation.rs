use super::*;

#[test]
fn lookups_take_the_larger_count_and_rankings_the_sum() {
    let now = Instant::now();
    let ring = RotatingHotRing::new(now);
    ring.add("a", 4, now);
    ring.add("b", 5, now);
    ring.rotate(now);
    assert_eq!(ring.add("a", 3, now), 4);
    ring.touch("c", now);

    assert_eq!(ring.frequency("a", now), 4);
    assert_eq!(listed(&ring.top_n(9, now)), [("a", 7), ("b", 5), ("c", 1)]);
    assert_eq!(listed(&ring.snapshot_keys_above(6, now).items), [("a", 7)]);
    assert_eq!(listed(&ring.snapshot_top_n_max(2, now).items), [("b", 5), ("a", 4)]);
    assert_eq!(listed(&ring.snapshot_keys_above_max(5, now).items), [("b", 5)]);

    ring.rotate(now);
    assert_eq!(listed(&ring.top_n(9, now)), [("a", 3), ("c", 1)]);
}

#[test]
fn removal_reaches_both_generations() {
    let now = Instant::now();
    let ring = RotatingHotRing::new(now);
    ring.touch("a", now);
    ring.rotate(now);
    ring.touch("a", now);
    assert!(ring.remove("a", now));
    assert_eq!(ring.top_n(1, now), []);
}

#[test]
fn without_a_window_a_clamp_goes_by_the_larger_count() {
    let now = Instant::now();
    let ring = RotatingHotRing::new(now);
    assert_eq!(passed(&ring, 9, 5, now), 5);
    ring.rotate(now);
    assert_eq!(passed(&ring, 9, 5, now), 0);
    ring.rotate(now);
    assert_eq!(passed(&ring, 9, 5, now), 5);
}

#[test]
fn with_a_window_no_rotation_changes_a_verdict() {
    let mut random = fastrand::Rng::with_seed(2);
    let start = Instant::now();
    let window = Window::new(5, SECOND);
    let plain = HotRing::builder().window(window).build(start);
    let rotating = RotatingHotRing::builder().window(window).rotation(2 * SECOND).build(start);
    let mut now = start;
    for _ in 0..20_000 {
        now += Duration::from_millis(random.u64(..40));
        if random.u8(..50) == 0 {
            rotating.rotate(now);
        }
        let key = [random.u8(..3)];
        assert_eq!(rotating.touch_and_clamp(key, 60, now), plain.touch_and_clamp(key, 60, now));
    }
}

#[test]
fn the_interval_changes_while_in_use() {
    let start = Instant::now();
    let ring = RotatingHotRing::builder().rotation(SECOND).build(start);
    assert_eq!(ring.rotation_stats(start).last_rotation, None);
    ring.set_rotation(None, start + 3 * SECOND);
    ring.touch("a", start + 3 * SECOND);

    let stats = ring.rotation_stats(start + 60 * SECOND);
    assert_eq!((stats.interval, stats.rotations), (None, 3));
    assert_eq!(stats.last_rotation, Some(ring.snapshot_top_n(0, start + 3 * SECOND).taken_at));
    assert_eq!(ring.frequency("a", start + 60 * SECOND), 1);
}

#[test]
fn each_generation_has_its_own_cap_and_stats() {
    for cap in [Cap::strict(2), Cap::Evicting { nodes: 2 }] {
        let now = Instant::now();
        let ring = RotatingHotRing::builder().cap(cap).build(now);
        for generation in [&["a", "b", "c"][..], &["d", "e", "f", "g"], &["h", "i", "j", "k", "l"]] {
            ring.rotate(now);
            generation.iter().for_each(|key| _ = ring.touch(key, now));
        }
        let (active, warm) = (ring.active_stats(now), ring.warm_stats(now));
        assert_eq!([(active.nodes, active.touches), (warm.nodes, warm.touches)], [(2, 5), (2, 4)]);
    }
}
