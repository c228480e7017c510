//! The manual and the example file keep up with the schema.

use std::collections::BTreeSet;

use super::*;
use crate::config::nodes::{NODE, SENTINEL};
use crate::config::schema::*;
use crate::config::value::Key;

const MANUAL: &str = include_str!("../../../docs/configuration.md");

/// Every key that holds a value, by its full path.
fn schema_keys() -> BTreeSet<String> {
    fn under<T>(prefix: &str, keys: &[Key<T>]) -> Vec<String> {
        keys.iter().map(|key| format!("{prefix}{}", key.name)).collect()
    }
    let sections = [
        under("", TOP),
        under("nodes[].", NODE),
        under("nodes[].sentinel.", SENTINEL),
        under("ring.", RING),
        under("etcd.", ETCD),
        under("users[].", USER),
        under("tls.", SERVER_TLS),
        under("node_tls.", CLIENT_TLS),
        under("log.", LOG),
        under("slowlog.", SLOWLOG),
        under("hotkeys.", HOTKEYS),
        under("resize.", RESIZE),
        under("limits.", LIMITS),
    ];
    let paths = sections.concat();
    let is_section = |path: &str| paths.iter().any(|other| other.starts_with(&format!("{path}.")));
    paths.iter().filter(|path| !is_section(path)).cloned().collect()
}

/// The key and the default of each row in the manual's tables of keys.
fn manual_rows() -> impl Iterator<Item = (&'static str, &'static str)> {
    let tables = MANUAL.split("| Key | Default |").skip(1);
    let rows = tables.flat_map(|table| table.lines().skip(2).take_while(|line| line.starts_with('|')));
    rows.map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        (cells[1].trim_matches('`'), cells[2])
    })
}

#[test]
fn the_manual_lists_exactly_the_keys_that_exist() {
    assert_eq!(manual_rows().map(|(key, _)| key.to_owned()).collect::<BTreeSet<_>>(), schema_keys());
}

#[test]
fn the_defaults_in_the_manual_are_the_real_ones() {
    for (path, default) in manual_rows().filter(|(path, default)| default.starts_with('`') && !path.contains("[]")) {
        let yaml = format!("{}: {}", path.replace('.', ":\n  "), default.trim_matches('`'));
        assert_eq!(with_a_node(&yaml), with_a_node(""), "{yaml}");
    }
}

#[test]
fn the_example_mentions_every_key_and_changes_only_nodes_and_a_clamp() {
    for path in schema_keys() {
        let key = path.rsplit('.').next().unwrap();
        assert!(EXAMPLE.contains(&format!("{key}:")), "conf/ringway.yaml lacks {path}");
    }
    let mut example = parse(EXAMPLE);
    assert_eq!(std::mem::take(&mut example.hotkeys.clamp).len(), 1);
    assert_eq!(Config { nodes: Vec::new(), ..example }, Config::default());
}
