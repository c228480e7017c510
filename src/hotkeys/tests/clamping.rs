use std::thread;

use super::*;
use crate::hotkeys::local_policy::Throttled;

fn rule(glob: &str, per_second: u32, scope: Scope) -> ClampRule {
    ClampRule { glob: glob.to_owned(), per_second, scope }
}

fn start(clamp: Vec<ClampRule>) -> (Arc<HotKeys>, LocalPolicy, Instant) {
    let now = Instant::now();
    let hot = HotKeys::new(&Settings { clamp, ..Settings::default() }, now);
    let policy = LocalPolicy::new(&hot);
    (hot, policy, now)
}

fn admit(policy: &mut LocalPolicy, keys: &str, access: Access, now: Instant) -> Result<(), Throttled> {
    policy.is_active();
    keys.split(' ').enumerate().for_each(|(position, key)| policy.claim(0, key.as_bytes(), access, position));
    policy.charge(|| now)
}

fn passed(policy: &mut LocalPolicy, keys: &str, calls: usize, now: Instant) -> usize {
    (0..calls).filter(|_| admit(policy, keys, Access::Read, now).is_ok()).count()
}

#[test]
fn workers_together_pass_exactly_the_limit_of_each_key() {
    let (hot, mut policy, now) = start(vec![rule("p:*", 500, Scope::All)]);
    let through: usize = thread::scope(|scope| {
        let hot = &hot;
        let orders = ["p:1 p:2", "p:2 p:1", "p:1 p:2", "p:2 p:1"];
        let workers = orders.map(|keys| scope.spawn(move || passed(&mut LocalPolicy::new(hot), keys, 500, now)));
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    assert_eq!(through, 500);
    assert_eq!(passed(&mut policy, "p:3", 2000, now), 500);
    assert_eq!(passed(&mut policy, "other", 2000, now), 2000);
    policy.claim(1, b"p:1", Access::Read, 0);
    assert_eq!(policy.charge(|| now), Ok(()));
    assert_eq!(hot.stats(now).throttled, 3000);
}

#[test]
fn no_second_passes_more_than_the_limit_and_steady_demand_gets_nearly_all_of_it() {
    let (_, mut policy, mut now) = start(vec![rule("*", 50, Scope::All)]);
    let (mut random, end, mut times) = (fastrand::Rng::with_seed(1), now + 20 * SECOND, Vec::new());
    while now < end {
        now += Duration::from_micros(random.u64(..4000));
        times.extend(admit(&mut policy, "key", Access::Read, now).map(|()| now));
    }
    assert!(times.windows(51).all(|run| run[50] - run[0] >= SECOND));
    assert!(times.len() >= 980, "{}", times.len());
}

#[test]
fn a_refusal_names_the_key_uses_up_nothing_and_says_exactly_when_to_retry() {
    let (_, mut policy, start) = start(vec![rule("*", 3, Scope::All)]);
    for step in 0..3 {
        assert_eq!(passed(&mut policy, "b", 1, start + step * 200 * MS), 1);
    }
    let now = start + 503 * MS;
    let refusal = admit(&mut policy, "a b b", Access::Read, now).unwrap_err();
    assert!(refusal.position > 0 && refusal.per_second == 3);
    assert_eq!(passed(&mut policy, "a", 9, now), 3);

    let retry = now + refusal.retry_after.unwrap();
    assert_eq!(passed(&mut policy, "b b", 1, retry - MS), 0);
    assert_eq!(passed(&mut policy, "b b", 1, retry), 1);
}

#[test]
fn a_command_that_can_never_fit_gets_no_time_to_retry() {
    let (_, mut policy, now) = start(vec![rule("shut", 0, Scope::All), rule("one", 1, Scope::All)]);
    for keys in ["shut", "one one"] {
        assert_eq!(admit(&mut policy, keys, Access::Read, now).unwrap_err().retry_after, None);
    }
}

#[test]
fn every_matching_rule_holds_in_its_own_scope() {
    let rules = vec![rule("*", 100, Scope::All), rule("k*", 10, Scope::All), rule("*", 3, Scope::Writes)];
    let (_, mut policy, now) = start(rules);
    assert_eq!((0..9).filter(|_| admit(&mut policy, "key", Access::Write, now).is_ok()).count(), 3);
    assert_eq!(passed(&mut policy, "key", 99, now), 7);
}

#[test]
fn clamps_are_exact_up_to_the_stated_number_of_keys_and_bounded_past_it() {
    let now = Instant::now();
    let clamp = vec![rule("*", 1, Scope::All)];
    let hot = HotKeys::new(&Settings { clamp, clamp_keys: 5000, ..Settings::default() }, now);
    let mut policy = LocalPolicy::new(&hot);
    assert!((0..5000).all(|key| passed(&mut policy, &key.to_string(), 2, now) == 1));
    assert_eq!(hot.stats(now).clamp_overflows, 0);

    assert!((5000..30_000).all(|key| passed(&mut policy, &key.to_string(), 1, now) == 1));
    assert_eq!(passed(&mut policy, "0", 1, now), 0);
    let stats = hot.stats(now);
    assert!(stats.clamp_keys < 10_000 && stats.clamp_overflows > 0);

    hot.tick(now + 2 * SECOND);
    assert_eq!(hot.stats(now).clamp_keys, 0);
}

#[test]
fn a_rule_set_at_run_time_replaces_the_configured_one_and_forgets_nothing() {
    let (hot, mut policy, now) = start(vec![rule("key", 5, Scope::All)]);
    assert_eq!(passed(&mut policy, "key", 99, now), 5);
    let mut overrides = Overrides::default();
    overrides.clamp(rule("key", 8, Scope::All)).unwrap();
    hot.set_overrides(1, overrides);
    assert_eq!(passed(&mut policy, "key", 99, now), 3);
    assert_eq!(hot.clamps(), [(rule("key", 8, Scope::All), Source::Runtime)]);
}

#[test]
fn a_lifted_rule_stays_lifted_until_the_file_changes_it() {
    let (hot, _, now) = start(vec![rule("key", 5, Scope::All)]);
    let settings = Settings { clamp: vec![rule("key", 5, Scope::All)], ..Settings::default() };
    let mut overrides = Overrides::default();
    assert!(!overrides.unclamp("key", Some(Scope::Reads), &settings.clamp));
    assert!(overrides.unclamp("key", None, &settings.clamp));
    assert!(!overrides.unclamp("key", None, &settings.clamp));
    hot.set_overrides(1, overrides);
    hot.reconfigure(&settings, now);
    assert_eq!(hot.clamps(), []);

    hot.reconfigure(&Settings { clamp: vec![rule("key", 6, Scope::All)], ..settings }, now);
    assert_eq!(hot.clamps(), [(rule("key", 6, Scope::All), Source::Config)]);
}

#[test]
fn the_number_of_rules_is_bounded() {
    let mut overrides = Overrides::default();
    (0..ClampRule::MAX).for_each(|glob| overrides.clamp(rule(&glob.to_string(), 1, Scope::All)).unwrap());
    assert!(overrides.clamp(rule("another", 1, Scope::All)).is_err());
    assert_eq!(overrides.clamp(rule("0", 2, Scope::All)), Ok(()));
}
