use super::*;

#[track_caller]
fn assert_refused(yaml: &str, line: usize, words: &str) {
    let error = try_parse(yaml).expect_err(yaml);
    assert!(error.line() == Some(line) && error.to_string().contains(words), "{yaml:?} gave: {error}");
}

#[test]
fn an_unknown_key_gets_the_nearest_known_one() {
    assert_refused("nodes: [a:1]\ntimeuot: 1s", 2, "unknown key \"timeuot\"; did you mean `timeout`?");
    assert_refused("Nodes: [a:1]", 1, "did you mean `nodes`?");
    assert_refused("ring:\n  vnodes: 1\n  hash-tag: ''", 3, "ring: unknown key \"hash-tag\"; did you mean `hash_tag`?");
    assert_refused("ring:\nvnodez_count: 1", 2, "the keys here are listen, ");
    assert_refused("alpha:\n  servers: [a:1:1]", 1, "ringway import twemproxy");
}

#[test]
fn a_bad_value_gets_its_line_and_what_belongs_there() {
    assert_refused("\ntimeout: 5", 2, "timeout: expected a duration with a unit");
    assert_refused("timeout: 0s", 1, "at least 1ms");
    assert_refused("timeout: 9999999999999999999h", 1, "expected a duration");
    assert_refused("limits:\n  memory: 1,5gb", 2, "limits.memory: expected a size with a unit");
    assert_refused("workers: 0", 1, "from 1 to 256");
    assert_refused("workers:\nhttp: off", 1, "it has no value");
    assert_refused("cross_node: loose", 1, "one of atomic, split, strict");
    assert_refused("nodes:\n  - a:1\n  - b\n", 3, "no port");
    assert_refused("nodes:\n  - a:1\n  - weight: 2\n", 3, "either `address` or `sentinel`");
    assert_refused("hotkeys:\n  track: on\n  slots: 1", 3, "hotkeys.slots must be from 2");
    assert_refused("hotkeys:\n  clamp:\n    a: 1.000", 3, "a whole number");
    assert_refused("hotkeys:\n  clamp:\n    “a*”: 1", 3, "curly quotes");
    assert_refused("state: ${UNSET}", 1, "UNSET is not set");
    assert_refused(&text::decode(b"\nstate: caf\xe9"), 2, "save the file as UTF-8");
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    assert_refused("timeout: 1s\nhttp: off\ntimeout: 2s", 3, "already set on line 1");
    assert_refused("nodes:\n  - a:1\n  - a:1", 3, "two nodes are named \"a:1\"");
    assert_refused("nodes: []", 1, "there are none");
    assert_refused("nodes: [{address: a:1, weight: 99999}]", 1, "lower vnodes or the weights");
    assert_refused("nodes: [a:1]\nlisten: tls://127.0.0.1:1", 2, "set tls.cert");
    assert_refused("ring:\n  key_hash: md5", 2, "only to ketama");
}

#[test]
fn nothing_opens_the_proxy_by_accident() {
    assert_refused("users:\n- name: a\n  password: ${EMPTY}", 3, "it is empty");
    assert_refused("users:\n- name: a\n  password: #secret", 3, "in quotes");
    assert_refused("users:\n- name: a\n  keys: []", 3, "list some globs");
    assert_refused("nodes: [a:1]\ntls: {cert: a, key: b}", 2, "no address uses it");
}

#[test]
fn broken_yaml_gets_its_line_and_a_fix() {
    assert_refused("http: off\nnodes: [a:1", 2, "closing bracket");
    assert_refused("users: [{name: a, password: ${PASSWORD}}]", 1, "put ${VAR} in quotes");
    assert_refused("hotkeys:\n  cache: *", 2, "in quotes");
    assert_refused("ring:\n  hash: md5\n\tvnodes: 1", 3, "tab");
    assert_refused("ring:\n  hash: md5\n    vnodes: 1", 3, "indentation");
    assert_refused("http: off\n---\nhttp: off", 2, "second document");
    assert_refused("# title\n  http: off\nworkers: 1", 2, "in the same column");
    assert_refused("```yaml\nhttp: off\n```", 1, "Markdown");
    assert_refused("http: off\n\0", 2, "control character");
}

#[test]
fn what_looks_like_a_space_or_like_nothing_is_refused_and_never_misread() {
    for (yaml, line) in [
        ("timeout:\u{a0}1s", 1),
        ("http: off\ntimeout:\u{a0}1s\nworkers: 1", 2),
        ("ring:\n\u{a0}\u{a0}vnodes: 1", 2),
        ("hotkeys:\n  cache:\n    -\u{a0}a*", 3),
        ("users:\n- name: a\n  password: secret\u{a0}", 3),
    ] {
        assert_refused(yaml, line, "no-break space");
    }
    assert_refused("http: off\n\x1a", 2, "control character");
    assert_refused(&text::decode(b"a\0:\0 \x001\0"), 1, "save the file as UTF-8");
}

#[test]
fn a_small_file_cannot_take_much_memory_or_stack() {
    let doubling: String = (1..30).map(|n| format!(", &a{n} [*a{0}, *a{0}]", n - 1)).collect();
    assert_refused(&format!("nodes: [&a0 {}{doubling}]", "x".repeat(1 << 20)), 1, "over 64 MB");
    let chain: String = (1..99).map(|n| format!(", &a{n} [*a{}]", n - 1)).collect();
    assert_refused(&format!("nodes: [&a0 x{chain}]"), 1, "levels deep");
    assert_refused(&"- ".repeat(100_000), 1, "levels deep");
    assert_refused("nodes: &a [*a]", 1, "itself");
}

#[test]
fn no_message_quotes_a_password() {
    let files = [
        "nodes: ['redis://user:hunter2']",
        "nodes: ['hunter2@host:1']",
        "nodes: ['http://:hunter2@host:1']",
        "nodes: ['redis://:hunter2@host:1', 'redis://:hunter2@host:1']",
        "state: etcd://root:hunter2",
        "users: hunter2",
        "users: [{name: a, password:hunter2}]",
        "users: [{name: a, password=hunter2}]",
        "users: [{name: a, password: x,hunter2}]",
        "users: [{name: a, password: x,hunter2,hunter2}]",
        "users: [{name: a, password: !hunter2 }]",
        "users: [{name: a, password: !!int hunter2}]",
        "users: [{name: a, password: *hunter2}]",
        "users: [{name: a, password: {hunter2}}]",
        "users: [{name: a, password: {hunter2: !x y}}]",
        "users: [{name: a, password: 'x${hunter2'}]",
        "users: [{name: a, admin: '${PASSWORD}'}]",
    ];
    for yaml in files {
        let message = try_parse(yaml).expect_err(yaml).to_string();
        assert!(!message.contains("hunter2"), "{yaml} gave: {message}");
    }
}

#[test]
fn a_damaged_file_loads_or_names_a_line_within_it() {
    let settings: Vec<_> = EXAMPLE.lines().filter_map(|line| line.split('#').next()).map(str::trim_end).collect();
    let original = settings.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let mut file = original.clone().into_bytes();
        for _ in 0..rng.usize(1..4) {
            file[rng.usize(..original.len())] = *rng.choice(b" \n\t:-,[]{}\"'*&!|>?$.0\xff").unwrap();
        }
        let yaml = text::decode(&file);
        let line = try_parse(&yaml).err().and_then(|error| error.line());
        assert!(line.is_none_or(|line| (1..=yaml.lines().count()).contains(&line)), "line {line:?} of {yaml}");
    }
}
