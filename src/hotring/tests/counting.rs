use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::*;

#[test]
fn touch_counts_and_frequency_does_not() {
    let now = Instant::now();
    let ring = HotRing::new(now);
    assert_eq!(ring.frequency("a", now), 0);
    assert_eq!([ring.touch("a", now), ring.touch("a", now), ring.touch("", now)], [1, 2, 1]);
    assert_eq!([ring.frequency("a", now), ring.frequency("a", now)], [2, 2]);
}

#[test]
fn a_removed_key_starts_again_and_frees_its_place() {
    let now = Instant::now();
    let ring = HotRing::builder().cap(Cap::strict(1)).build(now);
    ring.add("a", 5, now);
    assert!(ring.remove("a", now));
    assert!(!ring.remove("a", now));
    assert_eq!(ring.touch("a", now), 1);
}

#[test]
fn rankings_go_by_count_then_by_key_and_include_the_threshold() {
    let now = Instant::now();
    let ring = HotRing::new(now);
    for (key, count) in [("d", 1), ("c", 2), ("b", 2), ("a", 2), ("e", 3)] {
        ring.add(key, count, now);
    }
    assert_eq!(listed(&ring.top_n(2, now)), [("e", 3), ("a", 2)]);
    assert_eq!(listed(&ring.keys_above(2, now)), [("e", 3), ("a", 2), ("b", 2), ("c", 2)]);
    assert_eq!(ring.top_n(0, now), []);
    assert_eq!(ring.top_n(usize::MAX, now).len(), 5);
}

#[test]
fn keys_of_every_length_share_a_bucket_unharmed() {
    let now = Instant::now();
    let ring = HotRing::builder().bits(0).build(now);
    let keys: Vec<_> = (0..16).map(|index| vec![index; usize::from(index) * 8]).collect();
    keys.iter().for_each(|key| _ = ring.touch(key, now));
    assert_eq!(ring.top_n(16, now).into_iter().map(|item| item.key).collect::<Vec<_>>(), keys);
}

#[test]
fn snapshots_carry_the_time_and_serialise_any_key() {
    let start = Instant::now();
    let ring = HotRing::new(start);
    ring.touch(b"\xff", start);
    let (first, second) = (ring.snapshot_top_n(1, start), ring.snapshot_keys_above(1, start + SECOND));
    assert_eq!(first.items, second.items);
    assert_eq!(first.taken_at + SECOND, second.taken_at);
    assert_eq!(serde_json::to_value(first).unwrap()["items"][0]["key"], serde_json::json!([255]));
}

#[test]
fn a_window_agrees_with_a_log_of_every_touch() {
    let mut random = fastrand::Rng::with_seed(1);
    for slots in [1, 2, 3, 8] {
        let start = Instant::now();
        let ring = RotatingHotRing::builder().bits(0).window(Window::new(slots, SECOND)).build(start);
        let (mut slot, mut log) = (0, Vec::new());
        for _ in 0..1000 {
            slot += [0, 0, 0, 0, 0, 1, 1, random.u32(..10)][random.usize(..8)];
            let key = [random.u8(..4)];
            log.push((key, slot));
            let expected = log.iter().filter(|&&(k, at)| k == key && at + u32::from(slots) > slot).count();
            assert_eq!(ring.touch(key, start + SECOND * slot), expected as u64);
        }
    }
}

#[test]
fn the_span_reaches_back_to_the_oldest_slot_with_a_count() {
    let start = Instant::now();
    let ring = HotRing::builder().window(Window::new(4, SECOND)).build(start);
    ring.touch("a", start + SECOND);
    ring.touch("a", start + 3 * SECOND);
    assert_eq!(ring.reading("a", start + SECOND * 7 / 2).span, SECOND * 5 / 2);
    assert_eq!(ring.reading("a", start + 5 * SECOND).span, 2 * SECOND);
}

#[test]
fn decay_shrinks_the_long_term_count_beside_a_window() {
    let start = Instant::now();
    let ring = HotRing::builder().window(Window::new(10, SECOND)).decay(Decay::new(SECOND, 2)).build(start);
    ring.add("a", 64, start);
    let reading = ring.reading("a", start + 2 * SECOND);
    assert_eq!((reading.count, reading.long_term), (64, 4));
    assert_eq!(ring.reading("a", start + 1000 * SECOND).long_term, 0);
}

#[test]
fn counts_pass_32_bits_and_never_wrap() {
    let start = Instant::now();
    let ring = HotRing::builder().window(Window::new(2, SECOND)).build(start);
    ring.add("a", 1 << 40, start);
    assert_eq!(ring.touch("a", start + SECOND), (1 << 40) + 1);
    assert_eq!(ring.add("a", u64::MAX, start + SECOND), u64::MAX);
}

#[test]
fn time_never_steps_back() {
    let start = Instant::now();
    let ring = HotRing::builder().window(Window::new(2, SECOND)).build(start + SECOND);
    ring.touch("a", start + 9 * SECOND);
    assert_eq!(ring.touch("a", start), 2);
    assert_eq!(ring.reading("a", start).count, 2);
    assert_eq!(ring.frequency("a", start + 10 * SECOND), 2);
}

#[test]
fn the_window_and_decay_change_while_in_use() {
    let start = Instant::now();
    let at = |seconds| start + SECOND * seconds;
    let ring = HotRing::new(start);
    ring.add("a", 7, start);

    ring.set_window(Some(Window::new(2, SECOND)), start);
    assert_eq!(ring.touch("a", start), 1);
    ring.set_window(Some(Window::new(2, SECOND)), at(1));
    assert_eq!(ring.frequency("a", at(1)), 1);
    ring.set_window(Some(Window::new(5, SECOND)), at(1));
    assert_eq!(ring.frequency("a", at(1)), 0);
    ring.set_window(None, at(1));
    assert_eq!(ring.frequency("a", at(1)), 8);

    ring.set_decay(Some(Decay::new(SECOND, 1)), at(5));
    ring.set_decay(None, at(6));
    assert_eq!(ring.frequency("a", at(60)), 4);
}

#[test]
fn a_limit_passes_exactly_that_many_and_refusals_use_up_nothing() {
    let start = Instant::now();
    let ring = HotRing::builder().window(Window::new(2, SECOND)).build(start);
    assert_eq!(passed(&ring, 5, 0, start), 0);
    assert_eq!(passed(&ring, 50, 10, start), 10);
    assert_eq!(ring.touch_and_clamp("key", 10, start + SECOND), Verdict { count: 10, limited: true });
    assert_eq!(passed(&ring, 50, 10, start + 2 * SECOND), 10);
}

#[test]
fn the_callers_hash_places_keys_but_never_mixes_their_counts() {
    let now = Instant::now();
    let ring = HotRing::builder().hash(|_| 7).build(now);
    for key in 0..100u8 {
        assert_eq!(ring.touch([key], now), 1);
    }
    assert_eq!(ring.stats(now).nodes, WAYS);
}

#[test]
fn stats_count_what_happened() {
    let start = Instant::now();
    let decay = Decay::new(SECOND, 1);
    let ring = HotRing::builder().bits(2).cap(Cap::strict(2)).decay(decay).build(start);
    for key in ["a", "a", "b", "c"] {
        ring.touch(key, start);
    }
    ring.touch_and_clamp("a", 2, start);
    ring.remove("b", start);

    let stats = ring.stats(start + 3 * SECOND);
    assert_eq!((stats.buckets, stats.nodes, stats.load_factor), (4, 1, 0.25));
    assert_eq!((stats.touches, stats.inserts, stats.removes, stats.clamps, stats.sample_drops), (4, 2, 1, 1, 1));
    assert_eq!((stats.window, stats.decay, stats.cap), (None, Some(decay), Some(Cap::strict(2))));
    assert_eq!(stats.decay_runs, 3);
    assert_eq!(stats.last_decay, Some(ring.snapshot_top_n(0, start + 3 * SECOND).taken_at));
}

#[test]
fn an_observer_may_call_the_ring_and_can_be_removed() {
    struct Diary {
        ring: OnceLock<Weak<HotRing>>,
        start: Instant,
        lines: Mutex<Vec<String>>,
    }
    impl Diary {
        fn note(&self, event: String) {
            let top = self.ring.get().unwrap().upgrade().unwrap().top_n(1, self.start);
            self.lines.lock().push(format!("{event}, top {}", top[0].count));
        }
    }
    impl Observer for Diary {
        fn on_touch(&self, _: &[u8], count: u64) {
            self.note(format!("touch {count}"));
        }
        fn on_clamp(&self, _: &[u8], limit: u64, count: u64) {
            self.note(format!("clamp {count} of {limit}"));
        }
        fn on_decay(&self, shift: u32) {
            self.note(format!("decay {shift}"));
        }
    }

    let start = Instant::now();
    let diary = Arc::new(Diary { ring: OnceLock::new(), start, lines: Mutex::default() });
    let ring = Arc::new(HotRing::builder().bits(1).decay(Decay::new(SECOND, 1)).observer(diary.clone()).build(start));
    diary.ring.set(Arc::downgrade(&ring)).unwrap();

    passed(&ring, 3, 2, start);
    ring.frequency("key", start + SECOND);
    ring.set_observer(None);
    ring.touch("key", start + SECOND);
    assert_eq!(*diary.lines.lock(), ["touch 1, top 1", "touch 2, top 2", "clamp 2 of 2, top 2", "decay 1, top 1"]);
}
