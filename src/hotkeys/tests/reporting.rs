use super::*;

fn start(settings: Settings) -> (Arc<HotKeys>, LocalCounter, Instant) {
    let now = Instant::now();
    let hot = HotKeys::new(&settings, now);
    let counter = LocalCounter::new(&hot, now);
    (hot, counter, now)
}

fn read(counter: &mut LocalCounter, key: &[u8], times: usize) {
    for _ in 0..times {
        let ticket = counter.touch(0, key, Access::Read);
        counter.moved(ticket, 10);
    }
}

#[test]
fn a_row_adds_up_every_worker_and_keeps_databases_apart() {
    let (hot, mut counter, now) = start(Settings::default());
    let mut other = LocalCounter::new(&hot, now);
    read(&mut counter, b"key", 3);
    let ticket = other.touch(0, b"key", Access::Write);
    other.clamped(ticket);
    let ticket = other.touch(7, b"key", Access::Read);
    other.cached(ticket);
    counter.flush(now);
    other.flush(now);

    let figures =
        |row: Row| (row.db, [row.per_second, row.reads, row.writes, row.bytes_per_second, row.clamped, row.cached]);
    let rows: Vec<_> = hot.report(10, Order::Rate, now).into_iter().map(figures).collect();
    assert_eq!(rows, [(0, [4, 3, 1, 30, 1, 0]), (7, [1, 1, 0, 0, 0, 1])]);
}

#[test]
fn a_reply_that_comes_after_a_flush_still_counts() {
    let (hot, mut counter, now) = start(Settings::default());
    let ticket = counter.touch(0, b"slow", Access::Read);
    counter.flush(now);
    counter.flush(now);
    counter.moved(ticket, 500);
    counter.flush(now);
    assert_eq!(hot.report(1, Order::Bytes, now)[0].bytes_per_second, 500);
}

#[test]
fn thousands_of_keys_are_counted_exactly() {
    let (hot, mut counter, now) = start(Settings { size: 1 << 16, ..Settings::default() });
    for _ in 0..3 {
        (0..2000u32).for_each(|key| read(&mut counter, &key.to_le_bytes(), 1));
        counter.flush(now);
    }
    let rows = hot.report(usize::MAX, Order::Rate, now);
    assert_eq!(rows.len(), 2000);
    assert!(rows.iter().all(|row| row.reads == 3));
}

#[test]
fn a_hundred_keys_that_turn_hot_in_a_flood_are_the_top_hundred_within_a_second() {
    for touches_a_period in [5_000, 50_000] {
        let (hot, mut counter, mut now) = start(Settings::default());
        let mut random = fastrand::Rng::with_seed(1);
        for period in 0..30 {
            for _ in 0..touches_a_period {
                match random.u16(..1000) {
                    key @ ..100 if period >= 20 => counter.touch(0, &[key as u8], Access::Read),
                    _ => counter.touch(0, &random.u64(..).to_le_bytes(), Access::Read),
                };
            }
            now += 100 * MS;
            counter.flush(now);
        }
        assert_eq!(hot.report(100, Order::Rate, now).iter().filter(|row| row.key.len() == 1).count(), 100);
    }
}

#[test]
fn a_flood_costs_the_tracker_a_bounded_number_of_keys_and_a_few_commands_after_it_are_exact() {
    let (hot, mut counter, now) = start(Settings::default());
    let mut cold = 0..u64::MAX;
    for _ in 0..10 {
        cold.by_ref().take(30_000).for_each(|key| read(&mut counter, &key.to_le_bytes(), 1));
        counter.flush(now);
    }
    assert!(hot.stats(now).active.inserts < 20_000);
    read(&mut counter, b"typed", 3);
    counter.flush(now);
    assert_eq!(hot.report(1, Order::Rate, now)[0].reads, 3);
}

#[test]
fn a_big_key_at_a_modest_rate_leads_by_bytes_in_a_flood() {
    let (hot, mut counter, mut now) = start(Settings::default());
    let mut cold = 0..u64::MAX;
    for _ in 0..10 {
        cold.by_ref().take(20_000).for_each(|key| read(&mut counter, &key.to_le_bytes(), 1));
        let ticket = counter.touch(0, b"big", Access::Read);
        counter.moved(ticket, 1 << 20);
        read(&mut counter, b"small", 1000);
        now += 100 * MS;
        counter.flush(now);
    }
    assert_eq!(hot.report(1, Order::Rate, now)[0].key, b"small");
    let big = &hot.report(1, Order::Bytes, now)[0];
    assert_eq!(big.key, b"big");
    assert!(big.reads >= 9, "{big:?}");
}

#[test]
fn a_rate_is_taken_over_the_time_that_the_key_has_been_busy() {
    let (hot, mut counter, start) = start(Settings::default());
    for period in 0..30 {
        read(&mut counter, b"key", 100);
        counter.flush(start + 60 * SECOND + period * 100 * MS);
    }
    assert_eq!(hot.report(1, Order::Rate, start + 63 * SECOND)[0].per_second, 1000);
    assert_eq!(hot.report(1, Order::Rate, start + 80 * SECOND), []);
    assert_eq!(hot.report(1, Order::LongTerm, start + 120 * SECOND)[0].long_term, 1500);
}

#[test]
fn long_keys_are_cut_and_counted_apart() {
    let (hot, mut counter, now) = start(Settings::default());
    let (mut first, mut second) = (vec![b'k'; 5000], vec![b'k'; 5000]);
    (first[4000], second[4000]) = (b'1', b'2');
    read(&mut counter, &first, 3);
    read(&mut counter, &second, 2);
    read(&mut counter, &first[..256], 1);
    counter.flush(now);
    let rows: Vec<_> =
        hot.report(9, Order::Rate, now).iter().map(|row| (row.key.len(), row.key_length, row.reads)).collect();
    assert_eq!(rows, [(256, 5000, 3), (256, 5000, 2), (256, 256, 1)]);
}

#[test]
fn long_keys_have_different_names_wherever_they_differ() {
    let (hot, mut counter, now) = start(Settings::default());
    let long = |middle: &str, end: &str| format!("{0}{middle}{0}{end}", "k".repeat(300));
    for (times, key) in [(4, long("a", "1")), (3, long("a", "2")), (2, long("b", "1")), (1, "k".repeat(256) + "z")] {
        read(&mut counter, key.as_bytes(), times);
    }
    counter.flush(now);
    let rows = hot.report(9, Order::Rate, now);
    let names: Vec<_> = rows.iter().map(Row::name).collect();
    assert!(names[0].contains("k1 (602 bytes") && names[1].contains("k2 (602 bytes") && names[0] != names[2]);
    assert!(names[3].contains("k…z (257 bytes") && !rows[0].is_same_key(&rows[2]), "{names:?}");
}

#[test]
fn the_throttled_share_is_that_of_the_last_seconds() {
    let clamp = vec![ClampRule { glob: "k*".into(), per_second: 1, scope: Scope::Reads }];
    let (hot, mut counter, now) = start(Settings { clamp, ..Settings::default() });
    read(&mut counter, b"key", 3);
    counter.flush(now);
    let ticket = counter.touch(0, b"key", Access::Read);
    counter.clamped(ticket);
    counter.flush(now);
    let figures = |at| hot.report(1, Order::Rate, at).iter().map(|row| (row.clamped, row.throttled())).next();
    assert_eq!([figures(now), figures(now + Duration::from_secs(4))], [Some((1, 0.25)), Some((1, 0.0))]);
    assert_eq!(hot.limits(b"key"), Limits { all: None, reads: Some(1), writes: None });
}

#[test]
fn a_key_is_announced_once_when_it_turns_hot_and_once_when_it_cools() {
    let (hot, mut counter, start) = start(Settings::default());
    let mut events = Vec::new();
    for period in 0..400 {
        let now = start + period * 100 * MS;
        read(&mut counter, b"hovers", if period < 200 { [40, 60][period as usize / 30 % 2] } else { 0 });
        read(&mut counter, b"mild", 20);
        counter.flush(now);
        events.extend(hot.tick(now));
    }
    let [Event::Hot(first), Event::Cooled { row, peak_per_second, .. }] = &events[..] else { panic!("{events:?}") };
    assert_eq!([&first.key, &row.key], [b"hovers"; 2]);
    assert!((500..600).contains(peak_per_second));
}

#[test]
fn counts_survive_a_reload_until_tracking_is_turned_off() {
    let (hot, mut counter, now) = start(Settings::default());
    read(&mut counter, b"key", 1);
    counter.flush(now);
    hot.reconfigure(&Settings { threshold: 9, ..Settings::default() }, now);
    assert_eq!(hot.report(9, Order::Rate, now).len(), 1);

    hot.reconfigure(&Settings { track: false, shield: false, ..Settings::default() }, now);
    counter.flush(now);
    assert_eq!(counter.touch(0, b"key", Access::Read), Ticket::NONE);
    assert_eq!(hot.report(9, Order::Rate, now), []);
}

#[test]
fn a_row_survives_json_whatever_its_key() {
    let (hot, mut counter, now) = start(Settings::default());
    read(&mut counter, b"text", 2);
    read(&mut counter, b"\xff\0", 1);
    counter.flush(now);
    let rows = hot.report(9, Order::Rate, now);
    let json = serde_json::to_value(&rows).unwrap();
    assert_eq!(json[0]["key"], "text");
    assert_eq!(serde_json::from_value::<Vec<Row>>(json).unwrap(), rows);
}

#[test]
fn a_warm_counter_allocates_nothing() {
    let (_hot, mut counter, now) = start(Settings::default());
    let mut period = |round: u64| {
        (0..5000).for_each(|key| read(&mut counter, &(round << 32 | key).to_le_bytes(), 1));
        counter.flush(now);
    };
    (0..40).for_each(&mut period);
    assert_eq!(allocation_counter::measure(|| period(40)).count_total, 0);
}

#[test]
fn the_default_tracker_stays_under_16_mb() {
    let (hot, _, now) = start(Settings::default());
    assert!(hot.stats(now).active.memory < 16_000_000);
}
