use futures_util::FutureExt;

use super::cache::Flight;
use super::*;
use crate::resp::Protocol;

const READ: Read<'static> =
    Read { db: 0, protocol: Protocol::Resp2, key: b"c:{t}", token: b"t", request: b"GET c:{t}" };

fn start(settings: Settings) -> (Arc<Cache>, Instant) {
    let now = Instant::now();
    (Arc::new(Cache::new(&Settings { cache: vec!["c:*".to_owned()], ..settings }, now)), now)
}

fn miss(cache: &Arc<Cache>, read: Read<'_>, now: Instant) -> Fill {
    assert!(!cache.bypasses(read, now));
    let Lookup::Miss(fill) = cache.lookup(read, now) else { panic!("expected a miss") };
    fill
}

fn join(cache: &Arc<Cache>, now: Instant) -> Flight {
    let Lookup::Wait(flight) = cache.lookup(READ, now) else { panic!("expected to wait") };
    flight
}

fn is_bypassed(cache: &Arc<Cache>, now: Instant) -> bool {
    cache.bypasses(READ, now) && matches!(cache.lookup(READ, now), Lookup::Bypass)
}

#[test]
fn a_key_is_hot_only_while_it_is_read_often() {
    let (cache, now) = start(Settings::default());
    assert_eq!((0..20).position(|_| cache.warm(READ.key, now)), Some(9));
    assert!(!cache.warm(READ.key, now + SECOND));
}

#[test]
fn a_reply_is_served_only_to_the_same_request_database_and_protocol() {
    let (cache, now) = start(Settings::default());
    miss(&cache, READ, now).finish(b"v", None);
    assert_eq!(cache.get(READ, now).unwrap(), "v");
    for other in
        [Read { db: 1, ..READ }, Read { protocol: Protocol::Resp3, ..READ }, Read { request: b"STRLEN c:{t}", ..READ }]
    {
        assert_eq!(cache.get(other, now), None);
    }
}

#[test]
fn concurrent_misses_share_one_request() {
    let (cache, now) = start(Settings::default());
    let fill = miss(&cache, READ, now);
    let flights = [join(&cache, now), join(&cache, now)];
    fill.finish(b"v", None);
    for flight in flights {
        assert_eq!(flight.reply().now_or_never(), Some(Some(Ok("v".into()))));
    }
    assert_eq!((cache.stats().fills, cache.stats().hits), (1, 2));
}

#[test]
fn a_failed_link_fails_those_who_wait_and_its_error_is_not_kept() {
    let (cache, now) = start(Settings::default());
    let (fill, flight) = (miss(&cache, READ, now), join(&cache, now));
    fill.fail(b"-NODEDOWN");
    assert_eq!(flight.reply().now_or_never(), Some(Some(Err("-NODEDOWN".into()))));
    assert_eq!(cache.get(READ, now), None);
}

#[test]
fn an_abandoned_fill_frees_those_who_wait_and_is_not_retried_at_once() {
    let (cache, now) = start(Settings::default());
    let (fill, flight) = (miss(&cache, READ, now), join(&cache, now));
    drop(fill);
    assert_eq!(flight.reply().now_or_never(), Some(None));
    assert!(is_bypassed(&cache, now));
    miss(&cache, READ, now + SECOND);
}

#[test]
fn nothing_is_served_or_filled_while_a_write_is_in_flight() {
    let writes: [fn(&Cache, &mut Writing); 3] = [
        |cache, writing| cache.write_key(writing, READ.key),
        |cache, writing| cache.write_token(writing, READ.token),
        Cache::write_everything,
    ];
    for write in writes {
        let (cache, now) = start(Settings::default());
        miss(&cache, READ, now).finish(b"old", None);
        let mut writing = Writing::default();
        write(&cache, &mut writing);
        assert!(is_bypassed(&cache, now));
        drop(writing);
        miss(&cache, READ, now);
    }
}

#[test]
fn a_fill_that_overlapped_a_change_is_dropped_and_cannot_replace_a_later_one() {
    let changes: [fn(&Cache); 3] = [
        |cache| cache.write_key(&mut Writing::default(), READ.key),
        |cache| cache.invalidate(READ.key),
        Cache::invalidate_everything,
    ];
    for change in changes {
        let (cache, now) = start(Settings::default());
        let first = miss(&cache, READ, now);
        change(&cache);
        first.finish(b"old", None);

        let second = miss(&cache, READ, now);
        change(&cache);
        let third = miss(&cache, READ, now);
        second.finish(b"old", None);
        assert_eq!(cache.get(READ, now), None);
        third.finish(b"new", None);
        assert_eq!(cache.get(READ, now).unwrap(), "new");
    }
}

#[test]
fn nothing_outlives_its_ttl_or_the_maximum_age() {
    let (cache, now) = start(Settings::default());
    let (fill, late) = (miss(&cache, READ, now), join(&cache, now + 100 * MS));
    fill.finish(b"v", Some(100 * MS));
    assert!(cache.get(READ, now + 98 * MS).is_some());
    assert_eq!(cache.get(READ, now + 99 * MS), None);
    assert_eq!(late.reply().now_or_never(), Some(None));

    miss(&cache, READ, now + SECOND).finish(b"v", Some(Duration::MAX));
    assert_eq!(cache.get(READ, now + 11 * SECOND), None);
}

#[test]
fn the_cache_stays_within_its_size_and_gives_the_room_back() {
    let (cache, now) = start(Settings { cache_size: 10_000, ..Settings::default() });
    for db in 0..100 {
        if let Lookup::Miss(fill) = cache.lookup(Read { db, ..READ }, now) {
            fill.finish(&[0; 1000], None);
        }
        assert!(cache.stats().bytes <= 10_000);
    }
    assert!(cache.get(READ, now).is_some());
    (0..16).for_each(|_| cache.sweep(now + 3 * SECOND));
    assert_eq!((cache.stats().entries, cache.stats().bytes), (0, 0));
}

#[test]
fn prefixes_cover_every_glob_and_never_overlap() {
    let prefixes = |globs: &[&str]| {
        let settings = Settings { cache: globs.iter().map(|glob| glob.to_string()).collect(), ..Settings::default() };
        Cache::new(&settings, Instant::now()).prefixes().join(&b","[..])
    };
    assert_eq!(prefixes(&["b:?", "a:x:*", "a:*", "a:y"]), b"a:,b:");
    assert_eq!(prefixes(&["a:*", "*:b"]), b"");
}
