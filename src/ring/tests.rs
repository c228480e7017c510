use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;

/// A fleet, and the node that an independent implementation gave each key.
#[derive(Deserialize)]
struct Vector {
    nodes: Vec<String>,
    #[serde(default)]
    weights: Vec<u32>,
    vnodes: Option<u32>,
    #[serde(default)]
    key_hash: KeyHash,
    #[serde(default)]
    hash_tag: String,
    owners: BTreeMap<String, String>,
}

fn assert_vectors(hash: Hash, json: &str) {
    let vectors: Vec<Vector> = serde_json::from_str(json).unwrap();
    assert!(!vectors.is_empty());
    for vector in vectors {
        let mut settings =
            Settings { key_hash: vector.key_hash, hash_tag: vector.hash_tag, ..Settings::for_hash(hash) };
        settings.vnodes = vector.vnodes.unwrap_or(settings.vnodes);
        let weights = vector.weights.iter().copied().chain(std::iter::repeat(1));
        let ring = Ring::new(&settings, vector.nodes.iter().map(String::as_str).zip(weights)).unwrap();
        for (key, owner) in &vector.owners {
            assert_eq!(&vector.nodes[ring.locate(0, key.as_bytes())], owner, "{key:?} among {:?}", vector.nodes);
        }
    }
}

#[test]
fn md5_placement_is_frozen() {
    assert_vectors(Hash::Md5, include_str!("../../tests/vectors/md5-ring.json"));
}

#[test]
fn xxh3_placement_is_frozen() {
    assert_vectors(Hash::Xxh3, include_str!("../../tests/vectors/xxh3-ring.json"));
}

#[test]
fn ketama_places_keys_where_twemproxy_did() {
    assert_vectors(Hash::Ketama, include_str!("../../tests/vectors/ketama-ring.json"));
}

#[test]
fn modula_and_every_key_hash_place_keys_where_twemproxy_did() {
    let json = include_str!("../../tests/vectors/modula-ring.json");
    assert!(KeyHash::NAMES.iter().all(|(name, _)| json.contains(&format!("\"{name}\""))));
    assert_vectors(Hash::Modula, json);
}

fn three_nodes(settings: &Settings) -> Ring {
    Ring::new(settings, [("a", 1), ("b", 1), ("c", 1)]).unwrap()
}

#[test]
fn hash_tags_follow_the_rule_of_redis_cluster() {
    let ring = three_nodes(&Settings::default());
    let cases = [("{user}.a", "user"), ("a{}{b}", "a{}{b}"), ("a{{b}}c", "{b"), ("a{b}{c}", "b"), ("}a{", "}a{")];
    for (key, token) in cases {
        assert_eq!(ring.token(0, key.as_bytes()), token.as_bytes());
    }
}

#[test]
fn a_hash_tag_can_be_changed_or_turned_off() {
    let with_tag = |tag: &str| three_nodes(&Settings { hash_tag: tag.to_owned(), ..Settings::default() });
    assert_eq!(with_tag("::").token(0, b"user:42:cart"), b"42");
    assert_eq!(with_tag("").token(0, b"{a}b"), b"{a}b");
}

#[test]
fn a_whole_database_beats_a_group_which_beats_a_tag() {
    let mut settings = Settings { whole_databases: [3].into(), ..Settings::default() };
    settings.groups.insert("audit".to_owned(), vec!["*:log".to_owned()]);
    let ring = three_nodes(&settings);
    assert_eq!(ring.token(3, b"rq:{a}"), b"db:3");
    assert_eq!(ring.token(0, b"rq:{a}"), b"group:rq");
    assert_eq!(ring.token(0, b"rq:log"), b"group:audit");
    assert_eq!(ring.token(0, b"rqx:{a}"), b"a");
    assert_eq!(ring.whole_database(3), Some(ring.locate(3, b"any")));
    assert_eq!(ring.whole_database(0), None);
}

#[test]
fn shares_follow_weights_and_predict_where_keys_go() {
    for hash in [Hash::Md5, Hash::Xxh3, Hash::Ketama, Hash::Modula] {
        let settings = Settings { key_hash: KeyHash::Md5, ..Settings::for_hash(hash) };
        let ring = Ring::new(&settings, [("a", 1), ("b", 3)]).unwrap();
        let shares = ring.shares();
        let on_b = (0..20_000).filter(|i| ring.locate(0, format!("k{i}").as_bytes()) == 1).count();
        assert!((shares[0] + shares[1] - 1.0).abs() < 1e-9);
        assert!((shares[1] - 0.75).abs() < 0.06, "{hash}: {shares:?}");
        assert!((shares[1] - on_b as f64 / 20_000.0).abs() < 0.015, "{hash}: {shares:?}, {on_b}");
    }
}

#[test]
fn a_token_lies_on_an_arc_of_its_owner() {
    let ring = three_nodes(&Settings::default());
    for token in (0..200).map(|i| format!("k{i}").into_bytes()) {
        let mut left = ring.position(&token);
        let arc = ring.arcs().find(|&(_, length)| {
            left -= length;
            left < 0.0
        });
        assert_eq!(arc.map(|(node, _)| node), Some(ring.owner(&token)));
    }
}

/// Calls `check` with seeded fleets of two or more nodes, and with a function from a fleet to each sample key's owner.
fn for_random_fleets(check: impl Fn(&[(String, u32)], &dyn Fn(&[(String, u32)]) -> Vec<String>)) {
    let mut rng = fastrand::Rng::with_seed(3);
    for hash in [Hash::Md5, Hash::Xxh3].repeat(12) {
        let settings = Settings { vnodes: rng.u32(30..150), ..Settings::for_hash(hash) };
        let fleet: Vec<_> = (0..rng.usize(2..9)).map(|i| (format!("{}-{i}", rng.u16(..)), rng.u32(1..4))).collect();
        let keys: Vec<Vec<u8>> = (0..1_000).map(|_| (0..rng.usize(..70)).map(|_| rng.u8(..)).collect()).collect();
        check(&fleet, &|fleet| {
            let ring = Ring::new(&settings, fleet.iter().map(|(name, weight)| (name.as_str(), *weight))).unwrap();
            keys.iter().map(|key| fleet[ring.locate(0, key)].0.clone()).collect()
        });
    }
}

fn assert_keys_moved_only_to(node: &str, before: &[String], after: &[String]) {
    assert_ne!(before, after);
    assert!(before.iter().zip(after).all(|(before, after)| before == after || after == node));
}

#[test]
fn adding_or_removing_a_node_moves_only_its_keys() {
    for_random_fleets(|fleet, owners| assert_keys_moved_only_to(&fleet[0].0, &owners(&fleet[1..]), &owners(fleet)));
}

#[test]
fn raising_a_weight_moves_keys_only_to_that_node() {
    for_random_fleets(|fleet, owners| {
        let mut heavier = fleet.to_vec();
        heavier[0].1 += 2;
        assert_keys_moved_only_to(&fleet[0].0, &owners(fleet), &owners(&heavier));
    });
}

#[test]
fn the_order_of_the_nodes_does_not_matter() {
    for_random_fleets(|fleet, owners| {
        assert_eq!(owners(fleet), owners(&fleet.iter().rev().cloned().collect::<Vec<_>>()));
    });
}

#[test]
fn a_lookup_does_not_allocate() {
    let ring = three_nodes(&Settings { whole_databases: [1].into(), ..Settings::default() });
    let allocations = allocation_counter::measure(|| {
        for (db, key) in [(0, &b"plain"[..]), (0, b"rq:job"), (0, b"{tag}"), (1, b"any"), (0, &[b'x'; 200])] {
            std::hint::black_box(ring.locate(db, key));
        }
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn impossible_rings_are_refused() {
    let refusal = |settings: Settings, nodes: &[(&str, u32)]| Ring::new(&settings, nodes.iter().copied()).unwrap_err();
    let default = Settings::default;
    assert_eq!(refusal(default(), &[]), Error::NoNodes);
    assert_eq!(refusal(default(), &[("a", 1), ("a", 2)]), Error::DuplicateName("a".to_owned()));
    assert_eq!(refusal(default(), &[("a", 0)]), Error::ZeroWeight("a".to_owned()));
    assert_eq!(refusal(default(), &[("a", u32::MAX)]), Error::TooManyPoints(u64::from(u32::MAX) * 150));
    assert_eq!(refusal(Settings { vnodes: 0, ..default() }, &[("a", 1)]), Error::ZeroVnodes);
    assert_eq!(refusal(Settings { hash_tag: "{".to_owned(), ..default() }, &[("a", 1)]), Error::BadHashTag);
}
